"""Reading the sums of some windows from the running sums of their runs, `(..., slots, runs)`."""

import functools
import math
import operator
from typing import Any, NamedTuple

from ..._backend import Array, Backend, tree_map
from ..arithmetic.double_double import choose
from .spans import Blocks
from .window_runs import WindowRuns, entries_at

# With this many runs, an even count may give a stride at which a run's slots evict each other.
_MANY_RUNS = 16


class ScatteredSlots(NamedTuple):
    """Any windows, whose slots are gathered one by one."""

    runs: Array  # Those that the windows read.
    run: Array  # (parts, windows): which of those, for the prefix and for any suffix
    slot: Array  # (parts, windows)

    def sums(self, xp: Backend, running: Any) -> Any:
        """The sums of each window."""
        places, flat = self.slot * self.runs.shape[0] + self.run, _in_one_axis(xp, running)
        parts = (entries_at(xp, flat, at) for at in xp.unstack(places))
        return functools.reduce(operator.iadd, parts)

    def of_prefix(self, xp: Backend, of_runs: Array) -> Array:
        """For each window, the value of the run that its prefix ends in."""
        return entries_at(xp, of_runs, self.run[0, :])


class ConsecutiveSlots(NamedTuple):
    """Consecutive windows of one length, which read the slots of whole runs in order."""

    runs: Array  # Those of the prefixes, and then as many for any suffixes.
    blocks: Blocks
    skipped: Any  # How many windows of the first run come before these.
    windows: int

    def sums(self, xp: Backend, running: Any) -> Any:
        """The sums of each window. As a prefix gains a row, its suffix loses one."""
        count, length = self._prefixes, self.blocks.run_length
        sums = _in_one_axis(xp, tree_map(lambda a: a[..., 1:, :count].mT, running))
        if self.blocks.has_suffixes:
            suffixes = tree_map(lambda a: xp.flip(a[..., :length, count:], axis=-2), running)
            if xp.may_be_any(is_first := self.runs[:count] == 0):
                suffixes = choose(xp, ~is_first, suffixes, 0.0)
            # The prefixes have been copied into the order of the windows, which the sum keeps.
            sums = tree_map(lambda a: xp.reshape(a, (*a.shape[:-1], count, length)), sums)
            sums += tree_map(lambda a: a.mT, suffixes)
            sums = _in_one_axis(xp, sums)
        return self._of_windows(xp, sums)

    def of_prefix(self, xp: Backend, of_runs: Array) -> Array:
        """For each window, the value of the run that its prefix ends in."""
        of_slots = xp.repeat(of_runs[..., : self._prefixes], self.blocks.run_length, axis=-1)
        return self._of_windows(xp, of_slots)

    @property
    def _prefixes(self) -> int:
        return self.runs.shape[0] // (1 + self.blocks.has_suffixes)

    def _of_windows(self, xp: Backend, of_slots: Any) -> Any:
        return tree_map(lambda a: xp.slice_along(a, -1, self.skipped, self.windows), of_slots)


def slots_of(xp: Backend, windows: WindowRuns) -> ScatteredSlots | ConsecutiveSlots:
    """The slots that hold the sums of these windows."""
    blocks, last = windows.rows.blocks, xp.reshape(windows.rows.last, (-1,))
    count, is_traced = last.shape[0], xp.is_traced(last)
    is_regular = blocks.length is not None and (blocks.most_runs == 1 or not blocks.has_suffixes)
    if not (is_regular and count and (is_traced or last[-1] - last[0] == count - 1)):
        return _scattered(xp, windows)
    first, skipped = divmod(last[0] if is_traced else int(last[0]), blocks.run_length)
    needed = math.ceil((count - 1) / blocks.run_length) + 1
    if needed >= _MANY_RUNS and needed % 2 == 0:
        needed += 1
    runs = xp.clip(first + xp.indices(needed, last), max=blocks.runs - 1)
    if blocks.has_suffixes:
        runs = xp.concat([runs, blocks.runs + xp.clip(runs - 1, min=0)])
    return ConsecutiveSlots(runs, blocks, skipped, count)


def _scattered(xp: Backend, windows: WindowRuns) -> ScatteredSlots:
    rows, first_of_block = windows.rows, windows.runs.first_of_block
    blocks, length = rows.blocks, rows.blocks.run_length
    starts, first, last = (xp.reshape(a, (-1,)) for a in (blocks.starts, rows.first, rows.last))
    if blocks.length is None:
        block = xp.astype(xp.searchsorted(starts, last, side="right"), last.dtype) - 1
    else:
        block = last // blocks.length
    start = xp.take(starts, block)
    parts = [(xp.take(first_of_block, block), last + 1 - start)]
    if blocks.has_suffixes:
        earlier = xp.take(first_of_block, xp.clip(block - 1, min=0))
        parts.append((blocks.runs + earlier, start - first))
    run, slot = map(xp.stack, zip(*parts, strict=True))
    if blocks.most_runs > 1:
        passed = xp.clip(slot - 1, min=0) // length
        run, slot = run + passed, slot - passed * length
    if xp.is_traced(run):
        return ScatteredSlots(*_enough_runs(xp, windows, run), slot)
    flat = xp.reshape(run, (-1,))
    is_new = xp.concat([flat[:1] >= 0, flat[1:] != flat[:-1]])
    which = xp.cumulative_sum(xp.astype(is_new, run.dtype)) - 1
    return ScatteredSlots(xp.take(flat, xp.nonzero(is_new)[0]), xp.reshape(which, run.shape), slot)


def _enough_runs(xp: Backend, windows: WindowRuns, run: Array) -> tuple[Array, Array]:
    """A fixed number of runs that includes every one in `run`, and their places among those.

    Traced windows are consecutive, so they read a known share of the runs.
    """
    blocks, total = windows.rows.blocks, windows.runs.row.shape[0]
    count = math.ceil(run.shape[-1] / windows.rows.series.n * blocks.runs) + blocks.spare_runs
    if count >= blocks.runs:
        return xp.indices(total, run), run
    start = xp.clip(xp.min(run, axis=-1, keepdims=True), max=total - count)
    place = run - start + xp.indices(run.shape[0], run)[:, None] * count
    return xp.reshape(start + xp.indices(count, run), (-1,)), place


def _in_one_axis(xp: Backend, tree: Any) -> Any:
    return tree_map(lambda a: xp.reshape(a, (*a.shape[:-2], math.prod(a.shape[-2:]))), tree)
