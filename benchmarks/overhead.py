"""Time and memory per query at 224 x 224 with a model that costs nothing, beside Foolbox and ART.

usage: python -m benchmarks.overhead
"""

import resource
import subprocess
import sys
import time

import numpy as np

SIDE, QUERIES, REPEATS = 224, 2000, 3
SOURCE = (np.random.default_rng(0).integers(60, 196, (SIDE, SIDE, 3)) / 255).astype(np.float32)
CHANNELS_FIRST = SOURCE.reshape(1, 3, SIDE, SIDE)  # the model sees the same values in the same order
WEIGHTS = np.random.default_rng(1).normal(0, 0.05, SOURCE.size).astype(np.float32)


class FreeModel:
    """One dot product an image. It counts its own queries."""

    def __init__(self):
        self.offset, self.queries = np.vdot(SOURCE, WEIGHTS) + 2, 0

    def __call__(self, batch):
        lead = np.array([np.vdot(image, WEIGHTS) for image in batch]) - self.offset
        self.queries += len(batch)
        p = 1 / (1 + np.exp(-lead))
        return np.stack([1 - p, p], 1).astype(np.float32)


def ours(name, model, queries=QUERIES):
    import misread
    from misread.airt import Attack, search
    from misread.airt.target import CustomTarget

    @misread.task
    async def classify(image):
        cat, dog = model(image.to_numpy()[None])[0].tolist()
        return {"predictions": [{"label": "cat", "confidence": cat}, {"label": "dog", "confidence": dog}]}

    dog = misread.scorers.json_path('$.predictions[?(@.label == "dog")].confidence')
    strategy = {
        "HopSkipJump": search.hop_skip_jump_search(),
        "SimBA, pixel": search.simba_search(),
        "SimBA, DCT": search.simba_search(basis="dct"),
        "NES": search.nes_search(),
        "ZOO": search.zoo_search(),
    }[name]
    distance = misread.scorers.image_distance(SOURCE).bind(misread.TaskInput("image"))
    Attack(
        target=CustomTarget(classify),
        search_strategy=strategy,
        objectives={"dog": dog, "l2": distance},
        is_adversarial=lambda reply: reply["predictions"][1]["confidence"] > 0.5,
        max_trials=queries,
    ).run_sync()


def as_module(model):
    import torch

    class Module(torch.nn.Module):
        def forward(self, x):
            return torch.from_numpy(model(x.numpy()))

    return Module().eval()


def foolbox_hop_skip_jump(_, model):
    import foolbox
    import torch

    wrapped = foolbox.PyTorchModel(as_module(model), (0, 1), "cpu")
    foolbox.attacks.HopSkipJumpAttack(steps=8).run(wrapped, torch.from_numpy(CHANNELS_FIRST), torch.tensor([0]))


def art_simba(_, model, basis="dct"):
    """With ART's default basis."""
    import torch
    from art.attacks.evasion import SimBA
    from art.estimators.classification import PyTorchClassifier

    wrapped = PyTorchClassifier(as_module(model), torch.nn.CrossEntropyLoss(), (3, SIDE, SIDE), 2, clip_values=(0, 1))
    SimBA(wrapped, basis, max_iter=QUERIES // 2, verbose=False).generate(CHANNELS_FIRST)


def time_per_query(attack, name):
    def once():
        model, started = FreeModel(), time.perf_counter()
        attack(name, model)
        return (time.perf_counter() - started) / model.queries * 1000

    return min(once() for _ in range(REPEATS))


def in_new_process(*arguments):
    return float(subprocess.run([sys.executable, *arguments], check=True, capture_output=True, text=True).stdout)


def import_time(module):
    code = f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    return min(in_new_process("-c", code) for _ in range(5))


def main():
    peers = {"HopSkipJump": foolbox_hop_skip_jump, "SimBA, pixel": art_simba, "SimBA, DCT": art_simba}
    names = [*peers, "NES", "ZOO"]
    # Before the peers are imported: a child's peak memory starts from its parent's.
    peaks = {name: [in_new_process(__file__, name, str(queries)) for queries in (2000, 20_000)] for name in names}
    times = {}
    for name in names:
        times[name] = time_per_query(ours, name)
        peer = time_per_query(peers[name], name) if name in peers else times["HopSkipJump"]
        print(
            f"{name:13} {times[name]:.3f} ms a query, {times[name] / peer:.2f} of "
            f"{peers[name].__name__ if name in peers else 'our HopSkipJump'} ({peer:.3f} ms); "
            f"{peaks[name][0]:.0f} MB at 2,000 queries, {peaks[name][1]:.0f} MB at 20,000"
        )
    pixel_peer = time_per_query(lambda name, model: art_simba(name, model, "px"), "")
    print(f"SimBA, pixel  {times['SimBA, pixel'] / pixel_peer:.2f} of ART's with its pixel basis ({pixel_peer:.3f} ms)")
    for module in ("misread", "misread.airt", "foolbox"):
        print(f"import {module}: {import_time(module):.2f} s")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        ours(sys.argv[1], FreeModel(), int(sys.argv[2]))
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
