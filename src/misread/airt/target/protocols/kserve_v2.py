"""The Open Inference Protocol of KServe, Triton and MLServer: /v2/models/NAME/infer."""

import struct
from base64 import b64encode
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError

from misread.airt.target.protocols.base import Get, Payload, TensorProtocol
from misread.errors import EndpointError, ReplyError, SettingsError
from misread.image import Pixels
from misread.text import excerpt

_DTYPES = {
    "FP16": "float16",
    "FP32": "float32",
    "FP64": "float64",
    "UINT8": "uint8",
    "INT32": "int32",
    "INT64": "int64",
}


class _Input(BaseModel):
    name: str
    datatype: str
    shape: list[int]


class _Metadata(BaseModel):
    inputs: list[_Input] | None = None


class KServeV2(TensorProtocol):
    """Name, shape and type come from the model's metadata. `binary` overrides whether tensors go as raw bytes.

    `output` names the output to read, if it is not the first of floats.
    """

    name = "kserve-v2"

    def __init__(self, *, binary: bool | None = None, output: str | None = None, **options: Any) -> None:
        super().__init__(**options)
        self._binary, self._output = binary, output
        self._declared = _Input(name="input-0", datatype="FP32", shape=[])

    @property
    def settings(self) -> dict[str, Any]:
        return {**super().settings, "output": self._output}

    async def prepare(self, path: str, get: Get) -> str:
        model = path.rstrip("/").removesuffix("/infer")
        try:
            inputs = _Metadata.model_validate(await get(model)).inputs or []
        except ValidationError:
            raise ReplyError(f"{model} gave no model metadata. The URL must end in /v2/models/NAME.") from None
        if len(inputs) > 1:
            raise SettingsError(f"The model has {len(inputs)} inputs, but kserve-v2 sends only the image.")
        if not inputs and self.input.layout is None:
            raise SettingsError("The model's metadata lists no input. Give its layout: nchw, nhwc or flat.")
        if self._binary is None:
            self._binary = await _takes_binary(get, model)
        self._declared = declared = inputs[0] if inputs else self._declared
        if declared.datatype == "BYTES":
            self.batch_size = self.batch_size if declared.shape[:1] == [-1] else 1
        elif declared.datatype not in _DTYPES:
            raise SettingsError(
                f"The model's input has the type {excerpt(declared.datatype)}, which cannot hold an image."
            )
        elif inputs:
            self.input = self.input.declaring(declared.shape, _DTYPES[declared.datatype])
            self.batch_size = self.input.batch_size(self.batch_size)
        return f"{model}/infer"

    def encode(self, images: Sequence[Pixels]) -> Payload:
        tensor: dict[str, Any] = {"name": self._declared.name, "datatype": self._declared.datatype}
        request = {"inputs": [tensor], **({"outputs": [{"name": self._output}]} if self._output else {})}
        if self._declared.datatype == "BYTES":
            files = [self.png(image) for image in images]
            tensor["shape"] = [len(files), *[1] * (len(self._declared.shape) - 1)]
            if not self._binary:
                tensor["parameters"], tensor["data"] = (
                    {"content_type": "base64"},
                    [b64encode(f).decode() for f in files],
                )
                return Payload.json(request)
            raw = b"".join(struct.pack("<I", len(file)) + file for file in files)
        else:
            values = self.input.tensor(images)
            tensor["shape"] = values.shape
            if not self._binary:
                tensor["data"] = values.ravel()
                return Payload.json(request)
            raw = values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes()
        tensor["parameters"] = {"binary_data_size": len(raw)}
        header = Payload.json(request).content
        headers = {"Content-Type": "application/octet-stream", "Inference-Header-Content-Length": str(len(header))}
        return Payload(header + raw, headers)

    def decode(self, reply: Any, count: int) -> Sequence[Any]:
        outputs = reply["outputs"]
        named = [output for output in outputs if output["name"] == self._output]
        output = (named if self._output else [o for o in outputs if o["datatype"].startswith("FP")] or outputs)[0]
        rows = self.input.batch or count
        if self.input.batch != 0 and output["shape"][0] != rows and (rows > 1 or len(output["shape"]) > 1):
            raise ReplyError(f"Its output has shape {output['shape']}, for {rows} images.")
        values = np.array(output["data"], float if output["datatype"].startswith("FP") else None).reshape(rows, -1)
        is_label = values.shape[1] == 1 and values.dtype.kind != "f"
        return list((values[:, 0] if is_label else values)[:count].tolist())


async def _takes_binary(get: Get, model: str) -> bool:
    """Triton lists the extension. KServe has it without listing it, and MLServer answers 500 to it."""
    try:
        server = await get(f"{model.rpartition('/v2/')[0]}/v2")
    except EndpointError as error:
        if error.status not in (401, 403, 404, 405):  # a gateway may expose the model alone
            raise
        return False
    return isinstance(server, dict) and (
        "binary_tensor_data" in (server.get("extensions") or ()) or server.get("name") == "kserve"
    )
