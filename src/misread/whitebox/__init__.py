"""Attacks that use a model's gradients, and hardening against them. Needs the `torch` extra.

`x` is a tensor from 0 to 1, in the shape that the model takes. A `DataLoader` may stand in for `x` and `y`.
"""

from misread.errors import needs_extra

with needs_extra("torch"):
    from misread.whitebox.cw import carlini_wagner
    from misread.whitebox.expectation import eot
    from misread.whitebox.minimal import min_norm
    from misread.whitebox.report import RobustnessReport, robustness_report
    from misread.whitebox.textbook import accuracy, eps_sweep, fgsm, input_gradient, margin_loss, pgd
    from misread.whitebox.training import Epoch, adversarial_train
    from misread.whitebox.worst import worst_case

__all__ = [
    "Epoch",
    "RobustnessReport",
    "accuracy",
    "adversarial_train",
    "carlini_wagner",
    "eot",
    "eps_sweep",
    "fgsm",
    "input_gradient",
    "margin_loss",
    "min_norm",
    "pgd",
    "robustness_report",
    "worst_case",
]
