"""Telling a robust model from one that only hides its gradients."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Unpack

import torch
from torch import Tensor
from torch.nn import functional

from misread import norms
from misread.errors import SettingsError
from misread.norms import Radius
from misread.settings import Natural, checked
from misread.whitebox.batches import Batch, Data, Options, for_each
from misread.whitebox.minimal import find_closest
from misread.whitebox.model import Module
from misread.whitebox.problem import Problem
from misread.whitebox.textbook import Ball, is_right, margin_loss, required, run_pgd
from misread.whitebox.worst import WorstCase

if TYPE_CHECKING:
    from matplotlib.figure import Figure

HUGE_EPS = 0.5
CROSS_CHECKED, CROSS_CHECK_QUERIES = 32, 300
_FIGURES = ("clean", "fgsm", "pgd", "pgd_margin", "worst_case", "robust", "sane")


@dataclass(frozen=True, repr=False, eq=False)
class RobustnessReport(Mapping[str, Any]):
    """Accuracies under each attack. It can also be read as a dict."""

    clean: float
    fgsm: float
    pgd: float
    pgd_margin: float
    worst_case: float
    robust: float
    """The share of images that survive every attack: an upper bound, which a stronger attack can only lower."""
    sane: bool
    """Whether PGD on cross-entropy brings accuracy under 10% at an `eps` of 0.5, as a working attack must."""
    signs: tuple[str, ...]
    """Each sign of hidden gradients that was seen."""
    eps: float
    norm: Ball
    distances: Tensor
    """For each image, the distance of the closest success: 0 if it is wrong as it is, infinity without one."""

    def __getitem__(self, name: str) -> Any:
        return {figure: getattr(self, figure) for figure in _FIGURES}[name]

    def __iter__(self) -> Iterator[str]:
        return iter(_FIGURES)

    def __len__(self) -> int:
        return len(_FIGURES)

    def __repr__(self) -> str:
        return "\n".join(
            [
                f"Accuracy is at most {self.robust:.1%} within {norms.describe(self.eps, self.norm)}: an upper bound.",
                ", ".join(f"{name} {self[name]:.1%}" for name in _FIGURES[:5])
                + f"; {'' if self.sane else 'not '}sane.",
                *(f"Sign of hidden gradients: {sign}" for sign in self.signs),
            ]
        )

    def plot(self, name: str = "this model", /, **others: "RobustnessReport") -> "Figure":
        """Return a figure of accuracy against `eps`, with any other reports beside this one, by name."""
        from matplotlib.figure import Figure

        figure = Figure((6, 3.6), layout="constrained")
        axes, grid = figure.subplots(), torch.linspace(0, 3 * self.eps, 301)
        for label, report in {name: self, **others}.items():
            axes.plot(grid, (report.distances[:, None] > grid * (1 + 1e-5)).float().mean(0), label=label)
        axes.axvline(self.eps, color="grey", linestyle=":")
        axes.set(
            xlabel=f"eps ({norms.NAMES[self.norm]})", ylabel="Accuracy, at most", xlim=(0, 3 * self.eps), ylim=(0, 1)
        )
        axes.grid(alpha=0.3)
        if others:
            axes.legend()
        return figure


@checked
def robustness_report(
    model: Module,
    x: Data,
    y: Any = None,
    eps: Radius = 0.1,
    norm: Ball = "linf",
    *,
    quantize: bool | None = None,
    seed: Natural = 0,
    **options: Unpack[Options],
) -> RobustnessReport:
    """Run every attack within `eps`, and look for signs that the weak ones fail only for lack of a gradient."""
    examiner = _Examiner(seed)
    parts = for_each(examiner.examine, model, x, y, norm=norm, eps=eps, quantize=quantize, options=options)
    if not parts:
        raise SettingsError("There are no images to report on.")
    each = {name: torch.cat([part[name].cpu() for part in parts]) for name in parts[0]}
    share = {name: float(values.double().mean()) for name, values in each.items()}
    figures = {name: share[name] for name in _FIGURES[:-1]}
    signs = tuple(_signs(share, int(each["black_box_only"].sum())))
    return RobustnessReport(
        **figures, sane=share["huge"] < 0.1, signs=signs, eps=eps, norm=norm, distances=each["distance"]
    )


class _Examiner:
    def __init__(self, seed: int) -> None:
        self._seed, self._cross_checks = seed, CROSS_CHECKED

    def examine(self, problem: Problem, batch: Batch) -> dict[str, Tensor]:
        model, source, eps = problem.model, problem.region.source, required(problem.eps)
        floats = replace(problem, region=replace(problem.region, on_grid=False))
        huge = replace(floats, eps=HUGE_EPS * norms.length_of_ones((source.shape[1],), problem.norm))

        def holds(images: Tensor) -> Tensor:
            return is_right(model.logits(images), batch.y)

        rows = {
            "clean": holds(source),
            "fgsm": holds(run_pgd(floats, batch, 1, eps)),
            "pgd": holds(run_pgd(floats, batch, 10)),
            "pgd_margin": holds(run_pgd(floats, batch, 10, loss_fn=margin_loss)),
        }
        worst = WorstCase(problem, self._seed)
        worst.by_gradients()
        by_gradients = torch.stack([*rows.values(), holds(worst.images)]).all(0)
        worst.without_gradients()
        rows["worst_case"] = holds(worst.images)
        self._cross_checks -= worst.cross_check(self._cross_checks, CROSS_CHECK_QUERIES)
        standing = by_gradients & holds(worst.images)

        closest = find_closest(replace(problem, eps=None), seed=self._seed)
        distance = torch.where(
            holds(closest), torch.inf, problem.region.length(closest - source, problem.norm)[:, 0].cpu()
        )
        robust = standing & (distance > eps)
        labels = batch.y.to(model.device)
        gradient = model.slope(source, lambda logits: functional.cross_entropy(logits, labels, reduction="sum"))[1]
        wobble = (model.logits(source) - model.logits(source)).abs().amax(1)
        return {
            **rows,
            "robust": robust,
            "distance": torch.where(robust, distance, distance.clamp(max=eps)),
            "huge": holds(run_pgd(huge, batch, 20)),
            "black_box_only": by_gradients & ~standing,
            "zero": (gradient == 0).all(1),
            "random": wobble > 100 * model.slack * problem.clean.abs().amax(1),
        }


def _signs(share: dict[str, float], black_box_only: int) -> Iterator[str]:
    if share["zero"] > 0.1:
        yield f"zero gradients: cross-entropy has none for {share['zero']:.0%} of the images."
    if share["pgd"] - share["pgd_margin"] > 0.1:
        yield f"the margin loss is far ahead of cross-entropy: {share['pgd_margin']:.1%} against {share['pgd']:.1%}."
    if black_box_only > 1 or share["black_box_only"] > 0.02:
        yield f"black-box is ahead of white-box: it fooled {black_box_only:,} images that gradients could not."
    if share["huge"] >= 0.1:
        yield f"survival at a huge eps: {share['huge']:.1%} withstand PGD at {HUGE_EPS} in every value."
    if share["random"]:
        yield f"random answers: {share['random']:.0%} of the images got other scores when asked again."
