"""The strongest bounded attack, at a small cost.

From targeted APGD (Croce and Hein, 2020) and the Minimum-Margin attack (Gao et al., 2022) it takes one margin for
each rival class, and steps that start large. From Adaptive Auto Attack (Liu et al., 2022) it takes the spending of
steps where they may pay: each round goes only to the images that stand, and to the rivals that came closest.
"""

import math
from typing import Any, NamedTuple, Unpack

import torch
from torch import Tensor

from misread.norms import Radius
from misread.settings import Count, Natural, checked
from misread.whitebox.batches import Data, Options, attack_each
from misread.whitebox.fallback import search_blindly
from misread.whitebox.model import Module
from misread.whitebox.problem import Best, Problem, cosine
from misread.whitebox.textbook import Ball, required

MOST_RIVALS = 9
BLACK_BOX_QUERIES = 1000
MOMENTUM = 0.3
NOISE_FACTOR = 2.0


class _Round(NamedTuple):
    shortfall: float
    """A rival goes on only if the margin that it lacks is at most this many times what it has gained."""
    rivals: int
    starts: int
    steps: int


ROUNDS = (
    _Round(math.inf, MOST_RIVALS, 1, 3),
    _Round(3.0, 3, 1, 12),
    _Round(0.5, 2, 2, 16),
    _Round(0.2, 2, 4, 24),
    _Round(0.08, 2, 8, 32),
    _Round(0.03, 1, 24, 48),
)


@checked
def worst_case(
    model: Module,
    x: Data,
    y: Any = None,
    eps: Radius | None = None,
    norm: Ball = "linf",
    *,
    target: Any = None,
    quantize: bool | None = None,
    effort: Count = 1,
    seed: Natural = 0,
    **options: Unpack[Options],
) -> Tensor:
    """Return, for each image, one within `eps` that fools the model, or else the one that came closest.

    If `x` lies on the 8-bit grid, so does the result; `quantize` overrides that. `effort` multiplies the restarts.
    """
    settings = dict(norm=norm, eps=required(eps), target=target, quantize=quantize, options=options)
    return attack_each(lambda problem: find_worst(problem, effort, seed), model, x, y, **settings)


def find_worst(problem: Problem, effort: int = 1, seed: int = 0) -> Tensor:
    search = WorstCase(problem, seed)
    search.by_gradients(effort)
    search.without_gradients(effort)
    return search.images


class WorstCase:
    def __init__(self, problem: Problem, seed: int) -> None:
        self._problem, self._seed, self._eps = problem, seed, required(problem.eps)
        self._generator = torch.Generator(problem.model.device).manual_seed(seed)
        self._best = Best(problem.region.source, torch.ones_like(problem.clean[:, :1]))
        if self._eps:
            self._best.values[problem.standing] = problem.lead(problem.clean)[problem.standing]
        self._rivals = problem.rivals(MOST_RIVALS)
        self._first = problem.aim.margins(problem.clean).gather(1, self._rivals)
        self._reached = self._first.clone()
        # Several starts share a pass, as long as that is no more than the caller's batch or is small anyway.
        self._width = max(len(problem), 2**18 // problem.region.source.shape[1])

    @property
    def images(self) -> Tensor:
        return self._best.images

    @property
    def _standing(self) -> Tensor:
        return self._best.values[:, 0] <= 0

    def by_gradients(self, effort: int = 1) -> None:
        rows = self._standing.nonzero()[:, 0]
        self._climb(rows, torch.zeros_like(rows), 4, from_source=True)
        for number, (shortfall, rivals, starts, steps) in enumerate(ROUNDS):
            lack = -self._reached / (self._reached - self._first).clamp(min=1e-30)
            nearest = lack.topk(min(rivals, lack.shape[1]), 1, largest=False)
            hopeful = (nearest.values <= shortfall) & self._standing[:, None]
            rows, places = hopeful.nonzero()[:, 0], nearest.indices[hopeful]
            starts *= effort if starts > 1 else 1
            for row, place in zip(
                rows.repeat(starts).split(self._width), places.repeat(starts).split(self._width), strict=True
            ):
                still = self._standing[row]
                self._climb(row[still], place[still], steps, from_source=number < 2)

    def _climb(self, rows: Tensor, places: Tensor, steps: int, from_source: bool) -> None:
        if not len(rows):
            return
        problem, rival = self._problem.take(rows), self._rivals[rows, places][:, None]
        best = Best(problem.region.source, self._best.values[rows])
        reached, heading = self._first[rows, places][:, None], torch.zeros_like(best.images)

        def watch(images: Tensor, logits: Tensor) -> None:
            nonlocal reached
            best.offer(images, problem.lead(logits))
            reached = torch.maximum(reached, problem.margin(logits, rival))

        def move(step: int, change: Tensor, images: Tensor, logits: Tensor, gradient: Tensor) -> Tensor:
            nonlocal heading
            watch(images, logits)
            heading = MOMENTUM * heading + gradient
            return change + 2 * self._eps * cosine(step, steps) ** 2 * problem.steepest(change, heading)

        start = torch.zeros_like(best.images) if from_source else problem.random_change(self._generator)
        last = problem.snap(problem.ascend(start, steps, lambda logits: problem.margin(logits, rival), move))
        watch(last, problem.model.logits(last))
        if problem.model.bfloat16:
            best.values = problem.lead(problem.model.logits(best.images))
        self._best.merge(rows, best.images, best.values)
        self._reached.view(-1).scatter_reduce_(0, rows * self._reached.shape[1] + places, reached[:, 0], "amax")

    def without_gradients(self, effort: int = 1) -> None:
        """Gradients are of no use for an image if following them did little better than noise does."""
        rows = self._standing.nonzero()[:, 0]
        if not len(rows):
            return
        problem = self._problem.take(rows)
        noise = problem.project(self._eps * problem.random_change(self._generator).sign())
        logits = [problem.model.logits(problem.snap(problem.project(sign * noise))) for sign in (1, -1)]
        moved = [problem.aim.margins(each).gather(1, self._rivals[rows]) - self._first[rows] for each in logits]
        by_noise = torch.stack(moved).abs().mean((0, 2))
        by_gradient = (self._reached - self._first)[rows].mean(1)
        self._search_blindly(rows[by_gradient <= NOISE_FACTOR * by_noise], effort * BLACK_BOX_QUERIES)

    def cross_check(self, most: int, queries: int) -> int:
        """Try the black-box search on some images that stand, whatever their gradients, and return on how many."""
        self._search_blindly(rows := self._standing.nonzero()[:most, 0], queries)
        return len(rows)

    def _search_blindly(self, rows: Tensor, queries: int) -> None:
        if len(rows):
            problem = self._problem.take(rows)
            images = search_blindly(problem, queries, self._seed)
            self._best.merge(rows, images, problem.lead(problem.model.logits(images)))
