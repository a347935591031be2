"""From rows to a solution, by the cheapest method that keeps the accuracy promise.

The normal equations X'X β = X'y square the condition number of X. So the error of each fit is
estimated, and only a fit that may miss the promise goes on to the next of these methods.

1. Sum X'X and X'y in working precision, and solve by Cholesky's method.
2. If a pivot was lost, set aside the columns that depend on earlier ones.
3. If the factor is too rough, sum again in whitened coordinates.
4. Correct the solution against the rows: in working precision, or else with split products.
5. Sum and solve in double-double.

For float32 data, methods 1 and 2 in float64 take the place of 3. With few columns they cost less
than 4 as well. A sample of a long design's rows shows whether float32 is worth trying first.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from ..._backend import Array, Backend, compiled, replace, tree_map
from ..arithmetic.status import Status
from ..data.passes import DOUBLE_DOUBLE_COPIES
from ..data.problems import Problems, RowSource, where_fits
from ..data.schedule import (
    has_many_columns,
    is_little_program,
    is_tiny_program,
    is_worth_compiling,
    on_small_matrices,
    pilot_sample,
    recompute_flagged,
    restarts_lots,
    starts_in_float64,
    tile_by_tile,
)
from ..moments.sums import Sums, double_double_sums, product_sums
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
    is_widened = model.precision == "auto" and _needs_float64(xp, rows, model, ridge)
    first_pass = _solve_in_float64 if is_widened else solve_in_working_precision
    s = compiled(first_pass)(xp, rows, model, ridge)
    return retried(xp, rows, s, model, ridge, is_widened=is_widened)


def retried(
    xp: Backend,
    rows: RowSource,
    s: Solution,
    model: LinearModel,
    ridge: Array | None,
    *,
    is_widened: bool,
) -> Solution:
    """The solution of a first pass, after any further methods that its fits need."""
    if model.precision == "auto" and xp.may_be_any(compiled(is_inaccurate)(xp, s)):
        s = (_retry_widened if is_widened else _retry_inaccurate)(xp, rows, s, model, ridge)
    return s


def _needs_float64(xp: Backend, rows: RowSource, model: LinearModel, ridge: Array | None) -> bool:
    """Whether the rows are float32, and their shape or a sample of them rules that type out."""
    if not can_widen(xp, rows):
        return False
    if starts_in_float64(xp, rows):
        return True
    if (sample := pilot_sample(xp, rows)) is None:
        return False
    problem = model, tree_map(lambda a: a * (sample.n / rows.n), ridge)
    s = compiled(solve_in_working_precision)(xp, sample, *problem)
    return xp.may_be_any(is_inaccurate(xp, compiled(_refined_if_cheaper)(xp, sample, s, problem)))


@tile_by_tile()
def solve_in_working_precision(
    xp: Backend, rows: RowSource, model: LinearModel, ridge: Array | None
) -> Solution:
    """Methods 1 and 2."""
    sums = product_sums(xp, rows)
    s = on_small_matrices(xp, rows, solve_sums, sums, model, ridge)
    return without_dependent_columns(xp, rows, s, sums, model)


def without_dependent_columns(
    xp: Backend, rows: RowSource, s: Solution, sums: Sums, model: LinearModel
) -> Solution:
    """Method 2."""
    if model.has_ridge or model.precision == "fast" or not rows.k:
        return s
    if not (is_worth_compiling(xp, rows) or _ends_in_float64(xp, rows, model)):
        return s
    if not xp.may_be_any(is_lost := s.design.factor_error == math.inf):
        return s
    # Flag by the design alone, so that all the tiles that share one alias the same columns.
    flags = is_lost & xp.all(xp.isfinite(s.design.spread), axis=-1)
    return improve(xp, rows, flags, drop_dependent_columns, s, model, sums)


@compiled
def _retry_inaccurate(xp: Backend, rows: RowSource, s: Solution, *args: Any) -> Solution:
    """Methods 3 to 5, for one lot at a time of the fits that are in doubt."""
    retry: Callable[..., Solution]
    if can_widen(xp, rows):
        retry = _retry_float32
    elif is_tiny_program(xp, rows) and not is_worth_compiling(xp, rows):
        retry = _retry_in_double_double
    else:
        retry = _restart if restarts_lots(xp, rows) else _retry
    return recompute_flagged(xp, rows, is_inaccurate(xp, s), retry, s, *args)


@compiled
def _retry_widened(xp: Backend, rows: RowSource, s: Solution, *args: Any) -> Solution:
    """Method 5, which is all that is left for float32 data after a pass in float64."""
    return recompute_flagged(xp, rows, is_inaccurate(xp, s), _retry_in_double_double, s, *args)


def _retry(xp: Backend, rows: RowSource, s: Solution, *args: Any) -> Solution:
    if is_worth_compiling(xp, rows):
        s = _tried(xp, rows, rewhiten, s, args, _is_usable(s) & ~s.design.is_accurate)
    # On little data, split products cost so little more that only their method is compiled.
    if not is_little_program(xp, rows):
        s = _refined_plainly(xp, rows, s, args)
    refined = partial(refine, split_residual_means)
    s = _tried(xp, rows, refined, s, args, _is_usable(s) & s.design.is_accurate)
    return _retry_in_double_double(xp, rows, s, *args)


def _restart(xp: Backend, rows: RowSource, old: Solution, *args: Any) -> Solution:
    return _retry(xp, rows, solve_in_working_precision(xp, rows, *args), *args)


def _retry_float32(xp: Backend, rows: RowSource, s: Solution, *args: Any) -> Solution:
    s = _refined_if_cheaper(xp, rows, s, args)
    s = _tried(xp, rows, ignoring_old(_solve_in_float64), s, args)
    return _retry_in_double_double(xp, rows, s, *args)


def _refined_if_cheaper(xp: Backend, rows: RowSource, s: Solution, args: Any) -> Solution:
    """A float32 solution after method 4, where that costs less than a pass in float64."""
    return _refined_plainly(xp, rows, s, args) if has_many_columns(rows) else s


def _retry_in_double_double(
    xp: Backend, rows: RowSource, s: Solution, model: LinearModel, ridge: Array | None
) -> Solution:
    if can_widen(xp, rows) and _ends_in_float64(xp, rows, replace(model, is_widened=True)):
        return s
    return _tried(xp, rows, ignoring_old(solve_most_accurately), s, (model, ridge))


def _ends_in_float64(xp: Backend, rows: RowSource, model: LinearModel) -> bool:
    """Whether double-double would not repay compiling it, for a little float32 data.

    Float64 keeps the promise as far as pairs of float32 would. But it cannot pivot for a minimum
    norm, or alias the columns of a fit whose ridge is 0.
    """
    needs_elimination = model.minimum_norm or (model.has_ridge and not model.has_positive_ridge)
    return model.is_widened and not (needs_elimination or is_worth_compiling(xp, rows))


def _refined_plainly(xp: Backend, rows: RowSource, s: Solution, args: Any) -> Solution:
    # If one target needs the split, that pass serves them all.
    is_mild = xp.all(needs_no_split(xp, rows, s) | ~is_inaccurate(xp, s), axis=-1)
    where = _is_usable(s) & s.design.is_accurate & is_mild[..., None]
    return _tried(xp, rows, partial(refine, residual_means), s, args, where)


def _tried(
    xp: Backend,
    lot: RowSource,
    method: Callable[..., Solution],
    s: Solution,
    args: Any,
    where: Array | bool = True,
) -> Solution:
    """The solution after one more method, for the fits that are still in doubt."""
    return improve(xp, lot, is_inaccurate(xp, s) & where, method, s, *args, is_one_lot=True)


def _is_usable(s: Solution) -> Array:
    return s.is_in_range & (s.design.factor_error < math.inf)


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
        keeps_no_design = not xp.may_be_any(before.design.is_accurate)
        if (after.design is before.design or keeps_no_design) and not xp.may_be_any(~flags):
            return after
        design = where_fits(xp, before.design.is_accurate, before.design, after.design)
        lines = where_fits(xp, flags, restated(xp, after, design).lines(), before.lines())
        return replace(lines, design=design)

    return recompute_flagged(
        xp, problems, flags, of_lot, old, flags, *per_fit, is_one_lot=is_one_lot
    )
