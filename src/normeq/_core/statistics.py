"""What a solution says, as a statistician would name it. A failed fit says NaN."""

import math

from .._backend import Array, Backend
from .solve import Model, Solution
from .status import has_failed


def coef(xp: Backend, s: Solution, model: Model) -> Array:
    return xp.where(s.design.aliased | has_failed(s.status)[..., None], math.nan, s.coef)


def aliased(xp: Backend, s: Solution, model: Model) -> Array:
    return s.design.aliased & ~has_failed(s.status)[..., None]


def intercept(xp: Backend, s: Solution, model: Model) -> Array:
    return unless_failed(xp, s, s.intercept)


def n_obs(xp: Backend, s: Solution, model: Model) -> Array:
    return s.design.count + xp.zeros_like(s.status)


def rank(xp: Backend, s: Solution, model: Model) -> Array:
    terms = xp.count_nonzero(~s.design.aliased, axis=-1) + int(model.has_intercept)
    return xp.where(has_failed(s.status), 0, terms)


def df_resid(xp: Backend, s: Solution, model: Model) -> Array:
    return s.design.count - rank(xp, s, model)


def rss(xp: Backend, s: Solution, model: Model) -> Array:
    return unless_failed(xp, s, (s.residual_rms * s.design.root_weight) ** 2)


def sigma(xp: Backend, s: Solution, model: Model) -> Array:
    df = xp.astype(df_resid(xp, s, model), s.coef.dtype)
    root_rss = s.residual_rms * s.design.root_weight
    return unless_failed(xp, s, ratio(xp, root_rss, xp.sqrt(df)))


def r2(xp: Backend, s: Solution, model: Model) -> Array:
    return unless_failed(
        xp, s, ratio(xp, s.fitted_rms, xp.hypot(s.fitted_rms, s.residual_rms)) ** 2
    )


def r2_adj(xp: Backend, s: Solution, model: Model) -> Array:
    df = xp.astype(df_resid(xp, s, model), s.coef.dtype)
    slopes = xp.astype(rank(xp, s, model) - int(model.has_intercept), s.coef.dtype)
    unexplained = ratio(xp, s.residual_rms, xp.hypot(s.fitted_rms, s.residual_rms)) ** 2
    return r2(xp, s, model) - ratio(xp, unexplained * slopes, df)


def unless_failed(xp: Backend, s: Solution, values: Array) -> Array:
    """The values, with NaN for the fits that failed."""
    return xp.where(has_failed(s.status), math.nan, values)


def ratio(xp: Backend, a: Array, b: Array) -> Array:
    """`a / b` where b is positive, and NaN elsewhere, in a way that keeps derivatives finite."""
    return xp.where(b > 0, a / xp.where(b > 0, b, 1.0), math.nan)
