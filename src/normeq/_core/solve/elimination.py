"""Gauss-Jordan elimination in double-double, which passes over aliased columns.

When column j's turn comes, the entries of the earlier rows are its slopes c on the earlier columns,
and the pivot is the sum of squares that they leave. The column is aliased if that is no more than
the rounding of the stored values could make it:

    √pivot ≤ rounding_j |x_j| + Σ |c_i| rounding_i |x_i|.
"""

import math
from typing import Any

from ..._backend import Array, Backend, tree_map
from ..arithmetic.double_double import Real, as_double_double, choose, rounded, total
from .solution import Equations, Solved


def by_elimination(xp: Backend, equations: Equations, units: Array | None = None) -> Solved:
    """Solve the equations in double-double.

    The columns go in their order. Given their `units`, they are pivoted instead: next comes one
    that is aliased, or else the one of which most is left. No aliased column is then explained by
    a far smaller one, whose slope would magnify the rounding of the larger.
    """
    rounding = xp.sqrt(equations.rounding_squares)
    tolerated = 0 * rounding if equations.tolerated is None else xp.sqrt(equations.tolerated)
    k = rounding.shape[-1]
    index = xp.indices(k, rounding)

    def largest_left(xx: Array, is_earlier: Array) -> Array:
        pivots = xp.diagonal(xx)
        floor = rounding + xp.matvec(xp.abs(xx).mT, xp.where(is_earlier, rounding, 0.0))
        is_kept = pivots > xp.maximum(floor, tolerated) ** 2
        size = xp.where(is_kept, xp.log(pivots) / 2 + xp.log(units), math.inf)
        return xp.argmax(xp.where(is_earlier, -math.inf, size), axis=-1, keepdims=True)

    def step(i: Any, state: tuple[Real, ...]) -> tuple[Real, ...]:
        xx, xy, rss, aliased, order = state
        j = i if units is None else largest_left(xx.hi, order < i)
        order = xp.where(index == j, i, order)

        def at_j(a: Real, axis: int = -1) -> Real:
            if units is None:
                return tree_map(lambda part: xp.slice_along(part, axis, j, 1), a)
            place = j if rounded(a).ndim == j.ndim else j[..., None]
            return tree_map(lambda part: xp.take_along_axis(part, place, axis=axis), a)

        is_now, is_later = order == i, order > i
        column = at_j(xx)[..., 0]
        pivot = at_j(column)
        earlier = xp.inner(xp.where(order < i, xp.abs(column.hi), 0.0), rounding)[..., None]
        kept = pivot.hi > xp.maximum(at_j(rounding) + earlier, at_j(tolerated)) ** 2
        row = choose(xp, kept & is_later, at_j(xx, -2)[..., 0, :] / pivot, 0.0)[..., None, :]
        slope = choose(xp, kept, at_j(xy) / pivot, 0.0)
        is_row = is_now[..., None] & is_later[..., None, :]
        return (
            choose(xp, is_row, row, xx - column[..., None] * row),
            choose(xp, is_now, slope, xy - column * slope),
            rss - (at_j(xy) * slope)[..., 0],
            aliased | (is_now & ~kept),
            order,
        )

    # A loop's state keeps its shape, so it starts with every axis that a penalty adds.
    zero = xp.zeros_like(xp.sum(rounding, axis=-1))
    xy = tree_map(lambda a: a + zero[..., None], equations.xy)
    yy = tree_map(lambda a: a + zero, equations.yy)
    order = index if units is None else xp.full_like(rounding, k, dtype=index.dtype)
    start = (equations.xx, xy, yy, xp.zeros_like(rounding, dtype=xp.bool), order)
    xx, coef, rss, aliased, order = xp.loop(step, k, start)
    identity = as_double_double(xp, xp.identity(rounding))
    roots = xp.sqrt(xp.where(aliased, 1.0, xp.diagonal(xx.hi)))
    relations = choose(xp, order[..., None] < order[..., None, :], -xx, identity)
    centre = total(xp, relations * equations.x_mean[..., None], -2).hi
    centre = xp.where(aliased, 0.0, centre / roots)
    factor = relations.hi / roots[..., None, :]
    return Solved(factor, centre, aliased, coef, (equations.yy - rss).hi, rss)
