"""What the score-guided searches do around their papers' iterations.

The papers stop at the first success and assume a score that moves. Here, without `eps`, each success shrinks the
radius within which the search goes on. And where the score is flat, the search widens its steps until the score
moves, then works its way back toward the source by yes or no.
"""

import itertools
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from misread.airt.search.hop_skip_jump import START_QUERIES, walk_boundary
from misread.airt.search.steps import Holds, bisect, widen
from misread.image import Pixels
from misread.optimization import Context, Replies, Steps
from misread.optimization.search import relay

SHRINK = 0.95
PATIENCE = 32
"""The queries without a gain after which a score with many ties counts as flat."""


@dataclass(frozen=True)
class Position:
    pixels: Pixels
    score: float
    goal: float
    success: bool
    distance: float

    @classmethod
    def at(cls, pixels: Pixels, replies: Replies) -> "Position":
        score, goal, distance = (float(values[0]) for values in (replies.score, replies.goal, replies.distance))
        return cls(pixels, score, goal, bool(replies.success[0]), distance)


Iteration: TypeAlias = Callable[[Position, float | None], Steps[Position]]
"""One iteration of a paper: from a position to the next, within a radius of the source."""


class Pace:
    """A step size that stays at `largest` while steps pay, and falls once under seven in ten do."""

    def __init__(self, largest: float, smallest: float) -> None:
        self.size = self._largest = max(largest, smallest)
        self._smallest = smallest

    def adapt(self, paid: bool) -> None:
        self.size = min(max(self.size * (1.1 if paid else 0.8), self._smallest), self._largest)


def visit(pixels: Pixels) -> Steps[Position]:
    return Position.at(pixels, (yield pixels[None]))


def climb(context: Context, iteration: Iteration, max_iterations: int | None, queries_each: int) -> Steps[None]:
    """Repeat `iteration`. All steps together take no more queries than `max_iterations` of it could."""
    allowance = math.inf if max_iterations is None else max_iterations * queries_each

    def ask(candidates: Pixels) -> Steps[Replies]:
        nonlocal allowance
        if (allowance := allowance - len(candidates)) < 0:
            raise _Spent
        return (yield candidates)

    with suppress(_Spent):
        yield from relay(_climb(context, iteration, max_iterations), ask)


class _Spent(Exception):
    """Ends a climb from wherever it is."""


def _climb(context: Context, iteration: Iteration, max_iterations: int | None) -> Steps[None]:
    position, radius = Position.at(context.source, context.clean), context.eps
    nearest: Pixels | None = None
    flatness = _Flatness(position.goal)
    for _ in itertools.islice(itertools.count(), max_iterations):
        position = yield from relay(iteration(position, radius), flatness.watch)
        if flatness.is_flat and nearest is not None:
            yield from walk_boundary(context, nearest, itertools.count(1))
        if flatness.is_flat:
            escaped = yield from _escape(context, position)
            if escaped is None:
                return
            position, flatness = escaped, _Flatness(escaped.goal)
        while position.success and context.eps is None:
            nearest = yield from bisect(context, position.pixels, 6)
            radius = SHRINK * min(context.distance(context.snap(nearest)), radius or math.inf)
            if radius < max(context.grid, 1e-6):
                return
            position = yield from visit(context.project(nearest, radius))
            flatness = _Flatness(position.goal)


def _escape(context: Context, position: Position) -> Steps[Position | None]:
    """Leave a plateau upward, or else follow it toward the source. Returns None if the score never moved."""

    def higher(replies: Replies) -> np.ndarray:
        return (replies.goal > position.goal) | (replies.success > position.success)

    def no_lower(replies: Replies) -> np.ndarray:
        return (replies.goal >= position.goal) & (replies.success >= position.success)

    has_risen = position.goal > context.clean.goal[0] or position.success
    found = yield from widen(context, position.pixels, 2 * PATIENCE if has_risen else START_QUERIES, higher)
    if found is not None:
        return (yield from visit((yield from _into_bound(context, found, higher))))
    if not has_risen:
        return None
    point = yield from walk_boundary(context, position.pixels, range(1, 6), no_lower)
    return (yield from visit((yield from _into_bound(context, point, no_lower))))


def _into_bound(context: Context, point: Pixels, holds: Holds) -> Steps[Pixels]:
    for t in itertools.count(1):
        if context.allows(context.distance(context.snap(point))):
            break
        inside = context.project(point, context.eps)
        if holds((yield inside[None]))[0]:
            return inside
        point = yield from walk_boundary(context, point, [t], holds)
    return point


class _Flatness:
    """Notices when the goal has stopped rising, and keeps coming back at the very same value."""

    def __init__(self, level: float) -> None:
        self._level, self._waited, self._ties = level, 0, 0
        self._last = level

    @property
    def is_flat(self) -> bool:
        return self._waited >= PATIENCE and 3 * self._ties >= self._waited

    def watch(self, candidates: Pixels) -> Steps[Replies]:
        replies = yield candidates
        for goal in replies.goal.tolist():
            self._note(goal)
        return replies

    def _note(self, goal: float) -> None:
        if goal > self._level:
            self._level, self._waited, self._ties = goal, 0, 0
        else:
            self._waited, self._ties = self._waited + 1, self._ties + (goal in (self._level, self._last))
        self._last = goal
