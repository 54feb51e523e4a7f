"""Who examines the images: this process, or the workers of an executor."""

import functools
import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any, Protocol

import anyio
import anyio.to_thread
import cloudpickle

from misread.evaluation.examination import Case, Finding, examine
from misread.evaluation.rules import Rules
from misread.optimization import Target
from misread.optimization.account import Account
from misread.optimization.dispatch import Dispatcher
from misread.optimization.interrupt import run_sync, task_group
from misread.optimization.journal import Journal

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Crew(Protocol):
    cases_per_job: int
    processes: int

    @property
    def capacity(self) -> int:
        """How many cases to keep under way."""

    async def examine(self, rules: Rules, cases: list[Case]) -> list[Finding]: ...

    def halt(self, error: BaseException) -> None: ...


class InProcess:
    """Every case is a task of its own, and they share one dispatcher's calls."""

    cases_per_job = processes = 1

    def __init__(self, dispatcher: Dispatcher, journal: Journal) -> None:
        self._dispatcher, self._journal = dispatcher, journal
        self.halt = dispatcher.halt

    @property
    def capacity(self) -> int:
        return self._dispatcher.concurrency * self._dispatcher.batch_size

    async def examine(self, rules: Rules, cases: list[Case]) -> list[Finding]:
        return [await examine(rules, case, Account(self._dispatcher, self._journal, case.index)) for case in cases]


class Workers:
    """A job carries its images and their journalled answers, so workers need no shared disk."""

    def __init__(self, executor: Executor, target: Target, journal: Journal, total: int) -> None:
        self._executor, self._target, self._journal = executor, _Parcel(target), journal
        self.processes = _size_of(executor)
        # Jobs are small enough that the last ones do not leave most workers idle.
        self.cases_per_job = max(min(target.batch_size, total // (8 * self.processes)), 1)
        self.capacity = 2 * self.processes * self.cases_per_job
        self._waiters = anyio.CapacityLimiter(self.capacity)

    async def examine(self, rules: Rules, cases: list[Case]) -> list[Finding]:
        answers = [self._journal.export(case.index) for case in cases]
        future = self._executor.submit(_work, self._target, _Parcel(rules), cases, answers)
        try:
            results = await anyio.to_thread.run_sync(future.result, abandon_on_cancel=True, limiter=self._waiters)
        finally:
            future.cancel()
        with self._journal.transaction():
            for case, (_, rows) in zip(cases, results, strict=True):
                self._journal.replace(case.index, rows)
        return [finding for finding, _ in results]

    def halt(self, error: BaseException) -> None:
        """Jobs that are under way still deliver."""


@contextmanager
def process_pool(workers: int) -> Iterator[Executor]:
    """Yield processes of one thread each, which end with this one however it ends."""
    before = dict(os.environ)
    os.environ.update(dict.fromkeys(_THREAD_LIMITS, "1"))  # libraries read these as a process starts
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), initializer=_follow_parent)
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for process in set(multiprocessing.active_children()) - others:
            process.terminate()
        for name in _THREAD_LIMITS:
            os.environ.pop(name)
        os.environ.update({name: before[name] for name in _THREAD_LIMITS if name in before})


def _follow_parent() -> None:
    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _size_of(executor: Any) -> int:
    """`concurrent.futures` has no public way to ask."""
    if client := getattr(executor, "_client", None):
        return max(sum(client.nthreads().values()), 1)
    return int(getattr(executor, "_max_workers", None) or os.cpu_count() or 1)


class _Parcel:
    """Lets lambdas and closures reach another process, where each is unpacked once. Threads get it as it is."""

    def __init__(self, contents: Any) -> None:
        self.contents = contents

    @functools.cached_property
    def _packed(self) -> bytes:
        return bytes(cloudpickle.dumps(self.contents))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (self._packed,)


@functools.lru_cache(maxsize=4)
def _unpack(packed: bytes) -> _Parcel:
    return _Parcel(pickle.loads(packed))


def _work(target: _Parcel, rules: _Parcel, cases: list[Case], answers: list[Any]) -> list[tuple[Finding, list[Any]]]:
    findings: dict[int, Finding] = {}

    async def examine_one(crew: InProcess, case: Case) -> None:
        (findings[case.index],) = await crew.examine(rules.contents, [case])

    async def examine_all() -> None:
        async with Dispatcher.open(target.contents) as dispatcher, task_group() as group:
            for case in cases:
                group.start_soon(examine_one, InProcess(dispatcher, journal), case)

    with Journal(None) as journal:
        for case, rows in zip(cases, answers, strict=True):
            journal.replace(case.index, rows)
        run_sync(examine_all)
        return [(findings[case.index], journal.export(case.index)) for case in cases]
