"""Fast, accurate linear regression by the normal equations, on any array library."""

from ._core.prediction import Score
from ._core.status import Status
from ._fit import fit
from ._outcome import FitError, FitWarning
from ._result import Fit

__all__ = ["Fit", "FitError", "FitWarning", "Score", "Status", "fit"]
