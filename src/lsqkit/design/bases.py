"""Functions that learn something from the training rows and reuse it: centres, knots, recurrences."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import takewhile
from operator import mul
from typing import TypeAlias

import numpy as np

from lsqkit import limits
from lsqkit.design import splines
from lsqkit.design.arguments import Arguments, constant
from lsqkit.design.summaries import Extent, Learner, Quadrature
from lsqkit.design.syntax import Node
from lsqkit.errors import DataError
from lsqkit.linalg.extended import Extended, Floats

# What one input of a basis has learned, as it is saved.
State: TypeAlias = dict[str, list[float]]


@dataclass(frozen=True)
class BasisFunction:
    """`learn`, if any, runs once for each input. `suffixes` name the columns; "" is a lone column."""

    inputs: tuple[Node, ...]
    suffixes: Sequence[str]
    learn: Callable[[], Learner[State]] | None
    evaluate: Callable[[list[Extended], list[State]], list[Extended]]
    plain_powers: bool = False


def _numbered(count: int) -> list[str]:
    return [f"[{k + 1}]" for k in range(count)]


def _recurrence(call: Node, degree: int) -> Learner[State]:
    quadrature = yield partial(Quadrature.of, size=degree + 1)
    a, b = quadrature.recurrence()
    if len(b) < degree:
        raise DataError(f"{call.label()} needs at least {degree + 1} distinct values, but has {len(a)}.")
    count = float(round(quadrature.weights.sum()))
    return {"origin": [quadrature.origin], "count": [count], "a": a[: degree or 1].tolist(), "b": b.tolist()}


def _standardiser(call: Node) -> BasisFunction:
    def evaluate(inputs: list[Extended], states: list[State]) -> list[Extended]:
        state = states[0]
        centred = inputs[0] - state["origin"][0] - state["a"][0]
        if call.text == "center":
            return [centred]
        count = state["count"][0]
        return [centred / (state["b"][0] * math.sqrt(count / (count - 1)))]

    degree = int(call.text == "scale")
    return BasisFunction(Arguments.of(call, ()).inputs, [""], partial(_recurrence, call, degree), evaluate)


def _exponents(variables: int, degree: int) -> Iterator[tuple[int, ...]]:
    """Of total degree at most `degree`, the first variable's changing fastest, as in R."""
    powers = [0] * variables
    while degree:
        carry = 0 if sum(powers) < degree else next(k for k, power in enumerate(powers) if power) + 1
        if carry == variables:
            return
        powers[: carry + 1] = [0] * carry + [powers[carry] + 1]
        yield tuple(powers)


def _poly(call: Node) -> BasisFunction:
    inputs = len(
        list(takewhile(lambda child: child.kind != "keyword" and constant(child) is None, call.children))
    )
    arguments = Arguments.of(call, ("degree", "raw"), inputs)
    degree = arguments.whole("degree", 1, limits.DEGREE, least=0)
    raw = arguments.flag("raw")
    if math.comb(inputs + degree, degree) > limits.COLUMNS:
        raise call.past_limit(f"This has more than the limit of {limits.COLUMNS:,} columns")
    exponents = list(_exponents(inputs, degree))

    def powers(x: Extended, state: State | None) -> list[Extended]:
        if state is None:
            return [x**power for power in range(degree + 1)]
        x, a, b = x - state["origin"][0], state["a"], state["b"]
        columns = [Extended(np.full(len(x), state["count"][0] ** -0.5))]
        for k in range(degree):
            following = (x - a[k]) * columns[k]
            columns.append((following - columns[k - 1] * b[k - 1] if k else following) / b[k])
        return columns

    def evaluate(values: list[Extended], states: list[State]) -> list[Extended]:
        ladders = [powers(x, states[k] if learn else None) for k, x in enumerate(values)]
        return [reduce(mul, (ladders[k][power] for k, power in enumerate(row) if power)) for row in exponents]

    suffixes = [f"[{'.'.join(map(str, row))}]" for row in exponents]
    learn = None if raw or not degree else partial(_recurrence, call, degree)
    return BasisFunction(arguments.inputs, suffixes, learn, evaluate, plain_powers=raw and inputs == 1)


