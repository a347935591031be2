"""Correcting a solution against the rows: one step of iterative refinement.

With r = y - Xβ and the factor T of the design, for which T'(X'X + λI)T is near the identity,

    β ← β + T T'(X'r - λβ),

and the residual sum of squares follows from r'r, which is a sum of small terms. What is left of the
error is the size of that step times the error of the factor, and the rounding of X'r. This costs nk
for each fit, where another factor would cost nk².
"""

import math
from collections.abc import Callable

from ..._backend import Array, Backend, replace
from ..arithmetic.guards import largest, norm
from ..arithmetic.rounding import epsilon, promise
from ..arithmetic.status import Status, flag
from ..data.problems import RowSource
from .accuracy import allowed_rss_error, squared_norms_of_inverse
from .normal_equations import interpolates
from .residual_sums import ResidualMeans, plain_error
from .solution import LinearModel, Solution, kept_factor, mean_penalty, moved

_MILD_INFLATION = 1e4  # Beyond this, a small term may lose digits although the promise holds.


def refine(
    measure: Callable[[Backend, RowSource, Solution], ResidualMeans],
    xp: Backend,
    rows: RowSource,
    s: Solution,
    model: LinearModel,
    ridge: Array | None,
) -> Solution:
    """The solution after one step of refinement. `s` is from working precision: its `unit` is 1."""
    design, factor, found = s.design, kept_factor(xp, s), measure(xp, rows, s)
    mean, moment = found.mean * float(model.has_intercept), found.moment
    if ridge is not None:
        penalty = mean_penalty(xp, design, ridge)[..., None]
        moment = moment - penalty * s.coef
    means = mean, moment, found.mean_square
    effects, unexplained = regress_residuals(xp, factor, found.offset, means)
    step = xp.matvec(factor, effects)
    if ridge is not None:
        unexplained = unexplained - xp.inner(penalty * step, 2 * s.coef + step)
    is_exact = interpolates(xp, design.count, design.aliased, model, ridge) | (unexplained < 0)
    unexplained = xp.where(is_exact, 0.0, unexplained)
    explained = xp.clip(s.explained + s.unexplained - unexplained, min=0.0)
    s = replace(s, intercept=found.intercept, explained=explained, unexplained=unexplained)
    s = moved(xp, s, step, mean)

    # A y whose squares are all 0 may only have underflowed, unless every residual is 0 too.
    holds = design.is_accurate & ((explained + unexplained > 0) | found.is_zero)
    holds = holds & _keeps_promise(xp, s, model, found, norm(xp, effects))
    is_deficient = flag(xp, xp.any(model.dependent(design.aliased), axis=-1), Status.RANK_DEFICIENT)
    return replace(s, status=xp.maximum(is_deficient, flag(xp, ~holds, Status.INACCURATE)))


def needs_no_split(xp: Backend, rows: RowSource, s: Solution) -> Array:
    """Whether residuals in working precision are likely to be enough for `refine`."""
    inflation, response = _sensitivity(xp, s)
    error = 2 * plain_error(xp, rows) * response * xp.sqrt(s.unexplained)
    is_mild = largest(xp, inflation) < _MILD_INFLATION
    return is_mild & (error <= promise(xp, rows.dtype).coef * s.y_spread(xp))


def _sensitivity(xp: Backend, s: Solution) -> tuple[Array, Array]:
    """The variance inflation factors, and the most that a standardised slope responds to X'r."""
    standard = kept_factor(xp, s) * s.design.spread[..., None]
    inflation = xp.inner(standard, standard)
    norms = squared_norms_of_inverse(xp, standard, inflation, xp.ones_like(inflation))
    return inflation, xp.sqrt(largest(xp, norms))


def regress_residuals(
    xp: Backend,
    factor: Array,
    offset: Array,
    means: tuple[Array, ...],
    is_used: Array | None = None,
) -> tuple[Array, Array]:
    """The slopes of residuals r on the whitened columns that are used, and the mean square left.

    `means` are the weighted means of r (0 without an intercept), of (x - shift) r and of r².
    """
    mean, moment, mean_square = means
    effects = xp.matvec(factor.mT, moment - offset * mean[..., None])
    effects = effects if is_used is None else xp.where(is_used, effects, 0.0)
    return effects, mean_square - mean**2 - xp.inner(effects, effects)


def _keeps_promise(
    xp: Backend, s: Solution, model: LinearModel, found: ResidualMeans, step: Array
) -> Array:
    """Whether the corrected lines are accurate. `step` is the correction's whitened norm."""
    design, eps = s.design, epsilon(xp, s.coef)
    allowed = promise(xp, model.result_type(xp, s.coef)).coef
    (inflation, response), y_spread, rms = (
        _sensitivity(xp, s),
        s.y_spread(xp),
        xp.sqrt(found.mean_square),
    )
    terms = xp.abs(s.coef) * design.spread

    # Errors in the residuals are magnified by κ alone. So is the rounding of λβ.
    residual_error = found.residual_error + eps * rms
    error = residual_error + eps * y_spread * float(model.has_ridge)
    error = error + design.factor_error * step
    # Errors in X'r are magnified by κ², and so is the rounding of T'X'r.
    moment_error = found.moment_error + eps * math.sqrt(terms.shape[-1]) * step

    slope_error = xp.sqrt(largest(xp, inflation)) * error + response * moment_error
    holds = slope_error <= allowed * xp.maximum(largest(xp, terms), y_spread)
    if model.has_intercept:
        response = 1 + norm(xp, xp.matvec(kept_factor(xp, s), design.whitened_mean) * design.spread)
        error = (1 + norm(xp, design.whitened_mean)) * error + response * moment_error
        scale = xp.inner(xp.abs(s.coef), xp.abs(design.shift + design.offset)) + y_spread
        scale = scale + xp.abs(s.y_shift + s.y_offset(xp))
        holds = holds & (error <= allowed * scale)
    rss_error = 2 * (design.factor_error * step**2 + rms * residual_error)
    squares = xp.inner(terms, terms) + y_spread**2 + s.y_shift**2
    return holds & (rss_error <= allowed_rss_error(xp, model, s.unexplained, squares))
