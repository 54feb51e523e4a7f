"""What holds for any search, image, bound, mask and budget, measured outside the engine."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from misread.airt import Attack, search
from misread.airt.target import ArrayTarget
from misread.scorers import image_distance, margin, misclassified
from tests.support.models import Linear, norm_of

SEARCHES = [search.patch_search, search.simba_search, search.hop_skip_jump_search, search.nes_search, search.zoo_search]
BOUNDS = {
    "linf": st.floats(1 / 255, 0.9),
    "l2": st.floats(1 / 255, 9),
    "l1": st.floats(1 / 255, 30),
    "l0": st.integers(1, 40),
}


@st.composite
def runs(draw):
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    shape = draw(st.tuples(st.integers(1, 14), st.integers(1, 14), st.sampled_from([1, 3])))
    source = (rng.integers(-60, 316, shape).clip(0, 255) / np.float32(255)).astype(np.float32)
    mask = rng.random(shape[:2]) < draw(st.sampled_from([0, 0.5, 1, 1]))
    mask.flat[rng.integers(mask.size)] = True
    norm = draw(st.sampled_from(sorted(BOUNDS)))
    return {
        "search_strategy": draw(st.sampled_from(SEARCHES))(),
        "source": source,
        "mask": mask,
        "norm": norm,
        "eps": draw(st.none() | BOUNDS[norm]),
        "max_trials": draw(st.integers(1, 300)),
        "quantize": draw(st.booleans()),
        "search_size": draw(st.sampled_from([None, None, 3])),
        "seed": int(rng.integers(100)),
    }


@settings(max_examples=settings.default.max_examples * 4)
@given(runs(), st.floats(0.01, 20), st.booleans())
def test_budget_eps_mask_grid_and_front(run, gap, labels_only):
    source, norm, sent = run["source"], run["norm"], []
    model = Linear(source, gap)

    def watched(batch):
        sent.extend(batch.copy())
        return model(batch).argmax(1) if labels_only else model(batch)

    objectives = {"lead": margin(1), "distance": image_distance(source, norm)}
    attack = Attack(
        target=ArrayTarget(watched), objectives=objectives, is_adversarial=misclassified(0), journal=False, **run
    )
    result, sent = attack.run_sync(), np.array(sent)

    assert len(sent) == result.queries <= run["max_trials"]
    assert 0 <= sent.min() <= sent.max() <= 1
    assert (sent[:, ~run["mask"]] == source[~run["mask"]]).all()
    assert not run["quantize"] or (sent == np.rint(sent * 255) / np.float32(255)).all()

    distances, leads = np.array([norm_of(pixels - source, norm) for pixels in sent]), result.history["lead"]
    np.testing.assert_allclose(result.history["distance"], distances, rtol=1e-5, atol=1e-6)
    distances = result.history["distance"]
    inside = distances <= (run["eps"] or np.inf) + 1e-12
    fooling = inside & np.array([model.lead(pixels) > 0 for pixels in sent])
    assert result.success == fooling.any()
    assert not result.success or result.best_trial.distance == distances[fooling].min()
    for trial in (result.best_trial, *result.pareto_front):
        assert inside[trial.index]
        assert (trial.candidate.pixels == sent[trial.index]).all()

    points = set(zip(leads[inside], distances[inside], strict=True))
    front = {a for a in points if not any(b != a and b[0] >= a[0] and b[1] <= a[1] for b in points)}
    assert sorted(tuple(trial.scores.values()) for trial in result.pareto_front) == sorted(front)
