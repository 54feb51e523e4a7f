"""Judging a candidate over several views, each of which is a query.

Candidates are compared on the same few views, so that their scores differ only by the candidate. One that succeeds
on these, and would be the best so far, must then hold on a run of fresh views, and as it is. A view on which it
fails takes the place of the easiest, so the search is steered by the hard ones.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from misread.image import Pixels
from misread.operations import Operation, show
from misread.optimization.objectives import Reading
from misread.space import Space
from misread.transforms import Transform

Ask = Callable[[list[Pixels], Pixels, float], Awaitable[list[Any]]]
"""Asks about some views of a candidate at a distance. An answer is None where the budget ended."""

WORTH_CHECKING = 0.97


@dataclass(frozen=True)
class Views:
    transform: Transform | None
    """None asks about the candidate itself, for a model that answers at random."""
    steering: int = 2
    checks: int = 24


class Jury:
    def __init__(self, views: Views, space: Space, sign: int, rng: np.random.Generator, ask: Ask) -> None:
        self._views, self._space, self._sign, self._rng, self._ask = views, space, sign, rng, ask
        self._panel = [self._draw() for _ in range(views.steering)]
        self._closest = np.inf
        self.offset = 0.0
        """Added to the goal, this keeps scores comparable when the panel changes."""

    async def judge(self, pixels: Pixels, distance: float) -> tuple[Reading, bool] | None:
        """Return a candidate's reading and whether it was checked in full, or None if the budget ended."""
        readings = await self._readings(self._panel, pixels, distance)
        if readings is None:
            return None
        merged = self._merge(readings)
        if not (
            merged.met
            and merged.feasible
            and self._space.allows(distance)
            and distance < WORTH_CHECKING * self._closest
        ):
            return merged, False
        for view in [*(self._draw() for _ in range(self._views.checks)), []]:
            if (checked := await self._readings([view], pixels, distance)) is None:
                return merged._replace(met=False), False
            if not (checked[0].met and checked[0].feasible):
                easiest = int(np.argmax([self._sign * reading.scores[0] for reading in readings]))
                self._panel[easiest], readings[easiest] = view, checked[0]
                after = self._merge(readings)
                self.offset += float(
                    np.nan_to_num(self._sign * (merged.scores[0] - after.scores[0]), posinf=0, neginf=0)
                )
                return after, False
        self._closest = distance
        return merged, True

    def _draw(self) -> list[Operation]:
        height, width = self._space.source.shape[:2]
        return self._views.transform.draw(self._rng, (height, width)) if self._views.transform else []

    async def _readings(
        self, views: Sequence[list[Operation]], pixels: Pixels, distance: float
    ) -> list[Reading] | None:
        shown = [show(view, pixels, bool(self._space.grid)) if view else pixels for view in views]
        answers = await self._ask(shown, pixels, distance)
        return [Reading(*answer) for answer in answers] if all(answers) else None

    def _merge(self, readings: list[Reading]) -> Reading:
        """The worst view counts twice over."""
        worst = min(readings, key=lambda reading: self._sign * reading.scores[0])
        scores = np.mean([reading.scores for reading in (*readings, worst)], axis=0).tolist()
        return Reading(scores, all(r.feasible for r in readings), all(r.met for r in readings), worst.outputs)
