"""NES (Ilyas et al., 2018, arXiv:1804.08598): estimate the gradient from mirrored probes, then step along it.

Departures from the paper, besides those of `climb`:
- Probes are random signs times `sigma`, not Gaussian, and on a grid at least one level.
- Under L-infinity the step is the gradient's sign, as in the paper. Under other norms it is the gradient itself,
  scaled so that `learning_rate` is its root mean square.
- The step shrinks when few steps gain, and is at most a quarter of the bound.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from misread import norms
from misread.airt.search.climb import Pace, Position, climb, visit
from misread.airt.search.steps import estimate_gradient
from misread.image import ImageLike, Pixels
from misread.norms import Eps, Norm
from misread.optimization import Context, Replies, Search, Steps
from misread.settings import Count, Positive, checked


@checked
def nes_search(
    source: ImageLike | None = None,
    *,
    sigma: Positive = 0.001,
    num_samples: Count = 25,
    learning_rate: Positive = 0.01,
    adversarial_objective: str | None = None,
    norm: Norm | None = None,
    eps: Eps | None = None,
    max_iterations: Count | None = None,
) -> Search:
    """Climb the score by gradient estimates. An iteration takes `num_samples` pairs of queries, or one more."""

    def steps(context: Context) -> Steps[None]:
        nes = _Nes(context, sigma, num_samples, learning_rate, max_iterations)
        return climb(context, nes.iterate, max_iterations, 2 * num_samples + 1)

    parameters = {"sigma": sigma, "num_samples": num_samples, "learning_rate": learning_rate}
    return Search(steps, "nes", parameters, source, norm, eps, None, adversarial_objective)


@dataclass
class _Nes:
    """Each step's own query rides with the next probes. Alone, it would leave a slow endpoint idle for a round trip."""

    context: Context
    sigma: float
    num_samples: int
    learning_rate: float
    max_iterations: int | None
    pace: Pace = field(default_factory=lambda: Pace(1, 1 / 32))
    returned: Position | None = None
    ahead: Pixels | None = None
    steps: int = 0
    is_near: bool = False

    def _scores(self, replies: Replies) -> NDArray[np.float64]:
        self.is_near |= bool(replies.success.any())
        return replies.score

    def iterate(self, position: Position, radius: float | None) -> Steps[Position]:
        context, rider = self.context, self.ahead if position is self.returned else None
        point = position.pixels if rider is None else rider
        # With no bound and no success near, the probes show the way, and the step itself is seldom worth asking.
        self.steps += 1
        ask_centre = rider is not None and (radius is not None or self.is_near or self.steps % 4 == 0)
        gradient, replies = yield from estimate_gradient(
            context, point, self.sigma, 2 * self.num_samples, self._scores, mirrored=True, ask_centre=ask_centre
        )
        if replies:
            self.pace.adapt(replies.score[0] >= position.score)
            position = Position.at(point, replies)
        step = np.sign(gradient) if context.norm == "linf" else gradient * np.float32(math.sqrt(gradient.size))
        size = self.learning_rate
        if radius is not None and context.norm != "l0" and step.any():
            size = min(size, radius / 4 / norms.length(step, "linf" if context.norm == "linf" else "l2"))
        self.returned, self.ahead = position, context.project(point + np.float32(size * self.pace.size) * step, radius)
        return (yield from visit(self.ahead)) if self.steps == self.max_iterations else position
