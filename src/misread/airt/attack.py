"""One search, on one image, against one target."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

import anyio

from misread.airt.target import as_target
from misread.checksums import fingerprint
from misread.display import attack_view
from misread.errors import SettingsError
from misread.image import Image, ImageLike, Pixels
from misread.norms import Eps, Norm
from misread.optimization import AttackResult, Event, Target, stop
from misread.optimization.events import Listener
from misread.optimization.interrupt import run_sync, task_group
from misread.optimization.jury import Views
from misread.optimization.lease import JournalPlace
from misread.optimization.lifting import at_size
from misread.optimization.objectives import Directions, Objectives
from misread.optimization.run import Plan
from misread.optimization.search import Search, SearchLike
from misread.optimization.session import Session
from misread.optimization.stop import StopCondition
from misread.scorers import Scorer, ScorerLike
from misread.settings import Count, Natural, checked, either
from misread.space import Space
from misread.text import excerpt
from misread.transforms import Transform, Transforms


class Attack:
    """Searches for a change to one image. The first objective is the goal, and the others steer.

    Every argument is checked here, before the first query. docs/attacks.md describes them.
    """

    @checked
    def __init__(
        self,
        *,
        target: Target,
        search_strategy: SearchLike,
        objectives: Mapping[str, ScorerLike] | Sequence[ScorerLike] | ScorerLike,
        directions: Directions | None = None,
        constraints: Sequence[ScorerLike] = (),
        is_adversarial: ScorerLike | None = None,
        stop_conditions: Sequence[StopCondition] | StopCondition | None = None,
        max_trials: Count = 1000,
        concurrency: Count | None = None,
        seed: Natural = 0,
        name: str | None = None,
        source: ImageLike | None = None,
        norm: Norm | None = None,
        eps: Eps | None = None,
        mask: ImageLike | None = None,
        transforms: Transforms | None = None,
        search_size: Count | None = None,
        quantize: bool = True,
        journal: JournalPlace = None,
    ) -> None:
        target = as_target(target)
        target.check(quantize)
        search = Search.of(search_strategy)
        search = at_size(search, search_size) if search_size else search
        goals = Objectives(_named(objectives), directions, constraints)
        space = Space.around(
            _source(source, search, goals),
            quantize=quantize,
            mask=mask,
            norm=either("norm", norm, search.norm),
            eps=either("eps", eps, search.eps),
        )
        condition = _stop_condition(stop_conditions, space, goals)
        criterion = _set_criterion(goals, is_adversarial, search, condition)
        goals.check(space, target.input_name, *([] if is_adversarial is None else [Scorer.of(is_adversarial)]))

        self.name = name or f"{search.name}-{fingerprint(space.source)}"
        self.target, self.max_trials, self.concurrency = target, max_trials, concurrency
        views = None if transforms is None else Views(Transform.of(transforms))
        self._plan = Plan(search, space, goals, condition, seed, _starts(search, space), views)
        self._settings = {**target.settings, **self._plan.settings, "criterion": criterion}
        self._journal = journal
        self._session: Session | None = None

    @property
    def result(self) -> AttackResult | None:
        """The result of the latest run, however it ended, even by cancellation."""
        return self._session.result if self._session else None

    async def run(self, *, resume: bool = False) -> AttackResult:
        """Run the attack. With `resume`, go on from its latest journal, if it has one."""
        return await self._execute(None, resume)

    def run_sync(self, *, resume: bool = False, console: bool = False) -> AttackResult:
        """`run`, or `console`, for code that is not async. It works inside a running event loop too."""
        return run_sync(self.console if console else self.run, resume=resume)

    async def console(self, *, resume: bool = False) -> AttackResult:
        """`run`, with a live display that suits the terminal, notebook or pipe."""
        with attack_view() as listener:
            return await self._execute(listener, resume)

    @asynccontextmanager
    async def stream(self, *, resume: bool = False) -> AsyncIterator[AsyncIterator[Event]]:
        """Yield the run's events. The run waits for its reader, and stops when the block is left."""
        sender, events = anyio.create_memory_object_stream[Event]()

        async def produce() -> None:
            with sender:
                await self._execute(sender.send, resume)

        with events:
            async with task_group() as group:
                group.start_soon(produce)
                yield events
                group.cancel_scope.cancel()

    async def _execute(self, listener: Listener | None, resume: bool) -> AttackResult:
        self._session = Session(self.name, self._plan, self.max_trials, listener)
        return await self._session.execute(self.target, self.concurrency, self._journal, self._settings, resume)

    def __repr__(self) -> str:
        return f"Attack({self.name}, {self.target!r}, max_trials={self.max_trials})"


def _named(objectives: Mapping[str, ScorerLike] | Sequence[ScorerLike] | ScorerLike) -> Mapping[str, ScorerLike]:
    if isinstance(objectives, Mapping):
        return objectives
    scorers = [Scorer.of(scorer) for scorer in (objectives if isinstance(objectives, Sequence) else [objectives])]
    names = [scorer.name for scorer in scorers]
    return {s.name if names.count(s.name) == 1 else f"{s.name} {i + 1}": s for i, s in enumerate(scorers)}


def _source(source: ImageLike | None, search: Search, goals: Objectives) -> Image:
    given = either("source", *(None if image is None else Image(image) for image in (source, search.source)))
    given = given or next((scorer.reference for scorer in goals.distances.values()), None)
    if given is None:
        raise SettingsError("There is no image to attack. Give the attack, or its search, a source.")
    return given


def _starts(search: Search, space: Space) -> list[Pixels]:
    if search.start is None:
        return []
    start = Image(search.start).pixels
    if start.shape != space.source.shape:
        raise SettingsError(f"The start has shape {start.shape}, but the source has {space.source.shape}.")
    return [start]


def _stop_condition(given: Any, space: Space, goals: Objectives) -> StopCondition:
    if given is None:
        return StopCondition() if space.eps is None else stop.success()
    conditions = given if isinstance(given, Sequence) else [given]
    if not all(isinstance(condition, StopCondition) for condition in conditions):
        raise SettingsError(f"stop_conditions={excerpt(given)}: take each from misread.optimization.stop.")
    condition = StopCondition.any_of(conditions)
    for test in condition.tests:
        if test.objective is not None:
            goals.check_name(test.objective, test.reason)
    return condition


def _set_criterion(
    goals: Objectives, is_adversarial: ScorerLike | None, search: Search, condition: StopCondition
) -> str | None:
    """Settle what counts as a success, and return a description of it."""
    if is_adversarial is not None:
        scorer = Scorer.of(is_adversarial)
        goals.criterion = lambda query, _: scorer.score(query) > 0
        return scorer.name
    if search.adversarial_objective is not None or "is_adversarial" in goals.names:
        name = goals.check_name(search.adversarial_objective or "is_adversarial", "adversarial_objective")
        goals.criterion = lambda _, scores: scores[name] > 0
        return name
    if clauses := condition.bounds_on(goals.names[0]):
        goals.criterion = lambda _, scores: any(all(test.admits(scores) for test in tests) for tests in clauses)
        return str([[test.bounds for test in tests] for tests in clauses])
    if search.needs_criterion:
        raise SettingsError(
            f"The {search.name} search must know what a success is. "
            "Give it adversarial_objective=, or give the attack is_adversarial=."
        )
    return None
