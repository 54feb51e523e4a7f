"""What the config of a Hugging Face image processor says of a model's input."""

from collections.abc import Mapping
from typing import Any

import PIL.Image

from misread.airt.target.model_input import ModelInput, as_list


def from_processor(config: Mapping[str, Any]) -> ModelInput:
    size, crop = (_sides(config.get(key)) for key in ("size", "crop_size"))
    resized = (size or crop) if config.get("do_resize", True) else {}
    short_side = resized.get("shortest_edge") or (config.get("crop_pct") and resized.get("height"))
    if config.get("do_center_crop") and crop:
        final, short_side = crop, short_side or resized.get("height")
    elif short_side:
        final = {"height": short_side, "width": short_side}
        if config.get("crop_pct"):  # ConvNeXt's processor, which ResNet's shares, stops cropping from 384 up
            short_side = int(short_side / config["crop_pct"]) if short_side < 384 else None
    else:
        final = resized
    scale = 255 * (config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1)
    normalises = config.get("do_normalize", True) and config.get("image_mean") is not None
    mean, std = (config["image_mean"], config["image_std"]) if normalises else (0.0, 1.0)
    return ModelInput(
        size=(final["height"], final["width"]) if "height" in final else None,
        mean=tuple(value / scale for value in as_list(mean)),
        std=tuple(value / scale for value in as_list(std)),
        channels=3 if len(as_list(mean)) == 3 else None,
        short_side=short_side,
        resample=int(config.get("resample", PIL.Image.Resampling.BILINEAR)),
    )


def _sides(size: Any) -> dict[str, int]:
    if isinstance(size, int):
        return {"height": size, "width": size}
    return {name: side for name, side in dict(size or {}).items() if side}
