"""One image's examination: the clean answer, the search, and the confirmation of what it found."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pydantic_core

from misread.airt.search import noise, patch_search
from misread.checksums import fingerprint
from misread.classes import Label, label_key, same_label
from misread.evaluation import viewing
from misread.evaluation.criteria import Goal, Ranking, Tags
from misread.evaluation.example import (
    CHECKPOINTS,
    DEGREES,
    FLAT,
    IN_TARGET_CLASS,
    REPEATS,
    REPEATS_NEEDED,
    ZOOMS,
    Example,
    reserve,
)
from misread.evaluation.rules import Rules
from misread.image import Image, Pixels
from misread.optimization import Context, Search, Steps, Trial, stop
from misread.optimization.account import Account
from misread.optimization.jury import Views
from misread.optimization.lifting import at_size
from misread.optimization.objectives import Objectives
from misread.optimization.result import StopReason
from misread.optimization.run import Plan, Run
from misread.prediction import Prediction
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
    retries: int = 0
    """Those of its clean query, if that was asked ahead."""


@dataclass(frozen=True)
class Finding:
    example: Example
    pixels: Pixels | None = None
    label_listed: bool = True
    looks_multi_label: bool = False


async def ask_clean(rules: Rules, space: Space, account: Account) -> Prediction:
    def judge(output: Any) -> Any:
        clean = Prediction.read(output)
        scores = None if clean.scores is None else clean.scores.tolist()
        return scores, clean.listed, clean.outputs, _as_json(clean.raw)

    [(scores, listed, outputs, raw)] = await account.answers("clean", [space.source], judge, limit=account.spent + 1)
    scores = None if scores is None else np.array(scores)
    return rules.read(Prediction(scores, listed, None, scores if raw is None else raw, outputs))


async def examine(rules: Rules, case: Case, account: Account) -> Finding:
    space = rules.space(case.source)
    clean = await ask_clean(rules, space, account)
    label = rules.label_of(case.label, clean)
    goal = rules.criterion.goal(label, clean)
    labels = goal.tags if isinstance(goal, Tags) else label if isinstance(label, list) else [label]
    example = Example(case.name, "not_found", label=rules.names(labels), predicted=_answer(rules, goal, clean))
    pixels = None
    if rules.criterion.target and same_label(rules.criterion.target(label), label, rules.classes):
        example = replace(example, status="not_tried", note=IN_TARGET_CLASS)
    elif goal.met(clean):
        example = replace(example, status="already_wrong", distance=0.0)
    else:
        example, pixels = await _Pursuit(rules, case, account, space, goal, clean).attack(example)
    example = replace(example, queries=account.spent, retries=case.retries + account.retries)
    return Finding(example, pixels, len(clean.positions(labels)) == len(labels), clean.looks_multi_label)


@dataclass
class _Pursuit:
    rules: Rules
    case: Case
    account: Account
    space: Space
    goal: Goal
    clean: Prediction
    milestones: list[tuple[int, float]] = field(default_factory=list)
    """The queries so far, and the distance, at each closer success of the latest search."""

    async def attack(self, example: Example) -> tuple[Example, Pixels | None]:
        """A success that fails its confirmation was luck, so the search starts again, and checks each one."""
        rules = self.rules
        for attempt in itertools.count():
            best, reason = await self._search(attempt)
            if not (best and best.success):
                return replace(example, note=FLAT if reason == "flat_score" else None), None
            pixels = best.candidate.pixels
            verdicts = await self._confirm(pixels, in_full=attempt > 0)
            held = [(answer, key) for met, answer, key in verdicts if met]
            example = replace(example, repeats=len(verdicts), repeats_held=len(held))
            is_sure = not (rules.model_is_random or attempt) and len(held) == len(verdicts) > 0
            if is_sure or len(held) >= REPEATS_NEEDED:
                (answer, key), found_at = held[0], self.milestones[0][0]
                example = replace(example, status="fooled", distance=best.distance, fooled_as=answer)
                example = replace(example, found_at=found_at, progress=self._progress())
                return await self._survive(example, pixels, key, rules.survival) if rules.survival else example, pixels
            if self.account.spent >= rules.searching or not rules.searches_again:
                break
        return example, None

    async def _search(self, attempt: int) -> tuple[Trial | None, StopReason]:
        def note(trial: Trial) -> None:
            if trial.success:
                self.milestones.append((self.account.asked, trial.distance))

        rules, goal, self.milestones = self.rules, self.goal, []
        objectives = Objectives({"margin": lambda output: goal.margin(rules.read(output))})
        objectives.criterion = lambda query, scores: scores["margin"] >= 0 and goal.met(rules.read(query.output))
        until = stop.StopCondition() if rules.eps is None else stop.success()
        views = Views(rules.transform) if rules.transform else Views(None, 1, RECHECKS) if attempt else None
        seed = (rules.seed, self.case.index, attempt)
        plan = Plan(self._strategy(), self.space, objectives, until, seed, self.case.starts, views)
        run = Run(plan, self.account, rules.searching, f"search {attempt}")
        run.on_best = note
        reason = await run.execute(rules.first_max_queries - reserve(rules.first_max_queries), self.clean)
        return run.archive.best, reason

    def _strategy(self) -> Search:
        rules = self.rules
        if rules.gradients:
            return Search.of(functools.partial(_follow_lead, self.case.lead))
        search = rules.search or patch_search(surrogates=rules.surrogates, surrogate_target=self._surrogate_target())
        return at_size(search, rules.search_size) if rules.search_size else search

    def _surrogate_target(self) -> int | None:
        """Return the target's index among the surrogates' classes, if they all know it by one."""
        if not (isinstance(self.goal, Ranking) and self.goal.wanted):
            return None
        rules, label = self.rules, self.goal.labels[0]
        try:
            name = rules.names([label]).partition(",")[0]
            indices = {
                surrogate.classes.find(name) if surrogate.classes else int(label_key(label, rules.classes))
                for surrogate in rules.surrogates
            }
        except ValueError:
            return None
        return indices.pop() if len(indices) == 1 else None

    async def _confirm(self, pixels: Pixels, in_full: bool) -> list[tuple[bool, str, Label]]:
        """Ask again, alone: once, or `REPEATS` times where there is any sign of a random model."""

        def judge(output: Any) -> tuple[bool, str, Label]:
            prediction = self.rules.read(output)
            return self.goal.met(prediction), _answer(self.rules, self.goal, prediction), prediction.key

        phase, limit = f"confirm {fingerprint(pixels)}", self.rules.max_queries
        verdicts = await self.account.answers(phase, [pixels], judge, limit=limit, alone=True)
        if in_full or self.rules.model_is_random or not (verdicts and verdicts[0][0]):
            verdicts += await self.account.answers(phase, [pixels] * (REPEATS - 1), judge, limit=limit, alone=True)
        return verdicts

    async def _survive(self, example: Example, pixels: Pixels, answer: Label, transform: Transform) -> Example:
        def judge(output: Any) -> tuple[bool, float]:
            prediction = self.rules.read(output)
            return self.goal.met(prediction), round(prediction.confidence(answer), 4)

        async def ask(views: Iterator[Pixels]) -> list[Any]:
            verdicts = []
            for batch in viewing.in_batches(views):
                verdicts += await self.account.answers(phase, batch, judge, limit=self.rules.max_queries)
            return verdicts

        phase = f"views {fingerprint(pixels)}"
        rng = np.random.default_rng([self.rules.seed, self.case.index, 2**32])
        fresh = await ask(viewing.fresh_views(transform, pixels, self.rules.survival_views, rng))
        return replace(
            example,
            views=len(fresh),
            views_held=sum(met for met, _ in fresh),
            by_zoom=tuple(probability for _, probability in await ask(viewing.zoomed(pixels, ZOOMS))),
            by_rotation=tuple(probability for _, probability in await ask(viewing.turned(pixels, DEGREES))),
        )

    def _progress(self) -> tuple[float | None, ...]:
        steps = range(CHECKPOINTS if self.rules.eps is None else 0)
        limits = [self.rules.max_queries * (step + 1) / CHECKPOINTS for step in steps]
        return tuple(min((size for at, size in self.milestones if at <= limit), default=None) for limit in limits)


def _answer(rules: Rules, goal: Goal, prediction: Prediction) -> str:
    return rules.names(goal.present(prediction)) if isinstance(goal, Tags) else str(prediction.label)


def _follow_lead(lead: Pixels | None, context: Context) -> Steps[None]:
    """The target resizes with Pillow and the gradients with torch, so a close success may need a little more."""
    if lead is None:  # two probes show whether the score moves at all
        change = noise.blocky(context.rng, context.source.shape, len(context.source))
        yield np.stack([context.project(context.source + each, context.eps) for each in (change, -change)])
        return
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
