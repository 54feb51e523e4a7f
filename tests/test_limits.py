"""Input past each limit of docs/limits.md is refused by a process that has little memory and little time.

A cap on the size of files stands in for a full disk.
"""

import gzip
import os
import struct
import subprocess
import sys
import zlib

import pytest

from misread import Image
from misread.airt.target import ArrayTarget
from misread.errors import StorageError
from misread.evaluation import Evaluation, Report
from misread.optimization import load_result
from tests.support import digits
from tests.support.endpoint import endpoint

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")

PRELUDE = """
import resource
import numpy as np
from misread import Image, MisreadError
from misread.airt import Attack, patch_search
from misread.airt.target import ArrayTarget, HTTPTarget
from misread.evaluation import Evaluation, Report
from misread.scorers import json_path, margin, misclassified
from misread.transforms import Resize
from tests.support.digits import IMAGES, LABELS, logits

resource.setrlimit(resource.RLIMIT_DATA, (500 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (15, 15))
"""


def outcome(folder, code, file_bytes=-1):
    """Return the message of the error that `code` raises, which must be one of ours, or else what it prints."""
    program = f"{PRELUDE}resource.setrlimit(resource.RLIMIT_FSIZE, ({file_bytes},) * 2)\n"
    program += f"try:\n    {code}\nexcept MisreadError as error:\n    print(error)"
    environment = {**os.environ, "PYTHONPATH": str(digits.ROOT), "OPENBLAS_NUM_THREADS": "1"}
    ended = subprocess.run(
        [sys.executable, "-Bc", program], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


def blank_png(side):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header, rows = struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0), bytes(side * (side // 8 + 1))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + header) + chunk(b"IDAT" + zlib.compress(rows)) + chunk(b"IEND")


@pytest.mark.parametrize("side", [9_000, 20_000])
def test_a_small_file_of_a_huge_image(tmp_path, side):
    (tmp_path / "huge.png").write_bytes(blank_png(side))
    assert "limit of 80,000,000 pixels" in outcome(tmp_path, "Image('huge.png')")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("Image(np.broadcast_to(np.uint8(0), (10**5, 10**5, 3)))", "limit of 80,000,000 pixels"),
        ("Resize(10**5)(IMAGES[0])", "limit of 80,000,000 pixels"),
        ("ArrayTarget(logits, size=10**5)", "limit of 80,000,000 pixels"),
        ("ArrayTarget(logits, classes=range(10**12))", "limit of 1,000,000"),
        ("ArrayTarget(lambda batch: np.zeros((1, 10**6 + 1))).predict(IMAGES[0])", "limit is 1,000,000"),
        ("json_path('$' + '.a' * 10**6)", "limit is 1,000"),
        ("HTTPTarget('http://127.0.0.1', 'json', template='[' * 10**6)", "recursion limit"),
    ],
)
def test_settings_past_a_limit(tmp_path, code, message):
    assert message in outcome(tmp_path, code)


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (lambda: (gzip.compress(b" " * 2**26, 1), {"Content-Encoding": "gzip"}), "max_reply_bytes=33,554,432"),
        (lambda: (b" " * 2**26, {}), "max_reply_bytes=33,554,432"),
        (lambda: (b"[" * 10**6 + b"]" * 10**6, {}), "recursion limit"),
        (lambda: (b"[" + b"0," * 10**6 + b"0]", {}), "limit is 1,000,000"),
        (lambda: (b"[" + b"0," * (10**6 - 1) + b"1]", {}), "Prediction(999999: 1"),
    ],
    ids=["compressed", "long", "nested", "classes", "just within"],
)
def test_replies(tmp_path, reply, message):
    with endpoint(lambda _: (200, *reply())) as url:
        assert message in outcome(tmp_path, f"print(HTTPTarget({url!r}).predict(IMAGES[0]))")


@pytest.mark.parametrize(
    ("code", "message"),
    [("Evaluation(ArrayTarget(logits), '.', 'big')", "limit of 256 MB"), ("Report.load('big')", "limit of 1,024 MB")],
)
def test_files_past_a_limit(tmp_path, code, message):
    with (tmp_path / "big").open("wb") as sparse:
        sparse.truncate(2**31)
    assert message in outcome(tmp_path, code)


def test_a_deeply_nested_report(tmp_path):
    (tmp_path / "report.json").write_text("[" * 10**6)
    assert "recursion limit" in outcome(tmp_path, "Report.load('.')")


@pytest.mark.parametrize("room", [30_000, 400_000])
def test_an_attack_on_a_full_disk_goes_on_afterwards(tmp_path, room):
    attack = "Attack(target=ArrayTarget(logits), search_strategy=patch_search(IMAGES[0]), objectives=-margin(0), "
    attack += "is_adversarial=misclassified(0), journal={!r}).run_sync(resume=True)"
    assert "Cannot use the journal" in outcome(tmp_path, attack.format("broken"), room)
    assert room < 100_000 or load_result(tmp_path / "broken").queries > 20
    outcome(tmp_path, f"{attack.format('broken')}; {attack.format('unbroken')}")
    broken, unbroken = load_result(tmp_path / "broken"), load_result(tmp_path / "unbroken")
    assert (broken.best_trial, broken.queries) == (unbroken.best_trial, 1000)


def test_a_full_disk_spoils_no_earlier_report_or_image(tmp_path):
    evaluation = "Evaluation(ArrayTarget(logits), IMAGES, LABELS, max_queries={}, out='out').run_sync(resume=True)"
    outcome(tmp_path, evaluation.format(30))
    before = Report.load(tmp_path / "out")
    files = {path: path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.suffix in (".png", ".html")}
    assert "Cannot" in outcome(tmp_path, evaluation.format(60), 50)
    assert "Cannot write" in outcome(tmp_path, "Image(IMAGES[0]).save('out/adversarial/1.png')", 50)
    assert Report.load(tmp_path / "out") == before
    assert all(path.read_bytes() == content for path, content in files.items())
    outcome(tmp_path, evaluation.format(60))
    assert Report.load(tmp_path / "out").tally.median_distance < before.tally.median_distance


def test_a_journal_outlives_a_report_that_could_not_be_written(state_folder, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    seen = []
    evaluation = Evaluation(
        ArrayTarget(lambda b: seen.extend(b) or digits.logits(b)), digits.IMAGES[:2], max_queries=50
    )
    with monkeypatch.context() as patch:
        patch.setattr(Image, "to_png", full)
        with pytest.raises(StorageError, match="No space"):
            evaluation.run_sync()
    assert evaluation.run_sync(resume=True).queries == len(seen)
    assert not list(state_folder.iterdir())
