"""Drift: one probe a step, each of which turns the direction a little toward the gradient.

Every answer is used: a probe that does well pulls the direction toward itself, and one that does badly pushes it
away. No query goes to a binary search, because the radius rises with each failure and falls with each success, and
so stays on the boundary. It suits a model that is close to linear over the distance that is left.
"""

import itertools
import math
from dataclasses import replace

import numpy as np

from misread import norms
from misread.airt.search import noise, textures
from misread.airt.search.textures import Spotlight, Window
from misread.airt.search.ties import Ties
from misread.image import Pixels
from misread.optimization import Context, Replies, Steps

PROBE, RATE, PATIENCE = 0.17, 1.0, 30
SETTLING, CAUTION, TRIAL_STEPS = 8, 0.8, 100
SIDE, SMALLEST_SIDE = 0.4, 32
AXIS_ODDS, SCALING_ODDS = (0.35, 0.45, 0.2), 0.15
SHARPNESS, ROUNDING = 3.0, 0.8
FIRST_SWING, LAST_SWING = 0.012, 0.002
CHECK_EVERY, MEAN_RATE = 10, 0.2


def drift(context: Context, change: Pixels, age: int, record: float, steps: int | None) -> Steps[bool]:
    """Turn `change` toward the nearest boundary, under L2 or L-infinity.

    Returns True after `steps`, or False as soon as it is clear that it will not beat the distance `record`.
    """
    has_beaten = record == math.inf
    walker, ties = _Walker(context, change), Ties()
    radius, signal = norms.length(change, context.norm), _Signal(context)
    first_radius = radius
    for step in itertools.islice(itertools.count(1), steps):
        radius = min(radius, norms.length_of_ones(change.shape, context.norm))
        at_bound = context.eps is not None and (radius <= context.eps or not (ties.say_little or signal.has_succeeded))
        radius = context.eps if context.eps and at_bound else radius
        if step % CHECK_EVERY == 0:
            centre = walker.point(radius)
            replies = yield (context.project(centre, context.eps) if at_bound else centre)[None]
            has_beaten |= bool(replies.success[0] and replies.distance[0] < record) or radius < 0.95 * first_radius
            if step >= TRIAL_STEPS and not has_beaten:
                return False
        replies = yield walker.probe(radius)[None]
        ties.note(replies.goal[0])
        side = 1 if replies.success[0] else -1
        surprise, slope = signal.read(replies)
        angle = RATE / math.sqrt((step + min(age, 10 * PATIENCE) + PATIENCE) * (1 + step / SETTLING / change.size))
        if ties.say_little:
            walker.turn(angle * side, radius)
        else:  # never past the turn that would be exact for a linear model
            exact = CAUTION * slope / walker.share if context.norm == "l2" else math.inf
            walker.turn(math.copysign(min(abs(angle * surprise), exact), surprise), radius)
        if not at_bound or (side < 0 and ties.say_little):
            swing = -side * max(FIRST_SWING * min(10 / math.sqrt(step), 1), LAST_SWING)
            radius *= math.exp(swing)
            signal.expect(swing)
    return True


class _Signal:
    """How much better a probe scored than its neighbours do."""

    def __init__(self, context: Context) -> None:
        self._clean, self._count = float(context.clean.goal[0]), 0
        self._mean = self._variance = self._rise = 0.0
        self.has_succeeded = False

    def read(self, replies: Replies) -> tuple[float, float]:
        """Return that in deviations, and its size as a share of all that the change has gained."""
        self._count, self._rise = self._count + 1, float(replies.goal[0]) - self._clean
        self.has_succeeded |= bool(replies.success[0])
        error = float(replies.score[0]) - self._mean
        self._mean += error * max(MEAN_RATE, 1 / self._count)
        if self._count == 1:
            return 0.0, 0.0
        self._variance += (error**2 - self._variance) * max(0.03, 1 / (self._count - 1))
        return min(max(error / (math.sqrt(self._variance) or 1), -3), 3), abs(error / (self._rise or 1e-30))

    def expect(self, swing: float) -> None:
        """A change of radius moves the score about in proportion."""
        self._mean += self._rise * swing


class _Walker:
    """Holds a direction of length 1. Under L-infinity, the change is a soft sign of it."""

    def __init__(self, context: Context, change: Pixels) -> None:
        self._context, self._spotlight = context, Spotlight(context)
        self._direction = change / np.float32(norms.length(change, "l2") or 1)
        self._dither = noise.dither(context.rng, change.shape, context.grid)
        self._free = change.size if context.mask is None else int(context.mask.sum())
        self._window: Window = (slice(0), slice(0))
        self._probe, self._overlap = self._direction[self._window], 0.0
        self.share = 1.0
        """The last probe's length, as a share of the radius."""

    def point(self, radius: float, shrinking: float = 1.0) -> Pixels:
        if self._context.norm == "l2":
            point = self._direction * np.float32(radius * shrinking)
        else:
            point = self._direction * np.float32(SHARPNESS * math.sqrt(self._free))
            point.clip(-1, 1, out=point)
            point *= self._dither + np.float32(radius)
        point += self._context.source
        return point

    def probe(self, radius: float) -> Pixels:
        """Return the point, moved at right angles to the direction within one window."""
        context, rng = self._context, self._context.rng
        size = PROBE * radius * (1 if context.norm == "l2" else math.sqrt(self._free))
        side = max(SIDE * self._spotlight.side * rng.lognormal(0, 0.3), SMALLEST_SIDE)
        if context.grid:  # louder than the noise of rounding, and on so few values that each moves by about a level
            rounding = ROUNDING * context.grid * math.sqrt(self._free)
            size = max(size, context.grid, min(rounding, 4 * size))
            side = min(side, size / context.grid / math.sqrt(context.source.shape[-1]) * 1.5)
        self._window = self._spotlight.draw(side)
        here = self._direction[self._window]
        if side < max(context.source.shape[:2]) / 2 and rng.random() < SCALING_ODDS:
            probe = here * textures.bump(here.shape) * np.float32(1 if rng.random() < 0.5 else -1)
        else:
            probe = textures.smooth_noise(rng, here.shape, context.source.shape, textures.choose(rng, AXIS_ODDS))
        probe = probe if context.mask is None else probe * context.mask[self._window]
        probe *= np.float32(size / (norms.length(probe, "l2") or 1))
        overlap = float(np.vdot(probe, here)) if context.norm == "l2" else 0.0
        point = self.point(radius, 1 - overlap / radius)
        # What is left of the probe after clipping and rounding is what gets measured.
        part = replace(context, source=context.source[self._window], mask=None)
        before = part.snap(point[self._window])
        point[self._window] = after = part.snap(before + probe)
        self._probe = (after - before) / np.float32(norms.length(after - before, "l2") or 1)
        self.share = max(norms.length(after - before, "l2") / radius, 1e-9)
        self._overlap = float(np.vdot(self._probe, here)) if context.norm == "l2" else 0.0
        return point

    def turn(self, angle: float, radius: float) -> None:
        here = self._direction[self._window]
        here += np.float32(angle / max(1 - angle * self._overlap, 0.5)) * self._probe
        if self._context.norm == "l2":  # no length is wasted beyond black or white
            source = self._context.source[self._window]
            here.clip(-source / np.float32(radius), (1 - source) / np.float32(radius), out=here)
        self._direction /= np.float32(norms.length(self._direction, "l2") or 1)
