import numpy as np
import PIL.Image
import pytest

from misread import Image
from misread.airt import nes_search, patch_search
from misread.airt.target import ArrayTarget
from misread.errors import SettingsError
from misread.evaluation import Evaluation, plot_survival, survival
from misread.operations import Warp, show
from misread.scorers import misclassified
from misread.transforms import JPEG, Compose, Crop, RandomView, Resize, zoom
from tests.support import digits
from tests.support.models import Linear, grey_noise, norm_of, through_png

TRANSFORMS = [
    RandomView(),
    Resize(20),
    Resize((40, 13)),
    Crop((9, 12), random=True),
    JPEG((40, 90)),
    Compose(Resize(40), Crop(33), JPEG()),
]


@pytest.mark.parametrize("transform", TRANSFORMS, ids=repr)
@pytest.mark.parametrize("channels", [1, 3])
def test_the_pillow_and_torch_forms_agree(cat, transform, channels):
    torch = pytest.importorskip("torch")
    from misread.whitebox import views

    pixels, rng = Image(cat.pixels[:27, :, :channels]).pixels, np.random.default_rng(0)
    for _ in range(5):
        view, tensor = transform.draw(rng, (27, 32)), torch.tensor(pixels).permute(2, 0, 1)[None].requires_grad_()
        shown = views.show(view, tensor)
        gaps = np.abs(shown[0].detach().permute(1, 2, 0).numpy() - show(view, pixels)) * 255
        # JPEG can magnify a difference of one level that comes before it.
        assert gaps.mean() < 1.5 if isinstance(transform, Compose) else gaps.max() < 1.01
        assert torch.autograd.grad(shown.sum(), tensor)[0].abs().sum() > 0


def test_warps_against_known_pictures():
    pixels = grey_noise((6, 6, 3))
    np.testing.assert_array_equal(show([Warp(1, 90, 0, 0, (6, 6))], pixels), np.rot90(pixels))
    np.testing.assert_array_equal(
        show([Warp(1, 0, 2, 0, (6, 6))], pixels), np.pad(pixels[:, :4], [(0, 0), (2, 0), (0, 0)])
    )
    np.testing.assert_array_equal(Crop((2, 4))(pixels).pixels, pixels[2:4, 1:5])


def test_a_random_view_covers_its_ranges():
    rng = np.random.default_rng(0)
    drawn = np.array(
        [[*warp[:4], *disturb[:2]] for warp, disturb in (RandomView().draw(rng, (100, 200)) for _ in range(3000))]
    )
    assert drawn.min(0) == pytest.approx([0.9, -22.5, -20, -10, 0, -0.05], rel=0.01, abs=0.001)
    assert drawn.max(0) == pytest.approx([1.4, 22.5, 20, 10, 0.1, 0.05], rel=0.01)


@pytest.mark.parametrize("make", [lambda: RandomView(scale=(1.4, 0.9)), lambda: JPEG((90, 40))])
def test_a_reversed_range_is_an_error(make):
    with pytest.raises(SettingsError, match="reversed"):
        make()


WOBBLE = RandomView((0.95, 1.05), rotation=5, translation=0.02, noise=0.03, mean_shift=0.02)


def test_results_made_with_transforms_hold_and_every_view_is_counted():
    seen = []
    target = ArrayTarget(lambda batch: seen.append(len(batch)) or digits.logits(batch))

    def evaluate(**settings):
        seen.clear()
        bound = {"norm": "linf", "eps": 0.2, "max_queries": 800, "survival": WOBBLE, "survival_views": 50}
        report = Evaluation(target, digits.IMAGES[::4], digits.LABELS[::4], **bound, **settings).run_sync()
        assert report.queries == sum(seen)
        assert max(example.queries for example in report.examples) <= 800
        assert "fresh views" in str(report)
        found = [example for example in report.examples if example.status == "fooled"]
        assert len(found) >= 5
        return np.mean([example.views_held / example.views for example in found])

    assert evaluate() < 0.75 < 0.9 < evaluate(transforms=WOBBLE)


def test_a_candidate_that_trails_is_not_shown_every_view():
    model = Linear(grey_noise((64, 64, 3)), gap=100)
    result = model.attack(patch_search(norm="linf", eps=0.02), transforms=zoom(0.9, 1.1), max_trials=600).run_sync()
    assert model.seen == 600 < 2.2 * len(result.history["margin"])


def test_an_attack_over_views_resumes(tmp_path):
    model, settings = Linear(grey_noise()), {"transforms": [zoom(0.97, 1.03)], "journal": tmp_path / "run.sqlite"}
    whole = Linear(model.source).attack(nes_search(), max_trials=900, transforms=settings["transforms"]).run_sync()
    model.attack(nes_search(), max_trials=301, **settings).run_sync()
    resumed = model.attack(nes_search(), max_trials=900, **settings).run_sync(resume=True)
    assert (resumed.best_trial, resumed.queries, model.seen, whole.success) == (whole.best_trial, 900, 900, True)
    assert survival(ArrayTarget(model), whole.best_trial.candidate, zoom(0.97, 1.03), misclassified(0)).rate > 0.85


def test_the_plot_of_survival():
    zooms, turns = plot_survival(ArrayTarget(digits.logits), digits.IMAGES[0], [0, 6]).axes
    assert zooms.lines[0].get_ydata()[8] == turns.lines[0].get_ydata()[12] > 0.9 > turns.lines[1].get_ydata()[12]


@pytest.mark.parametrize(("norm", "eps"), [("linf", 4 / 255), ("l2", 8.0)])
@pytest.mark.parametrize("search", [patch_search, nes_search])
def test_a_large_photo_is_searched_at_the_models_size(norm, eps, search):
    small = Linear(grey_noise((8, 12, 3)), gap=1)
    photo, mask = small.source.repeat(41, 0).repeat(41, 1), np.tri(328, 492, 300, dtype=bool)

    def server(batch):
        resized = [Image(image).to_pil().resize((12, 8), PIL.Image.Resampling.BOX) for image in batch]
        return small(np.array(resized) / 255)

    settings = {"source": photo, "norm": norm, "eps": eps, "mask": mask, "search_size": 8, "max_trials": 600}
    found = through_png(small.attack(search(), ArrayTarget(server), **settings).run_sync().best_trial.candidate)
    assert server(found[None]).argmax() == 1
    assert norm_of(found - photo, norm) <= eps * 1.00001
    assert (found[~mask] == photo[~mask]).all()


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.3), ("l2", 1.8)])
@pytest.mark.parametrize("targeted", [False, True])
def test_eot(norm, eps, targeted):
    torch = pytest.importorskip("torch")
    from misread import whitebox
    from misread.airt.target import TorchTarget
    from misread.scorers import label_is
    from tests.support import sorter

    (x, y), mask = sorter.split()[1], torch.arange(8) > 0
    x, y, model = (x[:2].view(-1, 1, 8, 8) * 255).round() / 255, y[:2], sorter.convolutional()
    found = whitebox.eot(
        model, x, y, eps, WOBBLE, norm, target=(y + 2) % 10 if targeted else None, mask=mask, steps=200
    )
    assert torch.equal(found[..., 0], x[..., 0])
    for image, source, label in zip(found, x, y.tolist(), strict=True):
        assert norm_of(through_png(Image(image)) - Image(source).pixels, norm) <= eps
        goal = label_is((label + 2) % 10) if targeted else misclassified(label)
        assert survival(TorchTarget(model), image, WOBBLE, goal).rate >= 0.95
