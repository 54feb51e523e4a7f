"""A data set: named images with labels, each loaded only when its turn comes."""

import contextlib
import functools
import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from misread.errors import ImageError, SettingsError
from misread.image import Image
from misread.optimization.journal import pack, unpack
from misread.text import excerpt

_IMAGE_KEYS = ("image", "img", "pixel_values")
_LABEL_KEYS = ("label", "labels", "fine_label")


@dataclass(slots=True)
class Item:
    name: str
    image: Any
    """Something that `Image` accepts, or a function that returns it."""
    label: Any
    """None takes the model's own clean answer."""

    def __post_init__(self) -> None:
        self.name = self.name.encode(errors="replace").decode()  # a file's name need not be valid text

    @property
    def labels(self) -> list[Any]:
        """Its tags, its one label, or none."""
        return [] if self.label is None else self.label if isinstance(self.label, list) else [self.label]

    def load(self) -> Image:
        try:
            image = self.image() if callable(self.image) else self.image
        except OSError as error:  # a data set that decodes its own files
            raise ImageError(f"Cannot read {excerpt(self.name)}: {error}") from None
        return Image(image.get("bytes") or image["path"] if isinstance(image, Mapping) else image)


@dataclass
class Dataset:
    items: list[Item]
    classes: list[str] | None = None
    """The order of the classes, where the data set itself suggests one."""
    notes: list[str] = field(default_factory=list)

    def sample(self, count: int | None, rng: np.random.Generator) -> list[int]:
        """Return the indices of `count` items, drawn evenly across classes, in the data set's order."""
        by_class: dict[str, list[int]] = {}
        for index in rng.permutation(len(self.items)).tolist():
            by_class.setdefault(str(self.items[index].label), []).append(index)
        turns = sorted(
            (turn, i, index) for i, group in enumerate(by_class.values()) for turn, index in enumerate(group)
        )
        return sorted(index for _, _, index in turns[:count])


def from_iterable(images: Any, labels: Iterable[Any] | None, *, labelled: bool) -> Dataset:
    """Rows may be images, (image, label) pairs or mappings. Sequences are read lazily, and the rest set aside."""
    if isinstance(images, Mapping) or not (isinstance(images, Iterable) or hasattr(images, "__getitem__")):
        raise SettingsError(f"images={excerpt(images)}: give a folder, or a list or other iterable of images.")
    if getattr(images, "ndim", 3) < 3 or (getattr(images, "ndim", 0) == 3 and images.shape[-1] == 3):
        raise SettingsError(f"An array of shape {tuple(images.shape)} is no batch of images. Put one image in a list.")
    label_key = next((key for key in _LABEL_KEYS if key in (getattr(images, "features", None) or ())), None)
    items = (
        _sequence(images, label_key)
        if hasattr(images, "__len__") and hasattr(images, "__getitem__")
        else _spooled(images)
    )
    if labels is not None or not labelled:
        given = [_plain(label) for label in labels] if labels is not None else [None] * len(items)
        if len(given) != len(items):
            raise SettingsError(f"There are {len(items):,} images, but {len(given):,} labels.")
        for item, label in zip(items, given, strict=True):
            item.label = label
    _name_uniquely(items)
    classes = getattr(images.features[label_key], "names", None) if label_key else getattr(images, "classes", None)
    return Dataset(items, classes if labels is None and labelled else None)


def _sequence(rows: Any, label_key: str | None) -> list[Item]:
    def image_at(index: int) -> Any:
        return _split(rows[index])[0]

    rows = rows.tolist() if hasattr(rows, "iloc") else rows  # a pandas column is indexed by its labels
    if label_key:  # a Hugging Face data set gives a column without decoding any image
        return [Item(str(i), functools.partial(image_at, i), _plain(label)) for i, label in enumerate(rows[label_key])]
    items = []
    for index in range(len(rows)):
        image, label = _split(rows[index])
        items.append(Item(_name(image, index), functools.partial(image_at, index), label))
    return items


def _spooled(rows: Iterable[Any]) -> list[Item]:
    """A generator can be read only once, so its images wait in a temporary file, and not in memory."""
    spool, items = tempfile.TemporaryFile(), []  # noqa: SIM115  (it lives as long as the items)

    def read(start: int, length: int) -> Any:
        spool.seek(start)
        return unpack(spool.read(length))

    for index, row in enumerate(rows):
        image, label = _split(row)
        items.append(item := Item(_name(image, index), image, label))
        if not isinstance(image, str | os.PathLike):
            with contextlib.suppress(ImageError):  # it fails again when its turn comes, and becomes an error row
                item.image = functools.partial(read, spool.tell(), spool.write(pack(item.load().pixels)))
    return items


def _split(row: Any) -> tuple[Any, Any]:
    if isinstance(row, tuple) and len(row) == 2:
        return row[0], _plain(row[1])
    if not isinstance(row, Mapping) or "bytes" in row:
        return row, None
    image_key = next((key for key in _IMAGE_KEYS if key in row), None)
    if image_key is None:
        raise SettingsError(f"A row has none of the keys {_IMAGE_KEYS}, only {excerpt(list(row))}.")
    return row[image_key], next((_plain(row[key]) for key in _LABEL_KEYS if key in row), None)


def _plain(label: Any) -> Any:
    label = label.tolist() if hasattr(label, "tolist") else label
    if isinstance(label, list | tuple | set | frozenset):
        return [_plain(tag) for tag in (sorted(label, key=str) if isinstance(label, set | frozenset) else label)]
    if isinstance(label, bool) or (isinstance(label, float) and label.is_integer()):
        return int(label)
    if not (label is None or isinstance(label, int | str)):
        raise SettingsError(f"The label {excerpt(repr(label))} is neither a class index nor a name.")
    return label


def _name(image: Any, index: int) -> str:
    is_path = isinstance(image, os.PathLike) or (isinstance(image, str) and not image.startswith("data:"))
    return Path(image).as_posix() if is_path else str(index)


def _name_uniquely(items: list[Item]) -> None:
    """Absolute paths become relative to the folder that they share."""
    if absolute := [item for item in items if Path(item.name).is_absolute()]:
        shared = os.path.commonpath([Path(item.name).parent for item in absolute])
        for item in absolute:
            item.name = Path(item.name).relative_to(shared).as_posix()
    seen = Counter[str]()
    for item in items:
        seen[item.name] += 1
        item.name += f" ({seen[item.name]})" * (seen[item.name] > 1)
