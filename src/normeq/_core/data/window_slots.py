"""Reading the sums of some windows from the slots of their runs (see `window_strips`)."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._backend import Array, Backend, tree_map
from .spans import Blocks
from .window_runs import WindowRuns, entries_at
from .window_strips import Side, side_of


class ScatteredSlots(NamedTuple):
    """Any windows, whose slots are gathered one by one."""

    sides: list[Side]
    places: list[Array]  # For each side: each window's slot, once those are all in one axis.
    run: Array  # That of each window's prefix.

    def sums(self, xp: Backend, running: Sequence[Any]) -> Any:
        """The sums of each window, from the running sums of each side."""
        parts = zip(_in_one_axis(xp, tuple(running)), self.places, strict=True)
        return functools.reduce(operator.iadd, (entries_at(xp, *part) for part in parts))

    def of_prefix(self, xp: Backend, of_runs: Array) -> Array:
        """For each window, the value of the run that its prefix ends in."""
        return entries_at(xp, of_runs, self.run)


class ConsecutiveSlots(NamedTuple):
    """Consecutive windows of one length, which read the slots of whole runs in order."""

    sides: list[Side]
    blocks: Blocks
    skipped: Any  # How many windows of the first run come before these.
    windows: int

    def sums(self, xp: Backend, running: Sequence[Any]) -> Any:
        """The sums of each window, from the running sums of each side."""
        shape = self.sides[0].runs.shape[0], math.prod(self.blocks.strips(xp))

        def in_order(a: Array) -> Array:
            by_run = xp.reshape(a.mT, (*a.shape[:-2], *shape))[..., : self.blocks.run_length]
            return self._of_windows(xp, _in_one_axis(xp, by_run))

        return tree_map(in_order, functools.reduce(operator.iadd, running))

    def of_prefix(self, xp: Backend, of_runs: Array) -> Array:
        """For each window, the value of the run that its prefix ends in."""
        values = xp.take(of_runs, self.sides[0].runs, axis=of_runs.ndim - 1)
        return self._of_windows(xp, xp.repeat(values, self.blocks.run_length, axis=-1))

    def _of_windows(self, xp: Backend, of_slots: Array) -> Array:
        return xp.slice_along(of_slots, -1, self.skipped, self.windows)


def slots_of(xp: Backend, windows: WindowRuns) -> ScatteredSlots | ConsecutiveSlots:
    """The slots that hold the sums of these windows."""
    blocks, last = windows.rows.blocks, xp.reshape(windows.rows.last, (-1,))
    count, length, is_traced = last.shape[0], blocks.run_length, xp.is_traced(last)
    is_regular = blocks.length is not None and (blocks.most_runs == 1 or not blocks.has_suffixes)
    if not (is_regular and count and (is_traced or last[-1] - last[0] == count - 1)):
        return _scattered(xp, windows)
    first, skipped = divmod(last[0] if is_traced else int(last[0]), length)
    needed = math.ceil((count + (length - 1 if is_traced else skipped)) / length)
    runs = xp.clip(first + xp.indices(needed, last), max=blocks.runs - 1)

    def side(runs: Array, start: Any, *, is_suffix: bool) -> Side:
        """Away from the ends of the series, full strips hold consecutive rows."""
        is_full = not is_traced and math.prod(blocks.strips(xp)) == length
        if is_full and 0 <= start <= windows.rows.series.n - needed * length:
            return Side(runs, slice(start, start + needed * length), is_suffix)
        return side_of(xp, windows, runs, is_suffix=is_suffix)

    sides = [side(runs, first * length, is_suffix=False)]
    if blocks.has_suffixes:
        sides.append(side(blocks.runs + runs, (first - 1) * length + 1, is_suffix=True))
    return ConsecutiveSlots(sides, blocks, skipped, count)


def _scattered(xp: Backend, windows: WindowRuns) -> ScatteredSlots:
    rows, first_of_block = windows.rows, windows.runs.first_of_block
    blocks, (count, length) = rows.blocks, rows.blocks.strips(xp)
    starts, first, last = (xp.reshape(a, (-1,)) for a in (blocks.starts, rows.first, rows.last))
    if blocks.length is None:
        block = xp.astype(xp.searchsorted(starts, last, side="right"), last.dtype) - 1
    else:
        block = last // blocks.length
    start = xp.take(starts, block)
    # For each side: the first run of the block that is read, and how many slots come before.
    reads = [(xp.take(first_of_block, block), last - start)]
    if blocks.has_suffixes:
        of_block_before = xp.concat([xp.zeros_like(first_of_block[:1]), first_of_block + 1])
        reads.append((blocks.runs + xp.take(of_block_before, block), start - first))
    if blocks.most_runs > 1:
        reads = [
            (run + steps // blocks.run_length, steps % blocks.run_length) for run, steps in reads
        ]
    sides, places = [], []
    for is_suffix, (run, steps) in zip((False, True), reads, strict=False):
        runs, which = _runs_to_sum(xp, windows, run)
        slot = blocks.run_length - 1 - steps if is_suffix else steps
        strip = slot // length
        sides.append(side_of(xp, windows, runs, is_suffix=is_suffix))
        places.append(((slot - strip * length) * runs.shape[0] + which) * count + strip)
    return ScatteredSlots(sides, places, reads[0][0])


def _runs_to_sum(xp: Backend, windows: WindowRuns, run: Array) -> tuple[Array, Array]:
    """Runs that include every one in `run`, and the place of each among those.

    Traced windows are consecutive, so they read a known share of the runs.
    """
    if not xp.is_traced(run):
        is_new = xp.concat([run[:1] >= 0, run[1:] != run[:-1]])
        which = xp.cumulative_sum(xp.astype(is_new, run.dtype)) - 1
        return xp.take(run, xp.nonzero(is_new)[0]), which
    blocks, total = windows.rows.blocks, windows.runs.row.shape[0]
    count = math.ceil(run.shape[0] / windows.rows.series.n * blocks.runs) + blocks.spare_runs
    count = min(count, blocks.runs)
    start = xp.clip(xp.min(run), max=total - count)
    return start + xp.indices(count, run), run - start


def _in_one_axis(xp: Backend, tree: Any) -> Any:
    return tree_map(lambda a: xp.reshape(a, (*a.shape[:-2], math.prod(a.shape[-2:]))), tree)
