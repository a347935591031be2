"""From rows to a solution, by the cheapest method that keeps the accuracy promise.

The normal equations X'X β = X'y square the condition number of X. So the error of each fit is
estimated, and only a fit that may miss the promise goes on to the next of these methods.

1. Sum X'X and X'y in working precision, and solve by Cholesky's method.
2. If a pivot was lost, set aside the columns that depend on earlier ones.
3. If the factor is too rough, sum again in whitened coordinates.
4. Correct the solution against the rows: in working precision, or else with split products.
5. Sum and solve in double-double.

For float32 data, methods 1 and 2 in float64 take the place of 3. With few columns they cost less
than 4 as well.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from ..._backend import Array, Backend, compiled, replace
from ..arithmetic.status import Status
from ..data.passes import DOUBLE_DOUBLE_COPIES
from ..data.problems import Problems, RowSource, where_fits
from ..data.schedule import (
    has_many_columns,
    is_worth_compiling,
    on_small_matrices,
    recompute_flagged,
    starts_in_float64,
    tile_by_tile,
)
from ..moments.sums import double_double_sums, product_sums
from .dependent_columns import drop_dependent_columns
from .normal_equations import solve_sums
from .refinement import needs_no_split, refine
from .residual_sums import residual_means, split_residual_means
from .rewhitening import rewhiten
from .solution import LinearModel, Solution, restated
from .widening import can_widen, in_float64


def solve_rows(xp: Backend, rows: RowSource, model: LinearModel, ridge: Array | None) -> Solution:
    """Fit every model in `rows`, with each ridge."""
    if model.precision == "extended":
        return compiled(solve_most_accurately)(xp, rows, model, ridge)
    s = compiled(_first_pass)(xp, rows, model, ridge)
    if model.precision == "auto" and xp.may_be_any(compiled(is_inaccurate)(xp, s)):
        s = _retry_inaccurate(xp, rows, s, model, ridge)
    return s


def _first_pass(xp: Backend, rows: RowSource, model: LinearModel, ridge: Array | None) -> Solution:
    if model.precision == "auto" and can_widen(xp, rows) and starts_in_float64(xp, rows):
        return in_float64(xp, solve_in_working_precision, rows, model, ridge)
    return solve_in_working_precision(xp, rows, model, ridge)


@tile_by_tile()
def solve_in_working_precision(
    xp: Backend, rows: RowSource, model: LinearModel, ridge: Array | None
) -> Solution:
    """Methods 1 and 2."""
    sums = product_sums(xp, rows)
    s = on_small_matrices(xp, rows, solve_sums, sums, model, ridge)
    if ridge is not None or model.precision == "fast" or not is_worth_compiling(xp, rows):
        return s
    if not xp.may_be_any(is_lost := s.design.factor_error == math.inf):
        return s
    # Flag by the design alone, so that all the tiles that share one alias the same columns.
    flags = is_lost & xp.all(xp.isfinite(s.design.spread), axis=-1)
    return improve(xp, rows, flags, drop_dependent_columns, s, model, sums)


@compiled
def _retry_inaccurate(xp: Backend, rows: RowSource, s: Solution, *args: Any) -> Solution:
    return recompute_flagged(xp, rows, is_inaccurate(xp, s), _retry_lot, s, *args)


def _retry_lot(
    xp: Backend, rows: RowSource, s: Solution, model: LinearModel, ridge: Array | None
) -> Solution:
    """Methods 3 to 5, for one lot of the fits that are in doubt."""

    def tried(method: Callable[..., Solution], s: Solution, where: Array | bool = True) -> Solution:
        flags = is_inaccurate(xp, s) & where
        return improve(xp, rows, flags, method, s, model, ridge, is_one_lot=True)

    def is_usable(s: Solution) -> Array:
        return s.is_in_range & (s.design.factor_error < math.inf)

    is_float32, is_large = can_widen(xp, rows), is_worth_compiling(xp, rows)
    if is_float32 and starts_in_float64(xp, rows):
        return tried(ignoring_old(solve_most_accurately), s)
    if not is_float32 and is_large:
        s = tried(rewhiten, s, is_usable(s) & ~s.design.is_accurate)
    can_refine = is_usable(s) & s.design.is_accurate
    if has_many_columns(rows) if is_float32 else is_large:
        # If one target needs the split, that pass serves them all.
        is_mild = xp.all(needs_no_split(xp, rows, s) | ~is_inaccurate(xp, s), axis=-1)
        s = tried(partial(refine, residual_means), s, can_refine & is_mild[..., None])
    if is_float32:
        s = tried(ignoring_old(_solve_in_float64), s)
    else:
        s = tried(partial(refine, split_residual_means), s, can_refine)
    return tried(ignoring_old(solve_most_accurately), s)


def _solve_in_float64(xp: Backend, *problem: Any) -> Solution:
    return in_float64(xp, solve_in_working_precision, *problem)


def solve_most_accurately(xp: Backend, rows: RowSource, *problem: Any) -> Solution:
    """Method 5, on pairs of the widest floats that there are."""
    if can_widen(xp, rows):
        return in_float64(xp, _solve_in_double_double, rows, *problem)
    return _solve_in_double_double(xp, rows, *problem)


@tile_by_tile(DOUBLE_DOUBLE_COPIES)
def _solve_in_double_double(
    xp: Backend, rows: RowSource, model: LinearModel, ridge: Array | None
) -> Solution:
    return solve_sums(xp, double_double_sums(xp, rows), model, ridge)


def is_inaccurate(xp: Backend, s: Solution) -> Array:
    """Which fits may miss the promise."""
    return s.status == Status.INACCURATE.value


def ignoring_old(solver: Callable[..., Solution]) -> Callable[..., Solution]:
    """A solver as a method for `improve`, which starts again from the rows."""
    return lambda xp, problems, old, *args: solver(xp, problems, *args)


def improve(
    xp: Backend,
    problems: Problems,
    flags: Array,
    method: Callable[..., Solution],
    old: Solution,
    *per_fit: Any,
    is_one_lot: bool = False,
) -> Solution:
    """The solution with `method(xp, problems, old, *per_fit)` in place of the flagged fits.

    A design that was accurate stays as it was, since fits that are not flagged may share it.
    """

    def of_lot(
        xp: Backend, lot: Problems, before: Solution, flags: Array, *per_fit: Any
    ) -> Solution:
        after = method(xp, lot, before, *per_fit)
        if after.design is before.design and not xp.may_be_any(~flags):
            return after
        design = where_fits(xp, before.design.is_accurate, before.design, after.design)
        lines = where_fits(xp, flags, restated(xp, after, design).lines(), before.lines())
        return replace(lines, design=design)

    return recompute_flagged(
        xp, problems, flags, of_lot, old, flags, *per_fit, is_one_lot=is_one_lot
    )
