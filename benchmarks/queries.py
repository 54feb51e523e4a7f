"""The queries that Evaluation's defaults need on photos, beside the peers.

usage: python -m benchmarks.queries PHOTOS RESULTS PART...

PART is one of the functions in PARTS. Each run's counts are kept in the folder RESULTS, so parts can be spread over
processes, and "plot=ANCHORS.csv" draws them beside the peers' figures in that file.
"""

import csv
import functools
import json
import sys
from pathlib import Path

import numpy as np

from benchmarks import common, contestants
from benchmarks.contestants import Counter

SEEDS = (0, 1, 2)


@functools.cache
def subjects(name):
    model, (photos, labels) = common.onnx_model(name, threads=1), common.photos(sys.argv[1], "anchor")
    return model, [
        (photo, int(label)) for photo, label in zip(photos, labels, strict=True) if model(photo[None]).argmax() == label
    ]


def run(title, attack, norm, budget, *, model="mobilenet", count=32, seeds=(0,), targeted=False, **rules):
    """Return one counter for each photo and seed. A targeted run aims at the class of the photo after it."""
    (function, photos), path = subjects(model), Path(sys.argv[2]) / f"{title}.json"
    kept, counters = json.loads(path.read_text()) if path.exists() else [], []
    for seed in seeds:
        for i, (photo, label) in enumerate(photos[:count]):
            start, target = photos[(i + 1) % len(photos)] if targeted else (None, None)
            counters.append(counter := Counter(function, photo, label, norm, budget, target=target, **rules))
            if len(kept) < len(counters):
                attack(counter, 1000 * seed + i, **({"start": start} if targeted else {}))
                kept.append(counter.closest)
            counter.closest = kept[len(counters) - 1]
    path.write_text(json.dumps(kept))
    return counters


def distance(counters, queries, reserve=0):
    """The geometric mean, in levels under L-infinity. Our own figures leave out the queries kept to confirm."""
    unit = 255 if counters[0].norm == "linf" else 1
    return np.exp(np.mean([np.log(unit * counter.after(queries - reserve)) for counter in counters]))


def cost(counters, budget=None, confirmation=0):
    """The mean. Ours gives up 10 queries before the end of its budget, and pays one more to confirm."""
    budget = budget or counters[0].budget
    costs = [counter.cost(confirmation) for counter in counters]
    return np.mean([each if each <= budget - 9 * confirmation else budget for each in costs])


