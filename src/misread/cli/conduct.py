"""What every command does alike: errors, exit codes and output folders."""

import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer

from misread.errors import MisreadError, SettingsError
from misread.text import printable

COULD_NOT_MEASURE = 2
INTERRUPTED = 130


@contextmanager
def exiting_on_errors() -> Iterator[None]:
    """No failure may exit with Python's usual 1, which here means that the model is too weak."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"Warning: {printable(message)}", file=sys.stderr)
            yield
    except KeyboardInterrupt:
        raise typer.Exit(INTERRUPTED) from None
    except Exception as error:
        if isinstance(error, MisreadError):
            lines = [f"Error: {error}", *(note for note in getattr(error, "__notes__", ()) if ".result" not in note)]
        else:
            lines = "".join(traceback.format_exception(error)).splitlines()
        if getattr(getattr(error, "result", None), "queries", 0) and not isinstance(error, SettingsError):
            lines.append("The work so far is kept. To go on, run the same command with --resume.")
        print(*map(printable, lines), sep="\n", file=sys.stderr)
        raise typer.Exit(COULD_NOT_MEASURE) from None


def free_folder(name: str, *, latest: bool = False) -> Path:
    """Return the first of name, name-2, ... that is unused, or with `latest` the last that is used."""
    numbers = [path.name.removeprefix(name).removeprefix("-") or "1" for path in Path().glob(f"{name}*")]
    number = max((int(number) for number in numbers if number.isdecimal()), default=0) + (not latest)
    return Path(name if number <= 1 else f"{name}-{number}")
