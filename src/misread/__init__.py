"""Find the small image changes that fool a classifier."""

from importlib import import_module
from types import ModuleType

from misread.errors import MisreadError
from misread.image import Image
from misread.prediction import Prediction
from misread.settings import configure
from misread.tasks import TaskInput, task

__all__ = ["Image", "MisreadError", "Prediction", "TaskInput", "configure", "task"]

_LOADED_ON_FIRST_USE = {"airt", "evaluation", "optimization", "scorers", "transforms", "whitebox"}


def __getattr__(name: str) -> ModuleType:
    if name in _LOADED_ON_FIRST_USE:
        return import_module(f"misread.{name}")
    raise AttributeError(f"module 'misread' has no attribute {name!r}")
