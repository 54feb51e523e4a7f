"""Everything that users call, as a multiple of the time of a bare loop from `floors`.

usage: OMP_NUM_THREADS=1 python -m benchmarks.surface [PART...]      (by default, all of PARTS)

The models cost next to nothing, which is the worst case. They count the queries, and the floor then makes as many.
"""

import functools
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

from benchmarks import floors, loopback
from misread import Image, scorers
from misread.airt import Attack
from misread.airt import search as search_module
from misread.airt.target import ArrayTarget, HTTPTarget
from misread.airt.target.protocols import PROTOCOLS
from misread.evaluation import Evaluation, Report

SIDES = (8, 224, 1024)
QUERIES, IMAGES = {8: 1000, 224: 500, 1024: 60}, {8: 8, 224: 2, 1024: 1}
SEARCHES = [("patch", norm) for norm in ("l2", "linf", "l0", "l1")]
SEARCHES += [(name, "l2") for name in ("simba", "hop_skip_jump", "nes", "zoo")]
TENSOR_PROTOCOLS = ("kserve-v2", "tf-serving", "mlflow")
SCRATCH = tempfile.TemporaryDirectory()
_numbers = itertools.count()


def new_path():
    return Path(SCRATCH.name, str(next(_numbers)))


def seconds(work, repeats=3):
    return min(timeit.repeat(work, number=1, repeat=repeats))


def beside_floor(work, floor, count=lambda: floors.shown[0], repeats=3):
    """Return the seconds of each for one query. `floor` takes the number that `work` made."""
    pairs = []
    for _ in range(repeats):
        before, ours = count(), seconds(work, 1)
        queries = count() - before
        pairs.append((ours / queries, seconds(functools.partial(floor, queries), 1) / queries))
    return np.min(pairs, axis=0)


def attack(source, target, name="patch", norm="l2", label=0):
    return Attack(
        target=target,
        search_strategy=getattr(search_module, f"{name}_search")(source, norm=norm),
        objectives={"lead": -scorers.margin(label)},
        is_adversarial=scorers.misclassified(label),
        max_trials=QUERIES[len(source)],
    )


