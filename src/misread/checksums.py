"""Short names for contents, by which a resumed run knows that it is the same run."""

from typing import Any

import numpy as np
import xxhash


def checksum(pixels: Any) -> int:
    return xxhash.xxh3_64_intdigest(np.ascontiguousarray(pixels).data) >> 1


def fingerprint(pixels: Any) -> str | None:
    """Return a short name for the contents of an array."""
    return None if pixels is None else f"{(checksum(pixels) ^ checksum(pixels.shape)) >> 15:012x}"


def digest(value: object) -> str:
    """Return a short name for a list of names or labels."""
    return xxhash.xxh3_64_hexdigest(repr(value).encode(errors="replace"))[:12]
