"""Judging a candidate over several views, each of which is a query.

Candidates are compared on the same few views, the panel, so that their scores differ only by the candidate. Most
lose, and that shows early: one that fails and trails the leader is not shown the remaining views. One that succeeds
on all, and would be the closest so far, must then hold on a run of fresh views, and as it is.

A fresh view that proves harder takes the place of the easiest, so the search cannot fit itself to the panel.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from misread.image import Pixels
from misread.operations import Operation, show
from misread.optimization.objectives import Reading
from misread.space import Space
from misread.transforms import Transform

Ask = Callable[[Pixels, Pixels, float], Awaitable[Reading | None]]
"""Asks about one view of a candidate at a distance. The answer is None if the budget has ended."""

WORTH_CHECKING, COMPARABLE = 0.97, 0.02
CANDIDATES_FOR_EACH_FRESH_VIEW = 10


@dataclass(frozen=True)
class Views:
    transform: Transform | None
    """None asks about the candidate itself, for a model that answers at random."""
    steering: int = 3
    checks: int = 24


class _Heard(NamedTuple):
    pixels: Pixels
    distance: float
    readings: list[Reading]
    """One for each view of the panel."""


class _BudgetEnded(Exception):
    pass


class Jury:
    def __init__(self, views: Views, space: Space, sign: int, rng: np.random.Generator, ask: Ask) -> None:
        self._views, self._space, self._sign, self._rng, self._ask = views, space, sign, rng, ask
        self._panel = [self._draw() for _ in range(views.steering)]
        self._leader: _Heard | None = None
        self._closest, self._judged = np.inf, 0
        self.offset = 0.0
        """Added to the goal, this keeps scores comparable when the panel changes."""

    async def judge(self, pixels: Pixels, distance: float) -> tuple[Reading, bool] | None:
        """Return a candidate's reading and whether it was checked in full, or None if the budget ended."""
        self._judged += 1
        try:
            if self._leader and self._views.transform and self._judged % CANDIDATES_FOR_EACH_FRESH_VIEW == 0:
                await self._challenge(self._leader, self._draw())
            heard = await self._hear(pixels, distance)
            is_worth_it = self._space.allows(distance) and distance < WORTH_CHECKING * self._closest
            checked = is_worth_it and self._merge(heard.readings).holds and await self._check(heard)
        except _BudgetEnded:
            return None
        return self._merge(heard.readings), checked

    async def _hear(self, pixels: Pixels, distance: float) -> _Heard:
        leader, readings, lag = self._leader, [], 0.0
        if leader and abs(distance - leader.distance) > COMPARABLE * distance:
            leader = None
        for place, view in enumerate(self._panel):
            readings.append(reading := await self._reading(view, pixels, distance))
            if leader is None:
                continue
            lag += _gap(leader.readings[place], reading)
            if (
                self._sign * lag >= 0
                and not all(each.holds for each in readings)
                and (rest := leader.readings[place + 1 :])
            ):
                guesses = [reading.with_goal(other.scores[0] - lag / len(readings)) for other in rest]
                return _Heard(pixels, distance, readings + guesses)
        heard = _Heard(pixels, distance, readings)
        if leader is None or self._sign * _gap(self._merge(readings), self._merge(leader.readings)) > 0:
            self._lead(heard)
        return heard

    async def _check(self, heard: _Heard) -> bool:
        for view in [*(self._draw() for _ in range(self._views.checks)), []]:
            if not (reading := await self._reading(view, heard.pixels, heard.distance)).holds:
                self._seat(heard, view, reading)
                return False
        self._closest = heard.distance
        return True

    async def _challenge(self, leader: _Heard, view: list[Operation]) -> None:
        reading = await self._reading(view, leader.pixels, leader.distance)
        if self._sign * _gap(leader.readings[-1], reading) > 0:
            self._seat(leader, view, reading)

    def _seat(self, heard: _Heard, view: list[Operation], reading: Reading) -> None:
        """Put a view in the place of the easiest."""
        self._lead(heard)
        before = self._merge(heard.readings)
        self._panel[-1], heard.readings[-1] = view, reading
        self.offset += self._sign * _gap(before, self._merge(heard.readings))
        self._lead(heard)

    def _lead(self, heard: _Heard) -> None:
        """The panel is kept in order of how hard the leader finds it."""
        order = np.argsort([self._sign * reading.scores[0] for reading in heard.readings], kind="stable")
        self._panel, heard.readings[:] = [self._panel[i] for i in order], [heard.readings[i] for i in order]
        self._leader = heard

    def _draw(self) -> list[Operation]:
        height, width = self._space.source.shape[:2]
        return self._views.transform.draw(self._rng, (height, width)) if self._views.transform else []

    async def _reading(self, view: list[Operation], pixels: Pixels, distance: float) -> Reading:
        reading = await self._ask(show(view, pixels, bool(self._space.grid)) if view else pixels, pixels, distance)
        if reading is None:
            raise _BudgetEnded
        return reading

    def _merge(self, readings: list[Reading]) -> Reading:
        """The worst view counts twice over."""
        worst = min(readings, key=lambda reading: self._sign * reading.scores[0])
        scores = np.mean([reading.scores for reading in (*readings, worst)], axis=0).tolist()
        return Reading(scores, all(r.feasible for r in readings), all(r.met for r in readings), worst.outputs)


def _gap(a: Reading, b: Reading) -> float:
    """The first goal less the second, or 0 if either is infinite."""
    return gap if np.isfinite(gap := a.scores[0] - b.scores[0]) else 0.0
