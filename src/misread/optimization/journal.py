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
    example INTEGER, phase TEXT, sequence INTEGER, checksum INTEGER, answer TEXT,
    PRIMARY KEY (example, phase, sequence)
) WITHOUT ROWID;
CREATE TABLE records (example INTEGER, name TEXT, record TEXT, pixels BLOB, PRIMARY KEY (name, example));
COMMIT;
"""
RUN = -1
"""The example number of records that concern the whole run."""

_encode = json.JSONEncoder(separators=(",", ":")).encode


def checksum(pixels: Any) -> int:
    return xxhash.xxh3_64_intdigest(np.ascontiguousarray(pixels).data) >> 1


def fingerprint(pixels: Any) -> str | None:
    """Return a short name for the contents of an array."""
    return None if pixels is None else f"{(checksum(pixels) ^ checksum(pixels.shape)) >> 15:012x}"


def digest(value: object) -> str:
    """Return a short name for a list of names or labels."""
    return xxhash.xxh3_64_hexdigest(repr(value).encode(errors="replace"))[:12]


class Journal:
    """Each write is committed at once. Without a path, the journal lasts only while it is open."""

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
            self._execute(query).fetchone()[0]
            for query in ("PRAGMA application_id", "PRAGMA user_version", "SELECT count(*) FROM sqlite_master")
        )
        if tables and owner != _APPLICATION_ID:
            raise StorageError(f"{self.path} is not a journal of misread.")
        if version > FORMAT_VERSION:
            raise StorageError(f"{self.path} has format {version}, from a newer misread. Upgrade to open it.")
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
        self._execute("INSERT INTO answers VALUES (?, ?, ?, ?, ?)", example, phase, sequence, check, _encode(answer))

    def answers(self, example: int) -> Iterator[tuple[str, int, int, Any]]:
        query = "SELECT phase, sequence, checksum, answer FROM answers WHERE example = ? ORDER BY phase, sequence"
        with self._explained():
            for phase, sequence, check, answer in self._db.execute(query, (example,)):
                yield phase, sequence, check, json.loads(answer)

    def retire(self, example: int, phase: str, sequence: int, to_phase: str) -> None:
        """Move a phase's answers from `sequence` on to where no replay finds them. They still count as paid."""
        query = "UPDATE answers SET phase = ? WHERE example = ? AND phase = ? AND sequence >= ?"
        self._execute(query, to_phase, example, phase, sequence)

    def count(self, example: int) -> int:
        return int(self._execute("SELECT count(*) FROM answers WHERE example = ?", example).fetchone()[0])

    def export(self, example: int) -> list[Any]:
        """Return an example's answers in the form that `replace` takes, to carry them to another journal."""
        with self._explained():
            return self._execute("SELECT * FROM answers WHERE example = ?", example).fetchall()

    def replace(self, example: int, rows: list[Any]) -> None:
        self._execute("DELETE FROM answers WHERE example = ?", example)
        with self._explained():
            self._db.executemany("INSERT INTO answers VALUES (?, ?, ?, ?, ?)", rows)

    def keep(self, example: int, name: str, record: Any, pixels: Pixels | None = None) -> None:
        blob = None if pixels is None else pack(pixels)
        self._execute("INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?)", example, name, _encode(record), blob)

    def record(self, example: int, name: str) -> Any:
        row = self._execute("SELECT record FROM records WHERE example = ? AND name = ?", example, name).fetchone()
        with self._explained():
            return row and json.loads(row[0])

    def pixels(self, example: int, name: str) -> Pixels | None:
        row = self._execute("SELECT pixels FROM records WHERE example = ? AND name = ?", example, name).fetchone()
        with self._explained():
            return unpack(row[0]) if row and row[0] else None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self._execute("BEGIN")
        with self._explained(), self._db:
            yield

    def _execute(self, query: str, *values: Any) -> sqlite3.Cursor:
        try:
            return self._db.execute(query, values)
        except sqlite3.Error as error:
            raise self._explain(error) from None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, ValueError, EOFError) as error:
            raise self._explain(error) from None

    def _explain(self, error: Exception) -> StorageError:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            return StorageError(f"The journal {self.path} is in use by another run.")
        return StorageError(f"Cannot use the journal {self.path}: {excerpt(str(error))}.")


def pack(pixels: Pixels) -> bytes:
    """Return pixels as an .npy file: of bytes if that is exact, else of floats."""
    np.save(buffer := io.BytesIO(), to_levels(pixels) if is_on_grid(pixels) else pixels)
    return buffer.getvalue()


def unpack(blob: bytes) -> Pixels:
    array: Pixels = np.load(io.BytesIO(blob), allow_pickle=False)
    return from_levels(array) if array.dtype.kind == "u" else array
