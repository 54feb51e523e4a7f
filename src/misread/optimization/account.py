"""One image's budget: every query goes through here, to be counted, journalled, or replayed."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from misread.checksums import checksum
from misread.image import Pixels
from misread.optimization.dispatch import Dispatcher, Request
from misread.optimization.journal import Journal

Judge = Callable[[int, Any], Any]
"""Turns the output for one position of a batch into what is worth keeping of it, as JSON."""


class Account:
    """Queries are numbered within their phase. A number that the journal has is answered from there, for free."""

    def __init__(self, dispatcher: Dispatcher, journal: Journal | None, example: int = 0) -> None:
        self._dispatcher, self._journal, self._example = dispatcher, journal, example
        self._asked: Counter[str] = Counter()
        self._known = {(phase, n): rest for phase, n, *rest in journal.answers(example)} if journal else {}
        self.spent = len(self._known)
        """Answers received, in this process or an earlier one."""
        self.replayed = 0
        self.retries = 0
        self.diverged = False

    @property
    def asked(self) -> int:
        """The queries so far in this pass over the example, replayed or not."""
        return self._asked.total()

    async def ask(
        self, phase: str, images: Sequence[Pixels], judge: Judge, answers: list[Any], *, limit: int, alone: bool = False
    ) -> None:
        """Put each image's answer in its place in `answers`, as it arrives.

        A place stays as it is where the answer would take `spent` past `limit`, or where an error came first.
        """
        first = self._asked[phase]
        self._asked[phase] += len(images)
        checks = [checksum(image) for image in images] if self._journal else []
        unknown = self._replay(phase, first, checks, answers) if self._known else range(len(images))
        unknown = unknown[: max(limit - self.spent, 0)]

        def deliver(position: int, output: Any) -> None:
            index = unknown[position]
            self.spent += 1
            answer = None
            try:
                answers[index] = answer = judge(index, output)
            finally:
                if self._journal:  # an answer that could not be judged was paid for too
                    where = phase if answer is not None else f"unscored {self.spent}"
                    self._journal.note(self._example, where, first + index, checks[index], answer)

        if unknown:
            request = Request([images[index] for index in unknown], deliver, alone)
            try:
                await self._dispatcher.send(request)
            finally:
                self.retries += request.retries

    async def answers(
        self, phase: str, images: Sequence[Pixels], judge: Callable[[Any], Any], *, limit: int, alone: bool = False
    ) -> list[Any]:
        """Return the answers that `limit` allows, for a caller that has no use for a batch that an error cut short."""
        answers: list[Any] = [None] * len(images)
        await self.ask(phase, images, lambda _, output: judge(output), answers, limit=limit, alone=alone)
        return [answer for answer in answers if answer is not None]

    def _replay(self, phase: str, first: int, checks: list[int], answers: list[Any]) -> list[int]:
        """Fill in the answers that the journal has, and return the positions of the rest."""
        unknown = []
        for index, check in enumerate(checks):
            known = self._known.pop((phase, first + index), None)
            if known and known[0] == check:
                answers[index] = known[1]
                self.replayed += 1
                continue
            unknown.append(index)
            if known and self._journal:
                self.diverged = True
                self._journal.retire(self._example, phase, first + index, f"diverged {self.spent} {phase} {first}")
                self._known = {key: value for key, value in self._known.items() if key[0] != phase}
        return unknown
