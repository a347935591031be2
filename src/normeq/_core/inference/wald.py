"""Wald tests that several combinations of the terms have given values, Rβ = q.

    F = (Rβ - q)' (R V R')⁻¹ (Rβ - q) / rank(R),

where V is the covariance of β. R is first made orthonormal on the whitened terms.
"""

import math
from typing import Any, Generic, NamedTuple

from ..._backend import A, Array, Backend
from ..arithmetic.guards import positive_or_one, quotient, root, scaled_rows
from ..arithmetic.rounding import ROUNDING, epsilon
from ..arithmetic.status import has_failed
from ..solve.solution import kept_factor
from .estimates import FittedModel, combined, df_of_tests, least_variance, scale_of_cov
from .statistics import is_only_rounding
from .whitening import with_first


class FTest(NamedTuple, Generic[A]):
    """A Wald test, as F."""

    statistic: A
    pvalue: A
    df_num: A
    """The number of contrasts that are not implied by those before them."""
    df_den: A


def f_test(xp: Backend, fit: FittedModel, contrasts: Array, value: Array) -> FTest:
    """The test that each row of `(r, p)`, or the one row `(p,)`, times the terms has its value."""
    estimate, on_whitened, estimable = combined(xp, fit, contrasts)
    basis, mixing, is_new = _orthonormal(xp, on_whitened)
    # A contrast that others imply must be given the value that they imply.
    value = xp.broadcast_to(value, (*[1] * (mixing.ndim - 2), estimate.shape[-1]))
    root_eps = math.sqrt(epsilon(xp, value))
    noise = root_eps * xp.max(xp.abs(mixing), axis=-1) * xp.max(xp.abs(value))
    holds = xp.all(estimable & (is_new | (xp.abs(xp.matvec(mixing, value)) <= noise)), axis=-1)
    return _wald(xp, fit, basis, xp.matvec(mixing, estimate - value), is_new, holds)


def overall(xp: Backend, fit: FittedModel) -> FTest:
    """The test that every slope is 0."""
    s, kept = fit.solution, ~fit.solution.design.aliased
    if fit.meat is None and s.design.other_terms is None:
        is_testable = _is_above_rounding(xp, fit, s.explained)
        return _as_f(xp, fit, s.explained * df_of_tests(xp, fit), kept, is_testable)
    basis, mixing, is_new = _orthonormal(xp, with_first(xp, 0.0, kept_factor(xp, s), fit.model))
    return _wald(xp, fit, basis, xp.matvec(mixing, s.coef), is_new, holds=True)


def _wald(
    xp: Backend, fit: FittedModel, basis: Array, effects: Array, is_new: Array, holds: Array
) -> FTest:
    """The test of orthonormal combinations of the whitened terms, which come to `effects`."""
    effects = xp.where(is_new, effects / fit.solution.unit[..., None], 0.0)
    squares, meat = xp.inner(effects, effects), fit.meat
    holds = holds & _is_above_rounding(xp, fit, squares)
    if meat is None:
        return _as_f(xp, fit, squares * df_of_tests(xp, fit), is_new, holds)

    # Made orthonormal once more, in units of the meat, large variances do not swamp small ones.
    identity = xp.identity(basis)
    sd = xp.constant(xp.diagonal(meat.matrix) + least_variance(xp, meat, identity))
    sd = xp.sqrt(positive_or_one(xp, sd))[..., None, :]
    rows, mixing, is_kept = _orthonormal(xp, basis @ meat.rotation * sd)
    rows = rows / sd
    identity = xp.identity(basis.mT)
    covariance = rows @ meat.matrix @ rows.mT + xp.where(is_kept[..., None], 0.0, identity)

    # With too few clusters it is singular. A trial factoring keeps NaN from the real one.
    of_variance_1 = xp.kernels.inverse_cholesky(xp.constant(covariance)).mT @ xp.constant(rows)
    is_clear = is_kept & (least_variance(xp, xp.constant(meat), of_variance_1) < 1)
    count = xp.astype(xp.count_nonzero(is_new, axis=-1), sd.dtype)
    is_one_way = fit.model.cov == "cluster" and not fit.model.is_two_way
    max_rank = meat.df if is_one_way else math.inf  # Clusters' scores add up to 0.
    is_regular = xp.all(~is_new | is_clear, axis=-1) & (count <= max_rank)
    covariance = xp.where(is_regular[..., None, None], covariance, identity)
    factor = xp.kernels.inverse_cholesky(covariance)
    effects = xp.matvec(factor.mT, xp.where(is_kept, xp.matvec(mixing, effects), 0.0))
    return _as_f(xp, fit, xp.inner(effects, effects), is_new, holds & is_regular)


def _is_above_rounding(xp: Backend, fit: FittedModel, squares: Array) -> Array:
    """Whether effects with this sum of squares, over `unit**2`, are more than a perfect fit's."""
    s = xp.constant(fit.solution)
    length = (s.unit * xp.sqrt(xp.constant(squares)))[..., None]
    return ~is_only_rounding(xp, s, fit.model, length)[..., 0]


def _as_f(xp: Backend, fit: FittedModel, squares: Array, is_new: Array, holds: Array) -> FTest:
    s = fit.solution
    zero = xp.zeros_like(s.status)
    df_num, df_den = xp.count_nonzero(is_new, axis=-1) + zero, df_of_tests(xp, fit)
    known = holds & (df_num > 0) & (df_den > 0) & ~has_failed(s.status)
    counts = xp.clip(xp.astype(df_num, squares.dtype), min=1.0), xp.clip(df_den, min=1.0)
    statistic = quotient(xp, squares / counts[0], scale_of_cov(xp, fit))
    pvalue = xp.f_tail(root(xp, xp.where(known, statistic, 1.0)), *counts, is_new.shape[-1])
    statistic, pvalue = (xp.where(known, a, math.nan) for a in (statistic, pvalue))
    df_num = xp.where(has_failed(s.status), zero, df_num)
    return FTest(statistic, pvalue, df_num, xp.astype(xp.clip(df_den, min=0.0), zero.dtype) + zero)


def _orthonormal(xp: Backend, rows: Array) -> tuple[Array, Array, Array]:
    """An orthonormal basis `mixing @ rows` (modified Gram-Schmidt), and which rows add to it."""
    rows, scale = scaled_rows(xp, rows)
    count, width = rows.shape[-2:]
    index = xp.indices(count, rows)[:, None]
    identity = xp.identity(scale)
    least = width * (ROUNDING * epsilon(xp, rows)) ** 2

    def step(j: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
        table, is_new = state
        row = xp.slice_along(table, -2, j, 1)
        squares = xp.inner(row[..., :width], row[..., :width])[..., None]
        adds = squares > least
        row = row / xp.sqrt(xp.where(adds, squares, 1.0))
        overlap = xp.where(adds & (index > j), table[..., :width] @ row[..., :width].mT, 0.0)
        return xp.where(index == j, row, table - overlap * row), is_new | (adds & (index == j))

    table = xp.concat([rows, identity / scale[..., None]], axis=-1)
    table, is_new = xp.loop(step, count, (table, xp.zeros_like(scale[..., None], dtype=xp.bool)))
    return xp.where(is_new, table[..., :width], 0.0), table[..., width:], is_new[..., 0]
