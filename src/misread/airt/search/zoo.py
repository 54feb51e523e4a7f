"""ZOO (Chen et al., 2017, arXiv:1708.03999): finite differences on a batch of coordinates, then Adam on those.

A coordinate is one channel of one cell. The cells start 32 to a side, and are halved as the search goes on.
Coordinates are drawn more often where the change is already large.

Departures from the paper, besides those of `climb`:
- Cells are sharp blocks, not bilinear, and are halved after eight visits to each, not at fixed iterations.
- On a grid, `epsilon` is at least one level.
- A bound takes the place of the distance term in the loss. Against an L2 or L1 bound, Adam's second moment is
  pooled over coordinates: kept apart, it would push weak and strong ones equally far.
- The step shrinks when few steps gain.
"""

import numpy as np
from numpy.typing import NDArray

from misread.airt.search import noise
from misread.airt.search.climb import Pace, Position, climb, visit
from misread.image import ImageLike, Pixels
from misread.norms import Eps, Norm
from misread.optimization import Context, Search, Steps
from misread.settings import Count, Positive, checked

FIRST_CELLS = 32
VISITS_BEFORE_HALVING = 8
BETA1, BETA2 = 0.9, 0.999


@checked
def zoo_search(
    source: ImageLike | None = None,
    *,
    epsilon: Positive = 0.01,
    num_samples: Count = 128,
    learning_rate: Positive = 0.01,
    adversarial_objective: str | None = None,
    norm: Norm | None = None,
    eps: Eps | None = None,
    max_iterations: Count | None = None,
) -> Search:
    """Climb the score by coordinates. An iteration takes `num_samples` pairs of queries, and one more.

    `epsilon` is the size of a finite difference; `eps` is the bound on the result.
    """

    def steps(context: Context) -> Steps[None]:
        zoo = _Zoo(context, max(epsilon, context.grid), num_samples, learning_rate)
        return climb(context, zoo.iterate, max_iterations, 2 * num_samples + 1)

    parameters = {"epsilon": epsilon, "num_samples": num_samples, "learning_rate": learning_rate}
    return Search(steps, "zoo", parameters, source, norm, eps, None, adversarial_objective)


class _Zoo:
    def __init__(self, context: Context, epsilon: float, num_samples: int, learning_rate: float) -> None:
        self._context, self._epsilon, self._num_samples = context, epsilon, num_samples
        self._pace = Pace(learning_rate, learning_rate / 16)
        self._divide(FIRST_CELLS)

    def _divide(self, cells: int) -> None:
        height, width, channels = self._context.source.shape
        self._cells, self._shape = cells, (min(cells, height), min(cells, width), channels)
        self._rows, self._columns = noise.edges(height, self._shape[0]), noise.edges(width, self._shape[1])
        mask = self._context.mask
        self._free = np.ones(self._shape, bool) if mask is None else self._largest_in_cells(mask)
        self._mean, self._square, self._visits = np.zeros((3, self._free.size))

    def iterate(self, position: Position, radius: float | None) -> Steps[Position]:
        context = self._context
        if self._visits.sum() >= VISITS_BEFORE_HALVING * self._free.sum() and self._cells < max(context.source.shape):
            self._divide(2 * self._cells)
        chosen = self._choose(position.pixels)
        slopes = yield from self._differences(context.snap(position.pixels), chosen)
        step = np.zeros(self._shape, np.float32)
        step.flat[chosen] = self._pace.size * self._adam(chosen, slopes, radius is not None and context.norm != "linf")
        moved = yield from visit(context.project(position.pixels + noise.enlarge(step, context.source.shape), radius))
        self._pace.adapt(moved.score >= position.score)
        return moved

    def _choose(self, pixels: Pixels) -> NDArray[np.int64]:
        """Importance sampling: half the weight is even, and half follows the largest change near each cell."""
        change = self._largest_in_cells(np.abs(pixels - self._context.source))
        starts = [np.arange(0, cells, 4) for cells in self._shape[:2]]
        pooled = np.maximum.reduceat(np.maximum.reduceat(change, starts[0], 0), starts[1], 1)
        near = pooled.repeat(4, 0).repeat(4, 1)[: self._shape[0], : self._shape[1]].astype(np.float64)
        weights = ((1 + near / (near.mean() or 1)) * self._free).ravel()
        count = min(self._num_samples, int(np.count_nonzero(weights)))
        return np.asarray(self._context.rng.choice(weights.size, count, replace=False, p=weights / weights.sum()))

    def _largest_in_cells(self, values: NDArray[np.generic]) -> np.ndarray:
        bands = np.stack([band.max(axis=0) for band in np.split(values, self._rows[1:-1])])
        return np.maximum.reduceat(bands, self._columns[:-1], axis=1)

    def _differences(self, centre: Pixels, chosen: NDArray[np.int64]) -> Steps[NDArray[np.float64]]:
        cells = list(zip(*np.unravel_index(chosen, self._shape), strict=True))
        slopes, pairs = [], self._context.batch_size // 2
        for done in range(0, len(cells), pairs):
            batch = cells[done : done + pairs]
            probes = centre[None].repeat(2 * len(batch), axis=0)
            for i, (row, column, channel) in enumerate(batch):
                block = slice(*self._rows[row : row + 2]), slice(*self._columns[column : column + 2]), channel
                probes[2 * i][block] += self._epsilon
                probes[2 * i + 1][block] -= self._epsilon
            replies = yield probes
            slopes.append(replies.score[::2] - replies.score[1::2])
        return np.concatenate(slopes)

    def _adam(self, chosen: NDArray[np.int64], slopes: NDArray[np.float64], pooled: bool) -> NDArray[np.float64]:
        """Algorithm 2 of the paper. It has no epsilon here, because a confidence can be smaller than any."""
        self._visits[chosen] += 1
        self._mean[chosen] = BETA1 * self._mean[chosen] + (1 - BETA1) * slopes
        self._square[chosen] = BETA2 * self._square[chosen] + (1 - BETA2) * slopes**2
        mean = self._mean[chosen] / (1 - BETA1 ** self._visits[chosen])
        square = self._square[chosen] / (1 - BETA2 ** self._visits[chosen])
        spread = np.sqrt(square.mean() if pooled else square)
        step: NDArray[np.float64] = np.divide(mean, spread, out=np.zeros_like(mean), where=spread > 0)
        return step
