"""From the images and labels that a user gives to a checked data set, before any query."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from misread.classes import Classes, Label
from misread.errors import SettingsError
from misread.evaluation.criteria import Criterion
from misread.evaluation.dataset import Dataset, Item, from_iterable
from misread.evaluation.folders import from_folder
from misread.text import excerpt


def read_dataset(images: Any, labels: Any, criterion: Criterion) -> Dataset:
    file = Path(labels).expanduser() if isinstance(labels, str | os.PathLike) else None
    given = None if file or labels is False else labels
    path = Path(images).expanduser() if isinstance(images, str | os.PathLike) else None
    if path and not path.is_file():
        if given is not None:
            raise SettingsError("A list of labels could be in another order than a folder's files. Give a CSV file.")
        dataset = from_folder(path, file, labelled=labels is not False, has_tags=criterion.has_tags)
    elif file:
        raise SettingsError("A labels file names the images of a folder, so give that folder as the images.")
    else:
        dataset = from_iterable([path] if path else images, given, labelled=labels is not False)
    if not dataset.items:
        raise SettingsError(f"There are no images in {excerpt(str(path or images))}.")
    for item in dataset.items:
        if criterion.has_tags and isinstance(item.label, int | str):
            item.label = [item.label]
        elif isinstance(item.label, list) and criterion.is_default:
            raise SettingsError(f"{excerpt(item.name)} has several labels. Give criterion=criteria.tags_changed(...).")
    return dataset


def settle_classes(
    dataset: Dataset, given: Iterable[str] | None, the_models: Classes | None, criterion: Criterion
) -> Classes | None:
    """Return the order of the classes, and check every label against it."""
    if isinstance(given, str):
        raise SettingsError("Give classes as a list of names, in the order of the model's outputs.")
    classes = the_models if given is None else Classes(given)
    if dataset.classes and classes:
        _translate(dataset, dataset.classes, classes)
    elif dataset.classes and not all(name.isdecimal() for name in dataset.classes):
        classes = Classes(dataset.classes)
    if classes and classes is not the_models:
        order = ", ".join(f"{index} {name}" for index, name in enumerate(classes[:20])) + ", ..." * (len(classes) > 20)
        dataset.notes.append(f"Class order: {order}." + " If the model's differs, give its classes." * (given is None))
    if classes:
        for label in criterion.labels:
            classes.find(label)
        check_labels(dataset.items, classes.find)
    return classes


def check_labels(items: Iterable[Item], find: Callable[[Label], object]) -> None:
    """Raise what `find` does for the first unknown label, with the name of its image."""
    for item in items:
        try:
            for label in item.labels:
                find(label)
        except SettingsError as error:
            raise SettingsError(f"{excerpt(item.name)}: {error}") from None


def _translate(dataset: Dataset, own: list[str], classes: Classes) -> None:
    """A data set numbers its classes in its own order. Where the model knows all their names, the names decide."""
    if not all(isinstance(item.label, int) for item in dataset.items):
        return
    try:
        indices = [classes.find(name) for name in own]
    except SettingsError as error:
        if len(own) != len(classes):
            raise SettingsError(f"The data set's classes are not the model's. {error}") from None
        dataset.notes.append("The data set and the model name their classes differently, so they are matched by index.")
        return
    for item in dataset.items:
        item.label = indices[item.label] if item.label >= 0 else None  # hidden test labels are -1
