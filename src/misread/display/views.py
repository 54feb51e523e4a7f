"""Choosing where to draw, and turning an attack's events into frames."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from misread import norms
from misread.display import notebook, plain
from misread.display.frame import Frame
from misread.optimization import Event, Progress, Started
from misread.optimization.events import Listener


def live_view(frame: Frame) -> AbstractContextManager[Callable[[], None]]:
    """Show a frame until the block ends. Call what this yields after each change; most calls cost nothing."""
    if notebook.is_active():
        return notebook.view(frame)
    if not sys.stdout.isatty():
        return plain.view(frame)
    from misread.display import terminal

    return terminal.view(frame)


@contextmanager
def attack_view() -> Iterator[Listener]:
    frame, started = Frame(), None

    async def listen(event: Event) -> None:
        nonlocal started
        if isinstance(event, Started):
            started, frame.title, frame.total = event, event.name, event.max_trials
        elif isinstance(event, Progress) and started:
            best = event.best_trial
            figures = dict(best.scores)
            if best.distance not in list(figures.values())[1:]:
                figures[f"{norms.NAMES[started.norm]} distance"] = best.distance
            frame.advance(event.queries, event.queries, event.retries, figures)
            frame.pictures = started.source, best.candidate
        elif not isinstance(event, Progress):
            frame.conclusion = str(event.result)
        changed()

    with live_view(frame) as changed:
        yield listen
