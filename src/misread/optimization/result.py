"""What a run found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from misread import norms
from misread.image import Image
from misread.norms import Norm

StopReason: TypeAlias = Literal[
    "already_wrong",
    "success",
    "score_value",
    "score_plateau",
    "max_duration",
    "max_trials",
    "search_ended",
    "flat_score",
    "interrupted",
    "error",
]

_WHY: dict[StopReason, str] = {
    "already_wrong": "the source meets the criterion as it is",
    "success": "it found a success",
    "score_value": "a score reached its value",
    "score_plateau": "it stopped improving",
    "max_duration": "its time ran out",
    "max_trials": "its budget ran out",
    "search_ended": "the search ended",
    "flat_score": "it ran its course, and the score never moved",
    "interrupted": "it was interrupted",
    "error": "of an error",
}


@dataclass(frozen=True)
class Trial:
    """One candidate, and what became of it."""

    index: int
    """Its place in the run. The source is trial 0."""
    scores: Mapping[str, float]
    distance: float
    """From the source, in the run's norm."""
    success: bool
    feasible: bool
    """Whether its constraints hold and it is within `eps`."""
    candidate: Image
    """The very pixels that were sent."""
    output: Any = field(default=None, repr=False, compare=False)
    """The target's reply. None if the trial comes from a journal."""

    @property
    def score(self) -> float:
        """The value of the first objective."""
        return next(iter(self.scores.values()))


@dataclass(frozen=True, repr=False, eq=False)
class AttackResult:
    name: str
    source: Image
    norm: Norm
    eps: float | None
    best_trial: Trial | None
    """The success closest to the source, or else the best on the objectives. None only before the first answer."""
    pareto_front: Sequence[Trial]
    success: bool | None
    """None if the attack had no criterion."""
    stop_reason: StopReason
    queries: int
    retries: int
    history: Mapping[str, NDArray[np.float64]]
    """Each objective's score in every trial."""
    journal: Path | None = None

    def __str__(self) -> str:
        best = self.best_trial
        if best is None:
            return f"No answer was received. The run stopped because {_WHY[self.stop_reason]}."
        if self.stop_reason == "already_wrong":
            return f"Nothing to attack: {_WHY[self.stop_reason]}."
        found = f"{next(iter(best.scores))} = {best.score:.4g} at {norms.describe(best.distance, self.norm)}"
        verdict = {
            True: f"Success: {found}.",
            False: f"No success found, which is no proof that none exists. Best: {found}.",
            None: f"Best: {found}.",
        }[self.success]
        retried = f" and {self.retries:,} retries" if self.retries else ""
        return f"{verdict} Stopped after {self.queries:,} queries{retried}, because {_WHY[self.stop_reason]}."

    def __repr__(self) -> str:
        return f"<AttackResult {self}>"
