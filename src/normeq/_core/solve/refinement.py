"""Correcting a solution against the rows: one step of iterative refinement.

With r = y - Xβ and the factor T of the design, for which T'(X'X + λI)T is near the identity,

    β ← β + T T'(X'r - λβ),

and the residual sum of squares follows from r'r, which is a sum of small terms. Both Xβ and X'r
cancel, so they are split to gain digits. What is left of the error is then the size of the step
times the error of the factor. This costs nk for each fit, where another factor would cost nk².
"""

import math
from typing import NamedTuple

from ..._backend import Array, Backend, record, replace, static
from ..arithmetic.guards import largest, norm, positive_or_one
from ..arithmetic.rounding import epsilon, promise
from ..arithmetic.splitting import (
    Split,
    grid_share,
    on_grid,
    split,
    split_about,
    split_matvec,
    term_norms,
)
from ..arithmetic.status import Status, flag
from ..data.passes import SPLIT
from ..data.problems import Block, RowSource
from ..moments.sums import relative_weights
from .accuracy import allowed_rss_error
from .normal_equations import interpolates
from .solution import LinearModel, Solution, kept_factor, mean_penalty, moved, variance_inflation


@record
class _Line:
    """A solution's lines about a centre near the mean, and the norms to split each part by."""

    x_centre: Array  # (..., k)
    y_centre: Array
    rise: Array  # The line at `x_centre`, less `y_centre`.
    coef: Array  # (..., k)
    x_norm: Array  # (..., k)
    y_norm: Array
    coef_norm: Array  # (..., k)
    residual_norm: Array  # That of the residuals times their weights.
    root_weight: Array
    least_share: float = static()  # A lighter row may be so large that its split is not exact.


class _ResidualSums(NamedTuple):
    """For q = w r, the sums of q and of x q, each as an exact part and a small one; and of q r."""

    total_hi: Array
    total_lo: Array
    moment_hi: Array  # (..., k)
    moment_lo: Array
    square: Array
    low_square: Array  # The same for the part of q that is not summed exactly.
    nonzero: Array  # How many residuals are not 0.
    light: Array  # How many rows are lighter than `least_share`.


def refine(
    xp: Backend, rows: RowSource, s: Solution, model: LinearModel, ridge: Array | None
) -> Solution:
    """The solution after one step of refinement. `s` is from working precision: its `unit` is 1."""
    design, factor, line = s.design, kept_factor(xp, s), _line(xp, s, rows)
    sums = _ResidualSums(*rows.accumulate(xp, SPLIT, _residual_sums, line))
    weight = 1 if rows.is_weighted else rows.n
    mean = (sums.total_hi + sums.total_lo) * (model.has_intercept / weight)
    moment, mean_square = (sums.moment_hi + sums.moment_lo) / weight, sums.square / weight
    if ridge is not None:
        penalty = mean_penalty(xp, design, ridge)[..., None]
        moment = moment - penalty * s.coef
    offset = design.shift - line.x_centre + design.offset
    effects, unexplained = regress_residuals(xp, factor, offset, (mean, moment, mean_square))
    step = xp.matvec(factor, effects)
    if ridge is not None:
        unexplained = unexplained - xp.inner(penalty * step, 2 * s.coef + step)
    is_exact = interpolates(xp, design.count, design.aliased, model, ridge) | (unexplained < 0)
    unexplained = xp.where(is_exact, 0.0, unexplained)
    explained = xp.clip(s.explained + s.unexplained - unexplained, min=0.0)
    new = replace(moved(xp, s, step, mean), explained=explained, unexplained=unexplained)
    if model.has_intercept:
        rest = mean - xp.inner(line.x_centre + offset, step)
        new = replace(new, intercept=_intercept(xp, line, rest))

    # A y whose squares are all 0 may only have underflowed, unless every residual is 0 too.
    holds = design.is_accurate & ((explained + unexplained > 0) | (sums.nonzero == 0))
    holds = holds & _keeps_promise(xp, rows, new, model, sums, norm(xp, effects))
    is_deficient = flag(xp, xp.any(design.aliased, axis=-1), Status.RANK_DEFICIENT)
    return replace(new, status=xp.maximum(is_deficient, flag(xp, ~holds, Status.INACCURATE)))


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


def _line(xp: Backend, s: Solution, rows: RowSource) -> _Line:
    design, root_n, tiny = s.design, math.sqrt(rows.n), epsilon(xp, s.coef) ** 2
    y_spread, y_offset = s.y_spread(xp), s.y_offset(xp)
    x_norm, y_norm = (xp.where(a > 0, a * root_n, tiny) for a in (design.spread, y_spread))
    x_centre = on_grid(xp, design.shift + design.offset, x_norm)
    y_centre = on_grid(xp, s.y_shift + y_offset, y_norm)
    rise = s.y_shift - y_centre + y_offset
    rise = rise + xp.inner(x_centre - design.shift - design.offset, s.coef)
    # The first pass's `rss` may have cancelled, but by no more than the error of its factor.
    rms = xp.sqrt(s.unexplained + design.factor_error * (s.explained + s.unexplained))
    residual_norm = positive_or_one(xp, rms) * (1 / root_n if rows.is_weighted else root_n)
    norms = x_norm, y_norm, term_norms(xp, x_norm, s.coef, y_norm), residual_norm
    return _Line(x_centre, y_centre, rise, s.coef, *norms, design.root_weight, 1 / (16 * rows.n))


