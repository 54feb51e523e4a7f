"""An evaluation's findings in its journal, and their running tally."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from pydantic import TypeAdapter

from misread.checksums import fingerprint
from misread.errors import StorageError
from misread.evaluation.examination import Case, Finding
from misread.evaluation.example import Example
from misread.evaluation.rules import Rules
from misread.optimization.journal import Journal
from misread.text import excerpt

_EXAMPLE = TypeAdapter(Example)


@dataclass
class Logbook:
    journal: Journal

    def __post_init__(self) -> None:
        self.findings: dict[int, Finding] = {}
        """Without their pixels, which stay in the journal."""
        self.statuses = Counter[str]()
        self.queries = self.retries = 0

    def recall(self, case: Case, rules: Rules) -> Finding | None:
        """Return the journalled finding for a case, unless there is more to do under today's settings."""
        record: dict[str, Any] | None = self.journal.record(case.index, "finding")
        if record is None:
            return None
        if record["source"] != fingerprint(case.source.pixels):
            raise StorageError(f"Cannot resume {self.journal.path}, because the image {excerpt(case.name)} changed.")
        example = _EXAMPLE.validate_python(record["example"])
        can_improve = example.status == "not_found" or (example.status == "fooled" and rules.eps is None)
        if (can_improve and record["max_queries"] < rules.max_queries) or needs_repeats(example, rules):
            return None
        return Finding(example, None, record["label_listed"], record["looks_multi_label"])

    def keep(self, case: Case, rules: Rules, finding: Finding) -> None:
        record = {
            "example": _EXAMPLE.dump_python(finding.example),
            "source": fingerprint(case.source.pixels),
            "max_queries": rules.max_queries,
            "label_listed": finding.label_listed,
            "looks_multi_label": finding.looks_multi_label,
        }
        self.journal.keep(case.index, "finding", record, finding.pixels)

    def tally(self, index: int, finding: Finding) -> None:
        for sign, counted in ((-1, self.findings.get(index)), (1, finding)):
            if counted:
                self.statuses[counted.example.status] += sign
                self.queries += sign * counted.example.queries
                self.retries += sign * counted.example.retries
        self.findings[index] = replace(finding, pixels=None)

    @property
    def model_is_random(self) -> bool:
        return any(finding.example.shows_randomness for finding in self.findings.values())


def needs_repeats(example: Example, rules: Rules) -> bool:
    return rules.model_is_random and example.status == "fooled" and example.repeats == 1
