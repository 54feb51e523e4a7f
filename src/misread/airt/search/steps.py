"""Steps that searches share. Each is a generator, to be used with `yield from`."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from misread import norms
from misread.airt.search import noise
from misread.image import Pixels
from misread.optimization import Context, Replies, Steps

Holds: TypeAlias = Callable[[Replies], NDArray[np.bool_]]
"""Says which replies are on the wanted side of a boundary."""

FIRST_AMPLITUDE = 0.02


def succeeded(replies: Replies) -> NDArray[np.bool_]:
    return replies.success


def bisect(context: Context, point: Pixels, steps: int, holds: Holds = succeeded) -> Steps[Pixels]:
    """Return the nearest projection of `point` toward the source that still holds. `point` itself must hold."""
    change = context.change(point)
    low, high, within = 0.0, norms.length(change, context.norm), norms.projector(change, context.norm)
    jitter = noise.dither(context.rng, change.shape, context.grid) if context.norm == "linf" and context.grid else None
    for _ in range(steps):
        radius = (low + high) / 2
        if jitter is None:
            candidate = context.source + within(radius)
        else:
            reach = np.maximum(jitter + np.float32(radius), 0)
            candidate = context.source + np.minimum(np.maximum(change, -reach), reach)
        if holds((yield candidate[None]))[0]:
            high, point = radius, candidate
        else:
            low = radius
    return point


def widen(context: Context, origin: Pixels, queries: int, holds: Holds = succeeded) -> Steps[Pixels | None]:
    """Try ever larger changes to `origin`, coarse and fine, and return the first that holds."""
    for start in context.starts:
        if holds((yield start[None]))[0]:
            return start
    for change in itertools.islice(_growing_changes(context, origin), queries // 2):
        pair = np.stack([origin + change, origin - change])
        held = holds((yield pair))
        if held.any():
            found: Pixels = pair[held.argmax()].clip(0, 1)
            return found
    return None


def _growing_changes(context: Context, origin: Pixels) -> Iterator[Pixels]:
    rng, shape = context.rng, origin.shape
    side = max(shape[:2])
    amplitude = FIRST_AMPLITUDE
    if context.eps is not None:
        amplitude = min(amplitude, max(context.eps / norms.length_of_ones(shape, context.norm), context.grid))
    jitter = noise.dither(rng, shape, context.grid)
    while amplitude < 2:
        for cells in (side, round(side ** (2 / 3)), round(side ** (1 / 3)), 1):
            yield np.float32(amplitude) * noise.blocky(rng, shape, cells) + jitter
        amplitude *= 2
    while True:  # nothing near the origin holds, so try other images altogether
        pattern = noise.blocky(rng, shape, round(side ** rng.random()))
        yield np.float32(rng.random()) + np.float32(rng.random()) * pattern + jitter - origin


def estimate_gradient(
    context: Context,
    point: Pixels,
    size: float,
    queries: int,
    values: Callable[[Replies], NDArray[np.float64]],
    *,
    mirrored: bool = False,
    ask_centre: bool = False,
) -> Steps[tuple[Pixels, Replies | None]]:
    """Return the direction in which `values` rise, from probes that move every value by `size` up or down.

    On a grid the size is a whole number of levels, at least one: rounding would erase a smaller probe.
    With `ask_centre`, the point itself leads the first batch, and its replies are returned too.
    """
    if context.grid:
        size = max(round(size / context.grid), 1) * context.grid
    centre = context.snap(point)
    low, twice = centre - np.float32(size), 2 * centre
    gradient, unit = np.zeros(centre.size, np.float32), 0.0
    per_batch = 2 * math.ceil(queries / math.ceil(queries / context.batch_size) / 2)
    buffer, at_centre = np.empty((1 + per_batch, *centre.shape), np.float32), None
    buffer[0] = centre
    for done in range(0, queries, per_batch):
        probes = buffer[1 : 1 + queries - done]
        for i, probe in enumerate(probes):
            if mirrored and i % 2:
                np.subtract(twice, probes[i - 1], out=probe)
            else:
                probe[...] = noise.random_bits(context.rng, centre.shape)
                probe *= np.float32(2 * size)
                probe += low
        if ask_centre and not done:
            replies = yield buffer[: 1 + len(probes)]
            at_centre, replies = replies.take([0]), replies.take(slice(1, None))
        else:
            replies = yield probes
        weights, sent = values(replies), replies.pixels.reshape(len(probes), -1)
        weights = weights[::2] - weights[1::2] if mirrored else weights - weights.mean()
        if largest := np.abs(weights).max():
            # In units of the largest weight so far, so that tiny confidences fit in float32.
            gradient *= np.float32(unit / (unit := max(unit, largest)))
            scaled = (weights / unit).astype(np.float32)
            gradient += scaled @ (sent[::2] if mirrored else sent)
            gradient -= scaled.sum() * centre.ravel()
    direction = (
        gradient.reshape(centre.shape) if context.mask is None else gradient.reshape(centre.shape) * context.mask
    )
    return direction / np.float32(norms.length(direction, "l2") or 1), at_centre
