"""The canvas for L0: a few pixels, each at a corner of the colour cube.

As in Sparse-RS (Croce et al., 2022), an edit swaps a falling share of the pixels. Unlike there, every answer updates
an estimate of what each pixel is worth, and the least worth are the ones to go. New pixels mostly take the colour
furthest from the source, and lie near the centre, or near pixels that paid.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from misread.airt.search.textures import PULL_TO_CENTRE, SMALL_SIDE
from misread.image import Pixels, duplicate
from misread.optimization import Context

SHARE, REVISIT, OTHER_COLOUR, DOUBT = 0.15, 0.4, 0.25, 0.25
REMEMBERED = 40


class _Dots(NamedTuple):
    places: NDArray[np.int64]
    colours: Pixels
    worths: NDArray[np.float64]

    def take(self, order: NDArray[np.int64]) -> "_Dots":
        return _Dots(self.places[order], self.colours[order], self.worths[order])


class L0Canvas:
    """The strength is how many of the dots are used, from the front."""

    def __init__(self, context: Context) -> None:
        self._context, self._rng = context, context.rng
        self._flat = context.source.reshape(-1, context.source.shape[-1])
        self._free = np.arange(len(self._flat)) if context.mask is None else np.flatnonzero(context.mask.any(axis=-1))
        self.strongest, self.usual = float(len(self._free)), max(len(self._free) / 250, 2)
        self._dots = self._before = _Dots(self._free, self._flat[self._free], np.zeros(len(self._free)))
        rows, columns = np.divmod(self._free, context.source.shape[1])
        outward = (rows / context.source.shape[0] - 0.5) ** 2 + (columns / context.source.shape[1] - 0.5) ** 2
        self._remoteness = np.exp(12 * outward, dtype=np.float32)
        self._used, self._typical = 1, 0.0
        self._new = self._leaving = self._paid = np.empty(0, np.int64)

    def render(self, strength: float) -> Pixels:
        self._used = used = min(max(round(strength), 1), len(self._dots.places))
        pixels = duplicate(self._flat)
        pixels[self._dots.places[:used][::-1]] = self._dots.colours[:used][::-1]
        return pixels.reshape(self._context.source.shape)

    def fill(self, pattern: Pixels | None = None) -> None:
        if pattern is None:
            count = min(int(max(2 * self._used, 2 * self.usual, self._context.eps or 0)) + 16, len(self._free))
            turns = self._rng.standard_exponential(len(self._free), np.float32) * self._remoteness
            first = np.argpartition(turns, count - 1)[:count]
            places = self._free[first[np.argsort(turns[first])]]
            colours = self._new_colours(places)
        else:
            change = pattern.reshape(self._flat.shape)
            places = self._free[np.argsort(-np.abs(change[self._free]).sum(axis=1))]
            colours = (self._flat + change)[places]
        self._before, self._dots, self._new = self._dots, _Dots(places, colours, np.zeros(len(places))), places[:0]

    def edit(self, age: int, guide: Pixels | None = None) -> float:
        used, rng = self._used, self._rng
        count = min(max(round(used * SHARE / math.sqrt(1 + age / 25) * rng.lognormal(0, 0.5)), 1), used, 64)
        self._new = places = self._scatter(count)
        colours = self._new_colours(places) if guide is None else guide.reshape(self._flat.shape)[places] > 0
        # The weakest go last, where a lower strength drops them. Far fewer dots are kept than a large image has.
        order = np.argsort(-self._dots.worths[:used] + rng.normal(0, DOUBT * self._typical or 1, used))
        order = np.concatenate([order, np.arange(used, min(2 * used + 16, len(self._dots.places)))])
        self._before, self._leaving = self._dots.take(order), np.arange(used - count, used)
        self._dots = self._before.take(np.concatenate([np.roll(np.arange(used), count), np.arange(used, len(order))]))
        self._dots.places[:count], self._dots.colours[:count] = places, colours
        self._dots.worths[:count] = self._before.worths[self._leaving].mean()
        return 6 * math.sqrt(count / used)

    def extend(self, factor: float) -> bool:
        return False

    def keep(self, gain: float = 0.0) -> None:
        if len(self._new):
            self._dots.worths[: len(self._new)] += self._each(gain)
            self._paid = np.concatenate([self._paid, self._new])[-REMEMBERED:]

    def undo(self, gain: float = 0.0) -> None:
        """New dots are worth next to nothing on average, so a loss is what the old ones were worth."""
        self._dots = self._before
        if len(self._new):
            self._dots.worths[self._leaving] = (self._dots.worths[self._leaving] - self._each(gain)) / 2

    def _each(self, gain: float) -> float:
        self._typical += 0.05 * (abs(gain) / len(self._new) - self._typical)
        return gain / len(self._new)

    def _scatter(self, count: int) -> NDArray[np.int64]:
        rng, shape = self._rng, self._context.source.shape[:2]
        if self._context.mask is not None:
            return self._free[rng.integers(len(self._free), size=count)]
        is_photo = len(self._free) > SMALL_SIDE**2
        shares = rng.normal(0.5, PULL_TO_CENTRE / 2, (2, count)) % 1 if is_photo else rng.random((2, count))
        at = shares * np.array(shape)[:, None]
        if len(self._paid):
            paid = np.divmod(self._paid[rng.integers(len(self._paid), size=count)], shape[1])
            at = np.where(rng.random(count) < REVISIT, rng.normal(0.5, 1.5, (2, count)) + paid, at)
        return np.asarray(np.ravel_multi_index(tuple(at.astype(np.int64)), shape, mode="clip"))

    def _new_colours(self, places: NDArray[np.int64]) -> Pixels:
        furthest = self._flat.take(places, axis=0) < 0.5
        changed = self._rng.random(furthest.shape, np.float32) < OTHER_COLOUR / (1 if furthest.shape[1] > 1 else 2.5)
        colours: Pixels = (furthest ^ changed).astype(np.float32)
        return colours
