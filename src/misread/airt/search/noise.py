"""Random patterns that are cheap to draw."""

import math

import numpy as np
from numpy.typing import NDArray

from misread.image import Pixels


def random_bits(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Return zeros and ones, many times faster than any other noise of this size."""
    size = math.prod(shape)
    words = rng.bit_generator.random_raw(-(-size // 64))
    return np.unpackbits(np.asarray(words).view(np.uint8), count=size).reshape(shape)


def blocky(rng: np.random.Generator, shape: tuple[int, ...], cells: int) -> Pixels:
    """Return values from -1 to 1 that are constant over each of `cells` x `cells` blocks, grey or coloured."""
    height, width, channels = shape
    coarse_shape = (min(cells, height), min(cells, width), rng.choice([1, channels]))
    coarse = (rng.uniform(0.5, 1, coarse_shape) * rng.choice([-1, 1], coarse_shape)).astype(np.float32)
    return np.broadcast_to(enlarge(coarse, shape), shape)


def enlarge(coarse: Pixels, shape: tuple[int, ...]) -> Pixels:
    """Stretch (h, w, C) to the height and width of `shape`, by repeating values."""
    rows, columns = (np.diff(edges(side, cells)) for side, cells in zip(shape[:2], coarse.shape, strict=False))
    return coarse.repeat(columns, axis=1).repeat(rows, axis=0)


def edges(side: int, cells: int) -> NDArray[np.int64]:
    """Return where each of `cells` even blocks begins along a side, and where the last one ends."""
    return np.arange(cells + 1) * side // cells


def dither(rng: np.random.Generator, shape: tuple[int, ...], grid: float) -> Pixels:
    """Return noise of under half a level. With it, values that are equal cross a level one by one, not all at once."""
    return (rng.random(shape, np.float32) - np.float32(0.5)) * np.float32(0.98 * grid)
