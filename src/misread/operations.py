"""The plain operations that make up a view, in their Pillow form. `whitebox.views` has their differentiable form."""

import io
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import PIL.Image

from misread.image import Image, Pixels, from_levels, is_on_grid, to_levels

Shape: TypeAlias = tuple[int, int]


class Warp(NamedTuple):
    """Zoom and turn about the centre, then shift, with bilinear sampling. Outside the picture is black."""

    scale: float
    degrees: float
    right: float
    down: float
    shape: Shape
    """Of the result."""

    def matrix(self, height: int, width: int) -> np.ndarray:
        """Return the 2 x 3 map from a point (x, y) of the result to the point of the picture that it shows."""
        cos, sin = math.cos(math.radians(self.degrees)), math.sin(math.radians(self.degrees))
        turn = np.array([[cos, -sin], [sin, cos]]) / self.scale
        centre = np.array([self.shape[1] / 2 + self.right, self.shape[0] / 2 + self.down])
        return np.column_stack([turn, np.array([width / 2, height / 2]) - turn @ centre])

    def apply(self, pixels: Pixels) -> Pixels:
        size, matrix = self.shape[::-1], self.matrix(*pixels.shape[:2]).ravel().tolist()
        # As floats, because Pillow's transform rounds 8-bit values down.
        planes = (PIL.Image.fromarray(np.ascontiguousarray(plane)) for plane in pixels.transpose(2, 0, 1))
        warped = (
            plane.transform(size, PIL.Image.Transform.AFFINE, matrix, PIL.Image.Resampling.BILINEAR) for plane in planes
        )
        return np.stack([np.asarray(plane) for plane in warped], axis=-1)


class Disturb(NamedTuple):
    deviation: float
    shift: float
    seed: int

    def offsets(self, shape: tuple[int, ...]) -> Pixels:
        noise = np.random.default_rng(self.seed).standard_normal(shape, np.float32) if self.deviation else np.float32(0)
        return np.asarray(noise * np.float32(self.deviation) + np.float32(self.shift))

    def apply(self, pixels: Pixels) -> Pixels:
        return (pixels + self.offsets(pixels.shape)).clip(0, 1)


class Rescale(NamedTuple):
    shape: Shape

    def apply(self, pixels: Pixels) -> Pixels:
        return resize(pixels, self.shape, PIL.Image.Resampling.BILINEAR)


class Compress(NamedTuple):
    quality: int

    def apply(self, pixels: Pixels) -> Pixels:
        Image.wrap(pixels).to_pil().save(file := io.BytesIO(), "JPEG", quality=self.quality)
        return from_levels(np.atleast_3d(np.asarray(PIL.Image.open(file))))


Operation: TypeAlias = Warp | Disturb | Rescale | Compress


def show(view: Sequence[Operation], pixels: Pixels, quantize: bool = True) -> Pixels:
    """Return the pixels as this view shows them."""
    for operation in view:
        pixels = operation.apply(pixels)
    return from_levels(to_levels(pixels)) if quantize else pixels


def with_short_side(shape: tuple[int, ...], side: int) -> Shape:
    return side * shape[0] // min(shape[:2]), side * shape[1] // min(shape[:2])


def resize(pixels: Pixels, shape: Shape, resample: int) -> Pixels:
    """Resize through 8 bits if the pixels are on that grid, as a server would, and through floats if not."""
    if is_on_grid(pixels[:: max(len(pixels) // 32, 1)]):
        return from_levels(np.atleast_3d(np.asarray(Image.wrap(pixels).to_pil().resize(shape[::-1], resample))))
    planes = [PIL.Image.fromarray(plane).resize(shape[::-1], resample) for plane in pixels.transpose(2, 0, 1)]
    return np.stack([np.asarray(plane) for plane in planes], axis=-1).clip(0, 1)
