"""A form upload (RFC 7578), as FastAPI, Flask and BentoML services take."""

from collections.abc import Mapping, Sequence

import httpx

from misread.airt.target.protocols.base import Payload, Protocol
from misread.image import Pixels
from misread.settings import checked


class Multipart(Protocol):
    """`field` names the file's part, and `form` holds any other fields."""

    name = "multipart"

    @checked
    def __init__(
        self, *, field: str = "file", form: Mapping[str, str] | None = None, reply_path: str | None = None
    ) -> None:
        super().__init__(reply_path=reply_path)
        self._field, self._form = field, dict(form or {})

    def encode(self, images: Sequence[Pixels]) -> Payload:
        files = {self._field: ("image.png", self.png(images[0]), "image/png")}
        request = httpx.Request("POST", "", data=self._form, files=files)
        return Payload(request.read(), {"Content-Type": request.headers["Content-Type"]})
