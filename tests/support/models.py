"""Models whose exact answer is known."""

import io

import numpy as np
import PIL.Image

from misread import Image
from misread.airt import Attack
from misread.airt.target import ArrayTarget
from misread.scorers import margin, misclassified


def grey_noise(shape=(8, 8, 1), seed=0):
    """Pixels on the 8-bit grid, far enough from black and white that clipping plays no part."""
    return (np.random.default_rng(seed).integers(90, 166, shape) / np.float32(255)).astype(np.float32)


def through_png(image):
    buffer = io.BytesIO()
    image.to_pil().save(buffer, "PNG")
    return np.atleast_3d(np.asarray(PIL.Image.open(buffer))).astype(np.float32) / 255


def norm_of(change, norm):
    change = np.asarray(change, np.float64)
    if norm == "l0":
        return np.count_nonzero(np.abs(change).sum(-1))
    return np.linalg.norm(change.ravel(), {"l2": 2, "l1": 1, "linf": np.inf}[norm])


class Linear:
    """Two classes. Class 0 leads by `gap` at the source, and the model counts the images that it is shown."""

    def __init__(self, source, gap=2.0, weight_norm=20.0, seed=0):
        self.source, self.gap, self.seen = Image(source).to_numpy(), gap, 0
        weights = np.random.default_rng(seed + 1000).normal(size=self.source.shape)
        self.weights = weights * weight_norm / np.linalg.norm(weights)

    def lead(self, pixels):
        """How far class 1 is ahead."""
        return float(np.sum((np.asarray(pixels, np.float64) - self.source) * self.weights)) - self.gap

    def __call__(self, batch):
        self.seen += len(batch)
        return np.array([[0.0, self.lead(pixels)] for pixels in batch])

    def optimum(self, norm):
        return self.gap / norm_of(self.weights, {"l2": "l2", "linf": "l1", "l1": "linf"}[norm])

    def attack(self, search, target=None, **settings):
        defaults = {"objectives": {"margin": margin(1)}, "is_adversarial": misclassified(0), "source": self.source}
        return Attack(target=target or ArrayTarget(self), search_strategy=search, **{**defaults, **settings})
