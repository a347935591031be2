"""Each fit gets the cheapest method that keeps the promise."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .._backend import Array, Backend, Pick, all_fits, tree_map
from .moments import Sums, centred, extended_sums, fast_sums
from .refine import refine
from .repeats import without_repeats
from .solve import Model, Solution, solve
from .source import Fits, Source, where_fits
from .spans import Spans
from .status import Status
from .windows import Windows, in_series, window_sums, windows_of

_WIDE_COPIES = 4  # Solving in double words holds this many times more at once.


def estimate(xp: Backend, rows: Fits, model: Model, ridge: Array | None) -> Solution:
    """Fit every model in `rows`, with each ridge."""
    if isinstance(rows, Spans):
        ridge = None if ridge is None else xp.reshape(ridge, (*ridge.shape, 1))
        return xp.run(in_series, estimate(xp, xp.run(windows_of, rows), model, ridge), rows)
    if model.extended:
        return xp.run(_extended, rows, model, ridge)
    solution = xp.run(_fast, rows, model, ridge)
    if xp.may_be_any(xp.run(_is_inaccurate, solution)):
        solution = xp.run(_mended, rows, model, ridge, solution)
    return solution


def _fast(xp: Backend, rows: Fits, model: Model, ridge: Array | None) -> Solution:
    def of_fits(pick: Pick) -> Solution:
        some = rows.take(pick)
        sums = _sums(xp, some, wide=False)
        s = xp.for_each_fit(_solved, some.shape, some.k, sums, model, tree_map(pick, ridge))
        if ridge is None and isinstance(some, Source) and not xp.is_traced(s.status):
            return _unrepeated(xp, some, sums, model, s)
        return s

    return _in_tiles(xp, rows, ridge, of_fits, 1)


def _unrepeated(xp: Backend, rows: Source, sums: Sums, model: Model, s: Solution) -> Solution:
    """Look for repeated columns in the designs that are in doubt, while their sums are at hand."""
    if not xp.may_be_any(~s.design.is_accurate):
        return s
    # The targets have no say, as tiles that share a design must all make the same of it.
    flags = ~s.design.is_accurate & xp.all(xp.isfinite(s.design.spread), axis=-1)

    def method(pick: Pick, before: Solution) -> Solution:
        moments = centred(xp, tree_map(pick, sums))
        return without_repeats(xp, rows.take(pick), moments, model, before)

    return _redo(xp, flags, s, method, *rows.chunks(xp))


def _extended(xp: Backend, rows: Fits, model: Model, ridge: Array | None) -> Solution:
    def of_fits(pick: Pick) -> Solution:
        return _solved(xp, _sums(xp, rows.take(pick), wide=True), model, tree_map(pick, ridge))

    return _in_tiles(xp, rows, ridge, of_fits, _WIDE_COPIES)


def _mended(xp: Backend, rows: Any, model: Model, ridge: Any, solution: Solution) -> Solution:
    """Try refinement on the fits that are in doubt, and then double words."""

    def mend(pick: Pick, s: Solution) -> Solution:
        some, own_ridge = rows.take(pick), tree_map(pick, ridge)

        def refined(pick: Pick, before: Solution) -> Solution:
            return refine(xp, some.take(pick), before, model)

        def extended(pick: Pick, before: Solution) -> Solution:
            return _extended(xp, some.take(pick), model, tree_map(pick, own_ridge))

        axis, _ = some.chunks(xp)
        at_once = axis, s.status.shape[axis]  # These fits are one chunk already.
        if ridge is None and isinstance(some, Source):
            s = _redo(xp, _is_inaccurate(xp, s) & s.coef_is_accurate, s, refined, *at_once)
        return _redo(xp, _is_inaccurate(xp, s), s, extended, *at_once)

    return xp.redo(_is_inaccurate(xp, solution), mend, solution, *rows.chunks(xp))


def _sums(xp: Backend, rows: Any, *, wide: bool) -> Sums:
    if isinstance(rows, Windows):
        return window_sums(xp, rows, wide)
    return extended_sums(xp, rows) if wide else fast_sums(xp, rows)


def _solved(xp: Backend, sums: Sums, model: Model, ridge: Array | None) -> Solution:
    return solve(xp, centred(xp, sums), model, ridge)


def _in_tiles(
    xp: Backend, rows: Fits, ridge: Any, of_fits: Callable[[Pick], Solution], copies: int
) -> Solution:
    shape = rows.shape_with(ridge)
    if math.prod(shape) == 1:
        return of_fits(all_fits)
    copies *= max(math.prod(shape), 1) // max(math.prod(rows.shape), 1) or 1
    fits = max(xp.fits_at_once(rows.k, rows.sharing) / copies, 1)
    return xp.map_fits(of_fits, shape, rows.tile(fits, shape))


def _is_inaccurate(xp: Backend, solution: Solution) -> Array:
    return solution.status == Status.INACCURATE.value


def _redo(
    xp: Backend,
    flags: Array,
    old: Solution,
    method: Callable[[Pick, Solution], Solution],
    axis: int,
    size: int,
) -> Solution:
    """Apply a method to the flagged fits. Any others that it meets stay as they were."""

    def compute(pick: Pick, before: Any) -> Solution:
        after: Any = method(pick, before)
        design = where_fits(xp, before.design.is_accurate, before.design, after.design)
        rise = xp.inner(design.shift - after.design.shift, after.coef)
        after = replace(after, level=after.level + rise)  # A line is kept about its shift.
        targets = where_fits(
            xp, pick(flags), replace(after, design=None), replace(before, design=None)
        )
        return replace(targets, design=design)

    return xp.redo(flags, compute, old, axis, size)
