"""The records of a report: how the run was set up, and what became of each image."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import Field

from misread.image import Image
from misread.norms import Norm
from misread.settings import Share

Status: TypeAlias = Literal["fooled", "not_found", "already_wrong", "error", "not_tried"]

# What a report holds is checked when it is read, so that figures and charts can rely on it.
Whole: TypeAlias = Annotated[int, Field(ge=0, le=2**63)]
Several: TypeAlias = Annotated[int, Field(ge=1, le=2**63)]
Distance: TypeAlias = Annotated[float, Field(ge=0, le=2**63)]

CHECKPOINTS = 10
REPEATS, REPEATS_NEEDED = 10, 8
ZOOMS, DEGREES = (0.8, 0.9, 1.0, 1.1, 1.2, 1.3, 1.4), (-30, -20, -10, 0, 10, 20, 30)
SWEEP_QUERIES = len(ZOOMS) + len(DEGREES)
IN_TARGET_CLASS = "It belongs to the target class."
FLAT = "The score was flat: no change to the image moved it."


def reserve(max_queries: int) -> int:
    """Return how many of an image's queries are set aside to confirm a success."""
    return min(REPEATS, max_queries // 2)


@dataclass(frozen=True)
class Setup:
    model: str
    norm: Norm
    eps: Distance | None
    criterion: str
    max_queries: Several
    seed: int
    labelled: bool
    finished: bool
    gradients: bool = False
    survival: str | None = None
    """The transforms under which survival was measured."""
    shape: Annotated[tuple[Several, ...], Field(min_length=3, max_length=3)] | None = None
    """Of the first image that was examined."""


@dataclass(frozen=True, slots=True)
class Example:
    name: str
    status: Status
    distance: Distance | None = None
    """From the source, for `fooled`; 0 for `already_wrong`."""
    queries: Whole = 0
    retries: Whole = 0
    label: str | None = None
    predicted: str | None = None
    """The model's answer for the clean image."""
    fooled_as: str | None = None
    found_at: Whole | None = None
    """The queries that the first success took."""
    progress: tuple[Distance | None, ...] = ()
    """Without `eps`, the distance after each tenth of the budget."""
    repeats: Whole = 0
    """How often the success was asked again, of which it held `repeats_held` times."""
    repeats_held: Whole = 0
    views: Whole = 0
    """The fresh views that its survival was measured on, of which it fooled `views_held`."""
    views_held: Whole = 0
    by_zoom: tuple[Share, ...] = ()
    """With survival measured, the probability of its wrong answer at each of `ZOOMS`."""
    by_rotation: tuple[Share, ...] = ()
    """The same at each of `DEGREES`."""
    note: str | None = None
    file: str | None = None
    """The adversarial image, within the report's folder."""
    store: Annotated[Any, Field(exclude=True)] = field(default=None, compare=False, repr=False)

    @property
    def adversarial(self) -> Image | None:
        """The very pixels that fooled the model, read from disk each time."""
        image: Image | None = self.store.read(self.file) if self.file else None
        return image

    @property
    def is_measured(self) -> bool:
        return self.status not in ("error", "not_tried")

    @property
    def shows_randomness(self) -> bool:
        """Only a disagreement leads to more repeats than one."""
        return self.repeats > 1 or self.repeats_held < self.repeats
