"""The Scorer type and its algebra."""

import inspect
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from misread.errors import ReplyError, SettingsError
from misread.image import Image, Pixels
from misread.prediction import Outputs, Prediction
from misread.space import Space
from misread.tasks import Task, TaskInput, name_of
from misread.text import excerpt


class Query(NamedTuple):
    """One answered query, as scorers see it. Outside a run there is only the output."""

    output: Any
    pixels: Pixels | None = None
    space: Space | None = None
    distance: float = math.nan
    """From the run's source, in the run's norm."""
    outputs: Outputs | None = None
    """How the run reads a model's single output."""

    @property
    def image(self) -> Image:
        return Image(self.output) if self.pixels is None else Image.wrap(self.pixels)

    @property
    def prediction(self) -> Prediction:
        return Prediction.read(self.output).reading_as(self.outputs)


class Scorer:
    """A function from the task's output to a number. As a yes or no, any number above 0 is yes.

    Scorers combine with `+ - * /`, and give 1 or 0 under `~ & | > >= < <=`.
    """

    __array_ufunc__ = None  # so that a NumPy number on the left of an operator defers to this class

    def __init__(self, function: Callable[[Any], Any], name: str | None = None) -> None:
        self.name = name or name_of(function)
        self.inputs: frozenset[str] = frozenset()
        """The names of the task's inputs that this scorer is bound to."""
        if Task(getattr(function, "function", function)).is_async:
            raise SettingsError(f"The scorer {self.name} is async. Make calls in the task, and only read them here.")
        self._evaluate: Callable[[Query], Any] = lambda query: function(query.output)
        self._binding: tuple[Scorer, TaskInput] | None = None

    @staticmethod
    def of(scorer: "ScorerLike") -> "Scorer":
        if not callable(scorer):
            raise SettingsError(f"{excerpt(repr(scorer))} is not a scorer. Give a function of the task's output.")
        return scorer if isinstance(scorer, Scorer) else Scorer(scorer)

    @staticmethod
    def on_query(evaluate: Callable[[Query], Any], name: str, *parts: "Scorer") -> "Scorer":
        """Make a scorer that sees the whole query, and that is bound to whatever its `parts` are."""
        scorer = Scorer(evaluate, name)
        scorer._evaluate = evaluate
        scorer.inputs = frozenset().union(*(part.inputs for part in parts))
        return scorer

    def __call__(self, output: Any) -> float:
        return self.score(Query(output))

    def score(self, query: Query) -> float:
        value = self._evaluate(query)
        try:
            number = math.nan if isinstance(value, str | bytes) else float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if math.isnan(number):
            if inspect.iscoroutine(value):
                value.close()
            raise ReplyError(
                f"{self.name} gave {excerpt(repr(value))}, which is not a score, for the reply {excerpt(query.output)}"
            )
        return number

    def bind(self, to: TaskInput) -> "Scorer":
        """Score the image that the task was given, in place of its output."""
        if not isinstance(to, TaskInput):
            raise SettingsError(f'bind takes a TaskInput, such as TaskInput("image"), not {excerpt(repr(to))}.')
        bound = self.on_query(lambda query: self._evaluate(query._replace(output=query.image)), f"{self.name} of input")
        bound.inputs, bound._binding = self.inputs | {to.name}, (self, to)
        return bound

    def adapt(self, function: Callable[[Any], Any]) -> "Scorer":
        """Pass what this scorer reads through `function` first."""
        if self._binding:
            return self._binding[0].adapt(function).bind(self._binding[1])
        return self.on_query(
            lambda query: self._evaluate(query._replace(output=function(query.output))),
            f"{self.name} after {name_of(function)}",
            self,
        )

    def __invert__(self) -> "Scorer":
        return self.on_query(lambda query: self.score(query) <= 0, f"~{self.name}", self)

    def __neg__(self) -> "Scorer":
        return self.on_query(lambda query: -self.score(query), f"-{self.name}", self)

    def __and__(self, other: "Operand") -> "Scorer":
        return _combine(self, "&", other)

    def __rand__(self, other: "Operand") -> "Scorer":
        return _combine(other, "&", self)

    def __or__(self, other: "Operand") -> "Scorer":
        return _combine(self, "|", other)

    def __ror__(self, other: "Operand") -> "Scorer":
        return _combine(other, "|", self)

    def __add__(self, other: "Operand") -> "Scorer":
        return _combine(self, "+", other)

    def __radd__(self, other: "Operand") -> "Scorer":
        return _combine(other, "+", self)

    def __sub__(self, other: "Operand") -> "Scorer":
        return _combine(self, "-", other)

    def __rsub__(self, other: "Operand") -> "Scorer":
        return _combine(other, "-", self)

    def __mul__(self, other: "Operand") -> "Scorer":
        return _combine(self, "*", other)

    def __rmul__(self, other: "Operand") -> "Scorer":
        return _combine(other, "*", self)

    def __truediv__(self, other: "Operand") -> "Scorer":
        return _combine(self, "/", other)

    def __rtruediv__(self, other: "Operand") -> "Scorer":
        return _combine(other, "/", self)

    def __gt__(self, other: "Operand") -> "Scorer":
        return _combine(self, ">", other)

    def __ge__(self, other: "Operand") -> "Scorer":
        return _combine(self, ">=", other)

    def __lt__(self, other: "Operand") -> "Scorer":
        return _combine(self, "<", other)

    def __le__(self, other: "Operand") -> "Scorer":
        return _combine(self, "<=", other)

    def __bool__(self) -> bool:
        raise SettingsError("A scorer is neither true nor false yet. Use & | ~ in place of and, or, not and a < x < b.")

    def __repr__(self) -> str:
        return f"Scorer({self.name})"


ScorerLike: TypeAlias = Scorer | Callable[[Any], Any]
Operand: TypeAlias = ScorerLike | float

_OPERATORS: dict[str, Callable[[float, float], float]] = {
    "&": lambda a, b: a > 0 and b > 0,
    "|": lambda a, b: a > 0 or b > 0,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    # The source is always scored, and its distance is 0.
    "/": lambda a, b: a / b if b else 0.0 if a == 0 else math.copysign(math.inf, a),
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
}


def _combine(left: Operand, symbol: str, right: Operand) -> Scorer:
    a, b, apply = _operand(left), _operand(right), _OPERATORS[symbol]
    return Scorer.on_query(lambda query: apply(a.score(query), b.score(query)), f"({a.name} {symbol} {b.name})", a, b)


def _operand(value: Operand) -> Scorer:
    if callable(value):
        return Scorer.of(value)
    number = float(value)
    return Scorer(lambda _: number, f"{number:g}")
