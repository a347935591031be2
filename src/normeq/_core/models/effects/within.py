"""The rows of a fit with their effects taken out, and what predictions need to put them back.

The columns of each design and its targets make one table, `(*designs, columns, n)`. Each column is
divided by a power of two, centred, and projected by itself, in float64 where there is that type.
"""

import math
from typing import Any

from ...._backend import Array, Backend, record, replace, tree_map
from ...arithmetic.double_double import DoubleDouble, rounded, two_sum
from ...arithmetic.guards import largest, positive_or_one, root
from ...arithmetic.rounding import epsilon
from ...data.passes import AT_ONCE
from ...data.problems import Block
from ...data.rows import Rows
from ...data.schedule import with_derivatives
from ...data.tiles import map_rows
from ...solve.derivative import finite_rows
from ...solve.solution import Absorbed, ColumnEffects
from ...solve.widening import as_float32, can_widen
from .dummies import Dummies
from .levels import rank_in_clusters, ranks, without_singletons
from .projection import project, solve_effects

_COPIES = 8  # Of a column, that its projection holds at once.


@record
class Panel:
    """Rows `(..., n)` whose targets share one design, and what their codes say."""

    rows: Rows  # A row that is alone in its level has a weight of 0.
    dummies: Dummies  # (..., 1, n), with the set that has the most levels first
    is_used: Array  # (..., 1, levels)
    rank: Array
    rank_in_clusters: Array | None
    null: Array | None


@record
class Within:
    """The rows without their effects. The arrays for each column are `(..., k + targets)`."""

    rows: Rows
    absorbed: Absorbed
    error: Array  # The root mean square error of each column.
    has_converged: Array


def panel_of(xp: Backend, rows: Rows, has_clusters: bool) -> Panel:
    """Drop the rows that are alone in their level, and count the effects that are left."""
    levels: Any = rows.levels
    dummies = Dummies(
        tuple(codes.mT for codes in levels), None, tuple(sorted(rows.level_counts, reverse=True))
    )
    w, shape = rows.weights(xp), (*rows.design_shape, rows.n)
    is_present = xp.ones(shape, dtype=xp.bool, device=xp.device(rows.x))
    is_present = without_singletons(xp, dummies, is_present if w is None else xp.astype(w, xp.bool))
    if w is not None and w.dtype != xp.bool:  # A bad weight is kept, to fail its fit.
        w = xp.where(is_present | ~((w > 0) & (w < math.inf)), w, 0.0)
    elif w is not None or xp.may_be_any(~is_present):
        w = is_present
    rows = replace(rows, w=tree_map(lambda a: a.mT, w), drop_x=False, drop_y=False, shares_x=False)

    ones = xp.astype(is_present, dummies.codes[0].dtype)
    used = [
        xp.segment_sum(ones, *one) > 0 for one in zip(dummies.codes, dummies.counts, strict=True)
    ]
    rank, null = ranks(xp, dummies, is_present, used)
    in_clusters = None
    if has_clusters:
        keys = tuple(key.mT for key in rows.keys[:2])
        in_clusters = rank_in_clusters(xp, dummies, is_present, used, keys)
    return Panel(rows, dummies, xp.concat(used, axis=-1), rank, in_clusters, null)


def within(xp: Backend, panel: Panel, earlier: Within | None) -> Within:
    """The rows without their effects: to working precision, or from that to double-double."""
    if not can_widen(xp, panel.rows):
        return _within(xp, panel, panel.rows.dtype, earlier, earlier is not None)
    integers = xp.default_dtype("integral", panel.rank)
    with xp.allowing_float64():
        found = _within(xp, panel, xp.float64, None, earlier is not None)
        # The weights may be float64, and stay so.
        rest = as_float32(xp, replace(found, rows=replace(found.rows, w=None)), integers)
    return replace(rest, rows=replace(rest.rows, w=panel.rows.w))


