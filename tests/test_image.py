import base64
import io
import struct
import zlib

import numpy as np
import PIL.Image
import png
import pytest
from hypothesis import given
from hypothesis import strategies as st

from misread import Image
from misread.errors import ImageError

LEVELS = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
PIXELS = LEVELS / np.float32(255)


def test_every_kind_of_source_gives_the_same_pixels(tmp_path):
    image = Image(LEVELS)
    image.save(path := tmp_path / "a.png")
    uri = f"data:image/png;base64,{image.to_base64()}"
    arrays = [
        PIXELS,
        PIXELS.astype(float),
        PIXELS.transpose(2, 0, 1),
        PIXELS[None],
        LEVELS.tolist(),
        LEVELS * np.uint16(257),
    ]
    for source in (path, str(path), path.read_bytes(), uri, image.to_pil(), image, image._repr_png_(), *arrays):
        found = Image(source).to_numpy()
        assert found.dtype == np.float32
        np.testing.assert_array_equal(found, PIXELS)


def test_tensors():
    torch = pytest.importorskip("torch")
    assert Image(torch.tensor(PIXELS, requires_grad=True).permute(2, 0, 1)) == Image(PIXELS)
    assert Image(torch.ones(1, 4, 4, dtype=torch.bfloat16)).shape == (4, 4, 1)


def test_axes():
    cube = PIXELS[:3, :3]
    np.testing.assert_array_equal(Image(cube).pixels, cube)
    np.testing.assert_array_equal(Image(cube, channels_first=True).pixels, cube.transpose(1, 2, 0))
    assert Image(np.zeros((3, 4, 4))).shape == (4, 4, 3)
    assert Image(np.zeros((5, 6))).shape == (5, 6, 1)


def test_an_image_is_independent_of_its_source_and_its_copies():
    array = PIXELS.copy()
    image = Image(array)
    array[:] = 0
    image.to_numpy()[:] = 0
    np.testing.assert_array_equal(image.pixels, PIXELS)


def test_float_noise_is_accepted():
    assert Image(np.array([[-3e-8, 1.0000001]])).pixels.ravel().tolist() == [0, 1]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (np.array([[-0.01, 0.5]]), "overshoot"),
        ((PIXELS - 0.45) / 0.22, "normalised"),
        (PIXELS * 255, "divide by 255"),
        (np.array([[np.nan]]), "NaN"),
        (np.array([[300]]), "0 to 255"),
        (np.zeros((2, 5, 5, 3)), "not one image"),
        (np.zeros((0, 5)), "not one image"),
        (None, "Cannot make an image"),
        ("missing.png", "missing.png"),
        (b"<html>", "not an image"),
        ("data:image/png;base64,a", "base64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_sources_name_the_cause(source, cause):
    with pytest.raises(ImageError, match=cause):
        Image(source)


def test_a_truncated_file_is_named(tmp_path):
    (tmp_path / "cut.png").write_bytes(Image(LEVELS).to_png()[:70])
    with pytest.raises(ImageError, match=r"cut\.png"):
        Image(tmp_path / "cut.png")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9000, 100_000])
def test_a_huge_image_is_refused_from_its_header(side):
    file = bytearray(Image(LEVELS).to_png())
    file[16:24] = struct.pack(">II", side, side)
    file[29:33] = struct.pack(">I", zlib.crc32(file[12:29]))
    with pytest.raises(ImageError, match="limit"):
        Image(bytes(file))


@given(st.integers(0, 170), st.integers(0, 255))
def test_a_damaged_file_is_an_image_or_an_image_error(position, value):
    file = bytearray(Image(LEVELS).to_png())
    file[position] = value
    try:
        shape = Image(bytes(file)).shape
    except ImageError:
        return
    assert shape == LEVELS.shape


def test_saving_is_lossless_and_bare(tmp_path):
    exif = PIL.Image.Exif()
    exif[0x010F] = "a camera"
    PIL.Image.fromarray(LEVELS).save(tmp_path / "in.jpg", exif=exif, icc_profile=b"a profile")
    Image(tmp_path / "in.jpg").save(tmp_path / "out.png")
    assert not PIL.Image.open(tmp_path / "out.png").info
    with pytest.raises(ImageError, match="lossy"):
        Image(LEVELS).save(tmp_path / "out.JPG")


@pytest.mark.parametrize(
    ("picture", "expected"),
    [
        (PIL.Image.new("CMYK", (2, 2), (255, 0, 0, 0)), [0, 1, 1]),
        (PIL.Image.new("F", (2, 2), 0.3), [0.3]),
        (PIL.Image.new("I;16", (2, 2), 13107), [0.2]),
        (PIL.Image.new("RGBA", (2, 2), (0, 0, 255, 51)), [0.8, 0.8, 1]),
        (PIL.Image.new("1", (2, 2), 1), [1]),
    ],
)
def test_samples_keep_their_true_scale(picture, expected):
    picture.save(file := io.BytesIO(), "TIFF")
    np.testing.assert_allclose(Image(file.getvalue()).pixels[0, 0], expected, atol=1e-6)


def test_pngsuite_agrees_with_an_independent_decoder(data):
    files = sorted((data / "image-files/pngsuite").glob("*.png"))
    assert len(files) == 61
    for path in files:
        width, height, rows, info = png.Reader(bytes=path.read_bytes()).read()
        values = np.array(list(rows), float).reshape(height, width, -1)
        if info.get("palette") and values.shape[-1] == 1 and not info["greyscale"]:
            values = np.array(info["palette"])[values[..., 0].astype(int)] / 255
        else:
            if "transparent" in info:
                values = np.dstack([values, (values != info["transparent"]).any(-1) * (2 ** info["bitdepth"] - 1)])
            values /= 2 ** info["bitdepth"] - 1
        if values.shape[-1] in (2, 4):
            values = values[..., :-1] * values[..., -1:] + 1 - values[..., -1:]
        assert Image(path).shape == values.shape, path.name
        # Pillow keeps only the high byte of 16-bit colour and alpha.
        slack = 2 / 255 if info["bitdepth"] == 16 and info["planes"] > 1 else 1e-6
        np.testing.assert_allclose(Image(path).pixels, values, atol=slack, err_msg=path.name)


def test_exif_orientations_come_upright(data):
    upright, *others = (Image(path).pixels for path in sorted((data / "image-files/exif").glob("*.jpg")))
    assert len(others) == 7
    assert all(np.abs(other - upright).mean() < 0.02 for other in others)


def test_base64_is_a_png():
    assert base64.b64decode(Image(LEVELS).to_base64()).startswith(b"\x89PNG")


def test_saving_over_a_file_keeps_its_mode_and_its_links(tmp_path):
    (tmp_path / "private.png").touch(mode=0o600)
    (tmp_path / "link.png").symlink_to("private.png")
    (image := Image(np.eye(3))).save(tmp_path / "link.png")
    assert (Image(tmp_path / "private.png"), (tmp_path / "private.png").stat().st_mode & 0o777) == (image, 0o600)
