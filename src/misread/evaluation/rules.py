"""The settings of an evaluation that are the same for every image. They are sent to worker processes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from misread.checksums import digest, fingerprint
from misread.classes import Classes, Label
from misread.evaluation.criteria import Criterion
from misread.evaluation.example import SWEEP_QUERIES, reserve
from misread.image import Image
from misread.norms import Norm
from misread.optimization import Search
from misread.prediction import Outputs, Prediction
from misread.space import Space
from misread.transforms import Transform


@dataclass(frozen=True)
class Rules:
    criterion: Criterion
    norm: Norm
    eps: float | None
    max_queries: int
    first_max_queries: int
    """Searches keep the schedule of the budget that the run first had, so that they can be replayed."""
    seed: int
    quantize: bool
    mask: Image | None
    search: Search | None
    classes: Classes | None
    surrogates: Sequence[Any] = ()
    gradients: bool = False
    transform: Transform | None = None
    search_size: int | None = None
    survival: Transform | None = None
    survival_views: int = 0
    outputs: Outputs | None = None
    model_is_random: bool = False
    searches_again: bool = True

    @property
    def searching(self) -> int:
        """The queries that are not set aside to confirm a success, or to measure its survival."""
        measuring = self.survival_views + SWEEP_QUERIES if self.survival else 0
        return self.max_queries - reserve(self.max_queries) - measuring

    @property
    def description(self) -> str:
        return self.criterion.description + (f", over views of {self.transform}" if self.transform else "")

    @property
    def start(self) -> Image | None:
        return None if self.search is None or self.search.start is None else Image(self.search.start)

    @property
    def settings(self) -> dict[str, Any]:
        """What must be the same for a run to be resumed."""
        plain = ("norm", "eps", "seed", "quantize", "gradients", "search_size")
        return {
            **{name: getattr(self, name) for name in plain},
            "classes": digest(self.classes),
            "criterion": self.description,
            "survival": self.survival and [repr(self.survival), self.survival_views],
            "search": self.search and [self.search.name, self.search.parameters],
            "surrogates": [surrogate.name for surrogate in self.surrogates],
            "mask": self.mask and fingerprint(self.mask.pixels),
            "start": self.start and fingerprint(self.start.pixels),
        }

    def space(self, source: Image) -> Space:
        return Space.around(source, quantize=self.quantize, mask=self.mask, norm=self.norm, eps=self.eps)

    def read(self, output: Any) -> Prediction:
        prediction = Prediction.read(output)
        if self.classes and prediction.classes is not self.classes:
            prediction = prediction.named(self.classes)
        return prediction.reading_as(self.outputs)

    def label_of(self, given: Any, clean: Prediction) -> Any:
        return clean.key if given is None and not self.criterion.has_tags else given

    def names(self, labels: Sequence[Label]) -> str:
        return " | ".join(self.classes[self.classes.find(label)] if self.classes else str(label) for label in labels)
