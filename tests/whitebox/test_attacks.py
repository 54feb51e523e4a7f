import copy
import csv
import functools
import math

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from misread import Image, whitebox
from misread.errors import ImageError, ReplyError, SettingsError
from misread.scorers import image_distance
from tests.support import sorter
from tests.support.sorter import Then

ORDERS = {"l2": 2, "linf": math.inf, "l1": 1, "l0": 0}
ATTACKS = {
    "pgd": functools.partial(whitebox.pgd, eps=0.3),
    "worst_case": functools.partial(whitebox.worst_case, eps=0.3),
    "worst_case l2": functools.partial(whitebox.worst_case, eps=1.5, norm="l2"),
    **{f"min_norm {norm}": functools.partial(whitebox.min_norm, norm=norm) for norm in ORDERS},
    "carlini_wagner": functools.partial(whitebox.carlini_wagner, starts=1, steps=30),
}
each_attack = pytest.mark.parametrize("name", ATTACKS)


@pytest.fixture(scope="module")
def digits():
    """Twenty digits on the 8-bit grid, which the standard model gets right."""
    x, y = sorter.split()[1]
    x = (x * 255).round() / 255
    right = sorter.standard()(x).argmax(1) == y
    return x[right][:20], y[right][:20]


def lengths(change, norm):
    return change.double().flatten(1).norm(ORDERS[norm], dim=1)


def linear_problem(classes=5):
    """Return a model, grey images, their labels, and each image's exact distance to the boundary by norm."""
    torch.manual_seed(0)
    model, x = nn.Linear(64, classes), 0.45 + 0.1 * torch.rand(12, 64)
    model.bias.data = -model(torch.full((64,), 0.5)).detach() + model.bias.data
    logits = model(x).detach()
    y = logits.argmax(1)
    gaps, normals = logits.amax(1, keepdim=True) - logits, (model.weight - model.weight[y][:, None]).detach()
    duals = {"l2": 2, "linf": 1, "l1": math.inf}
    return model, x, y, {norm: (gaps / normals.norm(dual, dim=2)).nan_to_num(9).amin(1) for norm, dual in duals.items()}


@pytest.mark.parametrize(
    ("name", "norm"), [("min_norm l2", "l2"), ("min_norm linf", "linf"), ("min_norm l1", "l1"), ("cw", "l2")]
)
def test_within_one_percent_of_a_linear_models_optimum(name, norm):
    model, x, y, optimum = linear_problem(2 if name == "cw" else 5)
    found = ATTACKS.get(name, whitebox.carlini_wagner)(model, x, y)
    assert (model(found).argmax(1) != y).all()
    ratio = lengths(found - x, norm) / optimum[norm]
    assert 0.9999 <= ratio.min() <= ratio.max() <= 1.01


def test_l0_on_a_linear_model_is_exact():
    model, x, y, _ = linear_problem(2)
    model.bias.data[0] += 1
    normal, gap = (model.weight[1] - model.weight[0]).detach(), (model(x)[:, 0] - model(x)[:, 1]).detach()
    gains = (normal * ((normal > 0).float() - x)).sort(1, descending=True).values
    fewest = (gains.cumsum(1) <= gap[:, None]).sum(1) + 1
    assert lengths(whitebox.min_norm(model, x, torch.zeros_like(y), "l0") - x, "l0").tolist() == fewest.tolist()


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_worst_case_breaks_exactly_what_can_be_broken_in_a_linear_model(norm):
    model, x, y, optimum = linear_problem()
    eps = float(optimum[norm].sort().values[5:7].mean())
    assert ((model(whitebox.worst_case(model, x, y, eps, norm)).argmax(1) != y) == (optimum[norm] < eps)).all()


