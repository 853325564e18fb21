"""What was asked of a fit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from lsqkit import limits
from lsqkit.options import OPTIONS
from lsqkit.options.values import Auto


@dataclass(frozen=True)
class Spec:
    """`options` holds the checked value of each option that is not at its default.

    `vector` says that y had one dimension, and `output_products` that the covariance between outputs is
    kept. `unclustered` lists the rows that were dropped for a missing value in an array of clusters.
    `coefficients_only` marks a scikit-learn estimator, which keeps only what grows like its coefficients.
    """

    options: Mapping[str, Any]
    vector: bool
    output_products: bool
    unclustered: tuple[int, ...] = ()
    coefficients_only: bool = False

    @staticmethod
    def of(given: Mapping[str, Any], outputs: int, vector: bool) -> "Spec":
        options = {}
        for name, value in given.items():
            option = OPTIONS[name]
            if option.check and value is not None:
                checked = option.check(name, value, outputs)
                if not (isinstance(checked, str | bool | None) and checked == option.default):
                    options[name] = checked
        zero_penalty = given.get("ridge") is not None or given.get("lasso") is not None
        if zero_penalty and not options.keys() & {"ridge", "lasso", "aliased"}:
            # A penalty of 0 is one point of a path, so the form of the penalty is no mistake.
            for name in ("standardize", "penalize_intercept", "penalty_factor"):
                options.pop(name, None)
        asked = bool(options.keys() & {"residual_cov", "noise_cov"})
        return Spec(options, vector, asked or outputs < limits.COVARIED_OUTPUTS)

    def __getitem__(self, name: str) -> Any:
        return self.options[name] if name in self.options else OPTIONS[name].default

    def __contains__(self, name: str) -> bool:
        return name in self.options

    def having(self, **options: Any) -> "Spec":
        """With these options changed. None takes one away."""
        merged = {**self.options, **options}
        return replace(self, options={name: value for name, value in merged.items() if value is not None})

    @property
    def automatic(self) -> bool:
        return any(isinstance(value, Auto) for value in self.options.values())
