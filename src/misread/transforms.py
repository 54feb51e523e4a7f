"""What happens to an image on its way to a model: zoom, rotation, noise, resizing and JPEG.

A transform draws a view: a few `misread.operations`, with their numbers fixed.
"""

from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias, cast

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field

from misread.errors import SettingsError
from misread.image import Image, ImageLike
from misread.image_files import check_size
from misread.operations import Compress, Disturb, Operation, Rescale, Shape, Warp, show, with_short_side
from misread.settings import Count, NonNegative, Positive, Share, checked
from misread.text import excerpt

__all__ = ["JPEG", "Compose", "Crop", "RandomView", "Resize", "Transform", "zoom"]


def _as_pair(value: Any) -> Any:
    return (value, value) if np.ndim(value) == 0 else value


def _rising(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] > pair[1]:
        raise ValueError("The range is reversed; give its low end first")
    return pair


def _within_limit(shape: Shape) -> Shape:
    check_size(*shape)
    return shape


_Quality: TypeAlias = Annotated[int, Field(ge=1, le=100)]
Scales: TypeAlias = Annotated[tuple[Positive, Positive], BeforeValidator(_as_pair), AfterValidator(_rising)]
Qualities: TypeAlias = Annotated[tuple[_Quality, _Quality], BeforeValidator(_as_pair), AfterValidator(_rising)]
Size: TypeAlias = Annotated[tuple[Count, Count], BeforeValidator(_as_pair), AfterValidator(_within_limit)]
Side: TypeAlias = Annotated[Count | tuple[Count, Count], "the shorter side, or both"]


class Transform:
    """Calling one with an image gives a random view of it, rounded to 8 bits."""

    def draw(self, rng: np.random.Generator, shape: Shape) -> list[Operation]:
        raise NotImplementedError

    def __call__(self, image: ImageLike, rng: np.random.Generator | int | None = None) -> Image:
        pixels = Image(image).pixels
        return Image.wrap(show(self.draw(np.random.default_rng(rng), (pixels.shape[0], pixels.shape[1])), pixels))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value}' for name, value in vars(self).items())})"

    @staticmethod
    def of(transforms: "Transforms") -> "Transform":
        if isinstance(transforms, Transform):
            return transforms
        return Compose(*transforms) if isinstance(transforms, list | tuple) else Compose(cast(Any, transforms))


Transforms: TypeAlias = Transform | Sequence[Transform]


class RandomView(Transform):
    """Draws uniformly: a scale from its range; a rotation within plus or minus `rotation` degrees; a shift within
    plus or minus `translation` of each side; Gaussian noise whose deviation is from 0 to `noise`; and a shift of all
    values within plus or minus `mean_shift`.
    """

    @checked
    def __init__(
        self,
        scale: Scales = (0.9, 1.4),
        rotation: NonNegative = 22.5,
        translation: Share = 0.1,
        noise: Share = 0.1,
        mean_shift: Share = 0.05,
    ) -> None:
        self.scale, self.rotation, self.translation = scale, rotation, translation
        self.noise, self.mean_shift = noise, mean_shift

    def draw(self, rng: np.random.Generator, shape: Shape) -> list[Operation]:
        degrees, right, down, shift = rng.uniform(-1, 1, 4).tolist()
        right, down = right * self.translation * shape[1], down * self.translation * shape[0]
        warp = Warp(rng.uniform(*self.scale), degrees * self.rotation, right, down, shape)
        return [warp, Disturb(rng.uniform(0, self.noise), shift * self.mean_shift, int(rng.integers(2**63)))]


def zoom(low: float, high: float) -> RandomView:
    """Return a `RandomView` that only scales."""
    return RandomView((low, high), rotation=0, translation=0, noise=0, mean_shift=0)


class Resize(Transform):
    """To (height, width); or, given one number, the shorter side to that and the other in proportion."""

    @checked
    def __init__(self, size: Side) -> None:
        self.size = size

    def draw(self, rng: np.random.Generator, shape: Shape) -> list[Operation]:
        resized = with_short_side(shape, self.size) if isinstance(self.size, int) else self.size
        return [Rescale(_within_limit(resized))]


class Crop(Transform):
    """The centre, or with `random` any part, of this size."""

    @checked
    def __init__(self, size: Size, *, random: bool = False) -> None:
        self.size, self.random = size, random

    def draw(self, rng: np.random.Generator, shape: Shape) -> list[Operation]:
        spare = [whole - part for whole, part in zip(shape, self.size, strict=True)]
        down, right = (n / 2 - (int(rng.integers(n + 1)) if self.random and n > 0 else round(n / 2)) for n in spare)
        return [Warp(1.0, 0.0, right, down, self.size)]


class JPEG(Transform):
    """At one quality, or at any from a range."""

    @checked
    def __init__(self, quality: Qualities = (75, 75)) -> None:
        self.quality = quality

    def draw(self, rng: np.random.Generator, shape: Shape) -> list[Operation]:
        return [Compress(int(rng.integers(self.quality[0], self.quality[1] + 1)))]


class Compose(Transform):
    """One after the other. Wherever transforms are taken, a list means the same."""

    def __init__(self, *transforms: Transform) -> None:
        if not transforms or not all(isinstance(each, Transform) for each in transforms):
            raise SettingsError(f"transforms={excerpt(transforms)}: give one or more from misread.transforms.")
        self.transforms = transforms

    def draw(self, rng: np.random.Generator, shape: Shape) -> list[Operation]:
        view: list[Operation] = []
        for transform in self.transforms:
            view += transform.draw(rng, shape)
            shape = next((step.shape for step in reversed(view) if isinstance(step, Warp | Rescale)), shape)
        return view

    def __repr__(self) -> str:
        return ", then ".join(map(repr, self.transforms))
