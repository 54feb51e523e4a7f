"""Several objectives become the one score that searches see."""

import math
from collections.abc import Sequence

from misread.optimization.objectives import Objectives, Reading

DISTANCE_SHARE = 0.15
OTHERS_SHARE = 0.6
LONGEST_EPOCH = 64
HUGE = 1e15


class Steering:
    """The score is the goal plus a weighted sum of the further objectives.

    Objectives have unrelated scales, and a confidence changes its own as it climbs. So each weight is set to make
    that objective's typical step between trials a fixed share of the goal's. The shares add up to less than one,
    so the goal can always rise. Weights change only now and then, between batches, and in such a way that the
    latest trial keeps its score.
    """

    def __init__(self, objectives: Objectives) -> None:
        self._signs = objectives.signs
        is_distance = [name in objectives.distances for name in objectives.names[1:]]
        self._shares = [(DISTANCE_SHARE if kind else OTHERS_SHARE) / is_distance.count(kind) for kind in is_distance]
        self._weights = [0.0] * len(self._shares)
        self._steps = [0.0] * len(self._signs)
        self._travelled = [0.0] * len(self._signs)
        self._trials, self._epoch = 0, 4
        self._latest: list[float] = []
        self._bonus = 0.0
        self._last_feasible = (0.0, 0.0)

    def scores(self, readings: Sequence[Reading]) -> tuple[list[float], list[float]]:
        """Return the score and the goal of each reading in a batch."""
        rows = [self._signed(reading) for reading in readings]
        if not self._latest:
            self._latest, self._last_feasible = rows[0], (rows[0][0], rows[0][0])
        moves = [self._move_to(row) for row in rows]
        if self._trials >= self._epoch:
            self._reweigh()
        scores, goals = [], []
        for reading, (goal, *_), (_, *move) in zip(readings, rows, moves, strict=True):
            self._bonus += sum(weight * step for weight, step in zip(self._weights, move, strict=True))
            score = goal + self._bonus
            if reading.feasible:
                self._last_feasible = score, goal
            else:
                score, goal = min(score, self._last_feasible[0]) - 2 * self._steps[0], min(goal, self._last_feasible[1])
            scores.append(score)
            goals.append(goal)
        return scores, goals

    def _signed(self, reading: Reading) -> list[float]:
        """Infinite scores, such as the source's PSNR, are capped so that differences stay numbers."""
        values = (sign * score for sign, score in zip(self._signs, reading.scores, strict=True))
        return [value if math.isfinite(value) else math.copysign(2 * HUGE, value) for value in values]

    def _move_to(self, row: list[float]) -> list[float]:
        move = [now - then if abs(now - then) < HUGE else 0.0 for now, then in zip(row, self._latest, strict=True)]
        self._travelled = [total + abs(step) for total, step in zip(self._travelled, move, strict=True)]
        self._latest, self._trials = row, self._trials + 1
        return move

    def _reweigh(self) -> None:
        for i, (before, total) in enumerate(zip(self._steps, self._travelled, strict=True)):
            if total or i == 0:  # an objective that has not moved gives no new measure of its step
                self._steps[i] = 0.25 * (before or total / self._trials) + 0.75 * total / self._trials
        pairs = zip(self._shares, self._steps[1:], strict=True)
        self._weights = [share * self._steps[0] / step if step else 0.0 for share, step in pairs]
        self._travelled = [0.0] * len(self._signs)
        self._trials, self._epoch = 0, min(2 * self._epoch, LONGEST_EPOCH)
