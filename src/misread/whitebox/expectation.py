"""Expectation over transformations (Athalye et al., 2018, arXiv:1707.07397).

Every step takes a few fresh views. Each is judged before it is trained on, so the recent ones measure success on
unseen views at no extra cost. That measure sets the size of the steps, and ends the search.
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
from misread.whitebox.model import Module
from misread.whitebox.problem import Problem, cosine
from misread.whitebox.textbook import Ball, required

STEPS_BETWEEN_CHECKS, JUDGED_ON = 10, 200
FIRST_STEP, MOMENTUM, OVERSHOOT, SAFETY = 0.25, 0.7, 1.3, 2.0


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
    views: Count = 4,
    steps: Count = 1000,
    success_rate: Share = 0.995,
    quantize: bool | None = None,
    seed: Natural = 0,
    **options: Unpack[Options],
) -> Tensor:
    """Return images (n, C, H, W) within `eps` that fool the model over random views.

    An image is done when `success_rate` of its last 200 unseen views succeed, or after `steps` steps of `views`.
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
        def look(image: Tensor) -> Tensor:
            drawn = (transform.draw(rng, (image.shape[2], image.shape[3])) for _ in range(views))
            return torch.cat([differentiable.show(view, image) for view in drawn])

        model = copy.copy(problem.model)
        model.look = look
        self._problem = replace(problem, model=model)
        self._aim = problem.aim.take(torch.zeros(views, dtype=torch.long, device=model.device))
        self._latent, self._heading, self._power = (torch.zeros_like(problem.region.source) for _ in range(3))
        self._outcomes: list[Tensor] = []
        self._size = 0.0

    def run(self, steps: int, success_rate: float) -> Tensor:
        problem, change, missing = self._problem, torch.zeros_like(self._latent), 1.0
        for done in range(0, steps, STEPS_BETWEEN_CHECKS):
            self._size = FIRST_STEP * max(missing, 0.03) ** 0.5 * max(cosine(done, steps), 0.1) ** 0.5
            change = problem.ascend(change, min(STEPS_BETWEEN_CHECKS, steps - done), self._loss, self._move)
            recent = torch.cat(self._outcomes[-JUDGED_ON:])[-JUDGED_ON:].double()
            missing = 1 - float(recent[-JUDGED_ON // 3 :].mean())
            if len(recent) >= JUDGED_ON and recent.mean() >= success_rate - 1e-9:
                break
        return problem.snap(change)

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
        self._outcomes.append(self._aim.margins(logits).amax(1) > 0)
        self._heading = torch.lerp(gradient, self._heading, MOMENTUM)
        self._power = torch.lerp(gradient.square(), self._power, min(0.98, 1 - 1 / len(self._outcomes)))
        if problem.norm == "l2":
            return change + self._size * eps * self._heading / (self._power.sum().sqrt() + 1e-20)
        # Adam, on values that may pass the bound a little, so that noise does not pull them off it.
        moved = self._latent + 2 * self._size * eps * self._heading / (self._power.sqrt() + 1e-20)
        self._latent = moved.clamp(-OVERSHOOT * eps, OVERSHOOT * eps)
        return self._latent
