"""Getting batches to the target: concurrently, in shared calls, and again after a setback."""

import math
import random
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import anyio
import anyio.lowlevel

from misread.errors import ReplyError
from misread.image import Image, Pixels
from misread.optimization.search import BATCH_BYTES
from misread.optimization.target import Connection, Setback, Target
from misread.text import excerpt

HEAD_START = 8
FIRST_BACKOFF = 0.25
LONGEST_BACKOFF = 30.0


@dataclass(eq=False)
class Request:
    """One caller's batch. `deliver` gets each output as it arrives, with its position in `images`."""

    images: Sequence[Pixels]
    deliver: Callable[[int, Any], None]
    alone: bool = False
    """Whether each image must have a call to itself."""
    retries: int = 0
    unsettled: int = 0
    settled: anyio.Event | None = None


class _Row(NamedTuple):
    request: Request
    position: int

    @property
    def image(self) -> Pixels:
        return self.request.images[self.position]


class Dispatcher:
    """Callers queue their images, then work the queue themselves, so whatever waits there shares their calls.

    The first lasting error ends all sending. Calls in flight still deliver, because they are paid for.
    """

    def __init__(self, target: Target, connection: Connection, concurrency: int) -> None:
        self.concurrency = concurrency
        self.answers = 0
        self._target, self._connection = target, connection
        self._slots = anyio.Semaphore(concurrency, fast_acquire=True)
        self._queue: deque[_Row] = deque()
        self._error: BaseException | None = None
        self._calls_answered = 0
        self._opened = time.monotonic()

    @classmethod
    @asynccontextmanager
    async def open(cls, target: Target, concurrency: int | None = None) -> AsyncIterator["Dispatcher"]:
        concurrency = concurrency or target.manners.concurrency
        async with target.connect(concurrency) as connection:
            yield cls(target, connection, concurrency)

    @property
    def batch_size(self) -> int:
        return self._connection.batch_size

    def halt(self, error: BaseException) -> None:
        self._error = self._error or error

    async def send(self, request: Request) -> None:
        request.unsettled = len(request.images)
        self._queue.extend(_Row(request, position) for position in range(request.unsettled))
        await anyio.lowlevel.checkpoint()  # lets other callers queue theirs, and Ctrl-C take effect
        workers = min(self.concurrency, math.ceil(request.unsettled / (1 if request.alone else self.batch_size)))
        if workers > 1:
            async with anyio.create_task_group() as group:
                for _ in range(workers):
                    group.start_soon(self._work, request)
                    # In lockstep, every request would wait for all the others to be encoded, wave after wave.
                    for _ in range(HEAD_START):
                        await anyio.lowlevel.checkpoint()
        else:
            await self._work(request)
        if request.unsettled:
            request.settled = anyio.Event()
            await request.settled.wait()
        if self._error:
            raise self._error

    async def _work(self, request: Request) -> None:
        while self._queue and request.unsettled:
            async with self._slots:
                if request.unsettled and (rows := self._take()):
                    await self._serve(rows)
            if self._queue:
                await anyio.lowlevel.checkpoint()

    def _take(self) -> list[_Row]:
        if not self._queue:
            return []
        rows = [first := self._queue.popleft()]
        room = 1 if first.request.alone else min(self.batch_size, BATCH_BYTES // first.image.nbytes)
        while len(rows) < room and self._queue:
            if self._queue[0].request.alone or self._queue[0].image.shape != first.image.shape:
                break
            rows.append(self._queue.popleft())
        return rows

    async def _serve(self, rows: list[_Row]) -> None:
        for row, output in zip(rows, await self._outputs(rows), strict=False):
            try:
                row.request.deliver(row.position, output)
            except (Exception, KeyboardInterrupt) as error:
                self.halt(error)
        for request, _ in rows:
            request.unsettled -= 1
            if request.settled and not request.unsettled:
                request.settled.set()

    async def _outputs(self, rows: list[_Row]) -> Sequence[Any]:
        """Return an output for each row, or none at all once there is an error."""
        failures, answered_before = 0, self._calls_answered
        while not self._error:
            await self._target.manners.wait_for_turn()
            try:
                return [] if self._error else await self._call([row.image for row in rows])
            except KeyboardInterrupt as error:
                self.halt(error)
            except Exception as error:
                setback = self._target.setback(error)
                failures += not (setback and self._is_free(setback, answered_before))
                answered_before = self._calls_answered
                if setback is None or self._gives_up(error, setback, failures):
                    self.halt(error)
                    break
                await self._back_off(setback, failures)
                for row in rows:
                    row.request.retries += 1
        return []

    async def _call(self, images: list[Pixels]) -> Sequence[Any]:
        outputs = await self._connection.ask(images)
        if len(outputs) != len(images):
            raise ReplyError(f"Sent {len(images)} images, but got {len(outputs)} answers: {excerpt(outputs)}")
        self._calls_answered += 1
        self.answers += len(images)
        return outputs

    def _is_free(self, setback: Setback, answered_before: int) -> bool:
        """Losing a turn to other workers is no sign of a broken target, and nor is a cold start."""
        if setback.kind == "throttled":
            return self._calls_answered > answered_before
        warming = time.monotonic() - self._opened < self._target.manners.max_wait
        return setback.kind == "unavailable" and not self._calls_answered and warming

    def _gives_up(self, error: Exception, setback: Setback, failures: int) -> bool:
        manners = self._target.manners
        if setback.wait and setback.wait > manners.max_wait:
            error.add_note(f"The target asks for a wait of {setback.wait:.0f} s, past max_wait={manners.max_wait:g}.")
            return True
        if failures > manners.retries:
            error.add_note(f"Gave up after {manners.retries} retries.")
        return failures > manners.retries

    async def _back_off(self, setback: Setback, failures: int) -> None:
        if setback.wait:
            self._target.manners.pause(setback.wait)
            return
        wait = min(FIRST_BACKOFF * 2.0 ** min(failures - 1, 20), LONGEST_BACKOFF)
        if setback.kind == "unavailable" and not failures:
            wait = min(max(wait, (time.monotonic() - self._opened) / 4), LONGEST_BACKOFF)
        await anyio.sleep(wait * random.uniform(0.5, 1))


async def ask_once(target: Target, image: Image) -> Any:
    outputs: dict[int, Any] = {}
    async with Dispatcher.open(target) as dispatcher:
        await dispatcher.send(Request([image.pixels], outputs.__setitem__))
    return outputs[0]
