"""The fields of a saved model, read with their shapes checked, since the kernel trusts them."""

import base64
import math
import zlib
from collections.abc import Mapping
from dataclasses import Field, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lsqkit.model.covariance import Sandwich
from lsqkit.model.satterthwaite import Satterthwaite
from lsqkit.numerics.cholesky import Cholesky
from lsqkit.numerics.extended import Extended, Floats
from lsqkit.numerics.factorization import Factorization
from lsqkit.numerics.moments import SUM_ERROR, Moments
from lsqkit.numerics.working_columns import WorkingColumns

_STACKS = ("expected", "shown", "links", "own_links")


def packed(array: NDArray[Any]) -> str:
    return base64.b64encode(zlib.compress(array.astype("<f8").tobytes(), 1)).decode()


def unpacked(text: str, shape: tuple[int, ...]) -> Floats:
    # Nothing past the size that the shape calls for is ever inflated.
    content = zlib.decompressobj().decompress(base64.b64decode(text), 8 * math.prod(shape) + 1)
    return np.frombuffer(content, "<f8").astype(np.float64).reshape(shape)


def unpacked_extended(fields: Mapping[str, Any], shape: tuple[int, ...]) -> Extended:
    hi, lo = fields["hi"], fields["lo"]
    return Extended(unpacked(hi, shape), None if lo is None else unpacked(lo, shape))


def moments_fields(moments: Moments) -> dict[str, Any]:
    sums = {"gram": moments.gram, "squares": moments.squares}
    return {
        "moments": sums | {"shift": moments.shift, "exponent": moments.exponent, "rounded": moments.rounded}
    }


def factorization_fields(factorization: Factorization) -> dict[str, Any]:
    cholesky = factorization.cholesky
    fields = {
        "kept": cholesky.kept,
        "root": cholesky.root,
        "whitener": cholesky.whitener,
        "null": cholesky.null,
        "effects": cholesky.effects,
        "tolerance": cholesky.tolerance,
        "norms": factorization.norms,
        "norm_scale": factorization.norm_scale,
        "error": factorization.error,
    }
    return {"factorization": fields}


def sandwich_fields(sandwich: Sandwich) -> dict[str, Any]:
    fields = {
        "scale": sandwich.scale,
        "roots": sandwich.roots,
        "label": sandwich.label,
        "noise": sandwich.noise,
        "df": np.array(sandwich.df, float),
        "most_restrictions": np.array(sandwich.most_restrictions, float),
        "expected": None if sandwich.expected is None else packed(sandwich.expected),
    }
    if own := sandwich.satterthwaite:
        stacks = {name: [getattr(own, name).shape, packed(getattr(own, name))] for name in _STACKS}
        fields["satterthwaite"] = stacks | {"apart": own.apart}
    return {"sandwich": fields}


def saved_as(*shape: str | int, dtype: type = float) -> dict[str, Any]:
    """The metadata of a model's field that is saved under its own name, which is then part of the format.

    The shape may have "p" and "m". Without one, the field is a scalar. It may be None if that is its default.
    """
    return {"shape": shape, "dtype": dtype}


@dataclass(frozen=True)
class Saved:
    """Of a model with `p` terms and `m` outputs."""

    fields: Mapping[Any, Any]
    working_columns: WorkingColumns
    m: int
    output_products: bool

    @property
    def p(self) -> int:
        return len(self.working_columns.layout.positions)

    def part(self, name: str) -> "Saved":
        return replace(self, fields=self.fields[name])

    def array(self, name: str, *shape: int) -> Floats:
        return np.array(self.fields[name], np.float64).reshape(shape)

    def optional(self, name: str, *shape: int) -> Floats | None:
        return None if self.fields[name] is None else self.array(name, *shape)

    def value(self, field: Field[Any]) -> Any:
        """Of a field that is `saved_as` an array or a scalar."""
        if self.fields[field.name] is None and field.default is None:
            return None
        shape = [{"p": self.p, "m": self.m}.get(size, size) for size in field.metadata["shape"]]
        array = self.array(field.name, *shape).astype(field.metadata["dtype"])
        return array if shape else array.item()

    def extended(self, name: str | int, *shape: int) -> Extended:
        return unpacked_extended(self.fields[name], shape)

    def moments(self) -> Moments:
        if isinstance(migrated := self.fields["moments"], Moments):
            return migrated
        part = self.part("moments")
        width = self.working_columns.layout.width
        size = width + self.m
        gram = part.extended("gram", size if self.output_products else width, size)
        exponent = part.array("exponent", size).astype(np.int64)
        squares = part.extended("squares", size)
        rounded = bool(part.fields.get("rounded"))
        return Moments(gram, squares, part.array("shift", size), exponent, self.m, rounded)

    def factorization(self) -> Factorization:
        part = self.part("factorization")
        p = self.p
        kept = part.array("kept", p) > 0
        rank = int(kept.sum())
        cholesky = Cholesky(
            kept=kept,
            root=part.extended("root", rank, p),
            whitener=part.extended("whitener", rank, p),
            null=part.extended("null", p - rank, p),
            effects=part.extended("effects", rank, self.m),
            tolerance=part.array("tolerance", p),
        )
        norms = part.array("norms", p)
        norm_scale = part.optional("norm_scale", p)
        error = float(part.fields.get("error", SUM_ERROR))
        return Factorization(self.working_columns, cholesky, norms, norm_scale=norm_scale, error=error)

    def sandwich(self, rank: int) -> Sandwich:
        part = self.part("sandwich")
        df, most, expected = map(part.fields.get, ("df", "most_restrictions", "expected"))
        if own := part.fields.get("satterthwaite"):
            stacks = {name: unpacked(own[name][1], tuple(own[name][0])) for name in _STACKS}
            own = Satterthwaite(**stacks, apart=int(own["apart"]))
        return Sandwich(
            scale=part.array("scale", self.m),
            df=np.inf if df is None else float(df),
            label=part.fields["label"],
            roots=[part.part("roots").extended(output, rank, rank) for output in range(self.m)],
            noise=float(part.fields["noise"]),
            most_restrictions=np.inf if most is None else float(most),
            expected=None if expected is None else unpacked(expected, (rank, rank)),
            satterthwaite=own,
        )
