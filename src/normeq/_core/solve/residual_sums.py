"""The pass of a correction: sums of the residuals r = y - β₀ - Xβ, and of their products with X.

Both Xβ and X'r cancel. Where that would matter, each product is split to gain digits.
"""

import math
from typing import NamedTuple

from ..._backend import Array, Backend, record, static
from ..arithmetic.guards import largest, positive_or_one
from ..arithmetic.rounding import epsilon
from ..arithmetic.splitting import (
    Split,
    grid_share,
    on_grid,
    split,
    split_about,
    split_matvec,
    term_norms,
)
from ..data.passes import RESIDUALS, SPLIT
from ..data.problems import Block, RowSource
from ..moments.sums import relative_weights
from .solution import Solution, variance_inflation

# One grid for all the rows has too few digits beyond this many, and this variance inflation.
_LONG, _SEVERE_INFLATION = 2**17, 1e7


class ResidualMeans(NamedTuple):
    """Weighted means over each fit's rows, with x measured from a centre, and their errors."""

    offset: Array  # (..., k): of x
    mean: Array  # Of r.
    moment: Array  # (..., k): of x r
    mean_square: Array  # Of r².
    is_zero: Array  # Whether every residual is 0, and not only too small to square.
    intercept: Array  # That of the line that the residuals are from.
    residual_error: Array  # The root mean square error of r, beyond its own rounding.
    moment_error: Array  # That of `moment`, for a column with a spread of 1.


def residual_means(xp: Backend, rows: RowSource, s: Solution) -> ResidualMeans:
    """The means in working precision."""

    def sums(xp: Backend, block: Block, s: Solution) -> tuple[Array, ...]:
        z, v = xp.deviations(block.x, s.design.shift), xp.row_deviations(block.y, s.y_shift)
        r = v - xp.matvec(z, s.coef) - s.centred_intercept[..., None]
        r, w = _where_present(xp, block, r), relative_weights(xp, block, s.design.root_weight)
        return *xp.kernels.target_products(z, r, w), xp.count_nonzero(r, axis=-1)

    design = s.design
    *totals, nonzero = rows.accumulate(xp, RESIDUALS, sums, s)
    mean, moment, mean_square = (a / _total_weight(rows) for a in totals)
    terms = s.coef * xp.hypot(design.spread, design.offset)
    size = xp.sqrt(xp.inner(terms, terms) + s.explained + s.centred_intercept**2)
    stretch = xp.sqrt(1 + largest(xp, (design.offset / positive_or_one(xp, design.spread)) ** 2))
    return ResidualMeans(
        *(design.offset, mean, moment, mean_square, nonzero == 0),
        intercept=s.y_shift - xp.inner(design.shift, s.coef) + s.centred_intercept,
        residual_error=_sum_error(xp, rows) * size,
        moment_error=plain_error(xp, rows) * stretch * xp.sqrt(mean_square),
    )


def plain_error(xp: Backend, rows: RowSource) -> float:
    """The error of a sum in `residual_means`, over the sum of its terms' magnitudes."""
    return RESIDUALS.relative_error(xp, rows.n, rows.k, rows.dtype)


@record
class _Line:
    """A solution's lines about a centre near the mean, and the norms to split each part by."""

    x_centre: Array  # (..., k)
    y_centre: Array
    rise: Array  # The line at `x_centre`, less `y_centre`.
    coef: Array  # (..., k)
    x_norm: Array  # (..., k)
    y_norm: Array
    residual_norm: Array  # That of the residuals times their weights.
    root_weight: Array
    n: int = static()
    is_finer: bool = static()  # Whether each block is split on a grid of its own.


class _SplitSums(NamedTuple):
    """For q = w r: the sums of q and of x q, each as an exact part and a small one."""

    total_hi: Array
    total_lo: Array
    moment_hi: Array  # (..., k)
    moment_lo: Array
    square: Array  # Of q r.
    low_square: Array  # The same for the small part of q.
    x_low_square: Array  # (..., k): a bound on it for the small part of x
    nonzero: Array  # How many residuals are not 0.
    light: Array  # How many rows are so light that they may be too large for their split.


