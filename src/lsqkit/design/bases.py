"""Functions that learn something from the training rows and reuse it: centres, knots, recurrences."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import count as numbers_from
from itertools import islice, takewhile
from operator import mul
from typing import Any

import numpy as np

from lsqkit import limits
from lsqkit.design.arguments import Arguments, constant
from lsqkit.design.smooths import Smooth
from lsqkit.design.summaries import Extent, Learner, Quadrature, State, quantiles
from lsqkit.design.syntax import Node
from lsqkit.errors import DataError
from lsqkit.numerics.extended import Extended, Floats


@dataclass(frozen=True)
class BasisFunction:
    """`learn`, if any, runs once for each input. `suffixes` name the columns; "" is a lone column.

    `slopes` gives the columns' derivatives with respect to the input whose place it is given.
    """

    inputs: tuple[Node, ...]
    suffixes: Sequence[str]
    learn: Callable[[], Learner[State]] | None
    evaluate: Callable[[list[Extended], list[State]], list[Extended]]
    slopes: Callable[[list[Extended], list[State], int], list[Extended]]
    plain_powers: bool = False


def _numbered(count: int) -> list[str]:
    return [f"[{k + 1}]" for k in range(count)]


def _recurrence(call: Node, degree: int) -> Learner[State]:
    """The three-term recurrence of the polynomials that are orthonormal over the rows."""
    quadrature = yield partial(Quadrature.of, size=degree + 1)
    a, b = quadrature.recurrence()
    if len(b) < degree:
        raise DataError(f"{call.label()} needs at least {degree + 1} distinct values, but has {len(a)}.")
    count = float(round(quadrature.weights.sum()))
    return {"origin": [quadrature.origin], "count": [count], "a": a[: degree or 1].tolist(), "b": b.tolist()}


def _standardiser(call: Node) -> BasisFunction:
    def scaled(x: Extended, state: State) -> Extended:
        if call.text == "center":
            return x
        count = state["count"][0]
        return x / (state["b"][0] * math.sqrt(count / (count - 1)))

    def evaluate(inputs: list[Extended], states: list[State]) -> list[Extended]:
        return [scaled(inputs[0] - states[0]["origin"][0] - states[0]["a"][0], states[0])]

    def slopes(inputs: list[Extended], states: list[State], place: int) -> list[Extended]:
        return [scaled(Extended(np.ones(len(inputs[0]))), states[0])]

    learn = partial(_recurrence, call, degree=int(call.text == "scale"))
    return BasisFunction(Arguments.of(call, ()).inputs, [""], learn, evaluate=evaluate, slopes=slopes)


def _exponents(variables: int, degree: int) -> Iterator[tuple[int, ...]]:
    """The powers in each product of at most `degree`, the first variable's changing fastest, as in R."""
    powers = [0] * variables
    while degree:
        carry = 0 if sum(powers) < degree else next(k for k, power in enumerate(powers) if power) + 1
        if carry == variables:
            return
        powers[: carry + 1] = [0] * carry + [powers[carry] + 1]
        yield tuple(powers)


def _polynomials(x: Extended, degree: int, state: State | None, slopes: bool) -> list[Extended]:
    """The polynomials of degree 0 and up, or their derivatives. With no recurrence, plain powers of x."""
    zero = Extended(np.zeros(len(x)))
    if state is None:
        powers = [x**power for power in range(degree + 1)]
        return [zero, *(power * (k + 1.0) for k, power in enumerate(powers[:-1]))] if slopes else powers
    x = x - state["origin"][0]
    a, b = state["a"], state["b"]
    values = [Extended(np.full(len(x), state["count"][0] ** -0.5))]
    derivatives = [zero]
    for k in range(degree):
        following = (x - a[k]) * values[k]
        values.append((following - values[k - 1] * b[k - 1] if k else following) / b[k])
        if slopes:
            following = (x - a[k]) * derivatives[k] + values[k]
            derivatives.append((following - derivatives[k - 1] * b[k - 1] if k else following) / b[k])
    return derivatives if slopes else values


def _count_inputs(call: Node) -> int:
    return len(
        list(takewhile(lambda child: child.kind != "keyword" and constant(child) is None, call.children))
    )


def _poly(call: Node) -> BasisFunction:
    inputs = _count_inputs(call)
    arguments = Arguments.of(call, ("degree", "raw"), inputs)
    degree = arguments.whole("degree", 1, limits.DEGREE, least=0)
    raw = arguments.flag("raw")
    if math.comb(inputs + degree, degree) > limits.COLUMNS:
        raise call.past_limit(f"This has more than the limit of {limits.COLUMNS:,} columns")
    exponents = list(_exponents(inputs, degree))

    def evaluate(values: list[Extended], states: list[State], place: int | None = None) -> list[Extended]:
        ladders = [
            _polynomials(x, degree, states[k] if learn else None, k == place) for k, x in enumerate(values)
        ]
        return [
            reduce(mul, (ladders[k][power] for k, power in enumerate(row) if power or k == place))
            for row in exponents
        ]

    suffixes = [f"[{'.'.join(map(str, row))}]" for row in exponents]
    learn = None if raw or not degree else partial(_recurrence, call, degree)
    return BasisFunction(
        arguments.inputs, suffixes, learn, evaluate, slopes=evaluate, plain_powers=raw and inputs == 1
    )


