"""What a search is: a generator that yields batches of candidates, and is sent the replies."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from misread.errors import SettingsError
from misread.image import ImageLike, Pixels
from misread.norms import Norm
from misread.space import Space
from misread.tasks import name_of
from misread.text import excerpt

BATCH_BYTES = 20 * 2**20


class Replies(NamedTuple):
    """The answers to one batch, in its order."""

    score: NDArray[np.float64]
    """All the objectives in one; higher is better. Compare it with those of recent, nearby candidates."""
    success: NDArray[np.bool_]
    """Whether the constraints hold and the criterion is met, at whatever distance."""
    pixels: Pixels
    """As sent: clipped, masked and rounded. Read-only."""
    goal: NDArray[np.float64]
    """The first objective alone; higher is better."""
    distance: NDArray[np.float64]
    """From the source to the pixels as sent, in the run's norm."""

    def take(self, rows: list[int] | slice) -> "Replies":
        return Replies(self.score[rows], self.success[rows], self.pixels[rows], self.goal[rows], self.distance[rows])


T = TypeVar("T")
Steps: TypeAlias = Generator[Pixels, Replies, T]


def relay(steps: Steps[T], ask: Callable[[Pixels], Steps[Replies]]) -> Steps[T]:
    """Run `steps`, with each of its batches answered by `ask`, which may watch or change it on its way."""
    replies: Any = None
    while True:
        try:
            candidates = steps.send(replies)
        except StopIteration as end:
            value: T = end.value
            return value
        replies = yield from ask(candidates)


@dataclass(frozen=True, eq=False)
class Context(Space):
    """All that a search knows of its run."""

    rng: np.random.Generator
    budget: int
    """The queries that the run first had. It stays the same when the run is resumed with more."""
    clean: Replies
    """The reply for the source, which the engine has already paid for."""
    starts: Sequence[Pixels] = ()
    """Images that are likely to succeed, such as those of the target class."""
    is_viewed: bool = False
    """Whether candidates are judged through transforms, which lose the finest detail."""

    @property
    def batch_size(self) -> int:
        """The most candidates to yield at once. It depends on their size alone, never on concurrency."""
        return max(2, BATCH_BYTES // self.source.nbytes // 2 * 2)


@dataclass(frozen=True, eq=False)
class Search:
    """A search strategy, with the settings of the run that were given along with it."""

    steps: Callable[[Context], Steps[Any]]
    name: str
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """What must be the same for a run to be resumed."""
    source: ImageLike | None = field(default=None, repr=False)
    norm: Norm | None = None
    eps: float | None = None
    start: ImageLike | None = field(default=None, repr=False)
    adversarial_objective: str | None = None
    needs_criterion: bool = False

    @classmethod
    def of(cls, search: "SearchLike") -> "Search":
        if not callable(search):
            raise SettingsError(f"{excerpt(repr(search))} is not a search. Give one such as simba_search(image).")
        return search if isinstance(search, Search) else cls(search, name_of(search))

    def __call__(self, context: Context) -> Steps[Any]:
        return self.steps(context)


SearchLike: TypeAlias = Search | Callable[[Context], Steps[Any]]