def _in_float64(
    arguments: Arguments,
    suffixes: Sequence[str],
    learn: Callable[[], Learner[State]],
    matrix: Callable[[Floats, State], Floats],
) -> BasisFunction:
    if len(suffixes) > limits.BASIS_COLUMNS:
        message = f"This has more than the limit of {limits.BASIS_COLUMNS:,} columns for one basis"
        raise arguments.call.past_limit(message)

    def evaluate(inputs: list[Extended], states: list[State]) -> list[Extended]:
        return [Extended(column) for column in matrix(inputs[0].hi, states[0]).T]

    return BasisFunction(arguments.inputs, suffixes, learn, evaluate)


def _spline(call: Node) -> BasisFunction:
    natural = call.text == "ns"
    arguments = Arguments.of(
        call, ("df", "knots", *([] if natural else ["degree"]), "intercept", "boundary_knots")
    )
    arguments.one_of("df", "knots")
    degree = arguments.whole("degree", 3, limits.DEGREE)
    intercept = arguments.flag("intercept")
    knots = arguments.numbers("knots")
    boundary = arguments.numbers("boundary_knots")
    if boundary is not None and (len(boundary) != 2 or boundary[0] == boundary[1]):
        raise arguments.given["boundary_knots"].error("The boundary knots are two different numbers")
    fewest = (1 if natural else degree) + intercept
    df = arguments.whole("df", fewest + len(knots or ()), limits.BASIS_COLUMNS, fewest)
    learn = partial(splines.learn_knots, call.label(), df - fewest, knots, boundary)
    matrix = partial(splines.natural, intercept) if natural else partial(splines.b_splines, degree, intercept)
    return _in_float64(arguments, _numbered(df), learn, matrix)


def _extent(call: Node) -> Learner[Extent]:
    extent: Extent = yield Extent.of
    if extent.low == extent.high:
        raise DataError(f"{call.label()} needs at least 2 distinct values, but has 1.")
    return extent


def _rbf(call: Node) -> BasisFunction:
    arguments = Arguments.of(call, ("df", "width", "centers"))
    arguments.one_of("df", "centers")
    given = arguments.numbers("centers")
    width = arguments.positive("width")
    count = len(given) if given else arguments.whole("df", None, limits.BASIS_COLUMNS)

    def learn() -> Learner[State]:
        if given and width:
            return {"centers": given, "width": [width]}
        extent = yield from _extent(call)
        centres = given or np.linspace(extent.low, extent.high, count if count > 1 else 3).tolist()
        spacing = (centres[-1] - centres[0]) / max(len(centres) - 1, 1) or (extent.high - extent.low) / 2
        return {"centers": centres if len(centres) == count else centres[1:2], "width": [width or spacing]}

    def matrix(x: Floats, state: State) -> Floats:
        return np.asarray(np.exp(-0.5 * ((x[:, None] - state["centers"]) / state["width"][0]) ** 2))

    return _in_float64(arguments, _numbered(count), learn, matrix)


def _fourier(call: Node) -> BasisFunction:
    arguments = Arguments.of(call, ("k", "period"))
    harmonics = arguments.whole("k", None, limits.BASIS_COLUMNS // 2, least=0)
    period = arguments.positive("period")

    def learn() -> Learner[State]:
        if period:
            return {"period": [period]}
        extent = yield from _extent(call)
        return {"period": [extent.high - extent.low]}

    def matrix(x: Floats, state: State) -> Floats:
        from scipy.special import cosdg, sindg

        # In degrees, a wave that vanishes at every sample is exactly 0, and so is seen to be aliased.
        length = state["period"][0]
        angles = np.outer(np.fmod(x, length), np.arange(1, harmonics + 1)) * 360 / length
        waves = np.stack([sindg(angles), cosdg(angles)], axis=2).reshape(len(x), 2 * harmonics)
        return np.where(np.abs(waves) < 1e-14 * harmonics, 0.0, waves)

    suffixes = [f"[{wave}{k + 1}]" for k in range(harmonics) for wave in ("sin", "cos")]
    return _in_float64(arguments, suffixes, learn, matrix)


BASES: dict[str, Callable[[Node], BasisFunction]] = {
    "center": _standardiser,
    "scale": _standardiser,
    "poly": _poly,
    "bs": _spline,
    "ns": _spline,
    "rbf": _rbf,
    "fourier": _fourier,
}
