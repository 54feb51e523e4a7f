"""From the user's tensors or DataLoader to checked batches, and from their results back to one tensor."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass
from typing import Any, TypeAlias, TypedDict, TypeVar

import torch
from torch import Tensor

from misread import norms
from misread.airt.target.torch_model import attacking
from misread.errors import ImageError, SettingsError
from misread.image import check_range
from misread.norms import Norm
from misread.prediction import Outputs
from misread.text import excerpt
from misread.whitebox.aims import Ranking
from misread.whitebox.model import Model, Module, kind_of, placement, scores_of
from misread.whitebox.problem import Problem
from misread.whitebox.region import Region

T = TypeVar("T")
Data: TypeAlias = Tensor | Iterable[Any]
"""Images, or an iterable of (images, labels) such as a DataLoader."""

VALUES_PER_BATCH = {"cpu": 2**21, "other": 2**24}


class Options(TypedDict, total=False):
    """What every attack also takes."""

    mask: Any
    """True where a value may change. It is broadcast to `x`."""
    batch_size: int | None
    progress: bool | None
    """By default, a bar is shown in a terminal when there are several batches."""
    outputs: Outputs | None
    bfloat16: bool
    """Search in bfloat16. Successes are confirmed in the model's own precision."""


@dataclass(frozen=True)
class Batch:
    x: Tensor
    y: Tensor
    target: Tensor | None
    mask: Tensor | None


def for_each(
    work: Callable[[Problem, Batch], T],
    module: Module,
    x: Data,
    y: Any,
    *,
    norm: Norm = "l2",
    eps: float | None = None,
    target: Any = None,
    quantize: bool | None = False,
    options: Options,
) -> list[T]:
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"There is no argument {min(unknown)!r}.")
    results = []
    with attacking(module):
        outputs = options.get("outputs")
        for batch in _shown(batches(module, x, y, target, options), options.get("progress")):
            model = Model(module, batch.x, outputs=outputs, bfloat16=options.get("bfloat16", False))
            if model.is_single and not outputs:
                outputs = model.outputs = _kind_over_all(module, x, y, options)
                model.clean = model.logits(batch.x.flatten(1).to(model.device))
            results.append(work(_problem(model, batch, norm, eps, quantize), batch))
    return results


def attack_each(work: Callable[[Problem], Tensor], module: Module, x: Data, y: Any, **settings: Any) -> Tensor:
    """Return what `work` finds for every batch, with the shape, type and device of `x`."""
    found = for_each(lambda problem, batch: work(problem).view(batch.x.shape).to(batch.x), module, x, y, **settings)
    return torch.cat(found) if found else x.clone() if isinstance(x, Tensor) else torch.empty(0)


def batches(module: Module, x: Data, y: Any, target: Any, options: Options) -> "_Batches":
    if hasattr(x, "ndim") and not isinstance(x, Tensor):
        raise SettingsError(f"x must be a torch tensor or a DataLoader, not {type(x).__name__}.")
    if isinstance(x, Tensor) == (y is None and target is None) and (isinstance(x, Tensor) or y is not None):
        raise SettingsError("Give a tensor x with its labels y, or a DataLoader alone and the rest by name.")
    if not isinstance(x, Tensor):
        return _Batches(x, target, options.get("mask"))
    if x.ndim < 2:
        raise ImageError(f"x has shape {tuple(x.shape)}, but must be a batch.")
    values = VALUES_PER_BATCH["cpu" if placement(module, x)[0].type == "cpu" else "other"]
    size = options.get("batch_size") or max(values // x.shape[1:].numel(), 1)
    labels = _labels("y", target if y is None else y, len(x))
    if target is not None and torch.as_tensor(target).numel() > 1:
        _labels("target", target, len(x))
    mask = None if options.get("mask") is None else _mask(options["mask"], x)
    return _Batches(list(zip(x.split(size), labels.split(size), strict=True)) if len(x) else [], target, mask)


@dataclass
class _Batches:
    pairs: Iterable[Any]
    target: Any
    mask: Any

    def __iter__(self) -> Iterator[Batch]:
        done = 0
        for x, y, *_ in self.pairs:
            rows, done = slice(done, done + len(x)), done + len(x)
            if not x.is_floating_point():
                raise ImageError(f"x has the type {x.dtype}, but must be floats from 0 to 1. Divide by 255.")
            check_range(float(x.detach().min()), float(x.detach().max()))
            target, mask = (None if given is None else torch.as_tensor(given) for given in (self.target, self.mask))
            if target is not None:
                target = _labels("target", target.flatten()[rows] if target.numel() > 1 else target, len(x))
            if mask is not None:
                mask = _mask(mask[rows] if mask.ndim == x.ndim and len(mask) > 1 else mask, x)
            # A copy is an ordinary tensor, even if the original was made in inference mode.
            yield Batch(x.detach().clone(), _labels("y", y, len(x)).clone(), target, mask)


def _labels(name: str, given: Any, count: int) -> Tensor:
    labels = torch.as_tensor(given)
    labels = labels.expand(count) if labels.ndim == 0 or (name == "target" and labels.numel() == 1) else labels
    if labels.numel() != count or (labels != labels.long()).any():
        raise SettingsError(f"{name} must hold a class index for each of {count} images, but is {excerpt(labels)}.")
    return labels.flatten().long()


def _mask(given: Any, x: Tensor) -> Tensor:
    mask = torch.as_tensor(given)
    try:
        mask = (mask.float() > mask.float().max() / 2).expand(x.shape)
    except RuntimeError:
        raise SettingsError(f"The mask has shape {tuple(mask.shape)}, which does not fit {tuple(x.shape)}.") from None
    if not mask.flatten(1).any(1).all():
        raise SettingsError("The mask is empty for an image, so no pixel could change.")
    return mask


def _problem(model: Model, batch: Batch, norm: Norm, eps: float | None, quantize: bool | None) -> Problem:
    labels, classes = batch.y if batch.target is None else batch.target, model.clean.shape[1]
    if labels.min() < 0 or labels.max() >= classes:
        raise SettingsError(f"Labels run from {labels.min()} to {labels.max()}, but the model has {classes} classes.")
    region = Region.around(
        batch.x.to(model.device), None if batch.mask is None else batch.mask.to(model.device), quantize
    )
    if eps:
        norms.bound(norm, eps, region.on_grid)
    aim = Ranking(labels.to(model.device, copy=True)[:, None], wanted=batch.target is not None)
    return Problem(model, region, aim, model.logits(region.source) if quantize else model.clean, norm, eps)


def _kind_over_all(module: Module, x: Data, y: Any, options: Options) -> Outputs:
    """A single output is a logit, unless it lies between 0 and 1 for every clean image."""
    if isinstance(x, Iterator):
        raise SettingsError('With a single output and data that can be read only once, give outputs="logits".')
    with torch.no_grad():
        inputs = (batch.x.to(*placement(module, batch.x)) for batch in batches(module, x, y, 0, options))
        return kind_of(torch.cat([scores_of(module(images), len(images)) for images in inputs]))


def _shown(items: _Batches, progress: bool | None) -> Iterable[Batch]:
    return with_progress(items, "Attacking", len(items.pairs) if isinstance(items.pairs, Sized) else None, progress)


def with_progress(items: Iterable[T], title: str, total: int | None, progress: bool | None) -> Iterable[T]:
    if not (progress or (progress is None and total != 1 and sys.stderr.isatty())):
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, title, total, console=Console(stderr=True), transient=progress is None)
