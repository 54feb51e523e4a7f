"""A torch model as a source of gradients that carry over to other models."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from misread.airt.target.torch_model import TorchClassifier, attacking
from misread.errors import SettingsError
from misread.image import Pixels
from misread.text import excerpt

SHIFT, NOISE, BLUR, RIVAL = 2, 0.015, 0.8, 0.5


class Surrogate:
    """It needs neither the target's classes nor its input size: it is pushed away from its own answer."""

    def __init__(self, model: Any) -> None:
        if not isinstance(model, nn.Module | str):
            raise SettingsError(f"The surrogate {excerpt(repr(model))} is no torch module, timm:NAME or hf:NAME.")
        self._model = model if isinstance(model, TorchClassifier) else TorchClassifier(model)
        self.name, self.classes = self._model.name, self._model.classes

    def slope_for(
        self, source: Pixels, start: Pixels | None, target: int | None
    ) -> Callable[[Pixels, np.random.Generator], Pixels]:
        with attacking(self._model), torch.no_grad():
            clean = self._logits(self._tensor(source))
            if start is not None and (target is None or target >= len(clean)):
                target = int(self._logits(self._tensor(start)).argmax())
            weights = -clean.softmax(0)
            if target is not None and target < len(clean):
                weights = nn.functional.one_hot(torch.tensor(target), len(clean)).to(clean) + weights / 4
            else:
                weights += clean.scatter(0, clean.argmax()[None], -torch.inf).softmax(0) * RIVAL
            weights -= weights.mean()

        def slope(pixels: Pixels, rng: np.random.Generator) -> Pixels:
            """At a shifted, noisy copy, and blurred: detail that only this model reacts to does not carry over."""
            noisy = pixels + np.float32(NOISE) * rng.standard_normal(pixels.shape, np.float32)
            shift = rng.integers(-SHIFT, SHIFT + 1, 2) * (min(pixels.shape[:2]) > 64)
            with attacking(self._model):
                images = self._tensor(noisy).requires_grad_()
                value = self._logits(images.roll(shift.tolist(), (2, 3))) @ weights
                if not value.requires_grad:
                    return np.zeros_like(pixels)
                (gradient,) = torch.autograd.grad(value, images, allow_unused=True, materialize_grads=True)
            return _blurred(gradient[0].permute(1, 2, 0).nan_to_num(0, 0, 0).float().cpu().numpy())

        return slope

    def _tensor(self, pixels: Pixels) -> Tensor:
        return torch.tensor(pixels, device=self._model.mean.device)[None].permute(0, 3, 1, 2)

    def _logits(self, images: Tensor) -> Tensor:
        scores: Tensor = self._model(self._model.in_best_layout(images)).float().flatten()
        return torch.cat([torch.zeros_like(scores), scores]) if len(scores) == 1 else scores


def _blurred(gradient: Pixels) -> Pixels:
    if min(gradient.shape[:2]) > 64:
        for axis in (0, 1):
            gradient = gradient + np.float32(BLUR / 2) * (np.roll(gradient, 1, axis) + np.roll(gradient, -1, axis))
    return np.ascontiguousarray(gradient)
