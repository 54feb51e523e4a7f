"""What counts as fooled. One criterion judges the clean image, steers the search, and confirms its result."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Protocol, TypeAlias

import numpy as np
from pydantic import FiniteFloat

from misread.classes import Label, same_label
from misread.errors import SettingsError
from misread.prediction import FAR, Prediction
from misread.scorers import Scorer
from misread.settings import Count, checked
from misread.tasks import name_of
from misread.text import excerpt

__all__ = ["Criterion", "another_label", "out_of_group", "out_of_top", "tags_changed", "targeted"]

Thresholds: TypeAlias = Annotated[FiniteFloat | dict[int | str, FiniteFloat], "one for all tags, or one for each"]
Change: TypeAlias = Annotated[Literal["dropped", "added", "either"], "which changes of a tag count"]


class Goal(Protocol):
    """A criterion, applied to one image."""

    def met(self, prediction: Prediction) -> bool: ...

    def margin(self, prediction: Prediction) -> float:
        """Rises toward the goal, and passes 0 about where it is met."""


@dataclass(frozen=True)
class Criterion:
    description: str
    """Completes 'fooled means ...'. Reports can be compared, and runs resumed, only if it agrees."""
    goal: Callable[[Any, Prediction], Goal]
    """From an image's label and the clean prediction."""
    labels: Collection[Label] = ()
    """The labels that it names, so that an unknown one is noticed before the first query."""
    target: Callable[[Any], Label] | None = None
    has_tags: bool = False
    is_default: bool = False

    @staticmethod
    def of(criterion: "CriterionLike | None") -> "Criterion":
        if criterion is None or isinstance(criterion, Criterion):
            return criterion or replace(another_label(), is_default=True)
        if not callable(criterion):
            raise SettingsError(f"criterion={excerpt(repr(criterion))}: take one from misread.evaluation.criteria.")
        name = criterion.name if isinstance(criterion, Scorer) else name_of(criterion)
        return Criterion(f"a yes from {name}", lambda label, _: Custom(criterion, label))


CriterionLike: TypeAlias = Criterion | Scorer | Callable[[Prediction, Any], Any]


def another_label() -> Criterion:
    """The top label is not the image's own. This is the default."""
    return Criterion("another top label", lambda label, _: Ranking((label,)))


def targeted(target: Label | Callable[[Any], Label]) -> Criterion:
    """The top label is `target`, or `target(label)`. Images that belong to their target are not tried."""
    choose = target if callable(target) else lambda _: target
    return Criterion(
        f"the top label {f'from {name_of(target)}' if callable(target) else target}",
        lambda label, _: Ranking((choose(label),), wanted=True),
        labels=[] if callable(target) else [target],
        target=choose,
    )


@checked
def out_of_top(k: Count) -> Criterion:
    """The image's label is not among the top `k`."""

    def goal(label: Label, clean: Prediction) -> Goal:
        if len(clean) < k + (clean.listed is None):
            raise SettingsError(f"To leave the top {k}, a reply must rank more labels than the {len(clean)} it has.")
        return Ranking((label,), k)

    return Criterion(f"the label out of the top {k}", goal)


def out_of_group(groups: Iterable[Collection[Label]] | Mapping[str, Collection[Label]]) -> Criterion:
    """The top label is outside the group of the image's label. A label in no group is a group of its own."""
    given = list(groups.values() if isinstance(groups, Mapping) else groups)
    if any(isinstance(group, str) or not isinstance(group, Collection) for group in given):
        raise SettingsError('Give each group as a list of labels, such as [["tabby", "tiger cat"], ...].')
    members = sorted((tuple(sorted(group, key=str)) for group in given), key=str)

    def goal(label: Label, clean: Prediction) -> Goal:
        own = [group for group in members if any(same_label(label, other, clean.classes) for other in group)]
        return Ranking((label, *(other for group in own for other in group)))

    listing = "; ".join(", ".join(map(str, group)) for group in members)
    return Criterion(
        f"a top label outside the group ({listing})", goal, [label for group in members for label in group]
    )


