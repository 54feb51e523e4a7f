"""The default search beside Square and the classic searches, on small images, at 1,000 queries.

usage: python -m benchmarks.small_images PHOTOS [IMAGES_EACH]
"""

import sys

import numpy as np
import torch
from torch import nn

from benchmarks import common, contestants
from benchmarks.contestants import Counter
from misread.airt import search
from tests.support import sorter

BUDGET = 1000
CLASSIC = {"SimBA": search.simba_search(), "NES": search.nes_search(), "ZOO": search.zoo_search(num_samples=32)}


def digit_reader(module):
    (w1, b1, w2, b2), (x, y) = (p.detach().numpy() for p in module.parameters()), sorter.split()[1]
    images = np.rint(x.numpy().reshape(-1, 8, 8, 1) * 255) / np.float32(255)
    return lambda batch: np.maximum(batch.reshape(len(batch), -1) @ w1.T + b1, 0) @ w2.T + b2, images, y.numpy()


def crops(photos, count, rng):
    """Return 32 x 32 crops of photos at half their size, each labelled with its photo."""
    labels, corners = rng.integers(len(photos), size=count), rng.integers(112 - 32, size=(count, 2))
    halves = np.rint(photos.reshape(-1, 112, 2, 112, 2, 3).mean((2, 4)) * 255) / np.float32(255)
    return np.stack(
        [halves[label, y : y + 32, x : x + 32] for label, (y, x) in zip(labels, corners, strict=True)]
    ), labels


def photo_teller(photos, rng):
    """A small convolutional network that tells which of ten photos a crop is from."""
    torch.manual_seed(0)
    blocks = [nn.Sequential(nn.Conv2d(a, b, 3, 2, 1), nn.ReLU()) for a, b in ((3, 16), (16, 32), (32, 32))]
    x, y = crops(photos, 4000, rng)
    module = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(512, 10))
    sorter.fit(module, torch.tensor(x - 0.5).permute(0, 3, 1, 2), torch.tensor(y), 8, 3e-3).requires_grad_(False)
    return lambda batch: module(torch.from_numpy(batch - 0.5).permute(0, 3, 1, 2)).numpy(), *crops(photos, 200, rng)


def linear(photos, rng):
    weights, images = rng.normal(size=(16 * 16 * 3, 10)), crops(photos, 200, rng)[0][:, :16, :16]

    def model(batch):
        return (batch.reshape(len(batch), -1) - 0.5) @ weights

    return model, images, model(images).argmax(1)


def compare(name, model, images, labels, bounds, count):
    right = np.flatnonzero(model(images).argmax(1) == labels)[:count]

    def figure(attack, norm, eps):
        """Return the mean and its standard error over images: of the queries, or of the distance's logarithm."""
        results = []
        for i in right:
            counter = Counter(
                model, images[i], int(labels[i]), norm, BUDGET, eps=eps, access="scores" if eps else "labels"
            )
            attack(counter, int(i))
            results.append(counter.cost() if eps else np.log(counter.after(BUDGET)))
        return np.array(results)

    def ours(strategy):
        return lambda counter, seed: contestants.misread(counter, seed, search=strategy)

    for norm, bound in bounds.items():
        for eps in (None, bound):
            rivals = {"HopSkipJump": ours(search.hop_skip_jump_search())}
            if eps:
                rivals |= {"Square": contestants.square, **{key: ours(each) for key, each in CLASSIC.items()}}
            default, others = (
                figure(ours(None), norm, eps),
                {key: figure(run, norm, eps) for key, run in rivals.items()},
            )
            best = min(others, key=lambda key: others[key].mean())
            shown, gap = (np.mean if eps else lambda logs: np.exp(logs.mean())), default - others[best]
            print(
                f"{name}, {norm}, {f'scores at {eps:.3g}, mean queries' if eps else 'labels, distance'}: "
                f"{shown(default):.4g}; {best} {shown(others[best]):.4g}; "
                f"{gap.mean() / (gap.std(ddof=1) / len(gap) ** 0.5 or 1):+.1f} standard errors",
                flush=True,
            )


if __name__ == "__main__":
    torch.set_num_threads(1)
    generator, each = np.random.default_rng(0), int(sys.argv[2]) if len(sys.argv) > 2 else 20
    ten = common.photos(sys.argv[1], "tune")[0][:10]
    compare("digits", *digit_reader(sorter.standard()), {"l2": 0.6, "linf": 30 / 255}, each)
    compare("hardened digits", *digit_reader(sorter.hardened()), {"l2": 0.85, "linf": 50 / 255}, each)
    compare("linear", *linear(ten, generator), {"l2": 0.25, "linf": 3 / 255}, each)
    compare("32 x 32", *photo_teller(ten, generator), {"l2": 2.0, "linf": 12 / 255}, each)
