"""Torch, timm and Hugging Face models behind one differentiable wrapper, and that wrapper as a target."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch import Tensor, nn

from misread.airt.target.array import ArrayTarget
from misread.airt.target.hubs import download, is_timm, stated_by
from misread.airt.target.model_input import LUMA
from misread.checksums import checksum, fingerprint
from misread.classes import Classes
from misread.errors import SettingsError


class TorchClassifier(nn.Module):
    """Takes (n, C, H, W) from 0 to 1, at any size, and returns scores. It stays differentiable and trainable.

    `model` is a module, "timm:NAME" or "hf:NAME". Size, mean, deviation and class names come from a timm model's
    config or from a Hugging Face `processor`; `size`, `mean`, `std`, `layout` and `classes` override them.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, model: nn.Module | str, *, processor: Any = None, classes: Iterable[str] | None = None, **preparation: Any
    ) -> None:
        super().__init__()
        if isinstance(model, TorchClassifier):
            raise SettingsError("The model is a TorchClassifier already. Give size, mean and std where that is made.")
        self.name = model if isinstance(model, str) else type(model).__name__
        if isinstance(model, str):
            model, processor = download(model)
        stated, names = stated_by(model, processor, normalised_by_user=preparation.get("mean") is not None)
        self.model, self.input, self.training = model, stated.given(**preparation), model.training
        self.classes = Classes(names if classes is None else classes) or None
        like = next((p for p in model.parameters() if p.is_floating_point()), torch.empty(0))
        for name, values in (("mean", self.input.mean), ("std", self.input.std)):
            with torch.inference_mode(False):  # or no gradient could ever pass them
                self.register_buffer(name, torch.tensor(values).to(like).view(-1, 1, 1), persistent=False)
        first = model
        while isinstance(first, nn.Sequential) and len(first):
            first = first[0]
        self._takes_rows = self.input.layout == "flat" or isinstance(first, nn.Linear)

    def forward(self, images: Tensor) -> Tensor:
        x = (self._fit(images).to(self.mean.dtype) - self.mean) / self.std
        if self.input.layout == "nhwc":
            x = x.permute(0, 2, 3, 1)
        output = self.model(x.flatten(1) if self._takes_rows else x)
        output = getattr(output, "logits", output)
        scores: Tensor = output[0] if isinstance(output, tuple) else output
        return scores

    def in_best_layout(self, images: Tensor) -> Tensor:
        """Convolutions prefer channels-last memory, but that breaks the `view` calls of many handwritten models."""
        return images.contiguous(memory_format=torch.channels_last if is_timm(self.model) else torch.contiguous_format)

    def _fit(self, x: Tensor) -> Tensor:
        """The differentiable form of `ModelInput.fit`."""
        if geometry := self.input.geometry(*x.shape[-2:]):
            mode = "bilinear" if self.input.resample == PIL.Image.Resampling.BILINEAR else "bicubic"
            resized = nn.functional.interpolate(x.float(), geometry[0], mode=mode, antialias=True)
            x = resized.clamp(0, 1)[..., geometry[1][0], geometry[1][1]]
        if self.input.channels == 1 and x.shape[1] == 3:
            return (x * x.new_tensor(LUMA).view(3, 1, 1)).sum(1, keepdim=True)
        return x.expand(-1, 3, -1, -1) if self.input.channels == 3 else x


class TorchTarget(ArrayTarget):
    """A `TorchClassifier`, or what makes one, asked in eval mode on its own device."""

    def __init__(self, model: nn.Module | str, *, device: str | None = None, **settings: Any) -> None:
        wrapping = {
            name: settings.pop(name) for name in ("processor", "size", "mean", "std", "layout") if name in settings
        }
        if not isinstance(model, TorchClassifier) or wrapping:
            model = TorchClassifier(model, **wrapping)
        self.classifier = model.to(device) if device else model
        super().__init__(self._predict, **{"classes": model.classes, "name": model.name, "batch_size": 16, **settings})
        # Pillow resizes, to the very pixels that the model's usual pipeline would give it.
        self.input = replace(model.input, mean=(0.0,), std=(1.0,), layout=None)

    @property
    def settings(self) -> dict[str, Any]:
        checksums = [checksum(p.detach().float().cpu().numpy()) for p in self.classifier.parameters()]
        return {**super().settings, **self.classifier.input.settings, "weights": fingerprint(np.array([0, *checksums]))}

    def _predict(self, batch: Any) -> Tensor:
        images = torch.from_numpy(batch).to(self.classifier.mean.device).permute(0, 3, 1, 2)
        with evaluating(self.classifier), torch.no_grad():
            scores: Tensor = self.classifier(self.classifier.in_best_layout(images))
        return scores


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Put a model in eval mode, and afterwards give each of its parts the mode that it had."""
    in_training = [part for part in model.modules() if part.training]
    for part in in_training:
        part.training = False
    try:
        yield
    finally:
        for part in in_training:
            part.training = True


@contextmanager
def attacking(model: Any) -> Iterator[None]:
    """Eval mode and working gradients, whatever the caller had. Both are put back afterwards."""
    in_eval = evaluating(model) if isinstance(model, nn.Module) else nullcontext()
    with in_eval, torch.inference_mode(False), torch.enable_grad():
        yield
