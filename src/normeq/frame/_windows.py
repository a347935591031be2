"""Rolling fits within groups of any sizes."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from .._backend import NUMPY, Array, tree_map
from .._fit import fit_rolling
from .._outcome import FitWarning, warn_of
from .._result import Fit


def fit_windows(
    X: Array,
    y: Array,
    weights: Array,
    group: Array,
    order: Array,
    window: int | None,
    min_obs: int | None,
    options_for: Callable[[Array], dict[str, Any]],
) -> Fit:
    """The window that ends at each row, in the rows' own order.

    Groups of like size are padded into one batch, so padding at most doubles the data.
    `options_for` gives the options for such a batch of rows.
    """
    rows = np.lexsort((order, group))
    size = np.unique(group, return_counts=True)[1]
    start, magnitude = np.cumsum(size) - size, np.frexp(size)[1]
    fits, sources, places = [], [], []
    for alike in (magnitude == each for each in np.unique(magnitude)):
        place = np.arange(size[alike].max())
        is_own = place < size[alike, None]
        index = rows[start[alike, None] + np.where(is_own, place, 0)]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FitWarning)  # It would count the padding.
            w = np.where(is_own, weights[index], 0)
            fit = fit_rolling(
                X[index], y[index], window, min_obs=min_obs, weights=w, **options_for(index)
            )
        fits.append(fit.select(is_own))
        sources.append(index[is_own])
        places.append(np.nonzero(is_own)[1])
    restore = np.argsort(np.concatenate(sources))
    fit = tree_map(lambda *parts: np.concatenate(parts)[restore], *fits)
    least = min_obs or window or X.shape[1] + fit._fitted.model.has_intercept
    is_due = (np.concatenate(places)[restore] >= least - 1) & (group >= 0)
    warn_of(NUMPY, fit.status[is_due], stacklevel=3)
    return fit
