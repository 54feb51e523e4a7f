"""Reading a JSON reply by JSONPath."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jsonpath_ng import Child, DatumInContext, Fields, JSONPath, Root, This
from jsonpath_ng.exceptions import JSONPathError
from jsonpath_ng.ext.filter import Expression, Filter
from jsonpath_ng.ext.parser import parse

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
        self.path, self._rooted = path, "$" in path[1:]
        try:
            self._steps = [(step, *_key_and_test(step)) for step in _flatten(parse(path))]
        except (JSONPathError, ValueError, RecursionError) as error:
            raise SettingsError(f"{excerpt(repr(path))} is not a JSONPath: {excerpt(str(error))}") from None

    def find(self, reply: Any) -> list[Any]:
        if reply is None or isinstance(reply, str | bytes):
            raise ReplyError(f"{self.path} expected JSON.", excerpt(reply))
        found = [reply]
        for step, key, test in self._steps:
            parents = [_plain(value) for value in found]
            found = [value for parent in parents for value in self._take(step, key, test, parent, reply)]
            if not found and isinstance(step, Filter) and all(isinstance(parent, list | dict) for parent in parents):
                return []
            if not found:
                raise self._missing(step, parents[0])
        return found

    def _take(self, step: JSONPath, key: str | None, test: Any, parent: Any, reply: Any) -> list[Any]:
        """The usual steps are taken here, twenty times faster than by jsonpath-ng, which takes all the others."""
        if key is not None and test is None:
            return [parent[key]] if isinstance(parent, dict) and key in parent else []
        if key is not None and isinstance(parent, list) and parent:
            are_plain = set(map(type, parent)) == {dict}
            entries = parent if are_plain else [entry for entry in map(_plain, parent) if isinstance(entry, dict)]
            if not any(key in entry for entry in entries):
                raise self._missing(key, _plain(parent[0]))
            if test.op in ("==", "=") and isinstance(test.value, str):
                return [entry for entry in entries if entry.get(key) == test.value]
        here = DatumInContext(_all_plain(parent), context=DatumInContext(_all_plain(reply)) if self._rooted else None)
        return [datum.value for datum in step.find(here)]

    def _missing(self, step: object, value: Any) -> MissingKey:
        keys = f" among the keys {excerpt(str(list(value)))}" if isinstance(value, dict) else ""
        return MissingKey(f"{self.path} finds no {step}{keys}.", excerpt(value))


def _flatten(path: JSONPath) -> list[JSONPath]:
    if isinstance(path, Child):
        return _flatten(path.left) + _flatten(path.right)
    return [] if isinstance(path, Root) else [path]


def _key_and_test(step: JSONPath) -> tuple[str | None, Expression | None]:
    """Return the one key that a step reads, if it is so simple, and the comparison that it makes, if any."""
    match step:
        case Fields(fields=[key]) if key != "*":
            return key, None
        case Filter(expressions=[Expression(target=Child(left=This(), right=Fields(fields=[key]))) as test]):
            if test.op not in (None, "!"):
                return key, test
    return None, None


def _plain(value: Any) -> Any:
    """jsonpath-ng silently finds nothing in NumPy, pydantic or dataclass values."""
    if type(value) in (dict, list, str, float, int):
        return value
    if isinstance(value, Mapping | tuple):
        return dict(value) if isinstance(value, Mapping) else list(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "model_dump"):
        return value.model_dump()
    return vars(value) if dataclasses.is_dataclass(value) else value


def _all_plain(value: Any) -> Any:
    value = _plain(value)
    if isinstance(value, dict):
        return {str(key): _all_plain(item) for key, item in value.items()}
    return [item if type(item) is float else _all_plain(item) for item in value] if isinstance(value, list) else value
