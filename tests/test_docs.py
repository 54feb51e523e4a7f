"""The Python in the README and the manual runs. Its `target` is the demo's digit reader."""

import re
from pathlib import Path

import pytest

from misread import Image
from misread.airt.target import ArrayTarget
from misread.demo.server import NAMES, serving
from tests.support import digits

PAGES = [digits.ROOT / "README.md", *sorted((digits.ROOT / "docs").glob("*.md"))]


def snippets(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", list(filter(snippets, PAGES)), ids=lambda page: page.name)
def test_snippets(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image(digits.IMAGES[9]).save("three.png")
    for index, (image, label) in enumerate(zip(digits.IMAGES, digits.LABELS, strict=True)):
        Path("digits", NAMES[label]).mkdir(parents=True, exist_ok=True)
        Image(image).save(f"digits/{NAMES[label]}/{index}.png")
    names = {"target": ArrayTarget(digits.logits, classes=NAMES)}
    if page.name == "whitebox.md":
        pytest.importorskip("torch")
        from tests.support import sorter

        (x_train, y_train), (x_test, y_test) = sorter.split()
        model = sorter.fit(sorter.untrained(), x_train, y_train, epochs=5)
        names = dict(model=model, x_train=x_train, y_train=y_train, x_test=x_test[:60], y_test=y_test[:60])
    with serving() as names["url"]:
        for snippet in snippets(page):
            exec(snippet, names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / link).exists(), link
