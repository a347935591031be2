"""The sums of products in every window of a series, from running sums.

A window is a suffix of one block and a prefix of the next (see `data/spans.py`), so

    S = Σ_{first ≤ i < start} t_i + Σ_{start ≤ i ≤ last} t_i,

and nothing is subtracted. With a half-life, a prefix is S_i = 2^(-age) S_{i-1} + t_i, where the age
is that of the row before. Both parts are summed about a row that the window holds, or about the
mean of its earlier rows, so drift costs no digits. A window that this origin or the units do not
suit ends up `INACCURATE` or `NONFINITE`, and `solve/windows.py` refits it.
"""

import math
import operator
from typing import Any

from ..._backend import Array, Backend, compiled, record, replace, tree_map
from ..arithmetic import double_double as dd
from ..arithmetic.double_double import DOUBLE_DOUBLE_ERROR, DoubleDouble, rounded
from ..arithmetic.guards import positive_or_one
from ..arithmetic.rounding import SOLVER_ERROR, in_range
from ..arithmetic.running_sums import running_total
from ..arithmetic.status import Status, flag
from ..data.problems import Block
from ..data.spans import Clock
from ..data.window_rows import WindowRows, halved, staleness
from ..data.window_runs import WindowRuns, by_window, entries_at, runs_of
from ..data.window_slots import slots_of
from .origin import Origin, Tally
from .packed import PackedSums, merged, moved, point_near_mean, products_about, unpacked
from .sums import Sums, Units, relative_weights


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


def in_precision(xp: Backend, windows: Windows, *, extended: bool) -> Windows:
    """The windows, ready to be summed in working precision or in double-double."""
    if extended:
        series = windows.values_at(xp, xp.indices(windows.rows.series.n, windows.runs.row))
        units = Units(_typical(xp, series.x), _typical(xp, series.y))
        x, y = windows.origin
        windows = replace(windows, units=units, origin=(x / units.x, y / units.y))
    if windows.rows.blocks.most_runs == 1:
        return windows
    earlier = _sums_before(xp, windows, windows.map_runs(xp, _sums_of_runs, 4 if extended else 1))
    origin = windows.origin
    if not windows.rows.blocks.has_suffixes:
        origin = point_near_mean(xp, earlier, origin)
    return replace(windows, origin=origin, earlier=moved(xp, earlier, origin))


def window_sums(xp: Backend, windows: Windows) -> Sums:
    """The sums of each window."""
    slots = slots_of(xp, windows)
    runs = slots.runs
    origin, earlier = tree_map(
        lambda a: xp.take(a, runs, axis=-1), (windows.origin, windows.earlier)
    )
    rows, decay = windows.rows_of(xp, runs), None
    if windows.clock is not None:
        now = entries_at(xp, windows.clock, rows)
        decay = halved(xp, now.since(xp, tree_map(lambda a: xp.roll(a, 1, axis=-2), now)))
    terms = products_about(xp, _values(xp, windows, rows), origin, windows.units is not None)

    def of_windows(terms: Any, initial: Any) -> Any:
        return slots.sums(xp, xp.kernels.running_sums(terms, initial, decay))

    initial = (None, None) if earlier is None else earlier.sums
    origin = tree_map(lambda a: slots.of_prefix(xp, a), origin)
    sums = PackedSums(origin, tuple(map(of_windows, terms, initial)))
    return _described(xp, windows, tree_map(by_window(xp), sums), unpacked(xp, sums))


def _described(xp: Backend, windows: Windows, sums: PackedSums, products: Any) -> Sums:
    """The sums with their origin, their units, their error and what the weights say."""
    origin, units = _counted(xp, windows), tree_map(by_window(xp), windows.units)
    is_lost = ~in_range(xp, rounded(products[0]))
    if units is not None:  # These suit the series, and so perhaps not the window.
        units, is_lost = Units(units.x, units.y[..., 0]), is_lost | _has_underflowed(xp, products)
    status = xp.maximum(origin.status, flag(xp, is_lost, Status.INACCURATE))
    origin = replace(origin, x=sums.origin[0], y=sums.origin[1][..., 0], status=status)

    # By the reasoning of `Blocking.relative_error`. Each merge of runs rounds a few times too.
    blocks, eps = windows.rows.blocks, float(xp.finfo(windows.dtype).eps)
    error = math.hypot(blocks.run_length / 8, 2 * math.sqrt((blocks.most_runs - 1).bit_length()))
    if units is None:
        return Sums(products, origin, None, math.hypot(SOLVER_ERROR, error) * eps)
    return Sums(products, origin, units, (DOUBLE_DOUBLE_ERROR + 2 * error) * eps**2)