def _in_float64(
    arguments: Arguments,
    suffixes: Sequence[str],
    learn: Callable[[], Learner[State]],
    matrix: Callable[[Floats, State, bool], Floats],
) -> BasisFunction:
    """A basis of one input that needs no extended precision. `matrix` gives its columns or their slopes."""
    if len(suffixes) > limits.BASIS_COLUMNS:
        message = f"This has more than the limit of {limits.BASIS_COLUMNS:,} columns for one basis"
        raise arguments.call.past_limit(message)

    def evaluate(inputs: list[Extended], states: list[State], place: int | None = None) -> list[Extended]:
        return [Extended(column) for column in matrix(inputs[0].hi, states[0], place is not None).T]

    return BasisFunction(arguments.inputs, suffixes, learn, evaluate, slopes=evaluate)


def _spline(call: Node) -> BasisFunction:
    """B-splines and natural cubic splines, column for column as R's `bs` and `ns`."""
    natural = call.text == "ns"
    shape = ("df", "knots") if natural else ("df", "knots", "degree")
    arguments = Arguments.of(call, (*shape, "intercept", "boundary_knots"))
    arguments.one_of("df", "knots")
    degree = arguments.whole("degree", 3, limits.DEGREE)
    intercept = arguments.flag("intercept")
    knots = arguments.numbers("knots")
    boundary = arguments.numbers("boundary_knots")
    if boundary is not None and (len(boundary) != 2 or boundary[0] == boundary[1]):
        raise arguments.given["boundary_knots"].error("The boundary knots are two different numbers")
    fewest = (1 if natural else degree) + intercept
    df = arguments.whole("df", fewest + len(knots or ()), limits.BASIS_COLUMNS, fewest)
    learn = partial(_learn_knots, call.label(), df - fewest, knots, boundary)
    matrix = partial(_natural, intercept) if natural else partial(_b_splines, degree, intercept)
    return _in_float64(arguments, _numbered(df), learn, matrix)


def _learn_knots(
    label: str, count: int, given: list[float] | None, boundary: list[float] | None
) -> Learner[State]:
    """Interior knots at even quantiles unless given, and boundary knots at the data's ends unless given."""
    knots = np.array(given or [], float)
    if count and given is None:
        bounds = (boundary[0], boundary[1]) if boundary else (-np.inf, np.inf)
        found = yield from quantiles(np.arange(count + 2) / (count + 1), bounds)
        knots = found[1:-1]
        boundary = boundary or [float(found[0]), float(found[-1])]
        inner = knots[(knots > boundary[0]) & (knots < boundary[1])]
        # Tied values can put a quantile on the boundary, where it would give a column of zeros.
        nearest = (inner[0], inner[-1]) if inner.size else boundary[::-1]
        for end, neighbour in zip(boundary, nearest, strict=True):
            knots[knots == end] += (neighbour - end) / 8
    elif boundary is None:
        extent = yield Extent.of
        boundary = [extent.low, extent.high]
    if not boundary[0] < boundary[1] or np.isnan(knots).any():
        raise DataError(f"{label} needs at least 2 distinct values within its boundary.")
    if ((knots <= boundary[0]) | (knots >= boundary[1])).any():
        raise DataError(f"The knots of {label} must lie between {boundary[0]:g} and {boundary[1]:g}.")
    return {"knots": knots.tolist(), "boundary": boundary}


def _all_splines(degree: int, intercept: bool, state: State) -> Any:
    from scipy.interpolate import BSpline

    low, high = state["boundary"]
    knots = np.array([low] * (degree + 1) + state["knots"] + [high] * (degree + 1))
    return BSpline(knots, np.eye(len(knots) - degree - 1)[:, 0 if intercept else 1 :], degree)


def _b_splines(degree: int, intercept: bool, x: Floats, state: State, slopes: bool) -> Floats:
    """The B-splines, whose end pieces carry on beyond the boundary."""
    return np.asarray(_all_splines(degree, intercept, state)(x, int(slopes)))


def _natural(intercept: bool, x: Floats, state: State, slopes: bool) -> Floats:
    """The cubic splines with no curvature at the boundary, straight beyond it."""
    splines = _all_splines(3, intercept, state)
    boundary = state["boundary"]
    inside = np.clip(x, boundary[0], boundary[1])
    if slopes:
        values = splines(inside, 1)
    else:
        values = splines(inside) + (x - inside)[:, None] * splines(boundary, 1)[(x > inside).astype(int)]
    # Adding 0 turns -0 into 0, so that each reflection takes the sign that R's does.
    rotation = np.linalg.qr(splines(boundary, 2).T + 0.0, mode="complete").Q
    return np.asarray(np.einsum("ij,jk->ik", values, rotation[:, 2:]))


