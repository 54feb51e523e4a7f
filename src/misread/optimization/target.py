"""What the engine needs of a target, and how politely to call it."""

import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import anyio

from misread.classes import Classes
from misread.errors import SettingsError
from misread.image import Image, ImageLike, Pixels
from misread.optimization.interrupt import run_sync


class Setback(NamedTuple):
    """A failure that may pass."""

    kind: Literal["fault", "throttled", "unavailable"] = "fault"
    wait: float | None = None
    """The seconds that the target asked for, if it did."""


@dataclass
class Manners:
    """The limits on calling a target. All its workers, in every run, share one pace."""

    concurrency: int = 1
    rate_limit: float | None = None
    retries: int = 6
    max_wait: float = 600.0
    _next_turn: float = 0.0

    def pause(self, seconds: float) -> None:
        self._next_turn = max(self._next_turn, time.monotonic() + seconds)

    async def wait_for_turn(self) -> None:
        while (wait := self._next_turn - time.monotonic()) > 0:
            await anyio.sleep(wait)
        if self.rate_limit:
            self.pause(1 / self.rate_limit)


class Connection(Protocol):
    @property
    def batch_size(self) -> int:
        """The most images that one call takes."""

    async def ask(self, images: Sequence[Pixels]) -> Sequence[Any]:
        """Return one output for each image. The images are read-only, and of one shape."""


class Target:
    """A model that answers queries. A subclass either answers `ask` itself, or yields a connection that does."""

    batch_size = 1
    classes: Classes | None = None
    input_name = "image"
    """The name that a `TaskInput` must have."""
    takes_floats = True
    """False if pixels are rounded to 8 bits on their way to the model."""
    is_remote = False
    """A remote target is driven from one process, so that its rate limit holds."""

    def __init__(self, name: str, manners: Manners | None = None) -> None:
        self.name = name
        self.manners = manners or Manners()

    @property
    def settings(self) -> dict[str, Any]:
        """What must be the same for a run to be resumed. It is stored, so it holds no secret."""
        return {"target": self.name}

    @asynccontextmanager
    async def connect(self, concurrency: int) -> AsyncIterator[Connection]:
        yield self

    async def ask(self, images: Sequence[Pixels]) -> Sequence[Any]:
        raise NotImplementedError(f"{type(self).__name__} defines neither ask nor connect.")

    def predict(self, image: ImageLike) -> Any:
        """Return the reply for one image, outside any run or budget."""
        from misread.optimization.dispatch import ask_once

        return run_sync(ask_once, target=self, image=Image(image))

    def check(self, quantize: bool) -> None:
        if not (quantize or self.takes_floats):
            raise SettingsError(f"{self!r} sends 8-bit files, so quantize=False would measure pixels it never sent.")

    def setback(self, error: Exception) -> Setback | None:
        """Say whether a failed call is worth repeating."""
        return None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name})"
