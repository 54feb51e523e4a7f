"""Conditions that end a run early. Join them with `&` and `|`.

`score_value` and `success` are met by a trial, and stay met. Joined with `&`, they must be met by the same trial.
"""

import copy
import math
import operator
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from misread.errors import SettingsError
from misread.optimization.objectives import Objectives
from misread.optimization.result import StopReason, Trial
from misread.settings import Count, NonNegative, Positive, checked

__all__ = ["StopCondition", "max_duration", "score_plateau", "score_value", "success"]

_COMPARISONS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le, "eq": operator.eq}


class _Test:
    reason: StopReason
    objective: str | None = None

    def start(self, objectives: Objectives) -> None:
        """Called on a copy, at the start of each run."""

    def passes(self, trial: Trial) -> bool:
        return True

    def observe(self, trial: Trial, is_best: bool) -> None:
        """Called with every trial."""

    def holds_now(self) -> bool:
        return True


@dataclass(frozen=True)
class StopCondition:
    clauses: tuple[tuple[_Test, ...], ...] = ()
    """The condition is met when all the tests of any one clause are."""

    def __or__(self, other: "StopCondition") -> "StopCondition":
        return StopCondition(self.clauses + other.clauses)

    def __and__(self, other: "StopCondition") -> "StopCondition":
        return StopCondition(tuple(mine + theirs for mine in self.clauses for theirs in other.clauses))

    def __bool__(self) -> bool:
        raise SettingsError("Join stop conditions with & and |, in place of `and` and `or`.")

    @classmethod
    def any_of(cls, conditions: Iterable["StopCondition"]) -> "StopCondition":
        return cls(tuple(clause for condition in conditions for clause in condition.clauses))

    @property
    def tests(self) -> list[_Test]:
        return [test for clause in self.clauses for test in clause]

    def bounds_on(self, objective: str) -> "list[list[_Value]]":
        """Return the `score_value` tests on one objective, for each clause that has any."""
        bounds = ([t for t in clause if isinstance(t, _Value) and t.objective == objective] for clause in self.clauses)
        return [tests for tests in bounds if tests]


class Watch:
    """A stop condition's state in one run."""

    def __init__(self, condition: StopCondition, objectives: Objectives) -> None:
        self._clauses = [[copy.copy(test) for test in clause] for clause in condition.clauses]
        self._passed = [False] * len(self._clauses)
        for clause in self._clauses:
            for test in clause:
                test.start(objectives)

    def observe(self, trial: Trial, is_best: bool) -> None:
        for i, clause in enumerate(self._clauses):
            self._passed[i] = self._passed[i] or all(test.passes(trial) for test in clause)
            for test in clause:
                test.observe(trial, is_best)

    def reason(self) -> StopReason | None:
        for clause, passed in zip(self._clauses, self._passed, strict=True):
            if passed and all(test.holds_now() for test in clause):
                return clause[0].reason
        return None


def score_value(
    objective: str,
    *,
    gt: float | None = None,
    gte: float | None = None,
    lt: float | None = None,
    lte: float | None = None,
    eq: float | None = None,
) -> StopCondition:
    """Stop once a trial's score on `objective` is within all the given bounds."""
    given = {"gt": gt, "gte": gte, "lt": lt, "lte": lte, "eq": eq}
    bounds = {name: float(bound) for name, bound in given.items() if bound is not None}
    if not bounds:
        raise SettingsError(f"score_value({objective!r}) needs a bound: gt, gte, lt, lte or eq.")
    return StopCondition(((_Value(objective, bounds),),))


@checked
def success(within: NonNegative | None = None) -> StopCondition:
    """Stop at the first success, or at the first that is `within` this distance of the source."""
    return StopCondition(((_Success(math.inf if within is None else within),),))


@checked
def score_plateau(patience: Count, *, objective: str | None = None, min_delta: NonNegative = 0.0) -> StopCondition:
    """Stop after `patience` trials without a new best trial, or without `objective` gaining over `min_delta`."""
    if min_delta and objective is None:
        raise SettingsError("score_plateau's min_delta needs the objective that it applies to.")
    return StopCondition(((_Plateau(patience, objective, min_delta),),))


@checked
def max_duration(seconds: Positive) -> StopCondition:
    """Stop once the run has lasted this long."""
    return StopCondition(((_Duration(seconds),),))


@dataclass
class _Value(_Test):
    objective: str = field()
    bounds: dict[str, float]
    reason = "score_value"

    def passes(self, trial: Trial) -> bool:
        return trial.feasible and self.admits(trial.scores)

    def admits(self, scores: Mapping[str, float]) -> bool:
        return all(_COMPARISONS[name](scores[self.objective], bound) for name, bound in self.bounds.items())


@dataclass
class _Success(_Test):
    within: float
    reason = "success"

    def passes(self, trial: Trial) -> bool:
        return trial.success and trial.distance <= self.within + 1e-12


@dataclass
class _Plateau(_Test):
    patience: int
    objective: str | None = field()
    min_delta: float
    reason = "score_plateau"

    def start(self, objectives: Objectives) -> None:
        self._sign = objectives.signs[objectives.names.index(self.objective)] if self.objective else 1
        self._record, self._waited = -math.inf, 0

    def observe(self, trial: Trial, is_best: bool) -> None:
        improved = is_best
        if self.objective:
            value = self._sign * trial.scores[self.objective]
            improved = trial.feasible and value > self._record + self.min_delta
            self._record = value if improved else self._record
        self._waited = 0 if improved else self._waited + 1

    def holds_now(self) -> bool:
        return self._waited >= self.patience


@dataclass
class _Duration(_Test):
    seconds: float
    reason = "max_duration"

    def start(self, objectives: Objectives) -> None:
        self._deadline = time.monotonic() + self.seconds

    def holds_now(self) -> bool:
        return time.monotonic() >= self._deadline
