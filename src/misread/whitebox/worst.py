"""The strongest bounded attack, at a small cost.

From targeted APGD (Croce and Hein, 2020) and the Minimum-Margin attack (Gao et al., 2022) it takes one margin for
each rival class, and steps that start large. From Adaptive Auto Attack (Liu et al., 2022) it takes the spending of
steps where they may pay: each round goes only to the images that stand, and to the rivals that came closest.
"""

import functools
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
from misread.whitebox.soft_relu import SoftReLU
from misread.whitebox.textbook import Ball, required

MOST_RIVALS = 9
FIRST_STEPS = 3
BLACK_BOX_QUERIES = 1000
MOMENTUM, SOFTEST = 0.3, 0.4
NOISE_FACTOR = 2.0


class _Round(NamedTuple):
    shortfall: float
    """A rival goes on only if the margin that it lacks is at most this many times what it has gained."""
    rivals: int
    starts: int
    """Random ones. With none, the round starts at the source."""
    steps: int


ROUNDS = (
    _Round(math.inf, MOST_RIVALS, 0, 2),
    _Round(0.6, 2, 0, 8),
    _Round(math.inf, 1, 1, 9),
    _Round(0.1, 2, 1, 16),
    _Round(0.04, 1, 3, 24),
    _Round(0.01, 1, 6, 32),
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
        self._gained = torch.zeros_like(self._first[:, 0])
        """By gradients alone, without the luck of a random start."""
        # Several starts share a pass, as long as that is no more than the caller's batch or is small anyway.
        self._width = max(len(problem), 2**18 // problem.region.source.shape[1])
        self._spare = min(max(2**16 // problem.region.source.numel(), 1), MOST_RIVALS)
        """For a few small images, more rivals and more patience cost next to no time."""

    @property
    def images(self) -> Tensor:
        return self._best.images

    @property
    def _standing(self) -> Tensor:
        return self._best.values[:, 0] <= 0

    def by_gradients(self, effort: int = 1) -> None:
        rows = self._standing.nonzero()[:, 0]
        self._climb(rows, torch.zeros_like(rows), FIRST_STEPS, from_source=True)
        for shortfall, rivals, starts, steps in ROUNDS:
            lack = -self._reached / (self._reached - self._first).clamp(min=1e-30)
            spare = self._spare if starts else 1
            nearest = lack.topk(min(rivals * spare, lack.shape[1]), 1, largest=False)
            chosen = (nearest.values <= shortfall * spare) & self._standing[:, None]
            rows, places = (
                each.repeat(max(starts * effort, 1)) for each in (chosen.nonzero()[:, 0], nearest.indices[chosen])
            )
            for row, place in zip(rows.split(self._width), places.split(self._width), strict=True):
                still = self._standing[row]
                self._climb(row[still], place[still], steps, from_source=not starts)
            if not starts:
                self._gained = (self._reached - self._first).mean(1)

    def _climb(self, rows: Tensor, places: Tensor, steps: int, from_source: bool) -> None:
        """A random start first follows the soft gradient, and then the true one."""
        if not len(rows):
            return
        problem, rivals = self._problem.take(rows), self._rivals[rows]
        loss = functools.partial(problem.margin, rival=rivals.gather(1, places[:, None]))
        best, reached = Best(problem.region.source, self._best.values[rows]), self._reached[rows]
        heading, done = torch.zeros_like(best.images), 0

        def watch(images: Tensor, logits: Tensor) -> None:
            margins = problem.aim.margins(logits)
            best.offer(images, margins.amax(1, keepdim=True) - problem.slack(logits))
            torch.maximum(reached, margins.gather(1, rivals), out=reached)

        def move(_: int, change: Tensor, images: Tensor, logits: Tensor, gradient: Tensor) -> Tensor:
            nonlocal heading, done
            watch(images, logits)
            heading, done = gradient.add(heading, alpha=MOMENTUM), done + 1
            return change.add(problem.steepest(change, heading), alpha=2 * self._eps * cosine(done - 1, steps) ** 2)

        change = torch.zeros_like(best.images)
        if not from_source:
            widths = SOFTEST * 0.05 ** torch.empty_like(best.values).uniform_(generator=self._generator)
            with SoftReLU(widths):
                change = problem.ascend(problem.random_change(self._generator), steps // 3, loss, move)
        last = problem.snap(problem.ascend(change, steps - done, loss, move))
        watch(last, problem.model.logits(last))
        if problem.model.bfloat16:
            best.values = problem.lead(problem.model.logits(best.images))
        self._best.merge(rows, best.images, best.values)
        self._reached.scatter_reduce_(0, rows[:, None].expand_as(reached), reached, "amax")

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
        by_gradient = self._gained[rows]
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
