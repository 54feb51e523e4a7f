"""The two curves of a report's page, as coordinates for inline SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from misread import norms
from misread.evaluation.example import CHECKPOINTS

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
    """Each is an x, and a share from 0 to 1 that holds from there on."""

    @property
    def path(self) -> str:
        steps = (f"H{x / self.end * WIDTH:.1f}V{(1 - y) * HEIGHT:.1f}" for x, y in self.points)
        return f"M0 {(1 - self.points[0][1]) * HEIGHT:.1f}{''.join(steps)}H{WIDTH}"

    @property
    def ticks(self) -> list[tuple[float, str]]:
        power = 10 ** math.floor(math.log10(self.end / 5))
        step = next(power * factor for factor in (1, 2, 5, 10) if self.end / (power * factor) <= 5)
        return [(i * step / self.end * WIDTH, f"{i * step:,.10g}") for i in range(int(self.end / step + 1e-9) + 1)]


def accuracy_against_distance(report: "Report") -> Chart:
    tally, setup = report.tally, report.setup
    unit = 255 if setup.norm == "linf" else 1
    # A few far outliers would squeeze the curve against the axis.
    end = setup.eps or min(max(tally.distances, default=1), 2 * float(np.quantile(tally.distances or [1], 0.9))) * 1.03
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
    if setup.eps is None and reach and all(example.progress for example in fooled):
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
