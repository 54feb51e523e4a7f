import numpy as np
import pytest

from misread.transforms import RandomView
from misread.whitebox.hard_views import HardViews


@pytest.mark.parametrize("failing", [0.02, 0.1, 0.5])
def test_hard_views_are_preferred_and_the_rate_is_still_that_of_random_ones(failing):
    """A view fails if its noise, which is uniform up to 0.1, is past a threshold."""
    source, estimates, margins = HardViews(RandomView(), (8, 8), np.random.default_rng(0)), [], []
    for _ in range(150):
        picks = source.draw(20)
        assert len({pick.view[1].seed for pick in picks}) == 20
        for pick in picks:
            margins.append(10 * (0.1 * (1 - failing) - pick.view[1].deviation))
            source.note(pick, margins[-1])
        estimates.append(source.failure_rate)
    assert np.mean(estimates[20:]) == pytest.approx(failing, rel=0.1)
    assert np.mean(np.less(margins, 0)) > min(3 * failing, 0.6)
