import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from misread import whitebox
from misread.airt.target import TorchTarget
from misread.errors import SettingsError
from misread.evaluation import Evaluation, criteria
from tests.support import sorter
from tests.support.models import through_png
from tests.support.sorter import Then


@pytest.mark.parametrize(
    ("name", "expected", "signs"),
    [
        ("standard", [0.984, 0.402, 0.338, 0.316], []),
        ("patched", [0.984, 0.982, 0.982, 0.316], ["zero gradients", "the margin loss", "survival at a huge eps"]),
    ],
)
def test_the_known_figures(name, expected, signs):
    report = whitebox.robustness_report(getattr(sorter, name)(), *sorter.split()[1])
    assert [report.clean, report["fgsm"], report.pgd, report.robust] == pytest.approx(expected, abs=0.0045)
    assert report.sane == (not signs)
    assert all(seen.startswith(sign) for seen, sign in zip(report.signs, signs, strict=True))
    assert "upper bound" in str(report)


def test_hardening():
    report = whitebox.robustness_report(sorter.hardened(), *sorter.split()[1])
    assert (report.clean >= 0.988, report.fgsm >= 0.881, report.pgd >= 0.845, report.robust >= 0.843) == (True,) * 4
    assert (report.sane, report.signs) == (True, ())
    curve = report.plot().axes[0].lines[0].get_ydata()
    assert (curve[0], curve[100]) == pytest.approx((report.clean, report.robust))


@pytest.mark.parametrize(
    ("wrapping", "sign"),
    [
        ({"before": lambda x: (x * 16).round() / 16}, "black-box is ahead"),
        ({"before": lambda x: x + 0.02 * torch.randn_like(x)}, "random"),
    ],
)
def test_other_signs_of_hidden_gradients(wrapping, sign):
    x, y = (part[:10] for part in sorter.split()[1])
    assert any(
        seen.startswith(sign) for seen in whitebox.robustness_report(Then(sorter.standard(), **wrapping), x, y).signs
    )


def test_training_keeps_trained_statistics_and_validates_each_epoch():
    (x, y), epochs = sorter.split()[0], []
    model = sorter.fit(nn.Sequential(nn.BatchNorm1d(64), sorter.untrained()), x, y, epochs=3)
    statistics, before = model[0].running_mean.clone(), whitebox.accuracy(model, whitebox.pgd(model, x, y, 0.1), y)
    settings = {"warmup": 2, "validation": (x, y), "on_epoch": epochs.append, "optimizer": torch.optim.AdamW}
    assert whitebox.adversarial_train(model, DataLoader(TensorDataset(x, y), 64), epochs=4, **settings) is model
    assert [epoch.eps for epoch in epochs] == pytest.approx([0.05, 0.1, 0.1, 0.1])
    assert epochs[-1].attacked > before + 0.3
    assert torch.equal(model[0].running_mean, statistics)
    assert not model.training


@pytest.fixture(scope="module")
def subjects():
    x, y = sorter.split()[1]
    return x[:30].view(-1, 8, 8), y[:30]


def logits_of(example):
    return sorter.standard()(torch.tensor(through_png(example.adversarial)).view(1, 64))[0].detach().numpy()


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.1), ("l2", None), ("l1", 1.5), ("l0", 2)])
def test_an_evaluation_by_gradients_is_at_least_as_strong(subjects, norm, eps):
    white, black = (
        Evaluation(sorter.standard(), *subjects, norm=norm, eps=eps, gradients=gradients, max_queries=300).run_sync()
        for gradients in (True, False)
    )
    assert white.attacked_accuracy <= black.attacked_accuracy < white.clean_accuracy
    assert eps or white.tally.median_distance < black.tally.median_distance
    assert max(example.queries for example in white.examples) == 3
    for example, label in zip(white.examples, subjects[1], strict=True):
        assert example.status != "fooled" or logits_of(example).argmax() != label


@pytest.mark.parametrize(
    ("criterion", "is_met"),
    [
        (criteria.targeted(7), lambda logits, _: logits.argmax() == 7),
        (criteria.out_of_top(3), lambda logits, label: label not in np.argsort(-logits)[:3]),
        (criteria.out_of_group([[0, 2, 4, 6, 8], [1, 3]]), lambda logits, label: label % 2 or logits.argmax() % 2),
        (criteria.tags_changed(-3.0, change="dropped"), lambda logits, label: logits[label] < -3),
    ],
    ids=["target", "top k", "group", "tags"],
)
def test_gradients_obey_every_criterion_with_a_margin(subjects, criterion, is_met):
    report = Evaluation(sorter.standard(), *subjects, criterion=criterion, gradients=True).run_sync()
    assert report.attacked_accuracy == 0 < report.clean_accuracy
    for example, label in zip(report.examples, subjects[1].tolist(), strict=True):
        assert example.status != "fooled" or is_met(logits_of(example), label)


def test_gradients_through_a_resize_are_confirmed_on_the_real_pipeline(subjects):
    large = subjects[0][:8].repeat_interleave(3, 1).repeat_interleave(3, 2)
    report = Evaluation(TorchTarget(sorter.standard(), size=8), large, gradients=True).run_sync()
    assert (report.attacked_accuracy, report.model_is_random) == (0, False)
    with pytest.raises(SettingsError, match="torch module"):
        Evaluation("tests.support.digits:logits", large, gradients=True)


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_a_good_surrogate_saves_queries_and_a_useless_one_costs_few(norm):
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Flatten(), nn.Linear(3 * 48 * 48, 4)), 0.4 + 0.2 * torch.rand(4, 3, 48, 48)
    similar, useless = copy.deepcopy(model), nn.Sequential(nn.AdaptiveAvgPool2d(9), nn.Flatten(), nn.Linear(243, 7))
    similar[1].weight.data += 0.003 * torch.randn_like(model[1].weight)

    def distance(*surrogates):
        report = Evaluation(model, x, norm=norm, max_queries=300, quantize=False, surrogates=surrogates).run_sync()
        return np.exp(np.log(report.tally.distances).mean())

    plain = distance()
    assert distance(similar) < 0.5 * plain
    assert distance(useless, similar) < 0.7 * plain
    assert distance(useless) < 1.35 * plain
