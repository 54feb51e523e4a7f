"""The user's function that asks their model about one image."""

import functools
import inspect
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar, overload

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class TaskInput:
    """Stands for the image that the task was given. `name` is the task's parameter."""

    name: str


class Task(Generic[P, R]):
    """A sync or async function with a name. Calling it calls the function."""

    def __init__(self, function: Callable[P, R], name: str | None = None) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.name = name or name_of(function)
        self.is_async = any(inspect.iscoroutinefunction(f) for f in (function, type(function).__call__))

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else Task(types.MethodType(self.function, instance), self.name)


@overload
def task(function: Callable[P, R], /) -> Task[P, R]: ...
@overload
def task(*, name: str | None = None) -> Callable[[Callable[P, R]], Task[P, R]]: ...
def task(function: Callable[..., Any] | None = None, /, *, name: str | None = None) -> Any:
    """Mark a function as a task, as `@task` or `@task(name=...)`."""
    return functools.partial(Task, name=name) if function is None else Task(function, name)


def name_of(function: object) -> str:
    """Return a name that is the same in every process, which a repr is not."""
    return getattr(function, "__name__", type(function).__name__)
