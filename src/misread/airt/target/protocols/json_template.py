"""Any JSON API: a template for the request, and a JSONPath for the reply."""

import base64
import json
import re
from collections.abc import Sequence
from typing import Any

import pydantic_core

from misread.airt.target.protocols.base import Payload, Protocol
from misread.errors import SettingsError
from misread.image import Pixels
from misread.settings import checked

_PLACEHOLDER = re.compile(rb"\{\{?(image|data_uri)\}\}?")


class JSONTemplate(Protocol):
    """In the strings of `template`, {image} stands for the PNG in base64, and {data_uri} for it as a data URI.

    Where a reply keeps labels apart from their scores, `labels_path` finds those and `reply_path` the scores.
    """

    name = "json"

    @checked
    def __init__(
        self, *, template: Any = '{"image": "{image}"}', reply_path: str | None = None, labels_path: str | None = None
    ) -> None:
        super().__init__(reply_path=reply_path)
        self._labels = Protocol(reply_path=labels_path) if labels_path else None
        try:
            self._template = json.dumps(
                pydantic_core.from_json(template) if isinstance(template, str) else template
            ).encode()
        except (TypeError, ValueError) as error:
            raise SettingsError(f"The template is not JSON: {error}.") from None
        if not _PLACEHOLDER.search(self._template):
            raise SettingsError("The template must hold {image} or {data_uri} in one of its strings.")

    @property
    def settings(self) -> dict[str, Any]:
        return {**super().settings, "labels_path": self._labels and self._labels.settings["reply_path"]}

    def encode(self, images: Sequence[Pixels]) -> Payload:
        image = base64.b64encode(self.png(images[0]))
        filled = {b"image": image, b"data_uri": b"data:image/png;base64," + image}
        return Payload(
            _PLACEHOLDER.sub(lambda hole: filled[hole[1]], self._template), {"Content-Type": "application/json"}
        )

    def decode(self, reply: Any, count: int) -> Sequence[Any]:
        if self._labels is None:
            return [self.pick(reply)]
        labels, scores = (
            found if isinstance(found, list) else [found] for found in (self._labels.pick(reply), self.pick(reply))
        )
        return [[{"label": label, "score": score} for label, score in zip(labels, scores, strict=True)]]
