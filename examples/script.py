"""Attack a model that is a Python function, and save the PNG that fools it."""

import numpy as np

import misread
from misread.airt import Attack, simba_search
from misread.airt.target import ArrayTarget
from misread.scorers import image_distance, margin, misclassified


def warm_or_cold(batch):
    """Scores for a batch of (n, H, W, 3) from 0 to 1: is there more red, or more blue?"""
    return 20 * batch.mean(axis=(1, 2))[:, [0, 2]]


source = misread.Image(np.random.default_rng(0).uniform([0.3, 0.3, 0.28], [0.7, 0.7, 0.68], (16, 16, 3)))
target = ArrayTarget(warm_or_cold, classes=["warm", "cold"])

result = Attack(
    target=target,
    search_strategy=simba_search(source),
    objectives={"cold": margin("cold"), "l2": image_distance(source)},
    is_adversarial=misclassified("warm"),
    max_trials=2000,
).run_sync(console=True)

result.best_trial.candidate.save("cold.png")
print(target.predict(source).label, "->", target.predict("cold.png").label)
