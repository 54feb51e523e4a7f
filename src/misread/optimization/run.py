"""The loop that drives one search on one image."""

import functools
import math
from collections.abc import Awaitable, Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import anyio.lowlevel
import numpy as np

from misread.checksums import fingerprint
from misread.errors import ReplyError, SettingsError
from misread.image import Image, Pixels
from misread.optimization.account import Account
from misread.optimization.archive import Archive
from misread.optimization.jury import Jury, Views
from misread.optimization.objectives import Objectives, Reading
from misread.optimization.result import StopReason, Trial
from misread.optimization.search import Context, Replies, Search
from misread.optimization.steering import Steering
from misread.optimization.stop import StopCondition, Watch
from misread.prediction import Outputs, Prediction, scale_of
from misread.scorers import Query
from misread.space import Space
from misread.text import excerpt


@dataclass(frozen=True)
class Plan:
    """What to search for, where, and how."""

    search: Search
    space: Space
    objectives: Objectives
    stop: StopCondition
    seed: int | tuple[int, ...]
    starts: Sequence[Pixels] = ()
    views: Views | None = None

    @property
    def settings(self) -> dict[str, Any]:
        """What must be the same for a run to be resumed."""
        space = self.space
        images = {"source": space.source, "mask": space.mask, "start": np.array(self.starts) if self.starts else None}
        return {
            "search": self.search.name,
            **self.search.parameters,
            **{name: fingerprint(pixels) for name, pixels in images.items()},
            "norm": space.norm,
            "eps": space.eps,
            "quantize": bool(space.grid),
            "seed": self.seed,
            **self.objectives.settings,
            "transforms": self.views and repr(self.views),
        }


