"""Drawing more of the views on which an image is likely to fail.

Once most views succeed, a view that is drawn at random teaches little. So the margins so far are fitted as a
quadratic in the numbers that describe each view, and views with a low forecast are preferred: the more so, the rarer
failures are. Each view is weighted by how much it was preferred, which gives the rate for views drawn at random.
"""

from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from misread.operations import Compress, Disturb, Operation, Shape, Warp
from misread.transforms import Transform

FITTED_ON, JUDGED_ON, FEWEST = 300, 200, 60
POOL, FOCUS, RAREST = 24, 1.5, 0.03


class Pick(NamedTuple):
    view: list[Operation]
    numbers: list[float]
    weight: float


class HardViews:
    def __init__(self, transform: Transform, shape: Shape, rng: np.random.Generator) -> None:
        self._transform, self._shape, self._rng = transform, shape, rng
        self._seen: deque[tuple[Pick, float]] = deque(maxlen=FITTED_ON)

    def note(self, pick: Pick, margin: float) -> None:
        self._seen.append((pick, margin))

    @property
    def failure_rate(self) -> float:
        """Of views drawn at random, lately. Those that are not yet seen count as failures."""
        recent = list(self._seen)[-JUDGED_ON:]
        failed = sum(pick.weight for pick, margin in recent if margin <= 0) + JUDGED_ON - len(recent)
        return min(failed / JUDGED_ON, 1.0)

    def draw(self, count: int) -> list[Pick]:
        failing = max(self.failure_rate, RAREST) if len(self._seen) >= FEWEST else 1.0
        views = [self._transform.draw(self._rng, self._shape) for _ in range(count * (POOL if failing < 1 else 1))]
        numbers, odds = [_numbers(view) for view in views], np.ones(len(views))
        if failing < 1:
            ranks = (self._forecast(numbers).argsort().argsort() + 0.5) / len(views)
            odds = (ranks + failing / (1 - failing)) ** -FOCUS
            odds /= odds.mean()
        # Systematic sampling: each view is taken as often as its odds say, and none twice, since they are under POOL.
        marks = (np.arange(count) + self._rng.random()) * len(views) / count
        chosen = self._rng.permutation(np.searchsorted(odds.cumsum()[:-1], marks))
        return [Pick(views[i], numbers[i], float(1 / odds[i])) for i in chosen]

    def _forecast(self, numbers: list[list[float]]) -> NDArray[np.float64]:
        """Ridge regression. A view's age is a number too, because margins rise as the image improves."""
        known = [[*pick.numbers, age] for age, (pick, _) in enumerate(self._seen)]
        both = np.array([*known, *([*row, len(known)] for row in numbers)])
        both = (both - both.mean(0)) / (both.std(0) + 1e-9)
        terms = np.column_stack([np.ones(len(both)), both, both**2])
        past, margins = terms[: len(known)], np.nan_to_num([margin for _, margin in self._seen]).clip(-1e6, 1e6)
        forecast: NDArray[np.float64] = terms[len(known) :] @ np.linalg.solve(
            past.T @ past + np.eye(terms.shape[1]), past.T @ margins
        )
        return forecast


def _numbers(view: list[Operation]) -> list[float]:
    numbers: list[float] = []
    for operation in view:
        match operation:
            case Warp():
                numbers += operation.scale, operation.degrees, operation.right, operation.down
            case Disturb():
                numbers += operation.deviation, operation.shift
            case Compress():
                numbers.append(operation.quality)
    return numbers