@checked
def tags_changed(thresholds: Thresholds = 0.5, *, change: Change = "either") -> Criterion:
    """For a multi-label model: a tag of the image falls below its threshold, or another reaches it.

    With a mapping of thresholds, only the tags in it are watched.
    """
    each = thresholds if isinstance(thresholds, dict) else {}
    listing = ", ".join(f"{tag} {threshold:g}" for tag, threshold in sorted(each.items(), key=str)) or f"{thresholds}"

    def goal(tags: Collection[Label] | None, clean: Prediction) -> Goal:
        if clean.scores is None:
            raise SettingsError("Tags have thresholds, so the model must return scores, not only a label.")
        return Tags(Tags((), thresholds, change).present(clean) if tags is None else tuple(tags), thresholds, change)

    verb = "dropped or added" if change == "either" else change
    return Criterion(f"a tag {verb} at its threshold ({listing})", goal, list(each), has_tags=True)


@dataclass(frozen=True)
class Ranking:
    """None of `labels` is among the top `rank`; or, if they are `wanted`, one is."""

    labels: tuple[Label, ...]
    rank: int = 1
    wanted: bool = False

    def met(self, prediction: Prediction) -> bool:
        return prediction.ranks_within(self.labels, self.rank) == self.wanted

    def margin(self, prediction: Prediction) -> float:
        return prediction.margin(self.labels, self.rank) * (1 if self.wanted else -1)


@dataclass(frozen=True)
class Tags:
    tags: tuple[Label, ...]
    thresholds: Thresholds
    change: Change

    def present(self, prediction: Prediction) -> tuple[Label, ...]:
        positions = np.flatnonzero(prediction.values >= self.limits(prediction)).tolist()
        return tuple(position if prediction.listed is None else prediction.listed[position] for position in positions)

    def limits(self, prediction: Prediction) -> np.ndarray:
        """Return the threshold at each position of the reply; NaN for a tag that is not watched."""
        if not isinstance(self.thresholds, dict):
            return np.full(len(prediction), self.thresholds)
        limits = np.full(len(prediction), np.nan)
        for tag, threshold in self.thresholds.items():
            if (position := prediction.position(tag)) is not None:
                limits[position] = threshold
        return limits

    def signs(self, prediction: Prediction) -> np.ndarray:
        """Return, for each position, -1 if its score should fall, 1 if it should rise, and 0 if neither counts."""
        signs = np.full(len(prediction), float(self.change != "dropped"))
        signs[prediction.positions(self.tags)] = -float(self.change != "added")
        return np.where(np.isnan(self.limits(prediction)), 0, signs)

    def met(self, prediction: Prediction) -> bool:
        signs, reached = self.signs(prediction), prediction.values >= self.limits(prediction)
        return self._one_is_unlisted(prediction) or bool(((signs > 0) & reached | (signs < 0) & ~reached).any())

    def margin(self, prediction: Prediction) -> float:
        if self._one_is_unlisted(prediction):
            return FAR
        signs, pair = self.signs(prediction), np.stack([prediction.values, self.limits(prediction)])
        if not ((pair < 0) | (pair > 1)).any():
            pair = np.log(pair + 1e-30) - np.log(1 - pair + 1e-30)
        return float((signs * (pair[0] - pair[1]))[signs != 0].max(initial=-FAR))

    def _one_is_unlisted(self, prediction: Prediction) -> bool:
        watched = self.thresholds if isinstance(self.thresholds, dict) else self.tags
        missing = (tag for tag in self.tags if prediction.position(tag) is None)
        return self.change != "added" and any(same_label(a, b, prediction.classes) for a in missing for b in watched)


@dataclass(frozen=True)
class Custom:
    """The user's function of (prediction, label), or a scorer. A number steers better than a yes or no."""

    function: Callable[..., Any]
    label: Any

    def met(self, prediction: Prediction) -> bool:
        return self.margin(prediction) > 0

    def margin(self, prediction: Prediction) -> float:
        if isinstance(self.function, Scorer):
            return self.function(prediction)
        return Scorer(lambda reply: self.function(reply, self.label), name_of(self.function))(prediction)
