"""A report's folder: report.json, examples.csv, report.html and the adversarial images."""

import csv
import io
import itertools
import json
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

import numpy as np
import pydantic_core
from pydantic import TypeAdapter, ValidationError

from misread.errors import StorageError
from misread.evaluation import verdict
from misread.evaluation.example import Example, Setup
from misread.image import Image, is_on_grid
from misread.text import excerpt

if TYPE_CHECKING:
    from misread.evaluation.report import Report

FORMAT_VERSION = 1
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


class ImageStore:
    """The adversarial images, in a report's folder or in a temporary one that lasts as long as the report."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder or Path(tempfile.mkdtemp(prefix="misread-"))
        self._taken: set[str] = set()
        if folder is None:
            weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)

    def write(self, name: str, image: Image) -> str:
        """Pixels that are off the 8-bit grid are kept exactly, in an .npy file beside the PNG."""
        parts = [re.sub(r'[\x00-\x1f<>:"|?*]', "_", part) for part in re.split(r"[/\\]", name) if part.strip(". ")]
        stem = PurePosixPath("adversarial", *(parts or ["image"]))
        stem = stem.with_name(stem.stem.encode()[:200].decode(errors="ignore"))
        files = (f"{stem}{f'-{n}' if n > 1 else ''}.png" for n in itertools.count(1))
        file = next(file for file in files if file.casefold() not in self._taken)
        self._taken.add(file.casefold())
        with _replacing(self._folder / file) as path:
            path.write_bytes(image.to_png())
        if not is_on_grid(image.pixels):
            with _replacing((self._folder / file).with_suffix(".npy")) as path, path.open("wb") as exact:
                np.save(exact, image.pixels)
        return file

    def read(self, file: str) -> Image:
        exact = self._path(file).with_suffix(".npy")
        return Image(np.load(exact) if exact.exists() else self._path(file))

    def copy(self, other: "ImageStore", file: str) -> None:
        for name in (file, str(PurePosixPath(file).with_suffix(".npy"))):
            if name == file or other._path(name).exists():
                with _replacing(self._path(name)) as path:
                    shutil.copyfile(other._path(name), path)

    def _path(self, file: str) -> Path:
        if not (path := self._folder / file).resolve().is_relative_to(self._folder.resolve()):
            raise StorageError(f"The report names a file outside its folder: {excerpt(file)}")
        return path

    def __reduce__(self) -> tuple[Any, ...]:
        return ImageStore, (self._folder,)


def write(report: "Report", folder: Path) -> Path:
    for name, render in (("report.json", _as_json), ("examples.csv", _as_csv), ("report.html", type(report).to_html)):
        with _replacing(folder / name) as path:
            path.write_text(render(report), encoding="utf-8", errors="replace", newline="")
    return folder / "report.html"


def read(path: Path) -> tuple[Setup, list[Example], list[str]]:
    path = path / "report.json" if path.is_dir() else path
    try:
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


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Yield a file that takes the place of `path` once it is whole, so that a full disk spoils nothing."""
    partial = path.with_name(f".{path.name}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise StorageError(f"Cannot write {excerpt(str(path))}: {error.strerror}.") from None