def _intercept(xp: Backend, line: _Line, rest: Array) -> Array:
    """The line at 0, plus a little. It may be far smaller than its terms, so those are split."""
    size = positive_or_one(xp, xp.abs(line.x_centre))
    centre = split(xp, line.x_centre[..., None, :], size[..., None, :])
    at_centre = split_matvec(xp, centre, line.coef, term_norms(xp, size, line.coef))
    return (line.y_centre - at_centre.hi[..., 0]) + (line.rise - at_centre.lo[..., 0] + rest)


def _residual_sums(xp: Backend, block: Block, line: _Line) -> tuple[Array, ...]:
    """A block's terms of `_ResidualSums`."""
    z = split_about(xp, block.x, line.x_centre[..., None, :], line.x_norm[..., None, :])
    v = split_about(xp, block.y, line.y_centre[..., None], line.y_norm[..., None])
    fitted = split_matvec(xp, z, line.coef, line.coef_norm)
    exact, small = v.hi - fitted.hi, v.lo - fitted.lo - line.rise[..., None]
    r, w = exact + small, relative_weights(xp, block, line.root_weight)
    if w is None:  # Then not even r need be rounded.
        q, hi = r, on_grid(xp, r, line.residual_norm[..., None])
        parts = Split(hi, exact - hi + small)
        low_square = xp.inner(parts.lo, parts.lo)
    else:
        r = xp.where(block.w != 0, r, 0.0)
        parts = split(xp, q := w * r, line.residual_norm[..., None])
        low_square = xp.inner(parts.lo / positive_or_one(xp, w), parts.lo)
    totals = xp.sum(parts.hi, axis=-1), xp.sum(parts.lo, axis=-1)
    moment = xp.matvec(z.hi.mT, parts.hi), xp.matvec(z.hi.mT, parts.lo) + xp.matvec(z.lo.mT, q)
    nonzero = xp.count_nonzero(r, axis=-1)
    light = (
        0 * nonzero
        if w is None
        else xp.count_nonzero((block.w != 0) & (w < line.least_share), axis=-1)
    )
    return *totals, *moment, xp.inner(q, r), low_square, nonzero, light


def _keeps_promise(
    xp: Backend, rows: RowSource, s: Solution, model: LinearModel, sums: _ResidualSums, step: Array
) -> Array:
    """Whether the corrected lines are accurate, by a bound on their error in whitened coordinates.

    `step` is the norm of the correction there.
    """
    design, eps, k = s.design, epsilon(xp, s.coef), rows.k
    allowed = promise(xp, model.result_type(xp, s.coef)).coef
    weight = 1 if rows.is_weighted else rows.n
    rms, low_rms = xp.sqrt(sums.square / weight), xp.sqrt(sums.low_square / weight)
    inflation, y_spread = variance_inflation(xp, s), s.y_spread(xp)
    terms = xp.abs(s.coef) * design.spread
    squares = xp.inner(terms, terms) + y_spread**2
    sum_error = SPLIT.relative_error(xp, rows.n, k, rows.dtype)
    low_share = min(grid_share(xp, terms) * math.sqrt(rows.n), 1.0)  # Of `lo` in a column.

    # Errors in the residuals are magnified by κ alone. So is the rounding of λβ.
    rounded = low_share * (1 + math.sqrt(k)) * (y_spread + xp.sum(terms, axis=-1))
    rounded = xp.where(sums.light > 0, (1 + math.sqrt(k) / 4) * xp.sqrt(squares), rounded)
    residual_error = eps * (rms + rounded)
    error = residual_error + eps * y_spread * float(model.has_ridge)
    # Errors in X'r are magnified by κ², and so is the rounding of T'X'r.
    moment_error = sum_error * (low_share * rms + low_rms) + eps * math.sqrt(k) * step
    amplification = xp.sqrt(1 + xp.sum(inflation, axis=-1))
    error = error + design.factor_error * step + amplification * moment_error

    scale = xp.maximum(largest(xp, terms), y_spread)
    holds = xp.sqrt(largest(xp, inflation)) * error <= allowed * scale
    if model.has_intercept:
        scale = xp.inner(xp.abs(s.coef), xp.abs(design.shift + design.offset)) + y_spread
        scale = scale + xp.abs(s.y_shift + s.y_offset(xp))
        holds = holds & ((1 + norm(xp, design.whitened_mean)) * error <= allowed * scale)
    rss_error = (design.factor_error + sum_error) * step**2 + 2 * rms * residual_error
    return holds & (rss_error <= allowed_rss_error(xp, model, s.unexplained, squares))
