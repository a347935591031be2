"""The normal equations of a model, and two ways to solve them."""

import math
from dataclasses import replace
from typing import Any

from .._backend import Array, Backend, record, tree_map
from .moments import Moments, Noise
from .wide import Real, Wide, choose, rounded, total, widened

# A column is aliased if what earlier columns leave of it is within this many eps of the norms
# that went into the comparison. Storing a value costs 1/2, and computing it a few times that.
ROUNDING = 8.0


@record
class Equations:
    """`xx @ coef = xy`, about the means with an intercept and about zero without."""

    xx: Real  # (..., k, k)
    xy: Real  # (..., k)
    yy: Real
    x_mean: Real  # (..., k)
    y_mean: Real
    x_squares: Array  # (..., k): the diagonal of `xx`, before any penalty
    stored: Array  # (..., k): each column's sum of squares as it was stored, offset included
    rounding: Array  # (..., k): the sum of squares of the error that storing it may have made
    noise: Noise


@record
class Elimination:
    """The solution of the normal equations."""

    factor: Array  # (..., k, k): see `Design.factor`
    centre: Array  # (..., k): `x_mean @ factor`
    aliased: Array  # (..., k)
    coef: Real  # (..., k)
    explained: Array
    rss: Real  # With any penalty.


def stored_rounding(xp: Backend, rounding: float | tuple[float, ...], like: Array) -> Array | float:
    """`Model.x_rounding` or `y_rounding`, but no less than that of the float type of `like`."""
    least = ROUNDING * float(xp.finfo(like.dtype).eps)
    if isinstance(rounding, float):
        return max(rounding, least)
    return xp.asarray([max(r, least) for r in rounding], dtype=like.dtype, device=xp.device(like))


def normal_equations(
    xp: Backend, m: Moments, x_rounding: float | tuple[float, ...], *, has_intercept: bool
) -> Equations:
    """The equations that the moments pose."""
    x_mean, y_mean = m.x_offset + m.x_shift, m.y_offset + m.y_shift
    xx, xy, yy, noise = m.xx, m.xy, m.yy, m.noise
    weight = rounded(m.weight)
    stored = xp.abs(xp.diagonal(rounded(xx))) + weight[..., None] * rounded(x_mean) ** 2
    if not has_intercept:
        x_sum = x_mean * m.weight[..., None]
        xx = xx + x_sum[..., None] * x_mean[..., None, :]
        xy = xy + x_sum * y_mean[..., None]
        yy = yy + y_mean * y_mean * m.weight
        eps = float(xp.finfo(weight.dtype).eps)
        level = 4 * (eps**2 if isinstance(yy, Wide) else eps)
        noise = Noise(noise.x + level * stored, noise.y + level * rounded(yy), noise.level)
    x_squares = xp.abs(xp.diagonal(rounded(xx)))
    rounding = stored * stored_rounding(xp, x_rounding, stored) ** 2
    return Equations(xx, xy, yy, x_mean, y_mean, x_squares, stored, rounding, noise)


def penalised(xp: Backend, equations: Equations, penalty: Array) -> Equations:
    """The equations with `sum(penalty * coef**2)` added to the sum of squares."""
    eps, noise = float(xp.finfo(penalty.dtype).eps), equations.noise
    level = eps**2 if isinstance(equations.yy, Wide) else eps
    identity = xp.eye(penalty.shape[-1], dtype=penalty.dtype, device=xp.device(penalty))
    return replace(
        equations,
        xx=equations.xx + identity * penalty[..., None],
        stored=xp.where(penalty > 0, 0.0, equations.stored),  # No penalised column is aliased.
        rounding=xp.where(penalty > 0, 0.0, equations.rounding),
        noise=Noise(noise.x + 4 * level * penalty, noise.y, noise.level),
    )


def by_cholesky(xp: Backend, equations: Equations, aliased: Array | None) -> Elimination:
    """Solve in working precision, supposing that these columns are aliased, or none."""
    if aliased is None:
        factor = xp.inverse_cholesky(equations.xx)
        aliased = xp.zeros(factor.shape[:-1], dtype=xp.bool, device=xp.device(factor))
    else:
        identity = xp.eye(aliased.shape[-1], dtype=equations.xx.dtype, device=xp.device(aliased))
        is_out = aliased[..., None] | aliased[..., None, :]
        factor = xp.where(
            is_out, 0.0, xp.inverse_cholesky(xp.where(is_out, identity, equations.xx))
        )
    effects = xp.matvec(factor.mT, equations.xy)
    explained = xp.inner(effects, effects)
    coef = xp.matvec(factor, effects)
    centre = xp.matvec(factor.mT, equations.x_mean)
    return Elimination(factor, centre, aliased, coef, explained, equations.yy - explained)


