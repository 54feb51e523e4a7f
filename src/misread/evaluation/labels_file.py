"""Reading labels and class names from files as people and spreadsheets save them."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from misread.classes import MAX_CLASSES
from misread.errors import SettingsError
from misread.text import excerpt

MAX_FILE_BYTES = 256 * 2**20

_IMAGE_COLUMNS = ("image", "file", "filename", "file name", "path")
_LABEL_COLUMNS = ("label", "labels", "class", "tags")
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50


class Row(NamedTuple):
    line: int
    image: str
    label: str


def read_labels(path: Path) -> list[Row]:
    """Return the rows below the first line that has the columns image and label, under any usual separator."""
    text = read_text(path)
    try:
        for separator in _SEPARATORS:
            if (rows := _table(path, text, separator)) is not None:
                return rows
    except csv.Error as error:
        raise SettingsError(f"{excerpt(str(path))} is not a table: {error}.") from None
    raise SettingsError(
        f"{excerpt(str(path))} has no header with the columns image and label. It begins: {excerpt(text[:80])}"
    )


def read_lines(path: Path) -> list[str]:
    """Return the lines that are not empty, as of a file with one class name on each."""
    lines = [line.strip() for line in read_text(path).splitlines() if line.strip()]
    if not 0 < len(lines) <= MAX_CLASSES:
        raise SettingsError(f"{excerpt(str(path))} has {len(lines):,} lines; give from 1 to {MAX_CLASSES:,}.")
    return lines


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise SettingsError(f"{excerpt(str(path))} is past the limit of {MAX_FILE_BYTES // 2**20} MB.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SettingsError(f"{excerpt(str(path))} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except OSError as error:
        raise SettingsError(f"Cannot read {excerpt(str(path))}: {error.strerror}.") from None


def _table(path: Path, text: str, separator: str) -> list[Row] | None:
    lines = _filled_lines(text, separator)
    for _, (_, header) in zip(range(_HEADER_WITHIN), lines, strict=False):
        names = [cell.casefold().replace("_", " ") for cell in header]
        found = [next((name for name in known if name in names), None) for known in (_IMAGE_COLUMNS, _LABEL_COLUMNS)]
        if None not in found:
            break
    else:
        return None
    if any(names.count(str(name)) > 1 for name in found):
        raise SettingsError(f"{excerpt(str(path))} has one of the columns {found} twice. Remove or rename one.")
    columns, rows = [names.index(str(name)) for name in found], []
    for line, cells in lines:
        if cells == header:  # files that were joined together
            continue
        if any(cells[len(header) :]):
            raise SettingsError(
                f"Line {line} of {excerpt(str(path))} has more cells than the header. "
                f"Put quotes around any value that holds {separator!r}."
            )
        image, label = (cells[column] if column < len(cells) else "" for column in columns)
        rows.append(Row(line, image, _as_typed(label)))
    return rows


def _as_typed(label: str) -> str:
    """A spreadsheet or NumPy writes class 3 as 3.0, 3,00 or 3.0e+00, and an East Asian keyboard at full width."""
    label = unicodedata.normalize("NFKC", label) if label.isdecimal() else label
    if re.fullmatch(r"\d+[.,]0{1,2}|\d(\.\d+)?[eE]\+\d\d?", label):
        number = float(label.replace(",", "."))
        return str(int(number)) if number.is_integer() else label
    return label


def _filled_lines(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        if any(stripped := [cell.strip() for cell in cells]):
            yield reader.line_num, stripped
