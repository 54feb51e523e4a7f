"""From the user's pixels to the tensor that a model takes: size, normalisation, layout and type."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self, TypeAlias

import numpy as np
import PIL.Image
from numpy.typing import NDArray
from pydantic import BeforeValidator, FiniteFloat

from misread.errors import SettingsError
from misread.image import Pixels, to_levels
from misread.image_files import MAX_PIXELS
from misread.norms import lower_case
from misread.operations import resize
from misread.settings import Positive, checked
from misread.text import excerpt
from misread.transforms import Size


def as_list(value: Any) -> Any:
    return np.atleast_1d(value).tolist()


def _one_or_three(values: Any) -> Any:
    if np.size(values) not in (1, 3):
        raise ValueError("Give one number, or one for each of R, G and B")
    return as_list(values)


Means: TypeAlias = Annotated[tuple[FiniteFloat, ...], BeforeValidator(_one_or_three)]
Deviations: TypeAlias = Annotated[tuple[Positive, ...], BeforeValidator(_one_or_three)]
Layout: TypeAlias = Annotated[Literal["nhwc", "nchw", "flat"], BeforeValidator(lower_case)]

LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)


@dataclass(frozen=True)
class ModelInput:
    """An image of the model's size goes in as it is. Any other is resized by Pillow, as the usual pipelines do."""

    size: tuple[int, int] | None = None
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    layout: Layout | None = None
    channels: int | None = None
    short_side: int | None = None
    """If set, resizing keeps the proportions, brings the shorter side to this, and then crops the centre."""
    resample: int = PIL.Image.Resampling.BILINEAR
    dtype: str = "float32"
    declared: tuple[int, ...] | None = None
    """The shape of one image's values, where that is not what the layout gives."""
    batch: int | None = None
    """The size of the batch axis if it is fixed, and 0 if there is no such axis."""

    @checked
    def given(
        self,
        size: Size | None = None,
        mean: Means | None = None,
        std: Deviations | None = None,
        layout: Layout | None = None,
    ) -> Self:
        """Return this with the user's arguments laid over it. One number stands for all sides, or all channels."""
        if mean and max(map(abs, mean)) > 1:
            raise SettingsError(f"mean={mean} looks like 0 to 255. Give mean and std on the 0-to-1 scale.")
        given: dict[str, Any] = {"size": size, "mean": mean, "std": std, "layout": layout}
        given = {name: value for name, value in given.items() if value is not None}
        if self.size and self.short_side and size:
            given["short_side"] = self.short_side * min(size) // min(self.size)
        return replace(self, **given)

    def declaring(self, shape: Sequence[Any], dtype: str) -> Self:
        """Return this with what a model's declared input says. An axis that is not a positive number is free."""
        axes = [axis if isinstance(axis, int) and axis > 0 else None for axis in shape]
        if math.prod(axis or 1 for axis in axes) > 3 * MAX_PIXELS:
            raise SettingsError(
                f"The model's input, {excerpt(list(shape))}, is past the limit of {MAX_PIXELS:,} pixels."
            )
        unbatched = len(axes) == 3 and (axes[0] == 3 or (axes[2] == 3 and axes[0] not in (1, None)))
        batch, axes = (0, axes) if unbatched or len(axes) <= 1 else (axes[0], axes[1:])
        known = replace(self, dtype=dtype, batch=batch)
        if len(axes) == 3:
            layout = self.layout or ("nchw" if axes[0] in (1, 3) and axes[2] not in (1, 3) else "nhwc")
            channels, height, width = axes if layout == "nchw" else (axes[2], *axes[:2])
            return replace(
                known, layout=layout, channels=channels, size=(height, width) if height and width else self.size
            )
        if len(axes) == 2 and axes[0] and axes[1] and 1 not in axes:
            return replace(known, channels=1, size=(axes[0], axes[1]), declared=(axes[0], axes[1]))
        if len(axes) in (1, 2):
            return replace(known, declared=tuple(axis or -1 for axis in axes))
        raise SettingsError(f"The model's input has shape {excerpt(list(shape))}, which is not one of images.")

    def geometry(self, height: int, width: int) -> tuple[tuple[int, int], tuple[slice, slice]] | None:
        """Return the size to resize such an image to and the part to keep, or None if it fits as it is."""
        if self.size is None or self.size == (height, width):
            return None
        resized = self.size
        if self.short_side:
            short = min(height, width)
            resized = (
                max(self.short_side * height // short, resized[0]),
                max(self.short_side * width // short, resized[1]),
            )
        top, left = (round((whole - part) / 2) for whole, part in zip(resized, self.size, strict=True))
        return resized, (slice(top, top + self.size[0]), slice(left, left + self.size[1]))

    def fit(self, pixels: Pixels) -> Pixels:
        """Return one image with the model's size and channels."""
        if geometry := self.geometry(*pixels.shape[:2]):
            pixels = resize(pixels, geometry[0], self.resample)[geometry[1]]
        if self.channels == 1 and pixels.shape[-1] == 3:
            return pixels @ LUMA
        return pixels.repeat(3, axis=-1) if self.channels == 3 and pixels.shape[-1] == 1 else pixels

    def tensor(self, images: Sequence[Pixels]) -> NDArray[Any]:
        """Return a new array, which the model may write into. A fixed batch is filled up with zeros."""
        fitted = [self.fit(image) for image in images]
        first = self.layout == "nchw"
        batch = np.array([image.transpose(2, 0, 1) for image in fitted] if first else fitted, order="C")
        tensor = to_levels(batch).astype(self.dtype) if "int" in self.dtype else self._normalised(batch, first)
        if shape := self.declared or ((-1,) if self.layout == "flat" else None):
            if -1 not in shape and math.prod(shape) != tensor[0].size:
                raise SettingsError(f"The model takes {math.prod(shape)} values, but the image is {fitted[0].shape}.")
            tensor = tensor.reshape(len(tensor), *shape)
        if self.batch and self.batch > len(tensor):
            tensor = np.concatenate([tensor, np.zeros((self.batch - len(tensor), *tensor.shape[1:]), tensor.dtype)])
        return tensor[0] if self.batch == 0 else tensor

    def _normalised(self, batch: Pixels, channels_first: bool) -> NDArray[Any]:
        if (self.mean, self.std) != ((0.0,), (1.0,)):
            channels = batch.shape[1 if channels_first else 3]
            if max(len(self.mean), len(self.std)) > channels:
                raise SettingsError("The image is grey, but mean and std are for three channels.")
            for values, apply in ((self.mean, np.subtract), (self.std, np.divide)):
                each = np.broadcast_to(np.array(values, np.float32), channels)
                # A whole row at a time: NumPy is slow over an innermost axis of three.
                apply(batch, each[:, None, None] if channels_first else np.tile(each, (batch.shape[2], 1)), out=batch)
        return batch.astype(self.dtype, copy=False)

    def batch_size(self, wanted: int) -> int:
        return wanted if self.batch is None else max(self.batch, 1)

    @property
    def settings(self) -> dict[str, Any]:
        return {"size": self.size, "mean": self.mean, "std": self.std, "layout": self.layout}
