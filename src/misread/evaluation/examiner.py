"""One image's examination: the clean answer, the search, and the confirmation of what it found."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pydantic_core

from misread.airt.search import patch_search
from misread.evaluation.criteria import Criterion, Goal, Ranking, Tags
from misread.evaluation.example import CHECKPOINTS, IN_TARGET_CLASS, REPEATS, REPEATS_NEEDED, Example, reserve
from misread.evaluation.viewing import fresh_views, in_batches
from misread.image import Image, ImageLike, Pixels
from misread.norms import Norm
from misread.optimization import Context, Search, Steps, Trial, stop
from misread.optimization.account import Account
from misread.optimization.journal import fingerprint
from misread.optimization.jury import Views
from misread.optimization.lifting import at_size
from misread.optimization.objectives import Objectives
from misread.optimization.run import Plan, Run
from misread.prediction import Classes, Label, Outputs, Prediction, label_key, same_label, sums_to_one
from misread.scorers import Scorer
from misread.space import Space
from misread.transforms import Transform

RECHECKS = 4


@dataclass(frozen=True)
class Case:
    index: int
    name: str
    label: Any
    source: Image
    starts: Sequence[Pixels] = ()
    lead: Pixels | None = None
    """What the gradients found, if they are used and found anything."""


@dataclass(frozen=True)
class Finding:
    example: Example
    pixels: Pixels | None = None
    label_listed: bool = True
    looks_multi_label: bool = False


@dataclass(frozen=True)
class Examiner:
    """The settings that are the same for every image. It is sent to worker processes."""

    criterion: Criterion
    norm: Norm
    eps: float | None
    max_queries: int
    first_max_queries: int
    seed: int
    quantize: bool
    mask: ImageLike | None
    search: Search | None
    classes: Classes | None
    surrogates: Sequence[Any] = ()
    gradients: bool = False
    transform: Transform | None = None
    search_size: int | None = None
    survival: Transform | None = None
    survival_views: int = 0
    outputs: Outputs | None = None
    model_is_random: bool = False
    searches_again: bool = True

    @property
    def reserve(self) -> int:
        """The queries set aside to confirm a success, and to measure its survival."""
        return reserve(self.max_queries) + self.survival_views

    @property
    def description(self) -> str:
        return self.criterion.description + (f", over views of {self.transform}" if self.transform else "")

    def space(self, source: Image) -> Space:
        return Space.around(source, quantize=self.quantize, mask=self.mask, norm=self.norm, eps=self.eps)

    def read(self, output: Any) -> Prediction:
        prediction = Prediction.read(output)
        if self.classes and prediction.classes is not self.classes:
            prediction = prediction.named(self.classes)
        return prediction.reading_as(self.outputs)

    async def ask_clean(self, space: Space, account: Account) -> Prediction:
        def judge(_: int, output: Any) -> Any:
            clean = Prediction.read(output)
            return (
                None if clean.scores is None else clean.scores.tolist(),
                clean.listed,
                clean.outputs,
                _as_json(clean.raw),
            )

        answers: list[Any] = [None]
        await account.ask("clean", [space.source], judge, answers, limit=account.spent + 1)
        scores, listed, outputs, raw = answers[0]
        scores = None if scores is None else np.array(scores)
        return self.read(Prediction(scores, listed, None, scores if raw is None else raw, outputs))

    async def examine(self, case: Case, account: Account) -> Finding:
        space = self.space(case.source)
        clean = await self.ask_clean(space, account)
        label = self.label_of(case, clean)
        goal = self.criterion.goal(label, clean)
        labels = goal.tags if isinstance(goal, Tags) else label if isinstance(label, list) else [label]
        example = Example(case.name, "not_found", label=self.names(labels), predicted=self._answer(goal, clean))
        pixels = None
        if self.criterion.target and same_label(self.criterion.target(label), label, self.classes):
            example = replace(example, status="not_tried", note=IN_TARGET_CLASS)
        elif goal.met(clean):
            example = replace(example, status="already_wrong", distance=0.0)
        else:
            example, pixels = await self._attack(case, example, space, goal, clean, account)
        if pixels is not None and self.survival:
            example = replace(
                example, views=self.survival_views, views_held=await self._survive(pixels, case, goal, account)
            )
        example = replace(example, queries=account.spent, retries=account.retries)
        return Finding(example, pixels, len(clean.positions(labels)) == len(labels), looks_multi_label(clean))

    def label_of(self, case: Case, clean: Prediction) -> Any:
        return clean.key if case.label is None and not self.criterion.has_tags else case.label

    def names(self, labels: Sequence[Label]) -> str:
        return " | ".join(self.classes[self.classes.find(label)] if self.classes else str(label) for label in labels)

    def _answer(self, goal: Goal, prediction: Prediction) -> str:
        return self.names(goal.present(prediction)) if isinstance(goal, Tags) else str(prediction.label)

    async def _attack(
        self, case: Case, example: Example, space: Space, goal: Goal, clean: Prediction, account: Account
    ) -> tuple[Example, Pixels | None]:
        """A success that fails its confirmation was luck, so the search starts again, and checks each one."""
        for attempt in itertools.count():
            milestones: list[tuple[int, float]] = []
            best = await self._search(case, space, goal, clean, account, attempt, milestones)
            if best is None:
                break
            verdicts = await self._confirm(best.candidate.pixels, goal, account, in_full=attempt > 0)
            held = [answer for met, answer in verdicts if met]
            example = replace(example, repeats=len(verdicts), repeats_held=len(held))
            is_sure = not (self.model_is_random or attempt) and len(held) == len(verdicts) > 0
            if is_sure or len(held) >= REPEATS_NEEDED:
                found = replace(example, status="fooled", distance=best.distance, fooled_as=held[0])
                return replace(
                    found, found_at=milestones[0][0], progress=self._progress(milestones)
                ), best.candidate.pixels
            if account.spent >= self.max_queries - self.reserve or not self.searches_again:
                break
        return example, None

    async def _search(
        self,
        case: Case,
        space: Space,
        goal: Goal,
        clean: Prediction,
        account: Account,
        attempt: int,
        milestones: list[tuple[int, float]],
    ) -> Trial | None:
        def note(trial: Trial) -> None:
            if trial.success:
                milestones.append((account.asked, trial.distance))

        def reading(evaluate: Any) -> Scorer:
            return Scorer(lambda output: evaluate(self.read(output)), "criterion")

        objectives, met = Objectives({"margin": reading(goal.margin)}), reading(goal.met)
        objectives.criterion = lambda query, _: met.score(query) > 0
        search = self.search or patch_search(surrogates=self.surrogates, surrogate_target=self._surrogate_target(goal))
        search = at_size(search, self.search_size) if self.search_size else search
        if self.gradients:
            search = Search.of(functools.partial(_follow_lead, case.lead))
        until = stop.StopCondition() if self.eps is None else stop.success()
        views = Views(self.transform) if self.transform else Views(None, 1, RECHECKS) if attempt else None
        plan = Plan(search, space, objectives, until, (self.seed, case.index, attempt), case.starts, views)
        run = Run(plan, account, self.max_queries - self.reserve, f"search {attempt}")
        run.on_best = note
        await run.execute(self.first_max_queries - reserve(self.first_max_queries), clean)
        return run.archive.best if run.archive.best and run.archive.best.success else None

    def _surrogate_target(self, goal: Goal) -> int | None:
        """Return the target's index among the surrogates' classes, if they all know it by one."""
        if not (isinstance(goal, Ranking) and goal.wanted):
            return None
        label, indices = goal.labels[0], set()
        for surrogate in self.surrogates:
            try:
                name = self.names([label]).partition(",")[0]
                indices.add(surrogate.classes.find(name) if surrogate.classes else int(label_key(label, self.classes)))
            except ValueError:
                return None
        return indices.pop() if len(indices) == 1 else None

    async def _confirm(self, pixels: Pixels, goal: Goal, account: Account, in_full: bool) -> list[tuple[bool, str]]:
        """Ask again, alone: once, or `REPEATS` times where there is any sign of a random model."""

        def judge(_: int, output: Any) -> tuple[bool, str]:
            prediction = self.read(output)
            return goal.met(prediction), self._answer(goal, prediction)

        phase = f"confirm {fingerprint(pixels)}"
        first: list[Any] = [None]
        await account.ask(phase, [pixels], judge, first, limit=self.max_queries, alone=True)
        more: list[Any] = [None] * (REPEATS - 1)
        if in_full or self.model_is_random or not (first[0] and first[0][0]):
            await account.ask(phase, [pixels] * len(more), judge, more, limit=self.max_queries, alone=True)
        return [verdict for verdict in first + more if verdict]

    async def _survive(self, pixels: Pixels, case: Case, goal: Goal, account: Account) -> int:
        held, rng, phase = 0, np.random.default_rng([self.seed, case.index, 2**32]), f"views {fingerprint(pixels)}"
        for batch in in_batches(fresh_views(self.survival or Transform(), pixels, self.survival_views, rng)):
            answers = [False] * len(batch)
            await account.ask(phase, batch, lambda _, out: goal.met(self.read(out)), answers, limit=self.max_queries)
            held += sum(answers)
        return held

    def _progress(self, milestones: list[tuple[int, float]]) -> tuple[float | None, ...]:
        limits = [self.max_queries * (step + 1) / CHECKPOINTS for step in range(CHECKPOINTS * (self.eps is None))]
        return tuple(min((distance for at, distance in milestones if at <= limit), default=None) for limit in limits)


def _follow_lead(lead: Pixels | None, context: Context) -> Steps[None]:
    """The target resizes with Pillow and the gradients with torch, so a close success may need a little more."""
    if lead is not None:
        for factor in (1, 1.03, 1.1, 1.25, 1.5, 2):
            candidate = context.project(context.source + np.float32(factor) * (lead - context.source), context.eps)
            if (yield candidate[None]).success[0]:
                return
        yield from patch_search()(context)


def _as_json(raw: Any) -> Any:
    """A criterion of the user's may read the raw reply. A plain row of scores is not worth keeping twice."""
    return None if isinstance(raw, np.ndarray) else pydantic_core.to_jsonable_python(raw, fallback=_as_list)


def _as_list(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else None


def looks_multi_label(clean: Prediction) -> bool:
    scores = clean.scores
    if scores is None or len(scores) < 2 or scores.min() < 0 or scores.max() > 1 or sums_to_one(scores):
        return False
    return clean.listed is None or bool(scores.sum() > 1)
