import json
import pickle

import numpy as np
import PIL.Image
import pytest
import skimage.data
import sklearn.linear_model
import sklearn.svm

from misread import Image
from misread.airt import nes_search
from misread.airt.target import ArrayTarget, ONNXTarget, as_target, load_target
from misread.errors import SettingsError
from tests.support import digits
from tests.support.models import Linear, grey_noise, through_png


def linear_onnx(path, model, shape, order=(0, 1, 2), dtype="FLOAT"):
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    scale = 255 if dtype == "UINT8" else 1
    weights = np.stack([np.zeros(model.weights.size), model.weights.transpose(order).ravel() / scale], 1)
    constants = {"w": weights.astype("f"), "b": np.array([0, model.lead(0)], "f"), "rows": np.array([-1, len(weights)])}
    node, tensor = onnx.helper.make_node, onnx.helper.make_tensor_value_info
    nodes = [
        node("Cast", ["x"], ["f"], to=1),
        node("Reshape", ["f", "rows"], ["r"]),
        node("Gemm", ["r", "w", "b"], ["y"]),
    ]
    inputs, outputs = [tensor("x", getattr(onnx.TensorProto, dtype), shape)], [tensor("y", 1, [None, 2])]
    graph = onnx.helper.make_graph(
        nodes, "g", inputs, outputs, [onnx.numpy_helper.from_array(v, k) for k, v in constants.items()]
    )
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 13)], ir_version=8), path)
    return path


@pytest.mark.parametrize(
    ("channels", "shape", "order", "dtype"),
    [
        (3, ["n", 3, 6, 8], (2, 0, 1), "FLOAT"),
        (3, [1, 6, 8, 3], (0, 1, 2), "UINT8"),
        (3, [4, 3, "h", "w"], (2, 0, 1), "DOUBLE"),
        (3, [3, 6, 8], (2, 0, 1), "FLOAT"),
        (1, [1, 48, 1], (0, 1, 2), "FLOAT"),
        (1, ["n", 6, 8], (0, 1, 2), "FLOAT"),
    ],
    ids=str,
)
def test_onnx_layouts_are_read_from_the_input(tmp_path, channels, shape, order, dtype):
    model = Linear(grey_noise((6, 8, channels)))
    target = pickle.loads(pickle.dumps(load_target(linear_onnx(tmp_path / "m.onnx", model, shape, order, dtype))))
    best = model.attack(nes_search(), target, max_trials=300).run_sync().best_trial
    assert best.score == pytest.approx(model.lead(through_png(best.candidate)), abs=1e-4)
    assert best.success


def test_onnx_takes_the_config_beside_it(tmp_path):
    model = Linear(grey_noise((6, 8, 3)))
    (tmp_path / "config.json").write_text(json.dumps({"id2label": {"1": "dog", "0": "cat"}}))
    (tmp_path / "preprocessor_config.json").write_text(
        json.dumps({"image_mean": [0.1, 0.2, 0.3], "image_std": [2, 2, 2]})
    )
    prediction = ONNXTarget(linear_onnx(tmp_path / "m.onnx", model, ["n", 6, 8, 3])).predict(model.source)
    assert prediction["dog"] == pytest.approx(model.lead((model.source - [0.1, 0.2, 0.3]) / 2), abs=1e-4)


def test_size_mean_and_std_prepare_a_functions_batch(cat):
    seen = []
    ArrayTarget(lambda batch: seen.append(batch) or [0], size=(10, 12), mean=(0.1, 0.2, 0.3), std=0.5).predict(cat)
    resized = np.asarray(cat.to_pil().resize((12, 10), PIL.Image.Resampling.BILINEAR)) / 255
    np.testing.assert_allclose(seen[0][0], (resized - [0.1, 0.2, 0.3]) / 0.5, atol=1e-6)


