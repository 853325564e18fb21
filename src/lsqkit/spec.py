"""The options that decide what is estimated, checked against each other."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lsqkit import limits
from lsqkit.errors import OptionError, counted, listing
from lsqkit.linalg.extended import Floats
from lsqkit.passes.weighting import Weighting

ERROR_KINDS = ("classical", "hc0", "hc1", "hc2", "hc3")


@dataclass(frozen=True)
class Auto:
    """Cross-validate the penalty: among `candidates` if given, and one for all outputs if `shared`."""

    candidates: Floats | None = None
    shared: bool = False


@dataclass(frozen=True)
class Spec:
    """A penalty is None if it is 0 for every output. `vector` says that y had one dimension."""

    vector: bool
    se: str = "classical"
    noise_cov: Floats | None = None
    ridge: Floats | Auto | None = None
    lasso: Floats | Auto | None = None
    penalize_intercept: bool = False
    standardize: bool = False
    min_norm: bool = False
    output_products: bool = True

    @property
    def penalised(self) -> bool:
        return self.ridge is not None or self.lasso is not None

    @property
    def automatic(self) -> bool:
        return isinstance(self.ridge, Auto) or isinstance(self.lasso, Auto)

    @staticmethod
    def of(options: Mapping[str, Any], weighting: Weighting, outputs: int, vector: bool) -> "Spec":
        noise_cov = _covariance(options.get("noise_cov"), outputs)
        asked = _flag(options, "residual_cov") or noise_cov is not None
        spec = Spec(
            vector,
            _choice(options, "se", ERROR_KINDS),
            noise_cov,
            _penalty(options, "ridge", outputs),
            _penalty(options, "lasso", outputs),
            _flag(options, "penalize_intercept"),
            _flag(options, "standardize"),
            _choice(options, "aliased", ("drop", "min_norm")) == "min_norm",
            asked or outputs < limits.COVARIED_OUTPUTS,
        )
        spec._check(
            weighting, names_a_penalty=any(options.get(name) is not None for name in ("ridge", "lasso"))
        )
        return spec

    def _check(self, weighting: Weighting, names_a_penalty: bool) -> None:
        robust, clustered = self.se != "classical", weighting.cluster is not None
        if self.noise_cov is not None and (robust or clustered):
            raise OptionError(
                "noise_cov= fixes the standard errors, so se= and cluster= cannot be used with it."
            )
        if clustered and self.se not in ("classical", "hc1"):
            raise OptionError(f"cluster= gives errors of type hc1, and cannot be used with se={self.se!r}.")
        if self.penalised:
            meaningless = {"se": robust, "aliased": self.min_norm, "noise_cov": self.noise_cov is not None}
            for name in (name for name, given in meaningless.items() if given):
                raise OptionError(f"{name}= has no meaning under a ridge or lasso penalty.")
            if clustered and not self.automatic:
                raise OptionError('Under a penalty, cluster= only says which rows "auto" holds out together.')
            if isinstance(self.ridge, Auto) and self.lasso is not None:
                raise OptionError('ridge="auto" cannot be used with lasso=. Give ridge a number.')
        elif not (names_a_penalty or self.min_norm):
            for name in (name for name in ("penalize_intercept", "standardize") if getattr(self, name)):
                raise OptionError(f'{name}= has no meaning without ridge=, lasso= or aliased="min_norm".')


def _choice(options: Mapping[str, Any], name: str, choices: tuple[str, ...]) -> str:
    value = options.get(name)
    if value is None:
        return choices[0]
    if not isinstance(value, str) or value.lower() not in choices:
        raise OptionError(f"{name}= must be one of {listing(map(repr, choices))}, not {value!r}.")
    return value.lower()


def _flag(options: Mapping[str, Any], name: str) -> bool:
    value = options.get(name, False)
    if not isinstance(value, bool | np.bool_):
        raise OptionError(f"{name}= must be True or False, not {value!r}.")
    return bool(value)


def penalties(value: Any, name: str) -> Floats:
    """One or more penalties, as a vector."""
    values = np.atleast_1d(np.array(value, object))
    if values.ndim > 1 or not values.size or not all(_is_number(item) for item in values):
        kinds = "a list of numbers" if name.endswith("s") else 'a number, one number per output, or "auto"'
        raise OptionError(f"{name}= must be {kinds}, not {value!r}.")
    numbers = values.astype(np.float64)
    for number in numbers[~np.isfinite(numbers) | (numbers < 0)]:
        raise OptionError(f"{name}= must be finite and not negative, but is {number:g}.")
    return numbers


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)


def _penalty(options: Mapping[str, Any], name: str, outputs: int) -> Floats | Auto | None:
    value = options.get(name)
    if value is None or isinstance(value, Auto):
        return value
    if isinstance(value, str) and value == "auto":
        return Auto()
    values = penalties(value, name)
    if len(values) not in (1, outputs):
        raise OptionError(
            f"{name}= has {len(values)} values, but the model has {counted(outputs, 'output')}."
        )
    return np.broadcast_to(values, outputs).copy() if values.any() else None


def _covariance(value: Any, outputs: int) -> Floats | None:
    if value is None:
        return None
    try:
        matrix: Floats = np.atleast_2d(np.array(value, np.float64))
    except (TypeError, ValueError):
        raise OptionError("noise_cov= must be a square matrix of numbers.") from None
    if matrix.shape != (outputs, outputs):
        raise OptionError(
            f"noise_cov= must be {outputs} × {outputs}, a row for each output, not {matrix.shape}."
        )
    if not np.isfinite(matrix).all():
        raise OptionError("noise_cov= must be finite, symmetric and positive definite.")
    sd = np.sqrt(np.abs(matrix.diagonal()))
    if (np.abs(matrix - matrix.T) > 1e-12 * np.outer(sd, sd)).any():
        raise OptionError("noise_cov= must be symmetric and positive definite, but is not symmetric.")
    if not sd.all() or np.linalg.eigvalsh(matrix / sd / sd[:, None])[0] <= 1e-15 * outputs:
        raise OptionError("noise_cov= must be symmetric and positive definite, but is not positive definite.")
    return (matrix + matrix.T) / 2
