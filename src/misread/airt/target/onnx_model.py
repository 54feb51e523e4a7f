"""An ONNX file as a target."""

import functools
import hashlib
import json
import os
from pathlib import Path
from typing import Any

import xxhash

from misread.airt.target.array import ArrayTarget
from misread.airt.target.model_input import ModelInput
from misread.airt.target.processor_config import from_processor
from misread.errors import SettingsError, needs_extra
from misread.text import excerpt

_DTYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}


class ONNXTarget(ArrayTarget):
    """Size, layout, type and batch size are read from the model's input.

    Mean, deviation and class names come from a `preprocessor_config.json` and `config.json` beside the file, if
    there are any. `output` names the output to read, if it is not the first of floats. Further arguments are those
    of `ArrayTarget`.
    """

    def __init__(self, path: str | os.PathLike[str], *, output: str | None = None, **settings: Any) -> None:
        path = Path(path).expanduser().absolute()
        if not path.is_file():
            raise SettingsError(f"There is no file at {excerpt(str(path))}.")
        with path.open("rb") as file:
            self._digest = hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()
        self._path = path
        inputs, outputs = self._session.get_inputs(), self._session.get_outputs()
        if len(inputs) != 1:
            raise SettingsError(f"{path.name} has the inputs {[i.name for i in inputs]}. Wrap it in an ArrayTarget.")
        if output not in (None, *(each.name for each in outputs)):
            raise SettingsError(f"{path.name} has no output {output!r}, only {[each.name for each in outputs]}.")
        self._input_name = inputs[0].name
        self._output = output or next((each for each in outputs if "tensor(float" in each.type), outputs[0]).name

        preparation = {name: settings.pop(name, None) for name in ("size", "mean", "std", "layout")}
        names = _config(path, "config.json").get("id2label", {})
        classes = [names[index] for index in sorted(names, key=int)] or None
        super().__init__(self._predict, **{"classes": classes, "name": path.name, "batch_size": 4, **settings})
        processor = _config(path, "preprocessor_config.json")
        dtype = _DTYPES.get(inputs[0].type, inputs[0].type.removeprefix("tensor(").rstrip(")"))
        stated = from_processor(processor) if processor else ModelInput()
        self.input = stated.given(**preparation).declaring(inputs[0].shape, dtype)
        self.batch_size = self.input.batch_size(self.batch_size)

    @property
    def settings(self) -> dict[str, Any]:
        return {**super().settings, "weights": self._digest, "output": self._output}

    @property
    def _session(self) -> Any:
        return _open(self._path, self._digest)

    def _predict(self, tensor: Any) -> Any:
        return self._session.run([self._output], {self._input_name: tensor})[0]


@functools.lru_cache(maxsize=4)
def _open(path: Path, digest: str) -> Any:
    """One session for each process, which leaves the target itself small enough to send to workers."""
    with needs_extra("onnx"):
        import onnxruntime
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or 0)
    providers = [
        p for p in ("CUDAExecutionProvider", "CPUExecutionProvider") if p in onnxruntime.get_available_providers()
    ]
    try:
        return onnxruntime.InferenceSession(path, options, providers=providers)
    except Exception as error:  # onnxruntime's errors share no base class
        raise SettingsError(f"Cannot load {excerpt(str(path))} as ONNX: {excerpt(str(error))}") from None


def _config(model: Path, name: str) -> dict[str, Any]:
    path = model.with_name(name)
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise SettingsError(f"Cannot read {excerpt(str(path))}: {error}") from None
