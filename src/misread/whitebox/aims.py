"""What a gradient attack is after, as margins that pass 0 where it succeeds."""

import math
from dataclasses import dataclass, replace
from typing import Protocol, Self

import torch
from torch import Tensor


class Aim(Protocol):
    def margins(self, logits: Tensor) -> Tensor:
        """Return (n, R): one margin for each rival way to succeed, and minus infinity where there is none."""

    def take(self, rows: Tensor) -> Self: ...


@dataclass(frozen=True)
class Ranking:
    """None of an image's `labels` (n, G) is among its top `rank`; or, if they are `wanted`, one is."""

    labels: Tensor
    rank: int = 1
    wanted: bool = False

    def margins(self, logits: Tensor) -> Tensor:
        own, others = logits.gather(1, self.labels).amax(1, keepdim=True), logits.scatter(1, self.labels, -math.inf)
        if self.wanted:
            return own - others.amax(1, keepdim=True)
        if self.rank == 1:
            return others - own
        # The value is the last rival's, but all that still trail must rise.
        gaps = others.topk(self.rank, 1).values - own
        trailing = gaps.clamp(max=0).sum(1, keepdim=True) / (gaps < 0).sum(1, keepdim=True).clamp(min=1)
        pull = (trailing + gaps[:, -1:]) / 2
        return pull + (gaps[:, -1:] - pull).detach()

    def take(self, rows: Tensor) -> Self:
        return replace(self, labels=self.labels[rows])


@dataclass(frozen=True)
class Thresholds:
    """A logit passes its limit: upward where its sign is 1, downward where it is -1. Both are (n, K)."""

    limits: Tensor
    signs: Tensor

    def margins(self, logits: Tensor) -> Tensor:
        return torch.where(self.signs == 0, -math.inf, self.signs * (logits - self.limits))

    def take(self, rows: Tensor) -> Self:
        return replace(self, limits=self.limits[rows], signs=self.signs[rows])
