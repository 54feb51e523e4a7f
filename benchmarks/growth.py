"""Time and memory at a usual size and at ten times that, each in a process of its own.

usage: python -m benchmarks.growth
"""

import json
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import floors
from misread import Image
from misread.airt import Attack, patch_search
from misread.airt.target import ArrayTarget, CustomTarget
from misread.evaluation import Evaluation, Report
from misread.evaluation.labels_file import read_labels
from misread.scorers import image_distance, margin


def pixels(count, folder):
    Image(floors.photo(round(count**0.5))).save(folder / "photo.bmp")
    target = ArrayTarget(lambda batch: 9 * batch[:, ::16, ::16].mean((1, 2)))
    return lambda: Evaluation(target, [folder / "photo.bmp"], max_queries=50, out=folder / "out").run_sync()


def classes(count, folder):
    reply = [{"label": f"class {i}", "score": 1 / (i + 1) / (i + 2)} for i in range(count)]
    return lambda: Evaluation(CustomTarget(lambda image: reply), [floors.photo(8)], max_queries=50).run_sync()


def attack(count, folder):
    source = floors.photo(32)
    objectives = [margin(9), image_distance(source)]
    settings = dict(objectives=objectives, max_trials=count, journal=folder / "run.sqlite")
    return Attack(target=ArrayTarget(floors.linear), search_strategy=patch_search(source), **settings)


def queries(count, folder):
    return attack(count, folder).run_sync


def queries_resumed(count, folder):
    attack(count, folder).run_sync()
    return lambda: attack(count, folder).run_sync(resume=True)


def rows_of_labels(count, folder):
    (folder / "labels.csv").write_text("image,label\n" + "".join(f"{i}.png,{i % 1000}\n" for i in range(count)))
    return lambda: read_labels(folder / "labels.csv")


def rows_of_a_report(count, folder):
    Evaluation(ArrayTarget(floors.linear), [floors.photo(8)], max_queries=50, out=folder).run_sync()
    content = json.loads((folder / "report.json").read_text())
    content["examples"] = [{**content["examples"][0], "name": str(i), "label": str(i // 50)} for i in range(count)]
    (folder / "report.json").write_text(json.dumps(content))
    return lambda: (report := Report.load(folder)).to_html() + str(report.compare(report))


USUAL = {
    pixels: 10**6,
    classes: 10**4,
    queries: 10**4,
    queries_resumed: 10**4,
    rows_of_labels: 10**5,
    rows_of_a_report: 10**4,
}


def measure(prepare, count):
    with tempfile.TemporaryDirectory() as folder:
        work, started = prepare(count, Path(folder)), time.perf_counter()
        work()
        return time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for prepare, count in USUAL.items():
            seconds, peaks = np.transpose([pool.apply(measure, (prepare, n)) for n in (count, 10 * count)])
            print(
                f"{count:,} {prepare.__name__}: {seconds[0]:.2f} s, then {seconds[1] / seconds[0]:.1f} times that; "
                f"{peaks[0]:.0f} MB, then {peaks[1]:.0f} MB",
                flush=True,
            )
