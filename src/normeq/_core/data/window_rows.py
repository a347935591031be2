"""A series, whose rows are dealt out to the windows that end at each of them."""

import math
from collections.abc import Callable
from typing import Any, Self

from ..._backend import (
    Array,
    Backend,
    DType,
    Pick,
    Shape,
    T,
    all_fits,
    record,
    replace,
    static,
    tree_map,
)
from .passes import AT_ONCE, SUM, Blocking, Reduction
from .problems import RowSource, Summand
from .rows import Rows
from .spans import Blocks, Clock, Spans

_MOST_RECOMPUTED = 2e8  # Entries of windows that a call fits from their own rows: seconds of work.
_RECOMPUTED_AT_ONCE = 2**19
_FEW_RECOMPUTED = 1 / 4  # Rows of windows, as a share of the series, that cost less than its sums.


@record
class WindowRows(RowSource):
    """The fits have shape `(*batch, n, targets)`.

    A pass copies out each window's rows, so it costs the window's length. Robust errors and
    derivatives need that; the fit itself does not, and gets its sums from `window_runs`.
    """

    series: Rows  # (*batch, 1, n, k)
    first: Array  # (..., n, 1): each window's first row
    last: Array
    blocks: Blocks
    clock: Clock | None
    longest: int = static()  # No window has more rows.
    min_obs: int = static()
    takes_batch_axes: bool = static(default=True)

    is_weighted = True

    @property
    def dtype(self) -> Any:
        return self.series.dtype

    @property
    def n(self) -> int:
        return self.longest

    @property
    def k(self) -> int:
        return self.series.k

    @property
    def shape(self) -> Shape:
        return (*self.series.shape[:-2], self.last.shape[-2], self.series.shape[-1])

    @property
    def design_shape(self) -> Shape:
        shape = self.series.design_shape
        return (*shape[:-2], self.last.shape[-2], shape[-1])

    @property
    def sizes(self) -> Array:
        return self.last + 1 - self.first

    def with_gaps_in(self, xp: Backend, columns: Array) -> Self:
        if columns.shape[-3] > 1 and self.series.may_have_gaps_in_x(xp):
            raise ValueError(
                'With missing="drop" and gaps in X, each mask of columns has rows of its own, so '
                "all the windows of a series need the same mask. Drop those rows first."
            )
        return replace(self, series=self.series.with_gaps_in(xp, columns))

    def with_key(self, index: int) -> Self:
        return replace(self, series=self.series.with_key(index))

    def read_as(self, dtype: DType) -> Self:
        return replace(self, series=self.series.read_as(dtype))

    def take(self, pick: Pick) -> Self:
        if pick is all_fits:
            return self
        ends = {"first": pick(self.first), "last": pick(self.last)}
        return replace(self, series=self.series.take(pick), **ends)

    def accumulate(
        self, xp: Backend, blocking: Blocking, summand: Summand, *per_fit: Any, how: Reduction = SUM
    ) -> tuple[Any, ...]:
        def of_fits(pick: Pick) -> Any:
            rows = self.take(pick)._rows(xp)
            return rows.accumulate(xp, blocking, summand, *tree_map(pick, per_fit), how=how)

        shape = self.shape_with(per_fit)
        fits = self.fits_in(4 * xp.tuning.working_elements, self.longest)
        tile = self.tile(fits, shape) if blocking.copies else shape
        return xp.execution.map_fits(of_fits, shape, tile)

    def are_finite(self, xp: Backend) -> Array:
        """Whether each window holds only finite numbers, in the rows that count."""
        block = self.series.block(xp, 0, 1, self.series.n, AT_ONCE._replace(raw=True))
        is_bad = ~(xp.all(xp.isfinite(block.x), axis=-1) & xp.isfinite(block.y))
        if block.w is not None:
            w = xp.astype(block.w, self.dtype) if block.w.dtype == xp.bool else block.w
            is_bad = (is_bad & (w != 0)) | ~xp.isfinite(w)
        is_bad = xp.astype(is_bad[..., 0, :, :].mT, self.last.dtype)
        so_far = xp.cumulative_sum(is_bad, axis=-2, include_initial=True)
        ends = (xp.take(so_far, xp.reshape(i, (-1,)), axis=-2) for i in (self.first, self.last + 1))
        return next(ends) == next(ends)

    def are_few(self, xp: Backend, flags: Array) -> Array:
        """Whether the flagged windows have far fewer rows than all the series have."""
        work = self._work(xp, flags)
        most = _MOST_RECOMPUTED / (self.k + 1 + self.sharing)
        return xp.sum(work) <= min(_FEW_RECOMPUTED * math.prod(flags.shape), most)

    def affordable(self, xp: Backend, flags: Array) -> Array:
        """The first of the flagged windows, as far as `_MOST_RECOMPUTED` goes."""
        work = xp.reshape(xp.cumulative_sum(xp.reshape(self._work(xp, flags), (-1,))), flags.shape)
        return flags & (work * (self.k + 1 + self.sharing) <= _MOST_RECOMPUTED)

    def _work(self, xp: Backend, flags: Array) -> Array:
        # Where shapes are fixed, a short window costs as much as a full one.
        length = self.longest if xp.is_traced(flags) else self.sizes
        return xp.astype(xp.astype(flags, self.last.dtype) * length, self.dtype)

    def recompute(
        self, xp: Backend, flags: Array, function: Callable[..., T], old: T, *per_fit: Any
    ) -> T:
        """Replace flagged results by `function(windows, old, flags, *per_fit)`, by series."""
        length = self.longest if xp.is_traced(flags) else float(xp.max(self._work(xp, flags)))
        axis, entries = len(self.shape) - 2, length * (self.k + 1 + self.sharing)
        if xp.execution.devices > 1 and math.prod(flags.shape) * entries > _MOST_RECOMPUTED:
            return old  # On several devices every window would be redone, and held at once.

        def of_series(pick: Pick, old: T) -> T:
            series, chosen, values = self.take(pick), pick(flags), tree_map(pick, per_fit)
            size = math.ceil(
                _RECOMPUTED_AT_ONCE / entries / math.prod(chosen.shape) * self.series.n
            )

            def of_lot(at: Pick, old: T) -> T:
                return function(series.take(at), old, at(chosen), *tree_map(at, values))

            return xp.execution.recompute(chosen, of_lot, old, axis, size)

        across = max({*range(flags.ndim)} - {axis}, key=lambda i: flags.shape[i])
        if flags.shape[across] == 1:
            return of_series(all_fits, old)
        return xp.execution.recompute(flags, of_series, old, across, 1)

    def _rows(self, xp: Backend) -> Rows:
        is_known = not xp.is_traced(self.last) and math.prod(self.last.shape)
        length = max(int(xp.max(self.sizes)), 1) if is_known else self.longest
        index = self.last - xp.flip(xp.indices(length, self.last))  # (..., fits, length)
        flat = xp.reshape(xp.clip(index, min=0), (-1,))

        def dealt(a: Array) -> Array:
            shape = (*a.shape[:-3], *index.shape[-2:], a.shape[-1])
            return xp.reshape(xp.take(a, flat, axis=-2), shape)

        rows, has_begun = tree_map(dealt, self.series), (index >= self.first)[..., None]
        w = has_begun if rows.w is None else xp.where(has_begun, rows.w, xp.zeros_like(rows.w))
        if self.clock is None:
            return replace(rows, w=w)
        times = tree_map(
            lambda a: xp.reshape(xp.take(xp.reshape(a, (-1,)), flat), index.shape), self.clock
        )
        age = tree_map(lambda a: a[..., -1:], times).since(xp, times)
        return _decayed(xp, replace(rows, w=w), age[..., None])


