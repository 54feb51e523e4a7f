"""What a run wants: objectives, constraints and the criterion for success, read from each answer."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

from pydantic import BeforeValidator

from misread.errors import SettingsError
from misread.norms import lower_case
from misread.prediction import Outputs
from misread.scorers import ImageDistance, Query, Scorer, ScorerLike
from misread.space import Space

Direction: TypeAlias = Annotated[Literal["maximize", "minimize"], BeforeValidator(lower_case)]
Directions: TypeAlias = Annotated[list[Direction] | dict[str, Direction], "one for each objective"]
Criterion: TypeAlias = Callable[[Query, Mapping[str, float]], bool]


class Reading(NamedTuple):
    """All that is kept of an answer."""

    scores: Sequence[float]
    feasible: bool
    """Whether the constraints hold."""
    met: bool
    """Whether the criterion is met."""
    outputs: Outputs | None

    @property
    def holds(self) -> bool:
        """Whether it is a success, at whatever distance."""
        return self.met and self.feasible

    def with_goal(self, goal: float) -> "Reading":
        return self._replace(scores=[goal, *self.scores[1:]])


class Objectives:
    def __init__(
        self,
        scorers: Mapping[str, ScorerLike],
        directions: Directions | None = None,
        constraints: Sequence[ScorerLike] = (),
    ) -> None:
        if not scorers:
            raise SettingsError("An attack needs at least one objective.")
        self.names = list(scorers)
        self.scorers = [Scorer.of(scorer) for scorer in scorers.values()]
        self.constraints = [Scorer.of(constraint) for constraint in constraints]
        self.signs = self._signs(directions)
        """1 for each objective to maximize, -1 for each to minimize."""
        self.distances = {
            name: scorer
            for name, scorer in zip(self.names, self.scorers, strict=True)
            if isinstance(scorer, ImageDistance)
        }
        self.criterion: Criterion | None = None

    def _signs(self, directions: Directions | None) -> list[int]:
        if directions is None:
            return [scorer.closer if isinstance(scorer, ImageDistance) else 1 for scorer in self.scorers]
        if len(directions) != len(self.names) or (isinstance(directions, dict) and set(directions) != {*self.names}):
            raise SettingsError(f"The directions {directions} do not match the objectives {self.names} one to one.")
        ordered = [directions[name] for name in self.names] if isinstance(directions, dict) else directions
        return [1 if direction == "maximize" else -1 for direction in ordered]

    def check(self, space: Space, input_name: str, *more: Scorer) -> None:
        """Raise, before the first query, what the scorers would raise after it."""
        for scorer in (*self.scorers, *self.constraints, *more):
            if wrong := scorer.inputs - {input_name}:
                raise SettingsError(f"The task has no input {min(wrong)!r}. It takes the image as {input_name!r}.")
        for distance in self.distances.values():
            distance.reference_in(space)

    def check_name(self, name: str, user: str) -> str:
        if name not in self.names:
            raise SettingsError(f"{user} names {name!r}, which is none of the objectives {self.names}.")
        return name

    def read(self, query: Query) -> Reading:
        scores = [scorer.score(query) for scorer in self.scorers]
        feasible = all(constraint.score(query) > 0 for constraint in self.constraints)
        met = self.criterion is not None and self.criterion(query, dict(zip(self.names, scores, strict=True)))
        return Reading(scores, feasible, met, query.outputs)

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "objectives": [[name, scorer.name] for name, scorer in zip(self.names, self.scorers, strict=True)],
            "directions": ["maximize" if sign > 0 else "minimize" for sign in self.signs],
            "constraints": [constraint.name for constraint in self.constraints],
        }
