"""Each fit gets the cheapest method that keeps the promise."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .._backend import Array, Backend, Pick, T, tree_map
from .moments import Sums, centred, extended_sums, fast_sums
from .refine import refine
from .solve import Model, Solution, solve
from .source import Source
from .status import Status

_WIDE_COPIES = 4  # Solving in double words holds this many times more at once.


def estimate(xp: Backend, rows: Source, model: Model, ridge: Array | None) -> Solution:
    """Fit every model in `rows`, with each ridge."""
    if model.extended:
        return xp.run(_extended, rows, model, ridge)
    solution = xp.run(_fast, rows, model, ridge)
    if xp.may_be_any(xp.run(_is_inaccurate, solution)):
        solution = xp.run(_mended, rows, model, ridge, solution)
    return solution


def _fast(xp: Backend, rows: Source, model: Model, ridge: Array | None) -> Solution:
    def of_fits(pick: Pick) -> Solution:
        some = rows.take(pick)
        sums = fast_sums(xp, some)
        return xp.for_each_fit(_solved, some.shape, some.k, sums, model, tree_map(pick, ridge))

    return _in_tiles(xp, rows, ridge, of_fits, 1)


def _extended(xp: Backend, rows: Source, model: Model, ridge: Array | None) -> Solution:
    def of_fits(pick: Pick) -> Solution:
        return _solved(xp, extended_sums(xp, rows.take(pick)), model, tree_map(pick, ridge))

    return _in_tiles(xp, rows, ridge, of_fits, _WIDE_COPIES)


def _mended(xp: Backend, rows: Source, model: Model, ridge: Any, solution: Solution) -> Solution:
    """Refine the fits whose `rss` alone is in doubt; redo those still in doubt in double words."""

    def mend(pick: Pick) -> Solution:
        some, (own_ridge, s) = rows.take(pick), tree_map(pick, (ridge, solution))

        def refined(pick: Pick, before: Solution) -> Solution:
            return refine(xp, some.take(pick), before, model)

        def extended(pick: Pick, before: Solution) -> Solution:
            return _extended(xp, some.take(pick), model, tree_map(pick, own_ridge))

        if ridge is None:
            s = _redo(xp, _is_inaccurate(xp, s) & s.coef_is_accurate, some, s, refined)
        return _redo(xp, _is_inaccurate(xp, s), some, s, extended)

    return xp.redo(_is_inaccurate(xp, solution), mend, solution, *rows.chunks(xp))


def _solved(xp: Backend, sums: Sums, model: Model, ridge: Array | None) -> Solution:
    return solve(xp, centred(xp, sums), model, ridge)


def _in_tiles(
    xp: Backend, rows: Source, ridge: Any, of_fits: Callable[[Pick], Solution], copies: int
) -> Solution:
    shape = rows.shape_with(ridge)
    copies *= max(math.prod(shape), 1) // max(math.prod(rows.shape), 1) or 1
    fits = max(xp.fits_at_once(rows.k, rows.sharing) / copies, 1)
    return xp.map_fits(of_fits, shape, rows.tile(fits, shape))


def _is_inaccurate(xp: Backend, solution: Solution) -> Array:
    return solution.status == Status.INACCURATE.value


def _redo(
    xp: Backend,
    flags: Array,
    rows: Source,
    old: Solution,
    method: Callable[[Pick, Solution], Solution],
) -> Solution:
    """Apply a method to the flagged fits. Any others that it meets stay as they were."""

    def compute(pick: Pick) -> Solution:
        before: Any = tree_map(pick, old)
        after: Any = method(pick, before)
        design = _where(xp, before.design.is_accurate, before.design, after.design)
        targets = _where(xp, pick(flags), replace(after, design=None), replace(before, design=None))
        return replace(targets, design=design)

    return xp.redo(flags, compute, old, *rows.chunks(xp))


def _where(xp: Backend, flags: Array, a: T, b: T) -> T:
    def chosen(one: Array, other: Array) -> Array:
        return xp.where(flags[(..., *[None] * (one.ndim - flags.ndim))], one, other)

    return tree_map(chosen, a, b)
