"""Rows that depend on others, for a minimum norm. They make the dual equations singular.

They are the aliased columns of the transpose of [1, X], whose own columns are first rescaled, so
that units do not change the rank. Each gives a null vector, and with those as the columns of N, no
slopes can fit the part of y that is

    r = S⁻¹N (N'S⁻¹N)⁻¹ N'y,        S = diag(share).

The rest of y is fitted exactly, and the independent rows are enough to find its slopes.
"""

import math

from ...._backend import Array, Backend, record, replace
from ...arithmetic.guards import largest, norm, positive_or_one
from ...arithmetic.rounding import epsilon
from ...data.rows import Rows
from ...moments.sums import product_sums
from ..dependent_columns import drop_dependent_columns
from ..normal_equations import masked_factor
from ..solution import LinearModel, variance_inflation
from .equations import Dual


@record
class Dependence:
    """Which rows the equations leave out, and what that leaves of y."""

    is_left_out: Array  # (..., n): absent or dependent
    is_sure: Array
    residuals: Array  # (..., n)
    error: Array  # Of each of the residuals.


def independent(xp: Backend, dual: Dual, is_sure: Array) -> Dependence:
    """That only the absent rows are left out, in the designs of `is_sure`."""
    residuals = xp.zeros_like(dual.y) + xp.zeros_like(is_sure, dtype=dual.y.dtype)[..., None]
    is_left_out = dual.is_absent(xp) & xp.ones_like(is_sure)[..., None]
    return Dependence(is_left_out, is_sure, residuals, residuals[..., 0])


def dependence(xp: Backend, rows: Rows, dual: Dual, model: LinearModel) -> Dependence:
    """Find the dependent rows. This holds a copy of X for each design."""
    x = dual.weighting.masked(xp, xp.astype(rows.x.mT[..., None, :, :], rows.dtype))
    x = x / xp.power_of_two(positive_or_one(xp, xp.max(xp.abs(x), axis=-1, keepdims=True)))
    if model.has_intercept:
        x = xp.concat([dual.weighting.masked(xp, xp.ones_like(x[..., :1, :])), x], axis=-2)
    rounding = model.x_rounding if isinstance(model.x_rounding, float) else max(model.x_rounding)
    of_rows = LinearModel(has_intercept=False, x_rounding=rounding)
    transposed = Rows(x, xp.zeros_like(x[..., :1]), None, x.dtype)
    s = drop_dependent_columns(xp, transposed, None, of_rows, product_sums(xp, transposed))

    amplification = xp.sqrt(1 + xp.sum(variance_inflation(xp, s), axis=-1))
    error = 2 * epsilon(xp, x) * amplification  # Of the null vectors.
    aliased, null = s.design.aliased[..., 0, :], s.design.factor[..., 0, :, :]
    residuals, conditioning = inconsistent_part(xp, dual, null, aliased & ~dual.is_absent(xp))
    error = error[..., 0] * conditioning * norm(xp, xp.where(dual.is_absent(xp), 0.0, dual.v))
    return Dependence(aliased, s.design.factor_error[..., 0] < math.inf, residuals, error)


def inconsistent_part(
    xp: Backend, dual: Dual, null: Array, is_dependent: Array
) -> tuple[Array, Array]:
    """r, from the null vectors of the dependent rows; and how it magnifies their errors, or 0."""
    null = xp.where(is_dependent[..., None, :], null, 0.0)
    inverse_share = replace(dual, mean_penalty=xp.ones_like(dual.root_weight)).penalties(xp)
    spread_null = null * inverse_share[..., None]
    gram = null.mT @ spread_null
    factor = masked_factor(xp, gram, ~is_dependent)
    effects = xp.matvec(factor.mT, xp.matvec(null.mT, dual.v))
    residuals = xp.matvec(spread_null, xp.matvec(factor, effects))
    # An error in the entry of a light row is divided by its share.
    is_present = ~dual.is_absent(xp)
    lightest = largest(xp, xp.where(is_present, inverse_share, 0.0))[..., None]
    gains = xp.inner(factor, factor) * xp.inner(null.mT, null.mT) * lightest
    return residuals, largest(xp, gains)
