"""Reading a JSON reply by JSONPath."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jsonpath_ng import Child, DatumInContext, Fields, JSONPath, Root, This
from jsonpath_ng.exceptions import JSONPathError
from jsonpath_ng.ext.parser import parse
from jsonpath_ng.ext.filter import Expression, Filter

from misread.errors import ReplyError, SettingsError
from misread.prediction import Prediction
from misread.scorers.scorer import Query, Scorer
from misread.text import excerpt

MAX_PATH_LENGTH = 1000


class MissingKey(ReplyError):
    """The reply lacks a key that the path names."""


def json_path(path: str, *, default: float | None = None) -> Scorer:
    """The number at `path` in the reply; the largest, if it matches several.

    A filter that matches nothing scores 0, because top-k replies leave labels out. A missing key is an error.
    `default` replaces both.
    """
    query_path, number = ReplyPath(path), Scorer(lambda value: value, f"json_path({path!r})")

    def evaluate(query: Query) -> float:
        try:
            values = query_path.find(query.output.raw if isinstance(query.output, Prediction) else query.output)
        except MissingKey:
            if default is None:
                raise
            return default
        return max(map(number, values), default=default or 0.0)

    return Scorer.on_query(evaluate, number.name)


class ReplyPath:
    """A JSONPath that is followed one step at a time, to tell a filter without matches from a missing key."""

    def __init__(self, path: str) -> None:
        if len(path) > MAX_PATH_LENGTH:
            raise SettingsError(f"The JSONPath has {len(path):,} characters; the limit is {MAX_PATH_LENGTH:,}.")
        self.path = path
        try:
            self._steps = [(step, _simple_test(step)) for step in _flatten(parse(path))]
        except (JSONPathError, ValueError, RecursionError) as error:
            raise SettingsError(f"{excerpt(repr(path))} is not a JSONPath: {excerpt(str(error))}") from None

    def find(self, reply: Any) -> list[Any]:
        root = DatumInContext(_plain(reply))
        if not isinstance(root.value, dict | list | int | float):
            raise ReplyError(f"{self.path} expected JSON.", excerpt(reply))
        found = [root]
        for step, test in self._steps:
            parents, found = found, []
            for parent in parents:
                found += self._take(step, test, parent)
            if not found and isinstance(step, Filter) and all(isinstance(p.value, list | dict) for p in parents):
                return []
            if not found:
                raise self._missing(step, parents[0].value)
        return [datum.value for datum in found]

    def _take(self, step: JSONPath, test: tuple[str, Any] | None, parent: DatumInContext) -> list[DatumInContext]:
        if test and isinstance(parent.value, list) and parent.value:
            key, wanted = test
            entries = [entry for entry in parent.value if isinstance(entry, dict) and key in entry]
            if not entries:
                raise self._missing(key, parent.value[0])
            if wanted is not None:
                # Twenty times faster than the general filter, on a reply with a thousand entries.
                return [DatumInContext(entry, context=parent) for entry in entries if entry[key] == wanted]
        return step.find(parent)

    def _missing(self, step: object, value: Any) -> MissingKey:
        keys = f" among the keys {excerpt(str(list(value)))}" if isinstance(value, dict) else ""
        return MissingKey(f"{self.path} finds no {step}{keys}.", excerpt(value))


def _flatten(path: JSONPath) -> list[JSONPath]:
    if isinstance(path, Child):
        return _flatten(path.left) + _flatten(path.right)
    return [] if isinstance(path, Root) else [path]


def _simple_test(step: JSONPath) -> tuple[str, str | None] | None:
    """For a filter that compares one key, return the key, and the text that it must equal if that is the test."""
    match step:
        case Filter(expressions=[Expression(target=Child(left=This(), right=Fields(fields=[key]))) as test]):
            if test.op not in (None, "!"):
                return key, test.value if test.op in ("==", "=") and isinstance(test.value, str) else None
    return None


def _plain(value: Any) -> Any:
    """jsonpath-ng silently finds nothing in NumPy, pydantic or dataclass values."""
    if type(value) in _LEAVES:
        return value
    if isinstance(value, dict | Mapping):
        return {str(key): item if type(item) in _LEAVES else _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "model_dump"):
        return _plain(value.model_dump())
    return _plain(vars(value)) if dataclasses.is_dataclass(value) else value


_LEAVES = frozenset({str, float, int, bool, type(None)})
