"""Moments that outlive their rows: made chunk by chunk, and merged in double words."""

from dataclasses import replace
from typing import Any

from .._backend import Array, Backend, tree_map
from .anchor import Tally
from .moments import WIDE_NOISE, Moments, Noise, Units, centred, extended_sums, fast_sums
from .rows import Rows
from .solve import Model, Solution, solve
from .source import where_fits
from .status import Status
from .wide import Wide, choose, two_sum, widened

_SUMS = ("weight", "x_offset", "y_offset", "xx", "xy", "yy")
_SOLVER_NOISE = 5  # In units of eps, as in `moments._summation_noise`.


def lasting_moments(xp: Backend, rows: Rows, model: Model) -> Moments:
    """The moments of a chunk, from the fast tier if it could fit that chunk alone."""
    if model.extended:
        return xp.run(_extended, rows)
    moments, in_doubt = xp.run(_fast, rows)
    return xp.run(_mended, rows, moments, in_doubt) if xp.may_be_any(in_doubt) else moments


def merged(xp: Backend, a: Moments, b: Moments) -> Moments:
    """The moments of the rows of both (Chan, Golub and LeVeque, 1979)."""
    units: Units = tree_map(xp.maximum, a.units, b.units)  # type: ignore[assignment]
    root_unit = xp.maximum(a.root_unit, b.root_unit)
    a, b = (_rescaled(xp, m, units, root_unit) for m in (a, b))

    weight = a.weight + b.weight
    share = b.weight / choose(xp, weight.hi > 0, weight, widened(xp, xp.ones_like(weight.hi)))
    dx = two_sum(b.x_shift, -a.x_shift) + (b.x_offset - a.x_offset)
    dy = two_sum(b.y_shift, -a.y_shift) + (b.y_offset - a.y_offset)
    pull = a.weight * share
    xx = a.xx + b.xx + (dx * pull[..., None])[..., None] * dx[..., None, :]
    xy = a.xy + b.xy + dx * (dy * pull)[..., None]
    yy = a.yy + b.yy + dy * dy * pull

    def mean(is_b: Array, share: Wide, change: Wide, *points: Array) -> tuple[Array, Wide]:
        """A shift and an offset. Starting from the heavier side keeps the step small."""
        shift = xp.where(is_b, points[2], points[0])
        offset = choose(xp, is_b, points[3], points[1]) + change * (
            share - xp.astype(is_b, shift.dtype)
        )
        nearer = shift + offset.hi
        return nearer, offset - two_sum(nearer, -shift)

    is_b = share.hi > 0.5
    x_shift, x_offset = mean(
        is_b[..., None], share[..., None], dx, a.x_shift, a.x_offset, b.x_shift, b.x_offset
    )
    y_shift, y_offset = mean(is_b, share, dy, a.y_shift, a.y_offset, b.y_shift, b.y_offset)
    level = WIDE_NOISE * float(xp.finfo(weight.hi.dtype).eps) ** 2
    noise = Noise(  # What each merge rounds is unrelated to what the others did.
        xp.hypot(a.noise.x + b.noise.x, level * xp.diagonal(xx.hi)),
        xp.hypot(a.noise.y + b.noise.y, level * yy.hi),
        xp.maximum(a.noise.level, b.noise.level),
    )
    return Moments(
        count=xp.clip(a.count, max=xp.iinfo(a.count.dtype).max - b.count) + b.count,
        status=xp.where(
            a.count == 0, b.status, xp.where(b.count == 0, a.status, xp.maximum(a.status, b.status))
        ),
        tally=tree_map(xp.add, a.tally, b.tally),
        root_unit=root_unit,
        weight=weight,
        x_shift=x_shift,
        y_shift=y_shift,
        x_offset=x_offset,
        y_offset=y_offset,
        xx=xx,
        xy=xy,
        yy=yy,
        noise=noise,
        units=units,
    )


def solve_lasting(xp: Backend, m: Moments, model: Model, ridge: Array | None) -> Solution:
    """Solve in working precision if that keeps the promise for every fit."""
    solution, in_doubt = xp.run(_solve_rounded, m, model, ridge)
    return (
        xp.run(_solve_wide, m, model, ridge, solution, in_doubt)
        if xp.may_be_any(in_doubt)
        else solution
    )


