"""Rolling fits of a frame. Its groups lie end to end, as one long series."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from .._api.fit import rolling_fit
from .._backend import NUMPY, Array, leaves, replace, tree_map
from .._input.arrays import Operand
from .._input.covariance import keyed, keys_of
from .._input.options import Options
from .._input.windows import Timing, is_duration
from .._result.fit import Fit, fitted_of, layout_of
from ._columns import Columns
from ._keys import Keys, ranks


class Windows:
    """The window that ends at each row of a frame."""

    def __init__(
        self, table: Columns, groups: Keys, order_by: Hashable, window: Any, halflife: Any
    ) -> None:
        if isinstance(window, str) and window == "expanding":
            window = None
        self.order: Array | None = None  # The rows by group and time, unless they are so already.
        self.is_keyed, series, time = np.ones(table.length, bool), None, None
        self.is_plain_series = not groups.names and order_by is None
        if not self.is_plain_series:
            rank = ranks(table, order_by)
            self.is_keyed = (rank >= 0) & (groups.codes >= 0)
            group = np.where(self.is_keyed, groups.codes, groups.count)
            self.order, sizes = _by_group_and_time(group, groups.count + 1, rank)
            series = np.repeat(np.cumsum(sizes) - sizes, sizes)
        if is_duration(window) or is_duration(halflife):
            time = self._sorted(_dates(table, order_by))
        self.timing = Timing(window, halflife, time, series if np.any(series) else None)

    def fit(self, X: Operand, y: Operand, options: Options, min_obs: Any) -> tuple[Fit, Array]:
        """The fits in the frame's order, and the statuses of those that are past the warm-up."""
        X, y = (a._replace(values=self._sorted(a.values)) for a in (X, y))
        keys = [self._sorted(key) for key in keys_of(options.cov)]
        weights = tree_map(self._sorted, options.weights)
        options = options._replace(weights=weights, cov=keyed(options.cov, keys))
        fit, is_due = rolling_fit(X, y, self.timing, min_obs, options)
        fitted = fitted_of(fit)
        layout = replace(layout_of(fit), periods=None, can_lag=self.is_plain_series)
        due = fitted.solution.status[is_due.ravel() & self._sorted(self.is_keyed)]
        if self.order is not None:
            fitted = _unsorted(fitted, self.order)
        return Fit(fitted, layout), due

    def _sorted(self, rows: Array) -> Array:
        return rows if self.order is None else rows.take(self.order, axis=0)


def earlier_windows(fitted: Columns, table: Columns, by: Any, time: Any, lag: int) -> Array:
    """For each row, the last window of its group at the `lag`-th time before its own, or -1.

    `time` is the name of a column, or else the number of each row's own window.
    """
    groups = Keys(fitted, by)
    if isinstance(time, np.ndarray):
        old, new = np.arange(fitted.length), time
    else:
        times = Keys(fitted, [time])
        old, new = times.codes, times.count_before(table)
    width, group = fitted.length + 1, groups.match(table, None)
    (rows,) = np.nonzero((groups.codes >= 0) & (old >= 0))
    rows = rows[::-1]  # So that the first of each time is its last window.
    pairs, first = np.unique((groups.codes * width + old)[rows], return_index=True)
    place = np.searchsorted(pairs, group * width + new) - min(lag, width)
    is_found = (place >= 0) & (new >= 0) & (pairs[np.maximum(place, 0)] // width == group)
    return np.where(is_found, rows[first[np.maximum(place, 0)]], -1)


def _by_group_and_time(group: Array, count: int, rank: Array) -> tuple[Array | None, Array]:
    """The order of the rows, or None if they have it; and the size of each group."""
    if (rank[1:] >= rank[:-1]).all():
        order, sizes = NUMPY.sort_codes(group, count)
    else:
        by_time, _ = NUMPY.sort_codes(rank, int(rank.max()) + 1)
        order, sizes = NUMPY.sort_codes(group[by_time], count)
        order = by_time[order]
    return None if (order[1:] > order[:-1]).all() else order, sizes


def _dates(table: Columns, order_by: Hashable) -> Array:
    """The column as NumPy's dates or durations. A null takes the value of the latest."""
    column = None if order_by is None else table.variable(order_by, is_checked=False)[0]
    if column is None or column.dtype.kind not in "Mm":
        raise TypeError(
            "A window or a halflife that is a duration needs order_by to name a column of dates, "
            'times or durations. Otherwise give a number of rows, or window="expanding".'
        )
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        column = column.dt.tz_convert(None)
    return column.fillna(column.max()).to_numpy()


def _unsorted(fitted: Any, order: Array) -> Any:
    """The fits in the frame's order. Each number is moved in place, as the result is large."""
    restore = np.empty_like(order)
    restore[order] = np.arange(len(order))

    def varies(a: Array) -> bool:
        return len(a) > 1 and a.strides[0] != 0

    def own(a: Array) -> Array:
        is_shared = sum(np.may_share_memory(a, other) for other in leaves(fitted)) > 1
        return a.copy("K") if varies(a) and (is_shared or not a.flags.writeable) else a

    def move(a: Array) -> None:
        a[...] = a.take(restore, axis=0)

    fitted, parts = tree_map(own, fitted), []
    for a in filter(varies, leaves(fitted)):
        is_by_column = a.ndim > 1 and a.strides[0] == a.itemsize
        parts += [a[:, *i] for i in np.ndindex(a.shape[1:])] if is_by_column else [a]
    NUMPY.execution.each(move, parts)
    return fitted
