"""The figures of a group of examples. Every total in a report comes from its rows, through here."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from misread.evaluation.example import Example

_Z_95 = 1.959964


@dataclass(frozen=True)
class Tally:
    statuses: Counter[str]
    queries: int
    distances: list[float]
    """Of the fooled examples, rising."""

    @classmethod
    def of(cls, examples: Iterable[Example]) -> "Tally":
        rows = list(examples)
        distances = sorted(row.distance or 0.0 for row in rows if row.status == "fooled")
        return cls(Counter(row.status for row in rows), sum(row.queries for row in rows), distances)

    @property
    def correct(self) -> int:
        return self.statuses["fooled"] + self.statuses["not_found"]

    @property
    def measured(self) -> int:
        return self.correct + self.statuses["already_wrong"]

    @property
    def clean_accuracy(self) -> float | None:
        return self.correct / self.measured if self.measured else None

    @property
    def attacked_accuracy(self) -> float | None:
        return self.statuses["not_found"] / self.measured if self.measured else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """Wilson's 95% interval around the attacked accuracy."""
        if (p := self.attacked_accuracy) is None:
            return None
        spread = _Z_95**2 / self.measured
        half = math.sqrt(spread * p * (1 - p) + spread**2 / 4)
        return max((p + spread / 2 - half) / (1 + spread), 0.0), min((p + spread / 2 + half) / (1 + spread), 1.0)

    @property
    def median_distance(self) -> float | None:
        return statistics.median(self.distances) if self.distances else None
