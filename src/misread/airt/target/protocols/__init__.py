"""The wire protocols of `HTTPTarget`, and the base class for your own."""

from typing import Any

from misread.airt.target.protocols.base import Payload, Protocol, TensorProtocol
from misread.airt.target.protocols.huggingface import HuggingFace
from misread.airt.target.protocols.json_template import JSONTemplate
from misread.airt.target.protocols.kserve_v2 import KServeV2
from misread.airt.target.protocols.mlflow import MLflow
from misread.airt.target.protocols.multipart import Multipart
from misread.airt.target.protocols.tf_serving import TFServing
from misread.airt.target.protocols.torchserve import TorchServe
from misread.errors import SettingsError

__all__ = ["PROTOCOLS", "Payload", "Protocol", "TensorProtocol"]

PROTOCOLS: dict[str, type[Protocol]] = {
    protocol.name: protocol
    for protocol in (HuggingFace, KServeV2, TFServing, TorchServe, MLflow, Multipart, JSONTemplate)
}


def make(protocol: str | Protocol, options: dict[str, Any]) -> Protocol:
    if isinstance(protocol, Protocol):
        if options:
            raise SettingsError(
                f"HTTPTarget has no argument {min(options)}. Give a protocol's options to the protocol."
            )
        return protocol
    if protocol not in PROTOCOLS:
        raise SettingsError(f"There is no protocol {protocol!r}. Choose from {', '.join(PROTOCOLS)}.")
    try:
        return PROTOCOLS[protocol](**options)
    except TypeError as error:
        raise SettingsError(f"HTTPTarget, with the protocol {protocol},{str(error).partition('()')[2]}.") from None
