"""Least squares with slopes that are at least 0.

A search on the moments finds the columns whose slopes are positive. The fit is then the ordinary
one of those columns, so it keeps the promise, and its derivatives hold them fixed.
"""

from typing import Any

from ..._backend import Array, Backend, compiled, leaves, replace
from ..arithmetic.status import Status, flag
from ..data.problems import RowSource, where_fits
from ..data.schedule import only_if, recompute_flagged, with_derivatives
from ..moments.sums import CentredMoments, centred, double_double_sums, product_sums
from ..solve.active_set import ActiveSet, active_set
from ..solve.solution import LinearModel, Solution
from ..solve.streams import in_working_precision, solve_merged
from ..solve.widening import as_float32, can_widen
from .least_squares import solve


def non_negative(xp: Backend, rows: RowSource, model: LinearModel, ridge: Array | None) -> Solution:
    """Fit every model in `rows`, with each ridge."""
    found = with_derivatives(xp, _search, _unchanged, rows, model, ridge)
    s = solve(xp, rows, replace(model, columns=found.is_free), ridge)
    return _finished(xp, s, found)


def non_negative_of_moments(
    xp: Backend, m: CentredMoments, model: LinearModel, ridge: Array | None
) -> Solution:
    """The same, from merged moments."""
    found = _search_moments(xp, m, model, ridge)
    return _finished(xp, solve_merged(xp, m, replace(model, columns=found.is_free), ridge), found)


@compiled
def _search(xp: Backend, rows: RowSource, model: LinearModel, ridge: Array | None) -> ActiveSet:
    """In working precision, and then in double-double for the fits that are in doubt."""
    if can_widen(xp, rows):
        integers = xp.default_dtype("integral", leaves(rows)[0])
        with xp.allowing_float64():
            wide = rows.read_as(xp.float64), replace(model, is_widened=True)
            ridge = None if ridge is None else xp.astype(ridge, xp.float64)
            return as_float32(xp, _search(xp, *wide, ridge), integers)

    def exactly(xp: Backend, lot: RowSource, old: ActiveSet, flags: Array, *args: Any) -> ActiveSet:
        new = active_set(xp, centred(xp, double_double_sums(xp, lot)), *args)
        return where_fits(xp, flags, new, old)

    found = active_set(xp, centred(xp, product_sums(xp, rows)), model, ridge)
    if model.precision == "fast":
        return found
    flags = _is_in_doubt(found, model)
    return recompute_flagged(xp, rows, flags, exactly, found, flags, model, ridge)


@compiled
def _search_moments(xp: Backend, m: CentredMoments, model: LinearModel, ridge: Any) -> ActiveSet:
    found = active_set(xp, in_working_precision(xp, m), model, ridge)
    if model.precision == "fast":
        return found
    return only_if(xp, _is_in_doubt(found, model), lambda: active_set(xp, m, model, ridge), found)


def _is_in_doubt(found: ActiveSet, model: LinearModel) -> Array:
    return (found.status == Status.INACCURATE.value) | (model.precision == "extended")


def _unchanged(xp: Backend, found: ActiveSet, *_: Any) -> ActiveSet:
    return found


@compiled
def _finished(xp: Backend, s: Solution, found: ActiveSet) -> Solution:
    """The solution, with the status of the search. A slope below 0 is so only by its error."""
    disagrees = flag(xp, s.status == Status.RANK_DEFICIENT.value, Status.INACCURATE)
    status = xp.maximum(xp.maximum(s.status, disagrees), found.status)
    return replace(s, coef=xp.where(s.coef < 0, 0.0, s.coef), status=status)
