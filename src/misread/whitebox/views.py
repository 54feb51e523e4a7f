"""The differentiable forms of the operations in `misread.operations`."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from misread.operations import Compress, Disturb, Operation, Rescale, Warp


def show(view: Sequence[Operation], image: Tensor) -> Tensor:
    """Return one image, (1, C, H, W), as this view shows it."""
    for operation in view:
        match operation:
            case Warp():
                image = _warp(operation, image)
            case Disturb() if operation.deviation:
                image = (image + _as_tensor(operation.offsets((*image.shape[2:], image.shape[1])), image)).clamp(0, 1)
            case Disturb():
                image = (image + operation.shift).clamp(0, 1)
            case Rescale():
                image = functional.interpolate(image, operation.shape, mode="bilinear", antialias=True)
            case Compress():
                image = _compress(operation, image)
    return image


def _warp(warp: Warp, image: Tensor) -> Tensor:
    (height, width), (rows, columns) = image.shape[2:], warp.shape
    # Torch's coordinates run from -1 to 1 over each picture.
    to_pixels = np.array([[columns / 2, 0, columns / 2], [0, rows / 2, rows / 2], [0, 0, 1]])
    theta = warp.matrix(height, width) @ to_pixels / [[width / 2], [height / 2]] - [[0, 0, 1], [0, 0, 1]]
    grid = functional.affine_grid(image.new_tensor(theta[None]), [1, 1, rows, columns], align_corners=False)
    inside = (grid[..., 0].abs() <= 1) & (grid[..., 1].abs() <= 1)
    return functional.grid_sample(image, grid, padding_mode="border", align_corners=False) * inside


def _compress(compress: Compress, image: Tensor) -> Tensor:
    """The values are real JPEG's. The gradient is that of what JPEG mostly keeps: detail in grey, but not in colour."""
    exact = _as_tensor(compress.apply(image[0].detach().permute(1, 2, 0).float().cpu().numpy()), image)
    grey = image.mean(1, keepdim=True)
    kept = (
        grey + functional.avg_pool2d(image - grey, 3, 1, 1, count_include_pad=False)
        if min(image.shape[2:]) > 2
        else image
    )
    return exact + kept - kept.detach()


def _as_tensor(pixels: np.ndarray, like: Tensor) -> Tensor:
    return torch.from_numpy(pixels).to(like).permute(2, 0, 1)[None]
