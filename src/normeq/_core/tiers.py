"""Each fit gets the cheapest method that keeps the promise."""

import math
from collections.abc import Callable
from dataclasses import replace

from .._backend import Array, Backend, Pick, T, tree_map
from .moments import Sums, centred, extended_sums, fast_sums
from .refine import refine
from .rows import Rows
from .solve import Model, Solution, solve
from .status import Status


def estimate(xp: Backend, rows: Rows, model: Model, *, extended: bool) -> Solution:
    """Fit every model in `rows`."""
    if extended:
        return xp.run(_extended, rows, model)
    solution = xp.run(_fast, rows, model)
    if xp.may_be_any(_is_inaccurate(solution)):
        solution = xp.run(_mended, rows, model, solution)
    return solution


def _fast(xp: Backend, rows: Rows, model: Model) -> Solution:
    def of_tile(rows: Rows) -> Solution:
        return xp.for_each_fit(_solved, rows.shape, rows.k, fast_sums(xp, rows), model)

    return _in_tiles(xp, rows, of_tile, 1)


def _extended(xp: Backend, rows: Rows, model: Model) -> Solution:
    return _in_tiles(xp, rows, lambda rows: _solved(xp, extended_sums(xp, rows), model), 4)


def _solved(xp: Backend, sums: Sums, model: Model) -> Solution:
    return solve(xp, centred(xp, sums), model)


def _in_tiles(xp: Backend, rows: Rows, method: Callable[[Rows], Solution], copies: int) -> Solution:
    tile = rows.tile(max(xp.fits_at_once(rows.k, rows.sharing) / copies, 1))
    return xp.map_fits(lambda pick: method(rows.take(pick)), rows.shape, tile)


def _mended(xp: Backend, rows: Rows, model: Model, solution: Solution) -> Solution:
    """Refine the fits whose `rss` alone is in doubt; redo those still in doubt in double words."""

    def mend(pick: Pick) -> Solution:
        some, s = rows.take(pick), tree_map(pick, solution)
        only_rss = _is_inaccurate(s) & s.coef_is_accurate
        s = _redo(xp, only_rss, some, s, lambda r, s: refine(xp, r, s, model))
        return _redo(xp, _is_inaccurate(s), some, s, lambda r, _: _extended(xp, r, model))

    return xp.redo(_is_inaccurate(solution), mend, solution, *_chunks(xp, rows))


def _is_inaccurate(solution: Solution) -> Array:
    return solution.status == Status.INACCURATE.value


def _redo(
    xp: Backend,
    flags: Array,
    rows: Rows,
    old: Solution,
    method: Callable[[Rows, Solution], Solution],
) -> Solution:
    """Apply a method to the flagged fits. Any others that it meets stay as they were."""

    def compute(pick: Pick) -> Solution:
        before = tree_map(pick, old)
        after = method(rows.take(pick), before)
        design = _where(xp, before.design.is_accurate, before.design, after.design)
        targets = _where(xp, pick(flags), replace(after, design=None), replace(before, design=None))
        return replace(targets, design=design)

    return xp.redo(flags, compute, old, *_chunks(xp, rows))


def _chunks(xp: Backend, rows: Rows) -> tuple[int, int]:
    """The axis along which to choose fits, and how many positions of it to take at once."""
    # Choosing among designs keeps each with all its targets, so that it is factored once.
    extents = rows.design_shape if math.prod(rows.design_shape) > 1 else rows.shape
    axis = extents.index(max(extents))
    share = rows.fits_in(xp.redone_elements, rows.n) / max(math.prod(rows.shape), 1)
    return axis, math.ceil(share * rows.shape[axis])


def _where(xp: Backend, flags: Array, a: T, b: T) -> T:
    def chosen(one: Array, other: Array) -> Array:
        return xp.where(flags[(..., *[None] * (one.ndim - flags.ndim))], one, other)

    return tree_map(chosen, a, b)
