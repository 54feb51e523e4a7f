"""Each protocol against a server that follows its specification. tests/servers has the real ones."""

import base64
import email
import json
import struct

import numpy as np
import pytest

from misread.airt import nes_search
from misread.airt.target import HTTPTarget
from misread.airt.target.protocols import Payload, Protocol
from misread.errors import ReplyError
from tests.support.endpoint import decode, endpoint, listing
from tests.support.models import Linear, grey_noise, through_png

MODEL = Linear(grey_noise((6, 8, 3)))


def from_base64(text):
    return decode(base64.b64decode(text))


def hugging_face(request):
    if request.headers["Content-Type"] == "image/png":
        return listing(MODEL, request.pixels)
    return listing(MODEL, from_base64(request.json["inputs"]))[: request.json["parameters"]["top_k"]]


def torchserve(request):
    return {entry["label"]: entry["score"] for entry in listing(MODEL, request.pixels)}


def tf_serving(request):
    assert request.path == "/v1/models/m:predict"
    rows = [from_base64(row["b64"]) if isinstance(row, dict) else row for row in request.json["instances"]]
    return {"predictions": [{"ids": 0, "logits": row} for row in MODEL(np.array(rows)).tolist()]}


def mlflow(request):
    assert request.path == "/invocations"
    return {
        "predictions": MODEL(np.array(request.json["inputs"]).transpose(0, 2, 3, 1) * 0.25 + 0.5).argmax(1).tolist()
    }


def multipart(request):
    form = email.message_from_bytes(f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode() + request.body)
    parts = {
        part.get_param("name", header="content-disposition"): part.get_payload(decode=True) for part in form.walk()
    }
    assert parts["mode"] == b"fast"
    return {"data": {"top": listing(MODEL, decode(parts["photo"]))}}


def odd_json(request):
    entries = listing(MODEL, from_base64(request.json["job"][0]["url"].removeprefix("data:image/png;base64,")))
    return {"hits": [{"what": entry["label"], "p": str(entry["score"])} for entry in entries]}


def triton(datatype, shape, binary):
    def respond(request):
        if request.path == "/v2":
            return {"name": "triton", "extensions": ["binary_tensor_data"] * binary}
        if request.path == "/v2/models/m":
            return {"inputs": [{"name": "x", "datatype": datatype, "shape": shape}]}
        split = int(request.headers["Inference-Header-Content-Length"] or len(request.body))
        (tensor,), raw = json.loads(request.body[:split])["inputs"], request.body[split:]
        assert (tensor["name"], tensor["datatype"], bool(raw)) == ("x", datatype, binary)
        assert all(fixed in (-1, given) for fixed, given in zip(shape, tensor["shape"], strict=True))
        if datatype == "BYTES":
            assert struct.unpack("<I", raw[:4])[0] + 4 == len(raw) == tensor["parameters"]["binary_data_size"]
            batch = decode(raw[4:])[None]
        else:
            values = np.frombuffer(raw, {"FP32": "<f4", "UINT8": "u1"}[datatype]) if raw else np.array(tensor["data"])
            batch = values.reshape(-1, *tensor["shape"][-3:]) / (255 if datatype == "UINT8" else 1)
        scores = MODEL(batch.transpose(0, 2, 3, 1) if batch.shape[1] == 3 else batch)
        return {"outputs": [{"name": "y", "datatype": "FP32", "shape": scores.shape, "data": scores.ravel().tolist()}]}

    return respond


class Levels(Protocol):
    def encode(self, images):
        return Payload.json({"values": images[0]})


@pytest.mark.parametrize(
    ("respond", "path", "protocol", "options"),
    [
        (hugging_face, "", "huggingface", {}),
        (hugging_face, "", "huggingface", {"top_k": 1}),
        (torchserve, "/predictions/m", "torchserve", {}),
        (tf_serving, "/v1/models/m", "tf-serving", {}),
        (tf_serving, "/v1/models/m:predict", "tf-serving", {"b64": True}),
        (mlflow, "", "mlflow", {"layout": "nchw", "mean": 0.5, "std": 0.25}),
        (multipart, "", "multipart", {"field": "photo", "form": {"mode": "fast"}, "reply_path": "$.data.top"}),
        (
            odd_json,
            "",
            "json",
            {"template": {"job": [{"url": "{data_uri}"}]}, "labels_path": "$..what", "reply_path": "$..p"},
        ),
        (triton("FP32", [-1, 3, 6, 8], True), "/v2/models/m/infer", "kserve-v2", {}),
        (triton("FP32", [4, 6, 8, 3], False), "/v2/models/m", "kserve-v2", {}),
        (triton("UINT8", [3, 6, 8], True), "/v2/models/m", "kserve-v2", {}),
        (triton("BYTES", [1], True), "/v2/models/m", "kserve-v2", {}),
        (lambda request: MODEL(np.array([request.json["values"]]))[0].tolist(), "", Levels(), {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_attack_succeeds(respond, path, protocol, options):
    with endpoint(respond) as url:
        target = HTTPTarget(url + path, protocol, classes=["cat", "dog"], **options)
        result = MODEL.attack(nes_search(learning_rate=0.03), target, max_trials=300).run_sync()
    assert result.success
    assert MODEL.lead(through_png(result.best_trial.candidate)) > 0


def test_a_batch_of_the_wrong_size_is_an_error():
    with (
        endpoint(lambda _: {"predictions": [[1.0, 0.0]]}) as url,
        pytest.raises(ReplyError, match="1 answers for 8 images"),
    ):
        MODEL.attack(nes_search(), HTTPTarget(url, "mlflow")).run_sync()