def test_the_cases_that_verifiers_proved(data):
    pytest.importorskip("onnx")
    folder, network, broken = (
        data / "verified-mnist",
        functools.cache(sorter.verified_network),
        {"breakable": [], "robust": []},
    )
    for case in csv.DictReader((folder / "cases.csv").read_text().splitlines()):
        if case["verdict"] in broken:
            model, y = network(folder / case["network"]), torch.tensor([int(case["label"])])
            x = torch.tensor(Image(folder / case["image"]).to_numpy()).view(1, 784, 1)
            found = whitebox.worst_case(model, x, y, float(case["eps"]), quantize=False)
            broken[case["verdict"]].append(bool(model(found).argmax() != y))
    assert broken == {"breakable": [True] * 22, "robust": [False] * 49}


@each_attack
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16], ids=str)
def test_results_fool_in_bounds_and_survive_eight_bits(name, dtype, digits):
    model, x, y = (
        copy.deepcopy(sorter.standard()).to(dtype),
        digits[0].double().mul(255).round().div(255).to(dtype),
        digits[1],
    )
    found = ATTACKS[name](model, x, y)
    assert (found.shape, found.dtype, found.requires_grad) == (x.shape, dtype, False)
    assert 0 <= found.min() <= found.max() <= 1
    assert (model(found).argmax(1) != y).all()
    if eps := ATTACKS[name].keywords.get("eps"):
        assert lengths(found.double() - x.double(), ATTACKS[name].keywords.get("norm", "linf")).max() <= eps + 1e-6
    assert name == "pgd" or torch.equal(found, found.double().mul(255).round().div(255).to(dtype))


def test_half_precision_keeps_tiny_gradients(digits):
    model, (x, y) = sorter.standard(), digits
    exact = whitebox.fgsm(model, x, y, 0.1)
    half = whitebox.fgsm(copy.deepcopy(model).half(), x.half(), y, 0.1)
    assert ((half - exact).abs() < 0.01).float().mean() > 0.95


@pytest.mark.parametrize("name", ["worst_case", "min_norm l2", "carlini_wagner"])
def test_bfloat16_results_hold_in_the_models_own_precision(name, digits):
    assert (sorter.standard()(ATTACKS[name](sorter.standard(), *digits, bfloat16=True)).argmax(1) != digits[1]).all()


@each_attack
def test_targets_and_masks(name, digits):
    (x, y), mask = digits, torch.arange(64) >= 8
    stronger = {"eps": 2.5 if "l2" in name else 0.6} if "eps" in ATTACKS[name].keywords else {}
    found = ATTACKS[name](sorter.standard(), x, y, target=(y + 1) % 10, mask=mask, **stronger)
    assert (sorter.standard()(found).argmax(1) == (y + 1) % 10).float().mean() >= 0.9
    assert torch.equal(found[:, :8], x[:, :8])


@each_attack
def test_a_model_in_train_mode_under_inference_mode_is_left_as_it_was(name):
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Dropout(), nn.Flatten(), nn.Linear(48, 3)
    )
    state = copy.deepcopy(model.state_dict())
    with torch.inference_mode():
        x = torch.rand(4, 3, 5, 6)
        y = copy.deepcopy(model).eval()(x).argmax(1)
        found = ATTACKS[name](model, x, y)
    assert all(part.training for part in model.modules())
    assert all(torch.equal(value, state[key]) for key, value in model.state_dict().items())
    assert all(parameter.grad is None for parameter in model.parameters())
    assert (model.eval()(found.clone()).argmax(1) != y).all()


@pytest.mark.parametrize("name", ["worst_case", "min_norm l2"])
@pytest.mark.parametrize(
    "wrapping",
    [
        {"after": lambda scores: scores.softmax(1)},
        {"after": lambda scores: (1000 * scores).softmax(1)},
        {"after": lambda scores: scores.softmax(1).round(decimals=2)},
        {"after": lambda scores: scores.detach()},
        {"before": lambda x: (x * 16).round() / 16},
        {"before": lambda x: x.mul_(1)},
    ],
    ids=["probabilities", "saturated", "rounded", "detached", "stepped", "writing"],
)
def test_models_that_hide_their_gradients_fall_all_the_same(name, wrapping, digits):
    model, (x, y) = Then(sorter.standard(), **wrapping), (part[:5] for part in digits)
    assert (model(ATTACKS[name](model, x, y)).argmax(1) != y).all()


