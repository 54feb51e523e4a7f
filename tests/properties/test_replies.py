"""Whatever an endpoint answers becomes a usable prediction, or one of our errors."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from misread import MisreadError
from misread.airt.target import HTTPTarget
from tests.support.endpoint import endpoint
from tests.support.fuzz import altered, corrupted

LISTING = [{"label": "dog", "score": 0.75}, {"label": "cat", "score": 0.25}]
METADATA = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, 3, 4, 4]}]}
VALID = {
    "huggingface": LISTING,
    "torchserve": {"dog": 0.75, "cat": 0.25},
    "multipart": {"predictions": LISTING},
    "json": {"names": ["dog", "cat"], "p": [0.75, 0.25]},
    "tf-serving": {"predictions": [{"ids": 1, "probabilities": [0.25, 0.75]}]},
    "mlflow": {"predictions": [[0.25, 0.75]]},
    "kserve-v2": {"outputs": [{"name": "y", "datatype": "FP32", "shape": [1, 2], "data": [0.25, 0.75]}]},
}


@pytest.fixture(scope="module")
def ask():
    replies = {}

    def ask(protocol, reply, metadata=METADATA, classes=("cat", "dog")):
        replies.update({"/v2": {}, "/v2/models/m": metadata, "answer": reply})
        options = {"labels_path": "$.names", "reply_path": "$.p"} if protocol == "json" else {}
        return HTTPTarget(f"{url}/v2/models/m/infer", protocol, classes=classes, **options).predict(np.zeros((4, 4, 3)))

    with endpoint(lambda request: (200, replies.get(request.path, replies["answer"]), {})) as url:
        yield ask


def check(asking):
    try:
        prediction = asking()
    except MisreadError as error:
        message = str(error)
    else:
        message = repr(prediction)
        assert 0 <= prediction.confidence(0) <= 1
        assert np.isfinite(prediction.logits).all()
    assert message.isprintable()
    assert len(message) < 1000


@pytest.mark.parametrize("protocol", VALID)
def test_the_undamaged_reply(ask, protocol):
    assert ask(protocol, VALID[protocol]).top(1) == [("dog", 0.75)]


@pytest.mark.parametrize("protocol", VALID)
@given(data=st.data(), classes=st.sampled_from([None, ["cat", "dog"]]))
def test_a_damaged_reply(ask, protocol, data, classes):
    reply = data.draw(altered(VALID[protocol]) | corrupted(json.dumps(VALID[protocol]).encode()))
    check(lambda: ask(protocol, reply, classes=classes))


@given(altered(METADATA))
def test_damaged_metadata(ask, metadata):
    check(lambda: ask("kserve-v2", VALID["kserve-v2"], metadata))
