"""What a live display shows at one moment, whatever it is drawn on."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from misread.image import Image

_BARS = "▁▂▃▄▅▆▇█"
_TREND_WIDTH = 24


@dataclass
class Frame:
    title: str = ""
    unit: str = "queries"
    done: int = 0
    total: int = 1
    queries: int = 0
    retries: int = 0
    figures: dict[str, float] = field(default_factory=dict)
    pictures: tuple[Image, Image] | None = None
    """The source and the best candidate."""
    conclusion: str | None = None
    _trends: dict[str, list[float]] = field(default_factory=dict)
    _first: tuple[float, int, int] | None = None
    _sampled_every: int = 1
    _next_sample: int = 0

    def advance(self, done: int, queries: int, retries: int, figures: dict[str, float]) -> None:
        # Rates count from the first progress, so that a cold start, or answers from a journal, do not distort them.
        self._first = self._first or (time.monotonic(), done, queries)
        self.done, self.queries, self.retries, self.figures = done, queries, retries, figures
        while done >= self._next_sample:
            self._sample()

    def _sample(self) -> None:
        for name, value in self.figures.items():
            self._trends.setdefault(name, []).append(value)
        self._next_sample += self._sampled_every
        if self._next_sample >= 4 * _TREND_WIDTH * self._sampled_every:
            self._trends = {name: values[::2] for name, values in self._trends.items()}
            self._sampled_every *= 2

    @property
    def status(self) -> str:
        parts = [f"{self.done:,} / {self.total:,} {self.unit}"]
        if self._first and (seconds := time.monotonic() - self._first[0]) > 0 and self.queries > self._first[2]:
            parts.append(f"{(self.queries - self._first[2]) / seconds:,.1f} queries/s")
            if self.conclusion is None and self.done > self._first[1]:
                left = max(self.total - self.done, 0) * seconds / (self.done - self._first[1])
                parts.append(f"{timedelta(seconds=round(left))} left")
        return ", ".join(parts + [f"{self.retries:,} retries"] * bool(self.retries))

    @property
    def rows(self) -> list[tuple[str, str, str]]:
        """The name, value and trend of each figure."""
        return [
            (
                name,
                f"{value:,}" if isinstance(value, int) else f"{value:.4g}",
                _sparkline([*self._trends.get(name, ()), value]),
            )
            for name, value in self.figures.items()
        ]


def _sparkline(values: Sequence[float]) -> str:
    finite = [value for value in values if math.isfinite(value)]
    if len(finite) < 2:
        return ""
    shown = [finite[round(i * (len(finite) - 1) / (_TREND_WIDTH - 1))] for i in range(_TREND_WIDTH)]
    low, span = min(shown), max(shown) - min(shown)
    return "".join(_BARS[round((value - low) / (span or 1) * (len(_BARS) - 1))] for value in shown)
