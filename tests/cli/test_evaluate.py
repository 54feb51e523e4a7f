import json
import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from typer.testing import CliRunner

from misread import Image
from misread.cli import app
from misread.evaluation import Report
from tests.support import digits
from tests.support.endpoint import endpoint, listing

MODEL, SLOW_MODEL = "tests.support.digits:logits", "tests.support.digits:slow_logits"
BOUND = ["--norm", "linf", "--eps", "32/255", "--max-queries", "200"]


def always_good(batch):
    return np.tile([0.0, 1.0], (len(batch), 1))


def misses_half_the_bad(batch):
    return (batch.mean((1, 2, 3)) > 0.2).astype(int)


def is_off_the_grid(batch):
    return (np.abs(batch * 255 - np.rint(batch * 255)).max((1, 2, 3)) > 0.1).astype(int)


def half_a_level(context):
    yield context.source[None] + 0.5 / 255


@pytest.fixture
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(digits.ROOT))
    monkeypatch.setenv("DIGITS_LOG", str(tmp_path / "log"))
    (tmp_path / "log").touch()
    return digits.write_folder(tmp_path)


def misread(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def results(folder):
    files = sorted(path for path in folder.rglob("*") if path.suffix in (".json", ".csv", ".png"))
    assert len(files) > 5
    return {path.relative_to(folder): path.read_bytes() for path in files}


def test_runs_never_overwrite_each_other(images, tmp_path):
    for _ in range(2):
        result = misread("evaluate", MODEL, *images, *BOUND)
        assert result.exit_code == 0
        assert "upper bound" in result.output
    assert results(tmp_path / "misread-report") == results(tmp_path / "misread-report-2")
    refused = misread("evaluate", MODEL, *images, *BOUND, "--out", "misread-report")
    assert (refused.exit_code, "earlier run" in refused.output) == (2, True)
    assert "0 images newly hold" in misread("compare", "misread-report", "misread-report-2").output


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--eps 4/255", "needs its norm"),
        ("--fail-under 0.5", "needs --eps"),
        ("--norm linf --eps 8", "8/255"),
        ("--norm linf --eps 1/0", "fraction"),
        ("--norm linf --eps nan", "eps"),
        ("--norm l3", "norm"),
        ("--norm linf --eps 0.1 --fail-under 80", "write 0.8"),
        ("--target 1 --top-k 2", "Give one"),
        ("--rate-limit 3", "no setting rate_limit"),
        ("--search square", "give patch, simba"),
        ("--transform blur", "write view"),
        ("--transform zoom=1.4:0.9", "reversed"),
        ("--transform crop=1e999999999", "size"),
        ("--survival jpeg --max-queries 40", "over half"),
        ("--mask labels.csv", "not an image"),
        ("--gradients", "need a torch module"),
        ("--classes a,b", "no class '2'"),
        ("--token-env NOT_SET", "NOT_SET is not set"),
    ],
)
def test_mistakes_cost_no_query(images, tmp_path, flags, message):
    result = misread("evaluate", SLOW_MODEL, *images, *flags.split())
    assert (result.exit_code, message in result.output) == (2, True), result.output
    assert not (tmp_path / "log").read_bytes()


def test_transforms_a_mask_and_survival(images, tmp_path):
    Image(mask := np.arange(64).reshape(8, 8) >= 8).save("mask.png")
    views = ["--transform", "zoom=0.95:1.05", "--survival", "zoom=0.95:1.05", "--survival-views", 30]
    flags = ["--norm", "linf", "--eps", "0.25", "--sample", 4, "--mask", "mask.png", *views]
    assert "fresh views" in misread("evaluate", SLOW_MODEL, *images, *flags, "--out", "out").output
    report = Report.load("out")
    assert report.queries == (tmp_path / "log").stat().st_size
    assert sum(example.views_held for example in report.examples) > 0.9 * 4 * 30
    for example in report.examples:
        assert (example.adversarial.pixels[~mask] == Image(f"images/{example.name}").pixels[~mask]).all()
        scores = np.exp(digits.logits(example.adversarial.pixels[None])[0])
        assert example.by_zoom[2] == example.by_rotation[3] == pytest.approx(scores.max() / scores.sum(), abs=1e-4)
    assert "Probability against rotation" in (tmp_path / "out/report.html").read_text()


def test_floats_and_a_search_of_ones_own(images):
    flags = ["--search", f"{__name__}:half_a_level", "--no-quantize", "--sample", 1, "--no-labels", "--out", "out"]
    assert misread("evaluate", f"{__name__}:is_off_the_grid", images[0], *flags).exit_code == 0
    (example,) = Report.load("out").examples
    assert is_off_the_grid(example.adversarial.pixels[None])


