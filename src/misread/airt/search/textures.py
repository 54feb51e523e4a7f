"""Patterns that networks react to, and the places to put them.

A network reacts far more to a regular texture, or to a smooth green-magenta change, than to noise of the same
size, and each network has its own weak textures. The priors here are those of photos; what pays in a run is drawn
again, and overrides them.
"""

import functools
import math
from collections import deque
from typing import NamedTuple, TypeAlias

import numpy as np

from misread.image import Pixels
from misread.optimization import Context

COLOURS = np.array([[1, 1, 1], [1, -1, 1], [1, 1, -1], [1, -1, -1]], np.float32)
COLOUR_ODDS = (0.55, 0.25, 0.1, 0.1)
PERIOD, VIEWED_PERIOD, FLAT_COLOUR, REUSE = 2.4, 6.0, 0.6, 0.5
PULL_TO_CENTRE, REVISIT = 0.45, 0.25
SMALL_SIDE = 48
"""Up to this side, an image is not taken for a photo with its subject in the middle."""

GREY, GREEN_MAGENTA, RED_BLUE = range(3)
_AXES = np.array([[1, 1, 1], [1, -2, 1], [1, 0, -1]], np.float32)
_BANDS = (80, 40, 48)
"""For each colour axis, the DCT frequencies over the whole image that networks react to."""

Window: TypeAlias = tuple[slice, slice]


class Texture(NamedTuple):
    """A square wave times a colour. Frequencies are in cycles for each pixel."""

    colour: Pixels
    down: float
    across: float

    def paint(self, shape: tuple[int, ...], rng: np.random.Generator) -> Pixels:
        """Return signs, at a random phase."""
        rows = (self.down * np.arange(shape[0]) + rng.random()).astype(np.float32)
        phase = rows[:, None] + (self.across * np.arange(shape[1])).astype(np.float32)
        return _coloured(np.copysign(np.float32(1), np.rint(phase) - phase), self.colour)


class Palette:
    def __init__(self, context: Context) -> None:
        self._rng, self._channels = context.rng, context.source.shape[-1]
        self._period = VIEWED_PERIOD if context.is_viewed and min(context.source.shape[:2]) > SMALL_SIDE else PERIOD
        self._winners: deque[Texture] = deque(maxlen=25)

    def fresh(self) -> Texture:
        rng = self._rng
        colour = choose(rng, COLOUR_ODDS)
        signs = COLOURS[colour, : self._channels]
        if colour and rng.random() < FLAT_COLOUR:
            return Texture(signs, 0.0, 0.0)
        period = max(self._period * (2 if colour else 1) * rng.lognormal(0, 0.6), math.sqrt(2))
        angle = math.pi * (int(rng.integers(2)) / 2 if rng.random() < 0.5 else rng.random())
        return Texture(signs, _within_nyquist(math.cos(angle) / period), _within_nyquist(math.sin(angle) / period))

    def draw(self) -> Texture:
        rng = self._rng
        if not self._winners or rng.random() > REUSE:
            return self.fresh()
        colour, down, across = self._winners[rng.integers(len(self._winners))]
        return Texture(colour, *(_within_nyquist(frequency * rng.lognormal(0, 0.1)) for frequency in (down, across)))

    def reward(self, texture: Texture) -> None:
        self._winners.append(texture)


class Spotlight:
    """Chooses windows: inside the mask, near the centre of a photo, and near those that paid."""

    def __init__(self, context: Context) -> None:
        self._rng, self._shape = context.rng, context.source.shape[:2]
        self._free = None if context.mask is None else np.flatnonzero(context.mask.any(axis=-1))
        self._paid: deque[list[float]] = deque(maxlen=40)
        self.side = math.sqrt(math.prod(self._shape) if self._free is None else len(self._free))
        """Of a square as large as the area that may change."""

    def draw(self, side: float) -> Window:
        rng = self._rng
        if self._free is not None:
            centre = [at + 0.5 for at in divmod(int(self._free[rng.integers(len(self._free))]), self._shape[1])]
        elif self._paid and rng.random() < REVISIT:
            centre = [at + rng.normal(0, side / 2 + 1) for at in self._paid[rng.integers(len(self._paid))]]
        else:
            centre = [length * self._anywhere() for length in self._shape]
        rows, columns = (_span(at, side, length) for at, length in zip(centre, self._shape, strict=True))
        return rows, columns

    def reward(self, window: Window) -> None:
        self._paid.append([(span.start + span.stop) / 2 for span in window])

    def _anywhere(self) -> float:
        while self.side > SMALL_SIDE:
            if abs(offset := self._rng.normal(0, PULL_TO_CENTRE)) < 1:
                return (1 + offset) / 2
        return self._rng.random()


def smooth_noise(rng: np.random.Generator, shape: tuple[int, ...], whole: tuple[int, ...], axis: int) -> Pixels:
    """Return noise along one colour axis for a window of an image, which fades toward the window's edges."""
    down, across = (
        _cosines(side, min(math.ceil(_BANDS[axis] * side / length), side))
        for side, length in zip(shape[:2], whole, strict=False)
    )
    plane = down.T @ rng.standard_normal((len(down), len(across)), np.float32) @ across
    return _coloured(plane, _AXES[axis, : shape[2]])


def bump(shape: tuple[int, ...]) -> Pixels:
    """Return a weight that fades toward a window's edges."""
    return (_cosines(shape[0], 1).T * _cosines(shape[1], 1).repeat(shape[2], axis=1)).reshape(shape)


def choose(rng: np.random.Generator, odds: tuple[float, ...] | list[float]) -> int:
    """Many times faster than `rng.choice`."""
    draw = rng.random() * sum(odds)
    return next((index for index, odd in enumerate(odds) if (draw := draw - odd) < 0), 0)


@functools.lru_cache(maxsize=1024)
def _cosines(side: int, frequencies: int) -> Pixels:
    angles = np.pi * (np.arange(side) + 0.5) / side
    fading = np.sin(angles) ** (0.5 if frequencies < side else 0)
    rows: Pixels = (np.cos(np.arange(frequencies)[:, None] * angles) * fading).astype(np.float32)
    rows[0] *= math.sqrt(0.5)
    return rows


def _coloured(plane: Pixels, colour: Pixels) -> Pixels:
    painted = np.empty((*plane.shape, len(colour)), np.float32)
    for channel, weight in enumerate(colour):
        np.multiply(plane, weight, out=painted[..., channel])
    return painted


def _within_nyquist(frequency: float) -> float:
    return min(max(frequency, -0.5), 0.5)


def _span(centre: float, side: float, length: int) -> slice:
    size = min(max(round(side), 1), length)
    start = min(max(math.floor(centre - size / 2 + 0.5), 0), length - size)
    return slice(start, start + size)
