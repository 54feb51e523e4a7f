"""A target that is the user's own function of one image."""

import functools
import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import anyio
import anyio.to_thread

from misread.classes import Classes
from misread.errors import SettingsError
from misread.image import Image, Pixels
from misread.optimization import Manners, Target
from misread.optimization.target import Connection, Setback
from misread.prediction import Outputs, Prediction
from misread.settings import Count, Natural, Positive, checked
from misread.tasks import Task
from misread.text import excerpt


class CustomTarget(Target):
    """Calls `task` with an `Image`, and retries it when it raises a passing error of httpx or of the network.

    Above a concurrency of 1, a sync task runs in threads. With `classes` or `outputs`, replies become `Prediction`s.
    """

    @checked
    def __init__(
        self,
        task: Callable[..., Any],
        *,
        input_name: str | None = None,
        classes: Iterable[str] | None = None,
        outputs: Outputs | None = None,
        concurrency: Count = 1,
        rate_limit: Positive | None = None,
        retries: Natural = 6,
        max_wait: Positive = 600.0,
    ) -> None:
        if not callable(task):
            raise SettingsError(f"CustomTarget takes a function of an Image, not {excerpt(repr(task))}.")
        self.task = task if isinstance(task, Task) else Task(task)
        super().__init__(self.task.name, Manners(concurrency, rate_limit, retries, max_wait))
        self._parameter = _image_parameter(self.task, input_name)
        self.input_name = self._parameter.name
        self.classes, self.outputs = None if classes is None else Classes(classes), outputs

    @asynccontextmanager
    async def connect(self, concurrency: int) -> AsyncIterator[Connection]:
        in_threads = concurrency > 1 and not self.task.is_async
        yield _Caller(self, anyio.CapacityLimiter(concurrency) if in_threads else None)

    def call(self, image: Image) -> Any:
        by_name = self._parameter.kind in (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
        return self.task(**{self.input_name: image}) if by_name else self.task(image)

    def setback(self, error: Exception) -> Setback | None:
        from misread.airt.target import setbacks  # httpx is slow to import

        return setbacks.of_error(error)


@dataclass
class _Caller:
    target: CustomTarget
    threads: anyio.CapacityLimiter | None
    batch_size = 1

    async def ask(self, images: Sequence[Pixels]) -> Sequence[Any]:
        target = self.target
        call = functools.partial(target.call, Image.wrap(images[0]))
        if self.threads:
            output = await anyio.to_thread.run_sync(call, abandon_on_cancel=True, limiter=self.threads)
        else:
            output = call()
        if inspect.isawaitable(output):
            output = await output
        return [Prediction.read(output, target.classes, target.outputs) if target.classes or target.outputs else output]


def _image_parameter(task: Task[..., Any], name: str | None) -> inspect.Parameter:
    signature = inspect.signature(task.function)
    parameters = signature.parameters
    required = [
        p for p in parameters.values() if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    chosen = parameters.get(name) if name else next(iter(required or parameters.values()), None)
    if chosen is None or any(parameter is not chosen for parameter in required):
        raise SettingsError(
            f"The task {task.name}({', '.join(parameters)}) must take the image"
            f"{f' as {name!r}' if name else ''}, and need nothing else. Bind other arguments with functools.partial."
        )
    return chosen.replace(name="image") if chosen.kind is chosen.VAR_POSITIONAL else chosen
