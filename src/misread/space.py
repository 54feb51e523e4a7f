"""The images that a run may send and return: near one source, on the grid, under the mask."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from misread import norms
from misread.errors import SettingsError
from misread.image import LEVEL, Image, ImageLike, Pixels, from_levels, is_on_grid, strips, to_levels
from misread.norms import Norm


@dataclass(frozen=True, eq=False)
class Space:
    source: Pixels
    grid: float
    """The smallest change that a value can take: 1/255, or 0 for a float model."""
    mask: NDArray[np.bool_] | None
    """True where a value may change, in the shape of the source."""
    norm: Norm
    eps: float | None

    @classmethod
    def around(
        cls,
        source: Image,
        *,
        quantize: bool = True,
        mask: ImageLike | None = None,
        norm: Norm | None = None,
        eps: float | None = None,
    ) -> Self:
        rounds = quantize and not is_on_grid(source.pixels)
        pixels = Image.wrap(from_levels(to_levels(source.pixels))).pixels if rounds else source.pixels
        allowed = None if mask is None else read_mask(mask, source.shape)
        return cls(pixels, LEVEL if quantize else 0.0, allowed, norms.bound(norm, eps, quantize), eps)

    def snap(self, pixels: Pixels, out: Pixels | None = None) -> Pixels:
        """Return a candidate as it would be sent: clipped, masked and rounded."""
        out = np.empty_like(self.source) if out is None else out
        for strip in strips(self.source):
            part = pixels[strip].clip(0, 1, out=out[strip])
            if self.grid:
                part *= np.float32(255)
                np.rint(part, out=part)
                part /= np.float32(255)
            if self.mask is not None:
                np.copyto(part, self.source[strip], where=~self.mask[strip])
        return out

    def distance(self, sent: Pixels) -> float:
        """Return how far snapped pixels are from the source."""
        parts = [norms.length(sent[strip] - self.source[strip], self.norm) for strip in strips(self.source)]
        if self.norm != "linf" or math.isnan(sum(parts)):
            return math.hypot(*parts) if self.norm == "l2" else sum(parts)
        return round(max(parts) * 255) / 255 if self.grid else max(parts)

    def allows(self, distance: float) -> bool:
        return self.eps is None or distance <= self.eps + 1e-12

    def change(self, pixels: Pixels) -> Pixels:
        """Return the part of `pixels - source` that clipping and the mask leave."""
        change = pixels.clip(0, 1)
        change -= self.source
        return change if self.mask is None else change * self.mask

    def project(self, pixels: Pixels, radius: float | None) -> Pixels:
        """Return a point near `pixels` that lies within `radius` of the source once it is snapped.

        The point itself is left off the grid, so that steps smaller than a level can add up.
        """
        change = self.change(pixels)
        if radius is None:
            return self.source + change
        if self.norm == "linf":
            # Float32 sums can land 6e-8 too far out.
            reach = math.floor(radius * 255 + 1e-6) / 255 if self.grid else max(radius - 1.2e-7, 0.0)
            return self.source + norms.project(change, reach, "linf")
        reach, slack, within = radius, 1e-5, norms.projector(change, self.norm)
        while True:
            point = self.source + within(reach)
            distance = self.distance(self.snap(point))
            if distance <= radius:
                return point
            reach = min(reach, norms.length(change, self.norm)) * (radius / distance) ** 0.75 * (1 - slack)
            slack = min(max(4 * slack, self.grid), 0.5)


def read_mask(mask: ImageLike, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """Return where an image of `shape` may change: wherever the mask is true, or brighter than half its maximum."""
    values = Image(mask).pixels
    if values.shape[:2] != shape[:2] or (values.shape[2] > shape[2] and np.ptp(values, axis=2).any()):
        raise SettingsError(f"The mask has shape {values.shape}, but the image has {shape}.")
    if not values.any():
        raise SettingsError("The mask is empty, so no pixel could change. Mark the pixels that may, with True or 1.")
    return np.broadcast_to((values > values.max() / 2)[..., : shape[2]], shape).copy()
