"""The model that every real server runs: class 1 wins when the left half is brighter than the right."""

import numpy as np


def logits(batch):
    batch = np.asarray(batch, np.float32)
    lead = 50 * (batch[:, :, :4].mean((1, 2, 3)) - batch[:, :, 4:].mean((1, 2, 3))) - 2
    return np.stack([np.zeros_like(lead), lead], 1)


def listing(picture):
    p = float(1 / (1 + np.exp(-logits(np.asarray(picture)[None] / 255)[0, 1])))
    return [{"label": "right", "score": 1 - p}, {"label": "left", "score": p}]
