"""HopSkipJump (Chen, Jordan and Wainwright, 2020, arXiv:1904.02144): needs only yes or no.

Departures from the paper:
- Probes are random signs, which are cheap to draw and lie on the grid. Each value moves by `theta`, or by less as
  the image nears its source, but by no less than a level.
- The first estimate takes 40 probes, not 100, so that a few hundred queries make several steps.
- L1 is added: its boundary search projects by soft thresholding. A sparse change needs the very largest parts of the
  gradient, so its estimates are pooled over iterations.
- The start is the weakest of a series of growing changes that succeeds, not uniform noise.
"""

import itertools
import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from misread import norms
from misread.airt.search.steps import Holds, bisect, estimate_gradient, succeeded, widen
from misread.image import ImageLike, Pixels
from misread.norms import Eps, Norm
from misread.optimization import Context, Replies, Search, Steps
from misread.settings import Count, Positive, checked

START_QUERIES = 1000
MOST_PROBES = 1000
MOST_HALVINGS = 10


@checked
def hop_skip_jump_search(
    source: ImageLike | None = None,
    *,
    adversarial_objective: str | None = None,
    theta: Positive = 0.01,
    num_samples: Count = 40,
    start: ImageLike | None = None,
    norm: Norm | None = None,
    eps: Eps | None = None,
    max_iterations: Count | None = None,
) -> Search:
    """Walk along the decision boundary toward the source.

    `adversarial_objective` names the objective that is above 0 for a success. For a targeted attack, give an image
    of the target class as `start`.
    """

    def steps(context: Context) -> Steps[None]:
        point = yield from widen(context, context.source, START_QUERIES)
        if point is not None:
            iterations = itertools.islice(itertools.count(1), max_iterations)
            yield from walk_boundary(context, point, iterations, theta=theta, num_samples=num_samples)

    parameters = {"theta": theta, "num_samples": num_samples}
    return Search(steps, "hop_skip_jump", parameters, source, norm, eps, start, adversarial_objective, True)


def walk_boundary(
    context: Context,
    point: Pixels,
    iterations: Iterable[int],
    holds: Holds = succeeded,
    *,
    theta: float = 0.01,
    num_samples: int = 40,
) -> Steps[Pixels]:
    """Algorithm 2 of the paper, from a point that holds. Returns the last point on the boundary."""
    point = yield from _to_boundary(context, point, theta, holds)
    pooled = np.zeros_like(point)
    for t in iterations:
        change = context.change(point)
        probes = min(math.ceil(num_samples * math.sqrt(t)), max(MOST_PROBES, num_samples))
        size = _probe_size(context, change, theta)
        normal, _ = yield from estimate_gradient(context, point, size, probes, lambda replies: _votes(replies, holds))
        if context.norm == "linf":
            step = np.sign(normal) * np.float32(norms.length(change, "linf") / math.sqrt(t))
        elif context.norm == "l2":
            step = normal * np.float32(norms.length(change, "l2") / math.sqrt(t))
        else:
            pooled = np.float32(0.9) * pooled + normal
            step = pooled * np.float32(norms.length(change, "linf") / (norms.length(pooled, "linf") or 1))
        for _ in range(MOST_HALVINGS):
            if holds((yield (point + step)[None]))[0]:
                point = yield from _to_boundary(context, point + step, theta, holds)
                break
            step /= 2
    return point


def _to_boundary(context: Context, point: Pixels, theta: float, holds: Holds) -> Steps[Pixels]:
    """Come near enough that the next probes fall on both sides."""
    change = context.change(point)
    probes_away = norms.length(change, "l2") / (_probe_size(context, change, theta) or 1)
    return (yield from bisect(context, point, max(math.ceil(math.log2(1 + 2 * probes_away)), 7), holds))


def _probe_size(context: Context, change: Pixels, theta: float) -> float:
    per_value = norms.length(change, "l2") / math.sqrt(change.size)
    return max(min(theta, per_value / 2), context.grid, 1e-6)


def _votes(replies: Replies, holds: Holds) -> NDArray[np.float64]:
    """The paper's yes or no, plus what the further objectives add to the score, on the same scale."""
    votes = holds(replies).astype(np.float64)
    votes += (replies.score - replies.goal) * (votes.std() / (replies.goal.std() or math.inf))
    return votes
