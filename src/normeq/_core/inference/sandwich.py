"""Robust covariances: (X'WX)⁻¹ M (X'WX)⁻¹.

In whitened coordinates the bread is the identity, so only the meat M is left. Each fit takes as
many of these steps as it needs to keep the promise for standard errors.

1. Sum M in working precision, and estimate the error of the scores.
2. If c'Mc can cancel, as when one group is much quieter than another, sum again along the
   eigenvectors of M and along each term, where nothing is left to cancel.
3. If the scores themselves are too inexact, as they are at a row of high leverage, correct the
   solution and do the same in double-double.
"""

from typing import Any

from ..._backend import Array, Backend, compiled
from ..data.problems import RowSource
from ..solve.solution import LinearModel, Solution
from .meat import Meat, MeatEstimate, in_double_double, in_working_precision
from .scores import Passes, PassesInMemory


def sandwich(xp: Backend, passes: Passes, model: LinearModel, s: Solution) -> tuple[Meat, Array]:
    """The meat of each fit, and whether it misses the promise even so."""
    estimate = compiled(in_working_precision)(xp, passes, None, model, s)
    if model.precision == "fast":
        return estimate.meat, estimate.is_inexact | estimate.may_cancel
    # Step 3 does the work of step 2 as well, so a traced fit need not compile both.
    if not xp.is_traced(estimate.may_cancel) and xp.may_be_any(estimate.may_cancel):
        estimate = _sum_rotated(xp, passes, estimate, model, s)
    if xp.may_be_any(estimate.may_cancel) or xp.may_be_any(estimate.is_inexact):
        estimate = _sum_exactly(xp, passes, estimate, model, s)
    return estimate.meat, estimate.is_inexact


def sandwich_of_rows(
    xp: Backend, rows: RowSource, model: LinearModel, s: Solution
) -> tuple[Meat, Array]:
    """`sandwich`, for rows that are in memory."""
    return sandwich(xp, PassesInMemory(rows), model, s)


@compiled
def _sum_rotated(xp: Backend, passes: Passes, old: MeatEstimate, *fit: Any) -> MeatEstimate:
    return passes.retry(xp, old.may_cancel, in_working_precision, old, *fit)


@compiled
def _sum_exactly(xp: Backend, passes: Passes, old: MeatEstimate, *fit: Any) -> MeatEstimate:
    return passes.retry(xp, old.may_cancel | old.is_inexact, in_double_double, old, *fit)
