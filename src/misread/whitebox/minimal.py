"""The closest adversarial input.

Each step takes the margin for a plane, whose gradient is an average of the recent ones, and moves part of the way
to that plane's nearest point within the range of the pixels. For a linear model the first step is exact. The
shrinking steps follow DDN (Rony et al., 2019) and FMN (Pintor et al., 2021), and the closest success is kept.
"""

import functools
import math
from typing import Any, Unpack

import torch
from torch import Tensor

from misread.norms import Norm
from misread.settings import Count, Natural, checked
from misread.whitebox.batches import Data, Options, attack_each
from misread.whitebox.fallback import search_blindly
from misread.whitebox.model import Module
from misread.whitebox.problem import Best, Problem, cosine
from misread.whitebox.region import Region
from misread.whitebox.worst import BLACK_BOX_QUERIES, MOST_RIVALS

BLEND, MEMORY, LEAST = 0.7, 0.5, 0.03


@checked
def min_norm(
    model: Module,
    x: Data,
    y: Any = None,
    norm: Norm = "l2",
    *,
    target: Any = None,
    steps: Count = 30,
    quantize: bool | None = None,
    seed: Natural = 0,
    **options: Unpack[Options],
) -> Tensor:
    """Return the closest input found that fools the model, or the image itself where there is none to find.

    If `x` lies on the 8-bit grid, so does the result; `quantize` overrides that. L0 counts pixels.
    """
    settings = dict(norm=norm, target=target, quantize=quantize, options=options)
    return attack_each(lambda problem: find_closest(problem, steps, seed), model, x, y, **settings)


