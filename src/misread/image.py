"""An immutable image, from whatever the user has."""

import base64
import binascii
import functools
import io
import os
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
import PIL.Image
from numpy.typing import ArrayLike, NDArray

from misread import image_files
from misread.errors import ImageError
from misread.files import replacing
from misread.text import excerpt, printable

Pixels: TypeAlias = NDArray[np.float32]
"""Values from 0 to 1, as (H, W, C) or a batch of that."""

LEVEL = 1 / 255

_STRIP_VALUES = 160_000
_ROUNDING_SLACK = 1e-4
_LOSSLESS = {".png": "PNG", ".bmp": "BMP", ".tif": "TIFF", ".tiff": "TIFF"}


class Image:
    """Float32 pixels (H, W, C) from 0 to 1, with one channel or three.

    `source` is a path, bytes, a data URI, an array, a tensor or a Pillow image. In an array or tensor a last axis of
    1 or 3 means channels, unless `channels_first` says otherwise.
    """

    __slots__ = ("pixels",)
    pixels: Pixels
    """A read-only view. `to_numpy` gives a copy."""

    def __init__(self, source: "ImageLike", *, channels_first: bool | None = None) -> None:
        self.pixels = source.pixels if isinstance(source, Image) else _read(source, channels_first)
        self.pixels.flags.writeable = False

    @classmethod
    def wrap(cls, pixels: Pixels) -> Self:
        """Wrap pixels that are known to be valid, without a check or a copy."""
        image = cls.__new__(cls)
        image.pixels = pixels.view()
        image.pixels.flags.writeable = False
        return image

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape

    def to_numpy(self) -> Pixels:
        return duplicate(self.pixels)

    def to_pil(self) -> PIL.Image.Image:
        levels = to_levels(self.pixels)
        return PIL.Image.fromarray(levels[..., 0] if levels.shape[-1] == 1 else levels)

    def to_png(self, compression: int = 1) -> bytes:
        buffer = io.BytesIO()
        self.to_pil().save(buffer, "PNG", compress_level=compression)
        return buffer.getvalue()

    def to_base64(self) -> str:
        """Return the image as a PNG file in base64."""
        return base64.b64encode(self.to_png()).decode()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write 8-bit pixels, and no metadata, in a lossless format."""
        if not (kind := _LOSSLESS.get(Path(path).suffix.lower())):
            raise ImageError(
                f"Cannot save as {printable(Path(path).name)}: a lossy format destroys the perturbation. Use .png."
            )
        with replacing(Path(path).expanduser().resolve()) as partial:
            self.to_pil().save(partial, kind)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.pixels, dtype=dtype, copy=copy)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Image) and np.array_equal(self.pixels, other.pixels)

    def __hash__(self) -> int:
        return hash(self.shape)

    def __repr__(self) -> str:
        height, width, channels = self.shape
        return f"Image({width} x {height}, {'grey' if channels == 1 else 'RGB'})"

    def _repr_png_(self) -> bytes:
        return self.to_png()


ImageLike: TypeAlias = Image | PIL.Image.Image | str | os.PathLike[str] | bytes | ArrayLike


def duplicate(pixels: Pixels) -> Pixels:
    """Return a writable copy. At the size of a photo, NumPy's vector loop is up to twice as fast as its memcpy."""
    return pixels * np.float32(1)


def strips(pixels: NDArray[Any]) -> list[slice]:
    """Split a large image into bands of rows. Work on these stays in cache, and needs no copy of the whole."""
    return _strips(len(pixels), pixels.size)