class Run:
    """`archive` is up to date however `execute` ends: by its own decision, an error, or cancellation."""

    def __init__(self, plan: Plan, account: Account, limit: int, phase: str = "search") -> None:
        self.archive = Archive(plan.objectives)
        self.on_best: Callable[[Trial], None] | None = None
        """Called as soon as an answer is the best so far, before its batch is complete."""
        self.after_batch: Callable[[], Awaitable[None]] | None = None
        self._plan, self._account, self._limit, self._phase = plan, account, limit, phase
        self._steering = Steering(plan.objectives)
        self._watch = Watch(plan.stop, plan.objectives)
        self._outputs: Outputs | None = None
        self._trials = 0
        self._jury: Jury | None = None

    async def execute(self, budget: int, clean: Prediction | None = None) -> StopReason:
        """Run the search, on the schedule of `budget`. `clean` saves asking about the source."""
        plan, source = self._plan, self._plan.space.source[None]
        replies = await self._ask(source) if clean is None else self._recall(source, clean)
        if replies is None:
            return "max_trials"
        if replies.success[0]:
            return "already_wrong"
        rng = np.random.default_rng(plan.seed)
        if plan.views:
            self._jury = Jury(plan.views, plan.space, plan.objectives.signs[0], rng.spawn(1)[0], self._ask_view)
        is_viewed = bool(plan.views and plan.views.transform)
        if is_viewed:  # the search starts from the source's score over the views
            if (replies := await self._ask(source)) is None:
                return "max_trials"
            if self.archive.best and self.archive.best.success:
                return "success"
        replies = replies._replace(pixels=source)
        steps = plan.search(
            Context(**vars(plan.space), rng=rng, budget=budget, clean=replies, starts=plan.starts, is_viewed=is_viewed)
        )
        if not isinstance(steps, Generator):
            raise SettingsError(f"The search {plan.search.name} must be a generator, but returned {excerpt(steps)}.")
        with closing(steps):
            replies = None
            while not (reason := self._watch.reason()):
                try:
                    candidates = next(steps) if replies is None else steps.send(replies)
                except StopIteration:
                    return self._unless_flat("search_ended")
                replies = None  # frees its pixels
                if (replies := await self._ask(candidates)) is None:
                    return self._watch.reason() or self._unless_flat("max_trials")
            return reason

    async def _ask(self, candidates: Pixels) -> Replies | None:
        """Return the replies to a batch, or None if the budget cut it short."""
        sent, distances = self._prepare(candidates)
        replayed, recorded = self._account.replayed, self._trials
        readings = await (
            self._ask_jury(self._jury, sent, distances) if self._jury else self._ask_plainly(sent, distances)
        )
        if self._account.replayed > replayed:
            await anyio.lowlevel.checkpoint()
        if self.after_batch and self._trials > recorded:
            await self.after_batch()
        return self._replies(readings, sent, distances) if len(readings) == len(sent) else None

    async def _ask_plainly(self, sent: Pixels, distances: list[float]) -> list[Reading]:
        outputs: list[Any] = [None] * len(sent)
        answers: list[Any] = [None] * len(sent)
        readings = []

        def judge(index: int, output: Any) -> Reading:
            outputs[index] = output
            reading = self._read(output, sent[index], distances[index])
            if self.on_best and len(sent) > 1 and reading.met:
                self.on_best(self._trial(self._trials + index, reading, sent[index], distances[index], output))
            return reading

        try:
            await self._account.ask(self._phase, list(sent), judge, answers, limit=self._limit)
        finally:
            for answer, pixels, distance, output in zip(answers, sent, distances, outputs, strict=True):
                if answer:
                    readings.append(Reading(*answer))
                    self._record(readings[-1], pixels, distance, output)
        return readings

    async def _ask_jury(self, jury: Jury, sent: Pixels, distances: list[float]) -> list[Reading]:
        """The search is told how a candidate did on the panel, but only one that was checked in full is a success."""
        readings = []
        for pixels, distance in zip(sent, distances, strict=True):
            if (verdict := await jury.judge(pixels, distance)) is None:
                break
            reading, checked = verdict
            self._record(reading._replace(met=checked), pixels, distance, None)
            goal = reading.scores[0] + self._plan.objectives.signs[0] * jury.offset
            readings.append(reading.with_goal(goal))
        return readings

    async def _ask_view(self, view: Pixels, pixels: Pixels, distance: float) -> Reading | None:
        judge = functools.partial(self._read, pixels=pixels, distance=distance)
        answers = await self._account.answers(self._phase, [view], judge, limit=self._limit)
        return Reading(*answers[0]) if answers else None

    def _recall(self, source: Pixels, clean: Prediction) -> Replies:
        reading = self._read(clean, source[0], 0.0)
        self._record(reading, source[0], 0.0, clean)
        return self._replies([reading], source, [0.0])

    def _prepare(self, candidates: Pixels) -> tuple[Pixels, list[float]]:
        space, name = self._plan.space, self._plan.search.name
        candidates = np.asarray(candidates)
        if candidates.shape[1:] != space.source.shape or not len(candidates):
            raise SettingsError(
                f"The search {name} yielded shape {candidates.shape}, not a batch of images of shape "
                f"{space.source.shape}. For one candidate, yield candidate[None]."
            )
        sent = np.empty(candidates.shape, np.float32)
        # Image by image, so that each stays in the processor's cache through all the passes over it.
        distances = [
            space.distance(space.snap(candidate, out)) for candidate, out in zip(candidates, sent, strict=True)
        ]
        if math.isnan(sum(distances)):
            raise SettingsError(f"The search {name} yielded NaN.")
        sent.flags.writeable = False
        return sent, distances

    def _read(self, output: Any, pixels: Pixels, distance: float) -> Reading:
        if not self._trials:
            self._outputs = _scale_if_single(output)
        if isinstance(output, Prediction):
            output = output.reading_as(self._outputs)
        return self._plan.objectives.read(Query(output, pixels, self._plan.space, distance, self._outputs))

    def _trial(self, index: int, reading: Reading, pixels: Pixels, distance: float, output: Any) -> Trial:
        feasible = reading.feasible and self._plan.space.allows(distance)
        scores = dict(zip(self._plan.objectives.names, reading.scores, strict=True))
        success = feasible and reading.met and index > 0
        return Trial(index, scores, distance, success, feasible, Image.wrap(pixels), output)

    def _record(self, reading: Reading, pixels: Pixels, distance: float, output: Any) -> None:
        trial, before = self._trial(self._trials, reading, pixels, distance, output), self.archive.best
        self._trials, self._outputs = self._trials + 1, reading.outputs
        self.archive.add(trial)
        self._watch.observe(trial, is_best := self.archive.best is not before)
        if is_best and self.on_best:
            self.on_best(trial)

    def _replies(self, readings: list[Reading], sent: Pixels, distances: list[float]) -> Replies:
        scores, goals = self._steering.scores(readings)
        success = [reading.holds for reading in readings]
        return Replies(np.array(scores), np.array(success), sent, np.array(goals), np.array(distances))

    def _unless_flat(self, reason: StopReason) -> StopReason:
        goal, best = next(iter(self.archive.history.values())), self.archive.best
        return "flat_score" if len(goal) > 1 and (goal == goal[0]).all() and not (best and best.success) else reason


def _scale_if_single(clean: Any) -> Outputs | None:
    try:
        prediction = Prediction.read(clean)
    except ReplyError:
        return None  # the user's own scorers may still make sense of it
    return prediction.outputs or scale_of([prediction]) if prediction.is_single else None
