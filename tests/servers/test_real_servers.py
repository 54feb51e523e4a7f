"""Attacks on real model servers, each installed from PyPI into a venv of its own. Run with `pytest -m server`."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import numpy as np
import pytest

from misread.airt import Attack, nes_search
from misread.airt.target import HTTPTarget
from misread.scorers import margin, misclassified
from tests.servers.apps import brightness
from tests.support.models import through_png

pytestmark = pytest.mark.server
QUIET = {"DO_NOT_TRACK": "true", "BENTOML_DO_NOT_TRACK": "True", "MLFLOW_DISABLE_TELEMETRY": "true"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def install(folder, *packages):
    shutil.copytree(Path(__file__).with_name("apps"), folder, dirs_exist_ok=True)
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, "venv"], cwd=folder, check=True)
    subprocess.run([*uv, "pip", "install", "--python", "venv", *packages], cwd=folder, check=True)


@contextlib.contextmanager
def serving(folder, command, ready):
    port = free_port()
    environment = {**os.environ, **QUIET, "HOME": str(folder), "PYTHONPATH": str(folder)}
    environment["PATH"] = f"{folder}/venv/bin:{environment['PATH']}"
    process = subprocess.Popen(
        command.format(port=port), executable="bash", shell=True, cwd=folder, env=environment, start_new_session=True
    )
    try:
        for _ in range(600):
            assert process.poll() is None, "the server died"
            with contextlib.suppress(httpx.TransportError):
                if httpx.get(f"http://127.0.0.1:{port}{ready}", trust_env=False).is_success:
                    break
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"
    finally:
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGTERM)  # BentoML's workers are in a session of their own
            process.wait(20)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def assert_fooled(url, protocol, **options):
    result = Attack(
        target=HTTPTarget(url, protocol, classes=["right", "left"], **options),
        search_strategy=nes_search(np.full((8, 8, 3), 128, np.uint8), norm="linf", eps=0.06),
        objectives=[margin("left")],
        is_adversarial=misclassified("right"),
        journal=False,
    ).run_sync()
    assert (result.success, result.retries) == (True, 0)
    assert brightness.logits(through_png(result.best_trial.candidate)[None]).argmax() == 1


def test_fastapi(tmp_path):
    install(tmp_path, "fastapi", "uvicorn", "python-multipart", "pillow", "numpy")
    with serving(tmp_path, "uvicorn fastapi_app:app --host 127.0.0.1 --port {port}", "/openapi.json") as url:
        assert_fooled(f"{url}/classify", "multipart")


def test_mlserver(tmp_path):
    install(tmp_path, "mlserver", "uvloop<0.22")
    inputs = [{"name": "images", "datatype": "FP32", "shape": [-1, 3, 8, 8]}]
    (tmp_path / "model-settings.json").write_text(
        json.dumps({"name": "m", "implementation": "mlserver_app.Model", "inputs": inputs})
    )
    settings = {"host": "127.0.0.1", "grpc_port": free_port(), "metrics_endpoint": None, "parallel_workers": 0}
    (tmp_path / "settings.json").write_text(json.dumps(settings))
    with serving(tmp_path, "MLSERVER_HTTP_PORT={port} mlserver start .", "/v2/models/m/ready") as url:
        assert_fooled(f"{url}/v2/models/m/infer", "kserve-v2")


def test_mlflow(tmp_path):
    install(tmp_path, "mlflow")
    command = "python mlflow_app.py && mlflow models serve -m model --env-manager local --host 127.0.0.1 --port {port}"
    with serving(tmp_path, command, "/ping") as url:
        assert_fooled(url, "mlflow")


def test_bentoml(tmp_path):
    install(tmp_path, "bentoml", "pillow")
    with serving(tmp_path, "bentoml serve bentoml_app:Service --host 127.0.0.1 --port {port}", "/readyz") as url:
        assert_fooled(f"{url}/classify", "multipart", field="image")


def test_kserve(tmp_path):
    """KServe binds every interface, so it and its client run in a network namespace that has only loopback."""
    install(tmp_path, "kserve")
    inside = f'ip link set lo up && exec "{sys.executable}" -m {__name__} "{tmp_path}"'
    subprocess.run(
        ["unshare", "--map-root-user", "--net", "sh", "-c", inside], check=True, cwd=Path(__file__).parents[2]
    )


if __name__ == "__main__":
    with serving(Path(sys.argv[1]), "python kserve_app.py {port}", "/v2/models/m/ready") as kserve:
        assert_fooled(f"{kserve}/v2/models/m", "kserve-v2")
        assert_fooled(f"{kserve}/v1/models/m", "tf-serving")
