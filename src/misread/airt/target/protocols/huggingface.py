"""Hugging Face's image classification task: an image's bytes in, a list of labels and scores out."""

import base64
from collections.abc import Sequence
from typing import Any

from misread.airt.target.protocols.base import Payload, Protocol
from misread.image import Pixels
from misread.settings import Count, checked


class HuggingFace(Protocol):
    """The service lists five labels unless `top_k` asks for more. Parameters need the JSON form of the request."""

    name = "huggingface"

    @checked
    def __init__(self, *, top_k: Count | None = None, reply_path: str | None = None) -> None:
        super().__init__(reply_path=reply_path)
        self._top_k = top_k

    @property
    def settings(self) -> dict[str, Any]:
        return {**super().settings, "top_k": self._top_k}

    def encode(self, images: Sequence[Pixels]) -> Payload:
        png = self.png(images[0])
        if self._top_k is None:
            return Payload(png, {"Content-Type": "image/png"})
        return Payload.json({"inputs": base64.b64encode(png).decode(), "parameters": {"top_k": self._top_k}})
