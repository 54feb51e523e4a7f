"""Attack a digit reader, expose a patch that only hides its gradients, harden it, and compare.

Needs the torch extra and scikit-learn.
"""

import copy

import torch
from sklearn.datasets import load_digits
from torch import nn

from misread import whitebox
from misread.evaluation import Evaluation

digits = load_digits()
x, y = torch.tensor(digits.images[:, None] / 16, dtype=torch.float32), torch.tensor(digits.target)
train, test = torch.randperm(len(x), generator=torch.manual_seed(0)).split(1500)

standard = nn.Sequential(nn.Flatten(), nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
adam = torch.optim.Adam(standard.parameters(), 1e-2)
for rows in train.repeat(30).split(64):
    adam.zero_grad()
    nn.functional.cross_entropy(standard(x[rows]), y[rows]).backward()
    adam.step()


class VendorPatch(nn.Module):
    """Sold as a defence. No prediction changes, but cross-entropy loses its gradient."""

    def forward(self, scores):
        return 1000 * scores


patched = nn.Sequential(standard, VendorPatch())
hardened = whitebox.adversarial_train(copy.deepcopy(standard), x[train], y[train], eps=0.1)

reports = {}
for name, model in {"standard": standard, "patched": patched, "hardened": hardened}.items():
    reports[name] = whitebox.robustness_report(model, x[test], y[test], eps=0.1)
    print(f"--- {name}\n{reports[name]}")
reports["standard"].plot("standard", hardened=reports["hardened"]).savefig("hardening.png")

before, after = (
    Evaluation(model, x[test], y[test], norm="linf", eps=0.1, gradients=True).run_sync()
    for model in (standard, hardened)
)
print(f"--- image by image\n{before.compare(after)}")
