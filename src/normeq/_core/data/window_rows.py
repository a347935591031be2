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
    backend_of,
    record,
    replace,
    static,
    tree_map,
)
from .passes import SUM, Blocking, Reduction
from .problems import RowSource, Summand
from .rows import Rows

_MOST_RECOMPUTED = 2e8  # Entries of windows that a call fits from their own rows: seconds of work.
_RECOMPUTED_AT_ONCE = 2**19


@record
class WindowRows(RowSource):
    """The fits have shape `(*batch, n, targets)`.

    A pass copies out each window's rows, so it costs the window's length. Robust errors and
    derivatives need that; the fit itself does not, and gets its sums from `window_blocks`.
    """

    series: Rows  # (*batch, 1, n, k)
    last: Array  # (..., n, 1): each window's last row
    window: int = static()  # At most n, which makes it expand.
    min_obs: int = static()

    is_weighted = True

    @property
    def dtype(self) -> Any:
        return self.series.dtype

    @property
    def n(self) -> int:
        return self.window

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
        return backend_of(self.last).clip(self.last + 1, max=self.window)

    @property
    def is_expanding(self) -> bool:
        """Whether every window starts at the first row."""
        return self.window >= self.series.n

    def with_gaps_in(self, xp: Backend, columns: Array) -> Self:
        if columns.shape[-3] > 1 and self.series.may_have_gaps_in_x(xp):
            raise ValueError(
                'With missing="drop" and gaps in X, each mask of columns has rows of its own, so '
                "all the windows of a series need the same mask. Drop those rows first."
            )
        return replace(self, series=self.series.with_gaps_in(xp, columns))

    def read_as(self, dtype: DType) -> Self:
        return replace(self, series=self.series.read_as(dtype))

    def take(self, pick: Pick) -> Self:
        if pick is all_fits:
            return self
        return replace(self, series=self.series.take(pick), last=pick(self.last))

    def accumulate(
        self, xp: Backend, blocking: Blocking, summand: Summand, *per_fit: Any, how: Reduction = SUM
    ) -> tuple[Any, ...]:
        def of_fits(pick: Pick) -> Any:
            rows = self.take(pick)._rows(xp)
            return rows.accumulate(xp, blocking, summand, *tree_map(pick, per_fit), how=how)

        shape = self.shape_with(per_fit)
        fits = self.fits_in(4 * xp.tuning.working_elements, self.window)
        tile = self.tile(fits, shape) if blocking.copies else shape
        return xp.execution.map_fits(of_fits, shape, tile)

    def count(self, xp: Backend, flags: Array) -> Array:
        """How many rows of each window are flagged in `(*batch, n, targets)`."""
        total = xp.cumulative_sum(xp.astype(flags, self.last.dtype), axis=-2, include_initial=True)
        start = xp.reshape(self.last + 1 - self.sizes, (-1,))
        return total[..., 1:, :] - xp.take(total, start, axis=-2)

    def affordable(self, xp: Backend, flags: Array) -> Array:
        """The first of the flagged windows, as far as `_MOST_RECOMPUTED` goes."""
        # Where shapes are fixed, a short window costs as much as a full one.
        length = self.window if xp.is_traced(flags) else self.sizes
        work = xp.astype(xp.astype(flags, self.last.dtype) * length, self.dtype)
        work = xp.reshape(xp.cumulative_sum(xp.reshape(work, (-1,))), flags.shape)
        return flags & (work * (self.k + 1 + self.sharing) <= _MOST_RECOMPUTED)

    def recompute(
        self, xp: Backend, flags: Array, function: Callable[..., T], old: T, *per_fit: Any
    ) -> T:
        """Replace flagged results by `function(windows, old, flags, *per_fit)`, by series."""
        axis, entries = len(self.shape) - 2, self.window * (self.k + 1 + self.sharing)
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
        is_known = not xp.is_traced(self.last)
        length = min(self.window, int(xp.max(self.last)) + 1) if is_known else self.window
        index = self.last - xp.flip(xp.indices(length, self.last))  # (..., fits, length)
        flat = xp.reshape(xp.clip(index, min=0), (-1,))

        def dealt(a: Array) -> Array:
            shape = (*a.shape[:-3], *index.shape[-2:], a.shape[-1])
            return xp.reshape(xp.take(a, flat, axis=-2), shape)

        rows, has_begun = tree_map(dealt, self.series), (index >= 0)[..., None]
        w = has_begun if rows.w is None else xp.where(has_begun, rows.w, xp.zeros_like(rows.w))
        return replace(rows, w=w)
