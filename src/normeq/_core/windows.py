"""The sums of every window of a series, at a cost that does not depend on its length.

Cut the series into blocks as long as the window. Each window is then a suffix of one block and a
prefix of the next, so nothing is ever subtracted and no value outlives its window. Both parts are
summed about a row that the window holds, so drift costs no digits either. An expanding window is
a prefix of a block, plus all the blocks before it.

That row and the units are shared by a block's windows, and may not suit them all. A window for
which they do not is flagged, and `tiers` then fits it from its own rows.
"""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

from .._backend import Array, Backend, DType, Pick, Shape, T, record, static, tree_map
from .accuracy import in_range
from .anchor import Anchor, Tally
from .moments import Sums, Units, wide_sums
from .rows import Rows
from .running import delayed, running_noise, running_total
from .solve import Solution
from .source import Fits, where_fits
from .spans import Spans
from .status import Status, flag
from .wide import Real, Wide, rounded, two_sum

_EXPANDING_BLOCK = 1024  # Windows that one hard window takes into double words with it.


@record
class Part:
    """Blocks of rows, laid out as the fits are: `(*batch, blocks, length, targets)`."""

    x: Array  # (..., k)
    y: Array
    w: Array | None


@record
class Windows(Fits):
    """The windows that end in each block."""

    current: Part
    earlier: Part | None  # For a fixed window: the first row of each window.
    before: tuple[Wide, ...] | None  # For an expanding one: the sums of the blocks before.
    anchor: Anchor
    units: Units | None  # Those of `before`.
    dtype: DType = static()

    @property
    def n(self) -> int:
        return 4 * self.k + 4  # A window costs about as much as this many rows do.

    @property
    def k(self) -> int:
        return self.current.x.shape[-1]

    @property
    def shape(self) -> Shape:
        return tuple(self.current.y.shape)

    @property
    def design_shape(self) -> Shape:
        return tuple(self.current.x.shape[:-1])

    def take(self, pick: Pick) -> Self:
        return tree_map(pick, self)

    def tile(self, fits: float, shape: Shape) -> Shape:
        return super().tile(max(fits, math.prod(self.shape[-2:])), shape)

    def chunks(self, xp: Backend) -> tuple[int, int]:
        axis = max(range(len(self.shape) - 2), key=lambda i: (self.design_shape[i], i))
        return axis, self.chunk(xp, axis)


def windows_of(xp: Backend, spans: Spans) -> Windows:
    """The series in blocks."""
    n, is_expanding = spans.series.n, spans.window == spans.series.n
    length = min(n, _EXPANDING_BLOCK) if is_expanding else spans.window
    blocks = math.ceil(n / length)
    series = _as_part(xp, spans.series)
    root_unit = xp.ones_like(series.y[(slice(0, 1),) * series.y.ndim])
    if series.w is not None:
        root_unit = _typical(xp, xp.sqrt(xp.abs(series.w)), -2)

    def cut(a: Array, start: int = 0) -> Array:
        """Rows from `start` on, as blocks. The first and last rows stand in for those beyond."""
        axis = series.y.ndim - 2
        ends = ((0, -start), (n - 1, blocks * length + start - n))
        head, tail = (xp.repeat(xp.window(a, axis, i, 1), max(m, 0), axis=axis) for i, m in ends)
        a = xp.window(xp.concat([head, a, tail], axis=axis), axis, 0, blocks * length)
        return xp.reshape(a, (*a.shape[:axis], blocks, length, *a.shape[axis + 1 :]))

    def part(start: int) -> Part:
        x, y, w = tree_map(lambda a: cut(a, start), (series.x, series.y, series.w))
        if w is not None:
            row = xp.reshape(xp.indices(blocks * length, y), (blocks, length, 1))
            is_own = (row + start >= 0) & ((row % length < length - 1) | (start == 0))
            w = xp.where(is_own, w / root_unit[..., None, :, :] / root_unit[..., None, :, :], 0.0)
            w = xp.astype(w, spans.dtype, copy=False)
        return Part(x, y, w)

    current = part(0)
    whole = tree_map(lambda a: xp.expand_dims(a, axis=series.y.ndim - 2), series)  # As one block.
    x, y = _first_row(xp, whole if is_expanding else current)
    anchor = _counted(xp, spans, series, cut)
    anchor = replace(anchor, x=x, y=y, root_unit=root_unit[..., None, :, :])
    if not is_expanding:
        return Windows(current, part(1 - length), None, anchor, None, spans.dtype)
    units = Units(_typical(xp, whole.x, -3), _typical(xp, whole.y, -2))
    if current.w is None:
        before = _before(xp, current, anchor, units)
    else:
        # The first row may be a light outlier, so later blocks use the heaviest of its block.
        is_later, x, y = _heaviest_of_first_block(xp, current)
        before = _before(xp, current, replace(anchor, x=x, y=y), units)
        x, y = where_fits(xp, is_later, (x, y), (anchor.x, anchor.y))
        anchor = replace(anchor, x=x, y=y)
    return Windows(current, None, before, anchor, units, spans.dtype)


