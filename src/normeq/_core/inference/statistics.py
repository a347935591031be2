"""What a solution says, as a statistician would name it. A failed fit says NaN.

With n rows that count, the rank p, and tss the sum of squares of y about its mean,

    df_resid = n - p,        sigma² = rss / df_resid,        r2 = 1 - rss / tss.

A `Solution` holds rss and tss - rss as mean squares over `unit**2`, which cannot overflow.

A fit is perfect if its residuals are only the rounding of y: if their root mean square is at most
rounding (|ȳ| + sd(y) + Σ |β_j| sd(x_j)) / 2. A test of an estimate that small is no test.
"""

import math

from ..._backend import Array, Backend
from ..arithmetic.guards import positive_or_one, root
from ..arithmetic.rounding import epsilon, stored_rounding
from ..arithmetic.status import has_failed
from ..solve.solution import ColumnEffects, LinearModel, Solution, variance_inflation


def coef(xp: Backend, s: Solution, model: LinearModel) -> Array:
    known = xp.where(has_failed(s.status)[..., None], math.nan, s.coef)
    if s.is_withheld is not None:
        known = xp.where(s.is_withheld[..., 1:], math.nan, known)
    if model.has_every_slope or not xp.may_be_any(s.design.aliased):
        return known
    return xp.where(model.dependent(s.design.aliased), math.nan, known)


def aliased(xp: Backend, s: Solution, model: LinearModel) -> Array:
    if model.has_every_slope or not xp.may_be_any(s.design.aliased):
        return xp.zeros_like(s.coef, dtype=xp.bool)
    return model.dependent(s.design.aliased) & ~has_failed(s.status)[..., None]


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
    return xp.where(has_failed(s.status), 0, _design_rank(xp, s, model))


def df_resid(xp: Backend, s: Solution, model: LinearModel) -> Array:
    df = s.design.count - rank(xp, s, model)
    return xp.clip(df, min=0) if model.has_ridge or model.absorbed else df


def rss(xp: Backend, s: Solution, model: LinearModel) -> Array:
    scale = s.unit * s.design.root_weight
    return unless_failed(xp, s, s.unexplained * scale * scale)


def sigma(xp: Backend, s: Solution, model: LinearModel) -> Array:
    if model.has_halflife:
        return unless_failed(xp, s, s.unit * root(xp, s.unexplained))
    scale = s.unit * s.design.root_weight
    df = df_of_noise(xp, s, model)
    return where_df_left(xp, s, df, root(xp, s.unexplained / xp.where(df > 1, df, 1.0)) * scale)


def r2(xp: Backend, s: Solution, model: LinearModel) -> Array:
    if model.absorbed is None:
        return unless_failed(xp, s, _of_total(xp, s, s.explained))
    return unless_failed(xp, s, 1 - _unexplained_share(xp, s, model.absorbed.y))


def r2_within(xp: Backend, s: Solution, model: LinearModel) -> Array:
    """The share of what the effects leave of y that the slopes explain."""
    is_rounding = xp.constant(s).y_spread(xp) <= y_rounding(xp, s, model)
    return xp.where(is_rounding | has_failed(s.status), math.nan, _of_total(xp, s, s.explained))


def r2_adj(xp: Backend, s: Solution, model: LinearModel) -> Array:
    df = df_of_noise(xp, s, model) * float(not model.has_halflife)
    slopes = xp.astype(rank(xp, s, model) - int(model.is_centred), s.coef.dtype)
    ratio = slopes / xp.where(df > 1, df, 1.0)
    if model.absorbed is not None:
        return where_df_left(
            xp, s, df, 1 - _unexplained_share(xp, s, model.absorbed.y) * (1 + ratio)
        )
    return where_df_left(xp, s, df, _of_total(xp, s, s.explained - s.unexplained * ratio))


