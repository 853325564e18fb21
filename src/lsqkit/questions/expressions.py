"""Any smooth function of the coefficients, by the delta method."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from lsqkit.batch import Batch
from lsqkit.design.calls import data_nodes
from lsqkit.design.derivatives import gradient
from lsqkit.design.expressions import Evaluator
from lsqkit.design.hypotheses import TermNames
from lsqkit.design.parser import parse_expression
from lsqkit.design.syntax import LOGICAL, Node
from lsqkit.errors import FormulaError
from lsqkit.inference.combinations import Combinations, coefficients, involves_aliased
from lsqkit.inference.distributions import t_tests
from lsqkit.inference.events import term_names
from lsqkit.model import Unbiased
from lsqkit.numerics.extended import Extended, Floats
from lsqkit.options.values import listed
from lsqkit.questions.answers import answers


def estimate(model: Unbiased, given: Sequence[Any], level: float) -> pl.DataFrame:
    texts = [text for item in given for text in listed(item)]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise FormulaError('estimate() takes one or more expressions as text, such as "a - b".')
    terms = term_names(model)
    coef = coefficients(model)
    found = [_estimated(model, parse_expression(text, terms.find), terms, coef) for text in texts]
    values, errors, df = np.array(found).transpose(1, 0, 2)
    tests = t_tests(values, errors, df, level)
    return answers(model, {"expression": texts}, values, errors, df=df, tests=tests)


def _estimated(model: Unbiased, node: Node, terms: TermNames, coef: Extended) -> tuple[Floats, ...]:
    """The expression is evaluated on a table that has a column for each term and a row for each output."""
    for part in data_nodes(node):
        if set(part.operators) & set(LOGICAL):
            raise part.error('estimate() takes an expression, such as "a - b". An equation goes in test()')
    names = [name for name in node.names() if name in terms.names]
    if not names:
        raise node.error("The expression must involve a term")
    weights = np.array([terms.weights(name) for name in names])
    m = len(model.outputs)
    batch = Batch(dict(zip(names, weights @ coef.hi, strict=True)), m, lambda output: "the estimates")
    values = Evaluator(batch, dict.fromkeys(names, "number"), {})
    jacobian = Extended.zeros(m, len(coef))
    for name, slope in gradient(node, values).items():
        jacobian = jacobian + slope[:, None] * terms.weights(name)
    # The coefficients' low parts matter where they cancel, and only to the first order.
    value = (values.unchecked(node) + (jacobian.hi * coef.low.T).sum(axis=1)).hi

    linear = Combinations.of(model, jacobian)
    aliased = involves_aliased(model, np.asarray(weights.any(axis=0)))
    known = linear.determined | (not aliased)
    if not np.isfinite(value + jacobian.hi.sum(axis=1)).all():
        if not aliased:
            raise node.error("This is undefined or infinite at the estimates, or its slope is")
        known[:] = False
    errors = model.covariance.std_error(linear.directions).diagonal()
    return np.where(known, value, np.nan), np.where(known, errors, np.nan), linear.df.diagonal()