def test_a_dry_run(images, tmp_path):
    result = misread("evaluate", SLOW_MODEL, *images, "--dry-run", "--sample", 10)
    assert "at most 10,000 queries" in result.output
    assert "Already wrong" not in result.output
    assert "Already wrong" in misread("evaluate", MODEL, *images, "--dry-run", "--mean", 1, "--std", 0.1).output
    assert len((tmp_path / "log").read_bytes()) == 5
    assert not (tmp_path / "misread-report").exists()


@pytest.mark.parametrize(
    ("model", "flags", "code", "message"),
    [
        ("always_good", "--fail-under 0.9", 1, "answered good for every image"),
        ("always_good", "--fail-under 0.9 --per-class", 1, "the class bad is at 0.0%"),
        ("misses_half_the_bad", "--fail-under 0.9", 0, "Passed"),
        ("misses_half_the_bad", "--fail-under 0.9 --per-class", 1, "the class bad is at 50.0%"),
        ("misses_half_the_bad", "--fail-under 0.96", 2, "images with errors decide"),
        ("misread", "--fail-under 0.9", 2, ""),
    ],
)
def test_the_gate_on_an_imbalanced_tree(images, tmp_path, model, flags, code, message):
    for index, level in enumerate([10, 100, *[200] * 38]):
        (folder := tmp_path / "parts" / ("good" if level == 200 else "bad")).mkdir(parents=True, exist_ok=True)
        Image(np.full((4, 4), level, np.uint8)).save(folder / f"{index}.png")
    (folder / "broken.png").write_text("no image")
    result = misread(
        "evaluate",
        f"{__name__}:{model}",
        "parts",
        "--norm",
        "linf",
        "--eps",
        "2/255",
        "--max-queries",
        30,
        *flags.split(),
    )
    assert (result.exit_code, message in result.output) == (code, True), result.output


def test_a_url_with_a_key_from_the_environment(images, tmp_path, monkeypatch):
    def respond(request):
        return (
            listing(digits.logits, request.pixels, "abcdefghij")[:5]
            if request.headers["X-Key"] == "s3cr3t"
            else (403, b"no", {})
        )

    monkeypatch.setenv("THE_KEY", "s3cr3t")
    with endpoint(respond) as url:
        flags = [*images, *BOUND, "--sample", 4, "--classes", ",".join("abcdefghij")]
        assert misread("evaluate", url, *flags, "--header-env", "X-Key=THE_KEY", "--out", "out").exit_code == 0
        assert misread("evaluate", url, *flags).exit_code == 2
    assert json.loads((tmp_path / "out/report.json").read_text())["clean_accuracy"] == 1
    assert not any(b"s3cr3t" in path.read_bytes() for path in (tmp_path / "out").rglob("*.*"))


def wait_for_queries(log, count):
    deadline = time.monotonic() + 60
    while log.stat().st_size < count:
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.parametrize("flags", [[], ["--workers", "2"]], ids=["one process", "workers"])
def test_killed_and_resumed(images, tmp_path, flags):
    arguments = ["evaluate", SLOW_MODEL, *images, *BOUND, "--batch-size", "4"]
    misread(*arguments, "--out", "unbroken")
    total = (tmp_path / "log").stat().st_size
    for share in (1.2, 1.6):
        process = subprocess.Popen([sys.executable, "-m", "misread", *arguments, *flags, "--out", "broken", "--resume"])
        wait_for_queries(tmp_path / "log", share * total)
        process.kill()
        assert process.wait() < 0
    assert misread(*arguments, "--out", "broken", "--resume").exit_code == 0
    assert results(tmp_path / "broken") == results(tmp_path / "unbroken")
    assert flags or (tmp_path / "log").stat().st_size <= 2 * total + 2 * 4


def test_a_dask_cluster_that_loses_a_worker(images, tmp_path):
    distributed = pytest.importorskip("distributed")
    arguments = ["evaluate", SLOW_MODEL, *images, *BOUND]
    misread(*arguments, "--out", "unbroken")
    total, killed = (tmp_path / "log").stat().st_size, []

    def kill_one():
        wait_for_queries(tmp_path / "log", 1.3 * total)
        os.kill(cluster.workers[0].pid, 9)
        killed.append(True)

    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, **settings) as cluster:
        threading.Thread(target=kill_one, daemon=True).start()
        assert misread(*arguments, "--scheduler", cluster.scheduler_address, "--out", "cluster").exit_code == 0
    assert killed
    assert results(tmp_path / "cluster") == results(tmp_path / "unbroken")


def test_the_demo(tmp_path):
    result = misread("demo", "--out", tmp_path)
    assert result.exit_code == 0
    assert "Success" in result.output
    assert Image(tmp_path / "before-and-after.png").shape[1] > 600
    assert json.loads((tmp_path / "report.json").read_text())["attacked_accuracy"] < 0.9
