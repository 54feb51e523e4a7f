"""Scorers that read the labels in a reply."""

from misread.classes import Label
from misread.errors import ReplyError
from misread.prediction import Prediction
from misread.scorers.scorer import Query, Scorer
from misread.text import excerpt


def confidence(label: Label) -> Scorer:
    """The label's probability, or 0 while the reply does not list it."""
    return Scorer.on_query(lambda query: query.prediction.confidence(label), f"confidence({label!r})")


def margin(label: Label) -> Scorer:
    """How far the label is ahead of every other, in logits. It keeps moving where a probability has saturated."""
    return Scorer.on_query(lambda query: query.prediction.margin([label]), f"margin({label!r})")


def label_is(label: Label) -> Scorer:
    """1 if this is the top label."""
    return Scorer.on_query(lambda query: query.prediction.ranks_within([label]), f"label_is({label!r})")


def misclassified(label: Label) -> Scorer:
    """1 if the top label is any other."""
    return Scorer.on_query(lambda query: not query.prediction.ranks_within([label]), f"misclassified({label!r})")


def contains(text: str, *, case_sensitive: bool = False) -> Scorer:
    """1 if the output, as text, contains `text`. Of a `Prediction` it reads the top label."""
    fold = str if case_sensitive else str.casefold

    def evaluate(query: Query) -> bool:
        output = query.prediction.label if isinstance(query.output, Prediction) else query.output
        shown = output.decode(errors="replace") if isinstance(output, bytes) else str(output)
        # Under `~`, these would pass for a changed label.
        if shown in ("None", "nan") or shown.lstrip().lower().startswith(("<!doctype", "<html")):
            raise ReplyError(f"contains({text!r}) expected a label, but the reply is {excerpt(shown)}")
        return fold(text) in fold(shown)

    return Scorer.on_query(evaluate, f"contains({text!r})")
