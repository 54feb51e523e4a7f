"""SimBA (Guo et al., 2019, arXiv:1905.07121): step along one basis vector, either way, and keep what gains.

Departures from the paper, besides those of `climb`:
- The basis is shuffled and used again when it runs out.
- On a grid, a step is at least large enough to move a value by a level.
- Steps are projected into the bound. Against it, they shrink when few of them gain. What a box or diamond cuts
  off a cosine is carried into the next step, or no step could reach a corner.
"""

import math
from collections.abc import Callable, Iterator
from typing import Annotated, Literal, TypeAlias

import numpy as np

from misread.airt.search.climb import Pace, Position, climb
from misread.image import ImageLike, Pixels
from misread.norms import Eps, Norm
from misread.optimization import Context, Search, Steps
from misread.settings import Count, Positive, checked

Basis: TypeAlias = Annotated[Literal["pixel", "dct"], "the directions that SimBA steps along"]
_AddStep: TypeAlias = Callable[[Pixels, float], None]


@checked
def simba_search(
    source: ImageLike | None = None,
    *,
    theta: Positive = 0.2,
    basis: Basis = "pixel",
    frequencies: Count = 32,
    adversarial_objective: str | None = None,
    norm: Norm | None = None,
    eps: Eps | None = None,
    max_iterations: Count | None = None,
) -> Search:
    """Climb the score in steps of L2 length `theta`: on one value, or on one of the lowest DCT `frequencies`."""

    def steps(context: Context) -> Steps[None]:
        return climb(context, _Simba(context, theta, basis, frequencies).iterate, max_iterations, 2)

    parameters = {"theta": theta, "basis": basis, "frequencies": frequencies}
    return Search(steps, "simba", parameters, source, norm, eps, None, adversarial_objective)


class _Simba:
    def __init__(self, context: Context, theta: float, basis: Basis, frequencies: int) -> None:
        self._context, self._basis = context, basis
        self._directions = _pixels(context) if basis == "pixel" else _cosines(context, frequencies)
        self._pace = Pace(theta, theta / 32)
        self._cut_off: Pixels | float = 0.0

    def iterate(self, position: Position, radius: float | None) -> Steps[Position]:
        context, add_step = self._context, next(self._directions)
        for sign in (1, -1):
            wanted = position.pixels + self._cut_off
            add_step(wanted, sign * self._pace.size)
            candidate = wanted if radius is None else context.project(wanted, radius)
            replies = yield candidate[None]
            if paid := bool(replies.score[0] > position.score):
                position = Position.at(replies.pixels[0], replies)
                if radius is not None and self._basis == "dct" and context.norm != "l2":
                    self._cut_off = wanted - candidate
                break
        if radius is not None and (self._basis, context.norm) != ("pixel", "linf"):
            self._pace.adapt(paid or context.rng.random() < 0.5)
        return position


def _pixels(context: Context) -> Iterator[_AddStep]:
    free = np.arange(context.source.size) if context.mask is None else np.flatnonzero(context.mask)
    for index in _shuffled_forever(context.rng, free):

        def add_step(pixels: Pixels, size: float, index: int = index) -> None:
            pixels.flat[index] += math.copysign(max(abs(size), context.grid), size)

        yield add_step


def _cosines(context: Context, frequencies: int) -> Iterator[_AddStep]:
    height, width, channels = context.source.shape
    down, across = _dct_rows(height, frequencies), _dct_rows(width, frequencies)
    shape = (len(down), len(across), channels)
    for index in _shuffled_forever(context.rng, np.arange(math.prod(shape))):
        row, column, channel = np.unravel_index(index, shape)
        wave = np.outer(down[row], across[column])

        def add_step(pixels: Pixels, size: float, wave: Pixels = wave, channel: int = int(channel)) -> None:
            pixels[..., channel] += np.float32(math.copysign(max(abs(size), context.grid / wave.max()), size)) * wave

        yield add_step


def _dct_rows(side: int, frequencies: int) -> Pixels:
    rows = np.cos(np.pi / side * np.arange(min(side, frequencies))[:, None] * (np.arange(side) + 0.5))
    unit: Pixels = (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)
    return unit


def _shuffled_forever(rng: np.random.Generator, indices: np.ndarray) -> Iterator[int]:
    while True:
        rng.shuffle(indices)
        yield from indices
