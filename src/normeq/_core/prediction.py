"""Fitted lines at new rows, and how well they do there. Rows lie along the last axis."""

import math
from typing import NamedTuple

from .._backend import Array, Backend
from .anchor import find_anchor
from .moments import relative_weights
from .solve import Solution
from .source import AT_ONCE, Block, Source, where_fits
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
    return where_fits(xp, has_failed(s.status), math.nan, _rise(xp, s, x) + s.y_shift[..., None])


def residuals(xp: Backend, s: Solution, x: Array, y: Array) -> Array:
    """y less the lines. The offset of y cancels before anything is rounded."""
    return (y - s.y_shift[..., None]) - _rise(xp, s, x)


def score(xp: Backend, s: Solution, rows: Source) -> Score:
    """Weighted errors of prediction on these rows."""
    anchor = xp.constant(find_anchor(xp, rows, AT_ONCE))

    def sums(xp: Backend, block: Block, root_unit: Array, *values: Array) -> tuple[Array, ...]:
        w = relative_weights(xp, block, root_unit)
        terms = values if w is None else (w * xp.where(w != 0, a, 0.0) for a in values)
        return tuple(xp.sum(a, axis=-1) for a in terms)

    def of_y(xp: Backend, block: Block, root_unit: Array, origin: Array) -> tuple[Array, ...]:
        v = block.y - origin[..., None]
        return sums(xp, block, root_unit, xp.ones_like(v), v, xp.abs(v))

    def of_errors(
        xp: Backend, block: Block, root_unit: Array, s: Solution, *own: Array
    ) -> tuple[Array, ...]:
        origin, mean, unit = (a[..., None] for a in own)
        errors = residuals(xp, s, block.x, block.y)
        squares = ((a / unit) ** 2 for a in (errors, block.y - origin - mean))
        return sums(xp, block, root_unit, xp.abs(errors), *squares)

    weight, total, spread = rows.fold(xp, AT_ONCE, of_y, anchor.root_unit, anchor.y)
    weight, varies = xp.where(weight > 0, weight, 1.0), spread > 0
    unit = xp.where(varies, spread / weight, 1.0)
    own = anchor.root_unit, s, anchor.y, total / weight, unit
    absolute, squared, variation = rows.fold(xp, AT_ONCE, of_errors, *own)
    r2 = 1 - squared / xp.where(varies, variation, 1.0)
    r2 = xp.where(varies | xp.isnan(r2), r2, xp.astype(absolute == 0, r2.dtype))
    scores = (
        absolute / weight,
        squared / weight * unit * unit,
        xp.where(anchor.count > 1, r2, math.nan),
    )
    failed = has_failed(s.status) | has_failed(anchor.status)
    return Score(*(xp.where(failed, math.nan, a) for a in scores))


def _rise(xp: Backend, s: Solution, x: Array) -> Array:
    """The lines less `y_shift`. Aliased columns are left out, whatever they hold."""
    z = xp.deviations(x, s.design.shift)
    if xp.may_be_any(s.design.aliased):
        z = xp.where(s.design.aliased[..., None, :], 0.0, z)
    return xp.matvec(z, s.coef) + s.level[..., None]
