"""Models of timm and Hugging Face: fetching one, and reading what it says of its input and its classes."""

import importlib
from typing import Any

import numpy as np
import PIL.Image
from torch import nn

from misread.airt.target.model_input import ModelInput
from misread.airt.target.processor_config import from_processor
from misread.errors import SettingsError, needs_extra
from misread.image import from_levels
from misread.text import excerpt


def download(name: str) -> tuple[nn.Module, Any]:
    hub, _, path = name.partition(":")
    if hub not in ("timm", "hf"):
        raise SettingsError(f"{excerpt(repr(name))} is neither timm:NAME nor hf:NAME.")
    with needs_extra("hub"):
        library: Any = importlib.import_module("timm" if hub == "timm" else "transformers")
    try:
        if hub == "timm":
            return library.create_model(path, pretrained=True).eval(), None
        model, loading = library.AutoModelForImageClassification.from_pretrained(path, output_loading_info=True)
        processor = library.AutoImageProcessor.from_pretrained(path)
    except (OSError, RuntimeError, ValueError) as error:
        raise SettingsError(f"Cannot load {excerpt(name)}: {excerpt(str(error))}") from error
    if any(key.startswith("classifier") for key in loading["missing_keys"]):
        raise SettingsError(f"{excerpt(name)} has no trained classifier head, so its answers would be random.")
    return model.eval(), processor


def stated_by(model: Any, processor: Any, normalised_by_user: bool) -> tuple[ModelInput, list[str]]:
    """Return what a model says of its input, and of its classes."""
    if is_timm(model):
        return _from_timm(model)
    names = getattr(getattr(model, "config", None), "id2label", None) or {}
    classes = [names[index] for index in sorted(names)]
    if processor is None:
        if classes and not normalised_by_user:
            raise SettingsError("A Hugging Face model needs its processor=, or else mean= and std=.")
        return ModelInput(), classes
    stated = from_processor(processor.to_dict())
    colour = np.full((64, 64, 3), (200, 120, 40), np.uint8)
    theirs = processor(PIL.Image.fromarray(colour), return_tensors="pt")["pixel_values"][0].mean((1, 2))
    if not normalised_by_user and not np.allclose(
        theirs, (from_levels(colour[0, 0]) - stated.mean) / stated.std, atol=1e-3
    ):
        raise SettingsError(
            f"{type(processor).__name__} does more than resize and normalise. Wrap it in an ArrayTarget."
        )
    return stated, classes


def is_timm(model: Any) -> bool:
    return isinstance(getattr(model, "pretrained_cfg", None), dict)


def _from_timm(model: Any) -> tuple[ModelInput, list[str]]:
    import timm.data

    config = timm.data.resolve_model_data_config(model)
    channels, height, width = config["input_size"]
    convolution = next((part for part in model.modules() if isinstance(part, nn.Conv2d)), None)
    channels = convolution.in_channels if convolution and convolution.in_channels in (1, 3) else channels
    mean, std = (tuple(config[key]) if channels == 3 else (float(np.mean(config[key])),) for key in ("mean", "std"))
    stated = ModelInput(
        size=(height, width),
        mean=mean,
        std=std,
        channels=channels,
        short_side=int(min(height, width) / config["crop_pct"]) if config["crop_mode"] == "center" else None,
        resample=PIL.Image.Resampling[config["interpolation"].upper()],
    )
    names = model.pretrained_cfg.get("label_names") or []
    if not names and (subset := timm.data.infer_imagenet_subset(model)):
        names = timm.data.ImageNetInfo(subset).label_descriptions(detailed=False)
    return stated, names if len(names) == model.num_classes else []