def by_elimination(
    xp: Backend, equations: Equations, rank_tol: float, units: Array | None = None
) -> Elimination:
    """Solve in double words, by Gauss-Jordan elimination that passes over aliased columns.

    When column j's turn comes, the entries of the earlier rows are its regression on the earlier
    columns, and the pivot is the sum of squares that they leave.

    The columns go in their order. Given their `units`, they are pivoted instead: next comes one
    that is aliased, or else the one of which most is left. No aliased column is then explained by
    a far smaller one, whose slope would magnify the rounding of the larger.
    """
    rounding, tolerated = xp.sqrt(equations.rounding), rank_tol * xp.sqrt(equations.stored)
    k = rounding.shape[-1]
    index = xp.indices(k, rounding)

    def largest_left(xx: Array, is_earlier: Array) -> Array:
        pivots = xp.diagonal(xx)
        floor = rounding + xp.matvec(xp.abs(xx).mT, xp.where(is_earlier, rounding, 0.0))
        is_kept = pivots > xp.maximum(floor, tolerated) ** 2
        size = xp.where(is_kept, xp.log(pivots) / 2 + xp.log(units), math.inf)
        return xp.argmax(xp.where(is_earlier, -math.inf, size), axis=-1, keepdims=True)

    def step(i: Any, state: tuple[Real, ...]) -> tuple[Real, ...]:
        xx, xy, rss, aliased, turn = state
        j = i if units is None else largest_left(xx.hi, turn < i)
        turn = xp.where(index == j, i, turn)

        def at_j(a: Real, axis: int = -1) -> Real:
            if units is None:
                return tree_map(lambda part: xp.window(part, axis, j, 1), a)
            place = j if rounded(a).ndim == j.ndim else j[..., None]
            return tree_map(lambda part: xp.take_along_axis(part, place, axis=axis), a)

        is_now, is_later = turn == i, turn > i
        column = at_j(xx)[..., 0]
        pivot = at_j(column)
        earlier = xp.inner(xp.where(turn < i, xp.abs(column.hi), 0.0), rounding)[..., None]
        kept = pivot.hi > xp.maximum(at_j(rounding) + earlier, at_j(tolerated)) ** 2
        row = choose(xp, kept & is_later, at_j(xx, -2)[..., 0, :] / pivot, 0.0)[..., None, :]
        slope = choose(xp, kept, at_j(xy) / pivot, 0.0)
        is_row = is_now[..., None] & is_later[..., None, :]
        return (
            choose(xp, is_row, row, xx - column[..., None] * row),
            choose(xp, is_now, slope, xy - column * slope),
            rss - (at_j(xy) * slope)[..., 0],
            aliased | (is_now & ~kept),
            turn,
        )

    # A loop's state keeps its shape, so it starts with every axis that a penalty adds.
    zero = xp.zeros_like(xp.sum(rounding, axis=-1))
    xy = tree_map(lambda a: a + zero[..., None], equations.xy)
    yy = tree_map(lambda a: a + zero, equations.yy)
    turn = index if units is None else xp.full_like(rounding, k, dtype=index.dtype)
    start = (equations.xx, xy, yy, xp.zeros_like(rounding, dtype=xp.bool), turn)
    xx, coef, rss, aliased, turn = xp.loop(step, k, start)
    identity = xp.astype(index[:, None] == index, rounding.dtype)
    roots = xp.sqrt(xp.where(aliased, 1.0, xp.diagonal(xx.hi)))
    relations = choose(xp, turn[..., None] < turn[..., None, :], -xx, widened(xp, identity))
    centre = xp.where(
        aliased, 0.0, total(xp, relations * equations.x_mean[..., None], -2).hi / roots
    )
    factor = relations.hi / roots[..., None, :]
    return Elimination(factor, centre, aliased, coef, (equations.yy - rss).hi, rss)
