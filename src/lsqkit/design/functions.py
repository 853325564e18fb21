"""The functions of numbers that an expression may call, each as in R, with their derivatives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from lsqkit.design.arguments import Arguments
from lsqkit.design.syntax import Node
from lsqkit.numerics.extended import Extended, Floats


@dataclass(frozen=True)
class Function:
    """`partials` gives the derivative with respect to each input.

    `parameters` name the inputs after the first, and None allows any number. A function that `jumps`
    sees its inputs in their own type, as a comparison does.
    """

    value: Callable[..., Extended]
    partials: Callable[..., Sequence[Floats | float]]
    parameters: tuple[str, ...] | None = ()
    required: bool = False
    jumps: bool = False

    def inputs(self, call: Node) -> tuple[Node, ...]:
        if self.parameters is None:
            return Arguments.of(call, (), sum(child.kind != "keyword" for child in call.children)).inputs
        arguments = Arguments.of(call, self.parameters)
        if self.required and len(arguments.given) < len(self.parameters):
            raise call.error(f"{call.text}() needs {1 + len(self.parameters)} arguments")
        given = [arguments.given[name] for name in self.parameters if name in arguments.given]
        return (*arguments.inputs, *given)


def _differentiable(function: np.ufunc, derivative: Callable[[Floats], Any]) -> Function:
    return Function(lambda x: Extended.of(function(x.hi)), lambda x: [derivative(x)])


def _step(function: np.ufunc) -> Function:
    return Function(lambda x: Extended.of(function(x.hi)), lambda x: [0.0], jumps=True)


def _log(x: Extended, base: Extended | None = None) -> Extended:
    if base is None:
        return Extended.of(np.log(x.hi))
    # Dividing two logarithms would leave log(1000, 10) just under 3.
    exact = [np.log10(x.hi), np.log2(x.hi)]
    return Extended.of(np.select([base.hi == 10, base.hi == 2], exact, np.log(x.hi) / np.log(base.hi)))


def _log_partials(x: Floats, base: Floats | None = None) -> list[Floats]:
    if base is None:
        return [1 / x]
    return [1 / (x * np.log(base)), -np.log(x) / (base * np.log(base) ** 2)]


def _round(x: Extended, digits: Extended | None = None) -> Extended:
    """The nearer of the two candidates as float64 measures it, or the even one, which is R's rule."""
    scale = 1.0 if digits is None else 10.0 ** np.floor(digits.hi + 0.5)
    size = np.abs(x.hi)
    steps = np.floor(size * scale)
    below = steps / scale
    above = np.ceil(size * scale) / scale
    goes_down = (size - below < above - size) | ((size - below == above - size) & (steps % 2 == 0))
    rounded = np.copysign(np.where(goes_down, below, above), x.hi) + 0.0
    return Extended.of(np.where(size * scale < 2.0**52, rounded, x.hi))


def _ifelse(test: Extended, yes: Extended, no: Extended) -> Extended:
    chosen = test.hi != 0
    hi = np.where(np.isnan(test.hi), np.nan, np.where(chosen, yes.hi, no.hi))
    return Extended(hi, np.where(chosen, yes.low, no.low))


def _extreme(direction: float) -> Function:
    def of_two(first: Extended, second: Extended) -> Extended:
        # The low parts only break ties, since a difference from an infinite bound would be NaN.
        lead = np.where(first.hi == second.hi, first.low - second.low, first.hi - second.hi)
        return _ifelse(Extended.of(np.maximum(direction * lead, 0.0)), first, second)

    def partials(*inputs: Floats) -> list[Floats]:
        chosen = np.argmax(direction * np.array(inputs), axis=0)
        return [chosen == place for place in range(len(inputs))]

    return Function(lambda *inputs: reduce(of_two, inputs), partials, parameters=None)


FUNCTIONS = {
    "log": Function(_log, _log_partials, ("base",)),
    "log2": _differentiable(np.log2, lambda x: 1 / (x * np.log(2))),
    "log10": _differentiable(np.log10, lambda x: 1 / (x * np.log(10))),
    "log1p": _differentiable(np.log1p, lambda x: 1 / (1 + x)),
    "exp": _differentiable(np.exp, np.exp),
    "expm1": _differentiable(np.expm1, np.exp),
    "sqrt": Function(Extended.sqrt, lambda x: [0.5 / np.sqrt(x)]),
    "abs": Function(lambda x: x * np.sign(x.hi), lambda x: [np.sign(x)]),
    "sin": _differentiable(np.sin, np.cos),
    "cos": _differentiable(np.cos, lambda x: -np.sin(x)),
    "tan": _differentiable(np.tan, lambda x: np.cos(x) ** -2),
    "asin": _differentiable(np.arcsin, lambda x: (1 - x**2) ** -0.5),
    "acos": _differentiable(np.arccos, lambda x: -((1 - x**2) ** -0.5)),
    "atan": _differentiable(np.arctan, lambda x: 1 / (1 + x**2)),
    "sinh": _differentiable(np.sinh, np.cosh),
    "cosh": _differentiable(np.cosh, np.sinh),
    "tanh": _differentiable(np.tanh, lambda x: np.cosh(x) ** -2),
    "asinh": _differentiable(np.arcsinh, lambda x: 1 / np.hypot(1, x)),
    "acosh": _differentiable(np.arccosh, lambda x: (x**2 - 1) ** -0.5),
    "atanh": _differentiable(np.arctanh, lambda x: 1 / (1 - x**2)),
    "sign": _step(np.sign),
    "floor": _step(np.floor),
    "ceiling": _step(np.ceil),
    "trunc": _step(np.trunc),
    "round": Function(_round, lambda *inputs: [0.0] * len(inputs), ("digits",), jumps=True),
    "pmin": _extreme(-1.0),
    "pmax": _extreme(1.0),
    "ifelse": Function(_ifelse, lambda test, *_: [0.0, test != 0, test == 0], ("yes", "no"), required=True),
}
