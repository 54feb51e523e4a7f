import copy

import numpy as np
import pytest

from misread import MisreadError
from tests.support.digits import IMAGES, LABELS, logits
from tests.support.models import Linear, grey_noise


def sigmoid(lead):
    return 1 / (1 + np.exp(-lead.clip(-700, 700)))


def both(p):
    return np.stack([1 - p, p], 1)


FORMS = {
    "one logit": lambda lead: lead[:, None],
    "one probability": sigmoid,
    "two logits": lambda lead: np.stack([-lead, lead], 1),
    "three logits": lambda lead: np.stack([0 * lead, lead, 0 * lead - 9], 1),
    "probabilities": lambda lead: both(sigmoid(lead)),
    "saturated": lambda lead: both(sigmoid(1e5 * lead).astype(np.float32)),
    "rounded": lambda lead: both(sigmoid(4 * lead)).round(2),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_output(evaluate, form):
    model = Linear(grey_noise(), gap=6)
    (example,) = evaluate(lambda batch: FORMS[form](model(batch)[:, 1]), [model.source], [0]).examples
    assert model.lead(example.adversarial.pixels) > 0
    assert example.distance < 1.3 * model.optimum("l2")


@pytest.mark.parametrize("gradients", [{}, {"gradients": True}], ids=["scores", "gradients"])
@pytest.mark.parametrize("mode", ["enable_grad", "no_grad", "inference_mode"])
def test_a_torch_model_in_train_mode_is_attacked_in_eval_and_left_alone(evaluate, gradients, mode):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    nn = torch.nn
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Flatten(), nn.Linear(144, 3))
    before = copy.deepcopy(model)
    with getattr(torch, mode)():
        report = evaluate(model, IMAGES[:3], max_queries=100, **gradients)
    assert all(part.training for part in model.modules())
    assert all(parameter.grad is None for parameter in model.parameters())
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    for example in report.examples:
        answer = before.eval()(torch.tensor(example.adversarial.pixels).view(1, 1, 8, 8)).argmax()
        assert answer == int(example.fooled_as) != int(example.label)


def test_one_lucky_answer_is_no_success(evaluate):
    rng = np.random.default_rng(0)
    report = evaluate(lambda batch: (rng.random(len(batch)) < 0.1).astype(int), IMAGES[:6], [0] * 6, max_queries=200)
    assert report.tally.statuses["fooled"] == 0
    held, asked = (sum(getattr(example, name) for example in report.examples) for name in ("repeats_held", "repeats"))
    assert "The model is random" in str(report)
    assert f"fooled it {held} of {asked} times" in str(report)
    assert held < asked / 3


@pytest.mark.parametrize("after", [0, 5])
@pytest.mark.parametrize(
    ("reply", "shown"),
    [
        (np.array([[np.nan, 1.0]]), "nan"),
        ([None], "None"),
        (None, "None"),
        (["<html>Sign in</html>"], "<html>Sign in"),
        (np.array([[0.25, 0.75]] * 3), "3 answers.*0.75"),
    ],
    ids=["nan", "a none", "none", "html", "batch"],
)
def test_what_is_no_answer_is_an_error(evaluate, reply, shown, after):
    model = Linear(grey_noise())
    with pytest.raises(MisreadError, match=shown):
        evaluate(lambda batch: model(batch) if model.seen < after else reply, [model.source])


def test_a_model_that_writes_into_its_input(evaluate):
    def careless(batch):
        scores = logits(batch)
        batch[:] = 0
        return scores

    expected, found = (evaluate(model, IMAGES[:3], LABELS[:3], max_queries=100) for model in (logits, careless))
    assert found.examples == expected.examples
    assert found.examples[0].adversarial == expected.examples[0].adversarial is not None