def _counted(xp: Backend, windows: Windows) -> Origin:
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


def _values(xp: Backend, windows: Windows, rows: Array) -> Block:
    """The rows in the slots of some runs, in the units of the sums."""
    block = windows.values_at(xp, rows)
    if windows.root_unit is not None:
        block = replace(block, w=relative_weights(xp, block, windows.root_unit))
    if (units := windows.units) is None:
        return block
    return replace(block, x=block.x / units.x[..., None], y=block.y / units.y[..., None])


def _sums_of_runs(xp: Backend, windows: Windows, runs: Array) -> PackedSums:
    """The sums of whole runs, about their means and as of their last rows."""
    rows = windows.rows_of(xp, runs)[1:, :]
    block = _values(xp, windows, rows)
    if windows.clock is not None:
        latest, own = (entries_at(xp, windows.clock, at) for at in (rows[-1:, :], rows))
        decay = halved(xp, latest.since(xp, own))
        block = replace(block, w=decay if block.w is None else block.w * decay)

    def mean(a: Array) -> Array:
        """From the heaviest row, so that the mean of a constant is that constant."""
        if block.w is None:
            return a[..., 0, :] + xp.sum(a - a[..., :1, :], axis=-2) / rows.shape[0]
        start = xp.take_along_axis(a, xp.argmax(block.w, axis=-2, keepdims=True), axis=-2)
        weight = positive_or_one(xp, xp.sum(block.w, axis=-2))
        return start[..., 0, :] + xp.sum(block.w * (a - start), axis=-2) / weight

    origin = mean(block.x), mean(block.y)
    terms = products_about(xp, block, origin, windows.units is not None)
    return PackedSums(origin, tuple(dd.total(xp, a, -2) for a in terms))


def _sums_before(xp: Backend, windows: Windows, sums: PackedSums) -> PackedSums:
    """For each run, the sums of those before it in its block, by strides that double."""
    place, length = windows.runs.place, windows.rows.blocks.run_length
    run = xp.indices(place.shape[0], place)
    ends = entries_at(
        xp, windows.clock, xp.clip(windows.runs.row + length, 1, windows.rows.series.n) - 1
    )

    def back(stride: Any, tree: Any) -> Any:
        return entries_at(xp, tree, xp.clip(run - stride, min=0))

    def with_earlier(height: Any, sums: PackedSums) -> PackedSums:
        earlier = back(1 << height, sums)
        if ends is not None:
            decay = halved(xp, ends.since(xp, back(1 << height, ends)))
            earlier = replace(earlier, sums=tuple(a * decay for a in earlier.sums))
        return dd.choose(xp, place >= 1 << height, merged(xp, earlier, sums), sums)

    sums = xp.loop(with_earlier, (windows.rows.blocks.most_runs - 2).bit_length(), sums)
    return dd.choose(xp, place > 0, back(1, sums), 0.0)


def _has_underflowed(xp: Backend, products: Any) -> Array:
    """Whether a column or y varies, but by too little for its squares to keep their digits."""
    _, x, xx, y, _, yy = map(rounded, products)
    in_x = xp.any((x != 0) & ~in_range(xp, xp.diagonal(xx)), axis=-1)
    return in_x | ((y != 0) & ~in_range(xp, yy))


def _typical(xp: Backend, a: Array) -> Array:
    """A power of two near the geometric mean of the magnitudes, which no spike moves far."""
    counts = xp.isfinite(a) & (xp.abs(a) > float(xp.finfo(a.dtype).smallest_normal))
    logs = xp.reduce(operator.add, xp.log(xp.where(counts, xp.abs(a), 1.0)), a.ndim - 1)
    count = xp.astype(xp.count_nonzero(counts, axis=-1), a.dtype)
    return xp.power_of_two(xp.exp(logs / xp.clip(count, min=1.0)))[..., None]
