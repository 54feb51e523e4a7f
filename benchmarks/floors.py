"""Bare loops that do only the unavoidable work, and the models that they share with `surface`. No misread here.

As a script, it is the floor of `misread evaluate`: python -m benchmarks.floors FOLDER OUT QUERIES [PROTOCOL URL]
"""

import atexit
import base64
import functools
import io
import json
import os
import sys
from pathlib import Path

import numpy as np
import PIL.Image

shown = [0]
"""The images that the models have seen. A process leaves its count in the file that BENCHMARK_COUNT names."""

if "BENCHMARK_COUNT" in os.environ:
    atexit.register(lambda: Path(os.environ["BENCHMARK_COUNT"]).write_text(str(shown[0])))


def photo(side):
    """Smooth, with some grain, so that it packs into a PNG about as a photo does."""
    rng = np.random.default_rng(0)
    smooth = PIL.Image.fromarray(rng.integers(60, 190, (8, 8, 3), np.uint8)).resize((side, side))
    return (np.asarray(smooth) + rng.integers(0, 6, (side, side, 3), np.uint8)) / np.float32(255)


@functools.cache
def _plane(side):
    coarse = np.random.default_rng(1).standard_normal((min(side, 32), min(side, 32), 3), np.float32)
    weights = coarse.repeat(side // len(coarse), 0).repeat(side // len(coarse), 1).ravel()
    weights *= 200 / side / np.linalg.norm(weights)
    return weights, photo(side).ravel() @ weights + 2


_CLASSES = np.linspace(-1, 1, 10, dtype=np.float32)


def linear(batch):
    """One dot product an image, spread over ten classes. The photo is of class 0, and class 9 is in reach."""
    weights, offset = _plane(batch.shape[1])
    shown[0] += len(batch)
    return (batch.reshape(len(batch), -1) @ weights - offset)[:, None] * _CLASSES


def network():
    import torch
    from torch import nn

    torch.manual_seed(0)
    layers = [part for n, m in ((3, 16), (16, 32), (32, 32)) for part in (nn.Conv2d(n, m, 3, 2, 1), nn.ReLU())]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10)).eval()
    with torch.no_grad():  # so that the photo is near a boundary
        model[-1].bias -= model(torch.tensor(photo(32)).permute(2, 0, 1)[None])[0] - torch.eye(10)[0] / 500
    model.register_forward_pre_hook(lambda _, inputs: shown.__setitem__(0, shown[0] + len(inputs[0])))
    return model


def search(source, queries, ask=lambda pixels: linear(pixels[None]).argmax()):
    """Make a candidate, clip it, round it, measure it and ask about it, with no array allocated on the way."""
    change, sent, gap = np.full_like(source, 0.01), np.empty_like(source), np.empty_like(source)
    for query in range(queries):
        change[query % len(source)] *= -1
        np.add(source, change, out=sent).clip(0, 1, out=sent)
        sent *= 255
        np.rint(sent, out=sent)
        sent /= 255
        np.vdot(np.subtract(sent, source, out=gap), gap)
        ask(sent)
    return sent


def png(pixels, level):
    PIL.Image.fromarray((pixels * 255 + 0.5).astype(np.uint8)).save(file := io.BytesIO(), "PNG", compress_level=level)
    return file.getvalue()


def posting(protocol, url):
    """Return a function that encodes pixels as the protocol must, posts them, and parses the reply."""
    import httpx
    import orjson

    client = httpx.Client(trust_env=False, verify=False)  # plain HTTP has no use for certificates
    encode = {
        "kserve-v2": lambda pixels: pixels.tobytes(),
        "json": lambda pixels: b'{"image": "%s"}' % base64.b64encode(png(pixels, 0)),
        **dict.fromkeys(
            ["tf-serving", "mlflow"], lambda pixels: orjson.dumps(pixels, option=orjson.OPT_SERIALIZE_NUMPY)
        ),
    }.get(protocol, lambda pixels: png(pixels, 0))
    return lambda pixels: client.post(url, content=encode(pixels)).json()


def ascend(model, x, passes, look=lambda images: images):
    """Textbook PGD, for about this many images through the model."""
    import torch

    images = x
    for _ in range(max(passes // len(x), 1)):
        images = images.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(model(look(images))[:, 0].sum(), images)
        images = (x + (images.detach() - x - gradient.sign() / 255).clamp(-0.03, 0.03)).clamp(0, 1)
    return images.detach()


def random_view(images):
    import torch
    from torch.nn import functional

    grid = functional.affine_grid(torch.eye(2, 3) + torch.rand(len(images), 2, 3) / 9, images.shape, False)
    return (functional.grid_sample(images, grid, align_corners=False) + torch.randn_like(images) / 20).clamp(0, 1)


def write_report(out, pairs):
    """A PNG and a row for each result, and three small pictures of each of the first twelve."""
    out.mkdir()
    pictures = []
    for index, (source, result) in enumerate(pairs):
        (out / f"{index}.png").write_bytes(png(result, 1))
        if index < 12:
            step = max(len(source) // 256, 1)
            small = source[::step, ::step], result[::step, ::step]
            pictures += [base64.b64encode(png(each, 1)) for each in (*small, (small[1] - small[0]) / 2 + 0.5)]
    (out / "report.html").write_bytes(b"".join(pictures))
    (out / "report.json").write_text(json.dumps([{"name": n, "distance": 0.1} for n in range(len(pairs))]))


def evaluate(folder, out, queries, protocol=None, url=None):
    sources = [np.asarray(PIL.Image.open(file)) / np.float32(255) for file in Path(folder).iterdir()]
    if protocol == "gradients":
        import torch

        batch = torch.tensor(np.stack(sources)).permute(0, 3, 1, 2)
        results = ascend(network(), batch, int(queries)).permute(0, 2, 3, 1).numpy()
    else:
        ask = [posting(protocol, url)] if protocol else []
        results = [search(source, max(int(queries) // len(sources), 1), *ask) for source in sources]
    write_report(Path(out), list(zip(sources, results, strict=True)))


if __name__ == "__main__":
    evaluate(*sys.argv[1:])
