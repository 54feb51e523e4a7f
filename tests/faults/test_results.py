import csv
import json

import numpy as np
import PIL.Image
import pytest

from misread import MisreadError
from tests.support.digits import IMAGES, LABELS, logits
from tests.support.models import Linear, grey_noise, norm_of

SEARCHES = ["patch", "simba", "hop_skip_jump", "nes", "zoo"]


def saved(tmp_path, example):
    """The result as another program reads it."""
    return np.atleast_3d(np.asarray(PIL.Image.open(tmp_path / "run-0/out" / example.file))) / np.float32(255)


@pytest.mark.parametrize("search", SEARCHES)
def test_the_saved_png_still_fools(evaluate, tmp_path, search):
    report = evaluate(
        logits, IMAGES[:20:5], LABELS[:20:5], search=search, max_queries=2500 if search == "zoo" else 1500
    )
    assert report.attacked_accuracy == 0
    for example in report.examples:
        assert logits(saved(tmp_path, example)[None]).argmax() == int(example.fooled_as) != int(example.label)


@pytest.mark.parametrize("search", ["patch", "nes"])
@pytest.mark.parametrize("budget", [1, 7, 1000])
def test_the_model_sees_at_most_the_budget(evaluate, search, budget):
    model = Linear(grey_noise())
    report = evaluate(model, [model.source], search=search, max_queries=budget, batch_size=64)
    assert budget // 2 < model.seen == report.queries <= budget


def test_an_image_that_is_already_wrong(evaluate):
    report = evaluate(logits, IMAGES[:1], [(LABELS[0] + 1) % 10])
    assert [(e.status, e.distance, e.queries) for e in report.examples] == [("already_wrong", 0, 1)]
    assert report.tally.statuses["fooled"] == 0


@pytest.mark.parametrize("search", ["patch", "hop_skip_jump"])
def test_one_image_of_ten_has_no_adversarial(evaluate, search):
    def model(batch):
        return logits(batch).argmax(1) if batch.shape[1] == 8 else np.zeros(len(batch), int)

    report = evaluate(model, [grey_noise((5, 5, 1)), *IMAGES[:9]], search=search, max_queries=200)
    assert [example.status for example in report.examples] == ["not_found", *["fooled"] * 9]


@pytest.mark.parametrize("search", SEARCHES)
def test_a_score_that_never_changes(evaluate, search):
    report = evaluate(lambda batch: np.tile([1.0, 0.0], (len(batch), 1)), IMAGES[:1], search=search, max_queries=400)
    assert (report.examples[0].status, report.examples[0].distance) == ("not_found", None)
    assert "The score was flat on 1 " in str(report)


def test_a_zero_gradient(evaluate):
    torch = pytest.importorskip("torch")
    model = torch.nn.Linear(64, 2)
    torch.nn.init.zeros_(model.weight)
    report = evaluate(model, IMAGES[:1], gradients=True, norm="linf", eps=0.1)
    assert (report.examples[0].status, report.attacked_accuracy) == ("not_found", 1)
    assert "The score was flat on 1 " in str(report)


@pytest.mark.parametrize(
    ("norm", "eps", "most"), [("linf", 0.03, 7 / 255), ("l2", 0.2, 0.2), ("l1", 1, 1), ("l0", 3, 3)]
)
def test_the_saved_png_is_within_eps(evaluate, tmp_path, norm, eps, most):
    source = grey_noise()
    source[::3], source[1::3, ::2] = 0, 1  # so that clipping plays a part
    (example,) = evaluate(Linear(source, gap=1.2), [source], norm=norm, eps=eps).examples
    assert 0 < norm_of(saved(tmp_path, example) - source, norm) == pytest.approx(example.distance, rel=1e-5)
    assert example.distance <= most


def test_three_hundredths_do_not_allow_eight_levels(evaluate):
    model = Linear(grey_noise())
    model.gap = 7.5 / 255 * norm_of(model.weights, "l1")
    statuses = [evaluate(model, [model.source], norm="linf", eps=eps).examples[0].status for eps in (0.03, "8/255")]
    assert statuses == ["not_found", "fooled"]


@pytest.mark.parametrize(
    ("bound", "message"),
    [
        ({"norm": "linf", "eps": 0.001}, "below one level"),
        ({"norm": "linf", "eps": 8}, "8/255"),
        ({"eps": "4/255"}, "needs its norm"),
    ],
)
def test_a_mistaken_bound_costs_no_query(evaluate, bound, message):
    with pytest.raises(MisreadError, match=message):
        evaluate(lambda batch: pytest.fail("asked"), IMAGES[:1], **bound)


@pytest.mark.parametrize("batch_size", [1, 7, 64])
def test_totals_add_up_from_the_rows(evaluate, tmp_path, batch_size):
    labels = [LABELS[0] + 1, *LABELS[1:]]
    evaluate(logits, IMAGES, labels, norm="linf", eps=0.1, max_queries=60, batch_size=batch_size)
    totals = json.loads((tmp_path / "run-0/out/report.json").read_text())
    rows = list(csv.DictReader((tmp_path / "run-0/out/examples.csv").read_text().splitlines()))
    statuses = [row["status"] for row in rows]
    assert set(statuses) == {"fooled", "not_found", "already_wrong"}
    assert totals["queries"] == sum(int(row["queries"]) for row in rows)
    assert totals["clean_accuracy"] == (30 - statuses.count("already_wrong")) / 30
    assert totals["attacked_accuracy"] == statuses.count("not_found") / 30
