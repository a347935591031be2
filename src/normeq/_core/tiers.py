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
from .status import Status, flag
from .windows import Windows, has_finite_rows, in_series, window_sums, windows_of

_WIDE_COPIES = 4  # Solving in double words holds this many times more at once.
_MOST_REFITTED = 2e8  # Entries of windows that a call fits from their own rows: some seconds' work.
_REFITTED_AT_ONCE = 2**19


def estimate(xp: Backend, rows: Fits, model: Model, ridge: Array | None) -> Solution:
    """Fit every model in `rows`, with each ridge."""
    if isinstance(rows, Spans):
        return _of_windows(xp, rows, model, ridge)
    if model.extended:
        return xp.run(_extended, rows, model, ridge)
    solution = xp.run(_fast, rows, model, ridge)
    if xp.may_be_any(xp.run(_is_inaccurate, solution)):
        solution = xp.run(_mended, rows, model, ridge, solution)
    return solution


def _of_windows(xp: Backend, spans: Spans, model: Model, ridge: Array | None) -> Solution:
    """Fit from running sums, and from their own rows the windows that those sums fail."""
    in_blocks = None if ridge is None else xp.reshape(ridge, (*ridge.shape, 1))
    solution = xp.run(in_series, estimate(xp, xp.run(windows_of, spans), model, in_blocks), spans)
    if xp.may_be_any(xp.run(_may_be_sums_fault, solution)):
        flags = xp.run(_to_refit, spans, solution)
        if xp.may_be_any(flags):
            solution = xp.run(_refitted, spans, model, ridge, solution, flags)
    return solution


def _may_be_sums_fault(xp: Backend, solution: Solution) -> Array:
    return _is_inaccurate(xp, solution) | (solution.status == Status.NONFINITE.value)


def _to_refit(xp: Backend, spans: Spans, solution: Solution) -> Array:
    """The designs of windows that failed on finite rows, as far as `_MOST_REFITTED` goes."""
    flags = _may_be_sums_fault(xp, solution) & has_finite_rows(xp, spans)
    shared = tuple(i for i, extent in enumerate(spans.design_shape) if extent == 1)
    flags = xp.any(flags, axis=shared, keepdims=True) if shared else flags
    # Where shapes are fixed, a short window costs as much as a full one.
    length = spans.window if xp.is_traced(flags) else spans.sizes
    work = xp.astype(xp.astype(flags, spans.last.dtype) * length, spans.dtype)
    work = xp.reshape(xp.cumulative_sum(xp.reshape(work, (-1,))), flags.shape)
    return flags & (work * (spans.k + 1 + spans.sharing) <= _MOST_REFITTED)


def _refitted(
    xp: Backend, spans: Spans, model: Model, ridge: Any, solution: Solution, flags: Array
) -> Solution:
    """Fit the flagged windows in double words as `fit` would, one series at a time."""
    axis = len(spans.shape) - 2
    entries = spans.window * (spans.k + 1 + spans.sharing)
    if xp.devices > 1 and math.prod(flags.shape) * entries > _MOST_REFITTED:
        return solution  # On several devices every window would be redone, and held at once.

    def of_series(pick: Pick, old: Solution) -> Solution:
        series, own_flags = spans.take(pick), pick(flags)

        def of_windows(pick: Pick, old: Solution) -> Solution:
            new = _extended(xp, series.take(pick), model, ridge)
            too_few = flag(xp, old.status == Status.TOO_FEW_ROWS.value, Status.TOO_FEW_ROWS)
            design = replace(new.design, tally=old.design.tally)
            new = replace(new, design=design, status=xp.maximum(new.status, too_few))
            return where_fits(xp, pick(own_flags), new, old)

        at_once = math.ceil(
            _REFITTED_AT_ONCE / entries / math.prod(own_flags.shape) * spans.series.n
        )
        return xp.redo(own_flags, of_windows, old, axis, at_once)

    across = max({*range(flags.ndim)} - {axis}, key=lambda i: flags.shape[i])
    if flags.shape[across] == 1:
        return of_series(all_fits, solution)
    return xp.redo(flags, of_series, solution, across, 1)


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
            return refine(xp, some.take(pick), before, model, tree_map(pick, own_ridge))

        def extended(pick: Pick, before: Solution) -> Solution:
            return _extended(xp, some.take(pick), model, tree_map(pick, own_ridge))

        axis, _ = some.chunks(xp)
        at_once = axis, s.status.shape[axis]  # These fits are one chunk already.
        if isinstance(some, Source):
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
