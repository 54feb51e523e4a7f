"""What users type or store is read right, or refused with one of our errors."""

import csv
import io
import json
import math
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from misread import Image
from misread.airt import patch_search
from misread.airt.target import ArrayTarget
from misread.errors import ImageError, SettingsError, StorageError
from misread.evaluation import Evaluation, Report
from misread.evaluation.labels_file import read_labels
from misread.optimization import load_result
from misread.transforms import zoom
from tests.support.digits import IMAGES, LABELS, logits
from tests.support.fuzz import ODD_VALUES, altered, corrupted
from tests.support.models import Linear, grey_noise

CELLS = st.text("ab é,;\t|\"'", min_size=1, max_size=6).map(str.strip).filter(bool)


@given(
    rows=st.lists(st.tuples(CELLS, CELLS), max_size=5),
    separator=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    above=st.sampled_from([[], [["My labels"], []], [["", "", ""]]]),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_a_table_is_read_as_it_was_written(tmp_path, rows, separator, ending, quoting, above, case, encoding):
    lines = [*above, map(case, ["label", "note", "image"]), *([label, "", image] for image, label in rows), ["", ""]]
    csv.writer(text := io.StringIO(), delimiter=separator, lineterminator=ending, quoting=quoting).writerows(lines)
    (tmp_path / "labels.csv").write_bytes(text.getvalue().encode(encoding))
    assert [(row.image, row.label) for row in read_labels(tmp_path / "labels.csv")] == rows


@given(
    corrupted(b'image,label\na.png,1\n"b,c.png",two\n')
    | st.text('ab,;\t"\n\r\0').map(lambda t: f"image,label\n{t}".encode())
)
def test_a_damaged_table(tmp_path, content):
    (tmp_path / "labels.csv").write_bytes(content)
    with suppress(SettingsError):
        assert len(read_labels(tmp_path / "labels.csv")) < len(content.splitlines())


def eps_of(given, norm="linf"):
    return Evaluation(ArrayTarget(logits), IMAGES[:1], norm=norm, eps=given, max_queries=1).run_sync().setup.eps


@given(st.integers(2, 509), st.sampled_from(["{}/255", " {} / 255 ", "{}/255.0"]))
def test_eps_as_a_fraction(halves, form):
    assert eps_of(form.format(f"{halves / 2:g}")) == halves / 2 / 255


@given(
    st.text("0123456789/.,e-+ nafi%", max_size=12) | st.floats() | ODD_VALUES.filter(bool),
    st.sampled_from(["linf", "l2", "l0"]),
)
def test_any_eps_is_a_usable_bound_or_refused(given, norm):
    with suppress(SettingsError):
        assert 1 / 255 - 1e-9 <= eps_of(given, norm) < (1 if norm == "linf" else math.inf)


def attack(journal):
    return Linear(grey_noise()).attack(patch_search(), max_trials=40, journal=journal)


def evaluation(out):
    return Evaluation(
        ArrayTarget(logits), IMAGES[:3], LABELS[:3], max_queries=60, survival=zoom(1, 1.1), survival_views=2, out=out
    )


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    return folder, attack(folder / "attack.sqlite").run_sync(), evaluation(folder).run_sync()


@given(data=st.data())
def test_a_damaged_journal_of_an_attack_never_gives_another_result(stored, data):
    folder, result, _ = stored
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "run.sqlite")).write_bytes(data.draw(corrupted((folder / "attack.sqlite").read_bytes())))
        with suppress(StorageError):
            assert load_result(path).best_trial == result.best_trial
        with suppress(StorageError):
            assert attack(path).run_sync(resume=True).best_trial == result.best_trial


@given(data=st.data())
def test_a_damaged_journal_of_an_evaluation_never_gives_another_result(stored, data):
    folder, _, report = stored
    with tempfile.TemporaryDirectory() as scratch, suppress(StorageError):
        Path(scratch, "journal.sqlite").write_bytes(data.draw(corrupted((folder / "journal.sqlite").read_bytes())))
        for found, expected in zip(evaluation(scratch).run_sync(resume=True).examples, report.examples, strict=True):
            assert (found, found.adversarial) == (expected, expected.adversarial)


@given(data=st.data())
def test_a_damaged_report_is_usable_or_refused(stored, data):
    folder, _, whole = stored
    valid = (folder / "report.json").read_bytes()
    content = data.draw(altered(json.loads(valid)).map(lambda value: json.dumps(value).encode()) | corrupted(valid))
    (folder / "damaged.json").write_bytes(content)
    try:
        report = Report.load(folder / "damaged.json")
    except StorageError:
        return
    assert str(report).replace("\n", "").isprintable()
    with suppress(StorageError):
        assert "</html>" in report.to_html()
    with suppress(SettingsError):
        assert "before" in str(whole.compare(report))
    with suppress(StorageError, ImageError):
        assert all(isinstance(example.adversarial, Image | None) for example in report.examples)
