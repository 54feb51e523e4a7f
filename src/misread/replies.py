"""The forms that a classifier's reply takes, brought down to scores and the labels that they belong to."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from misread.classes import MAX_CLASSES, Label
from misread.errors import ReplyError
from misread.text import excerpt

_LABEL_KEYS = ("label", "class", "class_name", "className", "name", "tag", "prediction")
_SCORE_KEYS = ("score", "confidence", "probability", "prob")
_LIST_KEYS = ("predictions", "probabilities", "scores", "logits", "confidences", "results", "outputs")
Parsed: TypeAlias = tuple[NDArray[np.float64] | None, Sequence[Label] | None]
"""The scores, unless there is only a label; and the labels, unless every class is scored in order."""


def parse_reply(reply: Any) -> Parsed:
    try:
        return _parse(reply)
    except ReplyError:
        raise
    except (TypeError, ValueError, LookupError, OverflowError, RecursionError):
        raise ReplyError("Expected a label, or finite scores.", excerpt(reply)) from None


def _parse(reply: Any) -> Parsed:
    if hasattr(reply, "detach"):
        reply = reply.detach().cpu().tolist()
    if isinstance(reply, Mapping):
        return _parse_mapping(reply)
    if isinstance(reply, list | tuple) and isinstance(reply[0], Mapping):
        label, score = _key(reply[0], _LABEL_KEYS), _key(reply[0], _SCORE_KEYS)
        # Where a value is named as a score, it may be a number in quotes.
        scores = [float(value) if isinstance(value := entry[score], str) else value for entry in reply]
        return _finite(scores), [_label(entry[label]) for entry in reply]
    if isinstance(reply, list | tuple) and len(reply) == 1 and not isinstance(reply[0], int):
        return _parse(reply[0])
    array = np.asarray(reply)
    if (array.ndim == 0 and array.dtype.kind != "f") or (array.size == 1 and array.dtype.kind in "UO"):
        return None, [_label(array.item())]
    return _finite(array.squeeze()), None


def _parse_mapping(reply: Mapping[Any, Any]) -> Parsed:
    for key in _LIST_KEYS:
        if isinstance(reply.get(key), list | tuple | Mapping | np.ndarray):
            return _parse(reply[key])
    if not any(isinstance(reply.get(key), str | int) for key in _LABEL_KEYS):
        return _finite(list(reply.values())), [_label(label) for label in reply]
    if any(key in reply for key in _SCORE_KEYS):
        return _parse([reply])
    return None, [_label(reply[_key(reply, _LABEL_KEYS)])]


def _key(entry: Mapping[Any, Any], candidates: Sequence[str]) -> str:
    return [key for key in candidates if key in entry][:1].pop()


def _label(value: object) -> Label:
    if isinstance(value, int | np.integer):
        return int(value)
    if not isinstance(value, str) or value.lstrip()[:1] in ("", "{") or value.lstrip().lower().startswith(("<!", "<h")):
        raise ValueError("not a label")
    return str(value)


def _finite(values: Any) -> NDArray[np.float64]:
    array = np.atleast_1d(values)
    if array.dtype.kind not in "biuf" or array.ndim > 1 or not array.size or not np.isfinite(array).all():
        raise ValueError("not scores")
    if array.size > MAX_CLASSES:
        raise ReplyError(f"The reply has {array.size:,} scores; the limit is {MAX_CLASSES:,} classes.")
    return array.astype(np.float64)
