"""Cross products of scores whose rows are not independent: clusters, and series in time.

Both first add up the scores of the rows that share a key. Newey-West then also pairs each total
with those of the periods before it.
"""

import math
from typing import Any

from .._backend import Array, Backend
from .source import Block


def dependent_products(
    xp: Backend, scores: Array, present: Array, block: Block, lags: int
) -> tuple[Array, Array]:
    """The products, and the number of keys that have a row. Without keys, each row has its own."""
    if block.first is None:
        first = xp.zeros_like(xp.indices(scores.shape[-2], scores))
        totals, smoothed, occupied = _runs(xp, scores, present, block.key, first, lags, False)
    else:
        # A group's rows go on from one tile to the next, so line all the tiles up.
        tiles, _, length = scores.shape[-4:-1]

        def lined_up(a: Array) -> Array:
            a = xp.moveaxis(a, -4, -3)
            return xp.reshape(a, (*a.shape[:-3], tiles * length, a.shape[-1]))

        def tiled(a: Array) -> Array:
            return xp.moveaxis(xp.reshape(a, (*a.shape[:-2], tiles, length, a.shape[-1])), -3, -4)

        key = None if block.key is None else lined_up(block.key[..., None])[..., 0]
        first = xp.repeat(block.first * length, length)
        found = _runs(
            xp, lined_up(scores), lined_up(present[..., None])[..., 0], key, first, lags, True
        )
        totals, smoothed, occupied = map(tiled, found)
    products = totals.mT @ smoothed
    return (products + products.mT) / 2, xp.count_nonzero(occupied[..., 0], axis=-1)


def _runs(
    xp: Backend,
    scores: Array,
    present: Array,
    key: Array | None,
    first: Array,
    lags: int,
    grouped: bool,
) -> tuple[Array, Array, Array]:
    """Totals by key; the same plus twice their weighted lags; and the rows present in each.

    `first` is the place of the first row of each row's fit. A fit's totals start there too.
    """
    place = xp.indices(scores.shape[-2], scores)
    present = xp.astype(present, place.dtype)
    if key is None:
        key = xp.cumulative_sum(present, axis=-1)
    else:
        order = xp.argsort(key, axis=-1)
        if grouped:
            owner = xp.take_along_axis(xp.broadcast_to(first, order.shape), order, axis=-1)
            order = xp.take_along_axis(order, xp.argsort(owner, axis=-1, stable=True), axis=-1)
        order = xp.reshape(order, (1,) * (present.ndim - order.ndim) + order.shape)
        key = xp.take_along_axis(xp.reshape(key, order.shape), order, axis=-1)
        present = xp.take_along_axis(present, order, axis=-1)
        scores = xp.take_along_axis(scores, order[..., None], axis=-2)
    starts = (key != xp.roll(key, 1, axis=-1)) | (place == first)
    run = xp.cumulative_sum(xp.astype(starts, place.dtype), axis=-1)
    slot = run - xp.take(run, first, axis=-1) + first
    totals, occupied = (_add_up(xp, a, slot) for a in (scores, present[..., None]))
    if not lags:
        return totals, totals, occupied
    period = _add_up(xp, xp.where(starts, key, 0)[..., None], slot)

    def add_lag(i: Any, smoothed: Array) -> Array:
        gap = period - xp.roll(period, i + 1, axis=-2)
        is_near = (place - first > i)[:, None] & (gap > 0) & (gap <= lags)
        bartlett = 1 - xp.astype(gap, totals.dtype) / (lags + 1)
        return smoothed + xp.where(is_near, 2 * bartlett * xp.roll(totals, i + 1, axis=-2), 0.0)

    return totals, xp.loop(add_lag, min(lags, place.shape[0] - 1), totals), occupied


def _add_up(xp: Backend, values: Array, slot: Array) -> Array:
    """The rows of `(..., n, p)`, each added to its slot."""
    *fits, n, width = values.shape
    starts = xp.reshape(xp.indices(math.prod(fits), values) * n, (*fits, 1))
    flat = xp.reshape(values, (math.prod(fits) * n, width))
    return xp.reshape(xp.segment_sum(flat, xp.reshape(starts + slot, (-1,))), values.shape)
