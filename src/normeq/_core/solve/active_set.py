"""Which slopes are positive in non-negative least squares, by Lawson and Hanson's method.

The slopes β ≥ 0 are optimal when the gradient g = xy - xx β is 0 wherever β > 0, and at most 0
elsewhere. The search frees one column at a time, the one with the largest g. If the free columns'
least squares would make a slope negative, it goes only as far towards them as it can, and holds the
column that has reached 0.

Each such step is one sweep of the tableau [xx, xy; xy', yy] (Goodnight, 1979). Its last column then
has β for the free columns and g for the others. With c the column and d its pivot, a sweep is

    T ← T - u u' / d,        u = c - e_j,

which leaves 2 too much on the diagonal of each free column. In the search the fits lie along the
last axis, so that all its arithmetic runs along them.
"""

import math
from typing import Any

from ..._backend import Array, Backend, record, replace, static, tree_map
from ..arithmetic.double_double import DOUBLE_DOUBLE_ERROR, DoubleDouble, Real, rounded
from ..arithmetic.guards import largest
from ..arithmetic.rounding import epsilon, in_range, promise
from ..arithmetic.status import Status, flag, has_failed
from ..data.problems import broadcast, where_fits
from ..data.schedule import only_if, until_done
from ..data.tiles import map_rows
from ..moments.sums import CentredMoments
from .normal_equations import posed
from .solution import LinearModel

_STEPS_PER_COLUMN = 12  # A search takes 1 or 2. One that runs out of these is `INACCURATE`.
_MOST_SEARCHES = 4


@record
class ActiveSet:
    """The columns whose slopes are not held at 0."""

    is_free: Array  # (..., k)
    status: Array  # `INACCURATE` where rounding may have misled the search.


@record
class _Problem:
    """What a search needs of each fit."""

    xx: Real  # (..., k, k)
    xy: Real  # (..., k)
    yy: Real
    x_noise: Array  # (..., k)
    y_noise: Array
    rounding: Array  # (..., k): the norm of the error in each stored column
    is_allowed: Array  # (..., k)
    tolerance: float = static()


@record
class _Search:
    """The state of F searches, in units in which each column and y have a norm near 1."""

    tableau: Real  # (k + 1, k + 1, F)
    slopes: Array  # (k, F): never negative
    is_free: Array  # (k, F)
    is_due: Array  # (k, F): to be freed before anything else
    is_barred: Array  # (k, F): refused since the last sweep, as its gain may be only rounding
    noise: Array  # (k + 1, F)
    rounding: Array  # (k, F)
    is_allowed: Array  # (k, F)
    is_done: Array  # (F,)


def active_set(
    xp: Backend, m: CentredMoments, model: LinearModel, ridge: Array | None
) -> ActiveSet:
    """Search in the precision that the moments come in."""
    eq = posed(xp, m, model, ridge)[0]
    squares, y_squares, status = xp.diagonal(rounded(eq.xx)), rounded(eq.yy), eq.moments.status
    is_allowed = xp.ones_like(squares, dtype=xp.bool) if model.columns is None else model.columns
    is_in_range = xp.all(xp.isfinite(squares), axis=-1) & xp.isfinite(y_squares)
    if not isinstance(eq.yy, DoubleDouble):  # A square of 0 may only have underflowed.
        is_clear = xp.all(in_range(xp, squares) | ~is_allowed, axis=-1) & in_range(xp, y_squares)
        is_in_range = is_in_range & (is_clear | model.is_widened)
    errors = eq.noise.x, eq.noise.y, xp.sqrt(eq.rounding_squares)
    tolerance = promise(xp, model.result_type(xp, squares)).coef / 4
    problem = _Problem(eq.xx, eq.xy, eq.yy, *errors, is_allowed, tolerance)
    is_posed = is_in_range & ~has_failed(status)

    cost = 3 * (squares.shape[-1] + 1) ** 2 * (8 if isinstance(eq.yy, DoubleDouble) else 1)
    is_free, is_sure = map_rows(xp, _of_tile, status.ndim - 1, (problem, is_posed), (), cost)
    doubt = flag(xp, ~(is_sure & is_in_range), Status.INACCURATE)
    return ActiveSet(is_free, xp.maximum(status, doubt))


