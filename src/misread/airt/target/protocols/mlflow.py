"""The scoring server of `mlflow models serve`: a tensor to /invocations."""

from collections.abc import Sequence

from misread.airt.target.protocols.base import Get, Payload, TensorProtocol
from misread.image import Pixels


class MLflow(TensorProtocol):
    name = "mlflow"

    async def prepare(self, path: str, get: Get) -> str:
        return "/invocations" if path == "/" else path

    def encode(self, images: Sequence[Pixels]) -> Payload:
        return Payload.json({"inputs": self.input.tensor(images)})
