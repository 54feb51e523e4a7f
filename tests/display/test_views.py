import io

import pytest
from rich.console import Console

from misread.airt import simba_search
from misread.display import magnified_difference, notebook, terminal
from misread.display.frame import Frame
from misread.image import Image
from tests.support.models import Linear, grey_noise

NAME = "[red]<b>\x1b[2J"


@pytest.fixture
def frame():
    frame = Frame(title=NAME, total=1000, pictures=(Image(grey_noise()), Image(grey_noise(seed=1))))
    for done in range(1, 501):
        frame.advance(done, done, 0, {NAME: done / 1000})
    return frame


def test_a_pipe_gets_a_few_plain_lines(capsys):
    result = Linear(grey_noise()).attack(simba_search(), name=NAME).run_sync(console=True)
    lines = capsys.readouterr().out.splitlines()
    assert 3 <= len(lines) <= 7
    assert lines[-1] == str(result)
    assert "\x1b" not in "".join(lines)


def test_the_terminal_panel(frame):
    Console(file=(screen := io.StringIO()), width=80).print(terminal._panel(frame))
    for part in ("500 / 1,000 queries", "queries/s", "left", "▁▁", "██", r"[red]<b>\x1b[2J"):
        assert part in screen.getvalue()


def test_the_notebook_view(frame):
    html = notebook.to_html(frame)
    assert html.count("<img") == 3
    assert "[red]&lt;b&gt;" in html
    assert "[red]<b>" not in html


def test_a_difference_of_one_level_becomes_visible():
    difference, factor = magnified_difference(Image([[100, 100]]), Image([[101, 100]]))
    assert difference.pixels.ravel().tolist() == pytest.approx([1, 0.5])
    assert factor == pytest.approx(127.5, rel=1e-4)
