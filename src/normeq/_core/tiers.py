"""Each fit gets the cheapest method that keeps the promise."""

import math
from collections.abc import Callable
from dataclasses import replace

from .._backend import Array, Backend, Pick, T, tree_map
from .moments import extended_moments, fast_moments
from .refine import refine
from .rows import Rows
from .solve import Model, Solution, solve
from .status import Status

_REDONE_ELEMENTS = 2**16  # Data redone at once, where shapes are fixed: one bad fit costs this.


def estimate(xp: Backend, rows: Rows, model: Model, *, extended: bool) -> Solution:
    """Fit every model in `rows`."""

    def of_fits(pick: Pick) -> Solution:
        some = rows.take(pick)
        if extended:
            return xp.run(_extended, some, model)
        solution = xp.run(_fast, some, model)
        if xp.may_be_any(_is_inaccurate(solution)):
            solution = xp.run(_mended, some, model, solution)
        return solution

    # Short fits are charged for their moments and the solver's copies of them.
    size = rows.fits_in(xp.batch_elements, rows.n + 8 * rows.k + 16)
    return xp.map_fits(of_fits, rows.shape, rows.tile(size))


def _fast(xp: Backend, rows: Rows, model: Model) -> Solution:
    return solve(xp, fast_moments(xp, rows), model)


def _extended(xp: Backend, rows: Rows, model: Model) -> Solution:
    return solve(xp, extended_moments(xp, rows), model)


def _mended(xp: Backend, rows: Rows, model: Model, solution: Solution) -> Solution:
    """Refine the fits whose `rss` alone is in doubt; redo those still in doubt in double words."""
    only_rss = _is_inaccurate(solution) & solution.coef_is_accurate
    solution = _redo(xp, only_rss, rows, solution, lambda r, s: refine(xp, r, s, model))
    in_doubt = _is_inaccurate(solution)
    return _redo(xp, in_doubt, rows, solution, lambda r, _: _extended(xp, r, model))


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

    # Choosing among designs keeps each with all its targets, so that it is factored once.
    extents = rows.design_shape if math.prod(rows.design_shape) > 1 else rows.shape
    axis = extents.index(max(extents))
    size = rows.fits_in(_REDONE_ELEMENTS, rows.n) * rows.shape[axis] / math.prod(rows.shape)
    return xp.redo(flags, axis, compute, old, math.ceil(size))


def _where(xp: Backend, flags: Array, a: T, b: T) -> T:
    def chosen(one: Array, other: Array) -> Array:
        return xp.where(flags[(..., *[None] * (one.ndim - flags.ndim))], one, other)

    return tree_map(chosen, a, b)
