"""The SQLite file in which a run's answers and best images outlive its process."""

import io
import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import xxhash

from misread.errors import StorageError
from misread.image import Pixels, from_levels, is_on_grid, to_levels
from misread.text import excerpt

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"msrd")
_SCHEMA = f"""
BEGIN;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE answers (
    example INTEGER, phase TEXT, sequence INTEGER, checksum INTEGER, answer TEXT, seal INTEGER,
    PRIMARY KEY (example, phase, sequence)
) WITHOUT ROWID;
CREATE TABLE records (example INTEGER, name TEXT, record TEXT, pixels BLOB, seal INTEGER, PRIMARY KEY (name, example));
COMMIT;
"""
_INSERT_ANSWER = "INSERT INTO answers VALUES (?, ?, ?, ?, ?, ?)"
RUN = -1
"""The example number of records that concern the whole run."""

_encode = json.JSONEncoder(separators=(",", ":")).encode


class Journal:
    """Each write is committed at once. Without a path, the journal lasts only while it is open.

    SQLite does not notice damage within a value, so each row carries a seal: a hash of what it holds.
    """

    def __init__(self, path: Path | None) -> None:
        self.path = path
        try:
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
                if not path.exists():
                    path.touch(mode=0o600)  # it holds the user's images
            self._db = sqlite3.connect(path or "", isolation_level=None, timeout=0, check_same_thread=False)
        except (OSError, sqlite3.Error) as error:
            raise StorageError(
                f"Cannot open the journal {path}: {error}. Name a writable folder with configure(project=...), "
                "or pass journal=False."
            ) from None
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def _prepare(self) -> None:
        self._execute("PRAGMA locking_mode = EXCLUSIVE")
        owner, version, tables = (
            self._execute(query)[0][0]
            for query in ("PRAGMA application_id", "PRAGMA user_version", "SELECT count(*) FROM sqlite_master")
        )
        if tables and owner != _APPLICATION_ID:
            raise StorageError(f"{self.path} is not a journal of misread.")
        if version > FORMAT_VERSION:
            raise StorageError(f"{self.path} has format {version}, from a newer misread. Upgrade to open it.")
        if tables and self._execute("PRAGMA integrity_check(1)") != [("ok",)]:
            raise StorageError(f"The journal {self.path} is damaged.")
        self._execute("PRAGMA journal_mode = WAL")
        self._execute("PRAGMA synchronous = NORMAL")
        if not tables:
            with self._explained():
                self._db.executescript(_SCHEMA)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._db.close()

    def agree(self, settings: Mapping[str, Any]) -> None:
        """Store the settings of a new run, or refuse those that differ from the stored ones."""
        now, then = json.loads(_encode(settings)), self.record(RUN, "settings")
        if then is None:
            self.keep(RUN, "settings", now)
        elif changes := [
            f"{name} (was {excerpt(then.get(name))}, is {excerpt(now.get(name))})"
            for name in then | now
            if then.get(name) != now.get(name)
        ]:
            raise StorageError(f"Cannot resume {self.path}, because settings changed: {'; '.join(changes)}.")

    def first(self, name: str, value: Any) -> Any:
        """Return the value that the run first had under this name."""
        if self.record(RUN, name) is None:
            self.keep(RUN, name, value)
        return self.record(RUN, name)

    def note(self, example: int, phase: str, sequence: int, check: int, answer: Any) -> None:
        text = _encode(answer)
        self._execute(_INSERT_ANSWER, example, phase, sequence, check, text, _seal(f"{check} {text}"))

    def answers(self, example: int) -> Iterator[tuple[str, int, int, Any]]:
        query = "SELECT phase, sequence, checksum, answer, seal FROM answers WHERE example = ? ORDER BY phase, sequence"
        for phase, sequence, check, text, seal in self._execute(query, example):
            self._verify(seal, f"{check} {text}")
            yield phase, sequence, check, json.loads(text)

    def retire(self, example: int, phase: str, sequence: int, to_phase: str) -> None:
        """Move a phase's answers from `sequence` on to where no replay finds them. They still count as paid."""
        query = "UPDATE answers SET phase = ? WHERE example = ? AND phase = ? AND sequence >= ?"
        self._execute(query, to_phase, example, phase, sequence)

    def count(self, example: int) -> int:
        return int(self._execute("SELECT count(*) FROM answers WHERE example = ?", example)[0][0])

    def export(self, example: int) -> list[Any]:
        """Return an example's answers in the form that `replace` takes, to carry them to another journal."""
        return self._execute("SELECT * FROM answers WHERE example = ?", example)

    def replace(self, example: int, rows: list[Any]) -> None:
        self._execute("DELETE FROM answers WHERE example = ?", example)
        with self._explained():
            self._db.executemany(_INSERT_ANSWER, rows)

    def keep(self, example: int, name: str, record: Any, pixels: Pixels | None = None) -> None:
        text, blob = _encode(record), None if pixels is None else pack(pixels)
        query = "INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?, ?)"
        self._execute(query, example, name, text, blob, _seal(text, blob))

    def record(self, example: int, name: str) -> Any:
        return json.loads(self._kept(example, name)[0])

    def pixels(self, example: int, name: str) -> Pixels | None:
        return unpack(blob) if (blob := self._kept(example, name)[1]) else None

    def _kept(self, example: int, name: str) -> tuple[str, bytes | None]:
        query = "SELECT record, pixels, seal FROM records WHERE example = ? AND name = ?"
        for text, blob, seal in self._execute(query, example, name):
            self._verify(seal, text, blob)
            return text, blob
        return "null", None

    def _verify(self, seal: object, text: object, blob: object = None) -> None:
        if not (isinstance(text, str) and isinstance(blob, bytes | None) and seal == _seal(text, blob)):
            raise StorageError(f"The journal {self.path} is damaged: a row is not as it was written.")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self._execute("BEGIN")
        with self._explained(), self._db:
            yield

    def _execute(self, query: str, *values: Any) -> list[Any]:
        try:
            return self._db.execute(query, values).fetchall()
        except (sqlite3.Error, UnicodeError) as error:
            raise self._explain(error) from None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise self._explain(error) from None

    def _explain(self, error: Exception) -> StorageError:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            return StorageError(f"The journal {self.path} is in use by another run.")
        return StorageError(f"Cannot use the journal {self.path}: {excerpt(str(error))}.")


def _seal(text: str, blob: bytes | None = None) -> int:
    return xxhash.xxh3_64_intdigest(blob or b"", xxhash.xxh3_64_intdigest(text.encode())) >> 1


def pack(pixels: Pixels) -> bytes:
    """Return pixels as an .npy file: of bytes if that is exact, else of floats."""
    np.save(buffer := io.BytesIO(), to_levels(pixels) if is_on_grid(pixels) else pixels)
    return buffer.getvalue()


def unpack(blob: bytes) -> Pixels:
    array: Pixels = np.load(io.BytesIO(blob), allow_pickle=False)
    return from_levels(array) if array.dtype.kind == "u" else array