def _within(
    xp: Backend, panel: Panel, dtype: Any, earlier: Within | None, is_exact: bool
) -> Within:
    rows, k = panel.rows, panel.rows.k
    block = rows.read_as(dtype).block(xp, 0, 1, rows.n, AT_ONCE._replace(raw=True))
    table, d = _table(xp, block), _weighted(xp, panel.dummies, block.w, dtype)
    d = replace(d, may_tabulate=not is_exact)
    weight = d.exact_totals(xp, xp.ones_like(table[..., :1, :]))
    total = xp.sum(weight[..., : d.counts[0]], axis=-1)
    start = None if earlier is None else _joined(xp, earlier.absorbed, lambda e: e.values)

    def of_columns(xp: Backend, columns: Any, design: Any) -> Any:
        (values, start), (d, weight, total) = columns, design
        return _projected(xp, values, start, d, weight, total, rows.dtype)

    axes, design = table.ndim - 2, (d, weight, positive_or_one(xp, total))
    v, found, error, has_converged = map_rows(
        xp, of_columns, axes, (table, start), design, _COPIES * rows.n
    )
    if is_exact and dtype != rows.dtype:
        hi = xp.astype(xp.astype(v, rows.dtype), dtype)
        v = DoubleDouble(hi, v - hi)
    x, y = (
        tree_map(lambda a, part=part: a[..., part, :].mT, v) for part in (slice(k), slice(k, None))
    )
    low = {"x_low": x.lo, "y_low": y.lo} if is_exact else {}
    absorbed = Absorbed(
        *_apart(xp, found, k),
        panel.rank,
        panel.rank_in_clusters,
        _null(xp, panel, *design[:2]),
        rows.level_counts,
    )
    rows = replace(rows, x=rounded(x), y=rounded(y), levels=None, **low)
    return Within(rows, absorbed, error, has_converged)


def _projected(
    xp: Backend,
    columns: Array,
    start: Array | None,
    d: Dummies,
    weight: Array,
    total: Array,
    dtype: Any,
) -> tuple[Any, ColumnEffects, Array, Array]:
    """Some columns without their effects, which is in double-double if these are known roughly."""
    columns = columns if d.w is None else xp.where(d.w != 0, columns, 0.0)
    size = xp.maximum(xp.max(columns, axis=-1), -xp.min(columns, axis=-1))
    least = float(xp.finfo(size.dtype).smallest_normal)
    unit = xp.power_of_two(xp.where(xp.isfinite(size) & (size >= least), size, 1.0))
    columns, eps = columns / unit[..., None], epsilon(xp, unit)

    # The mean is stored in the type of the fit, so it is rounded to that before it is used.
    mean = xp.astype(xp.astype(_mean(xp, d, total, columns) * unit, dtype), unit.dtype) / unit
    v = columns - mean[..., None]
    size, spread = _size_and_spread(xp, d, total, v)
    if start is None:
        goal = allowed = 16 * eps * size * xp.sqrt(total)
    else:  # The goal leaves the promised digits even to residuals that are only the rounding of y.
        v, start = two_sum(columns, -mean[..., None]), start / unit[..., None]
        goal, allowed = (eps**power * size * xp.sqrt(total) for power in (1.7, 1.35))
    p = project(xp, d, weight, v, start, goal)
    error = (p.error + eps * p.rounding) / xp.sqrt(total) + eps * size
    effects = ColumnEffects(mean * unit, spread * unit, p.effects * unit[..., None])
    v = tree_map(lambda a: a * unit[..., None], p.within)
    return v, effects, error * unit, ~(p.error > allowed)


def smooth_within(
    xp: Backend, panel: Panel, found: Rows, absorbed: Absorbed
) -> tuple[Rows, Absorbed]:
    """The rows that were found and their effects, as differentiable functions of the panel."""
    rows, k = panel.rows, panel.rows.k
    block = finite_rows(xp, rows.block(xp, 0, 1, rows.n))
    d = _weighted(xp, panel.dummies, block.w, rows.dtype)
    old: ColumnEffects = tree_map(
        lambda a: xp.where(xp.isfinite(a), a, 0.0), _joined(xp, absorbed, lambda e: e)
    )
    unit = positive_or_one(xp, old.spread)
    centred = _table(xp, block) - old.mean[..., None]
    v = centred - d.times(xp, old.values)
    totals = xp.with_value(d.totals(xp, v), 0.0)
    change = xp.solve_symmetric(
        lambda d, a: d.totals(xp, d.times(xp, a)), lambda d, b: _solve(xp, d, b), d, totals
    )
    v = v - d.times(xp, change)

    total = positive_or_one(
        xp, xp.sum(d.totals(xp, xp.ones_like(v[..., :1, :]))[..., : d.counts[0]], axis=-1)
    )
    spread = _size_and_spread(xp, d, total, centred / unit[..., None])[1] * unit
    x, y = _apart(xp, ColumnEffects(old.mean, spread, old.values + change), k)
    absorbed = replace(
        absorbed, x=tree_map(xp.with_value, x, absorbed.x), y=tree_map(xp.with_value, y, absorbed.y)
    )
    x, y = xp.with_value(v[..., :k, :].mT, found.x), xp.with_value(v[..., k:, :].mT, found.y)
    return replace(rows, x=x, y=y, levels=None), absorbed


