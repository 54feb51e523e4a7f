"""A look at a few clean predictions before a run, and an estimate of its cost."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta

from misread.airt.target import ArrayTarget
from misread.errors import ImageError
from misread.evaluation.dataset import Item
from misread.evaluation.examination import ask_clean
from misread.evaluation.rules import Rules
from misread.optimization import Target
from misread.optimization.account import Account
from misread.optimization.dispatch import Dispatcher
from misread.prediction import Prediction
from misread.text import printable


@dataclass(frozen=True)
class Preview:
    lines: list[str]
    queries: int
    """The most that the run can take."""
    hours: float

    def __str__(self) -> str:
        duration = timedelta(seconds=round(3600 * self.hours))
        estimate = f"The run takes at most {self.queries:,} queries: about {duration} (h:m:s) at the rate just seen."
        return "\n".join([*map(printable, self.lines), estimate])

    __repr__ = __str__


async def preview(
    target: Target, rules: Rules, items: Iterable[Item], count: int, queries: int, workers: int
) -> Preview:
    lines, seconds = [], list[float]()
    async with Dispatcher.open(target) as dispatcher:
        for item in items:
            try:
                space = rules.space(item.load())
            except ImageError as error:
                lines.append(str(error))
                continue
            started = time.perf_counter()
            clean = await ask_clean(rules, space, Account(dispatcher, None))
            seconds.append(time.perf_counter() - started)
            lines.append(_line(rules, item, clean))
            if len(seconds) >= count:
                break
    at_once = workers if isinstance(target, ArrayTarget) else target.manners.concurrency
    each = sorted(seconds or [0.0])[(len(seconds) - 1) // 2] / at_once
    return Preview(lines, queries, queries * max(each, 1 / (target.manners.rate_limit or float("inf"))) / 3600)


def _line(rules: Rules, item: Item, clean: Prediction) -> str:
    top = clean.label if clean.scores is None else ", ".join(f"{label} ({score:.3g})" for label, score in clean.top(3))
    if item.label is None:
        return f"{item.name}: {top}"
    is_wrong = not rules.criterion.target and rules.criterion.goal(item.label, clean).met(clean)
    return f"{item.name}, labelled {rules.names(item.labels)}: {top}" + ". Already wrong." * is_wrong
