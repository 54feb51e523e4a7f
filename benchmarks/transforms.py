"""Results that must survive views, on MobileNetV3-small.

usage: python -m benchmarks.transforms PHOTOS [eot] [sign_pgd] [black_box] [large_photo]
"""

import io
import json
import multiprocessing
import sys
import tempfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import PIL.Image
import torch

from benchmarks import common
from misread import Image, whitebox
from misread.airt.target import ArrayTarget
from misread.evaluation import Evaluation
from misread.transforms import JPEG, Compose, RandomView, zoom
from misread.whitebox import views

EPS, PHOTOS = 8 / 255, 10


def subjects():
    """Return the model, and photos that it gets right, each with its label and a random target."""
    model, rng = common.onnx_model("mobilenet", threads=1), np.random.default_rng(0)
    right = [
        (photo, int(label))
        for photo, label in zip(*common.photos(sys.argv[1], "anchor"), strict=True)
        if model(photo[None]).argmax() == label
    ]
    return model, [(photo, label, int(label + rng.integers(1, 1000)) % 1000) for photo, label in right[:PHOTOS]]


def answers(model, image, transform, count):
    """Return the top labels for fresh views of an image, after PNG, drawn with Pillow."""
    saved, rng = Image(Image(image).to_png()), np.random.default_rng(12345)
    return np.array([model(transform(saved, rng).pixels[None]).argmax() for _ in range(count)])


def counting():
    module, passes = common.torch_model("mobilenet").to(memory_format=torch.channels_last), []
    module.register_forward_pre_hook(lambda _, inputs: passes.append(len(inputs[0])))
    return module, passes


def eot():
    (model, photos), (module, passes), rates = subjects(), counting(), []
    for photo, label, target in photos:
        x, before = torch.tensor(photo).permute(2, 0, 1)[None], sum(passes)
        found = whitebox.eot(module, x, [label], EPS, RandomView(), target=target)
        rates.append(np.mean(answers(model, found, RandomView(), 1000) == target))
        print(f"{rates[-1]:.1%} in {sum(passes) - before} passes", flush=True)
    print(f"eot: {np.mean(rates):.1%} in {sum(passes) / PHOTOS:.0f} passes a photo")


def sign_pgd():
    """600 steps of one level over 10 views. Its success is read off those views, before they are used."""
    module, rng, hits = counting()[0], np.random.default_rng(0), []
    for photo, _, target in subjects()[1]:
        x = torch.tensor(photo).permute(2, 0, 1)[None]
        image = x.clone()
        for _ in range(600):
            image.requires_grad_()
            logits = module(torch.cat([views.show(RandomView().draw(rng, (224, 224)), image) for _ in range(10)]))
            hits.append((logits.argmax(1) == target).float().mean().item())
            (gradient,) = torch.autograd.grad(logits.log_softmax(1)[:, target].sum(), image)
            image = (image.detach() + gradient.sign() / 255).clamp(x - EPS, x + EPS).clamp(0, 1)
    print("sign-PGD, over each 500 passes:", np.reshape(hits, (PHOTOS, -1, 50)).mean((0, 2)).round(3).tolist())


def black_box():
    (model, photos), transform = subjects(), Compose(zoom(0.9, 1.4), JPEG())
    images, labels, _ = zip(*photos, strict=True)
    for transforms in (None, transform):
        settings = {"norm": "linf", "eps": EPS, "max_queries": 2000, "transforms": transforms}
        report = Evaluation(ArrayTarget(model, batch_size=1), images, labels, **settings).run_sync()
        found = [
            (example.adversarial, label) for example, label in zip(report.examples, labels, strict=True) if example.file
        ]
        rates = [np.mean(answers(model, image, transform, 200) != label) for image, label in found]
        print(f"transforms={transforms}: {len(found)} found in {report.queries / PHOTOS:.0f} queries a photo.")
        print(f"They hold on {np.mean(rates):.1%} of fresh views, and the worst on {min(rates):.1%}.", flush=True)


class Upload(BaseHTTPRequestHandler):
    """Resizes to 256, crops to 224 and recompresses, as an upload service would."""

    def do_POST(self):
        picture = PIL.Image.open(io.BytesIO(self.rfile.read(int(self.headers["Content-Length"]))))
        picture = picture.resize((341, 256), PIL.Image.Resampling.BILINEAR).crop((58, 16, 282, 240))
        picture.save(file := io.BytesIO(), "JPEG", quality=85)
        logits = self.server.model(np.asarray(PIL.Image.open(file))[None] / np.float32(255))[0]
        body = json.dumps([{"label": str(i), "score": float(logits[i])} for i in np.argsort(-logits)[:5]]).encode()
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))


def serve(server):
    server.model = common.onnx_model("mobilenet", threads=1)
    server.serve_forever()


def large_photo():
    server = HTTPServer(("127.0.0.1", 0), Upload)
    multiprocessing.get_context("fork").Process(target=serve, args=(server,), daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        photo = Image(common.photos(sys.argv[1], "anchor")[0][0]).to_pil()
        photo.resize((4000, 3000), box=(0, 28, 224, 196)).save(f"{folder}/photo.jpg", quality=95)
        url, bound = f"http://127.0.0.1:{server.server_port}", ["--norm", "linf", "--eps", "8/255"]
        seconds, peak = common.command(url, folder, *bound, "--out", f"{folder}/out")
        (example,) = json.loads(Path(f"{folder}/out/report.json").read_text())["examples"]
    print(f"4000 x 3000: {example['status']} in {example['queries']} queries, {seconds:.0f} s and {peak:.0f} MB")


if __name__ == "__main__":
    torch.set_num_threads(1)
    for part in sys.argv[2:]:
        globals()[part]()
