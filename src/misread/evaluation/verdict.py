"""A report's conclusions, in words."""

import statistics
from typing import TYPE_CHECKING

from misread import norms
from misread.evaluation.example import FLAT, reserve
from misread.norms import Norm
from misread.text import excerpt

if TYPE_CHECKING:
    from misread.evaluation.report import Report

MULTI_LABEL_NOTE = (
    "The scores look multi-label: each is from 0 to 1, but they do not add up to 1. Only the top label was judged. "
    "To judge tags, give their thresholds with criteria.tags_changed or --threshold."
)


def headline(report: "Report") -> str:
    tally, setup = report.tally, report.setup
    if tally.attacked_accuracy is None:
        return "No image was measured."
    if setup.eps is not None:
        start = f"falls from {tally.clean_accuracy:.1%} to" if tally.distances else "under attack is"
        bound = norms.describe(setup.eps, setup.norm)
        return f"{report.measure.capitalize()} {start} at most {tally.attacked_accuracy:.1%} within {bound}."
    counts = f"{len(tally.distances):,} of {tally.correct:,} images that the model got right were fooled"
    median = tally.median_distance
    return f"{counts}." if median is None else f"{counts}, half of them within {norms.describe(median, setup.norm)}."


def findings(report: "Report") -> list[str]:
    tally, setup = report.tally, report.setup
    if tally.interval is None:
        return []
    lines = []
    if size := setup.eps or tally.median_distance:
        lines.append(f"That is {in_grey_levels(size, setup.norm, setup.shape)}.")
    lines.append(
        f"Clean {report.measure} is {tally.clean_accuracy:.1%}. Attacked {report.measure}"
        f"{'' if setup.eps else ', at any distance,'} is {tally.attacked_accuracy:.1%} "
        f"(95% confidence interval {tally.interval[0]:.1%} to {tally.interval[1]:.1%}, on {tally.measured:,} images). "
        "It is an upper bound: a stronger attack, or a larger budget, can only lower it."
    )
    lines.append(
        f"Fooled means {excerpt(setup.criterion)}." + " The attack used the model's gradients." * setup.gradients
    )
    if views := sum(example.views for example in report.examples):
        held = sum(example.views_held for example in report.examples)
        lines.append(f"The successes held on {held / views:.1%} of {views:,} fresh views of {setup.survival}.")
    if not setup.labelled:
        lines.append("There were no labels, so these figures are agreement with the model's own clean answers.")
    if len(classes := report.classes) > 1:
        name, worst = next(iter(classes.items()))
        median = (
            f", at a median of {norms.describe(worst.median_distance, setup.norm)}" if worst.median_distance else ""
        )
        lines.append(
            f"The worst class is {excerpt(name)}: {worst.statuses['not_found']:,} of {worst.measured:,} images held"
            f"{median if setup.eps is None else ''}."
        )
    return lines


def cautions(report: "Report") -> list[str]:
    statuses, lines = report.tally.statuses, []
    if not report.setup.finished:
        lines.append("The run ended early. Easy images finish first, so these figures lean low. Resume it.")
    if _still_rising(report):
        lines.append("Successes were still rising when the budget ended. Resume with more queries for each image.")
    if flat := sum(example.note == FLAT for example in report.examples):
        lines.append(
            f"The score was flat on {flat:,} of the images that held, so their searches had nothing to follow."
        )
    if repeated := [example for example in report.examples if example.shows_randomness]:
        held, asked = sum(e.repeats_held for e in repeated), sum(e.repeats for e in repeated)
        lines.append(
            "The model is random: it gave one image different answers. A success counts only if it held in 8 of 10 "
            f"repeats. The images that were asked again fooled it {held:,} of {asked:,} times."
        )
    if statuses["error"] or statuses["not_tried"]:
        lines.append(f"In neither figure: {statuses['error']:,} with an error, {statuses['not_tried']:,} not tried.")
    return [*lines, *report.notes]


def in_grey_levels(distance: float, norm: Norm, shape: tuple[int, ...] | None) -> str:
    if norm == "l0":
        return f"a change to {distance:,.0f} pixels, each by any number of grey levels"
    if norm == "linf":
        return f"a change of up to {int(distance * 255 + 1e-6) or distance * 255:.3g} of 255 grey levels in each value"
    if shape is None:
        return f"as much as a change of {distance * 255:,.0f} grey levels in one value"
    levels = 255 * distance / norms.length_of_ones(shape, norm)
    return f"as much as a change of {levels:.2g} of 255 grey levels in every value of a {shape[1]} x {shape[0]} image"


def _still_rising(report: "Report") -> bool:
    setup, fooled = report.setup, [example for example in report.examples if example.status == "fooled"]
    searching = setup.max_queries - reserve(setup.max_queries)
    if report.tally.statuses["not_found"] and any((e.found_at or 0) > 0.75 * searching for e in fooled):
        return True
    gains = [(e.progress[-3] or float("inf")) / e.distance for e in fooled if len(e.progress) > 2 and e.distance]
    return bool(gains) and statistics.median(gains) > 1.02
