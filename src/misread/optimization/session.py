"""A run on its own, from opening its journal to its result, however it ends."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from misread.errors import StorageError
from misread.image import Image
from misread.optimization.account import Account
from misread.optimization.dispatch import Dispatcher
from misread.optimization.events import Finished, Listener, Progress, Started
from misread.optimization.interrupt import attach, until_interrupted
from misread.optimization.lease import JournalPlace, Lease, lease_journal
from misread.optimization.result import AttackResult, StopReason, Trial
from misread.optimization.run import Plan, Run
from misread.optimization.storage import BestKeeper, keep_result
from misread.optimization.target import Target


class Session:
    def __init__(self, name: str, plan: Plan, max_trials: int, listener: Listener | None) -> None:
        self.result: AttackResult | None = None
        self._name, self._plan, self._max_trials, self._listener = name, plan, max_trials, listener
        self._shown: Trial | None = None

    async def execute(
        self, target: Target, concurrency: int | None, place: JournalPlace, settings: Mapping[str, Any], resume: bool
    ) -> AttackResult:
        with lease_journal(place, self._name, settings, resume) as lease:
            async with Dispatcher.open(target, concurrency) as dispatcher:
                budget = self._prepare(dispatcher, lease)
                if self._listener:
                    source, norm = Image.wrap(self._plan.space.source), self._plan.space.norm
                    await self._listener(Started(self._name, source, norm, self._max_trials))
                try:
                    reason = await until_interrupted(lambda: self._run.execute(budget))
                    result = self._conclude(reason or "interrupted", lease)
                except BaseException as error:
                    self._fail(error, lease)
                    raise
        if self._account.diverged:
            warnings.warn("The replay diverged from the journal. Its best image and count are kept.", stacklevel=4)
        if self._listener:
            await self._listener(Finished(result))
        return result

    def _prepare(self, dispatcher: Dispatcher, lease: Lease) -> int:
        """Set up the run, and return the budget that it first had."""
        journal = lease.journal
        self._account = Account(dispatcher, journal)
        self._run = Run(self._plan, self._account, self._max_trials)
        self._run.after_batch = self._report if self._listener else None
        self._keeper = journal and BestKeeper(journal, self._run.archive)
        if not (journal and self._keeper):
            return self._max_trials
        self._run.on_best = self._keeper.offer
        if not self._account.spent:
            keep_result(journal, self._snapshot("interrupted", lease))  # what a reader finds after a crash
        budget: int = journal.first("budget", self._max_trials)
        return budget

    async def _report(self) -> None:
        if self._listener and (best := self._run.archive.best):
            improved, self._shown = best is not self._shown, best
            await self._listener(Progress(self._account.spent, self._account.retries, best, improved))

    def _fail(self, error: BaseException, lease: Lease) -> None:
        with suppress(StorageError):  # a full disk must not hide the first error
            self._conclude("error" if isinstance(error, Exception) else "interrupted", lease)
        if isinstance(error, Exception):
            resuming = (
                f" To go on, run again with resume=True; the journal is {lease.kept_at}." if lease.kept_at else ""
            )
            attach(error, self.result, f"This error's .result has the best of {self._account.spent} queries.{resuming}")

    def _conclude(self, reason: StopReason, lease: Lease) -> AttackResult:
        if self._keeper and self._keeper.kept:
            self._run.archive.adopt(self._keeper.kept)
        lease.at_risk = reason in ("error", "interrupted") and self._account.spent > 0
        self.result = self._snapshot(reason, lease)
        if lease.journal and lease.kept_at:
            keep_result(lease.journal, self.result)
        return self.result

    def _snapshot(self, reason: StopReason, lease: Lease) -> AttackResult:
        space, archive = self._plan.space, self._run.archive
        return AttackResult(
            name=self._name,
            source=Image.wrap(space.source),
            norm=space.norm,
            eps=space.eps,
            best_trial=archive.best,
            pareto_front=archive.pareto_front,
            success=bool(archive.best and archive.best.success) if self._plan.objectives.criterion else None,
            stop_reason=reason,
            queries=self._account.spent,
            retries=self._account.retries,
            history=archive.history,
            journal=lease.kept_at,
        )
