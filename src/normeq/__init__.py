"""Fast, accurate linear regression by the normal equations, on any array library."""

import importlib
from types import ModuleType

from ._core.inference import Estimates, Interval
from ._core.influence import Influence
from ._core.prediction import Score
from ._core.status import Status
from ._core.wald import FTest
from ._covariance import Cluster, NeweyWest
from ._explain import Explanation, explain
from ._fit import fit, fit_groups, fit_rolling
from ._outcome import FitError, FitWarning
from ._result import Fit
from ._stream import Moments, fit_chunks, moments
from ._summary import Summary

__all__ = [
    "Cluster",
    "Estimates",
    "Explanation",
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
    "explain",
    "fit",
    "fit_chunks",
    "fit_groups",
    "fit_rolling",
    "moments",
]


def __getattr__(name: str) -> ModuleType:
    """The optional modules, loaded on first use."""
    if name not in ("dask", "frame", "plot", "sklearn"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f".{name}", __name__)
