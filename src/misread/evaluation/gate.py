"""Whether a report passes a CI job's bar."""

from enum import IntEnum

from misread.evaluation.example import IN_TARGET_CLASS
from misread.evaluation.report import Report
from misread.text import excerpt


class Outcome(IntEnum):
    """The exit codes of `misread evaluate`."""

    PASSED = 0
    TOO_WEAK = 1
    COULD_NOT_MEASURE = 2


def gate(report: Report, fail_under: float, per_class: bool = False) -> tuple[Outcome, str]:
    """Judge the attacked accuracy of the whole set, or of each class."""
    if not (report.tally.measured and report.setup.finished):
        return Outcome.COULD_NOT_MEASURE, "Could not measure: the run gave no complete figure."
    groups = {f"the class {excerpt(name)}": tally for name, tally in report.classes.items()} if per_class else {}
    groups = groups or {"the whole set": report.tally}
    for name, tally in groups.items():
        if (accuracy := tally.attacked_accuracy or 0.0) < fail_under:
            return Outcome.TOO_WEAK, f"Too weak: {name} is at {accuracy:.1%}, under {fail_under:.1%}."
    answers = {example.predicted for example in report.examples if example.is_measured}
    if len(answers) == 1 and fail_under and any(not tally.correct for tally in report.classes.values()):
        return Outcome.TOO_WEAK, f"Too weak: the model answered {excerpt(min(answers, key=str))} for every image."
    for name, tally in groups.items():
        if tally.statuses["not_found"] / (tally.measured + tally.statuses["error"]) < fail_under:
            return Outcome.COULD_NOT_MEASURE, f"Could not measure: images with errors decide whether {name} passes."
    if per_class and (
        unmeasured := {e.label for e in report.examples if e.label and e.note != IN_TARGET_CLASS} - {*report.classes}
    ):
        return Outcome.COULD_NOT_MEASURE, f"Could not measure the classes {excerpt(sorted(unmeasured))}."
    return (
        Outcome.PASSED,
        f"Passed: no attack that was tried brought {'any class' if per_class else 'it'} under {fail_under:.1%}.",
    )
