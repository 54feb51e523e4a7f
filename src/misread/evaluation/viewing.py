"""How often an image still does its job after zoom, rotation, resizing or JPEG."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from misread.airt.target import as_target
from misread.classes import Label
from misread.image import Image, ImageLike, Pixels
from misread.operations import Warp, show
from misread.optimization import Target
from misread.optimization.dispatch import Dispatcher, Request
from misread.optimization.interrupt import run_sync
from misread.optimization.search import BATCH_BYTES
from misread.scorers import Scorer, ScorerLike, confidence
from misread.settings import Count, Natural, checked
from misread.transforms import Transform, Transforms

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Survival:
    held: int
    views: int

    @property
    def rate(self) -> float:
        return self.held / self.views


@checked
def survival(
    target: Any, image: ImageLike, transforms: Transforms, success: ScorerLike, *, views: Count = 100, seed: Natural = 0
) -> Survival:
    """Return on how many fresh views of an image `success`, such as `label_is("cat")`, holds. Each is a query."""
    scorer = Scorer.of(success)
    shown = fresh_views(Transform.of(transforms), Image(image).pixels, views, np.random.default_rng([seed, 1]))
    return Survival(sum(scorer(reply) > 0 for reply in run_sync(_ask, target=as_target(target), images=shown)), views)


def plot_survival(target: Any, image: ImageLike, labels: Iterable[Label]) -> "Figure":
    """Return a figure of each label's probability against zoom and against rotation. It takes 54 queries."""
    from matplotlib.figure import Figure

    pixels, model, shown = Image(image).pixels, as_target(target), list(labels)
    figure = Figure((8, 2.8), layout="constrained")
    sweeps = [("Zoom", np.linspace(0.8, 1.5, 29), zoomed), ("Rotation, degrees", np.linspace(-30, 30, 25), turned)]
    for axes, (name, places, sweep) in zip(figure.subplots(1, 2, sharey=True), sweeps, strict=True):
        replies = run_sync(_ask, target=model, images=sweep(pixels, places))
        for label in shown:
            axes.plot(places, [confidence(label)(reply) for reply in replies], label=str(label).replace("$", r"\$"))
        axes.set(xlabel=name, ylim=(-0.02, 1.02))
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("Probability")
    figure.axes[1].legend()
    return figure


def fresh_views(transform: Transform, pixels: Pixels, count: int, rng: np.random.Generator) -> Iterator[Pixels]:
    return (show(transform.draw(rng, (pixels.shape[0], pixels.shape[1])), pixels) for _ in range(count))


def zoomed(pixels: Pixels, scales: Iterable[float]) -> Iterator[Pixels]:
    return (show([Warp(scale, 0, 0, 0, (pixels.shape[0], pixels.shape[1]))], pixels) for scale in scales)


def turned(pixels: Pixels, angles: Iterable[float]) -> Iterator[Pixels]:
    return (show([Warp(1, degrees, 0, 0, (pixels.shape[0], pixels.shape[1]))], pixels) for degrees in angles)


def in_batches(images: Iterator[Pixels]) -> Iterator[list[Pixels]]:
    for first in images:
        yield [first, *itertools.islice(images, BATCH_BYTES // first.nbytes)]


async def _ask(target: Target, images: Iterator[Pixels]) -> list[Any]:
    replies: list[Any] = []
    async with Dispatcher.open(target) as dispatcher:
        for batch in in_batches(images):
            outputs: list[Any] = [None] * len(batch)
            await dispatcher.send(Request(batch, outputs.__setitem__))
            replies += outputs
    return replies