def y_rounding(xp: Backend, s: Solution, model: LinearModel, slopes: Array | None = None) -> Array:
    """The root mean square error that computing and storing y may have made.

    `model.y_rounding` has room for a worst case, so half of it is ample for a mean over the rows.
    `slopes` may bound Σ |β_j| sd(x_j).
    """
    s, a = xp.constant((s, model.absorbed))
    if a is not None:
        slopes = xp.inner(xp.abs(s.coef), xp.where(s.design.aliased, 0.0, a.x.spread))
        size = xp.abs(a.y.mean) + a.y.spread + slopes
    else:
        slopes = xp.inner(xp.abs(s.coef), s.design.spread) if slopes is None else slopes
        size = xp.abs(s.y_shift + s.y_offset(xp)) + s.y_spread(xp) + slopes
    return stored_rounding(xp, model.y_rounding, size) / 2 * size


def is_perfect(xp: Backend, s: Solution, model: LinearModel) -> Array:
    """Whether the residuals are no larger than `y_rounding`."""
    return s.unit * xp.sqrt(xp.constant(s.unexplained)) <= y_rounding(xp, s, model)


def is_only_rounding(xp: Backend, s: Solution, model: LinearModel, effects: Array) -> Array:
    """Whether the fit is perfect, and the rounding of y could make these `(..., q)` effects.

    An effect is an estimate over the norm of its combination of the whitened terms.
    """
    s = xp.constant(s)
    if not xp.is_traced(effects):  # A bound on the slopes shows most fits to be far from perfect.
        most = s.unit * xp.sqrt(s.explained) * xp.sum(xp.sqrt(variance_inflation(xp, s)), axis=-1)
        if not xp.may_be_any(s.residual_rms(xp) <= y_rounding(xp, s, model, most)):
            return xp.zeros_like(effects, dtype=xp.bool)
    is_small = xp.abs(effects) <= y_rounding(xp, s, model)[..., None]
    return is_small & is_perfect(xp, s, model)[..., None]


def ridge(xp: Backend, s: Solution, model: LinearModel) -> Array:
    penalty = xp.zeros_like(s.unit) if s.ridge is None else xp.astype(s.ridge, s.unit.dtype)
    return unless_failed(xp, s, penalty)


def loo_mse(xp: Backend, s: Solution, model: LinearModel) -> Array:
    return unless_failed(xp, s, s.loo_mse)


def _design_rank(xp: Backend, s: Solution, model: LinearModel) -> Array:
    """The rank of each design, whatever became of its targets."""
    others = model.other_terms if s.design.other_terms is None else s.design.other_terms
    return xp.count_nonzero(~s.design.aliased, axis=-1) + others


def df_of_noise(xp: Backend, s: Solution, model: LinearModel) -> Array:
    """The degrees of freedom for estimating σ², as floats, for each design. A ridge leaves none."""
    df = s.design.count - _design_rank(xp, s, model)
    return xp.astype(df, s.coef.dtype) * float(not model.has_ridge)


def where_df_left(xp: Backend, s: Solution, df: Array, values: Array) -> Array:
    """The values, with NaN for the fits that failed or have no degrees of freedom."""
    return xp.where(has_failed(s.status) | (df < 1), math.nan, values)


def unless_failed(xp: Backend, s: Solution, values: Array) -> Array:
    """The values, with NaN for the fits that failed."""
    return xp.where(has_failed(s.status), math.nan, values)


def _unexplained_share(xp: Backend, s: Solution, y: ColumnEffects) -> Array:
    """With absorbed effects: `rss` over the sum of squares of y about its mean."""
    varies = y.spread > epsilon(xp, y.mean) ** 1.25 * xp.abs(y.mean)
    share = s.unexplained * (s.unit / positive_or_one(xp, y.spread)) ** 2
    return xp.where(varies, share, math.nan)


def _of_total(xp: Backend, s: Solution, part: Array) -> Array:
    """A mean square over that of y. It is NaN if y is constant, but its derivatives are not."""
    total = s.explained + s.unexplained
    divisor = positive_or_one(xp, total) if xp.differentiates else total
    return xp.where(total > 0, part / divisor, math.nan)
