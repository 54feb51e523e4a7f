import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from misread import Image, norms
from misread.errors import SettingsError
from misread.space import Space
from tests.support.models import norm_of

NORMS = st.sampled_from(["l2", "linf", "l1", "l0"])


@given(NORMS, st.floats(0.004, 0.9), st.booleans(), st.booleans(), st.integers(0, 10**6))
def test_a_projected_point_is_sent_within_eps_on_the_grid_and_under_the_mask(norm, eps, quantize, masked, seed):
    rng, eps = np.random.default_rng(seed), round(eps * 10) + 1 if norm == "l0" else eps
    source, mask = rng.random((6, 5, 3)).round(rng.integers(0, 4)), np.eye(6, 5, dtype=bool) if masked else None
    space = Space.around(Image(source), quantize=quantize, mask=mask, norm=norm, eps=eps)
    sent = space.snap(space.project((source + rng.normal(0, rng.random(), source.shape)).astype(np.float32), eps))
    assert space.allows(space.distance(sent))
    assert space.distance(sent) == pytest.approx(norm_of(sent - space.source, norm), rel=1e-4, abs=1e-7)
    assert 0 <= sent.min() <= sent.max() <= 1
    assert not quantize or Image(Image(sent).to_png()) == Image(sent)
    assert not masked or (sent[~mask] == space.source[~mask]).all()


@given(NORMS, st.integers(0, 10**6))
def test_a_projection_is_nearer_than_any_other_point_of_the_ball(norm, seed):
    change, other = np.random.default_rng(seed).normal(size=(2, 3, 3, 3)).astype(np.float32)
    nearest, rival = norms.project(change, 2, norm), norms.project(other, 2, norm)
    assert norm_of(nearest, norm) <= 2.0001
    assert np.linalg.norm(change - nearest) <= np.linalg.norm(change - rival) + 1e-5


def test_eps_is_rounded_down_to_whole_levels():
    space = Space.around(Image(np.zeros((2, 2))), norm="linf", eps=0.03)
    assert space.snap(space.project(np.ones((2, 2, 1), np.float32), 0.03)).max() == np.float32(7) / 255


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"norm": "linf", "eps": 8}, "8/255"),
        ({"norm": "l2", "eps": 0.003}, "below one level"),
        ({"eps": 0.1}, "needs its norm"),
        ({"norm": "l0", "eps": 1.5}, "whole"),
        ({"mask": np.ones((3, 4), bool)}, "shape"),
        ({"mask": np.zeros((4, 4), bool)}, "empty"),
    ],
)
def test_bad_bounds(settings, message):
    with pytest.raises(SettingsError, match=message):
        Space.around(Image(np.zeros((4, 4))), **settings)
