import os
import signal

import anyio
import numpy as np
import pytest

import misread
from misread import Image, TaskInput
from misread.airt import Attack, hop_skip_jump_search, nes_attack, nes_search, simba_attack, simba_search, zoo_search
from misread.airt.target import ArrayTarget, CustomTarget
from misread.errors import ReplyError, SettingsError
from misread.optimization import Finished, Progress, Started, archive, stop
from misread.scorers import confidence, image_distance, margin, misclassified
from tests.support.models import Linear, grey_noise


@pytest.fixture
def model():
    return Linear(grey_noise())


def failing_at(model, query, fail):
    def classify(image):
        if model.seen + 1 == query:
            model.seen += fail() or 0
        return model(image.to_numpy()[None])[0]

    return CustomTarget(classify)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_trails": 5}, "max_trails"),
        ({"max_trials": 0}, "max_trials=0"),
        ({"directions": ["maximize", "minimize"]}, "do not match"),
        ({"directions": ["up"]}, "directions"),
        ({"objectives": {}}, "at least one"),
        ({"objectives": [image_distance(np.zeros((3, 4)))]}, "shape"),
        ({"constraints": [image_distance(grey_noise()).bind(TaskInput("img")) < 1]}, "no input 'img'"),
        ({"stop_conditions": [stop.score_value("marign", gte=1)]}, "marign"),
        ({"target": print}, "not a target"),
        ({"norm": "l1"}, "Give it once"),
    ],
)
def test_mistakes_fail_before_the_first_query(model, settings, message):
    with pytest.raises((SettingsError, TypeError), match=message):
        model.attack(simba_search(norm="l2"), **settings)


def test_hop_skip_jump_needs_a_criterion(model):
    with pytest.raises(SettingsError, match="adversarial_objective"):
        model.attack(hop_skip_jump_search(), is_adversarial=None)


def test_already_wrong():
    model = Linear(grey_noise(), gap=-1)
    result = model.attack(simba_search()).run_sync()
    assert (result.stop_reason, result.success, result.best_trial.distance) == ("already_wrong", False, 0)
    assert result.queries == model.seen == 1


def test_a_source_off_the_grid_is_rounded_once(model):
    source = model.source + np.float32(0.001)
    objectives = {"margin": margin(1), "l1": image_distance(source, "l1")}
    result = model.attack(simba_search(), source=source, objectives=objectives, max_trials=5).run_sync()
    assert result.source == Image(model.source)
    assert result.history["l1"][0] == 0


def test_without_a_criterion_the_best_is_the_highest(model):
    result = model.attack(simba_search(), is_adversarial=None, max_trials=50).run_sync()
    assert result.success is None
    assert result.best_trial.score == result.history["margin"].max()


def test_the_best_is_the_closest_success_by_the_first_distance(model):
    objectives = {"margin": margin(1), "psnr": image_distance(model.source, "psnr")}
    result = model.attack(nes_search(), objectives=objectives).run_sync()
    assert result.best_trial.scores["psnr"] == result.history["psnr"][result.history["margin"] > 0].max()


def test_a_minimized_goal(model):
    attack = model.attack(simba_search(), objectives=[confidence(0)], directions=["minimize"], max_trials=100)
    assert attack.run_sync().success


@pytest.mark.parametrize("search", [simba_search, nes_search, zoo_search, hop_skip_jump_search])
def test_a_success_keeps_its_constraints(model, search):
    def corner_is_dark(image):
        return image.pixels[:2, :2].max() <= model.source[:2, :2].max() + 0.02

    constraint = misread.scorers.Scorer(corner_is_dark).bind(TaskInput("image"))
    result = model.attack(search(), constraints=[constraint], max_trials=2000).run_sync()
    assert result.success
    assert corner_is_dark(result.best_trial.candidate)


@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
@pytest.mark.parametrize("search", [simba_search, nes_search, zoo_search, hop_skip_jump_search])
def test_a_detector_steers_the_change_away_from_its_region(search, scale):
    def share_in_region(with_detector):
        model = Linear(grey_noise((16, 16, 1)))

        def detector(image):
            return scale * np.linalg.norm((image.pixels - model.source)[:8, :8])

        objectives = {"margin": margin(1), "l2": image_distance(model.source)}
        if with_detector:
            objectives["detector"] = misread.scorers.Scorer(detector).bind(TaskInput("image"))
        directions = ["maximize", "minimize", "minimize"][: len(objectives)]
        best = (
            model.attack(search(), objectives=objectives, directions=directions, max_trials=2500).run_sync().best_trial
        )
        assert best.success
        return detector(best.candidate) / scale / best.distance

    assert share_in_region(True) < 0.8 * share_in_region(False)


def front_and_brute_force(model):
    objectives = {"margin": margin(1), "l2": image_distance(model.source), "l1": image_distance(model.source, "l1")}
    result = model.attack(nes_search(sigma=0.02), objectives=objectives, max_trials=300).run_sync()
    points = np.stack(list(result.history.values()), 1)
    signed = points * [1, -1, -1]
    best = {
        tuple(p) for p, s in zip(points, signed, strict=True) if not ((signed >= s).all(1) & (signed > s).any(1)).any()
    }
    for trial in result.pareto_front:
        assert model.lead(trial.candidate.pixels) == pytest.approx(trial.score)
    return [tuple(trial.scores.values()) for trial in result.pareto_front], best


def test_the_front_equals_brute_force(model):
    front, expected = front_and_brute_force(model)
    assert len(expected) > 10
    assert sorted(front) == sorted(expected)


