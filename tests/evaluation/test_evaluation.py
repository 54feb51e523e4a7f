import concurrent.futures
import os
import signal

import anyio
import numpy as np
import pytest

from misread import Image
from misread.airt import nes_search, patch_search
from misread.airt.target import ArrayTarget, CustomTarget, HTTPTarget
from misread.errors import SettingsError, StorageError
from misread.evaluation import Evaluation, criteria
from tests.support.digits import IMAGES, LABELS, logits
from tests.support.endpoint import endpoint
from tests.support.models import Linear, grey_noise, norm_of, through_png

BOUND = {"norm": "linf", "eps": 32 / 255, "max_queries": 150}


class Counted:
    def __init__(self, model=logits):
        self.model, self.calls = model, []

    def __call__(self, batch):
        self.calls.append(len(batch))
        return self.model(batch)

    @property
    def seen(self):
        return sum(self.calls)


def evaluate(model=logits, images=IMAGES, labels=LABELS, resume=False, **settings):
    return Evaluation(ArrayTarget(model), images, labels, **{**BOUND, **settings}).run_sync(resume=resume)


def fooled(report):
    """The model's logits for each success, after PNG, with the image's label."""
    found = [(i, example) for i, example in enumerate(report.examples) if example.status == "fooled"]
    assert found
    return [(logits(through_png(example.adversarial)[None])[0], LABELS[i]) for i, example in found]


@pytest.mark.parametrize("access", ["scores", "labels", "top-3"])
@pytest.mark.parametrize(("norm", "eps"), [("linf", 40 / 255), ("l2", None), ("l1", 4), ("l0", 8)])
def test_successes_are_real_and_totals_add_up(access, norm, eps):
    def reply(batch):
        scores = logits(batch)
        top = [{int(i): row[i] for i in np.argsort(-row)[:3]} for row in scores]
        return {"scores": scores, "labels": scores.argmax(1), "top-3": top}[access]

    model, labels = Counted(reply), [9, *LABELS[1:12]]
    report = evaluate(model, IMAGES[:12], labels, norm=norm, eps=eps, max_queries=300)
    assert all(scores.argmax() != label for scores, label in fooled(report))
    for image, example in zip(IMAGES, report.examples, strict=False):
        assert example.queries <= 300
        if example.status == "fooled":
            assert example.distance == pytest.approx(
                norm_of(through_png(example.adversarial) - Image(image).pixels, norm), rel=1e-5
            )
            assert example.distance <= (eps or np.inf)
    wrong = report.examples[0]
    assert (wrong.status, wrong.distance, wrong.queries, wrong.adversarial) == ("already_wrong", 0, 1, None)
    assert report.queries == model.seen
    assert report.clean_accuracy == 11 / 12
    assert report.attacked_accuracy == sum(example.status == "not_found" for example in report.examples) / 12


def test_images_share_model_calls_and_confirmations_go_alone():
    report = evaluate(model := Counted())
    assert len(model.calls) < model.seen / 5
    assert model.calls.count(1) >= report.tally.statuses["fooled"] > 0


@pytest.mark.parametrize("max_queries", [1, 2, 7])
def test_tiny_budgets(max_queries):
    report = evaluate(model := Counted(), max_queries=max_queries, eps=0.9)
    assert max(example.queries for example in report.examples) <= max_queries
    assert report.queries == model.seen


def test_one_result_however_it_is_run():
    expected, one_by_one = evaluate().examples, CustomTarget(lambda image: logits(image.pixels[None])[0], concurrency=3)
    assert anyio.run(Evaluation(one_by_one, IMAGES, LABELS, **BOUND).run, backend="trio").examples == expected
    with concurrent.futures.ThreadPoolExecutor(2) as threads:
        assert evaluate(executor=threads).examples == expected
    assert evaluate(lambda batch: logits(batch), workers=2).examples == expected


async def test_run_sync_inside_a_running_loop():
    assert evaluate(images=IMAGES[:3], labels=LABELS[:3]).clean_accuracy == 1