def window_sums(xp: Backend, windows: Windows, wide: bool) -> Sums:
    """The sums of each window, in working precision or in double words."""
    current, earlier, anchor = windows.current, windows.earlier, windows.anchor
    units = windows.units if wide else None
    if wide and earlier is not None:
        x, y = (
            xp.concat(pair, axis=current.y.ndim - 2)
            for pair in ((earlier.x, current.x), (earlier.y, current.y))
        )
        units = Units(_typical(xp, x, -3), _typical(xp, y, -2))

    axis = current.y.ndim - 2
    running = functools.partial(running_total, xp, axis=axis)

    def summed(part: Part, *about: Any) -> tuple[Real, ...]:
        return tuple(map(running, _products(xp, part, *about)))

    def flipped(tree: T) -> T:
        return tree_map(lambda a: xp.flip(a, axis=axis), tree)

    x, y = xp.columns_apart(anchor.x), anchor.y
    if earlier is None:
        before: Any = windows.before if wide else _in_working_precision(windows)
        sums = tuple(a + b for a, b in zip(summed(current, x, y, units), before, strict=True))
    else:
        # Prefixes and suffixes are summed side by side, as a last axis of fits.
        both = tree_map(lambda a, b: xp.stack([a, b], axis=axis + 2), current, flipped(earlier))
        about = tree_map(lambda a: xp.expand_dims(a, axis=axis + 2), (x, y, units))
        prefix, suffix = ((*[slice(None)] * (axis + 2), side, ...) for side in (0, 1))
        totals = (xp.side_by_side(running, a, axis + 2) for a in _products(xp, both, *about))
        sums = tuple(a[prefix] + flipped(a[suffix]) for a in totals)
    if earlier is not None and current.w is not None:
        # A window that ends before the block's first row that counts is all suffix.
        is_suffix = xp.cumulative_sum(xp.astype(current.w != 0, anchor.count.dtype), axis=-2) == 0
        own = _first_row(xp, flipped(earlier))
        alone = flipped(summed(flipped(earlier), *own, units))
        (x, y), sums = where_fits(xp, is_suffix, (own, alone), ((x, y), sums))

    if current.w is None:
        weight = xp.astype(anchor.count, windows.dtype)
        sums = (Wide(weight, xp.zeros_like(weight)) if wide else weight, *sums)
    status = anchor.status
    if units is not None:
        x, y = x / units.x, y / units.y
    if wide or earlier is None:  # These sums are in units that suit the rows around the window.
        is_lost = _has_underflowed(xp, sums if wide else windows.before)
        status = xp.maximum(status, flag(xp, is_lost, Status.INACCURATE))
    if current.w is not None:
        is_lost = ~in_range(xp, rounded(sums[0]))
        status = xp.maximum(status, flag(xp, is_lost, Status.INACCURATE))
    level = running_noise(xp, windows.dtype, windows.shape[-2], wide)
    return Sums(sums, replace(anchor, x=x, y=y, status=status), units, level)


