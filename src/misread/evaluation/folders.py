"""The images in a folder, labelled by a CSV file, by their sub-folders, or not at all."""

import os
import re
import unicodedata
from pathlib import Path

from misread.errors import SettingsError
from misread.evaluation.dataset import Dataset, Item
from misread.evaluation.labels_file import Row, read_labels
from misread.text import excerpt

SUFFIXES = frozenset(".png .jpg .jpeg .jfif .bmp .gif .tif .tiff .webp .ppm .pgm .pbm .jp2 .avif".split())  # noqa: SIM905


def from_folder(folder: Path, labels: Path | None, *, labelled: bool, has_tags: bool) -> Dataset:
    if not folder.is_dir():
        raise SettingsError(f"There is no folder or image at {excerpt(str(folder))}.")
    files = _files(folder)
    names = [name for name in files if Path(name).suffix.lower() in SUFFIXES]
    nested = [name for name in names if "/" in name]
    dataset = Dataset([])
    if labels:
        dataset.items = _labelled(folder, files, labels, has_tags)
    elif labelled and 2 * len(nested) > len(names):
        dataset.items = [Item(name, folder / name, name.partition("/")[0]) for name in nested]
        dataset.classes = sorted({item.label for item in dataset.items})
    else:
        dataset.items = [Item(name, folder / name, None) for name in names]
    used = {item.image for item in dataset.items} | {labels}
    if skipped := [name for name in files if folder / name not in used]:
        dataset.notes.append(
            f"Files skipped, as no image or without a label: {len(skipped):,} ({excerpt(skipped[:3])})."
        )
    return dataset


def _files(folder: Path) -> list[str]:
    """Leaves out hidden files, and the folders of earlier reports, whose adversarial images are no data."""
    names, visited = [], set()
    for parent, children, files in os.walk(folder, followlinks=True):
        here = Path(parent)
        if (real := here.resolve()) in visited or (here != folder and {"report.json", "journal.sqlite"} & {*files}):
            children.clear()
            continue
        visited.add(real)
        children[:] = sorted(name for name in children if not name.startswith(".") and name != "__MACOSX")
        prefix = "" if here == folder else f"{here.relative_to(folder).as_posix()}/"
        names += [prefix + name for name in files if not name.startswith(".")]
    return sorted(names)


def _labelled(folder: Path, files: list[str], labels: Path, has_tags: bool) -> list[Item]:
    known, spellings = set(files), dict[str, list[str]]()
    for name in files:
        spellings.setdefault(_folded(name), []).append(name)
    rows, missing = dict[str, Row](), []
    for row in read_labels(labels):
        where = f"Line {row.line} of {excerpt(str(labels))}"
        if not row.image or not (row.label or has_tags):
            raise SettingsError(
                f"{where} has no {'label' if row.image else 'image'}: {excerpt(row.image or row.label)}"
            )
        name = row.image.replace("\\", "/").removeprefix("./")
        if name not in known and len(alike := spellings.get(_folded(name), [])) == 1:
            name = alike[0]
        if name not in known and not os.path.isfile(folder / name):  # noqa: PTH113  (Path raises on a long name)
            missing.append(f"{excerpt(row.image)} (line {row.line})")
        elif (first := rows.setdefault(name, row)).label != row.label:
            raise SettingsError(f"{where} labels {excerpt(name)} differently from line {first.line}.")
    if missing:
        more = f" and {len(missing) - 5:,} more" * (len(missing) > 5)
        raise SettingsError(
            f"{excerpt(str(folder))} lacks files that {labels.name} lists: {', '.join(missing[:5])}{more}."
        )
    return [Item(name, folder / name, _tags(row.label) if has_tags else row.label) for name, row in rows.items()]


def _tags(cell: str) -> list[str]:
    return [tag.strip() for tag in re.split(r"[|;,]", cell) if tag.strip()]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
