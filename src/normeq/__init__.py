"""Fast, accurate linear regression by the normal equations, on any array library."""

from ._core.inference import Estimates, Interval
from ._core.influence import Influence
from ._core.prediction import Score
from ._core.status import Status
from ._core.wald import FTest
from ._covariance import Cluster, NeweyWest
from ._fit import fit, fit_groups, fit_rolling
from ._outcome import FitError, FitWarning
from ._result import Fit
from ._stream import Moments, fit_chunks, moments
from ._summary import Summary

__all__ = [
    "Cluster",
    "Estimates",
    "FTest",
    "Fit",
    "FitError",
    "FitWarning",
    "Influence",
    "Interval",
    "Moments",
    "NeweyWest",
    "Score",
    "Status",
    "Summary",
    "fit",
    "fit_chunks",
    "fit_groups",
    "fit_rolling",
    "moments",
]