def find_closest(problem: Problem, steps: int = 30, seed: int = 0) -> Tensor:
    result, standing = problem.region.source.clone(), problem.standing
    if not len(standing):
        return result
    problem = problem.take(standing)
    closest = Closest(problem)
    rivals = _by_distance(problem, problem.rivals(min(MOST_RIVALS, max(steps // 4, 1))))
    steps -= rivals.shape[1]
    if rivals.shape[1] > 1:
        _approach(closest, rivals[:, 1:2], steps // 4)
        steps -= steps // 4
    _approach(closest, rivals[:, :1], max(steps, 1))
    closest.confirm()
    if len(rows := closest.missing):
        part = problem.take(rows)
        images = search_blindly(part, BLACK_BOX_QUERIES, seed)
        closest.merge(rows, images, Closest(part).worth(images, problem.model.logits(images)))
    result[standing] = closest.images
    return result


class Closest(Best):
    """Each row's closest success so far."""

    def __init__(self, problem: Problem, kappa: float = 0.0) -> None:
        super().__init__(problem.region.source, torch.full_like(problem.clean[:, :1], -math.inf))
        self.problem, self.kappa = problem, kappa

    @property
    def missing(self) -> Tensor:
        return self.values[:, 0].isinf().nonzero()[:, 0]

    def distance(self, images: Tensor) -> Tensor:
        return self.problem.region.length(images - self.problem.region.source, self.problem.norm)

    def worth(self, images: Tensor, logits: Tensor) -> Tensor:
        succeeds = self.problem.lead(logits) > self.kappa
        return torch.where(succeeds, -self.distance(images).to(self.values), -math.inf)

    def consider(self, images: Tensor, logits: Tensor | None = None) -> Tensor:
        """Return which of the images succeed."""
        worth = self.worth(images, self.problem.model.logits(images) if logits is None else logits)
        self.offer(images, worth)
        return worth.isfinite()

    def along(self, change: Tensor, low: float, high: float, steps: int) -> None:
        """Bisect for the smallest multiple of `change` that succeeds."""
        lows, highs = (torch.full_like(change[:, :1], end) for end in (low, high))
        for _ in range(steps):
            middle = (lows + highs) / 2
            succeeds = self.consider(self.problem.snap(self.problem.project(middle * change)))
            lows, highs = torch.where(succeeds, lows, middle), torch.where(succeeds, middle, highs)

    def confirm(self) -> None:
        """Successes that were seen in bfloat16 must hold, or be made to, in the model's own precision."""
        if self.problem.model.bfloat16:
            found, self.images = self.images, self.problem.region.source.clone()
            self.values = torch.full_like(self.values, -math.inf)
            self.consider(found)
            self.along(found - self.problem.region.source, 0.9, 1.5, 7)


def _by_distance(problem: Problem, rivals: Tensor) -> Tensor:
    """Sort each image's rivals by how far their planes are."""
    if rivals.shape[1] == 1:
        return rivals
    distances = []
    for rival in rivals.split(1, 1):
        gradient = problem.model.slope(problem.region.source, functools.partial(problem.margin, rival=rival))[1]
        lack = -problem.margin(problem.clean, rival)
        change = nearest_on_plane(problem.region, gradient, lack, "l1" if problem.norm == "l0" else problem.norm)
        reached = (change * gradient).sum(1, keepdim=True).clamp(min=1e-30)
        length = problem.region.length(change, "l1" if problem.norm == "l0" else problem.norm)
        distances.append(torch.where(length > 0, length * (lack / reached).clamp(min=1), math.inf))
    return rivals.gather(1, torch.cat(distances, 1).argsort(dim=1, stable=True))


def _approach(closest: Closest, rival: Tensor, steps: int) -> None:
    problem = closest.problem
    region, norm, lack = problem.region, problem.norm, -problem.margin(problem.clean, rival)
    normal = torch.zeros_like(region.source)

    def move(step: int, change: Tensor, images: Tensor, logits: Tensor, gradient: Tensor) -> Tensor:
        nonlocal normal
        closest.consider(images, logits)
        pace = LEAST + (1 - LEAST) * cosine(step, steps)
        normal = gradient if step == 0 else torch.lerp(normal, gradient, MEMORY * pace)
        margin = problem.margin(logits, rival)
        # Aim a little past the boundary, and further while no success has been seen.
        beyond = lack * (0.002 + torch.where(closest.values.isinf(), 0.2 * step / steps, 0))
        beyond = beyond + 2 * problem.slack(logits)
        needed = ((normal * change).sum(1, keepdim=True) - margin + beyond).clamp(min=0)
        aim = nearest_on_plane(region, normal, needed, norm)
        if step == 0 or norm == "l0":
            return aim
        blended = torch.lerp(change, aim, BLEND * pace)
        gain = (normal * blended).sum(1, keepdim=True)
        return blended * torch.where(gain > 0, needed / gain, 1).clamp(0.5, 2)

    last = problem.ascend(torch.zeros_like(normal), steps, lambda logits: problem.margin(logits, rival), move)
    closest.consider(problem.snap(last))


def nearest_on_plane(region: Region, normal: Tensor, needed: Tensor, norm: Norm) -> Tensor:
    """Return the smallest change within range whose product with `normal` is `needed`, or as near as can be."""
    room = torch.where(normal > 0, region.high, region.low) * (normal != 0)
    if norm in ("l2", "linf"):
        # Newton's method: each round gives what is still lacking to the values that have room left.
        direction, change = normal if norm == "l2" else normal.sign(), torch.zeros_like(normal)
        for _ in range(4):
            free = direction * (change != room)
            lacking = needed - (normal * change).sum(1, keepdim=True)
            change = region.clip(change + free * (lacking / (normal * free).sum(1, keepdim=True).clamp(min=1e-30)))
        return change
    channels = region.channels if norm == "l0" else 1
    gains = (normal * room).view(len(normal), channels, -1).sum(1)
    order = (gains if norm == "l0" else normal.abs()).argsort(dim=1, descending=True)
    gains = gains.gather(1, order)
    share = ((needed - (gains.cumsum(1) - gains)) / gains.clamp(min=1e-30)).clamp(0, 1)
    share = torch.empty_like(share).scatter_(1, order, share.ceil() if norm == "l0" else share)
    return room * share.repeat(1, channels)
