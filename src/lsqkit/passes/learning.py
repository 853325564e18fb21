"""The passes in which bases learn their centres and knots. All that are ready share each pass."""

from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from lsqkit.batch import Batch
from lsqkit.design import cohorts
from lsqkit.design.calls import inputs_of, learner_of
from lsqkit.design.expressions import Evaluator
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.summaries import Learner, State, Summarise
from lsqkit.design.syntax import Node
from lsqkit.errors import DataError
from lsqkit.numerics.extended import Floats
from lsqkit.passes.calendar import Calendar
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.executors import Passes
from lsqkit.passes.row_counts import why_no_rows
from lsqkit.passes.scans import keep_batches

# A call of a basis, and one of its inputs.
_Input: TypeAlias = tuple[Node, Node]


def learned(encoder: Encoder, passes: Passes, centre_powers: bool) -> Encoder:
    design = encoder.design
    if not isinstance(design, FormulaDesign):
        return encoder
    while calls := design.unlearned():
        keep_batches(passes.scan)
        learners = {
            (call, node): learn()
            for call in calls
            for node in _inputs(call)
            if (learn := learner_of(call, design.kinds))
        }
        states = _run(learners, encoder, design, passes)
        found = {call.label(): [states[call, node] for node in _inputs(call)] for call in calls}
        if design.staggered and (call := design.staggered.node) in calls:
            (state,) = found[call.label()]
            state["places"] = _places(state["times"], cohorts.time_kind(call, design.kinds))
        design = replace(design, learned=design.learned | found)
    if centre_powers and design.structure.ladders and (first := passes.first()):
        design = design.centred_on(encoder.sample(first).batch)
    return encoder if design is encoder.design else replace(encoder, design=design)


def cell_weights(dataset: Dataset) -> Floats:
    """The total weight of the rows in each level of sunab(). A row in none of them is left out."""
    return dataset.reduce(partial(_cell_weights, dataset.encoder), "Weighing the cohorts")


def _cell_weights(encoder: Encoder, batch: Batch) -> Floats:
    design = encoder.formula_design
    assert design.staggered
    sample, variable = encoder.sample(batch), design.staggered
    labels = design.evaluator(sample.batch, strict=False).labels(variable.node)
    codes, _ = variable.codes(labels, encoder.levels)
    return np.bincount(codes, sample.weights, variable.size(encoder.levels)).astype(float)


def _inputs(call: Node) -> tuple[Node, ...]:
    """sunab() learns from its two columns together."""
    return (call,) if call.is_call("sunab") else inputs_of(call)


def _places(times: list[float], kind: str | None) -> list[float]:
    """How many steps each time is from the first, as lags would count them."""
    typed = (
        np.array(times, np.int64).astype(cohorts.TIME_TYPES[kind]) if kind in cohorts.TIME_TYPES else times
    )
    calendar = Calendar.of(np.asarray(typed))
    return [0.0, *calendar.steps(calendar.settled(None)).cumsum(dtype=float).tolist()]


def _run(
    learners: dict[_Input, Learner[State]], encoder: Encoder, design: FormulaDesign, passes: Passes
) -> dict[_Input, State]:
    states = {}
    replies: dict[_Input, Any] | None = dict.fromkeys(learners)
    while replies:
        requests = {}
        for key, reply in replies.items():
            try:
                requests[key] = learners[key].send(reply)
            except StopIteration as finished:
                states[key] = finished.value
            except DataError as error:
                if len(_inputs(key[0])) == 1:
                    raise
                raise DataError(f"{error} The column is {key[1].label()}.") from None
        if not requests:
            return states
        replies = passes.reduce(partial(_summarise, requests, encoder, design), "Learning the bases", _merge)
        for call, node in requests.keys() - replies.keys() if replies is not None else ():
            raise call.error(f"{node.label()} is missing in every row")
    raise why_no_rows(encoder, passes)


def _summarise(
    requests: dict[_Input, Summarise], encoder: Encoder, design: FormulaDesign, batch: Batch
) -> dict[_Input, Any] | None:
    sample = encoder.sample(batch)
    if not sample.batch.size:
        return None
    values = design.evaluator(sample.batch)
    summaries = {}
    for (call, node), summarise in requests.items():
        known = np.flatnonzero(~values.is_missing(node))
        own = sample if len(known) == sample.batch.size else sample.take(known)
        if own.batch.size:
            summaries[call, node] = summarise(_column(call, node, design.evaluator(own.batch)), own.copies)
    return summaries


def _column(call: Node, node: Node, values: Evaluator) -> Any:
    if call.is_call("sunab"):
        return values.unchecked(inputs_of(call)[0]).hi, values.number(inputs_of(call)[1]).hi
    return values.labels(node) if call.is_call("as.numeric") else values.number(node)


def _merge(first: dict[_Input, Any], second: dict[_Input, Any]) -> dict[_Input, Any]:
    return first | second | {key: first[key] + second[key] for key in first.keys() & second.keys()}
