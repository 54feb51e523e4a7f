"""A small digit classifier in three forms: standard, with its scores times 1,000, and hardened."""

import functools

import numpy as np
import sklearn.datasets
import torch
from torch import nn

from misread import whitebox


@functools.cache
def split():
    """Return 1,300 digits to train on and 497 to test on, as rows of 64 values."""
    digits = sklearn.datasets.load_digits()
    order = np.random.default_rng(0).permutation(len(digits.data))
    x, y = torch.tensor(digits.data[order] / 16, dtype=torch.float32), torch.tensor(digits.target[order])
    return (x[:1300], y[:1300]), (x[1300:], y[1300:])


def untrained():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))


def fit(model, x, y, epochs, rate=1e-2):
    adam, shuffler = torch.optim.Adam(model.parameters(), rate), torch.Generator().manual_seed(0)
    for _ in range(epochs):
        for rows in torch.randperm(len(x), generator=shuffler).split(64):
            adam.zero_grad()
            nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
            adam.step()
    adam.zero_grad()
    return model.eval()


class Then(nn.Module):
    """A model with a function before or after it."""

    def __init__(self, model, after=lambda scores: scores, before=lambda x: x):
        super().__init__()
        self.model, self.after, self.before = model, after, before

    def forward(self, x):
        return self.after(self.model(self.before(x)))


@functools.cache
def standard():
    return fit(untrained(), *split()[0], epochs=40)


def patched():
    return Then(standard(), lambda scores: 1000 * scores).eval()


@functools.cache
def hardened():
    return whitebox.adversarial_train(untrained(), *split()[0]).eval()


@functools.cache
def convolutional():
    """It takes (n, 1, 8, 8)."""
    torch.manual_seed(0)
    layers = [nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    x, y = split()[0]
    return fit(nn.Sequential(*layers, nn.Flatten(), nn.Linear(512, 10)), x.view(-1, 1, 8, 8), y, epochs=15)


def verified_network(path):
    """Return a fully connected ReLU network, stored as ONNX, as a torch module."""
    import onnx

    graph = onnx.load(path).graph
    weights = {tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor)) for tensor in graph.initializer}
    layers = []
    for node in graph.node:
        if node.op_type == "Gemm":
            layers.append(linear := nn.Linear(*weights[node.input[1]].shape[::-1]))
            linear.load_state_dict({"weight": weights[node.input[1]], "bias": weights[node.input[2]]})
        elif node.op_type == "Relu":
            layers.append(nn.ReLU())
    return nn.Sequential(nn.Flatten(), *layers).eval()