def windows_in(xp: Backend, rows: Rows, spans: Spans, min_obs: int) -> WindowRows:
    """The windows of each series in `rows`."""
    series = tree_map(lambda a: xp.expand_dims(a, axis=-3), rows)
    shape = (*[1] * (rows.x.ndim - 2), rows.n, 1)
    first, last = (xp.reshape(a, shape) for a in (spans.first, spans.last))
    rest = spans.blocks, spans.clock, spans.longest, min_obs, not spans.is_traced
    return WindowRows(series, first, last, *rest)


def halved(xp: Backend, age: Array) -> Array:
    """2^(-age)."""
    return xp.exp(age * -math.log(2))


def staleness(xp: Backend, age: Array) -> Array:
    """The age of a window's latest row, up to where its weights would come near underflow.

    Only `rss` and a ridge depend on it, and by then the one is nothing beside the other.
    """
    return xp.clip(age, max=400.0 if age.dtype == xp.float64 else 50.0)


def _decayed(xp: Backend, rows: Rows, age: Array) -> Rows:
    """The rows with weights that halve with age. None becomes 0, so that every row still counts."""
    w: Array = rows.weights(xp)
    w = xp.astype(w.mT, rows.dtype) if w.dtype == xp.bool else w.mT
    latest = xp.min(xp.where(w != 0, age, math.inf), axis=-2, keepdims=True)
    age = xp.where(w != 0, age - latest + staleness(xp, latest), 0.0)
    least = float(xp.finfo(w.dtype).smallest_normal)
    decayed = xp.clip(w * halved(xp, xp.astype(age, w.dtype)), min=least)
    return replace(rows, w=xp.where(w > 0, decayed, w), shares_x=False)
