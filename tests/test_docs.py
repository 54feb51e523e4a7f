"""The manual's Python and commands run. Its `target`, model.onnx and endpoint are all the demo's digit reader."""

import base64
import importlib
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from misread import Image
from misread.airt.target import ArrayTarget
from misread.cli import app
from misread.demo.server import NAMES
from tests.support import digits
from tests.support.endpoint import decode, endpoint, listing

PAGES = [digits.ROOT / "README.md", *sorted((digits.ROOT / "docs").glob("*.md"))]


def snippets(page):
    return re.findall(r"```(python|console(?=\nmisread))\n(.*?)```", page.read_text(), re.DOTALL)


def respond(request):
    if request.path == "/":
        return listing(digits.logits, request.pixels, NAMES)
    assert request.headers["X-Api-Key"] == "the key"
    hits = listing(digits.logits, decode(base64.b64decode(request.json["jobs"][0]["picture"])), NAMES)
    return {"hits": [{"what": hit["label"], "p": hit["score"]} for hit in hits]}


def write_onnx():
    onnx, _ = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 13]> digits (float[N, 64] x) => (float[N, 10] y) {
            sums = Gemm(x, hidden_weights, hidden_biases)
            hidden = Relu(sums)
            y = Gemm(hidden, output_weights, output_biases)
        }"""
    )
    names = [f"{layer}_{part}" for layer in ("hidden", "output") for part in ("weights", "biases")]
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.float32(digits.DIGITS[n]), n) for n in names)
    onnx.save(model, "model.onnx")


def torch_names():
    pytest.importorskip("torch")
    from tests.support import sorter

    (x_train, y_train), (x_test, y_test) = sorter.split()
    model = sorter.fit(sorter.untrained(), x_train, y_train, epochs=5)
    return dict(model=model, x_train=x_train, y_train=y_train, x_test=x_test[:60], y_test=y_test[:60])


@pytest.mark.parametrize("page", list(filter(snippets, PAGES)), ids=lambda page: page.name)
def test_snippets(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VISION_KEY", "the key")
    Image(digits.IMAGES[9]).save("three.png")
    shutil.move(digits.write_folder(tmp_path, 6)[0], "photos")
    for index in range(0, 30, 3):
        Image(digits.IMAGES[index]).save(Path("digits", NAMES[digits.LABELS[index]], f"{index}.png"))
    names = torch_names() if "x_test" in page.read_text() else {"target": ArrayTarget(digits.logits, classes=NAMES)}
    with endpoint(respond) as names["url"]:
        for language, snippet in snippets(page):
            snippet = snippet.replace("https://vision.example.com", names["url"])
            if language == "python":
                exec(snippet, names)
                continue
            if "model.onnx" in snippet:
                write_onnx()
            result = CliRunner().invoke(app, shlex.split(snippet.replace("\\\n", ""))[1:])
            assert result.exit_code == 0, result.output


def test_the_reference_has_every_public_name():
    text = (digits.ROOT / "docs/reference.md").read_text()
    table = re.findall(r"^\| `(misread[\w.]*)` ", text, re.MULTILINE)
    assert len(table) > 10
    internal = {"ImageDistance", "Manners", "Query", "ScorerLike", "attack_view", "live_view"}
    for name in table:
        if name == "misread.whitebox" and not importlib.util.find_spec("torch"):
            continue
        assert [
            n for n in importlib.import_module(name).__all__ if not re.search(rf"[`.]{n}\b", text) and n not in internal
        ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / link).exists(), link
