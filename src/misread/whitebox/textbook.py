"""FGSM (Goodfellow et al., 2015) and PGD (Madry et al., 2018) as in the textbooks, and their measures.

They use cross-entropy, start at the image itself, and do not round to 8 bits. So they can be fooled by a model that
hides its gradients, and that is how `robustness_report` notices one.
"""

from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, TypeAlias, Unpack

import torch
from pydantic import BeforeValidator
from torch import Tensor
from torch.nn import functional

from misread.errors import SettingsError
from misread.norms import Radius, lower_case
from misread.settings import Natural, checked
from misread.whitebox.aims import Ranking
from misread.whitebox.batches import Batch, Data, Options, batches, for_each
from misread.whitebox.model import Loss, Module
from misread.whitebox.problem import Problem

Ball: TypeAlias = Annotated[Literal["linf", "l2"], BeforeValidator(lower_case)]
LossFunction: TypeAlias = Callable[[Tensor, Tensor], Tensor]


def margin_loss(logits: Tensor, y: Tensor) -> Tensor:
    """Return the mean of the best wrong score less the true one. Scaling the scores does not flatten it."""
    return Ranking(y.view(-1, 1)).margins(logits).amax(1).mean()


def accuracy(model: Module, X: Data, y: Any = None, **options: Unpack[Options]) -> float:
    """Return the share of images whose top class is their label."""
    right = for_each(lambda problem, batch: is_right(problem.clean, batch.y), model, X, y, options=options)
    if not right:
        raise SettingsError("There are no images, so there is no accuracy.")
    return int(torch.cat(right).sum()) / sum(map(len, right))


def is_right(logits: Tensor, y: Tensor) -> Tensor:
    return logits.argmax(1).cpu() == y.cpu()


def input_gradient(
    model: Module, X: Data, y: Any = None, loss_fn: LossFunction | None = None, **options: Unpack[Options]
) -> Tensor:
    """Return the gradient of the mean loss, by default cross-entropy, over the pixels."""

    def gradient(problem: Problem, batch: Batch) -> tuple[Tensor, Batch]:
        return problem.model.slope(problem.region.source, _loss(problem, batch, loss_fn))[1], batch

    parts = for_each(gradient, model, X, y, options=options)
    total = sum(len(part) for part, _ in parts)
    return torch.cat([(part * (len(part) / total)).view(batch.x.shape).to(batch.x) for part, batch in parts])


def fgsm(
    model: Module,
    X: Data,
    y: Any = None,
    eps: float | None = None,
    *,
    norm: Ball = "linf",
    loss_fn: LossFunction | None = None,
    target: Any = None,
    **options: Unpack[Options],
) -> Tensor:
    """Take one step of the whole `eps`."""
    return pgd(model, X, y, eps, eps or None, 1, loss_fn, norm=norm, target=target, **options)


@checked
def pgd(
    model: Module,
    X: Data,
    y: Any = None,
    eps: Radius | None = None,
    alpha: Radius | None = None,
    steps: Natural = 10,
    loss_fn: LossFunction | None = None,
    *,
    norm: Ball = "linf",
    target: Any = None,
    **options: Unpack[Options],
) -> Tensor:
    """Take `steps` steps of `alpha`, by default a quarter of `eps`, each projected into the bound.

    They raise `loss_fn(logits, y)`, or with a `target` lower `loss_fn(logits, target)`.
    """
    radius = required(eps)

    def attack(problem: Problem, batch: Batch) -> Tensor:
        return run_pgd(problem, batch, steps, alpha, loss_fn).view(batch.x.shape).to(batch.x)

    return torch.cat(for_each(attack, model, X, y, norm=norm, eps=radius, target=target, options=options))


def run_pgd(
    problem: Problem, batch: Batch, steps: int, alpha: float | None = None, loss_fn: LossFunction | None = None
) -> Tensor:
    size = required(problem.eps) / 4 if alpha is None else alpha

    def move(step: int, change: Tensor, images: Tensor, logits: Tensor, gradient: Tensor) -> Tensor:
        return change + size * problem.steepest(change, gradient)

    start = torch.zeros_like(problem.region.source)
    return problem.snap(problem.ascend(start, steps, _loss(problem, batch, loss_fn), move))


def eps_sweep(model: Module, X: Data, y: Any, eps_list: Iterable[float], attack: Callable[..., Tensor]) -> list[float]:
    """Return the accuracy under `attack(model, X, y, eps)` for each `eps`."""

    def attacked(eps: float) -> list[tuple[Tensor, Tensor]]:
        pairs = [(X, y)] if isinstance(X, Tensor) else ((batch.x, batch.y) for batch in batches(model, X, y, None, {}))
        return [(attack(model, images, labels, eps), labels) for images, labels in pairs]

    return [accuracy(model, attacked(eps)) for eps in eps_list]


def required(eps: float | None) -> float:
    if eps is None:
        raise SettingsError("This attack needs eps, such as 8/255.")
    return eps


def _loss(problem: Problem, batch: Batch, loss_fn: LossFunction | None) -> Loss:
    sign, labels = (1, batch.y) if batch.target is None else (-1, batch.target)
    labels, function = labels.to(problem.model.device), loss_fn or functional.cross_entropy
    return lambda logits: sign * function(logits, labels)
