"""A user's module as attacks see it: rows of pixels in, logits and gradients out."""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from misread.errors import ReplyError
from misread.prediction import Outputs, sum_tolerance
from misread.text import excerpt

Module: TypeAlias = Callable[[Tensor], Any]
Loss: TypeAlias = Callable[[Tensor], Tensor]


def placement(module: Module, x: Tensor) -> tuple[torch.device, torch.dtype]:
    """Return the device and type of a module's weights, or else those of `x`."""
    parameters = module.parameters() if isinstance(module, nn.Module) else ()
    like = next((p for p in parameters if p.is_floating_point()), x)
    return like.device, like.dtype


def scores_of(output: Any, count: int) -> Tensor:
    """Return a module's output as (n, K), in float32 at least."""
    scores = getattr(output, "logits", output)
    scores = scores[0] if isinstance(scores, tuple) else scores
    if not isinstance(scores, Tensor) or scores.shape[:1] != (count,) or not scores.is_floating_point():
        raise ReplyError(f"The model must return a tensor of scores for each of {count} images.", excerpt(output))
    return scores.reshape(count, -1).to(torch.promote_types(scores.dtype, torch.float32))


def kind_of(clean: Tensor) -> Outputs:
    in_range = bool(((clean >= 0) & (clean <= 1)).all())
    adds_up = clean.shape[1] == 1 or bool(((clean.sum(1) - 1).abs() <= sum_tolerance(clean.shape[1])).all())
    return "probabilities" if in_range and adds_up else "logits"


def as_logits(scores: Tensor, outputs: Outputs) -> Tensor:
    """A single output becomes two classes, and probabilities become their logarithms."""
    if scores.shape[1] == 1:
        scores = torch.cat([1 - scores if outputs == "probabilities" else torch.zeros_like(scores), scores], 1)
    return scores.clamp(min=1e-30).log() if outputs == "probabilities" else scores


class Model:
    """Takes images as rows (n, D). Nothing here waits for a GPU once it is made."""

    def __init__(self, module: Module, x: Tensor, *, outputs: Outputs | None = None, bfloat16: bool = False) -> None:
        self.module, self.shape, self.bfloat16 = module, x.shape[1:], bfloat16
        self.device, self.dtype = placement(module, x)
        self._channels_last = False
        self.look: Callable[[Tensor], Tensor] = lambda images: images
        """What the module is shown of a batch."""
        self._example = x[:1].flatten(1).to(self.device)
        with torch.no_grad():
            clean = self._scores(x.flatten(1).to(self.device))
        if not clean.isfinite().all():
            raise ReplyError("The model's scores for a clean image are not all finite.", excerpt(clean.tolist()))
        self.outputs = outputs or kind_of(clean)
        self.is_single = clean.shape[1] == 1
        self.clean = as_logits(clean, self.outputs)
        self._channels_last = self.device.type == "cuda" and x.ndim == 4 and self._takes_channels_last()
        self.slack = max(1e-5, 2 * torch.finfo(self.dtype).eps)

    def logits(self, rows: Tensor) -> Tensor:
        """In the model's own precision."""
        with torch.no_grad():
            return as_logits(self._scores(rows), self.outputs)

    def slope(self, rows: Tensor, loss: Loss) -> tuple[Tensor, Tensor]:
        """Return the logits, and the gradient of `loss` over them: zero where the model gives none."""
        return self._slope(rows, loss, self._loss_scale)

    def _slope(self, rows: Tensor, loss: Loss, scale: float | None) -> tuple[Tensor, Tensor]:
        rows = rows.detach().requires_grad_()
        with torch.autocast(self.device.type, torch.bfloat16) if self.bfloat16 else nullcontext():
            scores = self._scores(rows)
        logits = as_logits(scores, self.outputs)
        if not scores.requires_grad:
            return logits, torch.zeros_like(rows)
        value, size = loss(logits).sum(), None
        if scale is None:
            (gradient,) = torch.autograd.grad(value, rows, allow_unused=True, materialize_grads=True)
        else:
            (upstream,) = torch.autograd.grad(value, scores)
            size = upstream.abs().amax(1, keepdim=True).clamp(min=1e-30) / scale
            (gradient,) = torch.autograd.grad(scores, rows, upstream / size, allow_unused=True, materialize_grads=True)
            gradient = gradient * size
        return logits.detach(), gradient.nan_to_num(0, 0, 0)

    @functools.cached_property
    def _loss_scale(self) -> float | None:
        """Half precision underflows, so there each image's gradient enters the model as large as it can be."""
        if self.dtype != torch.float16:
            return None
        example = self._example.float().requires_grad_()
        for scale in (4096.0, 256.0, 16.0, 1.0, 1 / 16, 1 / 256):
            top = self._scores(example).max()
            if not top.requires_grad or torch.autograd.grad(8 * scale * top, example)[0].isfinite().all():
                break
        return scale

    def _scores(self, rows: Tensor) -> Tensor:
        # Always a copy, because a model may write into its input.
        layout = torch.channels_last if self._channels_last else torch.contiguous_format
        images = self.look(rows.reshape(-1, *self.shape)).to(self.dtype, copy=True, memory_format=layout)
        return scores_of(self.module(images), len(images))

    def _takes_channels_last(self) -> bool:
        self._channels_last = True
        try:
            self.logits(self._example)
        except RuntimeError:  # a `view` in the model
            return False
        return True