def labels():
    for norm, budget in (("l2", 1000), ("linf", 500)):
        ours = run(f"labels-{norm}", contestants.misread, norm, budget, seeds=SEEDS, access="labels")
        print(
            f"labels, {norm}:", *(f"{distance(ours, q, 10):.2f} after {q};" for q in (budget // 4, budget // 2, budget))
        )


def scores():
    for norm, eps in (("linf", 2 / 255), ("l2", 2.0)):
        ours = run(f"scores-{norm}", contestants.misread, norm, 1000, eps=eps, seeds=SEEDS)
        print(f"scores, {norm}:", *(f"mean {cost(ours, budget, 1):.0f} of {budget};" for budget in (667, 1000)))


def surrogate():
    import torch

    from misread.airt.target import TorchClassifier

    torch.set_num_threads(1)
    attack = functools.partial(
        contestants.misread, surrogates=[TorchClassifier(f"timm:{common.MODELS['efficientnet']}")]
    )
    ours = run("surrogate", attack, "l2", 200, seeds=SEEDS, access="labels")
    print("labels, l2, with a surrogate:", *(f"{distance(ours, q, 10):.2f} after {q};" for q in (100, 200)))


def peers():
    squares = run("square", contestants.square, "linf", 2000, eps=2 / 255, count=8)
    hops = run("art", contestants.art_hop_skip_jump, "l2", 2000, rounds=False, count=8)
    print(f"Square at 2/255: mean {cost(squares):.0f} of 2000. ART, floats: {distance(hops, 2000):.2f} after 2000")


def other_model(model):
    rules = {"model": model, "eps": 2 / 255, "count": 16}
    ours, theirs = (
        run(f"{model}-{a.__name__}", a, "linf", 600, **rules) for a in (contestants.misread, contestants.square)
    )
    fooled = [
        sum(counter.cost() < last for counter in each) for each, last in ((ours, 390), (ours, 590), (theirs, 600))
    ]
    print(f"{model}, scores at 2/255: mean {cost(ours, 400, 1):.0f} of 400, {cost(ours, 600, 1):.0f} of 600;", end=" ")
    print(f"Square {cost(theirs):.0f} of 600. Fooled: {fooled}", flush=True)
    ours = run(f"{model}-labels", contestants.misread, "l2", 500, model=model, count=6, access="labels")
    theirs = run(f"{model}-art", contestants.art_hop_skip_jump, "l2", 2500, model=model, count=6, rounds=False)
    print(f"{model}, labels, l2: {distance(ours, 500):.2f} after 500; ART {distance(theirs, 2500):.2f} after 2500")


def targeted():
    rules = {"targeted": True, "count": 8}
    theirs = distance(run("targeted-art", contestants.art_hop_skip_jump, "l2", 5000, rounds=False, **rules), 5000)
    for access in ("labels", "top-5"):
        ours = run(f"targeted-{access}", contestants.misread, "l2", 2500, access=access, **rules)
        level = next((q for q in range(50, 2501, 50) if distance(ours, q, 10) <= theirs), "more")
        print(f"targeted, {access}: {distance(ours, 2500):.1f} after 2500; ART {theirs:.1f} after 5000, met at {level}")


def sparse():
    for pixels in (20, 50):
        ours = run(f"l0-{pixels}", contestants.misread, "l0", 500, eps=pixels)
        theirs = run(f"sparse-rs-{pixels}", contestants.sparse_rs, "l0", 1000, eps=pixels)
        ours, theirs = (sum(counter.after(1000) <= pixels for counter in each) for each in (ours, theirs))
        print(f"{pixels} pixels: {ours} photos fooled in 500 queries; Sparse-RS {theirs} in 1000")


def plot(anchors):
    from matplotlib.figure import Figure

    figure, rows = Figure((10, 3.8), layout="constrained"), list(csv.DictReader(Path(anchors).read_text().splitlines()))
    for axes, norm, budget, unit in zip(
        figure.subplots(1, 2), ("l2", "linf"), (1000, 500), ("L2", "L-infinity, levels"), strict=True
    ):
        curves = [("misread", run(f"labels-{norm}", None, norm, budget, seeds=SEEDS), budget, {"lw": 3})]
        if norm == "l2":
            curves.append(
                ("misread, surrogate", run("surrogate", None, norm, 200, seeds=SEEDS), 200, {"lw": 3, "ls": ":"})
            )
        for name, counters, last, style in curves:
            places = np.geomspace(60, last, 30).round().astype(int)
            axes.plot(places, [distance(counters, q, 10) for q in places], label=name, color="#1f5fbf", **style)
        peers = {}
        for row in rows:
            if row["setting"] == f"labels-{norm}" and (row["input"] == "8-bit" or row["attack"].startswith("ART")):
                name = row["attack"] + " (float input)" * (row["input"] == "float")
                peers.setdefault(name, []).append((int(row["queries"]), float(row["value"])))
        for number, (name, points) in enumerate(peers.items(), 1):
            axes.plot(*zip(*points, strict=True), "o-", ms=3, lw=1, label=name, color=f"C{number}")
        axes.set(
            xscale="log", yscale="log", xlabel="Queries (labels only)", ylabel=f"Distance ({unit})", xlim=(55, 2300)
        )
        axes.set_xticks(ticks := [100, 250, 500, 1000, 2000], map(str, ticks))
        axes.set_yticks(ticks := [2, 3, 5, 10, 20, 40][: 6 if norm == "l2" else 4], map(str, ticks))
        axes.minorticks_off()
        axes.grid(alpha=0.25)
        axes.legend(fontsize=6, loc="upper left")
    figure.savefig(Path(__file__).parents[1] / "docs/images/queries.png", dpi=100)


PARTS = {
    function.__name__: function for function in (labels, scores, surrogate, peers, other_model, targeted, sparse, plot)
}

if __name__ == "__main__":
    Path(sys.argv[2]).mkdir(exist_ok=True)
    for part in sys.argv[3:]:
        name, *arguments = part.split("=")
        PARTS[name](*arguments)
        sys.stdout.flush()
