"""Fitted lines at new rows, and how well they do there. Rows lie along the last axis."""

import math
from typing import NamedTuple

from .._backend import Array, Backend
from .solve import Solution
from .source import Block
from .status import has_failed


class Score(NamedTuple):
    """Errors of prediction as scikit-learn's metrics define them, one for each fit."""

    mae: Array
    """The mean absolute error."""
    mse: Array
    """The mean squared error."""
    r2: Array
    """One less the squared error over that of the mean of these rows' y."""


def predict(xp: Backend, s: Solution, x: Array) -> Array:
    """The lines at rows `(..., q, k)`."""
    return _unless_failed(xp, s, _rise(xp, s, x) + s.y_shift[..., None])


def residuals(xp: Backend, s: Solution, x: Array, y: Array) -> Array:
    """y less the lines. The offset of y cancels before anything is rounded."""
    return _unless_failed(xp, s, (y - s.y_shift[..., None]) - _rise(xp, s, x))


def score(xp: Backend, s: Solution, rows: Block) -> Score:
    """Weighted errors of prediction on these rows."""
    w = xp.ones_like(rows.y) if rows.w is None else rows.w
    present = w != 0
    w = xp.where(w < 0, math.nan, w) / xp.max(w, axis=-1, keepdims=True)
    share = w / xp.sum(w, axis=-1, keepdims=True)

    def mean(values: Array) -> Array:
        return xp.sum(share * values, axis=-1)

    errors = xp.where(present, residuals(xp, s, rows.x, rows.y), 0.0)
    y = rows.y + xp.zeros_like(share)
    heaviest = xp.argmax(share + xp.zeros_like(y), axis=-1, keepdims=True)
    y = xp.where(present, y - xp.take_along_axis(y, heaviest, axis=-1), 0.0)
    unit = xp.max(xp.abs(y), axis=-1, keepdims=True)
    varies, unit = unit[..., 0] > 0, xp.where(unit > 0, unit, 1.0)
    variance = mean(((y - mean(y)[..., None]) / unit) ** 2)
    mae = mean(xp.abs(errors))
    r2 = xp.where(
        varies | xp.isnan(mae),
        1 - mean((errors / unit) ** 2) / xp.where(varies, variance, 1.0),
        xp.astype(mae == 0, mae.dtype),
    )
    return Score(
        mae, mean(errors**2), xp.where(xp.count_nonzero(present, axis=-1) > 1, r2, math.nan)
    )


def _rise(xp: Backend, s: Solution, x: Array) -> Array:
    """The lines less `y_shift`. Aliased columns are left out, whatever they hold."""
    z = xp.deviations(x, s.design.shift)
    if xp.may_be_any(s.design.aliased):
        z = xp.where(s.design.aliased[..., None, :], 0.0, z)
    return xp.matvec(z, s.coef) + s.level[..., None]


def _unless_failed(xp: Backend, s: Solution, values: Array) -> Array:
    return xp.where(has_failed(s.status)[..., None], math.nan, values)
