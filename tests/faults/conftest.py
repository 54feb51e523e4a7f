"""Failures that users of other tools have met. Each is tried through the library and through the command."""

import itertools
import sys
import types

import pytest
from typer.testing import CliRunner

from misread import Image, MisreadError
from misread.airt import search
from misread.airt.target import load_target
from misread.cli import app
from misread.evaluation import Evaluation, Report

OF_THE_TARGET = ("batch_size", "concurrency", "timeout", "retries")


@pytest.fixture(params=["library", "command"])
def evaluate(request, tmp_path, monkeypatch):
    """Takes a URL or a model, and a folder or a list of images. Returns the report, or raises a `MisreadError`."""
    numbers = itertools.count()

    def run(model, images, labels=None, **settings):
        (folder := tmp_path / f"run-{next(numbers)}").mkdir()
        if not isinstance(model, str):
            monkeypatch.setitem(sys.modules, "under_test", types.SimpleNamespace(model=model))
            model = "under_test:model"
        if not hasattr(images, "is_dir"):
            for index, image in enumerate(images):
                Image(image).save(folder / f"images/{index:02}.png")
            images = folder / "images"
        if labels is not None:
            settings["labels"] = folder / "labels.csv"
            settings["labels"].write_text("image,label\n" + "".join(f"{i:02}.png,{y}\n" for i, y in enumerate(labels)))
        return (by_library if request.param == "library" else by_command)(model, images, out=folder / "out", **settings)

    return run


def by_library(model, images, **settings):
    target = load_target(model, **{name: settings.pop(name) for name in OF_THE_TARGET if name in settings})
    if "search" in settings:
        settings["search"] = getattr(search, f"{settings['search']}_search")()
    return Evaluation(target, images, **settings).run_sync()


def by_command(model, images, **settings):
    flags = [f"--{name.replace('_', '-')}" + f"={value}" * (value is not True) for name, value in settings.items()]
    result = CliRunner().invoke(app, ["evaluate", model, str(images), *flags])
    assert result.exit_code in (0, 2)
    assert "Traceback" not in result.output
    if "Error: " in result.output:
        raise MisreadError(result.output)
    return Report.load(settings["out"])
