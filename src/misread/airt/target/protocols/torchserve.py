"""TorchServe's /predictions/NAME: an image's bytes in, a mapping of labels to probabilities out."""

from collections.abc import Sequence

from misread.airt.target.protocols.base import Payload, Protocol
from misread.image import Pixels


class TorchServe(Protocol):
    name = "torchserve"

    def encode(self, images: Sequence[Pixels]) -> Payload:
        return Payload(self.png(images[0]), {"Content-Type": "application/octet-stream"})
