"""The black-box searches, for the images on which gradients are of no use."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from misread.airt.search import patch_search
from misread.image import LEVEL, Pixels
from misread.optimization import Target, stop
from misread.optimization.account import Account
from misread.optimization.dispatch import Dispatcher
from misread.optimization.interrupt import run_sync, task_group
from misread.optimization.objectives import Objectives
from misread.optimization.run import Plan, Run
from misread.space import Space
from misread.whitebox.problem import Problem


def search_blindly(problem: Problem, queries: int, seed: int) -> Tensor:
    """Return what the default search finds for each row, from the model's scores alone."""
    target, region, found = _Rows(problem), problem.region, problem.region.source.clone()

    async def search(row: int, dispatcher: Dispatcher) -> None:
        one = problem.take(torch.tensor([row], device=found.device))
        objectives = Objectives({"lead": lambda logits: one.lead(logits).item()})
        objectives.criterion = lambda _, scores: scores["lead"] > 0
        free = target.as_pixels(one.region.high - one.region.low) > 0
        grid, mask = LEVEL * region.on_grid, None if free.all() else free
        space = Space(target.as_pixels(one.region.source), grid, mask, problem.norm, problem.eps)
        until = stop.StopCondition() if problem.eps is None else stop.success()
        run = Run(Plan(patch_search(), space, objectives, until, (seed, row)), Account(dispatcher, None), queries)
        await run.execute(queries)
        if run.archive.best:
            change = target.as_rows([run.archive.best.candidate.pixels - space.source])
            found[row] = one.snap(one.project(change.to(found)))[0]

    async def search_all() -> None:
        async with Dispatcher.open(target) as dispatcher:
            for first in range(0, len(problem), target.batch_size):
                async with task_group() as group:
                    for row in range(first, min(first + target.batch_size, len(problem))):
                        group.start_soon(search, row, dispatcher)

    run_sync(search_all)
    return found


class _Rows(Target):
    """A model of rows as a target of images. A flat input is taken for a square, if its length is one."""

    def __init__(self, problem: Problem) -> None:
        super().__init__("model")
        self._model, shape = problem.model, tuple(problem.model.shape)
        size, side = math.prod(shape), math.isqrt(math.prod(shape))
        self._channels_first = len(shape) == 3 and shape[0] in (1, 3)
        is_image = len(shape) == 3 and (self._channels_first or shape[2] in (1, 3))
        self._shape = shape if is_image else (side, side, 1) if side * side == size else (1, size, 1)
        self.batch_size = max(min(2**21 // size, 256), 1)

    def as_pixels(self, row: Tensor) -> Pixels:
        image = row.view(self._shape)
        return np.ascontiguousarray((image.permute(1, 2, 0) if self._channels_first else image).float().cpu().numpy())

    def as_rows(self, images: Sequence[Pixels]) -> Tensor:
        batch = torch.from_numpy(np.stack(images)).to(self._model.device)
        return (batch.permute(0, 3, 1, 2) if self._channels_first else batch).flatten(1)

    async def ask(self, images: Sequence[Pixels]) -> Sequence[Any]:
        return list(self._model.logits(self.as_rows(images)).split(1))