@functools.lru_cache(maxsize=64)
def _strips(height: int, size: int) -> list[slice]:
    rows = max(_STRIP_VALUES * height // size, 1)
    return [slice(first, first + rows) for first in range(0, height, rows)]


def to_levels(pixels: Pixels) -> NDArray[np.uint8]:
    levels = np.empty(pixels.shape, np.uint8)
    for strip in strips(pixels):
        scaled = pixels[strip] * np.float32(255)
        levels[strip] = np.rint(scaled, out=scaled)
    return levels


def is_on_grid(pixels: Pixels) -> bool:
    return all(np.array_equal(from_levels(to_levels(pixels[strip])), pixels[strip]) for strip in strips(pixels))


def from_levels(levels: NDArray[Any], largest: int = 255) -> Pixels:
    pixels: Pixels = np.divide(levels, np.float32(largest), dtype=np.float32, order="C")
    return pixels


def _read(source: Any, channels_first: bool | None) -> Pixels:
    if isinstance(source, str) and source.startswith("data:"):
        return _flatten(image_files.decode(io.BytesIO(_payload(source)), "The data URI"))
    if isinstance(source, str | os.PathLike):
        return _flatten(image_files.decode(Path(source).expanduser(), excerpt(os.fspath(source))))
    if isinstance(source, bytes | bytearray | memoryview):
        return _flatten(image_files.decode(io.BytesIO(source), f"The data {excerpt(bytes(source[:16]))}"))
    if isinstance(source, PIL.Image.Image):
        return _flatten(image_files.samples(source))
    if hasattr(source, "detach"):
        source = source.detach().cpu()
        source = source.float() if source.is_floating_point() else source
    array = np.asarray(source)
    if array.dtype.kind not in "biuf":
        raise ImageError(f"Cannot make an image from {excerpt(source)}. Give a path, bytes, an array or a tensor.")
    return _flatten(_channels_last(array, channels_first))


def _payload(uri: str) -> bytes:
    try:
        return base64.b64decode(uri.partition(";base64,")[2])
    except binascii.Error as error:
        raise ImageError(f"The data URI is not valid base64: {error}.") from None


def _channels_last(array: NDArray[Any], channels_first: bool | None) -> NDArray[Any]:
    shape = array.shape
    if array.ndim == 4 and len(array) == 1:
        array = array[0]
    if array.ndim == 2:
        array = array[..., None]
    elif array.ndim == 3:
        if channels_first is None:
            channels_first = array.shape[-1] not in (1, 3) and array.shape[0] in (1, 3)
        array = np.moveaxis(array, 0, -1) if channels_first else array
    if array.ndim != 3 or array.shape[-1] not in (1, 3, 4) or not array.size:
        raise ImageError(f"Shape {shape} is not one image. Give (H, W), (H, W, C) or (C, H, W), with C of 1 or 3.")
    image_files.check_size(*array.shape[:2])
    return array


def _flatten(samples: NDArray[Any]) -> Pixels:
    """Bring samples to the 0-to-1 scale, and lay any transparency over white."""
    pixels = _unit_scale(samples)
    if pixels.shape[-1] in (1, 3):
        return pixels
    colour, alpha = pixels[..., :-1], pixels[..., -1:]
    return np.ascontiguousarray((colour * alpha + (1 - alpha)).clip(0, 1), dtype=np.float32)


def _unit_scale(samples: NDArray[Any]) -> Pixels:
    if samples.dtype in (np.uint8, np.uint16, np.bool_):
        return from_levels(samples, 1 if samples.dtype == np.bool_ else np.iinfo(samples.dtype).max)
    low, high = float(samples.min()), float(samples.max())
    if samples.dtype.kind != "f":
        if low < 0 or high > 255:
            raise ImageError(f"The values run from {low:g} to {high:g}, but integers must be from 0 to 255, or uint16.")
        return from_levels(samples)
    check_range(low, high)
    return np.ascontiguousarray(samples.clip(0, 1), dtype=np.float32)


def check_range(low: float, high: float) -> None:
    """Refuse floats that are not from 0 to 1, beyond the noise of rounding."""
    if not np.isfinite([low, high]).all():
        raise ImageError("The image holds NaN or infinity.")
    if low < -_ROUNDING_SLACK or high > 1 + _ROUNDING_SLACK:
        cause = _likely_cause(low, high)
        raise ImageError(f"The values run from {low:.6g} to {high:.6g}, but floats must be from 0 to 1. {cause}")


def _likely_cause(low: float, high: float) -> str:
    if low >= 0 and high > 2:
        return "They look like 0 to 255: divide by 255, or convert to uint8."
    if low < -0.2:
        return "They look normalised by mean and deviation: give the plain image, and normalise in the model."
    return "They overshoot a little, as after resizing: clip them."
