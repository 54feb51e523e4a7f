import collections

import numpy as np
import pytest

from misread import Image
from misread.airt.target import ArrayTarget
from misread.errors import SettingsError
from misread.evaluation import Evaluation

DARK, LIGHT = np.full((4, 4), 20, np.uint8), np.full((4, 6), 230, np.uint8)


def brightness(batch):
    return (batch.mean((1, 2, 3)) > 0.5).astype(int)


def rows(images, labels=None, classes=("dark", "light"), **settings):
    report = Evaluation(ArrayTarget(brightness, classes=classes), images, labels, max_queries=1, **settings).run_sync()
    return [(example.name, example.label, example.status) for example in report.examples], str(report)


@pytest.fixture
def folder(tmp_path):
    for name, pixels in {"dark/a.png": DARK, "light/deep/a.PNG": LIGHT, "light/b é.png": DARK}.items():
        (tmp_path / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        Image(pixels).save(tmp_path / "images" / name)
    return tmp_path / "images"


EXPECTED = [
    ("dark/a.png", "dark", "not_found"),
    ("light/b é.png", "light", "already_wrong"),
    ("light/deep/a.PNG", "light", "not_found"),
]
CLEAN = "image,label\ndark/a.png,dark\nlight/b é.png,light\nlight/deep/a.PNG,1\n"


def test_sub_folders_are_classes_and_strays_are_counted(folder):
    (folder / "notes.txt").write_text("hello")
    (folder / "dark/.DS_Store").write_text("hidden")
    (folder / "dark/broken.jpg").write_text("no image")
    found, text = rows(folder, classes=None)
    assert found == [EXPECTED[0], ("dark/broken.jpg", "dark", "error"), *EXPECTED[1:]]
    assert "Class order: 0 dark, 1 light" in text
    assert "1 (['notes.txt'])" in text
    assert rows(folder, classes=["light", "dark"])[0][0][2] == "already_wrong"


def test_an_earlier_report_inside_the_folder_is_no_data(folder):
    Evaluation(ArrayTarget(brightness), folder, max_queries=200, out=folder / "report").run_sync()
    assert list((folder / "report/adversarial").rglob("*.png"))
    assert rows(folder)[0] == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").replace(",1", ",1.00E+00"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t").replace("image\tlabel", " Image \tLABEL"),
        "Labels, by image,,\n\n" + CLEAN.replace("\n", ",\n,,\n"),
        CLEAN.replace("/", "\\").replace(",1", ", 1.0").replace(",light", ",Light"),
        CLEAN.replace("dark/a.png", '"./DARK/a.png"') + "dark/a.png,dark\n",
    ],
    ids=range(8),
)
def test_labels_files_as_people_save_them(folder, text):
    (labels := folder.parent / "labels.csv").write_bytes(text.encode())
    assert rows(folder, labels)[0] == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "gone.png,dark\n", r"gone\.png \(line 5\)"),
        (CLEAN.replace(",dark", ",drak"), r"dark/a\.png.*drak.*dark"),
        (CLEAN.replace(",dark", ","), "Line 2.*no label"),
        (CLEAN.replace(",dark", ",dark, very"), "Line 2.*more cells"),
        (CLEAN + "dark/a.png,light\n", "differently from line 2"),
        (CLEAN.partition("\n")[2], "no header"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
    ids=range(7),
)
def test_bad_labels_files_name_the_cause_before_any_query(folder, content, message):
    (labels := folder.parent / "labels.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(SettingsError, match=message):
        Evaluation(ArrayTarget(pytest.fail, classes=["dark", "light"]), folder, labels)


def test_iterables(folder):
    expected = [("0", "dark", "not_found"), ("1", "dark", "already_wrong")]
    assert rows(image for image in [(DARK, 0), (LIGHT, 0)])[0] == expected
    assert (
        rows([{"img": DARK, "label": 0}, {"image": {"bytes": Image(LIGHT).to_png()}, "label": "dark"}])[0] == expected
    )
    assert rows(iter([DARK, LIGHT]), np.zeros(2))[0] == expected
    assert rows(iter([b"junk", DARK]))[0] == [("0", None, "error"), ("1", "dark", "not_found")]
    assert rows([folder / "dark/a.png", folder / "light/deep/a.PNG"], [0, 1])[0] == EXPECTED[::2]
    with pytest.raises(SettingsError, match="2 images, but 1 labels"):
        rows([DARK, LIGHT], [0])


def test_a_hugging_face_data_set_is_matched_by_class_name():
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["light", "dark"]))
    table = datasets.Dataset.from_dict(
        {"image": [Image(DARK).to_pil(), Image(LIGHT).to_pil()], "label": [1, 0]}, features
    )
    assert rows(table)[0] == [("0", "dark", "not_found"), ("1", "light", "not_found")]


def test_a_sample_is_even_across_classes():
    found, _ = rows([DARK] * 95 + [LIGHT] * 5, [0] * 95 + [1] * 5, sample=8)
    assert collections.Counter(label for _, label, _ in found) == {"dark": 4, "light": 4}


def test_a_label_that_is_no_index_stops_the_run_after_one_query():
    seen = []
    target = ArrayTarget(lambda batch: seen.extend(batch) or np.tile([1.0, 0.0], (len(batch), 1)))
    with pytest.raises(SettingsError, match=r"^29: .*N/A"):
        Evaluation(target, [DARK] * 30, [*[0] * 29, "N/A"]).run_sync()
    assert len(seen) == 1


def test_a_name_of_digits_keeps_its_zeros():
    report = Evaluation(ArrayTarget(lambda batch: ["007"] * len(batch)), [DARK], ["007"], max_queries=1).run_sync()
    assert report.clean_accuracy == 1
