"""What the sums of windows need to know beforehand: origins, units, and the rows that count."""

import operator
from typing import Any

from ..._backend import Array, Backend, compiled, record, replace, tree_map
from ..arithmetic import double_double as dd
from ..arithmetic.double_double import DoubleDouble
from ..arithmetic.running_sums import running_total
from ..arithmetic.status import Status, flag
from ..data.problems import Block
from ..data.spans import Clock
from ..data.window_rows import WindowRows, halved, staleness
from ..data.window_runs import WindowRuns, by_window, entries_at, runs_of
from .origin import Origin, Tally
from .packed import (
    PackedSums,
)
from .sums import Units, relative_weights


@record
class _Totals:
    """What the weights of the first i rows come to, for i from 0 to n."""

    count: Array
    negative: Array | None
    log_weight: DoubleDouble | None


@record
class Windows(WindowRuns):
    """The windows, with what their sums need to know of the whole series."""

    origin: tuple[Array, Array]  # The x and y that each run is summed about.
    root_unit: Array | None = None  # That of the weights, unless they are a mask.
    totals: _Totals | None = None
    clock: Clock | None = None  # For each row: the time of the latest that is present.
    units: Units | None = None  # Given these, the sums are in double-double.
    earlier: PackedSums | None = None  # For each run: the sums of those before it in its block.


@compiled
def windows_of(xp: Backend, rows: WindowRows) -> Windows:
    """The windows, with an origin for each run."""
    runs, w = WindowRuns(rows, runs_of(xp, rows)), rows.series.weights(xp)
    lead = (1,) * (len(rows.shape) + 1)
    clock = tree_map(lambda a: xp.reshape(a, (*lead, -1)), rows.clock)
    if w is None:
        at_anchor = runs.values_at(xp, runs.runs.anchor)
        return Windows(rows, runs.runs, (at_anchor.x, at_anchor.y), clock=clock)

    w = w[..., None, :]
    totals, root_unit = _totals(xp, w, rows.dtype), None
    if w.dtype != xp.bool:
        root_unit = _typical(xp, xp.sqrt(xp.abs(w)))
    present = xp.argsort(xp.astype(w == xp.zeros_like(w), xp.int8), axis=-1, stable=True)

    def nth_present(n: Array) -> Array:
        return xp.take_along_axis(present, xp.clip(n - 1, 0, w.shape[-1] - 1), axis=-1)

    if clock is not None:
        latest = nth_present(totals.count[..., 1:])
        clock = tree_map(lambda a: xp.take_along_axis(a, latest, axis=-1), clock)
    # The last row that counts up to the anchor, if its window has one, and otherwise the next.
    first = xp.take(xp.reshape(rows.first, (-1,)), runs.runs.anchor)
    up_to, before = (xp.take(totals.count, i, axis=-1) for i in (runs.runs.anchor + 1, first))
    origin = _row_of_each(xp, rows, nth_present(xp.maximum(up_to, before + 1)))
    return Windows(rows, runs.runs, origin, root_unit, totals, clock)


def _totals(xp: Backend, w: Array, dtype: Any) -> _Totals:
    def so_far(flags: Array) -> Array:
        flags = xp.astype(flags, xp.default_dtype("integral", flags))
        return xp.cumulative_sum(flags, axis=-1, include_initial=True)

    if w.dtype == xp.bool:
        return _Totals(so_far(w), None, None)
    logs = xp.astype(xp.log(xp.where(xp.isfinite(w) & (w > 0), w, 1.0)), dtype, copy=False)
    logs = dd.as_double_double(xp, xp.concat([xp.zeros_like(logs[..., :1]), logs], axis=-1))
    return _Totals(so_far(w != 0), so_far(w < 0), running_total(xp, logs, w.ndim - 1))


def _row_of_each(xp: Backend, rows: WindowRows, index: Array) -> tuple[Array, Array]:
    """The x and y of the rows that each design names. What is not finite becomes 0."""
    x = xp.take_along_axis(rows.series.x.mT[..., None, :, :], index, axis=-1)
    y = xp.take_along_axis(rows.series.y.mT[..., None, :], index, axis=-1)
    x, y = (xp.astype(a, rows.dtype, copy=False) for a in (x, y))
    return xp.where(xp.isfinite(x), x, 0.0), xp.where(xp.isfinite(y), y, 0.0)


def with_units(xp: Backend, windows: Windows) -> Windows:
    """The windows, in units that suit the whole series."""
    series = windows.values_at(xp, slice(0, windows.rows.series.n))
    units = Units(_typical(xp, series.x), _typical(xp, series.y))
    x, y = windows.origin
    return replace(windows, units=units, origin=(x / units.x, y / units.y))


def in_units(xp: Backend, windows: Windows, block: Block) -> Block:
    """Some rows of the series, in the units of the sums."""
    if windows.root_unit is not None:
        block = replace(block, w=relative_weights(xp, block, windows.root_unit[..., 0]))
    if (units := windows.units) is None:
        return block
    return replace(block, x=block.x / units.x, y=block.y / units.y)


def counted(xp: Backend, windows: Windows) -> Origin:
    """An origin with only the count, the status, the tally and the unit of the weights."""
    rows, totals = windows.rows, windows.totals
    first, last = (xp.reshape(a, (-1,)) for a in (rows.first, rows.last))

    def of_windows(tree: Any) -> Any:
        return tree_map(lambda a: by_window(xp)(a)[..., 0], tree)

    def within(so_far: Any) -> Any:
        return of_windows(entries_at(xp, so_far, last + 1) - entries_at(xp, so_far, first))

    count, tally = rows.sizes, None
    root_unit = xp.ones_like(count[..., :1, :], dtype=rows.dtype)
    if totals is not None:
        count = within(totals.count)
        tally = Tally(rows.sizes - count, xp.zeros_like(count, dtype=rows.dtype))
    status = flag(xp, count < max(rows.min_obs, 1), Status.TOO_FEW_ROWS)
    if totals is not None and totals.negative is not None:
        status = xp.maximum(status, flag(xp, within(totals.negative) > 0, Status.BAD_WEIGHTS))
        tally = Tally(rows.sizes - count, within(totals.log_weight).hi)
        root_unit = of_windows(windows.root_unit)
    if totals is not None and rows.clock is not None:
        now = entries_at(xp, tree_map(lambda a: xp.reshape(a, (-1,)), rows.clock), last)
        age = staleness(xp, of_windows(now.since(xp, entries_at(xp, windows.clock, last))))
        root_unit = root_unit * xp.astype(halved(xp, age / 2), root_unit.dtype)
    return Origin(None, None, root_unit, count, status, tally)


def _typical(xp: Backend, a: Array) -> Array:
    """A power of two near the geometric mean of the magnitudes, which no spike moves far."""
    counts = xp.isfinite(a) & (xp.abs(a) > float(xp.finfo(a.dtype).smallest_normal))
    logs = xp.reduce(operator.add, xp.log(xp.where(counts, xp.abs(a), 1.0)), a.ndim - 1)
    count = xp.astype(xp.count_nonzero(counts, axis=-1), a.dtype)
    return xp.power_of_two(xp.exp(logs / xp.clip(count, min=1.0)))[..., None]
