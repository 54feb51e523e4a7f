"""What every search promises. A new search joins `SEARCHES`."""

import functools
import random

import anyio
import numpy as np
import pytest

from misread import Image
from misread.airt import search
from misread.airt.target import ArrayTarget, CustomTarget
from misread.scorers import confidence, label_is, margin
from tests.support.models import Linear, grey_noise, norm_of, through_png

SEARCHES = {
    "patch": search.patch_search,
    "simba": search.simba_search,
    "simba-dct": functools.partial(search.simba_search, basis="dct"),
    "hop_skip_jump": search.hop_skip_jump_search,
    "nes": search.nes_search,
    "zoo": search.zoo_search,
}

pytestmark = pytest.mark.parametrize("name", SEARCHES)


@pytest.fixture(params=["asyncio", "trio"])
def run(request):
    return lambda attack: anyio.run(attack.run, backend=request.param)


@pytest.mark.parametrize("budget", [1, 7, 1000])
def test_the_budget_is_exact(name, run, budget):
    model = Linear(grey_noise((8, 8, 3)), gap=6)
    result = run(model.attack(SEARCHES[name](), max_trials=budget))
    assert model.seen == result.queries == len(result.history["margin"]) == budget
    assert result.stop_reason == "max_trials"


def test_a_seed_gives_one_result_at_any_concurrency(name, run):
    model = Linear(grey_noise())

    async def out_of_order(image):
        for _ in range(random.randrange(4)):
            await anyio.lowlevel.checkpoint()
        return model(image.to_numpy()[None])[0]

    def outcome(target, **settings):
        result = run(model.attack(SEARCHES[name](), target, max_trials=400, **settings))
        return result.best_trial.candidate, result.history["margin"].tolist()

    expected = outcome(ArrayTarget(model), seed=3)
    assert outcome(CustomTarget(out_of_order), seed=3) == expected
    assert outcome(CustomTarget(out_of_order), seed=3, concurrency=16) == expected
    assert outcome(ArrayTarget(model), seed=4) != expected


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.03), ("l2", 0.2), ("l1", 0.9), ("l0", 3)])
@pytest.mark.parametrize("gap", [1.5, 40])
def test_results_lie_inside_eps(name, run, norm, eps, gap):
    model = Linear(grey_noise(), gap=gap)
    result = run(model.attack(SEARCHES[name](norm=norm, eps=eps), max_trials=1500))
    for trial in (result.best_trial, *result.pareto_front):
        assert norm_of(through_png(trial.candidate) - model.source, norm) <= (7.001 / 255 if norm == "linf" else eps)
    assert result.success == (model.lead(through_png(result.best_trial.candidate)) > 0)
    assert result.success == (gap < 2) or norm == "l0"


@pytest.mark.parametrize("shape", [(1, 1, 3), (4, 4, 3), (5, 13, 1), (37, 3, 3), (299, 299, 3)], ids=str)
def test_odd_shapes(name, run, shape):
    model = Linear(grey_noise(shape), gap=0.1)
    result = run(model.attack(SEARCHES[name](), max_trials=300))
    assert result.success
    assert result.best_trial.candidate.shape == shape
    assert model.lead(through_png(result.best_trial.candidate)) > 0


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("norm", ["l2", "linf", "l1"])
@pytest.mark.parametrize("bounded", [False, True])
def test_close_to_a_linear_models_optimum(name, run, norm, bounded, seed):
    model = Linear(grey_noise(seed=seed), gap=1, seed=seed)
    allowed = model.optimum(norm) * (1.1 if name == "hop_skip_jump" else 1.5)
    strategy = SEARCHES[name](norm=norm, eps=allowed if bounded else None)
    result = run(model.attack(strategy, quantize=False, max_trials=4000, seed=seed))
    found = result.best_trial.candidate.to_numpy()
    assert model.lead(found) > 0
    assert model.optimum(norm) * 0.999 <= norm_of(found - model.source, norm) <= allowed


def test_targeted(name, run):
    source, weights = grey_noise(), np.random.default_rng(5).normal(size=(64, 4))
    start = np.array([1.0, 0.9, 0.8, -0.5])

    def model(batch):
        return (batch - source).reshape(len(batch), -1) @ weights + start

    settings = {"objectives": {"margin": margin(3)}, "is_adversarial": label_is(3), "max_trials": 1500}
    result = run(Linear(source).attack(SEARCHES[name](), ArrayTarget(model), **settings))
    assert model(through_png(result.best_trial.candidate)[None]).argmax() == 3
    assert result.best_trial.distance < 0.5


@pytest.mark.parametrize("blur", ["rounded", "saturated", "labels"])
def test_scores_that_say_little(name, run, blur):
    model = Linear(grey_noise(), gap=8)

    def blurred(batch):
        lead = model(batch)[:, 1]
        p = 1 / (1 + np.exp(-(lead * (1000 if blur == "saturated" else 1)).clip(-700, 700)))
        return (lead > 0).astype(int) if blur == "labels" else np.stack([1 - p, p], 1).round(2)

    attack = model.attack(SEARCHES[name](), ArrayTarget(blurred), objectives=[confidence(1)], max_trials=3000)
    assert model.lead(through_png(run(attack).best_trial.candidate)) > 0
    assert attack.result.best_trial.distance < 1.5 * model.optimum("l2")


def test_a_score_that_never_moves(name, run):
    target = ArrayTarget(lambda batch: np.tile([1.0, 0.0], (len(batch), 1)))
    result = run(Linear(grey_noise()).attack(SEARCHES[name](), target, max_trials=2000))
    assert (result.success, result.stop_reason) == (False, "flat_score")
    assert result.best_trial.distance == 0
    assert "never moved" in str(result)


def test_pixels_outside_the_mask_are_never_touched(name, run):
    model, mask = Linear(grey_noise((12, 12, 3)), gap=1), np.zeros((12, 12), bool)
    mask[2:7, 5:] = True

    def guarded(batch):
        assert (batch[:, ~mask] == model.source[~mask]).all()
        return model(batch)

    result = run(model.attack(SEARCHES[name](), ArrayTarget(guarded), mask=mask, max_trials=600))
    assert result.success
    assert result.best_trial.candidate != Image(model.source)
