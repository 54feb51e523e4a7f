"""Every error that misread raises of its own."""

from collections.abc import Iterator
from contextlib import contextmanager


class MisreadError(Exception):
    """The base of this library's errors."""


class SettingsError(MisreadError, ValueError):
    """An argument is wrong. Raised before the first query wherever that can be known."""


class ImageError(MisreadError, ValueError):
    """Something cannot be read, or saved, as an image."""


class ReplyError(MisreadError, ValueError):
    """The target answered with something that cannot be scored. `reply` is the start of it."""

    def __init__(self, summary: str, reply: str | None = None) -> None:
        super().__init__(summary if reply is None else f"{summary} The reply: {reply}")
        self.summary = summary


class EndpointError(MisreadError):
    """A request failed. `status` is the HTTP status, where there was one."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class StorageError(MisreadError):
    """A journal or a report cannot be opened or written, or belongs to other settings."""


class MissingExtraError(MisreadError, ImportError):
    """An optional dependency is not installed."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into advice on what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{error.name} is not installed. Install misread's {extra!r} extra: "
            f'run `pip install ".[{extra}]"` in its folder.'
        ) from error
