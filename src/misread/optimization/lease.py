"""Where a run's journal lives, and for how long."""

import glob
import os
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, TypeAlias

from misread import settings
from misread.errors import StorageError
from misread.optimization.journal import Journal

JournalPlace: TypeAlias = str | os.PathLike[str] | Literal[False] | None


@dataclass
class Lease:
    """An open journal, which is deleted afterwards if nobody asked for it and it holds nothing at risk."""

    journal: Journal | None
    wanted: bool
    at_risk: bool = False

    @property
    def kept_at(self) -> Path | None:
        return self.journal.path if self.journal and (self.wanted or self.at_risk) else None


@contextmanager
def lease_journal(place: JournalPlace, name: str, run_settings: Mapping[str, Any], resume: bool) -> Iterator[Lease]:
    if place is False:
        if resume:
            raise StorageError("There is nothing to resume from with journal=False.")
        yield Lease(None, wanted=False)
        return
    path = _in_folder(name, resume) if place is None else Path(place).expanduser()
    existed = path.exists()
    if existed and not resume:
        raise StorageError(f"{path} holds an earlier run. Resume it with resume=True, or name another journal.")
    with Journal(path) as journal:
        journal.agree(run_settings)
        lease = Lease(journal, wanted=place is not None or settings.project_folder() is not None, at_risk=existed)
        try:
            yield lease
        finally:
            journal.close()
            if not lease.kept_at:
                path.unlink()


def _in_folder(name: str, resume: bool) -> Path:
    folder = settings.project_folder() or settings.state_folder()
    stem = re.sub(r"[^\w-]+", "-", name)[:60] + f".{uuid.uuid5(uuid.NAMESPACE_OID, name).hex[:6]}"
    earlier = sorted(folder.glob(f"{glob.escape(stem)}.*.sqlite")) if resume else []
    return earlier[-1] if earlier else folder / f"{stem}.{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{os.getpid()}.sqlite"
