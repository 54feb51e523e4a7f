"""A target that is a function of a batch of arrays, and the base of the local models."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from misread.airt.target.model_input import ModelInput
from misread.classes import Classes
from misread.errors import ReplyError, SettingsError
from misread.image import Pixels
from misread.optimization import Target
from misread.prediction import Outputs, Prediction
from misread.settings import Count, checked
from misread.tasks import name_of
from misread.text import excerpt


class ArrayTarget(Target):
    """Calls `fn` with float32 (n, H, W, C) from 0 to 1. It returns (n, K) scores or (n,) labels.

    `size`, `mean`, `std` and `layout` prepare the batch first. The attack stays in the user's pixels.
    """

    @checked
    def __init__(
        self,
        fn: Callable[[Any], Any],
        *,
        classes: Iterable[str] | None = None,
        outputs: Outputs | None = None,
        batch_size: Count = 64,
        name: str | None = None,
        **preparation: Any,
    ) -> None:
        if not callable(fn):
            raise SettingsError(f"ArrayTarget takes a function of a batch of images, not {excerpt(repr(fn))}.")
        super().__init__(name or name_of(fn))
        self.fn, self.outputs, self.batch_size = fn, outputs, batch_size
        self.classes = None if classes is None else Classes(classes)
        self.input = ModelInput().given(**preparation)
        self._floats_are_labels = outputs is None

    @property
    def settings(self) -> dict[str, Any]:
        return {**super().settings, **self.input.settings, "outputs": self.outputs}

    async def ask(self, images: Sequence[Pixels]) -> Sequence[Any]:
        replies = self.fn(self.input.tensor(images))
        if inspect.isawaitable(replies):
            replies = await replies
        return [Prediction.read(row, self.classes, self.outputs) for row in self._rows(replies, len(images))]

    def _rows(self, replies: Any, count: int) -> Sequence[Any]:
        if hasattr(replies, "detach"):
            replies = replies.detach().cpu()
            replies = replies.double() if replies.is_floating_point() else replies
        if hasattr(replies, "__array__"):
            replies = np.asarray(replies).copy()  # a copy, because the model may reuse its buffer
            replies = replies[None] if self.input.batch == 0 and replies.shape[:1] != (1,) else replies
        if not isinstance(replies, list | tuple | np.ndarray) or not np.iterable(replies):
            raise ReplyError(f"{self.name} must return one answer for each image, but returned {excerpt(replies)}")
        if self.input.batch and len(replies) == self.input.batch:
            replies = replies[:count]
        if isinstance(replies, np.ndarray) and replies.ndim == 1 and replies.dtype.kind == "f":
            # Whole numbers are labels, until a fraction shows that this is a model with a single output.
            self._floats_are_labels &= bool(
                np.all(np.isfinite(replies) & (replies >= 0) & (replies == replies.round()))
            )
            replies = replies.astype(int) if self._floats_are_labels else replies
        return list(replies)
