"""The demo's digit reader as a plain function, and its digits as a folder."""

import os
import time
from pathlib import Path

import numpy as np

from misread import Image
from misread.demo.server import DIGITS

IMAGES, LABELS = DIGITS["images"], DIGITS["labels"]
ROOT = Path(__file__).parents[2]


def logits(batch):
    """Image by image and in float64, so that an answer does not depend on its batch."""
    rows = batch.reshape(len(batch), 1, -1).astype(float)
    hidden = np.maximum(rows @ DIGITS["hidden_weights"] + DIGITS["hidden_biases"], 0)
    return (hidden @ DIGITS["output_weights"] + DIGITS["output_biases"])[:, 0]


def slow_logits(batch):
    """Notes each call in the file that DIGITS_LOG names, so that a test can tell how far another process is."""
    with Path(os.environ["DIGITS_LOG"]).open("ab") as log:
        log.write(b"." * len(batch))
    time.sleep(0.002)
    return logits(batch)


def write_folder(folder, count=None):
    """Write images/N.png and labels.csv, and return the arguments of `misread evaluate` for them."""
    (folder / "images").mkdir()
    for index, image in enumerate(IMAGES[:count]):
        Image(image).save(folder / f"images/{index}.png")
    (folder / "labels.csv").write_text(
        "image,label\n" + "".join(f"{i}.png,{label}\n" for i, label in enumerate(LABELS[:count]))
    )
    return [str(folder / "images"), "--labels", str(folder / "labels.csv")]
