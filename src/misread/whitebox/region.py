"""The images that a gradient attack may return: in range, under the mask, on the grid, and in the type of `x`."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from misread.norms import Norm


@dataclass(frozen=True)
class Region:
    """Images and changes are rows (n, D), in float32 at least. Sizes are columns (n, 1)."""

    source: Tensor
    low: Tensor
    high: Tensor
    """The range of each value's change."""
    on_grid: bool
    dtype: torch.dtype
    channels: int

    @classmethod
    def around(cls, x: Tensor, mask: Tensor | None, quantize: bool | None) -> Self:
        source = x.flatten(1).to(torch.promote_types(x.dtype, torch.float32)).clamp(0, 1)
        rounded = _to_grid(source).to(x.dtype).to(source.dtype)
        if quantize is None:
            quantize = bool(((rounded - source).abs() <= 1e-6).all())
        elif quantize:
            source = rounded
        free = 1 if mask is None else mask.flatten(1)
        channels = x.shape[1] if x.ndim == 4 and x.shape[1] == 3 else 1
        return cls(source, -source * free, (1 - source) * free, quantize, x.dtype, channels)

    def take(self, rows: Tensor) -> Self:
        return replace(self, source=self.source[rows], low=self.low[rows], high=self.high[rows])

    def clip(self, change: Tensor) -> Tensor:
        return change.clamp(self.low, self.high)

    def length(self, change: Tensor, norm: Norm) -> Tensor:
        if norm == "l0":
            return (change != 0).view(len(change), self.channels, -1).any(1).sum(1, keepdim=True).to(change.dtype)
        if norm == "linf":
            return change.abs().amax(1, keepdim=True)
        size: Tensor = torch.linalg.vector_norm(change, 2 if norm == "l2" else 1, 1, keepdim=True)
        return size

    def project(self, change: Tensor, eps: float, norm: Norm) -> Tensor:
        """Return the change within an L-infinity or L2 bound, and within range."""
        if norm == "linf":
            reach = int(eps * 255 + 1e-6) / 255 if self.on_grid else eps
            return self.clip(change.clamp(-reach, reach))
        change = self.clip(change)
        return change * (eps * (1 - 1e-5) / self.length(change, norm).clamp(min=1e-30)).clamp(max=1)

    def snap(self, change: Tensor, eps: float | None = None, norm: Norm = "l2") -> Tensor:
        """Return the images for a projected change. Rounding does not carry them past `eps`."""
        images = self._rounded(change)
        if eps is None or (norm == "linf" and self.on_grid) or not (self.on_grid or self.dtype != change.dtype):
            return images
        if norm == "linf":
            return self._toward_source(change)
        for caution in (0.5, 0.7, 1.0):
            excess = self.length(images - self.source, norm) / eps
            change = torch.where(excess > 1, change * 0.999 * excess**-caution, change)
            images = self._rounded(change)
        return torch.where(self.length(images - self.source, norm) > eps, self._toward_source(change), images)

    def _rounded(self, change: Tensor) -> Tensor:
        images = self.source + change
        if self.on_grid:  # a source that is a hair off the grid stays as it is where it has not changed
            images = torch.where(change == 0, self.source, _to_grid(images))
        return images.to(self.dtype).to(change.dtype)

    def _toward_source(self, change: Tensor) -> Tensor:
        if self.on_grid:
            return self._rounded((change * 255).trunc() / 255)
        images = (self.source + change).to(self.dtype)
        too_far = (images - self.source).abs() > change.abs()
        return torch.where(too_far, images.nextafter(self.source.to(self.dtype)), images).to(change.dtype)


def _to_grid(images: Tensor) -> Tensor:
    # By a tensor, because on a GPU a division by a number is a multiplication that can differ in the last bit.
    return (images * 255).round() / images.new_full((), 255)
