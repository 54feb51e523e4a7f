"""Without an extra, the rest works, and whatever needs it says what to install."""

import subprocess
import sys

import pytest

from tests.support import digits

EVERY_EXTRA = ["torch", "onnxruntime", "timm", "transformers", "distributed"]
MODEL = "tests.support.digits:logits"


def without(modules, code):
    hide = f"import sys; sys.modules.update(dict.fromkeys({modules})); "
    return subprocess.run([sys.executable, "-c", hide + code], cwd=digits.ROOT, capture_output=True, text=True)


def evaluate(tmp_path, modules, model, *flags):
    arguments = ["evaluate", model, *digits.write_folder(tmp_path, 2), "--out", str(tmp_path / "out"), *flags]
    return without(modules, f"from misread.cli import app; app({arguments})")


def test_the_base_install_is_enough_for_a_report(tmp_path):
    assert "2 fooled" in evaluate(tmp_path, EVERY_EXTRA, MODEL).stdout


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [
        (["model.onnx"], "onnx"),
        (["timm:resnet18"], "hub"),
        (["hf:microsoft/resnet-18"], "hub"),
        ([MODEL, "--surrogate", "timm:resnet18"], "hub"),
        ([MODEL, "--scheduler", "127.0.0.1:1"], "dask"),
    ],
)
def test_the_command_names_the_extra(tmp_path, arguments, extra):
    (tmp_path / "model.onnx").touch()
    ended = evaluate(tmp_path, EVERY_EXTRA, *(str(tmp_path / a) if a.endswith(".onnx") else a for a in arguments))
    assert (ended.returncode, "Traceback" in ended.stderr) == (2, False)
    assert f'pip install ".[{extra}]"' in ended.stderr


@pytest.mark.parametrize("code", ["from misread import whitebox", "from misread.airt.target import TorchTarget"])
def test_an_import_names_the_extra(code):
    assert 'pip install ".[torch]"' in without(EVERY_EXTRA, code).stderr.splitlines()[-1]


def test_torch_alone_is_not_the_hub(tmp_path):
    pytest.importorskip("torch")
    assert 'pip install ".[hub]"' in evaluate(tmp_path, ["timm"], "timm:resnet18").stderr
