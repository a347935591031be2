"""The slots of runs, and the strips in which they are summed.

A run has a slot for each of its rows, in the order of the windows that read them. A prefix's slot
holds the rows up to its own. A suffix's holds those from its own on, and its last slot is empty.

Where each step of a running sum is a call, a run is cut into strips. Those of all the runs are
summed side by side, as `(..., slots of a strip, strips)`, in a few long steps. Slots that only fill
up the last strip are empty too, or are never read.
"""

import math
from typing import NamedTuple

from ..._backend import Array, Backend, T, tree_map
from .spans import Blocks, Clock
from .window_rows import halved
from .window_runs import WindowRuns, entries_at, rows_along


class Side(NamedTuple):
    """The runs that some windows read for their prefixes, or for their suffixes."""

    runs: Array
    rows: Array | slice  # The row of each slot, run by run. An empty one has its run's anchor.
    is_suffix: bool


class Decay(NamedTuple):
    """The factors by which weights have fallen at each slot, `(..., slots, strips)`."""

    of_step: Array  # Since the slot before.
    in_strip: Array  # Since the row before the strip.


def side_of(xp: Backend, windows: WindowRuns, runs: Array, *, is_suffix: bool) -> Side:
    """These runs, with the rows of their slots."""
    blocks, n = windows.rows.blocks, windows.rows.series.n
    first = xp.take(windows.runs.row, runs) + (2 - blocks.run_length if is_suffix else 0)
    rows = xp.clip(first[:, None] + xp.indices(math.prod(blocks.strips(xp)), runs), 0, n - 1)
    if is_suffix:
        anchor = xp.take(windows.runs.anchor, runs)[:, None]
        rows = xp.where(is_filled(xp, blocks, runs), rows, anchor)
    return Side(runs, xp.reshape(rows, (-1,)), is_suffix)


def is_filled(xp: Backend, blocks: Blocks, runs: Array) -> Array:
    """Whether each slot of these runs of suffixes has a row of its own, `(runs, slots)`."""
    slot = xp.indices(math.prod(blocks.strips(xp)), runs)
    return (slot < blocks.run_length - 1) & (runs > blocks.runs)[:, None]


def in_strips(xp: Backend, blocks: Blocks, tree: T) -> T:
    """From `(..., runs * slots)` to `(..., slots of a strip, runs * strips)`."""
    length = blocks.strips(xp)[1]
    return tree_map(
        lambda a: xp.reshape(a, (*a.shape[:-1], a.shape[-1] // length, length)).mT, tree
    )


def decay_of(xp: Backend, windows: WindowRuns, clock: Clock, side: Side) -> Decay:
    """How weights fall along the strips of some prefixes."""
    blocks, (count, length) = windows.rows.blocks, windows.rows.blocks.strips(xp)
    first = xp.take(windows.runs.row, side.runs)[:, None] + xp.indices(count, side.runs) * length
    row_before = xp.clip(xp.reshape(first - 1, (1, -1)), 0, windows.rows.series.n - 1)
    now = in_strips(xp, blocks, tree_map(lambda a: rows_along(xp, a, side.rows, -1), clock))
    now = tree_map(lambda a: xp.execution.columns_apart(a.mT).mT, now)
    before = tree_map(lambda a: xp.roll(a, 1, axis=-2), now)
    return Decay(
        *(halved(xp, now.since(xp, a)) for a in (before, entries_at(xp, clock, row_before)))
    )
