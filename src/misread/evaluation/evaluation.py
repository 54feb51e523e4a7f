"""A whole data set against one target."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, cast

import anyio
import numpy as np

from misread import norms
from misread.airt.search.guide import load_surrogates
from misread.airt.target import as_target
from misread.checksums import digest
from misread.display import live_view
from misread.display.frame import Frame
from misread.errors import SettingsError, StorageError
from misread.evaluation import assembly, crews
from misread.evaluation.campaign import Campaign
from misread.evaluation.criteria import Criterion, CriterionLike
from misread.evaluation.example import SWEEP_QUERIES, Setup
from misread.evaluation.intake import read_dataset, settle_classes
from misread.evaluation.logbook import Logbook
from misread.evaluation.preview import Preview, preview
from misread.evaluation.report import Report
from misread.evaluation.report_files import JOURNAL, refuse_earlier_run
from misread.evaluation.rules import Rules
from misread.image import Image, ImageLike
from misread.norms import Eps, Norm
from misread.optimization import Search, Target
from misread.optimization.dispatch import Dispatcher
from misread.optimization.interrupt import attach, run_sync, task_group, until_interrupted
from misread.optimization.journal import Journal
from misread.optimization.lease import JournalPlace, Lease, lease_journal
from misread.optimization.search import SearchLike
from misread.settings import Count, Natural, checked, either
from misread.transforms import Transform, Transforms

LARGEST_SEARCH_SIZE = 384


class Evaluation:
    """Attacks every image, confirms each success, and reports. docs/evaluation.md describes the arguments.

    Everything that can be checked without a query is checked here.
    """

    @checked
    def __init__(
        self,
        target: Any,
        images: Any,
        labels: Iterable[Any] | str | os.PathLike[str] | Literal[False] | None = None,
        *,
        norm: Norm | None = None,
        eps: Eps | None = None,
        max_queries: Count = 1000,
        total_queries: Count | None = None,
        criterion: CriterionLike | None = None,
        search: SearchLike | None = None,
        surrogates: Sequence[Any] = (),
        gradients: bool = False,
        classes: Iterable[str] | None = None,
        sample: Count | None = None,
        mask: ImageLike | None = None,
        transforms: Transforms | None = None,
        search_size: Count | None = None,
        survival: Transforms | None = None,
        survival_views: Count = 20,
        quantize: bool = True,
        seed: Natural = 0,
        executor: Executor | None = None,
        workers: Count | None = None,
        out: str | os.PathLike[str] | None = None,
        journal: JournalPlace = None,
    ) -> None:
        self.target = as_target(target)
        self.target.check(quantize)
        _check_means(self.target, search, surrogates, gradients, transforms, executor, workers)
        if total_queries is not None and total_queries < max_queries:
            raise SettingsError(f"total_queries={total_queries} cannot pay for one image at max_queries={max_queries}.")
        if survival is not None and 2 * (survival_views + SWEEP_QUERIES) > max_queries:
            raise SettingsError(
                f"Measuring survival takes {survival_views} views and {SWEEP_QUERIES} queries for its plots, "
                f"which is over half of max_queries={max_queries}."
            )
        fooled_means, strategy = Criterion.of(criterion), None if search is None else Search.of(search)
        norm, eps = _bound(norm, eps, strategy, quantize)
        self._dataset = read_dataset(images, labels, fooled_means)
        self._rules = Rules(
            criterion=fooled_means,
            norm=norm,
            eps=eps,
            max_queries=max_queries,
            first_max_queries=max_queries,
            seed=seed,
            quantize=quantize,
            mask=None if mask is None else Image(mask),
            search=strategy,
            gradients=gradients,
            transform=None if transforms is None else Transform.of(transforms),
            search_size=search_size or _default_search_size(self.target, norm),
            survival=None if survival is None else Transform.of(survival),
            survival_views=survival_views,
            surrogates=load_surrogates(surrogates),
            classes=settle_classes(self._dataset, classes, self.target.classes, fooled_means),
        )
        rng = np.random.default_rng(seed)
        self._chosen = self._dataset.sample(sample, rng)
        self._order: list[int] = rng.permutation(self._chosen).tolist()
        self._total_queries, self._executor, self._workers = total_queries, executor, workers
        self._out = None if out is None else Path(out).expanduser()
        self._journal = self._out / JOURNAL if self._out and journal is None else journal
        self.report: Report | None = None
        """The report of the latest run, however it ended."""

    @property
    def notes(self) -> list[str]:
        """What was assumed or skipped in reading the data set."""
        return self._dataset.notes

    async def run(self, *, resume: bool = False) -> Report:
        """Run the evaluation. With `resume`, go on from its journal, if it has one."""
        return await self._execute(resume, None)

    def run_sync(self, *, resume: bool = False, console: bool = False) -> Report:
        """`run`, or `console`, for code that is not async. It works inside a running event loop too."""
        return run_sync(self.console if console else self.run, resume=resume)

    async def console(self, *, resume: bool = False) -> Report:
        """`run`, with a live display that suits the terminal, notebook or pipe."""
        frame = Frame(title=self.target.name, unit="images", total=len(self._order))

        def show(logbook: Logbook, queries: int) -> None:
            counts = {
                status.replace("_", " "): logbook.statuses[status]
                for status in ("fooled", "not_found", "already_wrong")
            }
            frame.advance(len(logbook.findings), queries, logbook.retries, {**counts, "queries": queries})
            changed()

        with live_view(frame) as changed:
            report = await self._execute(resume, show)
            frame.conclusion = str(report)
        return report

    def preview(self, images: int = 5) -> Preview:
        """Ask about a few clean images, and estimate what the whole run would take."""
        items = (self._dataset.items[index] for index in self._order)
        most = min(len(self._order) * self._rules.max_queries, self._total_queries or np.inf)
        return run_sync(
            preview,
            target=self.target,
            rules=self._rules,
            items=items,
            count=images,
            queries=int(most),
            workers=self._workers or 1,
        )

    async def _execute(self, resume: bool, show: Callable[[Logbook, int], None] | None) -> Report:
        if self._out and not resume:
            refuse_earlier_run(self._out)
        settings = self._settings()
        with (
            lease_journal(self._journal, f"evaluation-{settings['images']}", settings, resume) as lease,
            nullcontext(lease.journal) if lease.journal else Journal(None) as journal,
        ):
            logbook = Logbook(journal)
            rules = replace(self._rules, first_max_queries=journal.first("budget", self._rules.max_queries))
            campaign = Campaign(self._dataset.items, self._order, rules, logbook, self._total_queries)
            try:
                finished = await until_interrupted(lambda: self._conduct(campaign, logbook, show))
            except BaseException as error:
                with suppress(StorageError):  # a full disk must not hide the first error
                    self._conclude(campaign, logbook, lease, finished=False)
                attach(error, self.report, "This error's .result is the report so far. To go on, resume the run.")
                raise
            return self._conclude(campaign, logbook, lease, bool(finished))

    async def _conduct(self, campaign: Campaign, logbook: Logbook, show: Callable[[Logbook, int], None] | None) -> bool:
        async def keep_showing(show: Callable[[Logbook, int], None]) -> None:
            while True:
                show(logbook, max(logbook.queries, dispatcher.answers))
                await anyio.sleep(0.1)

        with crews.process_pool(self._workers) if self._workers else nullcontext(self._executor) as executor:
            async with Dispatcher.open(self.target) as dispatcher, task_group() as group:
                if show:
                    group.start_soon(keep_showing, show)
                await campaign.run(dispatcher, self._crew(dispatcher, logbook.journal, executor))
                group.cancel_scope.cancel()
        if show:
            show(logbook, logbook.queries)
        return True

    def _crew(self, dispatcher: Dispatcher, journal: Journal, executor: Executor | None) -> crews.Crew:
        if self._rules.gradients:
            from misread.evaluation.gradients import ByGradients

            return ByGradients(dispatcher, journal, cast(Any, self.target))
        if executor:
            return crews.Workers(executor, self.target, journal, len(self._order))
        return crews.InProcess(dispatcher, journal)

    def _conclude(self, campaign: Campaign, logbook: Logbook, lease: Lease, finished: bool) -> Report:
        lease.at_risk = any(logbook.journal.count(index) for index in self._order)
        rules, items = campaign.rules, self._dataset.items
        setup = Setup(
            model=self.target.name,
            norm=rules.norm,
            eps=rules.eps,
            criterion=rules.description,
            survival=None if rules.survival is None else repr(rules.survival),
            max_queries=rules.max_queries,
            seed=rules.seed,
            labelled=any(item.label is not None for item in items),
            finished=finished,
            gradients=rules.gradients,
            shape=campaign.shape,
        )
        self.report = assembly.assemble(setup, self._dataset, self._chosen, rules, logbook, self._out)
        lease.at_risk &= not finished  # only now, because a full disk could have kept the report from being written
        return self.report

    def _settings(self) -> dict[str, Any]:
        items = [self._dataset.items[index] for index in self._chosen]
        data = {"images": digest([item.name for item in items]), "labels": digest([item.label for item in items])}
        return {**self.target.settings, **data, **self._rules.settings}


def _check_means(
    target: Target,
    search: SearchLike | None,
    surrogates: Sequence[Any],
    gradients: bool,
    transforms: Transforms | None,
    executor: Executor | None,
    workers: int | None,
) -> None:
    """Refuse ways of attacking that do not go together."""
    if isinstance(search, Search) and (search.source is not None or search.adversarial_objective):
        raise SettingsError("An evaluation has its own images and criterion. Give its search neither.")
    if search is not None and len(surrogates):
        raise SettingsError("Surrogates guide the default search. Give either search or surrogates.")
    if gradients and not hasattr(target, "classifier"):
        raise SettingsError(f"Gradients need a torch module, timm:NAME or hf:NAME, not {target!r}.")
    if gradients and (search or len(surrogates) or transforms or executor or workers):
        raise SettingsError("With gradients there is no use for a search, surrogates, transforms or workers.")
    if executor and workers:
        raise SettingsError("Give either executor or workers, not both.")
    if (executor or workers) and target.is_remote:
        raise SettingsError("A URL is driven from one process, so that its rate limit holds. Raise its concurrency.")


def _bound(norm: Norm | None, eps: float | None, search: Search | None, quantize: bool) -> tuple[Norm, float | None]:
    if search:
        norm, eps = either("norm", norm, search.norm), either("eps", eps, search.eps)
    return norms.bound(norm, eps, quantize), eps


def _default_search_size(target: Target, norm: Norm) -> int | None:
    """Detail that is finer than the model's input is lost on the way there. Most models take 224 to 384 pixels."""
    stated = getattr(getattr(target, "protocol", target), "input", None)
    if norm in ("l0", "l1"):
        return None
    return max(stated.short_side or 0, *stated.size) if stated and stated.size else LARGEST_SEARCH_SIZE
