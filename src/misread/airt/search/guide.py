"""Advice from surrogates: local models whose gradients may resemble the target's.

A search opens with what fools the surrogates, and then takes windows of their gradients as edits, in the manner of
GFCS (Lord et al., 2022). Guided edits are tried as often as they pay, so a useless surrogate costs few queries.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from misread import norms
from misread.errors import needs_extra
from misread.image import LEVEL, Pixels
from misread.optimization import Context

if TYPE_CHECKING:
    from misread.airt.search.surrogate import Surrogate

OPENING_STEPS, OPENING_LEVELS, MOMENTUM = 10, 4.0, 0.6
EDITS_FOR_EACH_GRADIENT = 5
LEAST_SHARE, MOST_SHARE = 0.02, 0.85


def load_surrogates(given: Sequence[Any]) -> "list[Surrogate]":
    if not len(given):
        return []
    with needs_extra("hub" if any(isinstance(each, str) for each in given) else "torch"):
        from misread.airt.search.surrogate import Surrogate
    return [each if isinstance(each, Surrogate) else Surrogate(each) for each in given]


class Guide:
    def __init__(self, context: Context, surrogates: "Sequence[Surrogate]", target: int | None) -> None:
        self._context, start = context, context.starts[0] if len(context.starts) else None
        self._slopes = [surrogate.slope_for(context.source, start, target) for surrogate in surrogates]
        self._gradients, self._edits = 0, 0
        self._heading = np.zeros_like(context.source)
        self._openings: list[Pixels] = []
        self._rewards = {True: [1.0, 2.0], False: [0.5, 2.0]}
        """For guided edits and for the others: the recent reward, and the recent number of tries."""

    def openings(self) -> list[Pixels]:
        """Return changes that fool the surrogates, found by gradient ascent with momentum."""
        context, change = self._context, np.zeros_like(self._heading)
        radius = OPENING_LEVELS * LEVEL * norms.length_of_ones(change.shape, "l2")
        for step in range(OPENING_STEPS * (not self._openings)):
            self._refresh(context.source + change)
            change = change + self._heading * np.float32(radius / 3 / (norms.length(self._heading, "l2") or 1))
            change = norms.project(change, radius, "l2")
            if step in (OPENING_STEPS // 3, OPENING_STEPS - 1):
                self._openings.insert(0, change)
        if context.norm == "l2":
            return [change.copy() for change in self._openings]
        scale = [np.abs(change).max() or 1 for change in self._openings]
        return [
            np.sign(c) if context.norm == "linf" else c * (30 / s) for c, s in zip(self._openings, scale, strict=True)
        ]

    def advise(self, pixels: Pixels) -> Pixels | None:
        """Return a gradient near these pixels, or None if the next edit should be unguided."""
        guided, unguided = ((reward / tries) ** 3 for reward, tries in self._rewards.values())
        if self._context.rng.random() > min(max(guided / (guided + unguided or 1), LEAST_SHARE), MOST_SHARE):
            return None
        self._edits -= 1
        if self._edits < 0:
            self._refresh(pixels)
            self._edits = max(EDITS_FOR_EACH_GRADIENT, self._gradients // 3)
        return self._heading

    def note(self, guided: bool, reward: float) -> None:
        recent = self._rewards[guided]
        recent[:] = 0.97 * recent[0] + reward + 0.003, 0.97 * recent[1] + 1

    def _refresh(self, pixels: Pixels) -> None:
        """The surrogates take turns, so several cost no more than one."""
        gradient = self._slopes[self._gradients % len(self._slopes)](pixels, self._context.rng)
        self._gradients += 1
        self._heading = np.float32(MOMENTUM) * self._heading + gradient / np.float32(norms.length(gradient, "l2") or 1)
