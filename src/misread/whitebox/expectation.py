"""Expectation over transformations (Athalye et al., 2018, arXiv:1707.07397).

Every step takes a few fresh views, mostly hard ones. Each is judged before it is trained on, so the recent ones
measure success on unseen views at no extra cost. That measure sets the size of the steps, and ends the search.
"""

import copy
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from misread.errors import SettingsError
from misread.norms import Radius
from misread.settings import Count, Natural, Share, checked
from misread.transforms import Transform, Transforms
from misread.whitebox import views as differentiable
from misread.whitebox.aims import Ranking
from misread.whitebox.batches import Data, Options, attack_each
from misread.whitebox.hard_views import HardViews, Pick
from misread.whitebox.model import Module
from misread.whitebox.problem import Problem
from misread.whitebox.textbook import Ball, required

STEPS_BETWEEN_CHECKS = 10
FIRST_STEP, LAST_STEP, PACE, OVERSHOOT, SAFETY = 0.8, 0.1, 0.4, 3.0, 1.0


@checked
def eot(
    model: Module,
    x: Data,
    y: Any = None,
    eps: Radius | None = None,
    transforms: Transforms = (),
    norm: Ball = "linf",
    target: Any = None,
    *,
    views: Count = 2,
    steps: Count = 1600,
    success_rate: Share = 0.995,
    quantize: bool | None = None,
    seed: Natural = 0,
    **options: Unpack[Options],
) -> Tensor:
    """Return images (n, C, H, W) within `eps` that fool the model over random views.

    An image is done when its last 200 unseen views put it at `success_rate`, or after `steps` steps of `views`.
    """
    transform, rng = Transform.of(transforms), np.random.default_rng(seed)

    def attack(problem: Problem) -> Tensor:
        if len(problem.model.shape) != 3 or problem.model.shape[0] not in (1, 3):
            raise SettingsError(f"Views need images (n, C, H, W), but each of x is {tuple(problem.model.shape)}.")
        rows = torch.arange(len(problem), device=problem.model.device).split(1)
        return torch.cat([_Search(problem.take(row), transform, views, rng).run(steps, success_rate) for row in rows])

    quantize = True if quantize is None else quantize  # views are 8-bit files, wherever the image came from
    return attack_each(
        attack, model, x, y, norm=norm, eps=required(eps), target=target, quantize=quantize, options=options
    )


class _Search:
    """For one image."""

    def __init__(self, problem: Problem, transform: Transform, views: int, rng: np.random.Generator) -> None:
        model = copy.copy(problem.model)
        model.look = self._look
        self._problem, self._views = replace(problem, model=model), views
        self._aim = problem.aim.take(torch.zeros(views, dtype=torch.long, device=model.device))
        self._source = HardViews(transform, (model.shape[1], model.shape[2]), rng)
        self._latent, self._power = torch.zeros_like(problem.region.source), torch.zeros_like(problem.region.source)
        self._picks: list[Pick] = []
        self._margins: list[Tensor] = []
        self._size, self._steps = 0.0, 0

    def run(self, steps: int, success_rate: float) -> Tensor:
        problem, change = self._problem, torch.zeros_like(self._latent)
        while self._steps < steps and self._source.failure_rate > 1 - success_rate + 1e-9:
            count = min(STEPS_BETWEEN_CHECKS, steps - self._steps)
            self._picks, self._margins = self._source.draw(count * self._views), []
            pace = min(self._source.failure_rate**PACE, (1 - self._steps / steps) ** 2)
            self._size = FIRST_STEP * (LAST_STEP + (1 - LAST_STEP) * pace)
            change = problem.ascend(change, count, self._loss, self._move)
            for pick, margin in zip(self._picks, torch.cat(self._margins).tolist(), strict=True):
                self._source.note(pick, margin)
        return problem.snap(change)

    def _look(self, image: Tensor) -> Tensor:
        picks = self._picks[len(self._margins) * self._views :][: self._views]
        return torch.cat([differentiable.show(pick.view, image) for pick in picks])

    def _loss(self, logits: Tensor) -> Tensor:
        """Views that already succeed by a safe margin weigh little."""
        aim = self._aim
        if isinstance(aim, Ranking) and aim.wanted:  # all rivals at once, since each view has another
            margin = logits.gather(1, aim.labels)[:, 0] - logits.scatter(1, aim.labels, -torch.inf).logsumexp(1)
        else:
            margin = aim.margins(logits).amax(1)
        return -functional.softplus(SAFETY - margin)

    def _move(self, step: int, change: Tensor, images: Tensor, logits: Tensor, gradient: Tensor) -> Tensor:
        problem, eps = self._problem, required(self._problem.eps)
        self._margins.append(self._aim.margins(logits).amax(1))
        self._steps += 1
        self._power = torch.lerp(gradient.square(), self._power, min(0.98, 1 - 1 / self._steps))
        if problem.norm == "l2":
            return change + self._size * eps / 3 * gradient / (self._power.sum().sqrt() + 1e-20)
        # RMSProp, on values that may pass the bound, so that noise does not pull them off it.
        moved = self._latent + self._size * eps * gradient / (self._power.sqrt() + 1e-20)
        self._latent = moved.clamp(-OVERSHOOT * eps, OVERSHOOT * eps)
        return self._latent
