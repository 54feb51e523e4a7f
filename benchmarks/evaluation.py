"""An evaluation's share of time in the model, its speed-up from workers, and its growth with the data set.

usage: python -m benchmarks.evaluation PHOTOS [quick]      (a folder whose labels.csv has image, label and split)
"""

import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import PIL.Image
from playwright.sync_api import sync_playwright

from benchmarks import common
from misread.airt import patch_search
from misread.airt.target import ArrayTarget, ONNXTarget
from misread.evaluation import Evaluation

WEIGHTS = np.random.default_rng(0).normal(size=(16 * 16 * 3, 10))


def linear(batch):
    return (batch.reshape(len(batch), -1) - 0.5) @ WEIGHTS


def search_time(photos, labels):
    """The default search's own time: from each reply to its next candidate."""
    model = common.onnx_model("mobilenet", threads=1)

    def timed(context):
        steps, replies = patch_search()(context), None
        while True:
            started = time.perf_counter()
            try:
                candidates = steps.send(replies)
            except StopIteration:
                return
            seconds.append(time.perf_counter() - started)
            replies = yield candidates

    for access, function in {"labels": lambda batch: model(batch).argmax(1), "scores": model}.items():
        for norm in ("l2", "linf", "l0"):
            seconds = []
            Evaluation(ArrayTarget(function, batch_size=1), photos, labels, norm=norm, search=timed).run_sync()
            print(f"{access}, {norm}: the search takes {np.mean(seconds) * 1000:.2f} ms a query")


def share_in_model(photos, labels, **bound):
    target, inside = ONNXTarget(common.onnx_path("mobilenet")), []
    run_session = target.fn

    def timed(tensor):
        started = time.perf_counter()
        scores = run_session(tensor)
        inside.append(time.perf_counter() - started)
        return scores

    target.fn, started = timed, time.perf_counter()
    report = Evaluation(target, photos, labels, **bound).run_sync()
    seconds = time.perf_counter() - started
    print(f"{bound}: {sum(inside) / seconds:.0%} in the model, {seconds / report.queries * 1000:.2f} ms a query")


def workers(photos, scratch):
    arguments = [common.onnx_path("mobilenet"), photos, "--labels", photos / "labels.csv", "--sample", 32]
    one, two = (common.command(*arguments, "--workers", n, "--out", scratch / f"workers-{n}")[0] for n in (1, 2))
    print(f"one worker {one:.1f} s, two {two:.1f} s: {one / two:.2f} times as fast")


def growth(scratch):
    rng = np.random.default_rng(0)
    (images := scratch / "images").mkdir()
    for count in (1000, 10_000):
        for index in range(len(os.listdir(images)), count):  # noqa: PTH208
            PIL.Image.fromarray(rng.integers(0, 256, (16, 16, 3), np.uint8)).save(images / f"{index}.png")
        out, bound = scratch / f"report-{count}", ["--norm", "linf", "--eps", "16/255", "--max-queries", 40]
        seconds, peak = common.command("benchmarks.evaluation:linear", images, *bound, "--out", out)
        with sync_playwright() as driver:
            page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)
            started = time.perf_counter()
            page.goto((out / "report.html").as_uri())
            opening = time.perf_counter() - started
        size = (out / "report.html").stat().st_size / 1000
        print(
            f"{count} images: {seconds:.1f} s, {peak:.0f} MB; the page has {size:.0f} kB, and opens in {opening:.2f} s"
        )


if __name__ == "__main__":
    folder = Path(sys.argv[1]).absolute()
    pixels, classes = (part[:16] for part in common.photos(folder, "tune"))
    search_time(pixels[1:2], classes[1:2])
    share_in_model(pixels, classes, norm="linf", eps=2 / 255)
    share_in_model(pixels, classes, norm="l2")
    if sys.argv[2:] == ["quick"]:
        sys.exit()
    with tempfile.TemporaryDirectory() as temporary:
        workers(folder, Path(temporary))
        growth(Path(temporary))
