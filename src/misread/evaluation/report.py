"""The result of an evaluation."""

import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path

from misread.errors import SettingsError
from misread.evaluation import report_files, verdict
from misread.evaluation.comparison import Comparison
from misread.evaluation.example import Example, Setup
from misread.evaluation.image_store import ImageStore
from misread.evaluation.tally import Tally
from misread.image import Image
from misread.text import printable


@dataclass(frozen=True, repr=False)
class Report:
    setup: Setup
    examples: Sequence[Example]
    """In the order of the data set."""
    notes: Sequence[str] = ()
    source: Callable[[str], Image] | None = field(default=None, compare=False)
    """Loads an example's source by its name, for the gallery. A report that was read from disk has none."""

    @functools.cached_property
    def tally(self) -> Tally:
        return Tally.of(self.examples)

    @property
    def clean_accuracy(self) -> float | None:
        """None if no image was measured."""
        return self.tally.clean_accuracy

    @property
    def attacked_accuracy(self) -> float | None:
        """An upper bound: the share of measured images for which no success was found."""
        return self.tally.attacked_accuracy

    @property
    def confidence_interval(self) -> tuple[float, float] | None:
        return self.tally.interval

    @property
    def queries(self) -> int:
        return self.tally.queries

    @property
    def model_is_random(self) -> bool:
        return any(example.shows_randomness for example in self.examples)

    @property
    def measure(self) -> str:
        return "accuracy" if self.setup.labelled else "agreement"

    @functools.cached_property
    def classes(self) -> dict[str, Tally]:
        """The figures of each class that was measured, the worst first."""
        groups: dict[str, list[Example]] = {}
        for example in self.examples:
            if example.label is not None:
                groups.setdefault(example.label, []).append(example)
        tallies = [(label, tally) for label, rows in groups.items() if (tally := Tally.of(rows)).measured]
        return dict(
            sorted(tallies, key=lambda c: (c[1].attacked_accuracy, -c[1].measured, c[1].median_distance or 0, c[0]))
        )

    def accuracy_at(self, distance: float) -> float | None:
        """Return the upper bound on accuracy when changes are limited to `distance`."""
        if self.setup.eps is not None and abs(distance - self.setup.eps) > 1e-9:
            raise SettingsError(
                "This run stopped at each first success within its eps. For other distances, run without."
            )
        fooled = sum(found <= distance + 1e-9 for found in self.tally.distances)
        return (self.tally.correct - fooled) / self.tally.measured if self.tally.measured else None

    def compare(self, after: "Report") -> Comparison:
        """Compare this report, image by image, with one of the model after a change."""
        return Comparison.of(self, after)

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write report.html, report.json, examples.csv and adversarial/ to a folder that holds no earlier run."""
        folder = Path(folder).expanduser()
        report_files.refuse_earlier_run(folder)
        store = ImageStore(folder)
        for example in self.examples:
            if example.file:
                store.copy(example.store, example.file)
        return self.write(folder)

    def write(self, folder: Path) -> Path:
        """Write all but the images, over whatever is there, and return the page's path."""
        return report_files.write(self, folder)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Report":
        """Read a report from its folder, or from its report.json."""
        setup, examples, notes = report_files.read(Path(path).expanduser())
        return cls(setup, examples, notes)

    def to_html(self) -> str:
        from misread.evaluation import page

        return page.render(self)

    def __str__(self) -> str:
        counts = ", ".join(f"{n:,} {status.replace('_', ' ')}" for status, n in sorted(self.tally.statuses.items()))
        lines = [verdict.headline(self), *verdict.findings(self), *verdict.cautions(self)]
        return "\n".join(map(printable, [*lines, f"Images: {counts}. Queries: {self.queries:,}."]))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        """In a frame, so that the page's styles and the notebook's leave each other alone."""
        return f'<iframe sandbox srcdoc="{escape(self.to_html())}" style="width:100%;height:760px;border:0"></iframe>'