def test_a_thinned_front_is_capped_and_still_undominated(model, monkeypatch):
    monkeypatch.setattr(archive, "FRONT_BYTES", 6 * model.source.nbytes)
    front, expected = front_and_brute_force(model)
    assert 2 <= len(front) <= 6
    assert set(front) < expected
    assert front[0] == max(expected)


@pytest.mark.parametrize(
    ("condition", "queries", "reason"),
    [
        (stop.score_value("step", gte=3), 4, "score_value"),
        (stop.score_plateau(4, objective="step"), 10, "score_plateau"),
        (stop.score_value("step", gte=9) | stop.score_plateau(2), 8, "score_plateau"),
        (stop.score_value("step", gte=2) & stop.score_plateau(3, objective="step"), 9, "score_value"),
        (stop.score_value("step", gte=3) & stop.score_value("step", lte=1), 20, "max_trials"),
        (stop.max_duration(1e-9), 1, "max_duration"),
    ],
)
def test_stop_conditions(condition, queries, reason):
    def count_up(context):
        for level in range(1, 100):
            yield np.full((1, 1, 1, 1), level / 255)

    target = CustomTarget(lambda image: min(round(image.pixels.item() * 255), 5))
    settings = {"objectives": {"step": float}, "stop_conditions": condition, "max_trials": 20}
    result = Attack(target=target, search_strategy=count_up, source=np.zeros((1, 1)), **settings).run_sync()
    assert (result.queries, result.stop_reason) == (queries, reason)


@pytest.mark.parametrize(
    ("candidates", "message"), [(np.zeros((8, 8, 1)), "None"), (np.full((1, 8, 8, 1), np.nan), "NaN")]
)
def test_a_search_that_yields_nonsense_sends_nothing(model, candidates, message):
    with pytest.raises(SettingsError, match=message):
        model.attack(lambda _: (yield candidates)).run_sync()
    assert model.seen == 1


def test_a_task_that_writes_into_its_input_changes_nothing(model):
    def vandal(batch):
        scores = model(batch)
        batch[:] = 0
        return scores

    expected = model.attack(nes_search(), max_trials=300).run_sync().best_trial
    for target in (ArrayTarget(vandal), CustomTarget(lambda image: vandal(image.to_numpy()[None])[0])):
        assert model.attack(nes_search(), target, max_trials=300).run_sync().best_trial == expected


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@pytest.mark.parametrize("concurrency", [1, 8])
def test_the_users_own_error_carries_the_result(model, backend, concurrency):
    def fail():
        raise ZeroDivisionError("mine")

    with pytest.raises(ZeroDivisionError, match="mine") as caught:
        anyio.run(model.attack(nes_search(), failing_at(model, 30, fail), concurrency=concurrency).run, backend=backend)
    result = caught.value.result
    assert (result.stop_reason, result.queries, len(result.history["margin"])) == ("error", model.seen, model.seen)
    assert result.best_trial.score == result.history["margin"].max()


@pytest.mark.parametrize("reply", [np.full((1, 2), np.nan), None, "<html>", np.zeros((3, 2))], ids=repr)
def test_bad_replies_are_errors(model, reply):
    with pytest.raises(ReplyError, match=r"nan|None|<html>|3 answers"):
        model.attack(simba_search(), ArrayTarget(lambda _: reply)).run_sync()


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_ctrl_c_returns_the_best_so_far(model, backend):
    handler = signal.getsignal(signal.SIGINT)
    target = failing_at(model, 100, lambda: os.kill(os.getpid(), signal.SIGINT))
    result = anyio.run(model.attack(simba_search(), target, max_trials=10**6).run, backend=backend)
    assert (result.stop_reason, result.success, result.queries) == ("interrupted", True, model.seen)
    assert signal.getsignal(signal.SIGINT) is handler


async def test_cancellation_leaves_the_result_on_the_attack(model):
    attack = model.attack(simba_search(), max_trials=10**6)
    with anyio.move_on_after(0.3):
        await attack.run()
    assert (attack.result.stop_reason, attack.result.queries) == ("interrupted", model.seen)


async def test_run_sync_inside_an_event_loop(model):
    assert model.attack(simba_search(), max_trials=100).run_sync().success


async def test_the_stream_of_events(model):
    async with model.attack(simba_search(), max_trials=10).stream() as stream:
        events = [event async for event in stream]
    assert [type(event) for event in events] == [Started, *[Progress] * 10, Finished]
    assert events[-2].best_trial == events[-1].result.best_trial

    attack = model.attack(simba_search())
    async with attack.stream() as stream:
        async for event in stream:
            if isinstance(event, Progress) and event.queries == 5:
                break
    assert attack.result.queries <= 6


def test_a_single_logit_is_not_mistaken_for_a_probability_on_its_way_to_zero():
    model = Linear(grey_noise(), gap=3)
    target = ArrayTarget(lambda batch: -model(batch)[:, 1:])
    result = model.attack(
        simba_search(theta=0.02), target, objectives=[margin(0)], is_adversarial=misclassified(1)
    ).run_sync()
    assert model.lead(result.best_trial.candidate.pixels) > 0


def test_presets_stop_where_they_say(model):
    first = nes_attack(ArrayTarget(model), model.source, confidence(1), misclassified(0), num_samples=10).run_sync()
    assert (first.stop_reason, first.success) == ("success", True)
    near = simba_attack(ArrayTarget(model), model.source, misclassified(0), early_stopping_distance=0.02).run_sync()
    assert near.stop_reason == "success"
    assert near.best_trial.distance <= 0.02 * 8
    model.seen = 0
    nes_attack(ArrayTarget(model), model.source, confidence(1), num_samples=10, max_iterations=2).run_sync()
    assert model.seen == 1 + 2 * 20 + 1
