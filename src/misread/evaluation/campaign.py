"""One run of an evaluation: a look at the model, then every image, then repeats if the model proved random."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from misread import norms
from misread.airt.target.model_input import ModelInput
from misread.classes import Label, label_key
from misread.errors import ImageError
from misread.evaluation.crews import Crew
from misread.evaluation.dataset import Item
from misread.evaluation.examination import Case, Finding, ask_clean
from misread.evaluation.example import Example
from misread.evaluation.intake import check_labels
from misread.evaluation.logbook import Logbook, needs_repeats
from misread.evaluation.rules import Rules
from misread.evaluation.scheduler import Scheduler
from misread.evaluation.verdict import MULTI_LABEL_NOTE
from misread.image import Image, Pixels
from misread.optimization.account import Account
from misread.optimization.dispatch import Dispatcher
from misread.optimization.interrupt import task_group
from misread.prediction import Prediction, scale_of

MOST_STARTS = 3


class Campaign:
    def __init__(
        self, items: Sequence[Item], order: list[int], rules: Rules, logbook: Logbook, total_queries: int | None
    ) -> None:
        self.rules, self._start = rules, rules.start
        self.shape: tuple[int, ...] | None = None
        self._items, self._order, self._logbook, self._total_queries = items, order, logbook, total_queries
        self._labels = {index: item.label for index, item in enumerate(items) if item.label is not None}
        self._retries = Counter[int]()
        self._by_label: dict[Label, list[int]] = {}

    async def run(self, dispatcher: Dispatcher, crew: Crew) -> None:
        await self._survey(dispatcher)
        await Scheduler(self._logbook, self.rules, crew, self._total_queries).run(self._cases(self._order))
        if self._logbook.model_is_random:
            self.rules = replace(self.rules, model_is_random=True)
            doubtful = [i for i, found in self._logbook.findings.items() if needs_repeats(found.example, self.rules)]
            # Under a budget for the run, only the repeats are held back for this, so no search may start again.
            again = replace(self.rules, searches_again=self._total_queries is None)
            await Scheduler(self._logbook, again, crew, None).run(self._cases(doubtful))

    async def _survey(self, dispatcher: Dispatcher) -> None:
        """Get the clean answers that must be known before any search. They are journalled, and not paid twice."""
        rules, journal = self.rules, self._logbook.journal
        sure_to_be_tried = self._order[: self._total_queries and self._total_queries // rules.max_queries]
        cases, scales, is_single = self._cases(sure_to_be_tried), set(), False

        async def ask(case: Case) -> Prediction:
            clean = await ask_clean(
                rules, rules.space(case.source), account := Account(dispatcher, journal, case.index)
            )
            self._retries[case.index] = account.retries
            scales.add(scale_of([clean]))
            self._labels.setdefault(case.index, clean.key)
            return clean

        async def ask_the_rest() -> None:
            for case in cases:
                await ask(case)

        if first := next(cases, None):
            self.shape = first.source.shape
            is_single = (clean := await ask(first)).is_single and not clean.outputs
            check_labels(self._items, clean.position)
            if rules.criterion.is_default and clean.looks_multi_label:
                warnings.warn(MULTI_LABEL_NOTE, stacklevel=1)
        if is_single or (rules.criterion.target and len(self._labels) < len(self._items)):
            async with task_group() as group:
                for _ in range(dispatcher.concurrency):
                    group.start_soon(ask_the_rest)
        if is_single:
            scale = journal.first("outputs", "logits" if "logits" in scales else "probabilities")
            self.rules = replace(rules, outputs=scale)
        for index in sorted(self._labels) if rules.criterion.target else ():
            self._by_label.setdefault(label_key(self._labels[index], rules.classes), []).append(index)

    def _cases(self, indices: Iterable[int]) -> Iterator[Case]:
        for index in indices:
            item = self._items[index]
            try:
                source = item.load()
            except ImageError as error:
                self._logbook.tally(index, Finding(Example(item.name, "error", note=str(error))))
            else:
                yield Case(
                    index, item.name, item.label, source, self._starts(index, source), retries=self._retries[index]
                )

    def _starts(self, index: int, source: Image) -> list[Pixels]:
        """Return the search's own start, or images of the target class: in the source's shape, the nearest first."""
        target, images = self.rules.criterion.target, [self._start] if self._start else []
        if target and not images and index in self._labels:
            others = self._by_label.get(label_key(target(self._labels[index]), self.rules.classes), [])
            for other in others[:MOST_STARTS]:
                with suppress(ImageError):
                    images.append(self._items[other].load())
        fitting = ModelInput(size=(source.shape[0], source.shape[1]), channels=source.shape[2])
        starts = [fitting.fit(image.pixels) for image in images]
        return sorted(starts, key=lambda start: norms.length(start - source.pixels, "l2"))
