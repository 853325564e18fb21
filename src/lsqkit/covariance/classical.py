"""Every row has the variance that its weight says, and the rows are independent."""

from dataclasses import replace

import numpy as np

from lsqkit.model import Covariance, Model, Sandwich, Unbiased


def restored(model: Model) -> Model:
    """With the covariance that needs no rows, after `load` or `update`. A saved sandwich stays."""
    return replace(model, covariance=estimate(model)) if isinstance(model, Unbiased) else model


def estimate(model: Unbiased, dataset: object = None) -> Covariance:
    """It needs no rows."""
    if isinstance(model.covariance, Sandwich):
        # The estimator has modelled the rows' dependence, and found the covariance with it.
        return model.covariance
    if not model.noise_is_known:
        return Covariance(model.effects_sd, float(model.df_resid[0]), "classical errors")
    label = "errors from the known noise covariance" if "noise_cov" in model.spec else "errors not rescaled"
    return Covariance(model.effects_sd, np.inf, label)
