"""The models under test: a function, an endpoint, or a model on this machine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from misread.airt.target.array import ArrayTarget
from misread.airt.target.custom import CustomTarget
from misread.airt.target.loading import as_target, load_target
from misread.airt.target.onnx_model import ONNXTarget
from misread.airt.target.sklearn_model import SklearnTarget
from misread.errors import needs_extra
from misread.optimization import Target

if TYPE_CHECKING:
    from misread.airt.target.http import HTTPTarget
    from misread.airt.target.torch_model import TorchClassifier as TorchClassifier
    from misread.airt.target.torch_model import TorchTarget as TorchTarget

__all__ = [
    "ArrayTarget",
    "CustomTarget",
    "HTTPTarget",
    "ONNXTarget",
    "SklearnTarget",
    "Target",
    "as_target",
    "load_target",
]


_SLOW_TO_IMPORT = {"HTTPTarget": "http", "TorchClassifier": "torch_model", "TorchTarget": "torch_model"}


def __getattr__(name: str) -> Any:
    if name not in _SLOW_TO_IMPORT:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with needs_extra("torch"):
        return getattr(import_module(f"{__name__}.{_SLOW_TO_IMPORT[name]}"), name)
