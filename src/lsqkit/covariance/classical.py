"""Every row has the variance that its weight says, and the rows are independent."""

from lsqkit.model import Covariance, Model, Unbiased


def restored(model: Model) -> Model:
    """With the covariance that needs no rows, after `load` or `update`. A saved sandwich stays."""
    return model.with_covariance() if isinstance(model, Unbiased) else model


def estimate(model: Unbiased) -> Covariance:
    return model.own_covariance
