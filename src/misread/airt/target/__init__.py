"""The models under test: a function, an endpoint, or a model on this machine."""

from typing import TYPE_CHECKING, Any

from misread.airt.target.array import ArrayTarget
from misread.airt.target.custom import CustomTarget
from misread.airt.target.http import HTTPTarget
from misread.airt.target.loading import as_target, load_target
from misread.airt.target.onnx_model import ONNXTarget
from misread.airt.target.sklearn_model import SklearnTarget
from misread.errors import needs_extra
from misread.optimization import Target

if TYPE_CHECKING:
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


def __getattr__(name: str) -> Any:
    if name not in ("TorchClassifier", "TorchTarget"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with needs_extra("torch"):
        from misread.airt.target import torch_model
    return getattr(torch_model, name)
