"""Totals of scores whose rows are not independent: clusters, and series in time.

The meat is the sum of the outer products of these totals. For clusters there is one total for each
cluster. For Newey-West there is one for each stretch of L + 1 periods, over √(L + 1): two rows that
are d periods apart lie together in L + 1 - d stretches, which gives Bartlett's weight.

Each total is a difference of two running sums, so the work does not depend on L.
"""

import math
from typing import Any

from ..._backend import Array, Backend, tree_map
from ..arithmetic.double_double import Real, choose, rounded
from ..arithmetic.running_sums import running_total
from ..data.problems import Block


def dependent_totals(
    xp: Backend, scores: Real, is_present: Array, block: Block, lags: int
) -> tuple[Real, Array]:
    """The totals, with zeros between them, and the number of keys that have a row present."""
    is_one_full_series = block.first is None and block.key is None and block.w is None
    if is_one_full_series and 0 < lags < is_present.shape[-1]:
        totals = _consecutive(xp, running_sums(xp, scores), lags)
        return totals, xp.count_nonzero(is_present, axis=-1)
    if block.first is None:
        totals, is_counted = _totals(xp, scores, is_present, block.key, None, lags)
        return totals, xp.count_nonzero(is_counted, axis=-1)

    # A group's rows go on from one tile to the next, so line all the tiles up.
    tiles, _, length = rounded(scores).shape[-4:-1]

    def lined_up(a: Array) -> Array:
        a = xp.moveaxis(a, -4, -3)
        return xp.reshape(a, (*a.shape[:-3], tiles * length, a.shape[-1]))

    def tiled(a: Array) -> Array:
        shape = (*a.shape[:-2], tiles, a.shape[-2] // max(tiles, 1), a.shape[-1])
        return xp.moveaxis(xp.reshape(a, shape), -3, -4)

    # No score of a sound fit exceeds 1. Those of a failed one must not reach the next group.
    scores = choose(xp, xp.abs(rounded(scores)) < 2, scores, 0.0)
    is_present, key = tree_map(lambda a: lined_up(a[..., None])[..., 0], (is_present, block.key))
    group = xp.repeat(block.first, length)
    totals, is_counted = _totals(xp, tree_map(lined_up, scores), is_present, key, group, lags)
    return tree_map(tiled, totals), xp.count_nonzero(tiled(is_counted[..., None])[..., 0], axis=-1)


def running_sums(xp: Backend, scores: Real) -> Real:
    """For i from 0 to n, the sum of the first i rows of `(..., n, p)`."""
    sums = running_total(xp, scores, rounded(scores).ndim - 2)
    return tree_map(lambda a: xp.concat([xp.zeros_like(a[..., :1, :]), a], axis=-2), sums)


def _totals(
    xp: Backend, scores: Real, is_present: Array, key: Array | None, group: Array | None, lags: int
) -> tuple[Real, Array]:
    """The totals, and a flag for each key that has a row. `group` rises along the rows."""
    present = xp.astype(is_present, xp.default_dtype("integral", is_present))
    if key is None:
        if not lags:
            return scores, is_present
        periods = xp.cumulative_sum(present, axis=-1)
        return _stretches(xp, running_sums(xp, scores), periods, group, lags), is_present

    key = xp.reshape(xp.clip(key, min=0), (1,) * (present.ndim - key.ndim) + key.shape)
    order = _order(xp, key, group, is_nearly_sorted=False)
    key, present = (xp.take_along_axis(a, order, axis=-1) for a in (key, present))
    sums = running_sums(xp, _rows_at(xp, scores, order))
    first, is_last = _runs(xp, key, group)
    counts = xp.cumulative_sum(present, axis=-1, include_initial=True)
    is_counted = is_last & (counts[..., 1:] > xp.take_along_axis(counts, first, axis=-1))
    if lags:
        return _stretches(xp, sums, key, group, lags), is_counted
    totals = sums[..., 1:, :] - _rows_at(xp, sums, first)
    return choose(xp, is_last[..., None], totals, 0.0), is_counted


def _runs(xp: Backend, key: Array, group: Array | None) -> tuple[Array, Array]:
    """For each row, the first row of its run of equal keys, and whether it is the last."""
    place = xp.indices(key.shape[-1], key)
    is_first = (key != xp.roll(key, 1, axis=-1)) | (place == 0)
    if group is not None:
        is_first = is_first | (group != xp.roll(group, 1))
    run = xp.cumulative_sum(xp.astype(xp.reshape(is_first, (-1,)), place.dtype))
    first = xp.astype(xp.searchsorted(run, run), place.dtype) % max(place.shape[0], 1)
    return xp.reshape(first, key.shape), xp.roll(is_first, -1, axis=-1)


def _consecutive(xp: Backend, sums: Real, lags: int) -> Real:
    """`_stretches`, where each row is one period."""
    n = rounded(sums).shape[-2] - 1
    parts = (
        sums[..., 1 : lags + 1, :],
        sums[..., lags + 1 :, :] - sums[..., : n - lags, :],
        -sums[..., n - lags : n, :] + sums[..., n:, :],
    )
    totals = tree_map(lambda *a: xp.concat(a, axis=-2), *parts)
    return totals * (xp.ones_like(rounded(sums)[..., :1, :1]) / math.sqrt(lags + 1))


def _stretches(xp: Backend, sums: Real, periods: Array, group: Array | None, lags: int) -> Real:
    """The totals of a stretch that slides over rising periods.

    The total changes only when a row enters or leaves. So there are 2n of them, and each stands for
    as many stretches as there are periods until the next change.
    """
    n = periods.shape[-1]
    times = xp.concat([periods - (lags + 1), periods], axis=-1)
    order = _order(xp, times, group if group is None else xp.concat([group, group]))
    times = xp.take_along_axis(times, order, axis=-1)
    entered = xp.cumulative_sum(xp.astype(order < n, periods.dtype), axis=-1)
    left = xp.indices(2 * n, periods) + 1 - entered
    totals = _rows_at(xp, sums, entered) - _rows_at(xp, sums, left)
    duration = xp.clip(xp.roll(times, -1, axis=-1) - times, min=0)
    return totals * xp.sqrt(xp.astype(duration, rounded(sums).dtype) / (lags + 1))[..., None]


def _order(xp: Backend, key: Array, group: Array | None, is_nearly_sorted: bool = True) -> Array:
    """The order by group, and by key within each. A stable sort is quick on sorted runs."""
    order = xp.argsort(key, axis=-1, stable=is_nearly_sorted)
    if group is None:
        return order
    group = xp.take_along_axis(xp.broadcast_to(group, order.shape), order, axis=-1)
    return xp.take_along_axis(order, xp.argsort(group, axis=-1, stable=True), axis=-1)


def _rows_at(xp: Backend, rows: Real, index: Array) -> Any:
    """The rows of `(..., n, p)` at `(..., m)`."""
    if all(extent == 1 for extent in index.shape[:-1]):  # Whole rows are copied far faster.
        return tree_map(lambda a: xp.take(a, xp.reshape(index, (-1,)), axis=-2), rows)
    return tree_map(lambda a: xp.take_along_axis(a, index[..., None], axis=-2), rows)