def _solve_rounded(
    xp: Backend, m: Moments, model: Model, ridge: Array | None
) -> tuple[Solution, Array]:
    m = replace(m, **{name: getattr(m, name).hi for name in _SUMS})
    level = _SOLVER_NOISE * float(xp.finfo(m.yy.dtype).eps)
    noise = Noise(
        m.noise.x + level * xp.diagonal(m.xx), m.noise.y + level * m.yy, m.noise.level + level
    )
    solution = solve(xp, replace(m, noise=noise), model, ridge)
    return solution, _is_in_doubt(xp, solution) | model.extended


def _solve_wide(
    xp: Backend, m: Moments, model: Model, ridge: Any, old: Solution, in_doubt: Array
) -> Solution:
    return xp.redo(in_doubt, lambda *_: solve(xp, m, model, ridge), old, 0, 1)


def _is_in_doubt(xp: Backend, solution: Solution) -> Array:
    return xp.reshape(xp.any(solution.status == Status.INACCURATE.value), (1,))


def _fast(xp: Backend, rows: Rows) -> tuple[Moments, Array]:
    m = centred(xp, fast_sums(xp, rows))
    # A chunk that is fitted exactly cannot tell whether the whole will need its `rss` closely.
    has_no_freedom = xp.any((m.count > 0) & (m.count <= rows.k + 1))
    in_doubt = _is_in_doubt(xp, solve(xp, m, Model(), None)) | has_no_freedom
    spreads = xp.diagonal(m.xx) / m.weight[..., None], m.yy / m.weight
    units = Units(
        *(xp.power_of_two(xp.sqrt(xp.where(xp.isfinite(a) & (a > 0), a, 1.0))) for a in spreads)
    )
    # Elimination in double words would magnify the difference between the two triangles.
    m = replace(m, xx=(m.xx + m.xx.mT) / 2)
    sums = {name: widened(xp, getattr(m, name)) for name in _SUMS}
    m = replace(m, units=tree_map(xp.ones_like, units), **sums)  # type: ignore[arg-type]
    return _uniform(xp, _rescaled(xp, m, units, m.root_unit), rows), in_doubt


def _extended(xp: Backend, rows: Rows) -> Moments:
    return _uniform(xp, centred(xp, extended_sums(xp, rows)), rows)


def _mended(xp: Backend, rows: Rows, fast: Moments, in_doubt: Array) -> Moments:
    return xp.redo(in_doubt, lambda *_: _extended(xp, rows), fast, 0, 1)


def _uniform(xp: Backend, m: Moments, rows: Rows) -> Moments:
    """One structure, whatever the tier and the weights. No rows give moments that add nothing."""
    is_empty, zero = xp.broadcast_to(m.count == 0, rows.design_shape), xp.zeros_like(m.weight.hi)
    tally = m.tally or Tally(xp.zeros_like(m.count), zero)
    least = float(xp.finfo(zero.dtype).smallest_normal)
    numbers = where_fits(xp, is_empty, 0.0, replace(m, tally=None, units=None))
    return replace(
        numbers,
        count=xp.broadcast_to(m.count, rows.design_shape),
        status=xp.broadcast_to(m.status, rows.shape),
        tally=tree_map(lambda a: xp.broadcast_to(a, rows.design_shape), tally),
        root_unit=where_fits(xp, is_empty, least, m.root_unit),
        units=where_fits(xp, is_empty, least, m.units),
    )


def _rescaled(xp: Backend, m: Moments, units: Units, root_unit: Array) -> Moments:
    """The same moments in other units."""
    old: Units = m.units  # type: ignore[assignment]
    x, y, w = old.x / units.x, old.y / units.y, (m.root_unit / root_unit) ** 2
    wx, wy = w[..., None] * x, w * y
    return replace(
        m,
        root_unit=root_unit,
        weight=m.weight.scaled(w),
        x_shift=m.x_shift * x,
        y_shift=m.y_shift * y,
        x_offset=m.x_offset.scaled(x),
        y_offset=m.y_offset.scaled(y),
        xx=m.xx.scaled(wx[..., None] * x[..., None, :]),
        xy=m.xy.scaled(wx * y[..., None]),
        yy=m.yy.scaled(wy * y),
        noise=Noise(m.noise.x * (wx * x), m.noise.y * (wy * y), m.noise.level),
        units=units,
    )