@each_attack
@pytest.mark.parametrize("squash", [torch.sigmoid, torch.clone], ids=["probability", "logit"])
def test_a_single_output(name, squash):
    two, x, y, _ = linear_problem(2)
    found = ATTACKS[name](Then(two, lambda scores: squash(scores[:, 1] - scores[:, 0])), x, y)
    assert (two(found).argmax(1) != y).all()


@each_attack
def test_a_constant_model_and_wrong_images_give_no_nan(name, digits):
    x, y = (part[:2] for part in digits)
    assert (
        ATTACKS[name](Then(sorter.standard(), lambda s: 0 * s + torch.arange(10)), x, torch.full((2,), 9))
        .isfinite()
        .all()
    )
    assert name == "pgd" or torch.equal(ATTACKS[name](sorter.standard(), x, (y + 5) % 10), x)


def test_a_data_loader_stands_in_for_tensors(digits):
    model, loader = sorter.standard(), DataLoader(TensorDataset(*digits), 7)
    torch.testing.assert_close(whitebox.pgd(model, loader, eps=0.1, progress=True), whitebox.pgd(model, *digits, 0.1))
    assert whitebox.eps_sweep(model, loader, None, [0, 0.5], whitebox.pgd) == [1, 0]
    x = digits[0].clone().requires_grad_()
    expected = torch.autograd.grad(nn.functional.cross_entropy(model(x), digits[1]), x)[0]
    torch.testing.assert_close(whitebox.input_gradient(model, loader), expected)


def test_kappa_is_a_margin(digits):
    x, y = digits
    logits = sorter.standard()(whitebox.carlini_wagner(sorter.standard(), x, y, kappa=5, starts=1))
    margins = torch.stack([whitebox.margin_loss(row[None], label) for row, label in zip(logits, y, strict=True)])
    assert 5 <= margins.min() <= margins.max() < 5.5


def test_each_distance_wins_by_its_own_measure(digits):
    x, y = digits[0][:6].view(-1, 1, 8, 8), digits[1][:6]

    def measures(distance):
        found = whitebox.carlini_wagner(sorter.convolutional(), x, y, distance=distance, starts=1)
        assert (sorter.convolutional()(found).argmax(1) != y).all()
        return [sum(image_distance(a, metric)(b) for a, b in zip(x, found, strict=True)) for metric in ("psnr", "ssim")]

    by_psnr, by_ssim = measures("psnr"), measures("ssim")
    assert by_psnr[0] > by_ssim[0]
    assert by_psnr[1] < by_ssim[1]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"eps": 8}, SettingsError, "8/255"),
        ({"eps": 0.001}, SettingsError, "below one level"),
        ({"eps": None}, SettingsError, "needs eps"),
        ({"x": torch.full((20, 64), -2.0)}, ImageError, "normalised"),
        ({"y": torch.zeros(3)}, SettingsError, "each of 20"),
        ({"y": torch.full((20,), 10)}, SettingsError, "10 classes"),
        ({"mask": torch.ones(5)}, SettingsError, "shape"),
        ({"mask": torch.zeros(64)}, SettingsError, "empty"),
        ({"model": lambda x: x[:, :10] * math.nan}, ReplyError, "nan"),
        ({"model": lambda x: None}, ReplyError, "None"),
        ({"stesp": 3}, TypeError, "stesp"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input(digits, change, error, message):
    with pytest.raises(error, match=message):
        whitebox.worst_case(**{"model": sorter.standard(), "x": digits[0], "y": digits[1], "eps": 0.1, **change})
