"""Two reports side by side, as before and after hardening."""

import math
import statistics
from dataclasses import dataclass
from typing import TYPE_CHECKING

from misread import norms
from misread.errors import SettingsError
from misread.evaluation.example import Example
from misread.evaluation.tally import Tally
from misread.text import excerpt, printable

if TYPE_CHECKING:
    from misread.evaluation.report import Report


@dataclass(frozen=True, repr=False)
class Comparison:
    pairs: list[tuple[Example, Example]]
    """Before and after, for each image that both runs measured."""
    reports: "tuple[Report, Report]"

    @classmethod
    def of(cls, before: "Report", after: "Report") -> "Comparison":
        for name in ("norm", "eps", "criterion"):
            if (was := getattr(before.setup, name)) != (now := getattr(after.setup, name)):
                raise SettingsError(
                    f"The reports cannot be compared: {name} is {excerpt(was)} in one, {excerpt(now)} in the other."
                )
        later = {example.name: example for example in after.examples if example.is_measured}
        pairs = [
            (example, later[example.name])
            for example in before.examples
            if example.is_measured and example.name in later
        ]
        if not pairs:
            raise SettingsError("The reports cannot be compared: no image was measured in both.")
        return cls(pairs, (before, after))

    @property
    def before(self) -> Tally:
        return Tally.of(before for before, _ in self.pairs)

    @property
    def after(self) -> Tally:
        return Tally.of(after for _, after in self.pairs)

    @property
    def gained(self) -> list[str]:
        """The images that hold now, and did not before."""
        return [a.name for a, b in self.pairs if a.status != "not_found" and b.status == "not_found"]

    @property
    def lost(self) -> list[str]:
        return [a.name for a, b in self.pairs if a.status == "not_found" and b.status != "not_found"]

    @property
    def p_value(self) -> float:
        """McNemar's exact test: the chance of so uneven a split between gained and lost, if nothing had changed."""
        fewer, total = min(len(self.gained), len(self.lost)), len(self.gained) + len(self.lost)
        logs = (math.lgamma(total + 1) - math.lgamma(k + 1) - math.lgamma(total - k + 1) for k in range(fewer + 1))
        return min(2 * sum(math.exp(log - total * math.log(2)) for log in logs), 1.0)

    @property
    def distance_ratio(self) -> float | None:
        """The median factor by which the distance grew, over the images that were fooled both times."""
        ratios = [b.distance / a.distance for a, b in self.pairs if a.distance and b.distance]
        return statistics.median(ratios) if ratios else None

    def __str__(self) -> str:
        (first, second), before, after = self.reports, self.before, self.after
        setup, measure = first.setup, first.measure
        bound = "at any distance" if setup.eps is None else f"within {norms.describe(setup.eps, setup.norm)}"
        lines = [
            f"On {len(self.pairs):,} images, {bound}:",
            f"Clean {measure}: {before.clean_accuracy:.1%} before, {after.clean_accuracy:.1%} after.",
            f"Attacked {measure}, at most: {before.attacked_accuracy:.1%} before, {after.attacked_accuracy:.1%} after.",
            f"{len(self.gained):,} images newly hold, and {len(self.lost):,} no longer do (p = {self.p_value:.2g}).",
        ]
        if setup.eps is None and self.distance_ratio:
            lines.append(f"Fooling an image takes {self.distance_ratio:.2f} times the distance, at the median.")
        if setup.max_queries != second.setup.max_queries:
            lines.append(
                f"The budgets differ: {setup.max_queries:,} and {second.setup.max_queries:,} queries an image."
            )
        return "\n".join(map(printable, lines))

    __repr__ = __str__
