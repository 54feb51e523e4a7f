"""What a classifier said about one image: a label, its top few scores, or all of them."""

import functools
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from misread.classes import Classes, Label, as_index, fold
from misread.errors import ReplyError, SettingsError
from misread.replies import parse_reply
from misread.text import excerpt

Outputs: TypeAlias = Annotated[Literal["logits", "probabilities"], "what a model's single output is"]

FAR = 200.0
"""The margin where a reply leaves one side out. No two probabilities are so far apart."""

_TINY = 1e-45


@dataclass(frozen=True, eq=False)
class Prediction:
    """One reply of a classifier. `prediction[label]` is that label's score."""

    scores: NDArray[np.float64] | None
    """None if the reply was only a label."""
    listed: Sequence[Label] | None = None
    """The labels in the reply, one for each score. None if it scored every class in order."""
    classes: Classes | None = None
    raw: Any = field(default=None, repr=False)
    """The reply as it came, which is what `json_path` reads."""
    outputs: Outputs | None = None

    @classmethod
    def read(cls, reply: Any, classes: Classes | None = None, outputs: Outputs | None = None) -> "Prediction":
        """Read a label, a row of scores, a mapping of labels to scores, or a list of labelled scores."""
        if isinstance(reply, Prediction):
            return reply
        scores, listed = parse_reply(reply)
        prediction = cls(scores, listed, None, reply, outputs)
        return prediction.named(classes) if classes else prediction

    def named(self, classes: Classes) -> "Prediction":
        if self.scores is not None and self.listed is None and max(len(self.scores), 2) != len(classes):
            raise SettingsError(
                f"The model has {len(self.scores)} outputs, but there are {len(classes)} class names: "
                f"{excerpt(list(classes))}. Give all its classes, in order, with classes= or --classes."
            )
        return Prediction(self.scores, self.listed, classes, self.raw, self.outputs)

    @property
    def is_single(self) -> bool:
        """Whether this is the one output of a two-class model."""
        return self.scores is not None and self.listed is None and len(self.scores) == 1

    @property
    def looks_multi_label(self) -> bool:
        """Whether the scores are each from 0 to 1, but do not add up to 1."""
        scores = self.scores
        if scores is None or len(scores) < 2 or not _lie_from_0_to_1(scores) or _sum_to_one(scores):
            return False
        return self.listed is None or bool(scores.sum() > 1)

    def reading_as(self, outputs: Outputs | None) -> "Prediction":
        """Return this prediction with its single output taken as `outputs`, unless the user has said otherwise."""
        return replace(self, outputs=outputs) if outputs and self.is_single and not self.outputs else self

    @functools.cached_property
    def values(self) -> NDArray[np.float64]:
        """A score for each position: 1 for a bare label, and both classes' probabilities for a single output."""
        if self.scores is None:
            return np.ones(1)
        return np.exp(-np.logaddexp(0, self.logits[::-1] - self.logits)) if self.is_single else self.scores

    @functools.cached_property
    def logits(self) -> NDArray[np.float64]:
        """The scores on a scale whose differences do not saturate."""
        scores = np.ones(1) if self.scores is None else self.scores
        if not self.is_single:
            return np.log(np.maximum(scores, _TINY)) if self._are_probabilities else scores
        if (self.outputs or scale_of([self])) == "logits":
            return np.array([0.0, scores[0]])
        if not 0 <= scores[0] <= 1:
            raise ReplyError(
                f"The model's single output was taken for a probability, but is now {scores[0]:.4g}. "
                'Give the target outputs="logits".'
            )
        return np.log(np.maximum([1 - scores[0], scores[0]], _TINY))

    @property
    def label(self) -> Label:
        """The top label: a name where names are known, else an index."""
        return self.label_at(int(self.logits.argmax()))

    @property
    def key(self) -> Label:
        """The top label as the model gave it. Unlike a name, which two classes may share, it is never ambiguous."""
        position = int(self.logits.argmax())
        return position if self.listed is None else self.listed[position]

    def top(self, k: int = 5) -> list[tuple[Label, float]]:
        order = np.argsort(-self.logits, kind="stable")[:k]
        return [(self.label_at(int(position)), float(self.values[position])) for position in order]

    def label_at(self, position: int) -> Label:
        label = position if self.listed is None else self.listed[position]
        return self.classes[label] if self.classes and isinstance(label, int) and label < len(self.classes) else label

    def position(self, label: Label) -> int | None:
        """Return where a label's score is, or None if this reply leaves the label out."""
        index = self.classes.find(label) if self.classes else as_index(label)
        if self.listed is None:
            if index is None or not 0 <= index < len(self.values):
                raise SettingsError(
                    f"The model's classes are the indices 0 to {len(self.values) - 1}, so {excerpt(repr(label))} is "
                    "unknown. Give an index, or give the target its classes= in order."
                )
            return index
        names = [str(label)] if index is None else [str(index), str(label)]  # a name such as "007" is a name too
        if self.classes and index is not None:
            names = [self.classes[index], str(index)]
        return next((self._listed_at[key] for key in map(fold, names) if key in self._listed_at), None)

    def confidence(self, label: Label) -> float:
        """Return a label's probability: 0 if it is not listed, and through a softmax if the scores are logits."""
        position = self.position(label)
        if position is None:
            return 0.0
        if _lie_from_0_to_1(self.values):
            return float(self.values[position])
        odds = np.exp(self.values - self.values.max())
        return float(odds[position] / odds.sum())

    def margin(self, labels: Collection[Label], rank: int = 1) -> float:
        """Return how far the best of `labels` is ahead of the best other label, or of the `rank`-th best.

        The margin is in logits. It is a large negative constant while none of `labels` is listed.
        """
        logits, positions = self.logits, self.positions(labels)
        if not positions:
            return -FAR
        others = logits.copy()
        for position in positions:
            others[position] = -math.inf
        if len(logits) - len(positions) >= rank:
            rival = others[others.argmax()] if rank == 1 else np.partition(others, -rank)[-rank]
        elif self.scores is not None and self._are_probabilities:
            # The rival is not listed, so it has at most what the listed labels leave over.
            rival = min(logits.min(), math.log(max(1 - self.scores.sum(), _TINY)))
        else:
            return FAR
        return float(max(logits[position] for position in positions) - rival)

    def ranks_within(self, labels: Collection[Label], k: int = 1) -> bool:
        """Return whether any of `labels` is among the top `k`. Of equal scores, the first wins."""
        top = [self.logits.argmax()] if k == 1 else np.argsort(-self.logits, kind="stable")[:k]
        return any(position in top for position in self.positions(labels))

    def __getitem__(self, label: Label) -> float:
        position = self.position(label)
        return 0.0 if position is None else float(self.values[position])

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[float]:
        return map(float, self.values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.label if self.scores is None else self.scores, dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        scores = ", ".join(f"{label!r}: {score:.4g}" for label, score in self.top(3))
        return f"Prediction({repr(self.label) if self.scores is None else scores})"

    def positions(self, labels: Collection[Label]) -> list[int]:
        return list({position for label in labels if (position := self.position(label)) is not None})

    @property
    def _are_probabilities(self) -> bool:
        return _lie_from_0_to_1(self.values) and (self.listed is not None or _sum_to_one(self.values))

    @functools.cached_property
    def _listed_at(self) -> dict[str, int]:
        labels = list(enumerate(map(str, self.listed or ())))[::-1]
        synonyms = {fold(part): position for position, name in labels if "," in name for part in name.split(",")}
        return synonyms | {fold(name): position for position, name in labels}


def scale_of(clean: Iterable[Prediction]) -> Outputs:
    """A single output is a logit, unless it lies between 0 and 1 for every clean image."""
    return "probabilities" if all(p.scores is not None and 0 <= p.scores[0] <= 1 for p in clean) else "logits"


def _lie_from_0_to_1(scores: NDArray[np.float64]) -> bool:
    return bool(scores[scores.argmin()] >= 0 and scores[scores.argmax()] <= 1)  # five times as fast as min and max


def _sum_to_one(scores: NDArray[np.float64]) -> bool:
    return bool(abs(scores.sum() - 1) <= sum_tolerance(len(scores)))


def sum_tolerance(classes: int) -> float:
    """Return how far from 1 probabilities may add up, if they were rounded to two decimals."""
    return min(0.0051 * classes, 0.1)
