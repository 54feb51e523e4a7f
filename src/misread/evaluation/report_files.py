"""A report's files: report.json, examples.csv and report.html."""

import csv
import io
import json
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pydantic_core
from pydantic import TypeAdapter, ValidationError

from misread.errors import StorageError
from misread.evaluation import verdict
from misread.evaluation.example import Example, Setup
from misread.evaluation.image_store import ImageStore
from misread.files import replacing
from misread.text import excerpt

if TYPE_CHECKING:
    from misread.evaluation.report import Report

FORMAT_VERSION = 1
MAX_BYTES = 2**30
JOURNAL = "journal.sqlite"

_COLUMNS = ("name", "status", "distance", "queries", "label", "predicted", "fooled_as", "file", "note")
_EXAMPLES, _SETUP, _NOTES = TypeAdapter(list[Example]), TypeAdapter(Setup), TypeAdapter(list[str])


def holds_a_run(folder: Path) -> bool:
    return any(
        (folder / name).exists() for name in ("report.json", "report.html", "examples.csv", "adversarial", JOURNAL)
    )


def refuse_earlier_run(folder: Path) -> None:
    if holds_a_run(folder):
        raise StorageError(f"{excerpt(str(folder))} holds an earlier run. Resume that, or name another folder.")


def write(report: "Report", folder: Path) -> Path:
    for name, render in (("report.json", _as_json), ("examples.csv", _as_csv), ("report.html", type(report).to_html)):
        with replacing(folder / name) as path:
            path.write_text(render(report), encoding="utf-8", errors="replace", newline="")
    return folder / "report.html"


def read(path: Path) -> tuple[Setup, list[Example], list[str]]:
    path = path / "report.json" if path.is_dir() else path
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is past the limit of {MAX_BYTES // 2**20:,} MB")
        content = pydantic_core.from_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
        if content["version"] > FORMAT_VERSION:
            raise StorageError(f"{path} has format {content['version']}, from a newer misread. Upgrade to open it.")
        store, examples = ImageStore(path.parent.absolute()), _EXAMPLES.validate_python(content["examples"])
        examples = [replace(example, store=store) for example in examples]
        return _SETUP.validate_python(content), examples, _NOTES.validate_python(content["notes"])
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except (OSError, ValueError, KeyError, TypeError) as error:
        problem = f"it has no {error}" if isinstance(error, KeyError) else str(error)
    raise StorageError(f"Cannot read {excerpt(str(path))} as a report: {excerpt(problem)}")


def _as_json(report: "Report") -> str:
    """One line for each example, so that a large file stays easy to search and to compare."""
    summary = {
        "version": FORMAT_VERSION,
        **_SETUP.dump_python(report.setup),
        "verdict": verdict.headline(report),
        **{name: getattr(report, name) for name in ("clean_accuracy", "attacked_accuracy", "confidence_interval")},
        "queries": report.queries,
        "model_is_random": report.model_is_random,
        "notes": report.notes,
    }
    rows = ",\n".join(f"    {json.dumps(_EXAMPLES.dump_python([example])[0])}" for example in report.examples)
    return f'{json.dumps(summary, indent=2)[:-2]},\n  "examples": [\n{rows}\n  ]\n}}\n'


def _as_csv(report: "Report") -> str:
    text = io.StringIO()
    rows = ([_as_text(getattr(example, column)) for column in _COLUMNS] for example in report.examples)
    csv.writer(text).writerows([_COLUMNS, *rows])
    return text.getvalue()


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run a cell that begins like a formula, also after a separator of its own locale."""
    return re.sub(r"(^|[;\t\r\n])(\s*[=+\-@])", r"\1'\2", cell) if isinstance(cell, str) else cell
