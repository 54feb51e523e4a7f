import dataclasses
import math

import numpy as np
import pydantic
import pytest
import skimage.metrics
from jsonpath_ng.ext import parse

from misread import Image, TaskInput
from misread.errors import ReplyError, SettingsError
from misread.scorers import Query, Scorer, contains, image_distance, json_path
from tests.support.models import grey_noise, norm_of

REPLY = {"predictions": [{"label": "cat", "confidence": 0.7}, {"label": "dog", "confidence": 0.2}], "risk": [3, 4]}
a, b = Scorer(lambda pair: pair[0]), Scorer(lambda pair: pair[1])


@pytest.mark.parametrize(
    ("scorer", "expected"),
    [
        *[(a + b, 8), (a - b, 4), (a * b, 12), (a / b, 3), (-a, -6), (1 - a, -5), (12 / a, 2), (np.float64(2) * a, 12)],
        *[(a > b, 1), (a > 6, 0), (a >= 6, 1), (a < 6, 0), (a <= 6, 1), (a / (b - 2), math.inf)],
        *[(~a, 0), (~(b - 2), 1), (a & (b > 2), 0), (a | (b > 2), 1), (a + (lambda _: 1), 7)],
        ((a - b).adapt(lambda pair: pair[::-1]), -4),
    ],
    ids=repr,
)
def test_algebra(scorer, expected):
    assert scorer((6, 2)) == expected


def test_chained_comparisons_are_refused():
    with pytest.raises(SettingsError, match="neither true nor false"):
        _ = 0 < a < 1


def test_bind_reads_the_input_in_either_order_with_adapt():
    query, length = Query("reply", grey_noise((4, 5, 1))), Scorer(len)
    assert length.adapt(Image.to_numpy).bind(TaskInput("image")).score(query) == 4
    assert (length.bind(TaskInput("image")).adapt(Image.to_numpy) + length).score(query) == 9


@pytest.mark.parametrize("value", [None, math.nan, "0.5", [1, 2], {}])
def test_what_is_not_a_number_is_an_error(value):
    with pytest.raises(ReplyError, match=r"the reply.*hello"):
        Scorer(lambda _: value)("hello")


def test_contains():
    assert [contains("Cat")(text) for text in ("a CAT", "dog")] == [1, 0]
    assert contains("Cat", case_sensitive=True)("cat") == 0
    for junk in (None, "<!DOCTYPE html>"):
        with pytest.raises(ReplyError):
            (~contains("cat"))(junk)


@pytest.mark.parametrize(
    "path",
    [
        '$.predictions[?(@.label == "dog")].confidence',
        '$.predictions[?(@.label != "cat")].confidence',
        "$.predictions[?(@.confidence < 0.5)].confidence",
        "$.predictions[?(@.confidence < $.predictions[0].confidence)].confidence",
        "$.predictions[*].confidence",
        "$..confidence",
        "risk[-1]",
    ],
)
def test_json_path_agrees_with_its_library(path):
    assert json_path(path)(REPLY) == max(match.value for match in parse(path).find(REPLY))


def test_a_filter_without_a_match_is_zero_and_a_missing_key_is_an_error():
    assert json_path('$.predictions[?(@.label == "fox")].confidence')(REPLY) == 0
    assert json_path("$.nothing", default=-1)(REPLY) == -1
    with pytest.raises(ReplyError, match="'predictions', 'risk'"):
        json_path("$.prediction")(REPLY)
    for path in ('$.predictions[?(@.name == "cat")].confidence', '$.predictions[?(@.label == "cat")].score'):
        with pytest.raises(ReplyError, match="'label', 'confidence'"):
            json_path(path)(REPLY)
    with pytest.raises(ReplyError, match="<html>"):
        json_path("$.a", default=0)("<html>")


def test_json_path_sees_into_numpy_pydantic_and_dataclasses():
    model = pydantic.create_model("Model", p=(float, ...))(p=0.5)
    record = dataclasses.make_dataclass("Record", ["p"])(np.float32(0.5))
    assert json_path("$.a[1]")({"a": np.array([0, 0.5])}) == 0.5
    assert json_path("$[0].p")((model,)) == json_path("$[?(@.p > 0.25)].p")([record]) == 0.5


@pytest.mark.parametrize("path", ["$.[", "$" + ".a" * 600])
def test_bad_paths_fail_at_once(path):
    with pytest.raises(SettingsError, match="JSONPath"):
        json_path(path)


def test_distances_agree_with_numpy_and_scikit_image(cat):
    other = (cat.pixels + np.random.default_rng(0).normal(0, 0.05, cat.shape) * np.tri(32)[..., None]).clip(0, 1)
    expected = {norm: norm_of(other - cat.pixels, norm) for norm in ("l0", "l1", "l2", "linf")}
    expected["psnr"] = skimage.metrics.peak_signal_noise_ratio(cat.pixels.astype(float), other, data_range=1)
    expected["ssim"] = skimage.metrics.structural_similarity(
        cat.pixels.astype(float), other, data_range=1, channel_axis=2
    )
    assert {name: image_distance(cat, name)(other) for name in expected} == pytest.approx(expected, rel=1e-5)
    assert image_distance(cat, "psnr")(cat) == math.inf
