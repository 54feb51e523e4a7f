"""The curves of a report's page, as coordinates for inline SVG."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from misread import norms
from misread.evaluation.example import CHECKPOINTS, DEGREES, ZOOMS

if TYPE_CHECKING:
    from misread.evaluation.report import Report

WIDTH, HEIGHT = 360, 190
_SAMPLES = 240


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    x_label: str
    end: float
    points: Sequence[tuple[float, float]]
    """Each is an x, and a share from 0 to 1."""

    start: float = 0.0
    is_stepped: bool = True
    """Whether each share holds until the next point, or a straight line joins the two."""

    @property
    def path(self) -> str:
        places = [(self._across(x), (1 - y) * HEIGHT) for x, y in self.points]
        moves = (f"H{x:.1f}V{y:.1f}" if self.is_stepped else f"L{x:.1f} {y:.1f}" for x, y in places)
        return f"M0 {places[0][1]:.1f}{''.join(moves)}H{WIDTH}"

    @property
    def ticks(self) -> list[tuple[float, str]]:
        span = self.end - self.start
        power = 10 ** math.floor(math.log10(span / 5))
        step = next(power * factor for factor in (1, 2, 5, 10) if span / (power * factor) <= 5)
        multiples = range(math.ceil(self.start / step - 1e-9), math.floor(self.end / step + 1e-9) + 1)
        return [(self._across(i * step), f"{i * step:,.10g}") for i in multiples]

    def _across(self, x: float) -> float:
        return (x - self.start) / (self.end - self.start) * WIDTH


def of(report: "Report") -> list[Chart]:
    if not report.tally.measured:
        return []
    by_queries = [] if report.setup.gradients else [success_against_queries(report)]
    return [accuracy_against_distance(report), *by_queries, *probability_against_pose(report)]


def accuracy_against_distance(report: "Report") -> Chart:
    tally, setup = report.tally, report.setup
    unit = 255 if setup.norm == "linf" else 1
    # A few far outliers would squeeze the curve against the axis.
    end = setup.eps or min(max(tally.distances, default=1), 2 * float(np.quantile(tally.distances or [1], 0.9))) * 1.03
    end = max(end, 1e-9)  # a model that is random, or shown views, can be fooled at no distance
    places = np.linspace(0, end, _SAMPLES + 1)
    fooled = np.searchsorted(tally.distances, places + 1e-9)
    return Chart(
        f"{report.measure.capitalize()} against distance",
        "An upper bound at every distance." + " Each search stopped at its first success." * (setup.eps is not None),
        f"{norms.NAMES[setup.norm]} distance{', in grey levels' * (unit > 1)}",
        end * unit,
        list(zip(places * unit, (tally.correct - fooled) / tally.measured, strict=True)),
    )


def success_against_queries(report: "Report") -> Chart:
    tally, setup = report.tally, report.setup
    fooled = [example for example in report.examples if example.status == "fooled"]
    reach = setup.eps or tally.median_distance
    if setup.eps is None and reach and all(len(example.progress) == CHECKPOINTS for example in fooled):
        places = np.linspace(0, setup.max_queries, CHECKPOINTS + 1)
        counts = [0, *(sum((e.progress[i] or math.inf) <= reach for e in fooled) for i in range(CHECKPOINTS))]
    else:
        places = np.linspace(0, setup.max_queries, _SAMPLES + 1)
        counts = np.searchsorted(sorted(example.found_at or 0 for example in fooled), places, side="right").tolist()
    within = f" within {norms.describe(reach, setup.norm)}" if reach else ""
    return Chart(
        "Success against queries",
        f"Of the images that the model got right, the share fooled{within}.",
        "Queries for each image",
        setup.max_queries,
        [(place, count / (tally.correct or 1)) for place, count in zip(places, counts, strict=True)],
    )


def probability_against_pose(report: "Report") -> Iterator[Chart]:
    for name, unit, places, rows in (
        ("zoom", "Zoom", ZOOMS, [example.by_zoom for example in report.examples]),
        ("rotation", "Degrees", DEGREES, [example.by_rotation for example in report.examples]),
    ):
        if rows := [row for row in rows if len(row) == len(places)]:
            caption = "Of each success's wrong answer, on average."
            points = list(zip(places, np.mean(rows, axis=0), strict=True))
            yield Chart(f"Probability against {name}", caption, unit, places[-1], points, places[0], is_stepped=False)
