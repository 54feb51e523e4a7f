"""What every wire protocol does: images into a request, and a reply into one answer for each."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import orjson

from misread.airt.target.model_input import ModelInput
from misread.errors import ReplyError
from misread.image import Image, Pixels
from misread.scorers.paths import ReplyPath
from misread.settings import Count, checked

Get: TypeAlias = Callable[[str], Awaitable[Any]]


class Payload(NamedTuple):
    content: bytes
    headers: Mapping[str, str]

    @classmethod
    def json(cls, body: Any) -> "Payload":
        """NumPy arrays may stand in `body`."""
        return cls(orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY), {"Content-Type": "application/json"})


class Protocol:
    """Override `encode`, and `decode` if the reply is not something that `Prediction.read` understands.

    `reply_path` is a JSONPath to the label or scores within each image's answer.
    """

    name = "custom"
    batch_size = 1
    takes_floats = False
    compression = 1
    """The zlib level of `png`. On loopback it is 0, because there bytes cost less than time."""
    _reply_path: ReplyPath | None = None

    @checked
    def __init__(self, *, reply_path: str | None = None) -> None:
        self._reply_path = None if reply_path is None else ReplyPath(reply_path)

    @property
    def settings(self) -> dict[str, Any]:
        """What must be the same for a run to be resumed. It is stored, so it holds no secret."""
        return {"protocol": self.name, "reply_path": self._reply_path and self._reply_path.path}

    async def prepare(self, path: str, get: Get) -> str:
        """Read any metadata with `get`, before the first query, and return the path to post to."""
        return path

    def encode(self, images: Sequence[Pixels]) -> Payload:
        raise NotImplementedError(f"{type(self).__name__} must define encode.")

    def decode(self, reply: Any, count: int) -> Sequence[Any]:
        """Return one answer for each of the `count` images."""
        return [self.pick(reply)]

    def png(self, pixels: Pixels) -> bytes:
        return Image.wrap(pixels).to_png(self.compression)

    def pick(self, answer: Any) -> Any:
        if self._reply_path is None:
            return answer
        found = self._reply_path.find(answer)
        if not found:
            raise ReplyError(f"{self._reply_path.path} matches nothing.")
        return found[0] if len(found) == 1 else found


class TensorProtocol(Protocol):
    """A protocol that sends batches of numbers. `size`, `mean`, `std` and `layout` prepare them."""

    takes_floats = True

    @checked
    def __init__(self, *, batch_size: Count = 8, reply_path: str | None = None, **preparation: Any) -> None:
        super().__init__(reply_path=reply_path)
        self.batch_size, self.input = batch_size, ModelInput().given(**preparation)

    @property
    def settings(self) -> dict[str, Any]:
        return {**super().settings, **self.input.settings}

    def decode(self, reply: Any, count: int) -> Sequence[Any]:
        if not isinstance(answers := reply["predictions"], list):
            raise ReplyError("Its predictions are not a list.")
        return [self.pick(answer) for answer in answers]
