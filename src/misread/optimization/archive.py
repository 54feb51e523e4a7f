"""What a run remembers: scalars for every trial, and pixels only for the best one and a thinned Pareto front."""

import operator
from array import array
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from misread.image import Image
from misread.optimization.objectives import Objectives
from misread.optimization.result import Trial

FRONT_BYTES = 32 * 2**20


class Archive:
    def __init__(self, objectives: Objectives) -> None:
        self._objectives = objectives
        self._history = {name: array("d") for name in objectives.names}
        self._front = Front(len(objectives.names))
        self._best_rank: tuple[float, ...] = ()
        self.best: Trial | None = None

    def add(self, trial: Trial) -> None:
        for name, score in trial.scores.items():
            self._history[name].append(score)
        rank, pixels = self.rank(trial), trial.candidate.pixels
        is_best = rank > self._best_rank
        on_front = trial.feasible and self._front.admit(self._signed(trial), trial.index)
        if (is_best or on_front) and getattr(pixels.base, "size", 0) > pixels.size:
            # This view would keep its whole batch alive.
            trial = replace(trial, candidate=Image.wrap(trial.candidate.to_numpy()))
        if on_front:
            self._front.keep(trial)
        if is_best:
            self.best, self._best_rank = trial, rank

    def adopt(self, trial: Trial) -> None:
        """Take a trial of an earlier process for the best, if it is better."""
        if (rank := self.rank(trial)) > self._best_rank:
            self.best, self._best_rank = trial, rank

    def rank(self, trial: Trial) -> tuple[float, ...]:
        """Successes come first, the closest leading. Then the objectives decide, in order."""
        closeness = 0.0
        if trial.success:
            distances = self._objectives.distances.items()
            closeness = next((scorer.closer * trial.scores[name] for name, scorer in distances), -trial.distance)
        return trial.success, trial.feasible, closeness, *self._signed(trial), -trial.distance

    def _signed(self, trial: Trial) -> list[float]:
        return [sign * score for sign, score in zip(self._objectives.signs, trial.scores.values(), strict=True)]

    @property
    def history(self) -> dict[str, NDArray[np.float64]]:
        return {name: np.array(scores) for name, scores in self._history.items()}

    @property
    def pareto_front(self) -> list[Trial]:
        return sorted(self._front.trials.values(), key=self._signed, reverse=True)


class Front:
    """The scores of every trial that no other dominates, and as many of those trials as fit."""

    def __init__(self, objectives: int) -> None:
        self._points = np.empty((objectives, 0))
        self._indices = np.empty(0, np.int64)
        self._newest: Sequence[float] = ()
        self.trials: dict[int, Trial] = {}

    def admit(self, signed: Sequence[float], index: int) -> bool:
        if self._newest and all(map(operator.ge, self._newest, signed)):  # the usual case, without NumPy
            return False
        point = np.array(signed)[:, None]
        if (self._points >= point).all(axis=0).any():
            return False
        self._newest, stay = signed, (self._points > point).any(axis=0)
        for beaten in self._indices[~stay].tolist():
            self.trials.pop(beaten, None)
        self._points = np.concatenate([self._points[:, stay], point], axis=1)
        self._indices = np.append(self._indices[stay], index)
        return True

    def keep(self, trial: Trial) -> None:
        self.trials[trial.index] = trial
        room = max(FRONT_BYTES // trial.candidate.pixels.nbytes, 3)
        if len(self.trials) > room:
            self._thin(room * 3 // 4)

    def _thin(self, count: int) -> None:
        """Keep the trials nearest to evenly spaced places along the whole front, both ends included."""
        ordered = self._indices[np.argsort(self._points[0], kind="stable")]
        places = np.flatnonzero(np.isin(ordered, list(self.trials)))
        wanted = np.linspace(places[0], places[-1], count)
        nearest = places[np.abs(places - wanted[:, None]).argmin(axis=1)]
        self.trials = {index: self.trials[index] for index in ordered[nearest].tolist()}
