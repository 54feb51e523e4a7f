"""The white-box attacks beside AutoAttack and Foolbox, on digit classifiers, with one thread.

usage: python -m benchmarks.whitebox [worst_case] [min_norm] [carlini_wagner]
"""

import io
import sys
import time

import foolbox.attacks as fa
import numpy as np
import PIL.Image
import pyautoattack
import torch
from foolbox import PyTorchModel

from misread import whitebox
from tests.support import sorter

ORDERS = {"l2": 2, "linf": torch.inf, "l1": 1, "l0": 0}


class Counted(torch.nn.Module):
    """Takes (n, 1, 8, 8), and counts the images that pass each way."""

    def __init__(self, model):
        super().__init__()
        self.model, self.forwards, self.backwards = model, 0, 0
        self.takes_images = any(isinstance(part, torch.nn.Conv2d) for part in model.modules())
        self.eval()

    def forward(self, x):
        self.forwards += len(x)
        scores = self.model(x if self.takes_images else x.flatten(1))
        if scores.requires_grad:
            scores.register_hook(self.count_backward)
        return scores

    def count_backward(self, gradient):
        self.backwards += len(gradient)


def measure(model, attack):
    """Return the attack's result, which images it fools, the model that counted, and the seconds."""
    counted, started = Counted(model), time.perf_counter()
    result = attack(counted).detach()
    seconds = time.perf_counter() - started
    return result, Counted(model)(result).argmax(1), counted, seconds


def digits(count=None):
    x, y = sorter.split()[1]
    return x.view(-1, 1, 8, 8)[:count], y[:count]


def worst_case():
    settings = [
        *[("standard", "linf", eps, None) for eps in (0.05, 0.1, 0.15)],
        *[("hardened", "linf", eps, None) for eps in (0.1, 0.15, 0.2)],
        ("patched", "linf", 0.1, None),
        ("standard", "l2", 0.5, None),
        ("convolutional", "linf", 0.1, 150),
    ]
    totals = np.zeros((2, 3))
    for name, norm, eps, count in settings:
        model, (x, y) = getattr(sorter, name)(), digits(count)

        def peer(model, x=x, y=y, eps=eps, norm=norm):
            attack = pyautoattack.AutoAttack(model, norm=norm.capitalize(), eps=eps, seed=0)
            return attack.run_standard_evaluation(x, y, batch_size=len(x))[0]

        def ours(model, x=x, y=y, eps=eps, norm=norm):
            return whitebox.worst_case(model, x, y, eps, norm)

        runs = (measure(model, attack) for attack in (ours, peer))
        figures = np.array([[(labels == y).sum(), counted.forwards, seconds] for _, labels, counted, seconds in runs])
        totals += figures * (name != "convolutional")
        show(f"{name} {norm} {eps}", *figures)
    show("all but the convolutional", *totals)


def show(title, ours, peer):
    print(
        f"{title}: survivors {ours[0]:.0f} against {peer[0]:.0f}; forward passes {ours[1]:,.0f}, "
        f"{peer[1] / ours[1]:.0f} times fewer; {ours[2]:.2f} s, {peer[2] / ours[2]:.0f} times sooner",
        flush=True,
    )


def closest(model, x, y, norm, attack):
    """Return the median distance, with a failure as infinity, the passes for each image, and the seconds."""
    result, labels, counted, seconds = measure(model, attack)
    distances = torch.where(labels != y, (result - x).flatten(1).norm(ORDERS[norm], dim=1), torch.inf)
    return distances.median().item(), (counted.forwards + counted.backwards) / len(x), seconds, result


def by_foolbox(attack, x, y):
    return lambda model: attack.run(PyTorchModel(model, (0, 1), "cpu"), x, y)


def min_norm():
    peers = {
        "l2": [fa.DDNAttack(), fa.L2FMNAttack(), fa.L2DeepFoolAttack()],
        "linf": [fa.LInfFMNAttack(), fa.LinfDeepFoolAttack()],
        "l1": [fa.L1FMNAttack(), fa.EADAttack(steps=200)],
        "l0": [fa.L0FMNAttack()],
    }
    x, y = digits(200)
    for name in ("standard", "hardened", "convolutional"):
        model = getattr(sorter, name)()
        for norm, attacks in peers.items():
            results = {type(peer).__name__: closest(model, x, y, norm, by_foolbox(peer, x, y))[:2] for peer in attacks}
            best = min(results, key=results.get)
            distance, passes, *_ = closest(model, x, y, norm, lambda m, norm=norm: whitebox.min_norm(m, x, y, norm))
            print(
                f"{name} {norm}: {distance:.4f} in {passes:.0f} passes; {best} {results[best][0]:.4f} in "
                f"{results[best][1]:.0f}: {distance / results[best][0]:.3f} of its distance",
                flush=True,
            )


def survive_png(model, images, y):
    def through_png(image):
        PIL.Image.fromarray((image[0] * 255).round().byte().numpy()).save(file := io.BytesIO(), "PNG")
        return np.asarray(PIL.Image.open(file))[None] / np.float32(255)

    return (Counted(model)(torch.tensor(np.stack([through_png(image) for image in images]))).argmax(1) != y).sum()


def carlini_wagner():
    x, y = digits(20)
    x = (x * 255).round() / 255
    for name in ("standard", "convolutional"):
        model = getattr(sorter, name)()
        attacks = {
            "Foolbox, its defaults": by_foolbox(fa.L2CarliniWagnerAttack(), x, y),
            "Foolbox, 1,000 steps": by_foolbox(fa.L2CarliniWagnerAttack(steps=1000), x, y),
            "ours, floats": lambda m: whitebox.carlini_wagner(m, x, y, quantize=False),
            "ours, 8 bits": lambda m: whitebox.carlini_wagner(m, x, y),
        }
        for label, attack in attacks.items():
            distance, _, seconds, result = closest(model, x, y, "l2", attack)
            print(
                f"{name}, {label}: L2 {distance:.4f} in {seconds:.2f} s; {survive_png(model, result, y)}/20 after PNG"
            )


if __name__ == "__main__":
    torch.set_num_threads(1)
    for part in sys.argv[1:] or ["worst_case", "min_norm", "carlini_wagner"]:
        globals()[part]()
