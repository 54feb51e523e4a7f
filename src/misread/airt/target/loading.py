"""A target from a model object, or from the name of one."""

import importlib
import inspect
import os
import re
import sys
from pathlib import Path
from typing import Any

from misread.airt.target.array import ArrayTarget
from misread.airt.target.custom import CustomTarget
from misread.airt.target.onnx_model import ONNXTarget
from misread.airt.target.sklearn_model import SklearnTarget
from misread.errors import SettingsError, needs_extra
from misread.optimization import Target
from misread.tasks import Task
from misread.text import excerpt


def load_target(model: str | os.PathLike[str], **settings: Any) -> Target:
    """Return the target for a URL, an .onnx file, timm:NAME, hf:NAME or module:function, made with `settings`.

    The last may name a target, a model, a task, a function of a batch, or a function that returns one of these.
    """
    try:
        return _load(os.fspath(model), settings)
    except TypeError as error:
        if (wrong := re.search(r"unexpected keyword argument '(\w+)'", str(error))) and wrong[1] in settings:
            raise SettingsError(f"This kind of model has no setting {wrong[1]}.") from None
        raise


def _load(name: str, settings: dict[str, Any]) -> Target:
    if name.lower().startswith(("http://", "https://")):
        from misread.airt.target.http import HTTPTarget

        return HTTPTarget(name, **settings)
    if name.lower().endswith(".onnx"):
        return ONNXTarget(name, **settings)
    if name.startswith(("timm:", "hf:")):
        return _torch_target(name, "hub", settings)
    if not re.fullmatch(r"[\w.]+:\w+", name):
        shown = excerpt(re.sub(r"[?].*|[^/]*@", "", name))  # a mistyped URL may hold a key
        raise SettingsError(f"{shown} is not an http(s) URL, an .onnx file, timm:NAME, hf:NAME or module:function.")
    found = import_object(name)
    if inspect.isfunction(found) and all(
        p.default is not p.empty for p in inspect.signature(found).parameters.values()
    ):
        found = found()
    return _from_object(found, settings) or ArrayTarget(found, name=name, **settings)


def as_target(model: Any) -> Target:
    """Return a target as it is, and make one of a name, a torch module, a scikit-learn classifier or a task."""
    target = load_target(model) if isinstance(model, str | os.PathLike) else _from_object(model, {})
    if target is None:
        raise SettingsError(
            f"{excerpt(repr(model))} is not a target. Wrap a function of one Image in CustomTarget, "
            "and a function of a batch of arrays in ArrayTarget."
        )
    return target


def _from_object(model: Any, settings: dict[str, Any]) -> Target | None:
    if isinstance(model, Target):
        if settings:
            raise SettingsError(f"{model!r} is a finished target. Set {', '.join(settings)} where it is made.")
        return model
    if isinstance(model, Task):
        return CustomTarget(model, **settings)
    if (torch := sys.modules.get("torch")) and isinstance(model, torch.nn.Module):
        return _torch_target(model, "torch", settings)
    return SklearnTarget(model, **settings) if hasattr(model, "fit") and hasattr(model, "get_params") else None


def _torch_target(model: Any, extra: str, settings: dict[str, Any]) -> Target:
    with needs_extra(extra):
        from misread.airt.target.torch_model import TorchTarget
    return TorchTarget(model, **settings)


def import_object(name: str) -> Any:
    """Return what module:name names."""
    module, _, attribute = name.partition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))  # as `python -m` would
    module = module.removesuffix(".py")
    try:
        loaded = importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise SettingsError(f"Cannot import {module}: {error}.") from error
    if not hasattr(loaded, attribute):
        raise SettingsError(f"The module {module} has no {attribute}.")
    return getattr(loaded, attribute)
