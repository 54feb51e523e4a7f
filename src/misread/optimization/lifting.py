"""Searching at a model's scale, and lifting each change to the full photo."""

from dataclasses import replace
from typing import Any

import numpy as np
import PIL.Image

from misread import norms
from misread.image import Pixels, strips
from misread.operations import resize, with_short_side
from misread.optimization.search import Context, Replies, Search, Steps, relay


def at_size(search: Search, side: int) -> Search:
    """Return a search that works on the source with its shorter side at `side`, if it is larger."""

    def steps(context: Context) -> Steps[Any]:
        return search(context) if min(context.source.shape[:2]) <= side else _lifted(search, context, side)

    return replace(search, steps=steps, parameters={**search.parameters, "search_size": side})


def _lifted(search: Search, context: Context, side: int) -> Steps[Any]:
    """Each small pixel is a block of large ones, so an L-infinity bound holds as it is."""
    shape = with_short_side(context.source.shape, side)
    sides = list(zip(context.source.shape[:2], shape, strict=True))
    rows, columns = (np.arange(whole) * part // whole for whole, part in sides)
    middles = np.ix_(*((2 * np.arange(part) + 1) * whole // (2 * part) for whole, part in sides))
    source, *starts = (resize(image, shape, PIL.Image.Resampling.BOX) for image in (context.source, *context.starts))
    factor = norms.length_of_ones(context.source.shape, context.norm) / norms.length_of_ones(source.shape, context.norm)
    mask = context.mask[middles] if context.mask is not None and context.mask[middles].any() else None
    eps = context.eps and context.eps / factor * (1 if context.norm == "linf" else 0.99)
    small = replace(
        context, source=source, mask=mask, eps=eps, starts=starts, clean=context.clean._replace(pixels=source[None])
    )
    large = np.empty(
        (min(context.batch_size if context.source.nbytes < 2**24 else 1, 64), *context.source.shape), np.float32
    )

    def ask(candidates: Pixels) -> Steps[Replies]:
        sent, parts = np.stack([small.snap(candidate) for candidate in candidates]), []
        for first in range(0, len(sent), len(large)):
            changes = (sent[first : first + len(large)] - source)[:, :, columns]
            for change, out in zip(changes, large, strict=False):
                for strip in strips(out):
                    np.add(context.source[strip], change[rows[strip]], out=out[strip])
            parts.append((yield large[: len(changes)])._replace(pixels=sent[first : first + len(large)]))
        replies = Replies(*map(np.concatenate, zip(*parts, strict=True)))
        return replies._replace(distance=replies.distance / factor)

    return (yield from relay(search(small), ask))
