"""For L2 and L-infinity: a pattern that can be drawn at any strength, and the local edits that may improve it."""

import math
from typing import Protocol

import numpy as np

from misread import norms
from misread.airt.search import noise, textures
from misread.airt.search.textures import SMALL_SIDE, Palette, Spotlight, Texture, Window
from misread.image import LEVEL, Pixels, strips
from misread.optimization import Context

LARGEST_SIDE, SMALLEST_SIDE, HALF_LIFE = 58 / 224, 12 / 224, 75
L2_EDITS = (0.3, 0.3, 0.2, 0.2)
"""The odds of repainting a window, scaling it, and blending in a texture or smooth colour."""
GAIN, BLEND, CENTRE_WEIGHT = 1.5, 0.7, 0.8
GUIDED_BLEND = 1.1
TINY = 256


class Canvas(Protocol):
    """`fill`, `edit` and `extend` change the pattern at once. `keep` or `undo` must follow, with its gain."""

    strongest: float
    usual: float
    """A strength at which about half of all photos are fooled by the best of a few textures."""

    def render(self, strength: float) -> Pixels:
        """Return the source plus the pattern, at about this distance."""

    def fill(self, pattern: Pixels | None = None) -> None:
        """Replace the whole pattern: with the given change, or with a fresh texture."""

    def edit(self, age: int, guide: Pixels | None = None) -> float:
        """Change one part, toward the guide if there is one, and return the edit's size: 1 is typical."""

    def extend(self, factor: float) -> bool:
        """Follow up the last edit, if it is of a kind that can be: onward, or at a negative factor backward."""

    def keep(self, gain: float = 0.0) -> None: ...

    def undo(self, gain: float = 0.0) -> None: ...


class _Dense:
    def __init__(self, context: Context) -> None:
        self._context, self._rng = context, context.rng
        self._palette, self._spotlight = Palette(context), Spotlight(context)
        self._pattern = np.zeros_like(context.source)
        self._window: Window | None = None
        self._before = self._pattern
        self._texture: Texture | None = None

    def _open(self, age: int, widening: float = 1.0) -> float:
        """Choose the window of an edit, and return its size. Windows shrink as the pattern matures."""
        whole = self._spotlight.side
        share = (SMALLEST_SIDE + LARGEST_SIDE / math.sqrt(1 + age / HALF_LIFE)) * widening * self._rng.lognormal(0, 0.4)
        self._window, self._texture = self._spotlight.draw(share * whole), None
        self._before = self._pattern[self._window].copy()
        return max(share, 1 / whole) * 224 / 40

    def _paint(self, shape: tuple[int, ...]) -> Pixels:
        self._texture = self._palette.fresh() if self._window is None else self._palette.draw()
        return self._texture.paint(shape, self._rng)

    def _replace(self, values: Pixels) -> None:
        if self._window is None:
            self._pattern = values if self._context.mask is None else values * self._context.mask
        else:
            self._pattern[self._window] = (
                values if self._context.mask is None else values * self._context.mask[self._window]
            )

    def keep(self, gain: float = 0.0) -> None:
        if self._texture:
            self._palette.reward(self._texture)
        if self._window:
            self._spotlight.reward(self._window)

    def undo(self, gain: float = 0.0) -> None:
        self._replace(self._before)