def in_series(xp: Backend, solution: Solution, spans: Spans) -> Solution:
    """The solutions of the windows, with one axis in place of the blocks and their rows."""
    axis, n = len(spans.shape) - 2, spans.series.n

    def joined(a: Array) -> Array:
        rows = a.shape[axis] * a.shape[axis + 1]
        return xp.window(xp.reshape(a, (*a.shape[:axis], rows, *a.shape[axis + 2 :])), axis, 0, n)

    return tree_map(joined, solution)


def has_finite_rows(xp: Backend, spans: Spans) -> Array:
    """Whether all the rows that count in each window are finite."""
    series = _as_part(xp, spans.series)
    is_finite = xp.all(xp.isfinite(series.x), axis=-1) & xp.isfinite(series.y)
    is_finite = is_finite if series.w is None else is_finite & xp.isfinite(series.w)
    return _in_window(xp, spans, ~is_finite) == 0


def _in_window(xp: Backend, spans: Spans, flags: Array) -> Array:
    """How many rows of each window are flagged. Integers may be subtracted."""
    total = xp.cumulative_sum(xp.astype(flags, spans.last.dtype), axis=-2, include_initial=True)
    start = xp.reshape(spans.last + 1 - spans.sizes, (-1,))
    return total[..., 1:, :] - xp.take(total, start, axis=-2)


def _has_underflowed(xp: Backend, sums: Any) -> Array:
    """Whether a column or y varies, but by too little for its squares to keep their digits."""
    x, xx, y, _, yy = map(rounded, sums[-5:])
    x_is_lost = xp.any((x != 0) & ~in_range(xp, xp.diagonal(xx)), axis=-1)
    return x_is_lost | ((y != 0) & ~in_range(xp, yy))


def _as_part(xp: Backend, series: Rows) -> Part:
    """`(*batch, n, targets)`."""
    block = series.block(xp, 0, 1, series.n)
    axis = block.y.ndim - 3
    x, y, w = tree_map(
        lambda a: xp.moveaxis(xp.squeeze(a, axis=axis), axis + 1, axis), (block.x, block.y, block.w)
    )
    shape = (*series.shape[:-2], series.n, series.shape[-1])
    return Part(x, xp.broadcast_to(y, shape), w)


def _counted(xp: Backend, spans: Spans, series: Part, cut: Callable[[Array], Array]) -> Anchor:
    """The rows that count in each window, and what its weights say."""
    n, sizes = spans.series.n, spans.sizes
    count, status, tally = sizes, xp.zeros_like(sizes), None
    if series.w is not None:
        count = _in_window(xp, spans, series.w != 0)
        status = flag(xp, _in_window(xp, spans, series.w < 0) > 0, Status.BAD_WEIGHTS)
        logs = xp.log(xp.where(xp.isfinite(series.w) & (series.w > 0), series.w, 1.0))
        logs = xp.astype(logs, spans.dtype, copy=False)
        logs = running_total(xp, Wide(logs, xp.zeros_like(logs)), logs.ndim - 2)
        start = xp.reshape(spans.last - sizes, (-1,))
        gone = tree_map(
            lambda a: xp.where(start[:, None] < 0, 0.0, xp.take(a, xp.clip(start, min=0), axis=-2)),
            logs,
        )
        tally = Tally(cut(sizes - count), cut((logs - gone).hi))
    count, status = cut(count), cut(status)
    row = xp.reshape(xp.indices(math.prod(count.shape[-3:-1]), count), (*count.shape[-3:-1], 1))
    too_few = flag(xp, (count < max(spans.min_obs, 1)) | (row >= n), Status.TOO_FEW_ROWS)
    return Anchor(None, None, None, count, xp.maximum(status, too_few), tally)


