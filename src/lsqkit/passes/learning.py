"""The passes in which bases learn their centres and knots. All that are ready share each pass."""

from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from lsqkit.batch import Batch
from lsqkit.design.bases import State
from lsqkit.design.calls import inputs_of, learner_of
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.summaries import Learner, Summarise
from lsqkit.design.syntax import Node
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.executors import Passes
from lsqkit.passes.row_counts import why_no_rows

# A call of a basis, and one of its inputs.
_Input: TypeAlias = tuple[Node, Node]


def learned(encoder: Encoder, passes: Passes, centre_powers: bool) -> Encoder:
    design = encoder.design
    if not isinstance(design, FormulaDesign):
        return encoder
    while calls := design.unlearned():
        learners = {
            (call, node): learn()
            for call in calls
            for node in inputs_of(call)
            if (learn := learner_of(call, design.kinds))
        }
        states = _run(learners, encoder, design, passes)
        found = {call.label(): [states[call, node] for node in inputs_of(call)] for call in calls}
        design = replace(design, learned=design.learned | found)
    if centre_powers and design.structure.ladders and (first := passes.first()):
        design = design.centred_on(encoder.sample(first).batch)
    return replace(encoder, design=design)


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
        if not requests:
            return states
        replies = passes.reduce(partial(_summarise, requests, encoder, design), "Learning the bases", _merge)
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
        column = values.labels(node) if call.is_call("as.numeric") else values.number(node)
        summaries[call, node] = summarise(column, sample.copies)
    return summaries


def _merge(first: dict[_Input, Any], second: dict[_Input, Any]) -> dict[_Input, Any]:
    return {key: summary + second[key] for key, summary in first.items()}