def split_residual_means(xp: Backend, rows: RowSource, s: Solution) -> ResidualMeans:
    """The means with about half as many digits again."""
    design, line, weight = s.design, _line(xp, s, rows), _total_weight(rows)
    sums = _SplitSums(*rows.accumulate(xp, SPLIT, _split_sums, line))
    mean_square, terms, y_spread = (
        sums.square / weight,
        xp.abs(s.coef) * design.spread,
        s.y_spread(xp),
    )
    low_terms = 4 * grid_share(xp, terms) * math.sqrt(rows.n) * (y_spread + xp.sum(terms, axis=-1))
    rounded = xp.where(sums.light > 0, xp.sqrt(xp.inner(terms, terms) + y_spread**2), low_terms)
    x_low = largest(xp, sums.x_low_square / weight / positive_or_one(xp, design.spread) ** 2)
    low_products = xp.sqrt(x_low * mean_square) + xp.sqrt(sums.low_square / weight)
    return ResidualMeans(
        offset=design.shift - line.x_centre + design.offset,
        mean=(sums.total_hi + sums.total_lo) / weight,
        moment=(sums.moment_hi + sums.moment_lo) / weight,
        mean_square=mean_square,
        is_zero=sums.nonzero == 0,
        intercept=_intercept(xp, line),
        residual_error=_sum_error(xp, rows) * rounded,
        moment_error=SPLIT.relative_error(xp, rows.n, rows.k, rows.dtype) * low_products,
    )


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
    norms = x_norm, y_norm, residual_norm
    is_finer = not rows.is_weighted and rows.n > _LONG
    is_finer = is_finer and xp.may_be_any(variance_inflation(xp, s) > _SEVERE_INFLATION)
    return _Line(x_centre, y_centre, rise, s.coef, *norms, design.root_weight, rows.n, is_finer)


def _intercept(xp: Backend, line: _Line) -> Array:
    """The line at 0. It may be far smaller than its terms, so those are split."""
    size = positive_or_one(xp, xp.abs(line.x_centre))
    centre = split(xp, line.x_centre[..., None, :], size[..., None, :])
    at_centre = split_matvec(xp, centre, line.coef, term_norms(xp, size, line.coef))
    return (line.y_centre - at_centre.hi[..., 0]) + (line.rise - at_centre.lo[..., 0])


def _split_sums(xp: Backend, block: Block, line: _Line) -> tuple[Array, ...]:
    """A block's terms of `_SplitSums`."""
    length, w = block.y.shape[-1], relative_weights(xp, block, line.root_weight)
    x_norm, q_norm, is_finer = line.x_norm, line.residual_norm, line.is_finer
    if is_finer:  # A block has far smaller norms than the whole, and so a finer grid.
        ends = xp.max(block.x, axis=-2) - line.x_centre, line.x_centre - xp.min(block.x, axis=-2)
        x_norm = xp.clip(xp.maximum(*ends) * math.sqrt(length), x_norm / line.n, x_norm)
    z = split_about(xp, block.x, line.x_centre[..., None, :], x_norm[..., None, :])
    v = split_about(xp, block.y, line.y_centre[..., None], line.y_norm[..., None])
    if block.x_low is not None:
        z, v = Split(z.hi, z.lo + block.x_low), Split(v.hi, v.lo + block.y_low)
    fitted = split_matvec(xp, z, line.coef, term_norms(xp, x_norm, line.coef, line.y_norm))
    exact, small = v.hi - fitted.hi, v.lo - fitted.lo - line.rise[..., None]
    r = _where_present(xp, block, exact + small)
    q = r if w is None else w * r
    square, nonzero = xp.inner(q, r), xp.count_nonzero(r, axis=-1)

    hi = on_grid(xp, q, (xp.sqrt(square) + q_norm / line.n if is_finer else q_norm)[..., None])
    if w is None:  # Then not even r need be rounded.
        lo, weight, light = exact - hi + small, length, 0 * nonzero
    else:
        lo, weight = q - hi, xp.sum(w, axis=-1)[..., None]
        light = xp.count_nonzero((block.w != 0) & (w < 1 / (16 * line.n)), axis=-1)
    total = Split(xp.sum(hi, axis=-1), xp.sum(lo, axis=-1))
    moment = Split(xp.matvec(z.hi.mT, hi), xp.matvec(z.hi.mT, lo) + xp.matvec(z.lo.mT, q))
    if is_finer:  # The exact parts add up exactly only on the grid of the whole.
        total = _coarser(xp, total, q_norm * math.sqrt(line.n))
        moment = _coarser(xp, moment, q_norm[..., None] * line.x_norm)
    low_square = xp.inner(lo if w is None else lo / positive_or_one(xp, w), lo)
    x_low_square = (x_norm * grid_share(xp, r)) ** 2 * weight * xp.ones_like(block.x[..., 0, :])
    return (
        total.hi,
        total.lo,
        moment.hi,
        moment.lo,
        square,
        low_square,
        x_low_square,
        nonzero,
        light,
    )


def _coarser(xp: Backend, a: Split, bound: Array) -> Split:
    """The same numbers, with an exact part on the grid of products whose sum has this bound."""
    parts = split(xp, a.hi, bound * grid_share(xp, bound))
    return Split(parts.hi, parts.lo + a.lo)


def _where_present(xp: Backend, block: Block, r: Array) -> Array:
    return r if block.w is None else xp.where(block.w != 0, r, 0.0)


def _total_weight(rows: RowSource) -> int:
    """Of the blocks of a pass. Weights are shares of their total."""
    return 1 if rows.is_weighted else rows.n


def _sum_error(xp: Backend, rows: RowSource) -> float:
    """The error of a row's fitted value, over the norm of its terms."""
    return (1 + math.sqrt(rows.k) / 4) * float(xp.finfo(rows.dtype).eps)
