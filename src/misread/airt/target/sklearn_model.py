"""A fitted scikit-learn classifier as a target."""

from typing import Any

import numpy as np

from misread.airt.target.array import ArrayTarget
from misread.errors import SettingsError


class SklearnTarget(ArrayTarget):
    """The estimator gets each image as one row of values. Further arguments are those of `ArrayTarget`.

    Success is judged by `predict`, which can differ from the top probability, as in an SVC or under a tuned
    threshold. The scores are `decision_function`'s, or else `predict_proba`'s.
    """

    def __init__(self, estimator: Any, **settings: Any) -> None:
        if not hasattr(estimator, "classes_"):
            raise SettingsError(f"{type(estimator).__name__} is not a fitted classifier: it has no classes_.")
        self.estimator = estimator
        self._score = getattr(estimator, "decision_function", None) or getattr(estimator, "predict_proba", None)
        self._index = {label: index for index, label in enumerate(estimator.classes_)}
        names = [int(label) if isinstance(label, float) and label.is_integer() else label for label in self._index]
        super().__init__(self._predict, **{"classes": names, "name": type(estimator).__name__, **settings})
        self.input = self.input.declaring([None, getattr(estimator, "n_features_in_", None)], "float32")

    def _predict(self, rows: Any) -> Any:
        labels = np.array([self._index[label] for label in self.estimator.predict(rows)])
        scores = self._score(rows) if self._score else np.empty(0)
        scores = np.stack([np.zeros_like(scores), scores], axis=1) if scores.ndim == 1 else scores
        if scores.shape != (len(rows), len(self._index)):
            return labels
        overruled = np.flatnonzero(scores.argmax(axis=1) != labels)
        scores[overruled, labels[overruled]] = scores[overruled].max(axis=1) + 1e-4
        return scores
