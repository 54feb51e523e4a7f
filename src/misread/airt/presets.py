"""Ready attacks: a search with its usual objectives. Further keyword arguments go to `Attack`."""

from typing import Any

from misread import norms
from misread.airt.attack import Attack
from misread.airt.search import hop_skip_jump_search, nes_search, simba_search, zoo_search
from misread.airt.search.simba import Basis
from misread.image import Image, ImageLike
from misread.norms import Eps, Norm
from misread.optimization import Search, Target, stop
from misread.scorers import ScorerLike, image_distance
from misread.settings import Count, Positive, checked

MAX_TRIALS = 10_000


@checked
def hop_skip_jump_attack(
    target: Target,
    original: ImageLike,
    is_adversarial: ScorerLike,
    *,
    start: ImageLike | None = None,
    theta: Positive = 0.01,
    max_iterations: Count | None = None,
    early_stopping_distance: Positive | None = None,
    **settings: Any,
) -> Attack:
    """Find a small change from yes or no alone. `early_stopping_distance` is per value."""
    search = hop_skip_jump_search(theta=theta, start=start, max_iterations=max_iterations)
    return _preset(target, Image(original), search, None, is_adversarial, early_stopping_distance, **settings)


@checked
def simba_attack(
    target: Target,
    original: ImageLike,
    is_adversarial: ScorerLike,
    *,
    confidence: ScorerLike | None = None,
    theta: Positive = 0.2,
    basis: Basis = "pixel",
    max_iterations: Count | None = None,
    early_stopping_distance: Positive | None = None,
    **settings: Any,
) -> Attack:
    """SimBA. Without a `confidence` to climb, it widens its steps until it succeeds, then works its way back."""
    search = simba_search(theta=theta, basis=basis, max_iterations=max_iterations)
    return _preset(target, Image(original), search, confidence, is_adversarial, early_stopping_distance, **settings)


@checked
def nes_attack(
    target: Target,
    original: ImageLike,
    confidence: ScorerLike,
    is_adversarial: ScorerLike | None = None,
    *,
    sigma: Positive = 0.001,
    num_samples: Count = 64,
    learning_rate: Positive = 0.01,
    max_iterations: Count | None = None,
    **settings: Any,
) -> Attack:
    """Raise `confidence` by NES, until the first `is_adversarial`."""
    search = nes_search(
        sigma=sigma, num_samples=num_samples, learning_rate=learning_rate, max_iterations=max_iterations
    )
    return _preset(target, Image(original), search, confidence, is_adversarial, 1.0, **settings)


@checked
def zoo_attack(
    target: Target,
    original: ImageLike,
    confidence: ScorerLike,
    is_adversarial: ScorerLike | None = None,
    *,
    epsilon: Positive = 0.01,
    num_samples: Count = 128,
    learning_rate: Positive = 0.01,
    max_iterations: Count | None = None,
    **settings: Any,
) -> Attack:
    """Raise `confidence` by ZOO, until the first `is_adversarial`."""
    search = zoo_search(
        epsilon=epsilon, num_samples=num_samples, learning_rate=learning_rate, max_iterations=max_iterations
    )
    return _preset(target, Image(original), search, confidence, is_adversarial, 1.0, **settings)


@checked
def _preset(
    target: Target,
    source: Image,
    search: Search,
    confidence: ScorerLike | None,
    is_adversarial: ScorerLike | None,
    near_enough: float | None,
    /,
    *,
    norm: Norm | None = None,
    eps: Eps | None = None,
    max_trials: Count = MAX_TRIALS,
    **settings: Any,
) -> Attack:
    """`near_enough` is the distance per value at which a success ends the run. No image is further than 1."""
    norm = norms.bound(norm, eps, settings.get("quantize", True))
    if near_enough is not None:
        near = stop.success(within=near_enough * norms.length_of_ones(source.shape, norm))
        given = settings.get("stop_conditions", [])
        settings["stop_conditions"] = [near, given] if isinstance(given, stop.StopCondition) else [near, *given]
    if confidence is not None:
        goal, settings["is_adversarial"] = {"confidence": confidence}, is_adversarial
    else:
        goal = {"is_adversarial": is_adversarial}  # type: ignore[dict-item]
    return Attack(
        target=target,
        search_strategy=search,
        objectives={**goal, "distance": image_distance(source, norm)},
        source=source,
        norm=norm,
        eps=eps,
        max_trials=max_trials,
        **settings,
    )
