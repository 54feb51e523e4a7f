"""What the model is shown of each file. tests/test_image.py holds the decoding to independent references."""

import shutil

import numpy as np
import PIL.Image
import PIL.ImageCms
import pytest

from misread import Image
from misread.airt.target import ArrayTarget
from misread.evaluation import Evaluation
from tests.support.digits import IMAGES, logits
from tests.support.models import Linear, grey_noise


def shown(evaluate, folder):
    seen = []
    report = evaluate(lambda batch: seen.extend(batch) or np.zeros(len(batch), int), folder, max_queries=1)
    assert all(example.status == "not_found" for example in report.examples)
    return seen


@pytest.mark.parametrize("search", ["patch", "simba", "hop_skip_jump", "nes", "zoo"])
@pytest.mark.parametrize("shape", [(4, 4, 3), (5, 13, 1), (299, 299, 3)], ids=str)
def test_shapes_are_kept(evaluate, search, shape):
    model = Linear(grey_noise(shape), gap=0.1)
    (example,) = evaluate(model, [model.source], search=search, norm="linf", eps=0.1, max_queries=300).examples
    assert example.adversarial.shape == shape
    assert model.lead(example.adversarial.pixels) > 0


def test_arrays_in_a_data_set():
    model = Linear(grey_noise((5, 6, 3)))
    plain, noisy = model.source, np.where(model.source > 0.5, 1.0000001, -3e-8)
    images = [plain.transpose(2, 0, 1), noisy, noisy - 0.01, (plain - 0.5) / 0.05, plain * 255]
    examples = Evaluation(ArrayTarget(model), images, max_queries=100).run_sync().examples
    assert [example.adversarial.shape for example in examples[:2]] == [(5, 6, 3)] * 2
    for example, cause in zip(examples[2:], ["overshoot", "normalised", "0 to 255"], strict=True):
        assert (example.status, cause in example.note) == ("error", True)


def turned(file):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    PIL.Image.fromarray(np.array([[51], [0]], np.uint8)).save(file, "PNG", exif=exif)


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (turned, [[[0], [0.2]]]),
        (lambda file: PIL.Image.fromarray(np.array([[13107]], np.uint16)).save(file, "PNG"), [[[0.2]]]),
        (lambda file: PIL.Image.new("RGB", (1, 1), (51, 0, 255)).quantize().save(file, "PNG"), [[[0.2, 0, 1]]]),
        (lambda file: PIL.Image.new("CMYK", (1, 1), (204, 0, 255, 0)).save(file, "TIFF"), [[[0.2, 1, 0]]]),
        (lambda file: PIL.Image.new("F", (1, 1), 0.2).save(file, "TIFF"), [[[0.2]]]),
        (lambda file: PIL.Image.new("RGBA", (1, 1), (0, 0, 255, 204)).save(file, "PNG"), [[[0.2, 0.2, 1]]]),
    ],
    ids=["exif", "16-bit", "palette", "cmyk", "float", "transparent"],
)
def test_the_model_gets_true_values_upright(evaluate, tmp_path, write, expected):
    (folder := tmp_path / "files").mkdir()
    write(folder / "file.png")
    np.testing.assert_allclose(shown(evaluate, folder), [expected], atol=1e-6)


@pytest.mark.parametrize("collection", ["exif", "pngsuite"])
def test_every_sample_file_reaches_the_model(evaluate, data, collection):
    files = [file for file in (data / "image-files" / collection).iterdir() if file.suffix in (".png", ".jpg")]
    seen = shown(evaluate, data / "image-files" / collection)
    assert sorted(Image(pixels).to_png() for pixels in seen) == sorted(Image(file).to_png() for file in files)


def test_a_result_carries_no_metadata_of_its_source(evaluate, tmp_path):
    (folder := tmp_path / "files").mkdir()
    exif, profile = PIL.Image.Exif(), PIL.ImageCms.ImageCmsProfile(PIL.ImageCms.createProfile("sRGB")).tobytes()
    exif[0x010F] = "a camera"
    Image(IMAGES[0]).to_pil().save(folder / "a.jpg", exif=exif, icc_profile=profile)
    (example,) = evaluate(logits, folder, max_queries=100).examples
    with PIL.Image.open(tmp_path / "run-0/out" / example.file) as result:
        assert (result.format, result.info) == ("PNG", {})
    with pytest.raises(ValueError, match="lossy"):
        example.adversarial.save(tmp_path / "result.jpg")


def test_a_broken_file_is_one_error_row(evaluate, tmp_path):
    Image(IMAGES[0]).save(whole := tmp_path / "files/whole.png")
    whole.with_name("cut.png").write_bytes(whole.read_bytes()[:70])
    shutil.copy(__file__, whole.with_name("text.png"))
    *broken, last = evaluate(logits, whole.parent, max_queries=100).examples
    assert [(example.status, example.name in example.note) for example in broken] == [("error", True)] * 2
    assert last.status == "fooled"
