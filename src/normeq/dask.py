"""Fitting dask arrays and frames where their chunks lie."""

import functools
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from ._arrays import operand_of
from ._backend import NUMPY, tree_map
from ._codes import with_key
from ._core import sandwich
from ._core.solve import Solution
from ._core.source import Block
from ._core.whitening import whitened
from ._covariance import NeweyWest, key_of, keyed
from ._extras import extra
from ._inputs import read_data
from ._options import Keywords, Options, read_options
from ._partial_meat import partial_meat
from ._result import Fit
from ._selection import with_one_target_axis, with_target_axes
from ._stream import Moments, moments

with extra("dask"):
    from dask.base import is_dask_collection
    from dask.delayed import delayed

    from ._dask_chunks import mapper

__all__ = ["fit"]

_FAN_IN = 8  # Results that one task merges.


def fit(X: Any, y: Any, **options: Unpack[Keywords]) -> Fit:
    """Fit by a tree of merges on the current scheduler. Only moments leave a worker.

    A robust `cov` makes a second pass, and a third if the data is ill-conditioned.

    Args:
        X: A dask array, frame or series, in any chunks. Shapes are as for `normeq.fit`.
        y: Likewise, or an array in memory. Its chunks need not match those of X.
        **options: Those of `normeq.fit`. Weights, cluster codes and times may be dask
            collections too; codes and times have one axis.

    Returns:
        A `Fit` of NumPy arrays.
    """
    checked = read_options(**options)
    if not is_dask_collection(X):
        raise TypeError(f"X is a {type(X).__name__}, not a dask collection. Use normeq.fit.")
    key = key_of(checked.cov)
    if getattr(key, "ndim", 1) > 1:
        raise ValueError("With dask, cluster codes and times must have one axis, that of the rows.")
    over_chunks = mapper({"X": X, "y": y, "weights": checked.weights, "The codes or times": key})
    light = checked._replace(weights=None, ridge=None, cov=keyed(checked.cov, None))

    def total(function: Callable[..., Any], combine: Callable[[Any, Any], Any], *args: Any) -> Any:
        parts = over_chunks(functools.partial(function, light, *args))
        merge = delayed(functools.reduce)
        while len(parts) > 1:
            parts = [merge(combine, parts[i : i + _FAN_IN]) for i in range(0, len(parts), _FAN_IN)]
        return parts[0].compute()

    result = total(_moments, operator.add)._fit(checked.model, checked.ridge)
    if checked.model.cov == "classical":
        return result
    axis = len(result.shape) - result._layout.target_axes
    s = with_one_target_axis(NUMPY, result._fitted.solution, axis, result.shape[axis:])
    model = checked.model
    with np.errstate(all="ignore"):
        correction = None
        if sandwich.needs_double_words(NUMPY, s).any():
            equations = total(_equations, functools.partial(tree_map, np.add), s)
            correction = sandwich.correction(NUMPY, s, model, *equations)
        meat = sandwich.scaled_meat(NUMPY, s, model, *total(_meat, _then, s, correction).totals())
    meat = with_target_axes(NUMPY, meat, axis, result.shape[axis:])
    return replace(result, _fitted=replace(result._fitted, meat=meat))


def _moments(options: Options, X: Any, y: Any, w: Any, key: Any) -> Moments:
    precision: Any = "extended" if options.model.extended else "auto"
    return moments(X, y, weights=w, missing=options.missing, precision=precision)  # type: ignore[arg-type]


@np.errstate(all="ignore")
def _equations(options: Options, s: Solution, *chunk: Any) -> Any:
    return sandwich.whitened_products(NUMPY, _block(options, *chunk), s, options.model)


@np.errstate(all="ignore")
def _meat(options: Options, s: Solution, correction: Any, *chunk: Any) -> Any:
    block, model = _block(options, *chunk), options.model
    if correction is None:
        rows = whitened(NUMPY, block, s, model)
    else:
        rows = sandwich.corrected(NUMPY, block, s, model, *correction)
    return partial_meat(rows, None if block.key is None else block.key.ravel(), s, model)


@np.errstate(all="ignore")
def _then(earlier: Any, later: Any) -> Any:
    return earlier.then(later)


def _block(options: Options, X: Any, y: Any, w: Any, key: Any) -> Block:
    rows = with_key(NUMPY, read_data(X, y, w, options.missing).rows, keyed(options.cov, key), X)
    if isinstance(options.cov, NeweyWest) and rows.key is not None:
        # Periods are counted from each chunk's first, and must be comparable between chunks.
        times = operand_of("time", key).values
        known = times[~np.isnan(times)]
        rows = replace(rows, key=rows.key + (int(known.min()) if known.size else 0))
    rows = rows.with_a_row(NUMPY)
    return rows.block(NUMPY, 0, 1, rows.n)
