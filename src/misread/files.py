"""Writing a file whole, or not at all."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from misread.errors import StorageError
from misread.text import excerpt


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a file that takes the place of `path` once it is whole, so that a full disk spoils nothing."""
    partial = path.with_name(f".{path.name}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            if path.exists():
                shutil.copymode(path, partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise StorageError(f"Cannot write {excerpt(str(path))}: {error.strerror}.") from None
