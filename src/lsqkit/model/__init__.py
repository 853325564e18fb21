"""What a fit keeps. None of it grows with the rows."""

from lsqkit.model.base import Model
from lsqkit.model.covariance import Covariance, Regression, Sandwich
from lsqkit.model.oblique import Oblique
from lsqkit.model.penalised import Penalised
from lsqkit.model.saved import Saved
from lsqkit.model.unbiased import Unbiased

__all__ = ["Covariance", "Model", "Oblique", "Penalised", "Regression", "Sandwich", "Saved", "Unbiased"]
