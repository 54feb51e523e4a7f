"""Textures, and the places to put them.

A network reacts far more to a regular texture than to noise of the same size, and each network has its own weak
ones. The priors here are those of photos at about 224 pixels; what pays in a run is drawn again, and overrides them.
"""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from misread.image import Pixels
from misread.optimization import Context

COLOURS = np.array([[1, 1, 1], [1, -1, 1], [1, 1, -1], [1, -1, -1]], np.float32)
COLOUR_ODDS = (0.55, 0.25, 0.1, 0.1)
PERIOD, FLAT_COLOUR, REUSE = 2.4, 0.6, 0.6
PULL_TO_CENTRE, REVISIT, REVISIT_SPREAD = 0.45, 0.0, 0.5

Window = tuple[slice, slice]


class Texture(NamedTuple):
    """A square wave times a colour. Frequencies are in cycles for each pixel."""

    colour: Pixels
    down: float
    across: float

    def paint(self, height: int, width: int, rng: np.random.Generator) -> Pixels:
        """Return signs, (height, width, C), at a random phase."""
        rows = (self.down * np.arange(height) + rng.random()).astype(np.float32)
        phase = rows[:, None] + (self.across * np.arange(width)).astype(np.float32)
        wave = np.copysign(np.float32(1), np.rint(phase) - phase)
        painted: Pixels = (wave.reshape(-1, 1) @ self.colour[None]).reshape(height, width, -1)
        return painted


class Palette:
    def __init__(self, context: Context) -> None:
        self._rng, self._channels = context.rng, context.source.shape[-1]
        self._winners: deque[Texture] = deque(maxlen=25)

    def fresh(self) -> Texture:
        rng = self._rng
        colour = int(np.searchsorted(np.cumsum(COLOUR_ODDS[:-1]), rng.random()))
        signs = COLOURS[colour, : self._channels]
        if colour and rng.random() < FLAT_COLOUR:
            return Texture(signs, 0.0, 0.0)
        period = max(PERIOD * (2 if colour else 1) * rng.lognormal(0, 0.6), math.sqrt(2))
        angle = math.pi * (rng.integers(2) / 2 if rng.random() < 0.5 else rng.random())
        down, across = (min(max(part / period, -0.5), 0.5) for part in (math.cos(angle), math.sin(angle)))
        return Texture(signs, down, across)

    def draw(self) -> Texture:
        rng = self._rng
        if not self._winners or rng.random() > REUSE:
            return self.fresh()
        colour, *frequencies = self._winners[rng.integers(len(self._winners))]
        return Texture(colour, *(min(max(f * rng.lognormal(0, 0.1), -0.5), 0.5) for f in frequencies))

    def reward(self, texture: Texture) -> None:
        self._winners.append(texture)


class Spotlight:
    """Chooses windows: near the centre of a photo, and near those where the model has reacted most."""

    def __init__(self, context: Context) -> None:
        self._rng, self._shape = context.rng, context.source.shape[:2]
        self._free = None if context.mask is None else np.flatnonzero(context.mask.any(axis=-1))
        self._hot: deque[tuple[float, float]] = deque(maxlen=40)
        self.side = math.sqrt(math.prod(self._shape) if self._free is None else len(self._free))
        """Of a square as large as the area that may change."""

    def draw(self, side: float) -> Window:
        rng = self._rng
        if self._hot and rng.random() < REVISIT:
            centre = [at + side * rng.normal(0, REVISIT_SPREAD) for at in self._hot[rng.integers(len(self._hot))]]
        elif self._free is not None:
            centre = [at + 0.5 for at in divmod(int(self._free[rng.integers(len(self._free))]), self._shape[1])]
        else:
            centre = [length * self._anywhere() for length in self._shape]
        rows, columns = (_span(at, side, length) for at, length in zip(centre, self._shape, strict=True))
        return rows, columns

    def reward(self, window: Window) -> None:
        self._hot.append(((window[0].start + window[0].stop) / 2, (window[1].start + window[1].stop) / 2))

    def _anywhere(self) -> float:
        while self.side > 48:
            if abs(offset := self._rng.normal(0, PULL_TO_CENTRE)) < 1:
                return (1 + offset) / 2
        return self._rng.random()


def _span(centre: float, side: float, length: int) -> slice:
    size = min(max(round(side), 1), length)
    start = min(max(math.floor(centre - size / 2 + 0.5), 0), length - size)
    return slice(start, start + size)
