"""Every group's fit in one saved file. The names written here are part of the format."""

from dataclasses import replace
from typing import Any

import numpy as np

from lsqkit.batch.keys import spelt
from lsqkit.many.group_keys import GroupKeys
from lsqkit.many.group_model import GroupModel, Sandwiches
from lsqkit.many.problems import stack_of
from lsqkit.model.saved import packed, unpacked
from lsqkit.numerics.extended import Extended, Floats
from lsqkit.spec import Spec
from lsqkit.storage import fields


def content_of(model: GroupModel) -> dict[str, Any]:
    arrays = {"records": model.records[model.places], "n": model.n, "log_precision": model.log_precision}
    arrays |= {name: getattr(model.solved, name) for name in ("coef", "residual")}
    if found := model.sandwiches:
        arrays |= {"roots": np.array([found.roots.hi, found.roots.low]), "scale": found.scale}
        arrays |= {"df": found.df, "noise": found.noise, "most_restrictions": found.most_restrictions}
    columns = zip(model.keys.kinds.items(), model.keys.parts, strict=True)
    return {
        "kind": "groups",
        **fields.encoder_fields(model.encoder),
        "options": model.spec.options,
        "vector": model.spec.vector,
        "by": [
            {"name": name, "kind": kind, "keys": keys.tolist() if keys.dtype.kind == "i" else spelt(keys)}
            for (name, kind), keys in columns
        ],
        "arrays": {name: packed(values) for name, values in arrays.items()},
        "extent": model.extent,
        "alone": [[group, fields.content_of(own)] for group, own in model.alone.items()],
        "notes": model.notes,
    }


def model_of(content: dict[str, Any]) -> GroupModel:
    keys = GroupKeys.of({column["name"]: (column["kind"], column["keys"]) for column in content["by"]})
    encoder = fields.encoder_of(content)
    encoder = replace(encoder, row_options=replace(encoder.row_options, by=tuple(keys.kinds)))
    spec = Spec.of(content["options"], len(encoder.design.outputs), content["vector"])
    stack, count = stack_of(encoder, spec, whole=True), len(keys)

    def array(name: str, *shape: int) -> Floats:
        return unpacked(content["arrays"][name], shape)

    records, n, places = array("records", count, stack.record_size), array("n", count), np.arange(count)
    coef, residual = array("coef", count, stack.outputs, stack.terms), array("residual", count, stack.outputs)
    solved = replace(stack.solved(records, places), coef=coef, residual=residual)
    solved.settle(n)
    solved.blank(np.isnan(residual))
    sandwiches = None
    if "roots" in content["arrays"]:
        roots = Extended(*array("roots", 2, count * stack.outputs, stack.terms**2))
        by_group = (array(name, count, 1) for name in ("df", "noise", "most_restrictions"))
        sandwiches = Sandwiches(roots, array("scale", count, stack.outputs), *by_group)
    return GroupModel(
        encoder=encoder,
        spec=spec,
        keys=keys,
        records=records,
        places=places,
        n=n,
        log_precision=array("log_precision", count),
        extent=np.array(content["extent"], float).reshape(2, len(encoder.design.measured)),
        solved=solved,
        sandwiches=sandwiches,
        alone={int(places[group]): fields.model_of(own) for group, own in content["alone"]},
        notes=tuple(content["notes"]),
    )
