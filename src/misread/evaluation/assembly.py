"""From an evaluation's findings to its report."""

from dataclasses import replace
from pathlib import Path

from misread.evaluation.dataset import Dataset
from misread.evaluation.examination import Finding
from misread.evaluation.example import Example, Setup
from misread.evaluation.image_store import ImageStore
from misread.evaluation.logbook import Logbook, needs_repeats
from misread.evaluation.report import Report
from misread.evaluation.rules import Rules
from misread.evaluation.verdict import MULTI_LABEL_NOTE
from misread.image import Image
from misread.text import excerpt


def assemble(
    setup: Setup, dataset: Dataset, chosen: list[int], rules: Rules, logbook: Logbook, out: Path | None
) -> Report:
    journal, store = logbook.journal, ImageStore(out)
    rules = replace(rules, model_is_random=logbook.model_is_random)
    examples = []
    for index in chosen:
        item, finding = dataset.items[index], logbook.findings.get(index)
        if finding is None or needs_repeats(finding.example, rules):
            example = Example(item.name, "not_tried", queries=journal.count(index))
        else:
            example = finding.example
        if example.label is None and item.label is not None:
            example = replace(example, label=rules.names(item.labels))
        if example.status == "fooled" and (pixels := journal.pixels(index, "finding")) is not None:
            example = replace(example, file=store.write(item.name, Image.wrap(pixels)), store=store)
        examples.append(example)
    by_name = {dataset.items[index].name: dataset.items[index] for index in chosen}

    def source(name: str) -> Image:
        return Image.wrap(rules.space(by_name[name].load()).source)

    report = Report(setup, examples, [*dataset.notes, *_doubts(list(logbook.findings.values()), rules)], source)
    if out:
        report.write(out)
    return report


def _doubts(findings: list[Finding], rules: Rules) -> list[str]:
    measured, doubts = [finding for finding in findings if finding.example.is_measured], []
    seen = {str(label).casefold() for f in measured for label in (f.example.predicted, f.example.fooled_as)}
    seen |= {str(f.example.label).casefold() for f in measured if f.label_listed}
    if unseen := sorted({str(f.example.label) for f in measured if str(f.example.label).casefold() not in seen}):
        doubts.append(
            f"No reply contained {len(unseen):,} of the labels: {excerpt(', '.join(unseen))}. Their images count as "
            "already wrong. Check the spelling; if the labels are indices, give the model's classes."
        )
    if rules.criterion.is_default and 2 * sum(f.looks_multi_label for f in measured) > len(measured):
        doubts.append(MULTI_LABEL_NOTE)
    return doubts
