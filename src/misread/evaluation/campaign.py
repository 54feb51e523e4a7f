"""One run of an evaluation: a look at the model, then every image, then repeats if the model proved random."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from misread import norms
from misread.airt.target.model_input import ModelInput
from misread.errors import ImageError
from misread.evaluation.crews import Crew
from misread.evaluation.dataset import Item
from misread.evaluation.examiner import Case, Examiner, Finding, looks_multi_label
from misread.evaluation.example import Example
from misread.evaluation.logbook import Logbook, needs_repeats
from misread.evaluation.scheduler import Scheduler
from misread.evaluation.verdict import MULTI_LABEL_NOTE
from misread.image import Image, Pixels
from misread.optimization.account import Account
from misread.optimization.dispatch import Dispatcher
from misread.optimization.interrupt import task_group
from misread.prediction import Label, Prediction, label_key, scale_of

MOST_STARTS = 3


class Campaign:
    def __init__(
        self, items: Sequence[Item], order: list[int], examiner: Examiner, logbook: Logbook, total_queries: int | None
    ) -> None:
        self.examiner = examiner
        self.shape: tuple[int, ...] | None = None
        self._items, self._order, self._logbook, self._total_queries = items, order, logbook, total_queries
        self._labels = {index: item.label for index, item in enumerate(items) if item.label is not None}
        self._by_label: dict[Label, list[int]] = {}

    async def run(self, dispatcher: Dispatcher, crew: Crew) -> None:
        await self._survey(dispatcher)
        await Scheduler(self._logbook, self.examiner, crew, self._total_queries).run(self._cases(self._order))
        if self._logbook.model_is_random:
            self.examiner = replace(self.examiner, model_is_random=True)
            doubtful = [i for i, found in self._logbook.findings.items() if needs_repeats(found.example, self.examiner)]
            # Under a budget for the run, only the repeats are held back for this, so no search may start again.
            again = replace(self.examiner, searches_again=self._total_queries is None)
            await Scheduler(self._logbook, again, crew, None).run(self._cases(doubtful))

    async def _survey(self, dispatcher: Dispatcher) -> None:
        """Get the clean answers that must be known before any search. They are journalled, and not paid twice."""
        examiner, journal = self.examiner, self._logbook.journal
        sure_to_be_tried = self._order[: self._total_queries and self._total_queries // examiner.max_queries]
        cases, scales, is_single = self._cases(sure_to_be_tried), set(), False

        async def ask(case: Case) -> Prediction:
            clean = await examiner.ask_clean(examiner.space(case.source), Account(dispatcher, journal, case.index))
            scales.add(scale_of([clean]))
            self._labels.setdefault(case.index, clean.key)
            return clean

        async def ask_the_rest() -> None:
            for case in cases:
                await ask(case)

        if first := next(cases, None):
            self.shape = first.source.shape
            is_single = (clean := await ask(first)).is_single and not clean.outputs
            if examiner.criterion.is_default and looks_multi_label(clean):
                warnings.warn(MULTI_LABEL_NOTE, stacklevel=1)
        if is_single or (examiner.criterion.target and len(self._labels) < len(self._items)):
            async with task_group() as group:
                for _ in range(dispatcher.concurrency):
                    group.start_soon(ask_the_rest)
        if is_single:
            scale = journal.first("outputs", "logits" if "logits" in scales else "probabilities")
            self.examiner = replace(examiner, outputs=scale)
        for index in sorted(self._labels) if examiner.criterion.target else ():
            self._by_label.setdefault(label_key(self._labels[index], examiner.classes), []).append(index)

    def _cases(self, indices: Iterable[int]) -> Iterator[Case]:
        for index in indices:
            item = self._items[index]
            try:
                source = item.load()
            except ImageError as error:
                self._logbook.tally(index, Finding(Example(item.name, "error", note=str(error))))
            else:
                yield Case(index, item.name, item.label, source, self._starts(index, source))

    def _starts(self, index: int, source: Image) -> list[Pixels]:
        """Return images of the target class, in the shape of the source, the nearest first."""
        target, starts = self.examiner.criterion.target, []
        if not (target and self._by_label and index in self._labels):
            return []
        fitting = ModelInput(size=(source.shape[0], source.shape[1]), channels=source.shape[2])
        for other in self._by_label.get(label_key(target(self._labels[index]), self.examiner.classes), [])[
            :MOST_STARTS
        ]:
            with suppress(ImageError):
                starts.append(fitting.fit(self._items[other].load().pixels))
        return sorted(starts, key=lambda start: norms.length(start - source.pixels, "l2"))
