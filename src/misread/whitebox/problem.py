"""One batch under attack, and the projected-gradient loop that every attack shares."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import torch
from torch import Tensor

from misread.norms import Norm
from misread.whitebox.aims import Aim
from misread.whitebox.model import Loss, Model
from misread.whitebox.region import Region

Move: TypeAlias = Callable[[int, Tensor, Tensor, Tensor, Tensor], Tensor]
"""From the step's number, the change, its images, their logits and their gradient, to the next change."""


@dataclass(frozen=True)
class Problem:
    model: Model
    region: Region
    aim: Aim
    clean: Tensor
    """The logits of the sources."""
    norm: Norm = "l2"
    eps: float | None = None

    def __len__(self) -> int:
        return len(self.clean)

    def take(self, rows: Tensor) -> Self:
        return replace(self, region=self.region.take(rows), aim=self.aim.take(rows), clean=self.clean[rows])

    def margin(self, logits: Tensor, rival: Tensor | None = None) -> Tensor:
        """Return (n, 1): the margin of the given rivals, or else the best of any."""
        margins = self.aim.margins(logits)
        return margins.amax(1, keepdim=True) if rival is None else margins.gather(1, rival)

    def slack(self, logits: Tensor) -> Tensor:
        """Return what the rounding of another batch size might take from a margin."""
        return self.model.slack * logits.amax(1, keepdim=True).abs().clamp(min=1e-3)

    def lead(self, logits: Tensor) -> Tensor:
        """Above 0 is a success."""
        return self.margin(logits) - self.slack(logits)

    @property
    def standing(self) -> Tensor:
        """The rows that are still to be fooled, and can be."""
        margin = self.margin(self.clean)[:, 0]
        return ((margin <= 0) & (margin > -math.inf)).nonzero()[:, 0]

    def rivals(self, most: int) -> Tensor:
        """Return each image's nearest rivals. One with fewer than the others repeats its first."""
        margins = self.aim.margins(self.clean)
        top = margins.topk(max(min(most, int(margins.isfinite().sum(1).max())), 1), 1)
        return torch.where(top.values.isfinite(), top.indices, top.indices[:, :1])

    def snap(self, change: Tensor) -> Tensor:
        return self.region.snap(change, self.eps, self.norm)

    def project(self, change: Tensor) -> Tensor:
        return self.region.clip(change) if self.eps is None else self.region.project(change, self.eps, self.norm)

    def ascend(self, change: Tensor, steps: int, loss: Loss, move: Move) -> Tensor:
        """Take `steps` gradients of `loss`, each at pixels that could be returned. It never waits for a GPU."""
        for step in range(steps):
            images = self.snap(change)
            logits, gradient = self.model.slope(images, loss)
            change = self.project(move(step, change, images, logits, gradient))
        return change

    def steepest(self, change: Tensor, gradient: Tensor) -> Tensor:
        """Return the step of length 1 that gains most, leaving out the values that are at the end of their range."""
        if self.norm == "linf":
            return gradient.sign()
        gradient = gradient * torch.where(gradient > 0, change < self.region.high, change > self.region.low)
        gradient = gradient / self.region.length(gradient, "linf").clamp(min=1e-37)  # its square could underflow
        return gradient / self.region.length(gradient, "l2").clamp(min=1)

    def random_change(self, generator: torch.Generator) -> Tensor:
        noise = torch.empty_like(self.region.source).uniform_(-1, 1, generator=generator)
        return self.project(noise * (self.eps or 1))


class Best:
    """Each row's highest value so far, with the images that had it."""

    def __init__(self, images: Tensor, values: Tensor) -> None:
        self.images, self.values = images.clone(), values.clone()

    def offer(self, images: Tensor, values: Tensor) -> None:
        # With weights of 0 and 1 this is exact, and several times faster than torch.where.
        self.images.lerp_(images, (values > self.values).to(images.dtype))
        self.values = torch.fmax(values, self.values)

    def merge(self, rows: Tensor, images: Tensor, values: Tensor) -> None:
        """Offer results for some rows, each of which may appear several times."""
        before = self.values[rows]
        self.values.scatter_reduce_(0, rows[:, None], values, "amax")
        winners = ((values > before) & (values == self.values[rows]))[:, 0].nonzero()[:, 0]
        last = torch.full_like(self.values[:, 0], -1, dtype=torch.long).scatter_reduce_(
            0, rows[winners], winners, "amax"
        )
        self.images[last >= 0] = images[last[last >= 0]]


def cosine(step: int, steps: int) -> float:
    """Falls from 1 toward 0."""
    return (1 + math.cos(math.pi * step / steps)) / 2
