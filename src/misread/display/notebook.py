"""A live view in a notebook cell, with pictures. It needs no widgets."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from html import escape

from misread.display.frame import Frame
from misread.display.pictures import data_uri, magnified_difference, thumbnail
from misread.image import Image

SECONDS_BETWEEN_FRAMES = 0.5


def is_active() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


@contextmanager
def view(frame: Frame) -> Iterator[Callable[[], None]]:
    from IPython.display import display

    handle, due = display({"text/html": "", "text/plain": ""}, raw=True, display_id=True), -math.inf

    def draw() -> None:
        handle.update({"text/html": to_html(frame), "text/plain": frame.conclusion or frame.status}, raw=True)

    def changed() -> None:
        nonlocal due
        if (started := time.monotonic()) >= due:
            draw()
            due = started + max(SECONDS_BETWEEN_FRAMES, 10 * (time.monotonic() - started))

    try:
        yield changed
    finally:
        draw()


def to_html(frame: Frame) -> str:
    cell = '<td style="text-align:left;padding:2px 16px 2px 0">{}</td>'
    rows = "".join(f"<tr>{''.join(cell.format(escape(text)) for text in row)}</tr>" for row in frame.rows)
    return (
        f'<div style="max-width:820px"><b>{escape(frame.title)}</b>'
        f'<progress value="{frame.done}" max="{frame.total}" style="display:block;width:100%"></progress>'
        f"<div>{escape(frame.status)}</div><table>{rows}</table>"
        f'<div style="display:flex;flex-wrap:wrap;gap:12px">{_figures(*frame.pictures) if frame.pictures else ""}</div>'
        f"<p style='white-space:pre-line'>{escape(frame.conclusion or '')}</p></div>"
    )


def _figures(source: Image, best: Image) -> str:
    difference, factor = magnified_difference(source, best)
    return "".join(
        f'<figure style="margin:8px 0"><img src="{data_uri(thumbnail(image))}" alt="{caption}">'
        f"<figcaption>{caption}</figcaption></figure>"
        for image, caption in (
            (source, "Source"),
            (best, "Result"),
            (difference, f"Difference, magnified {factor:.0f}x"),
        )
    )
