"""Ending well: Ctrl-C returns the result so far, and errors carry it."""

import functools
import signal
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, TypeVar

import anyio
import anyio.abc
import anyio.lowlevel

T = TypeVar("T")

_POLL_SECONDS = 0.05


class _Presses:
    """Counts Ctrl-C while any run is listening. Signals reach only the main thread, but runs in others watch too."""

    def __init__(self) -> None:
        self.count = 0
        self._listeners = 0
        self._answered = False
        self._previous: Any = None

    @contextmanager
    def listening(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        if not self._listeners:
            self._previous, self._answered = signal.signal(signal.SIGINT, self._press), False
        self._listeners += 1
        try:
            yield
        finally:
            self._listeners -= 1
            if not self._listeners:
                signal.signal(signal.SIGINT, self._previous or signal.SIG_DFL)

    def _press(self, *_: object) -> None:
        if self._answered:
            raise KeyboardInterrupt  # the first was not heeded: something blocks
        self.count, self._answered = self.count + 1, True


_presses = _Presses()


@asynccontextmanager
async def task_group() -> AsyncIterator[anyio.abc.TaskGroup]:
    """A task group that raises its first error as it is, without an ExceptionGroup around it."""
    error = None
    try:
        async with anyio.create_task_group() as group:
            yield group
    except BaseExceptionGroup as errors:
        error = errors.exceptions[0]
    if error:
        raise error  # outside the handler, so that the group is not chained to it


async def until_interrupted(work: Callable[[], Awaitable[T]]) -> T | None:
    """Return what `work` returns, or cancel it and return None on Ctrl-C."""
    before, result = _presses.count, None

    async def watch(scope: anyio.CancelScope) -> None:
        while _presses.count == before:
            await anyio.sleep(_POLL_SECONDS)
        scope.cancel()

    with _presses.listening():
        async with task_group() as group:
            group.start_soon(watch, group.cancel_scope)
            with suppress(KeyboardInterrupt):
                result = await work()
            group.cancel_scope.cancel()
    return result


def run_sync(function: Callable[..., Awaitable[T]], **arguments: Any) -> T:
    """Run an async function to its end, also from inside a running event loop such as a notebook's."""
    run = functools.partial(anyio.run, functools.partial(function, **arguments))
    try:
        anyio.get_current_task()
    except RuntimeError:
        pass
    else:
        with _presses.listening(), ThreadPoolExecutor(1) as thread:
            return thread.submit(run).result()
    return run()


def attach(error: BaseException, result: object, note: str) -> None:
    """Let the user's own exception carry the result so far, as `error.result`."""
    if not hasattr(error, "result") or type(error.result) is type(result):
        with suppress(AttributeError):  # a frozen dataclass
            error.result = result  # type: ignore[attr-defined]
            error.add_note(note)
