"""NES (Ilyas et al., 2018, arXiv:1804.08598): estimate the gradient from mirrored probes, then step along it.

Departures from the paper, besides those of `climb`:
- Probes are random signs times `sigma`, not Gaussian, and on a grid at least one level.
- Under L-infinity the step is the gradient's sign, as in the paper. Under other norms it is the gradient itself,
  scaled so that `learning_rate` is its root mean square.
- The step shrinks when few steps gain, and is at most a quarter of the bound.
"""

import math

import numpy as np

from misread import norms
from misread.airt.search.climb import Pace, Position, climb, visit
from misread.airt.search.steps import estimate_gradient
from misread.image import ImageLike
from misread.norms import Eps, Norm
from misread.optimization import Context, Search, Steps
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
    """Climb the score by gradient estimates. An iteration takes `num_samples` pairs of queries, and one more."""

    def steps(context: Context) -> Steps[None]:
        pace = Pace(1, 1 / 32)

        def iterate(position: Position, radius: float | None) -> Steps[Position]:
            gradient = yield from estimate_gradient(
                context, position.pixels, sigma, 2 * num_samples, lambda replies: replies.score, mirrored=True
            )
            step = np.sign(gradient) if context.norm == "linf" else gradient * np.float32(math.sqrt(gradient.size))
            size = learning_rate
            if radius is not None and context.norm != "l0" and step.any():
                size = min(size, radius / 4 / norms.length(step, "linf" if context.norm == "linf" else "l2"))
            moved = yield from visit(context.project(position.pixels + np.float32(size * pace.size) * step, radius))
            pace.adapt(moved.score >= position.score)
            return moved

        return climb(context, iterate, max_iterations, 2 * num_samples + 1)

    parameters = {"sigma": sigma, "num_samples": num_samples, "learning_rate": learning_rate}
    return Search(steps, "nes", parameters, source, norm, eps, None, adversarial_objective)
