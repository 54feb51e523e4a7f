"""A cat that reads as a desktop computer: first only as it is, then at every zoom, then from every view.

usage: python examples/surviving_views.py [STEPS]      (needs the hub extra and scikit-image)
"""

import sys

import skimage.data
import skimage.draw
import torch

import misread
from misread import whitebox
from misread.airt.target import TorchClassifier
from misread.display import captioned
from misread.evaluation import plot_survival, survival
from misread.scorers import label_is
from misread.transforms import RandomView, zoom

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 1600
cat = misread.Image(misread.Image(skimage.data.chelsea()).to_pil().resize((224, 224), box=(75, 0, 375, 300)))
model = TorchClassifier("timm:mobilenetv3_small_100.lamb_in1k")
x, computer = torch.tensor(cat.to_numpy()).permute(2, 0, 1)[None], model.classes.find("desktop computer")

face = torch.zeros(224, 224, dtype=torch.bool)
face[skimage.draw.ellipse(112, 112, 110, 100, face.shape)] = True
any_zoom, any_view = zoom(0.9, 1.4), RandomView()


def eot(transforms, levels, mask=None):
    return whitebox.eot(model, x, eps=levels / 255, transforms=transforms, target=computer, mask=mask, steps=steps)


attacks = {
    "Plain": (whitebox.min_norm(model, x, target=computer), "zooms", any_zoom),
    "Any zoom": (eot(any_zoom, 8), "zooms", any_zoom),
    "Only the cat": (eot(any_zoom, 8, face), "zooms", any_zoom),
    "Any view": (eot(any_view, 16), "views", any_view),
}

panels = []
for name, (result, unit, transforms) in attacks.items():
    image = misread.Image(result)
    rate = survival(model, image, transforms, label_is("desktop computer")).rate
    panels.append((image, f"{name}: {rate:.0%} of {unit}"))
    print(panels[-1][1])
    plot_survival(model, image, ["desktop computer", "Egyptian cat"]).savefig(f"{name.lower().replace(' ', '_')}.png")
captioned(panels).save("surviving.png")