def searches(side):
    source, target = floors.photo(side), ArrayTarget(floors.linear)
    floor = functools.partial(floors.search, source)
    for name, norm in SEARCHES:
        yield f"{name}, {norm}", beside_floor(attack(source, target, name, norm).run_sync, floor)
    evaluation = Evaluation(target, [source] * IMAGES[side], max_queries=QUERIES[side])

    def evaluation_floor(queries):
        floors.write_report(new_path(), [(source, floor(queries // IMAGES[side])) for _ in range(IMAGES[side])])

    yield "Evaluation", beside_floor(lambda: evaluation.run_sync().to_html(), evaluation_floor)


def scorer_calls(side):
    """A reply has 1,000 classes, at any size of image."""
    import skimage.metrics

    logits = np.random.default_rng(0).normal(size=1000)
    listing = [{"label": f"class {i}", "score": score} for i, score in enumerate(logits.tolist())]
    source = floors.photo(side)
    other = Image(source[::-1])
    pixels = other.pixels
    on_replies = {
        "confidence": (scorers.confidence(3), logits, lambda: np.exp(logits[3]) / np.exp(logits).sum()),
        "margin": (scorers.margin(3), logits, lambda: logits[3] - np.delete(logits, 3).max()),
        "label_is": (scorers.label_is(3), logits, lambda: np.isfinite(logits).all() and logits.argmax() == 3),
        "contains": (scorers.contains("x"), listing[:5], lambda: "x" in str(listing[:5]).casefold()),
        "json_path": (
            scorers.json_path('$[?(@.label == "class 3")].score'),
            listing,
            lambda: [entry["score"] for entry in listing if entry["label"] == "class 3"],
        ),
    }
    distances = {
        "l2": lambda: np.linalg.norm(pixels - source),
        "linf": lambda: np.abs(pixels - source).max(),
        "l1": lambda: np.abs(pixels - source).sum(),
        "l0": lambda: np.count_nonzero(np.abs(pixels - source) @ np.ones(3, np.float32)),
        "psnr": lambda: np.log10(np.linalg.norm(pixels - source) ** 2 / source.size),
        "ssim": lambda: skimage.metrics.structural_similarity(pixels, source, data_range=1, channel_axis=2),
    }
    on_images = {name: (scorers.image_distance(source, name), other, floor) for name, floor in distances.items()}
    calls = max(4000 // side, 1) if side < 1024 else 1
    for name, (scorer, output, floor) in (on_replies | on_images if side == SIDES[0] else on_images).items():
        yield name, [min(timeit.repeat(f, number=calls)) / calls for f in (functools.partial(scorer, output), floor)]


def address(protocol):
    return f"{URL}/v2/models/m/infer" if protocol == "kserve-v2" else f"{URL}/{protocol}"


def protocols(side):
    source = floors.photo(side)
    for name in PROTOCOLS:
        label = 0 if name in TENSOR_PROTOCOLS else "cat"
        running = attack(source, HTTPTarget(address(name), name), label=label)
        running.max_trials //= 3
        floor = functools.partial(floors.search, source, ask=floors.posting(name, address(name)))
        yield name, beside_floor(running.run_sync, floor, lambda: ANSWERED.value, 2)


def whitebox_attacks(side):
    import torch

    from misread import whitebox
    from misread.transforms import RandomView

    x = torch.tensor(floors.photo(side)).permute(2, 0, 1).repeat({8: 64, 224: 4, 1024: 1}[side], 1, 1, 1)
    model, steps = floors.network(), 40 if side < 1024 else 8
    y = model(x).argmax(1)
    attacks = {
        "pgd": lambda: whitebox.pgd(model, x, y, 0.03, steps=steps),
        "worst_case": lambda: whitebox.worst_case(model, x, y, 1 / 255),
        "min_norm": lambda: whitebox.min_norm(model, x, y, steps=steps),
        "min_norm, l0": lambda: whitebox.min_norm(model, x, y, "l0", steps=steps),
        "carlini_wagner": lambda: whitebox.carlini_wagner(model, x, y, steps=steps, binary_search_steps=2, starts=1),
        "robustness_report": lambda: whitebox.robustness_report(model, x, y, 0.03),
        "adversarial_train": lambda: whitebox.adversarial_train(floors.network(), x, y, 0.03, epochs=steps // 8),
    }
    for name, work in attacks.items():
        yield name, beside_floor(work, functools.partial(floors.ascend, model, x), repeats=2)
    over_views = functools.partial(whitebox.eot, model, x[:1], y[:1], 0.03, RandomView(), steps=steps)
    yield "eot", beside_floor(over_views, lambda n: floors.ascend(model, x[:1], n, floors.random_view), repeats=2)


def reports(side):
    source, out = floors.photo(side), new_path()
    count = 10 * IMAGES[side]
    report = Evaluation(ArrayTarget(floors.linear), [source] * count, norm="linf", eps=0.3, out=out).run_sync()
    pairs = [(source, example.adversarial.pixels) for example in report.examples]

    def parse():
        return json.loads((out / "report.json").read_text())["examples"]

    def compare_rows():
        return sum(a["status"] != b["status"] for a, b in zip(parse(), parse(), strict=True))

    for name, pair in {
        "save": (lambda: report.save(new_path()), lambda: floors.write_report(new_path(), pairs)),
        "load": (lambda: Report.load(out), parse),
        "load and compare": (lambda: str(Report.load(out).compare(Report.load(out))), compare_rows),
    }.items():
        yield name, [seconds(work) / count for work in pair]


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env={**os.environ, **environment})


def command(side):
    """Whole processes, so their start counts on both sides."""
    folder, counted, total = new_path(), new_path(), [0]
    for index in range(IMAGES[side]):
        Image(floors.photo(side)).save(folder / f"{index}.png")

    def evaluate(model, *flags, floor=(), share=1):
        def work():
            budget = ["--max-queries", QUERIES[side] // share, "--out", new_path()]
            counted.write_text("0")
            python("-m", "misread", "evaluate", model, folder, *flags, *budget, BENCHMARK_COUNT=str(counted))
            total[0] += int(counted.read_text())

        def bare(queries):
            python("-m", "benchmarks.floors", folder, new_path(), queries, *floor)

        return beside_floor(work, bare, lambda: total[0] + ANSWERED.value, 1)

    for name, norm in SEARCHES:
        yield f"{name}, {norm}", evaluate("benchmarks.floors:linear", "--search", name, "--norm", norm)
    for flags in ("--target 9", "--top-k 2", "--threshold 0"):
        yield flags, evaluate("benchmarks.floors:linear", *flags.split())
    for name in PROTOCOLS:
        singly = ["--batch-size", 1] * (name in TENSOR_PROTOCOLS)
        yield name, evaluate(address(name), "--protocol", name, *singly, floor=(name, address(name)), share=3)
    yield "--gradients", evaluate("benchmarks.floors:network", "--gradients", floor=["gradients"])
    if side == SIDES[0]:
        python("-m", "misread", "evaluate", "benchmarks.floors:linear", folder, "--out", out := new_path())
        floor = seconds(lambda: python("-c", "import typer.rich_utils"))
        yield "compare", (seconds(lambda: python("-m", "misread", "compare", out, out)), floor)
        yield "--help", (seconds(lambda: python("-m", "misread", "--help")), floor)


def notebook(side):
    import nbclient
    import nbformat

    cell = f"""
from benchmarks.surface import *
source = floors.photo({side})
running = attack(source, ArrayTarget(floors.linear))
timed = beside_floor(lambda: running.run_sync(console=True), functools.partial(floors.search, source))
Path({str(result := new_path())!r}).write_text(json.dumps(timed.tolist()))
"""
    nbclient.execute(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell)]), cwd=Path.cwd())
    yield "console", json.loads(result.read_text())


PARTS = [searches, scorer_calls, protocols, whitebox_attacks, reports, command, notebook]


def main(chosen):
    for part in (part for part in PARTS if not chosen or part.__name__ in chosen):
        rows, started = {}, time.perf_counter()
        for side in SIDES:
            for name, (ours, floor) in part(side):
                rows.setdefault(name, []).append(f"{ours / floor:5.1f} x {floor * 1000:<8.3g}")
        print(f"\n{part.__name__:20}", *(f"{f'{side} x {side}':>12}    " for side in SIDES), "(x the floor's ms)")
        print(*(f"{name:20} {' '.join(cells)}" for name, cells in rows.items()), sep="\n")
        print(f"({time.perf_counter() - started:.0f} s)", flush=True)


if __name__ == "__main__":
    URL, ANSWERED = loopback.start()
    main(sys.argv[1:])
