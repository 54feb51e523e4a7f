"""A short adversarial fine-tune of a pretrained MobileNetV3-small on a few classes, and the reports before and after.

usage: python -m benchmarks.fine_tune PHOTOS

Each of five photos is a class. Crops from its top and bottom are for training, and from the band between for testing.
"""

import copy
import sys

import numpy as np
import timm
import torch

from benchmarks import common
from misread import whitebox
from misread.airt.target import TorchClassifier
from misread.evaluation import Evaluation
from tests.support import sorter

SIDE, EPS, CLASSES = 64, 4 / 255, 5


def crops(photos, count, rows, rng):
    labels = rng.integers(len(photos), size=count)
    corners = zip(labels, rng.choice(rows, count), rng.integers(224 - SIDE, size=count), strict=True)
    pixels = np.stack([photos[label, top : top + SIDE, left : left + SIDE] for label, top, left in corners])
    return torch.tensor(pixels).permute(0, 3, 1, 2).contiguous(), torch.tensor(labels)


if __name__ == "__main__":
    generator, five = np.random.default_rng(0), common.photos(sys.argv[1], "tune")[0][::30][:CLASSES]
    train, test = crops(five, 512, [*range(17), *range(144, 161)], generator), crops(five, 100, [80], generator)
    torch.manual_seed(0)
    backbone = timm.create_model(common.MODELS["mobilenet"], pretrained=True, num_classes=CLASSES)
    plain = sorter.fit(TorchClassifier(backbone.eval(), size=SIDE), *train, epochs=4, rate=1e-4)
    hardened = whitebox.adversarial_train(copy.deepcopy(plain), *train, eps=EPS, epochs=12, steps=3, validation=test)
    before, after = (Evaluation(m, *test, norm="linf", eps=EPS, gradients=True).run_sync() for m in (plain, hardened))
    print(before.compare(after))
