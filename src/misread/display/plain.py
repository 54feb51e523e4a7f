"""A few plain lines, for a pipe or a log."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from misread.display.frame import Frame
from misread.text import printable

LINES = 5


@contextmanager
def view(frame: Frame) -> Iterator[Callable[[], None]]:
    printed = -1

    def changed() -> None:
        nonlocal printed
        if printed < (due := frame.done * LINES // frame.total) < LINES and frame.conclusion is None:
            printed = due
            figures = "".join(f"; {name} {value}" for name, value, _ in frame.rows)
            print(printable(f"{frame.title}: {frame.status}{figures}"), flush=True)

    yield changed
    if frame.conclusion:
        print(*map(printable, frame.conclusion.split("\n")), sep="\n", flush=True)