def test_the_runs_budget_is_spent_in_shuffled_order():
    report = evaluate(model := Counted(), total_queries=1000)
    tried = [i for i, example in enumerate(report.examples) if example.status != "not_tried"]
    assert 850 - 9 * len(tried) < model.seen == report.queries <= 1000
    assert max(tried) > 15
    unlimited = evaluate().examples
    assert all(report.examples[i] == unlimited[i] for i in tried)
    assert report.tally.measured == len(tried)


def test_without_labels_it_is_agreement():
    report = evaluate(labels=None)
    assert report.clean_accuracy == 1
    assert "Agreement falls" in str(report)


def test_an_image_without_any_adversarial_is_not_found_and_the_rest_finish():
    def stubborn(batch):
        return np.zeros(len(batch), int) if batch.shape[1] == 4 else logits(batch).argmax(1)

    report = evaluate(stubborn, [np.zeros((4, 4)), *IMAGES[:9]], [0, *LABELS[:9]], eps=None)
    assert [example.status for example in report.examples] == ["not_found"] + ["fooled"] * 9


@pytest.mark.parametrize("labels_only", [False, True])
def test_targeted(labels_only):
    model = (lambda batch: logits(batch).argmax(1)) if labels_only else logits
    report = evaluate(model, criterion=criteria.targeted(7), norm="l2", eps=None)
    assert all(scores.argmax() == 7 for scores, _ in fooled(report))
    assert report.tally.statuses == {"fooled": 27, "not_tried": 3}


def test_out_of_the_top_k():
    assert all(
        label not in np.argsort(-scores)[:3]
        for scores, label in fooled(evaluate(criterion=criteria.out_of_top(3), eps=0.3))
    )
    with pytest.raises(SettingsError, match="top 3"):
        evaluate(lambda batch: logits(batch).argmax(1), criterion=criteria.out_of_top(3))


def test_label_groups():
    parity = criteria.out_of_group([[0, 2, 4, 6, 8], [1, 3, 5, 7, 9]])
    report = evaluate(labels=(LABELS + 2) % 10, criterion=parity, eps=0.2)
    assert report.clean_accuracy > 0.9
    assert all((scores.argmax() - label) % 2 for scores, label in fooled(report))


def test_a_function_as_criterion():
    report = evaluate(criterion=lambda prediction, label: 0.6 - prediction.confidence(label))
    assert all(scores[label] - np.logaddexp.reduce(scores) < np.log(0.6) for scores, label in fooled(report))


@pytest.mark.parametrize("change", ["dropped", "added", "either"])
def test_a_multi_label_endpoint(change):
    source = grey_noise()
    tags = {
        "sky": Linear(source, gap=-3, seed=1),
        "sea": Linear(source, gap=-9, seed=2),
        "boat": Linear(source, gap=4, seed=3),
    }

    def present(pixels):
        return {tag for tag, model in tags.items() if model.lead(pixels) >= 0}

    def respond(request):
        return [{"label": tag, "score": 1 / (1 + np.exp(-model.lead(request.pixels)))} for tag, model in tags.items()]

    with endpoint(respond) as url:
        criterion = criteria.tags_changed(0.5, change=change)
        report = Evaluation(
            HTTPTarget(url), [source] * 2, [["sky", "sea"], ["boat"]], criterion=criterion, **BOUND
        ).run_sync()
        with pytest.warns(UserWarning, match="look multi-label"):
            assert "look multi-label" in str(Evaluation(HTTPTarget(url), [source], max_queries=4).run_sync())
    now = present(through_png(report.examples[0].adversarial))
    assert {"dropped": not {"sky", "sea"} <= now, "added": "boat" in now, "either": now != {"sky", "sea"}}[change]
    assert report.examples[1].status == "already_wrong"


