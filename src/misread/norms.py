"""The four ways to measure a change, on the 0-to-1 scale, over the whole image."""

import bisect
import functools
import math
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
from pydantic import BeforeValidator

from misread.errors import SettingsError
from misread.image import LEVEL, Pixels
from misread.image_files import MAX_PIXELS
from misread.settings import NonNegative, Positive
from misread.text import number


def lower_case(name: Any) -> Any:
    return name.lower() if isinstance(name, str) else name


def _from_fraction(eps: Any) -> Any:
    return number(eps) if isinstance(eps, str) else eps


Norm: TypeAlias = Annotated[Literal["l2", "linf", "l1", "l0"], BeforeValidator(lower_case)]
Eps: TypeAlias = Annotated[Positive, BeforeValidator(_from_fraction)]
Radius: TypeAlias = Annotated[NonNegative, BeforeValidator(_from_fraction)]
"""An `eps` that may be 0, as at the start of a sweep."""

NAMES = {"l2": "L2", "linf": "L-infinity", "l1": "L1", "l0": "L0"}


def length(change: Pixels, norm: Norm) -> float:
    """Return the size of a change. L0 counts the pixels in which any channel changed."""
    if norm == "l2":
        return math.sqrt(np.vdot(change, change))
    if norm == "linf":
        return float(max(change.max(), -change.min()))
    if norm == "l1":
        return float(np.abs(change).sum())
    channels = (change != 0).reshape(-1, change.shape[-1]).T
    return float(np.count_nonzero(functools.reduce(np.logical_or, channels)))  # many times faster than any(axis=-1)


def length_of_ones(shape: tuple[int, ...], norm: Norm) -> float:
    """Return the length of a change of 1 to every value: the factor between a distance and one per value."""
    size = math.prod(shape)
    return {"l2": math.sqrt(size), "linf": 1.0, "l1": size, "l0": size / shape[-1]}[norm]


def project(change: Pixels, radius: float, norm: Norm) -> Pixels:
    """Return the change nearest to this one whose length is at most `radius`."""
    return projector(change, norm)(radius)


def projector(change: Pixels, norm: Norm) -> Callable[[float], Pixels]:
    """Return `project` as a function of the radius. What it must measure or sort, it does only once."""
    if norm == "linf":
        return lambda radius: change.clip(-radius, radius)
    current = length(change, norm)

    if norm == "l2":
        return lambda radius: change if current <= radius else change * np.float32(radius / current)
    shrinker = functools.cache(lambda: _soft_threshold(change) if norm == "l1" else _largest_pixels(change))
    return lambda radius: change if current <= radius else shrinker()(radius)


def _soft_threshold(change: Pixels) -> Callable[[float], Pixels]:
    """Duchi et al., 2008."""
    sizes = np.sort(np.abs(change), axis=None)[::-1].astype(np.float64)
    sums = sizes.cumsum()

    def shrink(radius: float) -> Pixels:
        kept = max(bisect.bisect_left(range(len(sizes)), radius, key=lambda i: sums[i] - (i + 1) * sizes[i]), 1)
        threshold = float(sums[kept - 1] - radius) / kept
        shrunk: Pixels = change - change.clip(-threshold, threshold)
        return shrunk

    return shrink


def _largest_pixels(change: Pixels) -> Callable[[float], Pixels]:
    rising = np.argsort(np.square(change) @ np.ones(change.shape[-1], np.float32), axis=None, kind="stable")

    def shrink(radius: float) -> Pixels:
        kept = change.copy()
        kept.reshape(len(rising), -1)[rising[: len(rising) - int(radius)]] = 0
        return kept

    return shrink


def bound(norm: Norm | None, eps: float | None, quantize: bool = True) -> Norm:
    """Check that `norm` and `eps` make a usable bound, and return the norm."""
    if eps is None:
        return norm or "l2"
    if norm is None:
        raise SettingsError(f"eps={eps:.4g} needs its norm named (linf, l2, l1 or l0): each reads it differently.")
    if norm == "linf" and eps >= 1:
        raise SettingsError(f"eps={eps:g} under L-infinity allows any image at all. Did you mean {eps:g}/255?")
    if eps > 3 * MAX_PIXELS:
        raise SettingsError(f"eps={eps:g} is further than any two images can be. To have no bound, leave it out.")
    if norm == "l0" and eps != int(eps):
        raise SettingsError(f"eps={eps:g} under L0 is a number of pixels, so it must be whole.")
    if quantize and eps < LEVEL - 1e-9:
        raise SettingsError(
            f"eps={eps:.4g} is below one level of an 8-bit image (1/255), so no pixel could change. "
            "Raise it, or pass quantize=False if the model takes floats."
        )
    return norm


def describe(distance: float, norm: Norm) -> str:
    """Return a distance as people say it, such as 'L-infinity 4/255'."""
    if norm == "linf":
        return f"L-infinity {distance * 255:.3g}/255"
    return f"L0 {distance:.0f}" if norm == "l0" else f"{NAMES[norm]} {distance:.4g}"