def _of_tile(xp: Backend, tile: tuple[_Problem, Array], _: Any) -> tuple[Array, Array]:
    """The free columns of some fits, and whether those are surely right."""
    problem, is_posed = tile
    k = problem.rounding.shape[-1]
    shape = broadcast(is_posed.shape, rounded(problem.xx).shape[:-2])
    if xp.may_be_any(~is_posed):
        problem = where_fits(xp, ~is_posed, 0.0, problem)

    def along_fits(a: Array) -> Array:
        own = a.shape[len(shape) :]
        a = xp.permute_dims(a, (*range(len(shape), a.ndim), *range(len(shape))))
        return xp.reshape(xp.broadcast_to(a, (*own, *shape)), (*own, math.prod(shape)))

    start = _start(xp, tree_map(along_fits, problem))

    def search(is_free: Array, is_sure: Array) -> tuple[Array, Array]:
        """Search from these free columns, unless they are sure already."""
        s = tree_map(
            lambda a: xp.astype(a, a.dtype), replace(start, is_due=is_free, is_done=is_sure)
        )
        s = until_done(xp, _step, s, _STEPS_PER_COLUMN * (k + 2))
        return xp.where(is_sure, is_free, s.is_free), is_sure | _is_sure(xp, s, problem.tolerance)

    def once_more(_: Any, found: tuple[Array, Array]) -> tuple[Array, Array]:
        return only_if(xp, ~found[1], lambda: search(*found), found)

    # A fresh start from the columns that were found leaves the rounding of the detours behind.
    rounds = _MOST_SEARCHES if isinstance(problem.yy, DoubleDouble) else 1
    found = start.is_free, start.is_done
    is_free, is_sure = xp.loop(once_more, rounds, found) if k else (found[0], ~found[1])
    return xp.reshape(is_free.mT, (*shape, k)), xp.reshape(is_sure, shape)


def _start(xp: Backend, p: _Problem) -> _Search:
    """Every slope is held at 0."""

    def bordered(xx: Array, xy: Array, yy: Array) -> Array:
        last = xp.concat([xy, yy[None, :]], axis=0)
        return xp.concat([xp.concat([xx, xy[:, None, :]], axis=1), last[None, ...]], axis=0)

    tableau = tree_map(bordered, p.xx, p.xy, p.yy)
    noise = xp.concat([p.x_noise, p.y_noise[None, :]], axis=0)
    squares = xp.abs(_diagonal(xp, rounded(tableau))) + noise
    scale = 1 / xp.power_of_two(xp.sqrt(xp.where(in_range(xp, squares), squares, 1.0)))
    none = xp.zeros_like(p.is_allowed)
    return _Search(
        tableau=tree_map(lambda a: a * scale[:, None, :] * scale, tableau),
        slopes=xp.zeros_like(p.rounding),
        is_free=none,
        is_due=none,
        is_barred=none,
        noise=noise * scale * scale,
        rounding=p.rounding * scale[:-1, :],
        is_allowed=p.is_allowed,
        is_done=xp.zeros_like(p.y_noise, dtype=xp.bool),
    )


