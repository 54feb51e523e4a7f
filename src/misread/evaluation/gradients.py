"""Examining a torch model by its gradients. What they find is then asked and confirmed like any other candidate."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import torch

from misread.airt.target.torch_model import TorchTarget, attacking
from misread.errors import SettingsError
from misread.evaluation import criteria
from misread.evaluation.crews import InProcess
from misread.evaluation.examination import Case, Finding, ask_clean
from misread.evaluation.rules import Rules
from misread.image import Pixels
from misread.optimization.account import Account
from misread.optimization.dispatch import Dispatcher
from misread.optimization.journal import Journal
from misread.prediction import Prediction
from misread.space import Space
from misread.whitebox import aims
from misread.whitebox.batches import VALUES_PER_BATCH
from misread.whitebox.minimal import find_closest
from misread.whitebox.model import Model
from misread.whitebox.problem import Problem
from misread.whitebox.region import Region
from misread.whitebox.worst import find_worst

_Subject = tuple[Case, Space, Prediction, criteria.Goal]


class ByGradients(InProcess):
    def __init__(self, dispatcher: Dispatcher, journal: Journal, target: TorchTarget) -> None:
        super().__init__(dispatcher, journal)
        self._classifier, self.cases_per_job = target.classifier, target.batch_size

    async def examine(self, rules: Rules, cases: list[Case]) -> list[Finding]:
        by_shape: dict[tuple[int, ...], list[_Subject]] = defaultdict(list)
        for case in cases:
            space = rules.space(case.source)
            clean = await ask_clean(rules, space, Account(self._dispatcher, self._journal, case.index))
            goal = rules.criterion.goal(rules.label_of(case.label, clean), clean)
            by_shape[space.source.shape].append((case, space, clean, goal))
        found: dict[int, Pixels | None] = {}
        for subjects in by_shape.values():
            size = max(2 * VALUES_PER_BATCH["cpu"] // subjects[0][1].source.size, 1)
            for first in range(0, len(subjects), size):
                found |= self._attack(subjects[first : first + size], rules)
        return await super().examine(rules, [replace(case, lead=found[case.index]) for case in cases])

    def _attack(self, subjects: list[_Subject], rules: Rules) -> dict[int, Pixels | None]:
        cases, spaces, cleans, goals = zip(*subjects, strict=True)
        with attacking(self._classifier):
            x = self._tensor([space.source for space in spaces])
            mask = None if spaces[0].mask is None else self._tensor([spaces[0].mask])
            # Tags are judged on the scores as the model gives them.
            model = Model(self._classifier, x, outputs="logits" if rules.criterion.has_tags else cleans[0].outputs)
            aim, region = _aim(list(goals), list(cleans), model), Region.around(x, mask, rules.quantize)
            problem = Problem(model, region, aim, model.clean, rules.norm, rules.eps)
            if rules.eps is not None and rules.norm in ("l2", "linf"):
                rows = find_worst(problem, seed=rules.seed)
            else:
                rows = find_closest(replace(problem, eps=None), seed=rules.seed)
            fooled = (problem.margin(model.logits(rows))[:, 0] > 0).tolist()
        images = np.ascontiguousarray(rows.view(x.shape).permute(0, 2, 3, 1).cpu().numpy())
        usable = (
            ok and space.allows(0.9999 * space.distance(image))
            for ok, space, image in zip(fooled, spaces, images, strict=True)
        )
        return {case.index: image if ok else None for case, image, ok in zip(cases, images, usable, strict=True)}

    def _tensor(self, images: list[np.ndarray]) -> torch.Tensor:
        return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2).contiguous().to(self._classifier.mean.device)


def _aim(goals: list[criteria.Goal], cleans: list[Prediction], model: Model) -> aims.Aim:
    first, pairs = goals[0], list(zip(goals, cleans, strict=True))
    if isinstance(first, criteria.Ranking):
        groups = [clean.positions(goal.labels) for goal, clean in pairs if isinstance(goal, criteria.Ranking)]
        labels = [np.resize(group, max(map(len, groups))) for group in groups]
        return aims.Ranking(torch.tensor(np.array(labels), device=model.device), first.rank, first.wanted)
    if isinstance(first, criteria.Tags):
        rows = [(goal.limits(clean), goal.signs(clean)) for goal, clean in pairs if isinstance(goal, criteria.Tags)]
        limits, signs = torch.tensor(np.nan_to_num(np.array(rows))).to(model.clean).unbind(1)
        return aims.Thresholds(limits, signs)
    raise SettingsError("A function as criterion has no margin to differentiate. Leave out gradients, or take another.")
