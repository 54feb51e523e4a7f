"""The models and photos that the benchmarks share."""

import csv
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import PIL.Image
import platformdirs

MODELS = {
    "mobilenet": "mobilenetv3_small_100.lamb_in1k",
    "resnet": "resnet18.a1_in1k",
    "vit": "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    "efficientnet": "efficientnet_b0.ra_in1k",
}


def torch_model(name):
    """Return a pretrained model that takes (n, 3, 224, 224) from 0 to 1, made without misread."""
    import timm
    import torch

    class Normalised(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = timm.create_model(MODELS[name], pretrained=True)
            for key in ("mean", "std"):
                self.register_buffer(key, torch.tensor(self.model.pretrained_cfg[key]).view(3, 1, 1))

        def forward(self, x):
            return self.model((x - self.mean) / self.std)

    return Normalised().eval().requires_grad_(False)


def onnx_path(name):
    """Return that model as an ONNX file, exported on first use."""
    path = platformdirs.user_cache_path("misread-benchmarks", ensure_exists=True) / f"{name}.onnx"
    if not path.exists():
        import torch

        axes = {"images": {0: "batch"}}
        example = (torch.zeros(2, 3, 224, 224),)
        torch.onnx.export(torch_model(name), example, path, input_names=["images"], dynamic_axes=axes, dynamo=False)
    return path


def onnx_model(name, threads=0):
    """Return a function from (n, 224, 224, 3) to logits."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(onnx_path(name), options)
    return lambda batch: session.run(None, {"images": np.ascontiguousarray(batch.transpose(0, 3, 1, 2))})[0]


def photos(folder, split):
    """Return the pixels and labels of one split of a folder whose labels.csv has image, label and split."""
    rows = [
        row for row in csv.DictReader((Path(folder) / "labels.csv").read_text().splitlines()) if row["split"] == split
    ]
    pixels = np.stack([np.asarray(PIL.Image.open(Path(folder) / row["image"]).convert("RGB")) for row in rows])
    return pixels / np.float32(255), np.array([int(row["label"]) for row in rows])


def command(*arguments):
    """Return the seconds and the peak megabytes of `misread evaluate`, from a parent that is small itself."""
    code = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=s.DEVNULL); "
    code += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    started, evaluate = time.perf_counter(), [sys.executable, "-m", "misread", "evaluate", *map(str, arguments)]
    peak = subprocess.check_output([sys.executable, "-c", code, *evaluate], cwd=Path(__file__).parents[1])
    return time.perf_counter() - started, float(peak)
