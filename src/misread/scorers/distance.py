"""How far the image that was sent is from a reference."""

import copy
import math
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self, TypeAlias

import numpy as np
from pydantic import BeforeValidator

from misread import norms
from misread.errors import SettingsError
from misread.image import Image, ImageLike, Pixels
from misread.scorers.scorer import Query, Scorer
from misread.settings import checked
from misread.space import Space
from misread.tasks import TaskInput

Metric: TypeAlias = Annotated[Literal["l2", "linf", "l1", "l0", "psnr", "ssim"], BeforeValidator(norms.lower_case)]


@checked
def image_distance(reference: ImageLike, norm: Metric = "l2") -> "ImageDistance":
    """The distance from `reference` to the image that was sent. PSNR and SSIM rise as the two get closer."""
    return ImageDistance(Image(reference), norm)


class ImageDistance(Scorer):
    def __init__(self, reference: Image, metric: Metric) -> None:
        super().__init__(self._measure, f"image_distance({metric})")
        self._evaluate = self._measure
        self.reference, self.metric = reference, metric
        self.closer = 1 if metric in ("psnr", "ssim") else -1
        """The sign of a change toward the reference."""
        self._last: tuple[Space | None, Pixels] = (None, reference.pixels)

    def bind(self, to: TaskInput) -> Self:
        bound = copy.copy(self)
        bound.inputs = super().bind(to).inputs
        return bound

    def adapt(self, function: Callable[[Any], Any]) -> Scorer:
        """Measure to `function(input)` if this scorer is bound, else to `function(output)`."""
        adapted = Scorer(self, self.name).adapt(function)
        return adapted.bind(TaskInput(min(self.inputs))) if self.inputs else adapted

    def reference_in(self, space: Space | None) -> Pixels:
        """Return the reference as a run sees it: rounded like its source, and the very same array if they agree."""
        known, pixels = self._last
        if known is not space:
            pixels = self.reference.pixels
            if space is not None:
                self._check(space.source)
                pixels = Space.around(self.reference, quantize=bool(space.grid)).source
                pixels = space.source if np.array_equal(pixels, space.source) else pixels
            self._last = space, pixels
        return pixels

    def _measure(self, query: Query) -> float:
        reference, space = self.reference_in(query.space), query.space
        if space and reference is space.source and space.norm == self.metric:
            return query.distance
        pixels = self._check(query.image.pixels)
        if self.metric == "ssim":
            return float(ssim(reference.astype(np.float64), pixels.astype(np.float64)))
        if self.metric == "psnr":
            error = norms.length(pixels - reference, "l2") ** 2 / pixels.size
            return -10 * math.log10(error) if error else math.inf
        return norms.length(pixels - reference, self.metric)

    def _check(self, pixels: Pixels) -> Pixels:
        if pixels.shape != self.reference.shape:
            raise SettingsError(f"image_distance's reference has shape {self.reference.shape}, not {pixels.shape}.")
        return pixels


def ssim(a: Any, b: Any) -> Any:
    """Structural similarity (Wang et al., 2004) over 7 x 7 windows, of arrays or tensors (..., H, W, C)."""
    side = min(7, *a.shape[-3:-1])
    unbiased = side**2 / max(side**2 - 1, 1)
    mean_a, mean_b = _window_mean(a, side), _window_mean(b, side)
    squares, product = mean_a**2 + mean_b**2, mean_a * mean_b
    variances = unbiased * (_window_mean(a * a + b * b, side) - squares)
    covariance = unbiased * (_window_mean(a * b, side) - product)
    similarity = (2 * product + 0.01**2) * (2 * covariance + 0.03**2) / ((squares + 0.01**2) * (variances + 0.03**2))
    return similarity.mean((-3, -2, -1))


def _window_mean(values: Any, side: int) -> Any:
    height, width = (size - side + 1 for size in values.shape[-3:-1])
    rows: Any = sum(values[..., i : i + height, :, :] for i in range(side))
    return sum(rows[..., i : i + width, :] for i in range(side)) / side**2