def learn_extent(call: Node) -> Learner[Extent]:
    extent: Extent = yield Extent.of
    if extent.low == extent.high:
        raise DataError(f"{call.label()} needs at least 2 distinct values, but has 1.")
    return extent


def _smooth(call: Node) -> BasisFunction:
    smooth = Smooth.of(call)

    def evaluate(inputs: list[Extended], states: list[State], place: int | None = None) -> list[Extended]:
        return list(map(Extended, smooth.matrix(inputs[0], states[0], slopes=place is not None)))

    return BasisFunction(
        smooth.arguments.inputs, _numbered(smooth.k - 1), smooth.learn, evaluate, slopes=evaluate
    )


def _spread(count: int, inputs: int) -> Floats:
    """(count, inputs): even points in the unit cube, by equal steps and Richtmyer's multiples of √prime."""
    primes = (n for n in numbers_from(2) if all(n % divisor for divisor in range(2, math.isqrt(n) + 1)))
    return np.outer(np.arange(count) + 0.5, [1 / count, *np.sqrt(list(islice(primes, inputs - 1)))]) % 1


def _rbf_of_several(call: Node, inputs: int) -> BasisFunction:
    """In the cube of the inputs' ranges. The default width is the step of a grid with as many points."""
    arguments = Arguments.of(call, ("df", "width"), inputs)
    count = arguments.whole("df", 40, limits.BASIS_COLUMNS)
    centres, width = _spread(count, inputs), arguments.positive("width") or count ** (-1 / inputs)

    def learn() -> Learner[State]:
        extent = yield from learn_extent(call)
        return {"boundary": [extent.low, extent.high]}

    def evaluate(values: list[Extended], states: list[State], place: int | None = None) -> list[Extended]:
        from scipy.spatial.distance import cdist

        low, high = np.transpose([state["boundary"] for state in states])
        scaled = (np.column_stack([x.hi for x in values]) - low) / (high - low)
        bells = np.exp(cdist(centres, scaled, "sqeuclidean") / (-2 * width**2))
        if place is not None:
            bells *= (centres[:, [place]] - scaled[:, place]) / (width**2 * (high - low)[place])
        return list(map(Extended, bells))

    return BasisFunction(arguments.inputs, _numbered(count), learn, evaluate, slopes=evaluate)


def _rbf(call: Node) -> BasisFunction:
    if (inputs := _count_inputs(call)) > 1:
        return _rbf_of_several(call, inputs)
    arguments = Arguments.of(call, ("df", "width", "centers"))
    arguments.one_of("df", "centers")
    given = arguments.numbers("centers")
    width = arguments.positive("width")
    count = len(given) if given else arguments.whole("df", None, limits.BASIS_COLUMNS)

    def learn() -> Learner[State]:
        if given and width:
            return {"centers": given, "width": [width]}
        extent = yield from learn_extent(call)
        centres = given or np.linspace(extent.low, extent.high, count if count > 1 else 3).tolist()
        spacing = (centres[-1] - centres[0]) / max(len(centres) - 1, 1) or (extent.high - extent.low) / 2
        return {"centers": centres if len(centres) == count else centres[1:2], "width": [width or spacing]}

    def matrix(x: Floats, state: State, slopes: bool) -> Floats:
        distance = (x[:, None] - state["centers"]) / state["width"][0]
        bells = np.exp(-0.5 * distance**2)
        return np.asarray(-bells * distance / state["width"][0] if slopes else bells)

    return _in_float64(arguments, _numbered(count), learn, matrix)


def _fourier(call: Node) -> BasisFunction:
    arguments = Arguments.of(call, ("k", "period"))
    harmonics = arguments.whole("k", None, limits.BASIS_COLUMNS // 2, least=0)
    period = arguments.positive("period")

    def learn() -> Learner[State]:
        if period:
            return {"period": [period]}
        extent = yield from learn_extent(call)
        return {"period": [extent.high - extent.low]}

    def matrix(x: Floats, state: State, slopes: bool) -> Floats:
        from scipy.special import cosdg, sindg

        # In degrees, a wave that vanishes at every sample is exactly 0, and so is seen to be aliased.
        length = state["period"][0]
        angles = np.outer(np.fmod(x, length), np.arange(1, harmonics + 1)) * 360 / length
        if slopes:
            rates = np.arange(1, harmonics + 1) * 2 * np.pi / length
            pairs = np.stack([rates * cosdg(angles), -rates * sindg(angles)], axis=2)
            return pairs.reshape(len(x), 2 * harmonics)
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
    "s": _smooth,
    "rbf": _rbf,
    "fourier": _fourier,
}