def _first_row(xp: Backend, part: Part) -> tuple[Array, Array]:
    """Of those that count in each block."""
    if part.w is None:
        return part.x[..., :1, :, :], part.y[..., :1, :]
    row = xp.argmax(xp.astype(part.w != 0, xp.int8), axis=-2, keepdims=True)
    x = xp.take_along_axis(part.x, row[..., None], axis=-3)
    return x, xp.take_along_axis(part.y, row, axis=-2)


def _heaviest_of_first_block(xp: Backend, part: Any) -> tuple[Array, Array, Array]:
    """Which blocks follow the first that has a row that counts, and that one's heaviest row."""
    row = xp.argmax(part.w, axis=-2, keepdims=True)
    has_rows = xp.astype(xp.any(part.w != 0, axis=-2, keepdims=True), row.dtype)
    first = xp.argmax(has_rows, axis=-3, keepdims=True)
    x = xp.take_along_axis(part.x, row[..., None], axis=-3)
    y = xp.take_along_axis(part.y, row, axis=-2)
    return (
        xp.indices(has_rows.shape[-3], first)[:, None, None] > first,
        xp.take_along_axis(x, first[..., None], axis=-4),
        xp.take_along_axis(y, first, axis=-3),
    )


def _typical(xp: Backend, a: Array, axis: int) -> Array:
    """A power of two near the geometric mean of the magnitudes, which no spike moves far."""
    counts = xp.isfinite(a) & (xp.abs(a) > float(xp.finfo(a.dtype).smallest_normal))
    logs = xp.reduce(operator.add, xp.log(xp.where(counts, xp.abs(a), 1.0)), axis)
    logs = xp.expand_dims(logs, axis=axis)
    count = xp.astype(xp.count_nonzero(counts, axis=axis, keepdims=True), a.dtype)
    return xp.power_of_two(xp.exp(logs / xp.clip(count, min=1.0)))


def _products(xp: Backend, part: Part, x: Array, y: Array, units: Units | None) -> tuple[Real, ...]:
    """Each row's terms about a point. Given units, they are double words in those."""
    z: Real
    v: Real
    w: Real = part.w
    rows = xp.columns_apart(part.x)
    if units is None:
        z, v = rows - x, part.y - y
    else:
        z, v = two_sum(rows / units.x, -x / units.x), two_sum(part.y / units.y, -y / units.y)
    wz, wv = (z, v) if w is None else (z * w[..., None], v * w)
    terms = wz, wz[..., None] * z[..., None, :], wv, wz * v[..., None], wv * v
    return terms if w is None else (w if units is None else Wide(w, xp.zeros_like(w)), *terms)


def _before(xp: Backend, current: Part, anchor: Anchor, units: Units) -> tuple[Wide, ...]:
    """The sums of all the blocks before each, in double words."""
    x, y = xp.moveaxis(current.x, -3, -2), current.y.mT[..., None]
    w = None if current.w is None else current.w.mT[..., None]
    point = replace(
        anchor, x=anchor.x / units.x, y=anchor.y / units.y, count=None, status=None, tally=None
    )
    point = replace(point, root_unit=xp.ones_like(anchor.root_unit, dtype=y.dtype))
    axis = y.ndim - 4
    # As a batch, the targets come before the axis of size 1 that the rows of a block leave.
    own: Any = tree_map(lambda a: xp.moveaxis(a, axis + 1, axis + 2), (point, units))
    sums = wide_sums(xp, Rows(x, y, w, current.y.dtype), *own)[w is None :]

    def earlier(a: Array) -> Array:
        return xp.moveaxis(delayed(xp, a, axis), axis + 2, axis + 1)

    return tuple(running_total(xp, tree_map(earlier, a), axis) for a in sums)


def _in_working_precision(windows: Any) -> tuple[Array, ...]:
    *weight, x, xx, y, xy, yy = map(rounded, windows.before)
    ux, uy = windows.units.x, windows.units.y
    return (
        *weight,
        x * ux,
        xx * ux[..., None] * ux[..., None, :],
        y * uy,
        xy * ux * uy[..., None],
        yy * uy * uy,
    )