@pytest.mark.parametrize("estimator", [sklearn.linear_model.LogisticRegression(), sklearn.svm.SVC()], ids=repr)
@pytest.mark.parametrize("classes", [2, 10])
def test_scikit_learn(estimator, classes):
    rows, names = digits.IMAGES.reshape(30, -1) / 255, np.array([f"d{label % classes}" for label in digits.LABELS])
    target = as_target(estimator.fit(rows, names))
    assert [target.predict(image).label for image in digits.IMAGES] == estimator.predict(rows).tolist()


def test_a_torch_model_in_train_mode_is_left_as_it_was():
    torch = pytest.importorskip("torch")
    nn = torch.nn
    module = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Dropout(), nn.Flatten().eval(), nn.Linear(72, 2))
    state, modes = pickle.dumps(module[1].running_mean.tolist()), [part.training for part in module.modules()]
    target = as_target(module)
    with torch.inference_mode():
        scores = target.predict(grey_noise()).scores
    assert (pickle.dumps(module[1].running_mean.tolist()), [part.training for part in module.modules()]) == (
        state,
        modes,
    )
    assert all(parameter.grad is None for parameter in module.parameters())
    np.testing.assert_allclose(
        scores, module.eval()(torch.tensor(grey_noise()).permute(2, 0, 1)[None])[0].detach(), atol=1e-6
    )


def test_timm_matches_its_own_pipeline_and_stays_differentiable():
    torch, timm = pytest.importorskip("torch"), pytest.importorskip("timm")
    target, photo = load_target("timm:mobilenetv3_small_100.lamb_in1k"), PIL.Image.fromarray(skimage.data.chelsea())
    model = target.classifier.model
    expected = model(timm.data.create_transform(**timm.data.resolve_model_data_config(model))(photo)[None])[0].detach()
    prediction = target.predict(photo)
    np.testing.assert_allclose(prediction.scores, expected, atol=1e-3)
    assert "cat" in prediction.label

    pixels = torch.tensor(Image(photo).to_numpy()).permute(2, 0, 1)[None].requires_grad_()
    logits = target.classifier(pixels)[0]
    logits.max().backward()
    np.testing.assert_allclose(logits.detach(), expected, atol=0.3)
    assert pixels.grad.abs().sum() > 0
    assert next(model.parameters()).grad is not None


@pytest.mark.parametrize(("family", "processor"), [("ResNet", "ConvNext"), ("ViT", "ViT")])
def test_hugging_face_matches_its_own_processor(tmp_path, family, processor):
    transformers = pytest.importorskip("transformers")
    from misread.airt.target import TorchTarget

    sizes = {"hidden_sizes": [8], "depths": [1]} if family == "ResNet" else {"hidden_size": 12, "num_hidden_layers": 1}
    config = getattr(transformers, f"{family}Config")(id2label={0: "a", 1: "b", 2: "c"}, **sizes)
    model = getattr(transformers, f"{family}ForImageClassification")(config).eval()
    processor = getattr(transformers, f"{processor}ImageProcessor")(
        **({"size": {"shortest_edge": 64}} if family == "ResNet" else {})
    )
    photo = PIL.Image.fromarray(skimage.data.chelsea())
    expected = model(**processor(photo, return_tensors="pt")).logits[0].detach()
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    for target in (TorchTarget(model, processor=processor), load_target(f"hf:{tmp_path}")):
        np.testing.assert_allclose(target.predict(photo).scores, expected, atol=2e-3)
        assert target.classes == ("a", "b", "c")
    with pytest.raises(SettingsError, match="processor"):
        TorchTarget(model)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("model.pt", {}, "not an http"),
        ("missing.onnx", {}, "no file"),
        ("no_such_module:f", {}, "Cannot import"),
        ("tests.support.digits:nothing", {}, "has no nothing"),
        ("tests.support.digits:logits", {"rate_limit": 1}, "no setting rate_limit"),
        ("tests.support.digits:logits", {"mean": 127.5}, "0 to 255"),
    ],
)
def test_bad_names(name, settings, message):
    with pytest.raises(SettingsError, match=message):
        load_target(name, **settings)