class LinfCanvas(_Dense):
    """The pattern is a change that is clipped to the strength. Painted values are 1 or -1."""

    strongest, usual = 1.0, 8 * LEVEL

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._dither = noise.dither(context.rng, context.source.shape, context.grid)
        self._is_signs, self._is_small = True, self._spotlight.side <= SMALL_SIDE
        self._turns: list[list[int]] = []

    def render(self, strength: float) -> Pixels:
        """Between two levels, the dither puts a share of the values on each."""
        levels = strength / LEVEL
        whole = not self._context.grid or abs(levels - round(levels)) < 1e-6
        pixels = np.empty_like(self._pattern)
        for strip in strips(pixels):
            reach = np.float32(strength - 1.2e-7) if whole else self._dither[strip] + np.float32(strength)
            reach = reach if whole or levels >= 1 else np.maximum(reach, 0)
            if self._is_signs:
                np.multiply(self._pattern[strip], reach, out=pixels[strip])
            else:
                np.minimum(np.maximum(self._pattern[strip], -reach), reach, out=pixels[strip])
            pixels[strip] += self._context.source[strip]
        return pixels

    def fill(self, pattern: Pixels | None = None) -> None:
        self._window, self._texture, self._before = None, None, self._pattern
        if pattern is not None:
            self._is_signs &= bool(np.isin(pattern, (-1, 0, 1)).all())
        self._replace(self._paint(self._pattern.shape) if pattern is None else pattern)

    def edit(self, age: int, guide: Pixels | None = None) -> float:
        if guide is None and self._pattern.size <= TINY:
            return self._flip_next()
        size, before = self._open(age, 1.0 if guide is None else 1.3), self._before
        if guide is not None:
            values = guide[self._window]
            signs = np.where(np.abs(values) > 0.3 * np.abs(values).mean(), np.sign(values), before)
        elif self._is_small and self._rng.random() < 0.5:
            signs = -np.sign(before)
            signs[..., : self._rng.integers(before.shape[-1])] *= self._rng.choice([-1, 1])
        else:
            signs = self._paint(before.shape)
        self._replace(-signs if np.array_equal(signs, before) else signs)
        return size

    def _flip_next(self) -> float:
        """With so few values, each can have a query of its own, in turn."""
        if not self._turns:
            mask = np.ones(self._pattern.shape, bool) if self._context.mask is None else self._context.mask
            self._turns = self._rng.permutation(np.argwhere(mask)).tolist()
        row, column, channel = self._turns.pop()
        self._window, self._texture = (slice(row, row + 1), slice(column, column + 1)), None
        self._before = self._pattern[self._window].copy()
        self._pattern[row, column, channel] = -1 if self._before[0, 0, channel] > 0 else 1
        return 0.5

    def extend(self, factor: float) -> bool:
        return False


class L2Canvas(_Dense):
    """The pattern is a direction. Its squared length is kept up to date window by window."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.strongest = math.sqrt(context.source.size)
        self.usual = 6.5 * LEVEL * self.strongest
        down, across = (np.exp(-CENTRE_WEIGHT * np.linspace(-1, 1, side) ** 2) for side in context.source.shape[:2])
        self._weight = np.outer(down, across).astype(np.float32)[..., None]
        self._energy, self._step = 0.0, self._pattern
        self._keeps_energy = self._is_repaint = False

    def render(self, strength: float) -> Pixels:
        pixels = self._pattern * np.float32(strength / math.sqrt(self._energy if self._energy > 1e-20 else 1))
        pixels += self._context.source
        return pixels

    def fill(self, pattern: Pixels | None = None) -> None:
        self._window, self._texture, self._before = None, None, self._pattern
        if pattern is None:
            pattern = self._paint(self._pattern.shape)
            pattern *= self._weight.repeat(pattern.shape[-1], axis=-1)
        self._replace(pattern)

    def edit(self, age: int, guide: Pixels | None = None) -> float:
        kind = 2 if guide is not None else textures.choose(self._rng, L2_EDITS)
        size, before = self._open(age, 1.3 if kind else 1.0), self._before
        # A window that has faded to nothing can come back.
        length = max(norms.length(before, "l2"), 0.1 * math.sqrt(self._energy * before.size / self._pattern.size))
        self._keeps_energy = kind != 1
        if kind == 0:
            self._step = self._paint(before.shape) * np.float32(length / math.sqrt(before.size)) - before
        elif kind == 1:
            self._step = before * np.float32(GAIN ** (1 if self._rng.random() < 0.5 else -1) - 1)
        else:
            if guide is not None:
                blend = guide[self._window] * textures.bump(before.shape)
            elif kind == 2:
                blend = self._paint(before.shape) * textures.bump(before.shape)
            else:
                blend = textures.smooth_noise(self._rng, before.shape, self._pattern.shape, textures.GREEN_MAGENTA)
            self._step = blend * np.float32(
                (BLEND if guide is None else GUIDED_BLEND) * length / (norms.length(blend, "l2") or 1)
            )
        self._is_repaint = kind == 0
        self._take_step(length)
        return size

    def extend(self, factor: float) -> bool:
        if self._window is None or (self._is_repaint and factor > 0):
            return False
        self._before, self._texture = self._pattern[self._window].copy(), None
        self._step = self._step * np.float32(factor)
        if self._is_repaint:  # what was there mattered, so try more of it
            self._step = self._before * np.float32(GAIN - 1)
            self._keeps_energy = self._is_repaint = False
        self._take_step(norms.length(self._before, "l2"))
        return True

    def _take_step(self, length: float) -> None:
        values = self._before + self._step
        if self._keeps_energy:
            values *= np.float32(length / (norms.length(values, "l2") or 1))
        self._replace(values)

    def _replace(self, values: Pixels) -> None:
        part = self._window or (slice(None), slice(None))
        self._energy = 0.0 if self._window is None else self._energy - norms.length(self._pattern[part], "l2") ** 2
        super()._replace(values)
        self._energy += norms.length(self._pattern[part], "l2") ** 2
