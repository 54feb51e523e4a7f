"""Labels, in all the ways that people and models spell them."""

import difflib
import functools
import itertools
from collections.abc import Collection, Iterable
from typing import TypeAlias

from misread.errors import SettingsError
from misread.text import excerpt

Label: TypeAlias = int | str
MAX_CLASSES = 1_000_000
MOST_SUGGESTED = 25_000
"""Near misses are sought among this many names, because each takes some 50 microseconds."""


class Classes(tuple[str, ...]):
    """The names of a model's classes, in the order of its outputs."""

    def __new__(cls, names: Iterable[object]) -> "Classes":
        classes = super().__new__(cls, map(str, itertools.islice(names, MAX_CLASSES + 1)))
        if len(classes) > MAX_CLASSES:
            raise SettingsError(f"There are more class names than the limit of {MAX_CLASSES:,}.")
        return classes

    def find(self, label: Label) -> int:
        """Return the index of a class that is given by name or by index."""
        index = as_index(label)
        found = self._exact.get(str(label)) or (index is None and self._loose.get(fold(str(label))))
        if found and len(found) > 1:
            raise SettingsError(f"{excerpt(repr(label))} names the classes {found}. Give the index of one.")
        if found:
            return found[0]
        if index is None or not 0 <= index < len(self):
            raise _unknown(label, self)
        return index

    @functools.cached_property
    def _exact(self) -> dict[str, list[int]]:
        return _positions((name, index) for index, name in enumerate(self))

    @functools.cached_property
    def _loose(self) -> dict[str, list[int]]:
        """ImageNet's names are lists of synonyms, such as 'tabby, tabby cat'."""
        return _positions((fold(part), i) for i, name in enumerate(self) for part in {name, *name.split(",")})


def label_key(label: Label, classes: Classes | None) -> Label:
    """Return one spelling for all the ways to write a label."""
    return classes.find(label) if classes else fold(str(label))


def same_label(a: Label, b: Label, classes: Classes | None) -> bool:
    return label_key(a, classes) == label_key(b, classes)


def _unknown(label: Label, known: Collection[str]) -> SettingsError:
    parts = {fold(part): name for name in itertools.islice(known, MOST_SUGGESTED) for part in name.split(",")}
    near = dict.fromkeys(parts[part] for part in difflib.get_close_matches(fold(str(label)), parts, 3))
    hint = f"Near misses: {excerpt(list(near))}" if near else f"It has {len(known)}: {excerpt(list(known))}"
    return SettingsError(f"The model has no class {excerpt(repr(label))}. {hint}")


def as_index(label: Label) -> int | None:
    return int(label) if not isinstance(label, str) or (len(label) < 20 and label.strip().isdecimal()) else None


def fold(name: str) -> str:
    return name.replace("_", " ").strip().casefold()


def _positions(pairs: Iterable[tuple[str, int]]) -> dict[str, list[int]]:
    positions: dict[str, list[int]] = {}
    for name, index in pairs:
        if index not in positions.setdefault(name, []):
            positions[name].append(index)
    return positions
