import multiprocessing
import os
import random
import signal
import sqlite3
import time

import anyio
import pytest

import misread
from misread.airt import hop_skip_jump_search, nes_search, simba_search
from misread.airt.target import CustomTarget
from misread.errors import StorageError
from misread.optimization import load_result
from misread.optimization.journal import Journal
from misread.scorers import margin
from tests.support.models import Linear, grey_noise


@pytest.fixture
def model():
    return Linear(grey_noise())


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.sqlite"


@pytest.mark.parametrize("search", [simba_search, nes_search, hop_skip_jump_search])
def test_a_larger_budget_goes_on_where_the_run_ended(model, path, search):
    whole = Linear(model.source).attack(search(), max_trials=500).run_sync()
    model.attack(search(), max_trials=130, journal=path).run_sync()
    resumed = model.attack(search(), max_trials=500, journal=path, concurrency=4).run_sync(resume=True)
    assert resumed.best_trial == whole.best_trial
    assert resumed.queries == model.seen == 500


def test_a_finished_run_loads(model, path):
    result = model.attack(nes_search(), max_trials=300, journal=path, quantize=False).run_sync()
    loaded = load_result(path)
    for name in ("best_trial", "pareto_front", "success", "stop_reason", "queries", "source"):
        assert getattr(loaded, name) == getattr(result, name)
    assert loaded.history["margin"].tolist() == result.history["margin"].tolist()


def test_only_an_explicit_resume_reuses_answers(model, path, tmp_path):
    misread.configure(project=tmp_path / "project")
    for resume, seen in ((False, 20), (False, 40), (True, 40)):
        assert model.attack(simba_search(), max_trials=20).run_sync(resume=resume).journal.parent.name == "project"
        assert model.seen == seen
    model.attack(simba_search(), max_trials=5, journal=path).run_sync()
    with pytest.raises(StorageError, match="earlier run"):
        model.attack(simba_search(), journal=path).run_sync()


def test_by_default_a_journal_is_kept_only_while_work_is_at_risk(model, state_folder):
    def classify(image):
        if model.seen == 50 and not repaired:
            raise RuntimeError
        return model(image.pixels[None])[0]

    attack, repaired = model.attack(simba_search(), CustomTarget(classify), max_trials=80), False
    with pytest.raises(RuntimeError):
        attack.run_sync()
    assert list(state_folder.iterdir()) == [attack.result.journal]
    repaired = True
    assert attack.run_sync(resume=True).queries == model.seen == 80
    assert not list(state_folder.iterdir())


@pytest.mark.parametrize(
    ("name", "search", "settings"),
    [
        ("theta", simba_search(theta=0.1), {}),
        ("seed", simba_search(), {"seed": 1}),
        ("source", simba_search(), {"source": grey_noise(seed=1)}),
        ("objectives", simba_search(), {"objectives": {"margin": margin(0)}}),
        ("norm", simba_search(norm="linf"), {}),
    ],
)
def test_changed_settings_are_refused_by_name(model, path, name, search, settings):
    model.attack(simba_search(), max_trials=5, journal=path).run_sync()
    with pytest.raises(StorageError, match=rf"settings changed: {name} \(was"):
        model.attack(search, journal=path, **settings).run_sync(resume=True)
    assert model.seen == load_result(path).queries == 5


def test_a_replay_that_diverges_keeps_the_best_image_and_the_count(model, path):
    def drifting(context):
        yield from simba_search(theta=theta)(context)

    theta = 0.2
    first = model.attack(drifting, max_trials=400, journal=path).run_sync()
    theta = 0.01
    with pytest.warns(UserWarning, match="diverged"):
        second = model.attack(drifting, max_trials=410, journal=path).run_sync(resume=True)
    third = model.attack(drifting, max_trials=420, journal=path).run_sync(resume=True)
    assert first.best_trial == second.best_trial == third.best_trial == load_result(path).best_trial
    assert (second.queries, third.queries, model.seen) == (410, 420, 420)


def test_files_that_are_no_usable_journal_are_left_alone(model, path, tmp_path):
    path.write_bytes(b"notes " * 100)
    with pytest.raises(StorageError, match="not a database"):
        model.attack(simba_search(), journal=path).run_sync(resume=True)
    assert path.read_bytes() == b"notes " * 100
    with Journal(newer := tmp_path / "newer.sqlite"), pytest.raises(StorageError, match="in use"):
        load_result(newer)
    sqlite3.connect(newer, isolation_level=None).execute("PRAGMA user_version = 99").connection.close()
    with pytest.raises(StorageError, match="newer misread"):
        load_result(newer)


KILLS, CONCURRENCY, BUDGET = 50, 4, 3000


def paid_attack(path, bill):
    model = Linear(grey_noise())

    async def classify(image):
        os.write(bill, b".")
        await anyio.sleep(0.001)
        return model(image.pixels[None])[0]

    return model.attack(
        hop_skip_jump_search(), CustomTarget(classify), concurrency=CONCURRENCY, max_trials=BUDGET, journal=path
    )


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_killed_at_fifty_random_moments(path, tmp_path):
    bill, rng = os.open(tmp_path / "bill", os.O_CREAT | os.O_WRONLY | os.O_APPEND), random.Random(0)
    unbroken = paid_attack(False, os.open(os.devnull, os.O_WRONLY)).run_sync()
    for kill in range(KILLS):
        paid = os.fstat(bill).st_size
        process = multiprocessing.get_context("fork").Process(
            target=lambda: paid_attack(path, bill).run_sync(resume=True)
        )
        process.start()
        # Some die while they open the journal or replay it; most, among their queries.
        due = paid + (rng.randrange(1, 60) if kill % 5 else 0)
        while os.fstat(bill).st_size < due and process.is_alive():
            time.sleep(0.0005)
        time.sleep(rng.random() * (0.001 if kill % 5 else 0.02))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
    assert load_result(path).success
    result = paid_attack(path, bill).run_sync(resume=True)
    assert (result.best_trial, result.queries) == (unbroken.best_trial, BUDGET)
    assert BUDGET <= os.fstat(bill).st_size <= BUDGET + KILLS * CONCURRENCY
