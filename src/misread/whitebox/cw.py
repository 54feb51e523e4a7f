"""Carlini and Wagner's attack (2017, arXiv:1608.04644): minimise distance + c x margin loss over w, by Adam.

The image is (tanh w + 1) / 2, and c is found by a binary search for each image.

Departures from the paper, all for speed:
- c starts at the value that would be right for a linear model, and is bisected on a log scale.
- Each value of c starts from the image that the last one reached, with a learning rate that falls.
- Every success along the way counts, judged on the pixels that would be returned.
"""

import math
from typing import Annotated, Any, Literal, TypeAlias, Unpack

import torch
from pydantic import BeforeValidator
from torch import Tensor

from misread.errors import SettingsError
from misread.norms import lower_case
from misread.scorers.distance import ssim
from misread.settings import Count, Natural, NonNegative, Positive, checked
from misread.whitebox.batches import Data, Options, attack_each
from misread.whitebox.minimal import Closest
from misread.whitebox.model import Module
from misread.whitebox.problem import Problem, cosine

Distance: TypeAlias = Annotated[Literal["l2", "psnr", "ssim"], BeforeValidator(lower_case)]

_EDGE = 0.98
"""tanh is flat at black and white, so w starts this far inside."""


@checked
def carlini_wagner(
    model: Module,
    x: Data,
    y: Any = None,
    target: Any = None,
    kappa: NonNegative = 0.0,
    *,
    distance: Distance = "l2",
    steps: Count = 100,
    binary_search_steps: Count = 6,
    starts: Count = 2,
    learning_rate: Positive = 0.1,
    quantize: bool | None = None,
    seed: Natural = 0,
    **options: Unpack[Options],
) -> Tensor:
    """Return the closest input found that fools the model by a margin of `kappa`, or else the image itself.

    If `x` lies on the 8-bit grid, so does the result; `quantize` overrides that.
    """

    def attack(problem: Problem) -> Tensor:
        result, rows = problem.region.source.clone(), (problem.margin(problem.clean)[:, 0] <= kappa).nonzero()[:, 0]
        if len(rows):
            search = _Search(problem.take(rows), kappa, distance)
            generator = torch.Generator(result.device).manual_seed(seed)
            for start in range(starts):
                search.bisect(start, generator, binary_search_steps, steps, learning_rate)
            search.confirm()
            result[rows] = search.images
        return result

    return attack_each(attack, model, x, y, target=target, quantize=quantize, options=options)


class _Search(Closest):
    def __init__(self, problem: Problem, kappa: float, distance: Distance) -> None:
        super().__init__(problem, kappa)
        self._kind, self._shape = distance, problem.model.shape
        if distance == "ssim" and len(self._shape) < 2:
            raise SettingsError(f"SSIM needs images with a height and a width, but x has rows of {self._shape[0]}.")

    def distance(self, images: Tensor) -> Tensor:
        """PSNR falls as the squared error rises, so the closest image under one is the closest under the other."""
        source = self.problem.region.source
        if self._kind != "ssim":
            return (images - source).square().sum(1, keepdim=True)
        pair = [rows.view(-1, *self._shape) for rows in (images, source)]
        is_last = len(self._shape) == 3 and self._shape[0] not in (1, 3)
        pair = [each if is_last else each.reshape(len(each), -1, *self._shape[-2:]).movedim(1, 3) for each in pair]
        similarity: Tensor = ssim(*pair)
        return 1 - similarity[:, None]

    def bisect(self, start: int, generator: torch.Generator, rounds: int, steps: int, learning_rate: float) -> None:
        """The first start is the image itself. Later ones add noise as large as the best change so far."""
        problem, source = self.problem, self.problem.region.source
        noise = torch.empty_like(source).normal_(generator=generator) * (self.images - source).std(1, keepdim=True)
        change = problem.project(noise.nan_to_num() * bool(start))
        _, gradient = problem.model.slope(source + change, problem.margin)
        steepness = problem.region.length(gradient, "l2").clamp(min=1e-12)
        reach = (self.kappa - problem.margin(problem.clean)).clamp(min=1e-6).to(source) / steepness
        step = problem.project(reach * gradient / steepness)
        c = 4 * self.distance(source + step).clamp(min=1e-12) / (reach * steepness)
        low, high = torch.zeros_like(c), torch.full_like(c, math.inf)
        rate = learning_rate * (30 * reach / math.sqrt(source.shape[1])).clamp(0.02, 1)
        for _ in range(rounds):
            change, succeeded = self._minimise(change, c, steps, rate)
            low, high = torch.where(succeeded, low, c), torch.where(succeeded, c, high)
            c = torch.where(high.isinf(), 8 * c, torch.where(low > 0, (low * high).sqrt(), c / 2))
            rate = torch.where(high.isinf(), 2 * rate, rate).clamp(max=3 * learning_rate)
        self.along(self.images - source, 0.9, 1.0, 6)

    def _minimise(self, change: Tensor, c: Tensor, steps: int, rate: Tensor) -> tuple[Tensor, Tensor]:
        problem, source = self.problem, self.problem.region.source
        w = ((2 * (source + change) - 1) * _EDGE).atanh()
        mean, square, succeeded = torch.zeros_like(w), torch.zeros_like(w), torch.zeros_like(c, dtype=torch.bool)

        def move(step: int, change: Tensor, images: Tensor, logits: Tensor, gradient: Tensor) -> Tensor:
            nonlocal w, mean, square, succeeded
            holds = self.consider(images, logits)
            succeeded = succeeded | (holds & (step >= steps // 2))
            slope = (self._pull(source + change) - c * gradient * ~holds) * (1 - w.tanh().square())
            mean, square = torch.lerp(mean, slope, 0.1), torch.lerp(square, slope.square(), 0.001)
            adam = mean / (1 - 0.9 ** (step + 1)) / ((square / (1 - 0.999 ** (step + 1))).sqrt() + 1e-20)
            w = (w - rate * (0.02 + cosine(step, steps)) * adam).clamp(-math.atanh(_EDGE), math.atanh(_EDGE))
            return (w.tanh() / _EDGE + 1) / 2 - source

        return problem.ascend(change, steps, problem.margin, move), succeeded

    def _pull(self, images: Tensor) -> Tensor:
        if self._kind != "ssim":
            return 2 * (images - self.problem.region.source)
        images = images.detach().requires_grad_()
        return torch.autograd.grad(self.distance(images).sum(), images)[0]