def _solve(xp: Backend, d: Dummies, totals: Array) -> Array:
    """The effects that have these totals, for a derivative."""
    return with_derivatives(xp, _solve_closely, lambda xp, found, *_: found, d, totals)


def _solve_closely(xp: Backend, d: Dummies, totals: Array) -> Array:
    dtype, tolerance = totals.dtype, epsilon(xp, totals) ** 0.85
    wide = xp.float64 if xp.has_float64(totals) else dtype
    with xp.allowing_float64():
        w, totals = tree_map(lambda a: xp.astype(a, wide), (d.w, totals))
        d, unit = replace(d, w=w), positive_or_one(xp, largest(xp, xp.abs(totals)))[..., None]
        weight, totals = d.totals(xp, xp.ones_like(d.codes[0], dtype=wide)), totals / unit
        enough = tolerance**2 * xp.inner(totals / positive_or_one(xp, weight), totals)
        return xp.astype(solve_effects(xp, d, weight, totals, enough)[0] * unit, dtype)


def _null(xp: Backend, panel: Panel, d: Dummies, weight: Array) -> Array:
    """`Absorbed.null`. With three sets or more, it is what projection leaves of random effects."""
    if len(d.counts) < 3:
        null = xp.zeros_like(weight) if panel.null is None else xp.astype(panel.null, weight.dtype)
    else:
        effects = xp.probes(1, weight)[:, 0] + xp.zeros_like(weight)
        goal = 16 * epsilon(xp, weight) * xp.sqrt(xp.sum(weight, axis=-1))
        null = 64 * (effects - project(xp, d, weight, d.times(xp, effects), None, goal).effects)
    return xp.where(panel.is_used, null, math.nan)


def _table(xp: Backend, block: Block) -> Array:
    x, y = block.x[..., 0, :, :].mT, block.y
    lead = [n if m == 1 else m for m, n in zip(x.shape[:-2], y.shape[:-2], strict=True)]
    if block.w is not None:
        lead = [n if m == 1 else m for m, n in zip(lead, block.w.shape[:-2], strict=True)]
    return xp.concat([xp.broadcast_to(a, (*lead, *a.shape[-2:])) for a in (x, y)], axis=-2)


def _weighted(xp: Backend, d: Dummies, w: Array | None, dtype: Any) -> Dummies:
    """The dummies with weights of at most 2. Bad ones fail their fit, whatever is done here."""
    if w is not None and w.dtype != xp.bool:
        w = xp.where((w > 0) & (w < math.inf), w, 0.0)
        least = float(xp.finfo(w.dtype).smallest_normal)
        w = w / xp.power_of_two(xp.clip(xp.max(xp.constant(w), axis=-1, keepdims=True), min=least))
    return replace(d, w=tree_map(lambda a: xp.astype(a, dtype), w))


def _mean(xp: Backend, d: Dummies, total: Array, v: Array) -> Array:
    return (xp.sum(v, axis=-1) if d.w is None else xp.inner(v, d.w)) / total


def _size_and_spread(xp: Backend, d: Dummies, total: Array, v: Array) -> tuple[Array, Array]:
    """The root mean square of columns that are nearly centred: about 0, and about their means."""
    squares = xp.inner(v if d.w is None else v * d.w, v) / total
    return root(xp, squares), root(xp, squares - _mean(xp, d, total, v) ** 2)


def _apart(xp: Backend, effects: ColumnEffects, k: int) -> tuple[ColumnEffects, ColumnEffects]:
    """Those of x, with an axis for the targets that share them, and those of y."""
    axis = effects.mean.ndim - 1
    x = tree_map(lambda a: xp.expand_dims(xp.slice_along(a, axis, 0, k), axis=axis), effects)
    return x, tree_map(lambda a: xp.slice_along(a, axis, k, a.shape[axis] - k), effects)


def _joined(xp: Backend, absorbed: Absorbed, part: Any) -> Any:
    """The inverse of `_apart`, for a part of the effects."""
    axis = absorbed.y.mean.ndim - 1

    def joined(x: Array, y: Array) -> Array:
        return xp.concat([xp.squeeze(x, axis=axis), y], axis=axis)

    return tree_map(joined, part(absorbed.x), part(absorbed.y))
