"""A live panel in the terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from misread.display.frame import Frame
from misread.text import printable


@contextmanager
def view(frame: Frame) -> Iterator[Callable[[], None]]:
    # Live redraws from its own thread, so the panel moves even while a model blocks the event loop.
    with Live(console=Console(), get_renderable=lambda: _panel(frame), refresh_per_second=5):
        yield lambda: None


def _panel(frame: Frame) -> Panel:
    table = Table.grid(padding=(0, 2))
    table.add_column(max_width=32, no_wrap=True)
    table.add_column(justify="right", min_width=9, style="bold")
    table.add_column(style="cyan", no_wrap=True)
    for row in frame.rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    bar = ProgressBar(frame.total, frame.done, complete_style="cyan", finished_style="cyan")
    conclusion = (
        [Text(""), *(Text(printable(line)) for line in frame.conclusion.split("\n"))] if frame.conclusion else []
    )
    body = Group(bar, Text(""), Text(frame.status, style="dim"), table, *conclusion)
    return Panel(body, title=Text(printable(frame.title)), title_align="left", width=80)
