"""Where runs are journalled, and the checking of arguments."""

import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, ParamSpec, TypeVar, get_args, get_origin, get_type_hints

import platformdirs
from pydantic import Field, TypeAdapter, ValidationError

from misread.errors import SettingsError
from misread.text import excerpt

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]

P = ParamSpec("P")
R = TypeVar("R")

_project: Path | None = None


def configure(*, project: str | os.PathLike[str] | None = None) -> None:
    """Name the local folder in which the journal of every run is kept.

    Without one, a run is journalled in the user's state folder, and its journal is deleted when it ends normally.
    """
    global _project
    _project = None if project is None else Path(project).expanduser().absolute()


def project_folder() -> Path | None:
    return _project


def state_folder() -> Path:
    return platformdirs.user_state_path("misread", appauthor=False)


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """Validate the arguments whose annotation carries a rule, such as `Positive` or `Count | None`."""
    signature = inspect.signature(function)

    @functools.cache
    def adapters() -> dict[str, TypeAdapter[Any]]:
        hints = get_type_hints(function, include_extras=True)
        return {name: TypeAdapter(hint) for name, hint in hints.items() if _has_rule(hint)}

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{function.__qualname__}() {error}") from None
        for name, value in bound.arguments.items():
            try:
                if name in adapters():
                    bound.arguments[name] = adapters()[name].validate_python(value)
            except ValidationError as error:
                problem = error.errors()[0]["msg"].removeprefix("Value error, ")
                raise SettingsError(f"{name}={excerpt(repr(value))}: {problem}.") from None
        return function(*bound.args, **bound.kwargs)

    return wrapper


def either(name: str, own: R | None, the_searchs: R | None) -> R | None:
    """Return a setting that may be given to a run or to its search."""
    if own is not None and the_searchs is not None and own != the_searchs:
        raise SettingsError(f"The run has {name}={own!r}, but its search has {the_searchs!r}. Give it once.")
    return the_searchs if own is None else own


def _has_rule(hint: Any) -> bool:
    return any(get_origin(part) is Annotated for part in (hint, *get_args(hint)))
