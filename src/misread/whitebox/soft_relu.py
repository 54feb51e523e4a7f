"""Gradients that see through ReLUs which are just off.

Where the units that matter are all off, a network is flat, and its true gradient does not point to the cliff that
may lie close by. As in BPDA (Athalye et al., 2018), only the backward pass changes; the scores stay exact.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_RELUS = (functional.relu, torch.relu, Tensor.relu)


class SoftReLU(TorchFunctionMode):
    """A ReLU's slope becomes a sigmoid. `widths` (n, 1) are shares of the deviation of each image's activations."""

    def __init__(self, widths: Tensor) -> None:
        super().__init__()
        self._widths = widths

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        values = args[0] if func in _RELUS and args else None
        if values is None or values.shape[:1] != self._widths.shape[:1] or values.shape[1:].numel() < 2:
            return func(*args, **(kwargs or {}))
        plain = values.detach().clone()
        scale = (plain.flatten(1).float().std(1, keepdim=True) * self._widths).clamp(min=1e-20)
        slope = (plain / scale.view(-1, *[1] * (plain.ndim - 1))).sigmoid().to(plain)
        result = plain.relu() + (values - plain) * slope
        return values.copy_(result) if (kwargs or {}).get("inplace") else result
