"""SimBA (Guo et al., 2019, arXiv:1905.07121): step along one basis vector, either way, and keep what gains.

Departures from the paper, besides those of `climb`:
- The basis is shuffled and used again when it runs out.
- On a grid, a step is at least large enough to move a value by a level.
- Under an L-infinity bound, and for cosines under L1 or L0, steps are projected. What that cuts off a cosine is
  carried into the next step, or no step could reach a corner.
- Past any other bound, the image is pulled back in. The score that this loses sets a price on distance, which
  later steps must earn.
- Under a bound, steps shrink when few of them gain.
"""

import math
from collections.abc import Callable, Iterator
from typing import Annotated, Literal, TypeAlias

import numpy as np

from misread.airt.search.climb import Pace, Position, climb, visit
from misread.image import ImageLike, Pixels, duplicate
from misread.norms import Eps, Norm
from misread.optimization import Context, Search, Steps
from misread.settings import Count, Positive, checked

PULL_IN, CARRIED = 0.98, 0.98

Basis: TypeAlias = Annotated[Literal["pixel", "dct"], "the directions that SimBA steps along"]
_AddStep: TypeAlias = Callable[[Pixels, float], Pixels]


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
        self._price = 0.0
        self._cut_off: Pixels | None = None

    def iterate(self, position: Position, radius: float | None) -> Steps[Position]:
        context, add_step = self._context, next(self._directions)
        boxed = radius is not None and (context.norm == "linf" or (context.norm != "l2" and self._basis == "dct"))
        for sign in (1, -1):
            wanted = add_step(position.pixels, sign * self._pace.size)
            if self._cut_off is not None:
                wanted += self._cut_off
            candidate = context.project(wanted, radius) if boxed else wanted
            replies = yield candidate[None]
            moved = Position.at(replies.pixels[0], replies)
            if paid := moved.score - position.score > self._price * (moved.distance - position.distance):
                position = moved
                self._cut_off = wanted - candidate if boxed and self._basis == "dct" else None
                break
        if self._cut_off is not None:  # it fades, or it could hold the search in the wrong corner
            self._cut_off *= np.float32(CARRIED)
        if radius is None or (boxed and self._basis == "pixel"):
            return position
        self._pace.adapt(paid or context.rng.random() < 0.5)
        return position if boxed or position.distance <= radius else (yield from self._pull_in(position, radius))

    def _pull_in(self, position: Position, radius: float) -> Steps[Position]:
        inside = yield from visit(self._context.project(position.pixels, PULL_IN * radius))
        self._price = max((position.score - inside.score) / (position.distance - inside.distance), 0.0)
        return inside


def _pixels(context: Context) -> Iterator[_AddStep]:
    free = np.arange(context.source.size) if context.mask is None else np.flatnonzero(context.mask)
    for index in _shuffled_forever(context.rng, free):

        def add_step(pixels: Pixels, size: float, index: int = index) -> Pixels:
            stepped = duplicate(pixels)
            stepped.flat[index] += math.copysign(max(abs(size), context.grid), size)
            return stepped

        yield add_step


def _cosines(context: Context, frequencies: int) -> Iterator[_AddStep]:
    height, width, channels = context.source.shape
    down, across = _dct_rows(height, frequencies), _dct_rows(width, frequencies)
    shape = (len(down), len(across), channels)
    for index in _shuffled_forever(context.rng, np.arange(math.prod(shape))):
        row, column, channel = np.unravel_index(index, shape)
        line = np.zeros((width, channels), np.float32)
        line[:, channel] = across[column]

        def add_step(pixels: Pixels, size: float, profile: Pixels = down[row], line: Pixels = line) -> Pixels:
            size = math.copysign(max(abs(size), context.grid / profile.max() / line.max()), size)
            stepped: Pixels = (profile[:, None] * (np.float32(size) * line.ravel())).reshape(pixels.shape)
            stepped += pixels
            return stepped

        yield add_step


def _dct_rows(side: int, frequencies: int) -> Pixels:
    rows = np.cos(np.pi / side * np.arange(min(side, frequencies))[:, None] * (np.arange(side) + 0.5))
    unit: Pixels = (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)
    return unit


def _shuffled_forever(rng: np.random.Generator, indices: np.ndarray) -> Iterator[int]:
    while True:
        rng.shuffle(indices)
        yield from indices
