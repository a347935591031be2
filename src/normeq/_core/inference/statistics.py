"""What a solution says, as a statistician would name it. A failed fit says NaN.

With n rows that count, the rank p, and tss the sum of squares of y about its mean,

    df_resid = n - p,        sigma² = rss / df_resid,        r2 = 1 - rss / tss.

A `Solution` holds rss and tss - rss as mean squares over `unit**2`, which cannot overflow.
"""

import math

from ..._backend import Array, Backend
from ..arithmetic.status import has_failed
from ..solve.solution import LinearModel, Solution


def coef(xp: Backend, s: Solution, model: LinearModel) -> Array:
    known = xp.where(has_failed(s.status)[..., None], math.nan, s.coef)
    if s.is_withheld is not None:
        known = xp.where(s.is_withheld[..., 1:], math.nan, known)
    return (
        xp.where(left_out(xp, s, model), math.nan, known)
        if xp.may_be_any(s.design.aliased)
        else known
    )


def aliased(xp: Backend, s: Solution, model: LinearModel) -> Array:
    if not xp.may_be_any(s.design.aliased):
        return xp.zeros_like(s.coef, dtype=xp.bool)
    return left_out(xp, s, model) & ~has_failed(s.status)[..., None]


def intercept(xp: Backend, s: Solution, model: LinearModel) -> Array:
    known = unless_failed(xp, s, s.intercept)
    return known if s.is_withheld is None else xp.where(s.is_withheld[..., 0], math.nan, known)


def status(xp: Backend, s: Solution, model: LinearModel) -> Array:
    return s.status + 0  # A copy, as the array may be writable.


def n_obs(xp: Backend, s: Solution, model: LinearModel) -> Array:
    return s.design.count + xp.zeros_like(s.status)


def n_absent(xp: Backend, s: Solution, model: LinearModel) -> Array:
    return xp.zeros_like(s.status) + (0 if s.design.tally is None else s.design.tally.absent)


def rank(xp: Backend, s: Solution, model: LinearModel) -> Array:
    return xp.where(has_failed(s.status), 0, kept_terms(xp, s, model))


def df_resid(xp: Backend, s: Solution, model: LinearModel) -> Array:
    df = s.design.count - rank(xp, s, model)
    return xp.clip(df, min=0) if model.has_ridge else df


def rss(xp: Backend, s: Solution, model: LinearModel) -> Array:
    scale = s.unit * s.design.root_weight
    return unless_failed(xp, s, s.unexplained * scale * scale)


def sigma(xp: Backend, s: Solution, model: LinearModel) -> Array:
    scale = s.unit * s.design.root_weight
    df = freedom(xp, s, model)
    return where_free(xp, s, df, root(xp, s.unexplained / xp.where(df > 1, df, 1.0)) * scale)


def r2(xp: Backend, s: Solution, model: LinearModel) -> Array:
    return unless_failed(xp, s, ratio(xp, s.explained, s.explained + s.unexplained))


def r2_adj(xp: Backend, s: Solution, model: LinearModel) -> Array:
    df = freedom(xp, s, model)
    slopes = xp.astype(rank(xp, s, model) - int(model.has_intercept), s.coef.dtype)
    expected = s.unexplained * slopes / xp.where(df > 1, df, 1.0)
    return where_free(xp, s, df, ratio(xp, s.explained - expected, s.explained + s.unexplained))


def kept_terms(xp: Backend, s: Solution, model: LinearModel) -> Array:
    """The rank of each design, whatever became of its targets."""
    return xp.count_nonzero(~s.design.aliased, axis=-1) + int(model.has_intercept)


def left_out(xp: Backend, s: Solution, model: LinearModel) -> Array:
    """The columns that have no slope."""
    return xp.zeros_like(s.design.aliased) if model.minimum_norm else s.design.aliased


def freedom(xp: Backend, s: Solution, model: LinearModel) -> Array:
    """The degrees of freedom that the noise is estimated with, as floats. A ridge leaves none."""
    return xp.astype(df_resid(xp, s, model), s.coef.dtype) * float(not model.has_ridge)


def where_free(xp: Backend, s: Solution, df: Array, values: Array) -> Array:
    """The values, with NaN for the fits that failed or have no freedom."""
    return xp.where(has_failed(s.status) | (df < 1), math.nan, values)


def unless_failed(xp: Backend, s: Solution, values: Array) -> Array:
    """The values, with NaN for the fits that failed."""
    return xp.where(has_failed(s.status), math.nan, values)


def ratio(xp: Backend, a: Array, b: Array) -> Array:
    """`a / b` where b is positive, and NaN elsewhere, in a way that keeps derivatives finite."""
    return xp.where(b > 0, a / (xp.where(b > 0, b, 1.0) if xp.differentiates else b), math.nan)


def root(xp: Backend, a: Array) -> Array:
    """The square root, with a derivative of 0 at 0. A rounding error below 0 counts as 0."""
    return xp.where(a <= 0, 0.0, xp.sqrt(xp.where(a <= 0, 1.0, a)))
