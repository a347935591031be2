"""The solution for every window of a series.

As in `solver`, each window takes the first of these methods that keeps the promise.

1. Running sums in working precision.
2. Running sums in double-double.
3. A pass over the window's rows in double-double, as `fit` would make. This costs its length.
"""

import functools
from typing import Any

from ..._backend import Array, Backend, compiled, replace, tree_map
from ..arithmetic.status import Status, flag
from ..data.passes import DOUBLE_DOUBLE_COPIES
from ..data.problems import where_fits
from ..data.schedule import on_small_matrices, tile_by_tile
from ..data.window_blocks import in_series, per_block, series_of
from ..data.window_rows import WindowRows
from ..moments.windows import Windows, window_sums, windows_of
from .normal_equations import solve_sums
from .solution import LinearModel, Solution
from .solver import ignoring_old, improve, is_inaccurate, solve_most_accurately


def solve_windows(
    xp: Backend, rows: WindowRows, model: LinearModel, ridge: Array | None
) -> Solution:
    """Fit every window in `rows`, with each ridge."""
    windows = windows_of(xp, rows)
    in_blocks = tree_map(functools.partial(per_block, xp, rows), (model, ridge))
    solver = _in_double_double if model.precision == "extended" else _in_working_precision
    s = compiled(solver)(xp, windows, *in_blocks)
    if model.precision == "auto" and xp.may_be_any(compiled(is_inaccurate)(xp, s)):
        s = _retry_inaccurate(xp, windows, s, *in_blocks)
    s = compiled(in_series)(xp, s, rows)
    if model.precision != "fast" and xp.may_be_any(compiled(_may_have_unsuitable_sums)(xp, s)):
        flags = _to_refit(xp, rows, s)
        s = _refit(xp, rows, flags, s, model, ridge) if xp.may_be_any(flags) else s
    return s


@tile_by_tile()
def _in_working_precision(xp: Backend, windows: Windows, *args: Any) -> Solution:
    return on_small_matrices(
        xp, windows, solve_sums, window_sums(xp, windows, extended=False), *args
    )


@tile_by_tile(DOUBLE_DOUBLE_COPIES)
def _in_double_double(xp: Backend, windows: Windows, *args: Any) -> Solution:
    return solve_sums(xp, window_sums(xp, windows, extended=True), *args)


@compiled
def _retry_inaccurate(xp: Backend, windows: Windows, s: Solution, *args: Any) -> Solution:
    return improve(xp, windows, is_inaccurate(xp, s), ignoring_old(_in_double_double), s, *args)


def _may_have_unsuitable_sums(xp: Backend, s: Solution) -> Array:
    return is_inaccurate(xp, s) | (s.status == Status.NONFINITE.value)


@compiled
def _to_refit(xp: Backend, rows: WindowRows, s: Solution) -> Array:
    """The designs of the windows that failed although their rows are finite."""
    series = series_of(xp, rows)
    is_finite = xp.all(xp.isfinite(series.x), axis=-1) & xp.isfinite(series.y)
    is_finite = is_finite if series.w is None else is_finite & xp.isfinite(series.w)
    flags = _may_have_unsuitable_sums(xp, s) & (rows.count(xp, ~is_finite) == 0)
    shared = tuple(i for i, extent in enumerate(s.design.count.shape) if extent == 1)
    return rows.affordable(xp, xp.any(flags, axis=shared, keepdims=True) if shared else flags)


@compiled
def _refit(
    xp: Backend,
    rows: WindowRows,
    flags: Array,
    s: Solution,
    model: LinearModel,
    ridge: Array | None,
) -> Solution:
    def from_rows(some: WindowRows, old: Solution, flags: Array, *args: Any) -> Solution:
        new = solve_most_accurately(xp, some, *args)
        too_few = flag(xp, old.status == Status.TOO_FEW_ROWS.value, Status.TOO_FEW_ROWS)
        design = replace(new.design, tally=old.design.tally)
        new = replace(new, design=design, status=xp.maximum(new.status, too_few))
        return where_fits(xp, flags, new, old)

    return rows.recompute(xp, flags, from_rows, s, model, ridge)
