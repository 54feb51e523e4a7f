import importlib.util
import os
from pathlib import Path

import pytest
import skimage.data
from hypothesis import HealthCheck, settings

import misread
from misread.optimization import dispatch

settings.register_profile(
    "quick", derandomize=True, max_examples=60, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("quick"), derandomize=False, max_examples=1000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

collect_ignore = [] if importlib.util.find_spec("torch") else ["whitebox"]


@pytest.fixture(autouse=True)
def state_folder(tmp_path_factory, monkeypatch):
    """Keep the journals of unconfigured runs out of the real state folder."""
    folder = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("XDG_STATE_HOME", str(folder))
    monkeypatch.setattr(misread.settings, "state_folder", lambda: folder / "misread")
    yield folder / "misread"
    misread.configure(project=None)


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(dispatch, "FIRST_BACKOFF", 0.001)


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("MISREAD_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("MISREAD_TEST_DATA names no folder")
    return Path(folder)


@pytest.fixture(scope="session")
def cat():
    return misread.Image(misread.Image(skimage.data.chelsea()).to_pil().resize((32, 32), box=(75, 0, 375, 300)))
