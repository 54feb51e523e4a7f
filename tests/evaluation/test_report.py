import csv
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.stats

from misread import Image
from misread.airt.target import ArrayTarget
from misread.errors import SettingsError, StorageError
from misread.evaluation import Evaluation, Report
from tests.support.digits import IMAGES, LABELS, logits

HOSTILE = ['=cmd|"/c calc"!A1', "<img src=x onerror=alert(1)>", "[red]\x1b[2J", *"defghij"]


def evaluate(model=logits, labels=LABELS, **settings):
    return Evaluation(
        ArrayTarget(model), IMAGES, labels, **{"norm": "linf", "eps": 0.13, "max_queries": 200, **settings}
    ).run_sync()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("report")
    paths = [root / name for name in ("<b>&.png", "=1+1.png", "a.png", "A.bmp", *(f"{i}.png" for i in range(4, 30)))]
    for image, path in zip(IMAGES, paths, strict=True):
        Image(image).save(path)
    labels = [HOSTILE[label] for label in (5, *LABELS[1:])]
    Evaluation(
        ArrayTarget(logits, classes=HOSTILE), [*paths, b"junk"], [*labels, "d"], max_queries=200, out=root / "out"
    ).run_sync()
    return root / "out"


def test_a_saved_report_loads_whole(tmp_path):
    report = evaluate(quantize=False)
    report.save(tmp_path)
    for loaded in (Report.load(tmp_path), pickle.loads(pickle.dumps(Report.load(tmp_path / "report.json")))):
        assert (loaded, str(loaded)) == (report, str(report))
        assert [example.adversarial for example in loaded.examples] == [
            example.adversarial for example in report.examples
        ]
    with pytest.raises(StorageError, match="earlier run"):
        report.save(tmp_path)


def test_the_interval_is_wilsons():
    report = evaluate()
    expected = scipy.stats.binomtest(report.tally.statuses["not_found"], 30).proportion_ci(method="wilson")
    assert report.confidence_interval == pytest.approx(tuple(expected), abs=1e-6)


def test_the_verdict():
    text = str(evaluate(max_queries=40))
    for part in ("upper bound", "confidence interval", "33 of 255 grey levels", "The worst class is", "still rising"):
        assert part in text
    assert "still rising" not in str(evaluate(eps=0.6))


def test_comparison():
    before, after = evaluate(), evaluate(lambda batch: logits((batch > 0.5) * np.float32(0.9)))
    comparison = before.compare(after)
    changes = len(comparison.gained), len(comparison.lost)
    assert (changes[0] - changes[1]) / 30 == pytest.approx(after.attacked_accuracy - before.attacked_accuracy)
    assert comparison.p_value == pytest.approx(scipy.stats.binomtest(changes[0], sum(changes)).pvalue)
    with pytest.raises(SettingsError, match="eps"):
        before.compare(evaluate(eps=0.2))


def test_names_and_labels_stay_text(folder):
    rows = list(csv.DictReader((folder / "examples.csv").open(newline="")))
    assert not any(cell.startswith("=") for row in rows for cell in row.values())
    assert rows[1]["name"] == "'=1+1.png"
    files = [row["file"].casefold() for row in rows if row["file"]]
    assert len(set(files)) == len(files) == len(list((folder / "adversarial").iterdir()))
    assert "\x1b" not in str(Report.load(folder))


@pytest.mark.parametrize("width", [1200, 375])
def test_the_page_in_a_browser(folder, width):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    report, problems, requests = json.loads((folder / "report.json").read_text()), [], []
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page(
            offline=True, viewport={"width": width, "height": 800}
        )
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(problem))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(Path(folder / "report.html").as_uri())

        statuses = [example["status"] for example in report["examples"]]
        assert page.inner_text("h1") == report["verdict"]
        assert page.inner_text("#clean") == f"{report['clean_accuracy']:.1%}"
        assert page.inner_text("#attacked") == f"{report['attacked_accuracy']:.1%}"
        assert page.inner_text("#queries") == f"{sum(example['queries'] for example in report['examples']):,}"
        assert page.inner_text("#fooled") == str(statuses.count("fooled"))
        assert sum(map(int, page.locator("#classes td:nth-child(2)").all_inner_texts())) == len(statuses) - 1
        assert HOSTILE[1] in page.inner_text("#classes")
        assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == 36
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert not problems
    assert [url for url in requests if not url.startswith(("file:", "data:"))] == []


def test_accuracy_at_a_distance():
    report = evaluate(eps=None)
    distances = sorted(example.distance for example in report.examples)
    assert (report.accuracy_at(0), report.accuracy_at(distances[-1])) == (report.clean_accuracy, 0)
    assert report.accuracy_at(distances[14]) == np.mean(np.greater(distances, distances[14]))
    with pytest.raises(SettingsError, match="first success"):
        evaluate().accuracy_at(0.01)
