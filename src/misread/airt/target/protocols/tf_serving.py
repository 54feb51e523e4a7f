"""TensorFlow Serving's REST API in row format, which KServe V1 shares: /v1/models/NAME:predict."""

import base64
from collections.abc import Sequence
from typing import Any

from misread.airt.target.protocols.base import Get, Payload, TensorProtocol
from misread.image import Pixels


class TFServing(TensorProtocol):
    """With `b64`, each instance is a PNG file, for a signature that decodes images itself."""

    name = "tf-serving"

    def __init__(self, *, b64: bool = False, signature_name: str | None = None, **options: Any) -> None:
        super().__init__(**options)
        self._signature = {"signature_name": signature_name} if signature_name else {}
        self.takes_floats = not b64

    @property
    def settings(self) -> dict[str, Any]:
        return {**super().settings, **self._signature}

    async def prepare(self, path: str, get: Get) -> str:
        return path if ":" in path or "/v1/models/" not in path else f"{path.rstrip('/')}:predict"

    def encode(self, images: Sequence[Pixels]) -> Payload:
        if self.takes_floats:
            return Payload.json({**self._signature, "instances": self.input.tensor(images)})
        files = [{"b64": base64.b64encode(self.png(image)).decode()} for image in images]
        return Payload.json({**self._signature, "instances": files})
