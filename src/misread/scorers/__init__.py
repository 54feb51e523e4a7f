"""Scorers turn a reply, or the image that was sent, into a number."""

from misread.scorers.distance import ImageDistance, image_distance
from misread.scorers.labels import confidence, contains, label_is, margin, misclassified
from misread.scorers.paths import json_path
from misread.scorers.scorer import Query, Scorer, ScorerLike

__all__ = [
    "ImageDistance",
    "Query",
    "Scorer",
    "ScorerLike",
    "confidence",
    "contains",
    "image_distance",
    "json_path",
    "label_is",
    "margin",
    "misclassified",
]
