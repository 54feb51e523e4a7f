"""Pictures that show a change which is too small to see."""

import base64
import io
from collections.abc import Sequence

import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont

from misread.image import Image

SIDE = 256
_GAP, _CAPTION_HEIGHT = 12, 34


def magnified_difference(source: Image, changed: Image) -> tuple[Image, float]:
    """Return the change around mid-grey, stretched until nearly all of it just fits, and the factor used.

    Of a large photo it takes only every few pixels, since it is shown small.
    """
    step = max(max(source.shape[:2]) // (2 * SIDE), 1)
    change = changed.pixels[::step, ::step] - source.pixels[::step, ::step]
    sizes = np.abs(change[change != 0])
    factor = 0.5 / float(np.quantile(sizes[:: len(sizes) // 100_000 + 1], 0.99)) if sizes.size else 1.0
    return Image.wrap((0.5 + np.float32(factor) * change).clip(0, 1)), factor


def thumbnail(image: Image, side: int = SIDE) -> PIL.Image.Image:
    """Return the image with its longer side at about `side`. Small images keep their sharp pixels."""
    picture = image.to_pil()
    if (longest := max(picture.size)) > side:
        picture.thumbnail((side, side))
        return picture
    return picture.resize([length * (side // longest) for length in picture.size], PIL.Image.Resampling.NEAREST)


def data_uri(picture: PIL.Image.Image) -> str:
    buffer = io.BytesIO()
    picture.save(buffer, "PNG", compress_level=3)
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def before_and_after(source: Image, changed: Image, before: str = "Source", after: str = "Result") -> Image:
    """Return the source, the result and their magnified difference side by side, with captions."""
    difference, factor = magnified_difference(source, changed)
    return captioned([(source, before), (changed, after), (difference, f"Difference, magnified {factor:.0f}x")])


def captioned(panels: Sequence[tuple[Image, str]]) -> Image:
    pictures = [thumbnail(image) for image, _ in panels]
    width, height = max(max(p.width for p in pictures), 200), max(p.height for p in pictures)
    sheet = PIL.Image.new("RGB", (len(panels) * (width + _GAP) + _GAP, _GAP + height + _CAPTION_HEIGHT), "white")
    draw, font = PIL.ImageDraw.Draw(sheet), PIL.ImageFont.load_default(15)
    for i, (picture, (_, caption)) in enumerate(zip(pictures, panels, strict=True)):
        middle = _GAP + i * (width + _GAP) + width // 2
        sheet.paste(picture, (middle - picture.width // 2, _GAP))
        draw.text((middle, _GAP + height + _CAPTION_HEIGHT // 2), " ".join(caption.split()), "black", font, anchor="mm")
    return Image(sheet)
