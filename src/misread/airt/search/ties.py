"""Noticing that a score says no more than yes or no."""

from collections import deque


class Ties:
    """Labels, rounded or saturated probabilities, and labels missing from a top-k reply all repeat their values."""

    def __init__(self, length: int = 12) -> None:
        self._recent: deque[float] = deque(maxlen=length)

    def note(self, goal: float) -> None:
        self._recent.append(goal)

    @property
    def say_little(self) -> bool:
        return len(self._recent) >= 4 and 2 * len(set(self._recent)) <= len(self._recent)
