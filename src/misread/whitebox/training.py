"""Adversarial training (Madry et al., 2018), on every batch together with its attacked form."""

import math
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from misread.errors import SettingsError
from misread.norms import Radius
from misread.prediction import Outputs
from misread.settings import Count, Natural, NonNegative, Positive, checked
from misread.whitebox.batches import Data, batches, for_each, with_progress
from misread.whitebox.model import as_logits, placement, scores_of
from misread.whitebox.problem import cosine
from misread.whitebox.textbook import Ball, accuracy, pgd

M = TypeVar("M", bound=nn.Module)


@dataclass(frozen=True)
class Epoch:
    number: int
    eps: float
    loss: float
    clean: float | None = None
    attacked: float | None = None
    """Accuracy on the validation data, under PGD at the full `eps`."""

    def __str__(self) -> str:
        validated = "" if self.clean is None else f", clean {self.clean:.1%}, under PGD {self.attacked:.1%}"
        return f"Epoch {self.number}: eps {self.eps:.4g}, loss {self.loss:.3f}{validated}"


@checked
def adversarial_train(
    model: M,
    x: Data,
    y: Any = None,
    eps: Radius = 0.1,
    epochs: Count = 40,
    steps: Count = 5,
    *,
    norm: Ball = "linf",
    batch_size: Count = 64,
    learning_rate: Positive | None = None,
    optimizer: Callable[..., torch.optim.Optimizer] = torch.optim.Adam,
    warmup: NonNegative | None = None,
    validation: tuple[Tensor, Tensor] | Iterable[Any] | None = None,
    on_epoch: Callable[[Epoch], None] | None = None,
    outputs: Outputs | None = None,
    progress: bool | None = None,
    seed: Natural = 0,
) -> M:
    """Train `model` in place against PGD of `steps` steps, and return it.

    `optimizer` is called with the parameters and `lr`. The rate is lower for larger models, and falls at the end.
    `eps` rises from 0 over `warmup` epochs, by default a fifth of them. Batch-norm statistics that a model already
    has are kept. With `validation`, each epoch's figures go to `on_epoch`, which by default prints them.
    """
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if not parameters:
        raise SettingsError("The model has no parameter that requires a gradient, so it cannot be trained.")
    if not isinstance(x, Sized) or not len(x):
        raise SettingsError("Training needs tensors, or a DataLoader with a length, and at least one image.")
    outputs = outputs or _kind_of(model, x, y)
    rate = learning_rate or _default_rate(sum(parameter.numel() for parameter in model.parameters()))
    descent, shuffler = optimizer(parameters, lr=rate), torch.Generator().manual_seed(seed)
    per_epoch = math.ceil(len(x) / batch_size) if isinstance(x, Tensor) else len(x)
    rising = per_epoch * (epochs / 5 if warmup is None else warmup)

    def learn(images: Tensor, labels: Tensor, done: int) -> tuple[float, Tensor]:
        radius = eps * min((done + 1) / rising, 1) if rising else eps
        attacked = pgd(
            model, images, labels, radius, 2 * radius / steps, steps, norm=norm, outputs=outputs, progress=False
        )
        both = torch.cat([images, attacked]).to(*placement(model, images))
        logits = as_logits(scores_of(model(both), len(both)), outputs)
        loss = functional.cross_entropy(logits, labels.repeat(2).to(logits.device))
        for group in descent.param_groups:
            group["lr"] = rate * min((done + 1) / 10, 2 * cosine(done, epochs * per_epoch), 1)
        descent.zero_grad()
        torch.autograd.backward(loss)
        descent.step()
        return radius, loss.detach()

    with _training(model):
        for epoch in with_progress(range(epochs), "Training", epochs, progress):
            pairs = enumerate(_shuffled(model, x, y, batch_size, shuffler), epoch * per_epoch)
            radii, losses = zip(*(learn(images, labels, done) for done, (images, labels) in pairs), strict=True)
            figures = () if validation is None else _validate(model, validation, eps, norm, outputs)
            if on_epoch or figures:
                (on_epoch or print)(Epoch(epoch + 1, radii[-1], float(torch.stack(losses).mean()), *figures))
        descent.zero_grad()
    return model


def _kind_of(model: nn.Module, x: Data, y: Any) -> Outputs:
    kinds = for_each(lambda problem, _: problem.model.outputs, model, x, y, options={"progress": False})
    return "logits" if "logits" in kinds else "probabilities"


def _default_rate(parameters: int) -> float:
    """A model of a million parameters is probably pretrained, and a higher rate would undo that."""
    return min(200 / parameters, 0.02) if parameters < 1_000_000 else 1e-4


def _shuffled(
    model: nn.Module, x: Data, y: Any, size: int, shuffler: torch.Generator
) -> Iterator[tuple[Tensor, Tensor]]:
    if isinstance(x, Tensor):
        labels = torch.as_tensor(y).flatten().long()
        return ((x[rows], labels[rows]) for rows in torch.randperm(len(x), generator=shuffler).split(size))
    return ((batch.x, batch.y) for batch in batches(model, x, None, None, {}))


def _validate(model: nn.Module, data: Any, eps: float, norm: Ball, outputs: Outputs) -> tuple[float, float]:
    pairs = (
        [data] if isinstance(data, tuple) else [(batch.x, batch.y) for batch in batches(model, data, None, None, {})]
    )
    attacked = [(pgd(model, x, y, eps, norm=norm, outputs=outputs, progress=False), y) for x, y in pairs]
    return accuracy(model, pairs, outputs=outputs, progress=False), accuracy(
        model, attacked, outputs=outputs, progress=False
    )


@contextmanager
def _training(model: nn.Module) -> Iterator[None]:
    """Small batches of attacked images would spoil the statistics of a trained batch norm, so those stay in eval."""
    modes = {part: part.training for part in model.modules()}
    for part in modes:
        mean = getattr(part, "running_mean", None)
        part.training = mean is None or not bool(mean.any())
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        for part, mode in modes.items():
            part.training = mode
