"""A report's adversarial images, on disk."""

import itertools
import re
import shutil
import tempfile
import weakref
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from misread.errors import StorageError
from misread.files import replacing
from misread.image import Image, is_on_grid
from misread.text import excerpt


class ImageStore:
    """The adversarial images, in a report's folder or in a temporary one that lasts as long as the report."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder or Path(tempfile.mkdtemp(prefix="misread-"))
        self._taken: set[str] = set()
        if folder is None:
            weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)

    def write(self, name: str, image: Image) -> str:
        """Pixels that are off the 8-bit grid are kept exactly, in an .npy file beside the PNG."""
        parts = [re.sub(r'[\x00-\x1f<>:"|?*]', "_", part) for part in re.split(r"[/\\]", name) if part.strip(". ")]
        stem = PurePosixPath("adversarial", *(parts or ["image"]))
        stem = stem.with_name(stem.stem.encode()[:200].decode(errors="ignore"))
        files = (f"{stem}{f'-{n}' if n > 1 else ''}.png" for n in itertools.count(1))
        file = next(file for file in files if file.casefold() not in self._taken)
        self._taken.add(file.casefold())
        with replacing(self._folder / file) as path:
            path.write_bytes(image.to_png())
        if not is_on_grid(image.pixels):
            with replacing((self._folder / file).with_suffix(".npy")) as path, path.open("wb") as exact:
                np.save(exact, image.pixels)
        return file

    def read(self, file: str) -> Image:
        exact = self._path(file).with_suffix(".npy")
        return Image(np.load(exact) if exact.exists() else self._path(file))

    def copy(self, other: "ImageStore", file: str) -> None:
        for name in (file, str(PurePosixPath(file).with_suffix(".npy"))):
            if name == file or other._path(name).exists():
                with replacing(self._path(name)) as path:
                    shutil.copyfile(other._path(name), path)

    def _path(self, file: str) -> Path:
        if "\0" in file or self._folder.resolve() not in (path := self._folder / file).resolve().parents:
            raise StorageError(f"The report names a file outside its folder: {excerpt(file)}")
        return path

    def __reduce__(self) -> tuple[Any, ...]:
        return ImageStore, (self._folder,)
