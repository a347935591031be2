"""The sums of a block's rows up to each slot of a run.

A slot holds the sums within its strip, plus those of the strips and the runs before that. So no
loop is long. The earlier sums are added last: equal terms that were added to them one by one would
all be rounded the same way.
"""

from typing import Any

from ..._backend import Array, Backend, replace, tree_map
from ..arithmetic import double_double as dd
from ..arithmetic.double_double import Real, rounded
from ..arithmetic.guards import positive_or_one
from ..data.passes import AT_ONCE
from ..data.window_rows import halved
from ..data.window_runs import entries_at
from ..data.window_strips import Decay, Side, decay_of, in_strips, is_filled
from .packed import (
    PackedSums,
    merged,
    packed_sums,
    products_about,
)
from .window_origins import Windows, in_units


def sums_before(xp: Backend, windows: Windows) -> PackedSums:
    """For each run, the sums of those before it in its block, by strides that double."""
    sums = windows.map_runs(xp, _sums_of_runs, 1 if windows.units is None else 4)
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


def _sums_of_runs(xp: Backend, windows: Windows, runs: Array) -> PackedSums:
    """The sums of whole runs, about their means and as of their last rows."""
    rows = windows.rows_of(xp, runs)
    block = in_units(xp, windows, windows.values_at(xp, xp.reshape(rows, (-1,))))
    block = tree_map(lambda a: xp.reshape(a, (*a.shape[:-1], *rows.shape)), block)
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
    return packed_sums(origin, tuple(dd.total(xp, a, -2) for a in terms))


def sums_in_slots(xp: Backend, windows: Windows, side: Side) -> list[Real]:
    """The running sums of some runs, `(..., slots, strips)`, for each array of `products_about`."""
    blocks, (strips, _) = windows.rows.blocks, windows.rows.blocks.strips(xp)
    block = in_units(xp, windows, windows.values_at(xp, side.rows, AT_ONCE))
    if side.is_suffix and block.w is not None:
        filled = xp.reshape(is_filled(xp, blocks, side.runs), (-1,))
        block = replace(block, w=xp.where(filled, block.w, 0.0))
    origin = entries_at(xp, windows.origin, xp.repeat(side.runs, strips))
    terms = products_about(xp, in_strips(xp, blocks, block), origin, windows.units is not None)
    earlier: Any = (None,) * len(terms)
    if windows.earlier is not None:
        earlier = entries_at(xp, windows.earlier.sums, side.runs)
        earlier = earlier if len(terms) == 2 else (xp.joined(earlier, -2),)
    decay = None if windows.clock is None else decay_of(xp, windows, windows.clock, side)

    def summed(terms: Real, earlier: Real | None) -> Real:
        sums = xp.kernels.running_sums(terms, decay and decay.of_step, side.is_suffix)
        if strips > 1:
            earlier = _before_strips(xp, side, sums, earlier, decay)
        if earlier is not None:
            earlier = earlier[..., None, :]
            sums += earlier if decay is None else earlier * decay.in_strip
        return sums

    return list(map(summed, terms, earlier))


def _before_strips(
    xp: Backend, side: Side, sums: Real, earlier: Real | None, decay: Decay | None
) -> Real:
    """From the running sums within the strips, those of each one's block before it."""
    runs, strips = side.runs.shape[0], rounded(sums).shape[-1]

    def delayed(a: Array, first: Array | None = None) -> Array:
        """The total of the strip before each, as `(..., strips of a run, runs)`."""
        last = a[..., 0 if side.is_suffix else -1, :]
        last = xp.reshape(last, (*a.shape[:-2], runs, strips // runs)).mT
        first = xp.zeros_like(last[..., :1, :]) if first is None else first[..., None, :]
        parts = [last[..., 1:, :], first] if side.is_suffix else [first, last[..., :-1, :]]
        return xp.concat(parts, axis=-2)

    totals = tree_map(delayed, sums, *([] if earlier is None else [earlier]))
    before = xp.kernels.running_sums(totals, decay and delayed(decay.in_strip), side.is_suffix)
    return tree_map(lambda a: xp.reshape(a.mT, (*a.shape[:-2], strips)), before)
