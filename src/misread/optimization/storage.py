"""How an attack's result is kept in its journal, and read back."""

import os
import time
from pathlib import Path

import numpy as np

from misread.errors import StorageError
from misread.image import Image
from misread.optimization.archive import Archive
from misread.optimization.journal import RUN, Journal
from misread.optimization.result import AttackResult, Trial


class BestKeeper:
    """Keeps an attack's best trial in its journal.

    A success is written at once. Other trials improve too often for that, so writing them is held to a fiftieth of
    the run's time; against a real model that still writes nearly all, and a resumed run replays the rest.
    """

    def __init__(self, journal: Journal, archive: Archive) -> None:
        self.kept = _load_trial(journal, "best")
        self._journal, self._archive = journal, archive
        self._rank = archive.rank(self.kept) if self.kept else ()
        self._not_before = 0.0

    def offer(self, trial: Trial) -> None:
        started = time.monotonic()
        if (trial.success or started >= self._not_before) and (rank := self._archive.rank(trial)) > self._rank:
            _keep_trial(self._journal, "best", trial)
            self._rank = rank
            self._not_before = started + 50 * (time.monotonic() - started)


def keep_result(journal: Journal, result: AttackResult) -> None:
    record = {
        "name": result.name,
        "norm": result.norm,
        "eps": result.eps,
        "has_criterion": result.success is not None,
        "stop_reason": result.stop_reason,
        "retries": result.retries,
        "objectives": list(result.history),
        "front": len(result.pareto_front),
    }
    with journal.transaction():
        journal.keep(RUN, "result", record, result.source.pixels)
        if result.best_trial:
            _keep_trial(journal, "best", result.best_trial)
        for place, trial in enumerate(result.pareto_front):
            _keep_trial(journal, f"front {place}", trial)


def load_result(path: str | os.PathLike[str]) -> AttackResult:
    """Return the result in an attack's journal, whether the run finished or died."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise StorageError(f"There is no journal at {path}.")
    with Journal(path) as journal:
        record, source = journal.record(RUN, "result"), journal.pixels(RUN, "result")
        if record is None or source is None:
            raise StorageError(f"{path} holds no attack. For an evaluation, load its folder with Report.load.")
        best, answers = _load_trial(journal, "best"), list(journal.answers(0))
        front = [_load_trial(journal, f"front {place}") for place in range(record["front"])]
    scores = np.array([answer[0] for phase, _, _, answer in answers if phase == "search"], float)
    return AttackResult(
        name=record["name"],
        source=Image.wrap(source),
        norm=record["norm"],
        eps=record["eps"],
        best_trial=best,
        pareto_front=[trial for trial in front if trial],
        success=bool(best and best.success) if record["has_criterion"] else None,
        stop_reason=record["stop_reason"],
        queries=len(answers),
        retries=record["retries"],
        history=dict(zip(record["objectives"], scores.reshape(-1, len(record["objectives"])).T, strict=True)),
        journal=path,
    )


def _keep_trial(journal: Journal, name: str, trial: Trial) -> None:
    record = {field: getattr(trial, field) for field in ("index", "scores", "distance", "success", "feasible")}
    journal.keep(0, name, record, trial.candidate.pixels)


def _load_trial(journal: Journal, name: str) -> Trial | None:
    pixels = journal.pixels(0, name)
    return None if pixels is None else Trial(**journal.record(0, name), candidate=Image.wrap(pixels))
