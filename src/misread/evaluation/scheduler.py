"""Keeping enough images under way to fill the target's calls, within the run's budget and a cap on memory."""

import math
from collections.abc import Iterable

import anyio
import anyio.abc
import anyio.lowlevel

from misread.evaluation.crews import Crew
from misread.evaluation.examination import Case, Finding
from misread.evaluation.example import reserve
from misread.evaluation.logbook import Logbook
from misread.evaluation.rules import Rules
from misread.optimization.interrupt import task_group

SOURCE_BYTES = 128 * 2**20


class Scheduler:
    """An image starts only if the run can afford its whole budget after all before it have ended.

    So the same images are tried at any concurrency, and none is judged on a part of its budget.
    """

    def __init__(self, logbook: Logbook, rules: Rules, crew: Crew, total_queries: int | None) -> None:
        self._logbook, self._rules, self._crew = logbook, rules, crew
        self._affordable = total_queries or math.inf
        self._gathered: list[Case] = []
        self._under_way: dict[int, Case] = {}
        self._changed = anyio.Event()
        self._error: BaseException | None = None

    async def run(self, cases: Iterable[Case]) -> None:
        async with task_group() as group:
            try:
                for case in cases:
                    if not await self._admit(case, group):
                        break
                self._launch(group)
            except Exception as error:
                self._fail(error)
        if self._error:
            raise self._error

    async def _admit(self, case: Case, group: anyio.abc.TaskGroup) -> bool:
        budget = self._rules.max_queries
        recalled = self._logbook.recall(case, self._rules)
        while self._under_way and not self._error and not self._has_room(case):
            self._launch(group)
            await self._changed.wait()
        if self._error or (self._affordable < budget and not recalled):
            return False
        self._affordable -= budget
        if recalled:
            self._settle(case, recalled)
            await anyio.lowlevel.checkpoint()
            return True
        self._under_way[case.index] = case
        self._gathered.append(case)
        if len(self._gathered) >= self._crew.cases_per_job:
            self._launch(group)
        return True

    def _has_room(self, case: Case) -> bool:
        size = sum(each.source.pixels.nbytes for each in (case, *self._under_way.values()))
        fits = len(self._under_way) < self._crew.capacity and size <= SOURCE_BYTES * self._crew.processes
        return fits and self._affordable >= self._rules.max_queries

    def _launch(self, group: anyio.abc.TaskGroup) -> None:
        if self._gathered and not self._error:
            group.start_soon(self._work, self._gathered)
        self._gathered = []

    async def _work(self, cases: list[Case]) -> None:
        try:
            for case, finding in zip(cases, await self._crew.examine(self._rules, cases), strict=True):
                self._logbook.keep(case, self._rules, finding)
                self._settle(case, finding)
        except (Exception, KeyboardInterrupt) as error:
            self._fail(error)

    def _settle(self, case: Case, finding: Finding) -> None:
        """A success keeps hold of its reserve, in case the model turns out to be random."""
        example = finding.example
        held = reserve(self._rules.max_queries) - 1 if example.status == "fooled" and example.repeats == 1 else 0
        self._affordable += self._rules.max_queries - example.queries - held
        self._under_way.pop(case.index, None)
        self._logbook.tally(case.index, finding)
        self._notify()

    def _fail(self, error: BaseException) -> None:
        """The others are not cancelled, because their calls in flight are paid for."""
        self._error = self._error or error
        self._crew.halt(error)
        self._notify()

    def _notify(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()
