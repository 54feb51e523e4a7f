"""What a run tells whoever is watching."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeAlias

from misread.image import Image
from misread.norms import Norm
from misread.optimization.result import AttackResult, Trial


@dataclass(frozen=True)
class Started:
    name: str
    source: Image
    norm: Norm
    max_trials: int


@dataclass(frozen=True)
class Progress:
    """Sent after each batch."""

    queries: int
    retries: int
    best_trial: Trial
    improved: bool
    """Whether this batch held the best trial."""


@dataclass(frozen=True)
class Finished:
    result: AttackResult


Event: TypeAlias = Started | Progress | Finished
Listener: TypeAlias = Callable[[Event], Awaitable[None]]
