"""Merging the moments of two sets of rows, in double-double (Chan, Golub and LeVeque, 1979).

With total weights W_a and W_b, and d the difference of the means,

    xx = xx_a + xx_b + d d' W_a W_b / (W_a + W_b).
"""

from typing import Any

from ..._backend import Array, Backend, compiled, replace, tree_map
from ..arithmetic import double_double as dd
from ..arithmetic.rounding import epsilon
from ..data.problems import Problems, where_fits
from .origin import Tally
from .sums import CentredMoments, RoundingNoise, Units

SUMS = ("weight", "x_offset", "y_offset", "xx", "xy", "yy")


@compiled
def merged(xp: Backend, a: CentredMoments, b: CentredMoments) -> CentredMoments:
    """The moments of the union of two sets of rows."""
    units: Units = tree_map(xp.maximum, a.units, b.units)  # type: ignore[assignment]
    root_unit = xp.maximum(a.root_unit, b.root_unit)
    a, b = (rescaled(xp, m, units, root_unit) for m in (a, b))

    weight = a.weight + b.weight
    one = dd.as_double_double(xp, xp.ones_like(weight.hi))
    share = b.weight / dd.choose(xp, weight.hi > 0, weight, one)
    dx = dd.two_sum(b.x_shift, -a.x_shift) + (b.x_offset - a.x_offset)
    dy = dd.two_sum(b.y_shift, -a.y_shift) + (b.y_offset - a.y_offset)
    reduced_weight = a.weight * share
    xx = a.xx + b.xx + (dx * reduced_weight[..., None])[..., None] * dx[..., None, :]
    xy = a.xy + b.xy + dx * (dy * reduced_weight)[..., None]
    yy = a.yy + b.yy + dy * dy * reduced_weight

    # Starting from the mean of the heavier side keeps the step small.
    is_b = share.hi > 0.5
    means = ((m.x_shift, m.x_offset, m.y_shift, m.y_offset) for m in (b, a))
    x_shift, x_offset, y_shift, y_offset = where_fits(xp, is_b, *means)
    step = share - xp.astype(is_b, x_shift.dtype)
    x_shift, x_offset = dd.recentred(x_shift, x_offset + dx * step[..., None])
    y_shift, y_offset = dd.recentred(y_shift, y_offset + dy * step)
    error = dd.DOUBLE_DOUBLE_ERROR * epsilon(xp, weight.hi) ** 2
    noise = RoundingNoise(  # What each merge rounds is unrelated to what the others did.
        xp.hypot(a.noise.x + b.noise.x, error * xp.diagonal(xx.hi)),
        xp.hypot(a.noise.y + b.noise.y, error * yy.hi),
        xp.maximum(a.noise.relative_error, b.noise.relative_error),
    )
    status = xp.where(b.count == 0, a.status, xp.maximum(a.status, b.status))
    return CentredMoments(
        count=xp.clip(a.count, max=xp.iinfo(a.count.dtype).max - b.count) + b.count,
        status=xp.where(a.count == 0, b.status, status),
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


def as_mergeable(xp: Backend, m: CentredMoments, rows: Problems) -> CentredMoments:
    """The moments in one structure, whatever their precision. Those of no rows add nothing."""
    if m.units is None:
        spreads = xp.diagonal(m.xx) / m.weight[..., None], m.yy / m.weight
        spreads = tree_map(lambda a: xp.where(xp.isfinite(a) & (a > 0), a, 1.0), spreads)
        units = Units(*(xp.power_of_two(xp.sqrt(a)) for a in spreads))
        # Elimination in double-double would magnify the difference between the two triangles.
        m = replace(m, xx=(m.xx + m.xx.mT) / 2, units=tree_map(xp.ones_like, units))
        sums: dict[str, Any] = {name: dd.as_double_double(xp, getattr(m, name)) for name in SUMS}
        m = rescaled(xp, replace(m, **sums), units, m.root_unit)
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


def rescaled(xp: Backend, m: CentredMoments, units: Units, root_unit: Array) -> CentredMoments:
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
        noise=RoundingNoise(m.noise.x * (wx * x), m.noise.y * (wy * y), m.noise.relative_error),
        units=units,
    )
