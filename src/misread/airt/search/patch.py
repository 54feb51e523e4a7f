"""Textured patches: the default search, for labels, top-k replies and scores.

It finds the texture that fools the model at the lowest strength, then edits one window at a time, and keeps an
edit if the score rises or, given only labels, if it fools at a slightly lower strength. Large local edits use a
network's nonlinear response, which small probes cannot. The windows follow Square Attack (Andriushchenko et al.,
2020), and the acceptance by labels follows Sign Flip (Chen et al., 2020).

Once its queries are enough to measure a fair part of the gradient, as on small images, it hands over to `drift`.
On the very smallest, where each value can have a query of its own, it tries that first. Under L1 it is HopSkipJump.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from misread.airt.search.canvases import TINY, Canvas, L2Canvas, LinfCanvas
from misread.airt.search.drift import drift
from misread.airt.search.guide import Guide, load_surrogates
from misread.airt.search.hop_skip_jump import START_QUERIES, walk_boundary
from misread.airt.search.simba import simba_search
from misread.airt.search.sparse import L0Canvas
from misread.airt.search.steps import widen
from misread.airt.search.ties import Ties
from misread.image import ImageLike, Pixels
from misread.norms import Eps, Norm
from misread.optimization import Context, Replies, Search, Steps
from misread.settings import Natural, checked

TEXTURES = 36
GROWTH, BARGAIN = 1.15, 0.85
DESCENT = {"l2": (0.014, 0.65), "linf": (0.02, 0.0), "l0": (0.02, 0.3)}
"""With labels: how much lower an edit of typical size must fool, and the power of the age by which that falls."""
RELIEF = 0.0025
FOLLOW_UP, SCORE_CUT, PRICE = 1.0, 0.04, 1.2
VALUES_FOR_EACH_QUERY, FEWEST_QUERIES = 20, 40
RESTART_AFTER = 5
"""Under a bound, the queries for each value after which a search that has scores starts afresh."""

_CANVASES: dict[str, Callable[[Context], Canvas]] = {"l2": L2Canvas, "linf": LinfCanvas, "l0": L0Canvas}


@checked
def patch_search(
    source: ImageLike | None = None,
    *,
    adversarial_objective: str | None = None,
    start: ImageLike | None = None,
    surrogates: Sequence[Any] = (),
    surrogate_target: Natural | None = None,
    norm: Norm | None = None,
    eps: Eps | None = None,
) -> Search:
    """Search by textured patches, using scores while they move, and yes or no when they do not.

    `start` is an image of the target class. `surrogates` are torch modules, or their names, whose gradients guide
    the edits: away from their own answer, or toward the class `surrogate_target`, or toward their answer for `start`.
    """
    models = load_surrogates(surrogates)

    def steps(context: Context) -> Steps[None]:
        if context.norm != "l1":
            guide = Guide(context, models, surrogate_target) if models else None
            for attempt in itertools.count():
                if not (yield from _Patches(context, guide).run(is_first=not attempt)):
                    break
        elif (point := (yield from widen(context, context.source, START_QUERIES))) is not None:
            yield from walk_boundary(context, point, itertools.count(1))

    parameters = {"surrogates": [model.name for model in models], "surrogate_target": surrogate_target}
    return Search(steps, "patch", parameters, source, norm, eps, start, adversarial_objective)


class _Patches:
    def __init__(self, context: Context, guide: Guide | None) -> None:
        self._context, self._guide, self._ties = context, guide, Ties()
        self._canvas = _CANVASES[context.norm](context)
        self._strength, self._now, self._age = self._canvas.usual, context.clean, 0
        self._handover = max(context.source.size // VALUES_FOR_EACH_QUERY, FEWEST_QUERIES)
        self._unit = {"l2": 0.0, "linf": context.grid, "l0": 1.0}[context.norm]
        """Distances are whole multiples of this."""
        self._bound = None if context.eps is None else self._floor(context.eps)
        self._weakest = max(self._unit, context.grid, 1e-6)
        self._trim = 1.0
        """Makes up for what clipping takes from an L2 distance, and rounding adds."""
        self._closest = math.inf
        self._has_clean_score = not context.starts
        """A target class is seldom listed for the source, and then the clean score is no measure."""

    def run(self, is_first: bool) -> Steps[bool]:
        """Returns whether another attempt may do better: this one reached a peak, but another class may be nearer."""
        context, steps = self._context, None
        if (yield from self._open_at_bound()):
            steps = max(RESTART_AFTER * context.source.size, 100)
            if is_first and context.norm == "l2" and context.source.size <= TINY:
                yield from simba_search(max_iterations=3 * context.source.size)(context)
        elif not (yield from self._open_on_boundary()):
            return False
        if context.norm == "linf" and context.source.size <= TINY and not self._ties.say_little:
            self._handover, steps = steps or context.budget, steps and 0
        while True:
            yield from self._by_scores()
            yield from self._by_labels()
            if self._closest <= self._weakest:
                return False
            change = context.change(self._canvas.render(self._strength))
            if (yield from drift(context, change, self._age, self._closest, steps)):
                return True
            self._handover *= 2

    @property
    def _goes_on(self) -> bool:
        return self._closest > self._weakest and (self._age < self._handover or self._context.norm == "l0")

    def _floor(self, strength: float) -> float:
        return math.floor(strength / self._unit + 1e-6) * self._unit if self._unit else strength

    def _ask(self, strength: float) -> Steps[Replies]:
        is_trimmed = self._context.norm == "l2" and strength == self._bound
        replies = yield self._canvas.render(strength * self._trim if is_trimmed else strength)[None]
        self._age += 1
        if not self._has_dropped_out(replies):
            self._ties.note(replies.goal[0])
        if replies.success[0]:
            self._closest = min(self._closest, replies.distance[0])
        if is_trimmed:
            ratio = 0.997 * strength / max(replies.distance[0], strength / 2)
            self._trim = min(self._trim * ratio ** (0.5 if ratio < 0.997 else 0.1), 4.0)
        return replies

    def _has_dropped_out(self, replies: Replies) -> bool:
        """Whether the label that matters has left the top k. That says nothing of the scores while it is listed."""
        return bool(replies.goal[0] == self._context.clean.goal[0] < self._now.goal[0] and not replies.success[0])

    def _settle(self, paid: bool, replies: Replies, strength: float, gain: float = 0.0) -> None:
        if paid:
            self._now, self._strength = replies, strength
            self._canvas.keep(gain)
        else:
            self._canvas.undo(gain)

    def _openings(self) -> list[Pixels | None]:
        """None stands for a fresh texture."""
        context, guided = self._context, self._guide.openings() if self._guide else []
        count = min(TEXTURES // (3 if guided else 1), math.isqrt(context.source.size), context.budget // 4)
        return [*guided, *[None] * max(count, 1)]

    def _open_at_bound(self) -> Steps[bool]:
        """Keep the best of some textures at `eps`. Returns False without one, or if the score is flat there."""
        if self._bound is None:
            return False
        for number, pattern in enumerate(self._openings()):
            self._canvas.fill(pattern)
            replies = yield from self._ask(self._bound)
            self._settle(number == 0 or replies.score[0] > self._now.score[0], replies, self._bound)
            if self._ties.say_little:
                return False
        return True

    def _open_on_boundary(self) -> Steps[bool]:
        """Find a pattern that succeeds, then any that does at a lower strength. Returns False if all is flat."""
        canvas, openings = self._canvas, [] if self._context.starts else self._openings()
        self._strength = max(canvas.usual, self._bound or 0)
        for pattern in itertools.chain(openings, itertools.repeat(None)) if openings else ():
            canvas.fill(pattern)
            self._now = yield from self._ask(self._strength)
            if self._now.success[0] or self._strength >= canvas.strongest:
                break
            self._strength = min(self._strength * GROWTH, canvas.strongest)
        if not self._now.success[0]:
            return (yield from self._open_from_afar())
        canvas.keep()
        yield from self._bargain()
        for pattern in openings:
            canvas.fill(pattern)
            self._settle((yield from self._bargain()), self._now, self._strength)
        return True

    def _bargain(self) -> Steps[bool]:
        """Lower the strength for as long as the pattern succeeds, and return whether it did at all."""
        before = self._strength
        while (
            self._strength > self._weakest and (replies := (yield from self._ask(BARGAIN * self._strength))).success[0]
        ):
            self._now, self._strength = replies, BARGAIN * self._strength
        return self._strength < before

    def _open_from_afar(self) -> Steps[bool]:
        """No texture succeeds, as for most targets. Take a start if there is one, or else climb from the source."""
        context, has_scores = self._context, self._age > 0 and not self._ties.say_little
        point = None if has_scores else (yield from widen(context, context.source, START_QUERIES))
        if point is None:
            self._strength = min(2 * self._canvas.usual, self._canvas.strongest)
            if has_scores:
                self._now = yield from self._ask(self._strength)
            return has_scores
        self._canvas.fill(context.change(point))
        self._strength, self._ties = context.distance(context.snap(point)), Ties()
        yield from self._bargain()
        return True

    def _edit(self) -> tuple[float, bool]:
        """Make an edit, and return its size and whether a surrogate guided it."""
        guidance = self._guide.advise(self._now.pixels[0]) if self._guide else None
        return self._canvas.edit(self._age, guidance), guidance is not None

    def _by_scores(self) -> Steps[None]:
        typical, extended, size, guided = 0.0, False, 1.0, False
        while self._goes_on and not self._ties.say_little:
            if not extended:
                yield from self._adjust_strength()
                size, guided = self._edit()
            replies = yield from self._ask(self._strength)
            gain = self._gain(replies)
            self._settle(gain > 0, replies, self._strength, gain)
            if self._guide and not extended:
                self._guide.note(guided, max(gain, 0) / (typical or math.inf))
            # An edit with a large effect is worth another query: further if it gained, backward if it lost.
            typical += (abs(gain) / size - typical) * (0.03 if typical else 1)
            extended = abs(gain) / size > FOLLOW_UP * typical and self._canvas.extend(1 if gain > 0 else -0.7)

    def _gain(self, replies: Replies) -> float:
        """Rounding makes an L2 edit a little longer or shorter, and what it gains by that is not its own."""
        if self._has_dropped_out(replies):
            return 0.0
        gain, rise = replies.score[0] - self._now.score[0], self._now.goal[0] - self._context.clean.goal[0]
        if self._context.norm == "l2" and self._has_clean_score and self._now.distance[0]:
            gain -= PRICE * max(rise, 0) * (replies.distance[0] / self._now.distance[0] - 1)
        return float(gain)

    def _adjust_strength(self) -> Steps[None]:
        """Lower the strength past each success. With no bound and no success yet, raise it now and then."""
        cut = SCORE_CUT
        while self._now.success[0] and self._strength > (self._bound or self._weakest) and cut > SCORE_CUT / 4:
            lower = max(self._floor(self._strength * (1 - cut)), self._bound or self._weakest)
            replies = yield from self._ask(lower)
            if self._has_dropped_out(replies):
                cut /= 4
            else:
                self._now, self._strength, cut = replies, lower, min(2 * cut, 0.3)
        if self._bound is None and self._closest == math.inf and self._age % 25 == 0:
            self._strength = min(self._strength * GROWTH, self._canvas.strongest)
            self._now = yield from self._ask(self._strength)

    def _by_labels(self) -> Steps[None]:
        while self._goes_on and not self._now.success[0]:
            if self._strength >= self._canvas.strongest and not (yield from self._open_on_boundary()):
                return
            self._strength = min(self._strength * 1.05, self._canvas.strongest)
            self._now = yield from self._ask(self._strength)
        descent, fading = DESCENT[self._context.norm]
        while self._goes_on:
            (size, guided), pace = self._edit(), (max(self._age, 30) / 100) ** -fading
            lower = self._strength * (1 - min(descent * pace * size, 0.3))
            replies = yield from self._ask(lower)
            self._settle(paid := bool(replies.success[0]), replies, lower, 1.0 if paid else -0.5)
            if not paid:
                self._strength = min(self._strength * (1 + RELIEF * pace), self._canvas.strongest)
            if self._guide:
                self._guide.note(guided, paid * size)