def test_a_single_output_is_a_logit_unless_all_clean_outputs_are_probabilities():
    def logit(batch):
        return (batch.mean((1, 2)) - 0.5) * 10

    greys = [np.full((4, 4), level, np.uint8) for level in (135, 140, 145, 100)]
    assert evaluate(logit, greys, [1, 1, 1, 0]).clean_accuracy == 1
    assert evaluate(lambda batch: batch.mean((1, 2)), greys, [1, 1, 1, 0]).clean_accuracy == 1
    assert (
        Evaluation(ArrayTarget(logit, outputs="logits"), greys[:3], [1, 1, 1], **BOUND).run_sync().clean_accuracy == 1
    )


def test_luck_is_no_success():
    rng = np.random.default_rng(0)

    def moody(batch):
        return np.where(rng.random(len(batch)) < 0.05, 9 - logits(batch).argmax(1), logits(batch).argmax(1))

    report = evaluate(model := Counted(moody), eps=0.25, max_queries=300)
    assert report.model_is_random
    assert "The model is random" in str(report)
    assert all(scores.argmax() != label for scores, label in fooled(report))
    assert all(e.repeats == 10 and e.repeats_held >= 8 for e in report.examples if e.status == "fooled")
    assert report.queries == model.seen
    assert max(example.queries for example in report.examples) <= 300


@pytest.mark.parametrize("how", ["error", "ctrl-c"])
def test_a_broken_run_reports_and_resumes_without_paying_twice(tmp_path, how):
    def breaking(batch):
        if model.seen > 2500 and broken:
            if how == "error":
                raise ZeroDivisionError(model.calls.pop())
            broken.clear()
            os.kill(os.getpid(), signal.SIGINT)
        return logits(batch)

    model, broken, settings = Counted(breaking), [True], {"out": tmp_path, "max_queries": 1000, "eps": 0.1}
    try:
        partial = evaluate(model, **settings)
    except ZeroDivisionError as error:
        partial = error.result
    assert not partial.setup.finished
    assert partial.queries == model.seen
    broken.clear()
    with pytest.raises(StorageError, match="earlier run"):
        evaluate(model, **settings)
    resumed = evaluate(model, resume=True, **settings)
    assert resumed.examples == evaluate(max_queries=1000, eps=0.1).examples
    assert resumed.queries == model.seen


def test_resuming_with_a_larger_budget(tmp_path):
    model, settings = Counted(), {"out": tmp_path, "search": nes_search(num_samples=10, learning_rate=0.05)}
    first = evaluate(model, max_queries=60, **settings)
    second = evaluate(model, max_queries=400, resume=True, **settings)
    assert second.attacked_accuracy < first.attacked_accuracy
    assert second.queries == model.seen
    with pytest.raises(StorageError, match="eps"):
        evaluate(model, eps=0.2, resume=True, **settings)
    with pytest.raises(StorageError, match="changed"):
        evaluate(model, IMAGES[::-1], resume=True, **settings)


def test_a_url_is_driven_from_one_process():
    with pytest.raises(SettingsError, match="one process"):
        Evaluation(HTTPTarget("http://127.0.0.1"), IMAGES, workers=2)


def test_labels_that_no_reply_contained_are_named():
    report = evaluate(lambda batch: ["cat"] * len(batch), IMAGES[:2], ["cat", "kat"])
    assert "No reply contained 1 of the labels: kat" in str(report)


def test_a_searchs_own_start_is_used_and_its_own_source_refused():
    start, source = np.random.default_rng(0).integers(0, 256, (2, 8, 8, 1), np.uint8)
    target = ArrayTarget(lambda batch: (np.abs(batch - start / 255).max((1, 2, 3)) < 0.2).astype(int))
    reports = [
        Evaluation(target, [source], search=patch_search(start=s), max_queries=200).run_sync() for s in (None, start)
    ]
    assert [report.examples[0].status for report in reports] == ["not_found", "fooled"]
    with pytest.raises(SettingsError, match="its own images"):
        Evaluation(target, [source], search=patch_search(source))
