"""Fast, accurate linear regression by the normal equations, on any array library."""

import importlib
from typing import TYPE_CHECKING

from ._api.explain import Explanation, explain
from ._api.fit import fit, fit_groups, fit_rolling
from ._api.lstsq import LeastSquares, lstsq
from ._api.scan import fit_scan
from ._api.streams import Moments, fit_chunks, moments
from ._core.arithmetic.status import Status
from ._core.inference.estimates import Estimates, Interval
from ._core.inference.influence import Influence
from ._core.inference.prediction import Score
from ._core.inference.wald import FTest
from ._input.covariance import Cluster, NeweyWest
from ._input.effects import Effects
from ._input.ridge import LeaveOneOut, PerFit
from ._result.fit import Fit
from ._result.outcome import FitError, FitWarning
from ._result.summary import Summary

__all__ = [
    "Cluster",
    "Effects",
    "Estimates",
    "Explanation",
    "FTest",
    "Fit",
    "FitError",
    "FitWarning",
    "Influence",
    "Interval",
    "LeastSquares",
    "LeaveOneOut",
    "Moments",
    "NeweyWest",
    "PerFit",
    "Score",
    "Status",
    "Summary",
    "explain",
    "fit",
    "fit_chunks",
    "fit_groups",
    "fit_rolling",
    "fit_scan",
    "lstsq",
    "moments",
]

if TYPE_CHECKING:  # A type checker that saw `__getattr__` would accept any name.
    from . import dask as dask
    from . import frame as frame
    from . import plot as plot
    from . import sklearn as sklearn
    from . import xarray as xarray
else:

    def __getattr__(name):
        """The optional modules, loaded on first use."""
        if name not in ("dask", "frame", "plot", "sklearn", "xarray"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module(f".{name}", __name__)
