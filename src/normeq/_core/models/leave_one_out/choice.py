"""For each fit, the ridge whose leave-one-out error Σ share_i e_i² is least.

There e_i is the error at row i of the fit to all the other rows. One factorisation gives it for
every candidate. The chosen ridges are then fitted as any others are, and so keep the promise.
"""

import math
from typing import Any

from ...._backend import Array, Backend, compiled, leaves, record, replace
from ...arithmetic.status import Status, flag
from ...data.problems import RowSource
from ...data.schedule import with_derivatives
from ...solve.solution import LinearModel, Solution
from ...solve.widening import as_float32, can_widen
from ..least_squares import suits_dual
from ..ridges import solve_chosen
from .dual import dual_errors, smooth_dual_error
from .primal import Base, primal_errors, smooth_primal_error


@record
class _Choice:
    """Each fit's best candidate."""

    index: Array
    error: Array
    status: Array
    base: Base | None  # The dual has none.


def choose_ridge(xp: Backend, rows: RowSource, model: LinearModel, candidates: Array) -> Solution:
    """Fit every model in `rows` with whichever of the candidates predicts its own rows best."""
    per_fit = xp.reshape(candidates, (*[1] * len(rows.shape), -1))
    choice = with_derivatives(xp, _choose, _smooth_choice, rows, model, per_fit)
    s = solve_chosen(xp, rows, replace(model, chooses_ridge=False), candidates, choice.index)
    return replace(s, status=xp.maximum(s.status, choice.status), loo_mse=choice.error)


@compiled
def _choose(xp: Backend, rows: Any, model: LinearModel, candidates: Array) -> _Choice:
    if can_widen(xp, rows):
        integers = xp.default_dtype("integral", leaves(rows)[0])
        with xp.allowing_float64():
            wide = rows.read_as(xp.float64), replace(model, is_widened=True)
            return as_float32(xp, _choose(xp, *wide, xp.astype(candidates, xp.float64)), integers)

    is_valid = (candidates > 0) & (candidates < math.inf)
    problem = rows, model, xp.where(is_valid, candidates, 1.0)
    if suits_dual(xp, rows, model):
        found, base = dual_errors(xp, *problem), None
    else:
        found, base = primal_errors(xp, *problem)
    # With an intercept, one row leaves nothing to predict it from.
    is_defined = found.count > int(model.has_intercept)
    status = flag(xp, is_defined & ~(found.is_known & (found.error < math.inf)), Status.INACCURATE)
    status = xp.maximum(status, flag(xp, ~xp.all(is_valid, axis=-1), Status.BAD_WEIGHTS))
    error = xp.where(is_defined, found.error, math.nan)
    return _Choice(xp.where(is_defined, found.index, 0), error, status, base)


def _smooth_choice(
    xp: Backend, choice: _Choice, rows: Any, model: LinearModel, candidates: Array
) -> _Choice:
    """The choice, whose error is a function of the rows and of the candidates that were chosen."""
    ridge = xp.take_along_axis(candidates, choice.index[..., None], axis=-1)[..., 0]
    if choice.base is None:
        error = smooth_dual_error(xp, rows, model, ridge)
    else:
        least = xp.min(candidates, axis=-1)
        error = smooth_primal_error(xp, choice.base, rows, model, ridge, least)
    return replace(choice, error=xp.with_value(error, choice.error))