def _step(xp: Backend, s: _Search) -> _Search:
    """Hold a free column whose slope would be negative, or else try to free another."""
    last = rounded(s.tableau)[:-1, -1, :]

    def ones(flags: Array) -> Array:
        """To multiply by these is much quicker than `where`, if the flags have no pattern."""
        return xp.astype(flags, last.dtype)

    is_started = ~xp.any(s.is_due, axis=0)
    is_negative, gains = (flags & is_started for flags in _violations(s))
    is_done = s.is_done | ~xp.any(is_negative | gains | s.is_due, axis=0)
    leaves = xp.any(is_negative, axis=0) & ~is_done

    # The share of the way to the free columns' least squares that lies beyond each slope's 0.
    tiny = float(xp.finfo(last.dtype).smallest_normal)
    beyond = ones(is_negative) * -last / (s.slopes + xp.abs(last) + tiny)
    claims = ones(is_negative | s.is_due) + beyond + ones(gains & ~leaves) * last
    positions = xp.indices(last.shape[0] + 1, last)[:, None]
    j = _first_largest(xp, claims, positions[:-1, :])
    aim = ones(s.is_free & is_started) * last
    slopes = aim + xp.max(beyond, axis=0) * (s.slopes - aim)

    is_j = positions == j
    column = tree_map(lambda a: xp.take_along_axis(a, j[None, ...], axis=0)[0, ...], s.tableau)
    unit = ones(is_j)
    pivot = tree_map(lambda a: xp.sum(a * unit, axis=0), column) - 2 * ones(leaves)

    # A column is freed only if its pivot and its gradient are both more than rounding.
    c, is_chosen = rounded(column), is_j[:-1, :]
    relation = ones(s.is_free) * xp.abs(c[:-1, :]) + unit[:-1, :]
    error = xp.sum(relation * relation * s.noise[:-1, :], axis=0)
    is_clear = rounded(pivot) > 4 * error + xp.sum(relation * s.rounding, axis=0) ** 2
    is_clear = is_clear & (~is_started | (c[-1, :] ** 2 > error * _line_noise(xp, s, slopes)))
    sweeps = leaves | (is_clear & ~is_done)

    u = column - unit
    ratio = u * ones(sweeps) / (pivot * ones(sweeps) + ones(~sweeps))
    # Holding a column cancels the large entries that freeing it made, but not their rounding.
    is_exact = isinstance(column, DoubleDouble)
    eps = DOUBLE_DOUBLE_ERROR * epsilon(xp, c) ** 2 if is_exact else epsilon(xp, c)
    cancelled = xp.max(xp.abs(rounded(u) * rounded(ratio)), axis=0)
    is_free = s.is_free != (is_chosen & sweeps)
    s = replace(
        s,
        tableau=s.tableau - u[:, None, :] * ratio[None, ...],
        slopes=ones(is_free & (slopes > 0)) * slopes,
        is_free=is_free,
        is_due=s.is_due & ~is_chosen,
        is_barred=(s.is_barred | is_chosen) & ~sweeps,
        noise=s.noise + eps * ones(leaves) * cancelled,
    )
    is_negative, gains = _violations(s)
    return replace(s, is_done=is_done | ~xp.any(is_negative | gains | s.is_due, axis=0))


def _violations(s: _Search) -> tuple[Array, Array]:
    """The free columns whose slopes would be negative, and the held ones that would gain."""
    last = rounded(s.tableau[:-1, -1, :])
    return s.is_free & (last <= 0), s.is_allowed & ~(s.is_free | s.is_barred) & (last > 0)


def _first_largest(xp: Backend, values: Array, positions: Array) -> Array:
    """`argmax` along the first axis, for which NumPy's own would transpose the values."""
    last, is_largest = values.shape[0] - 1, values == xp.max(values, axis=0)
    from_last = xp.astype(is_largest, positions.dtype) * (last - positions)
    return last - xp.max(from_last, axis=0, keepdims=True)


def _is_sure(xp: Backend, s: _Search, tolerance: float) -> Array:
    """Whether no error in a slope or a gradient could move the slopes beyond the tolerance."""
    whole = rounded(s.tableau)
    last, pivots = whole[:-1, -1, :], _diagonal(xp, whole)[:-1, :]
    # Column j has the slopes of a held column on the free ones, or a free one's part of xx⁻¹.
    own = xp.identity(last.mT)[..., None]
    relations = xp.abs(
        (whole[:-1, :-1, :] - 3 * own) * xp.astype(s.is_free, own.dtype)[:, None, :] + own
    )
    noise = xp.sum(relations * relations * s.noise[:-1, None, :], axis=0)
    error = xp.sqrt(noise * _line_noise(xp, s, s.slopes))
    allowed = tolerance * xp.clip(largest(xp, s.slopes, 0), min=1.0)

    gain = (last + error) * xp.max(relations, axis=0)
    is_aliased = pivots + noise <= xp.sum(relations * s.rounding[:, None, :], axis=0) ** 2 * 4
    may_be_held = (gain <= xp.clip(allowed * (pivots - noise), min=0.0)) | is_aliased
    holds = xp.where(s.is_free, last - error >= -allowed, may_be_held | ~s.is_allowed)
    return s.is_done & xp.all(holds, axis=0)


def _line_noise(xp: Backend, s: _Search, slopes: Array) -> Array:
    """The squared error norm of (β, -1), as in `accuracy`."""
    return xp.sum(slopes * slopes * s.noise[:-1, :], axis=0) + s.noise[-1, :]


def _diagonal(xp: Backend, tableau: Array) -> Array:
    return xp.diagonal(xp.permute_dims(tableau, (2, 0, 1))).mT
