import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from misread import Prediction
from misread.classes import Classes
from misread.errors import ReplyError, SettingsError
from misread.scorers import confidence, label_is, margin, misclassified

CLASSES = Classes(["tabby, tabby cat", "dog", "Granny Smith"])
TOP = [{"label": "dog", "score": 0.6}, {"label": "tabby, tabby cat", "score": 0.3}]


@pytest.mark.parametrize(
    "reply",
    [
        [0.3, 0.6, 0.1],
        np.log([[0.3, 0.6, 0.1]]) + 5,
        TOP,
        [TOP],
        {"predictions": [{"class": "tabby, tabby cat", "confidence": 0.3}, {"class": "dog", "confidence": 0.6}]},
        {"dog": 0.6, "tabby, tabby cat": 0.3},
        {"1": 0.6, "0": 0.3},
    ],
)
def test_forms_of_scores(reply):
    prediction = Prediction.read(reply, CLASSES)
    for cat in (0, "0", "tabby", "Tabby_Cat"):
        assert confidence(cat)(prediction) == pytest.approx(0.3)
        assert margin(cat)(prediction) == pytest.approx(-math.log(2))
        assert (misclassified(cat)(prediction), label_is(cat)(prediction), label_is("dog")(prediction)) == (1, 0, 1)


@pytest.mark.parametrize("reply", [1, np.int64(1), "dog", ["dog"], {"label": "dog"}, {"label": "dog", "score": 0.9}])
def test_forms_of_a_label(reply):
    prediction = Prediction.read(reply, CLASSES)
    assert prediction.label == "dog"
    assert margin("dog")(prediction) > 0 > margin("tabby")(prediction)


def test_a_label_that_is_not_listed_has_a_flat_score():
    other = [{"label": "dog", "score": 0.5}, {"label": "fox", "score": 0.4}]
    assert confidence("pear")(TOP) == 0
    assert margin("pear")(TOP) == margin("pear")(other) < 0


@pytest.mark.parametrize(
    ("output", "outputs", "label"), [(0.3, None, 0), (0.3, "logits", 1), (1.2, None, 1), (-2.0, None, 0)]
)
def test_a_single_output(output, outputs, label):
    assert Prediction.read([output], outputs=outputs).label == label


def test_an_unknown_label_lists_near_misses():
    with pytest.raises(SettingsError, match=r"Near misses.*Granny Smith"):
        confidence("Grany Smith")(Prediction.read([0.3, 0.6, 0.1], CLASSES))
    with pytest.raises(SettingsError, match="0 to 2"):
        misclassified(3)([0.3, 0.6, 0.1])
    with pytest.raises(SettingsError, match=r"\[0, 1\]"):
        Classes(["crane", "crane"]).find("crane")


@pytest.mark.parametrize(
    "reply",
    [None, [], {}, "", [0.1, math.nan], [0.1, None], math.inf, "<html>oops", {"error": "busy"}, [[1, 2], [3, 4]]],
)
def test_what_is_no_answer_is_never_a_score(reply):
    with pytest.raises(ReplyError, match="The reply"):
        Prediction.read(reply)


KEYS = st.sampled_from(["label", "score", "predictions", "cat"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(width=32) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
)


@given(JSON)
def test_any_json_is_a_usable_prediction_or_a_reply_error(reply):
    try:
        prediction = Prediction.read(reply)
    except ReplyError:
        return
    assert prediction.ranks_within([prediction.key])
    assert prediction.margin([prediction.key]) >= 0
