"""Decoding image files to the sample values that they store, upright."""

from pathlib import Path
from typing import IO, Any

import numpy as np
import PIL.Image
import PIL.ImageOps
from numpy.typing import NDArray

from misread.errors import ImageError
from misread.text import printable

MAX_PIXELS = 80_000_000

# Pillow hands EPS files to Ghostscript, which no file from a data set should be able to start.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")
_GREY_MODES = ("1", "L", "LA", "La")


def check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise ImageError(f"{width} x {height} is past the limit of {MAX_PIXELS:,} pixels.")


def decode(file: Path | IO[bytes], name: str) -> NDArray[Any]:
    """Return a file's samples as (H, W, C), alpha last where there is any."""
    try:
        PIL.Image.init()
        with PIL.Image.open(file, formats=[known for known in _FORMATS if known in PIL.Image.OPEN]) as picture:
            return samples(picture)
    except PIL.UnidentifiedImageError:
        raise ImageError(f"{printable(name)} is not an image file.") from None
    except PIL.Image.DecompressionBombError:
        raise ImageError(f"{printable(name)} is past the limit of {MAX_PIXELS:,} pixels.") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise ImageError(f"Cannot read {printable(name)}: {getattr(error, 'strerror', None) or error}") from None


def samples(picture: PIL.Image.Image) -> NDArray[Any]:
    """Return a Pillow image's samples as (H, W, C), alpha last where there is any."""
    check_size(picture.height, picture.width)
    # How the file packs its samples is known only until they are loaded.
    decoder = next((tile[3] for tile in getattr(picture, "tile", ())), None)
    packing = decoder[0] if isinstance(decoder, tuple) and decoder else decoder
    picture = PIL.ImageOps.exif_transpose(picture) or picture
    key = picture.info.get("transparency")
    if picture.mode == "F":
        return np.atleast_3d(np.asarray(picture))
    if picture.mode.startswith("I"):
        return _keyed(_sixteen_bits(np.asarray(picture)), key)
    if key is not None and picture.mode in ("L", "RGB"):
        return _keyed(np.atleast_3d(np.asarray(picture)), _key_in_eight_bits(key, packing))
    mode = "L" if picture.mode in _GREY_MODES or packing == "LA;16B" else "RGB"
    return np.atleast_3d(np.asarray(picture.convert(mode + "A" * picture.has_transparency_data)))


def _sixteen_bits(values: NDArray[Any]) -> NDArray[np.uint16]:
    if values.min() < 0 or values.max() > 65535:
        raise ImageError(f"Its samples run from {values.min()} to {values.max()}; 16 bits hold 0 to 65535.")
    return np.atleast_3d(values.astype(np.uint16))


def _key_in_eight_bits(key: Any, packing: object) -> Any:
    """Pillow brings the samples of a PNG to 8 bits, but leaves its transparent colour at the file's depth."""
    if packing == "RGB;16B":
        return np.right_shift(key, 8)
    largest = {"L;2": 3, "L;4": 15}.get(str(packing), 255)
    return key * (255 // largest) if isinstance(key, int) and key <= largest else key


def _keyed(values: NDArray[Any], key: Any) -> NDArray[Any]:
    """Add the alpha channel that a transparent colour stands for."""
    if key is None:
        return values
    opaque = (values != key).any(axis=-1, keepdims=True)
    return np.concatenate([values, (opaque * np.iinfo(values.dtype).max).astype(values.dtype)], axis=-1)
