"""Robust covariances: (X'WX)⁻¹ M (X'WX)⁻¹.

In whitened coordinates the bread is the identity, so only the meat M is left. Each fit takes as
many of these steps as it needs to keep the promise for standard errors.

1. Sum M in working precision, and estimate the error of the scores.
2. If c'Mc can cancel, as when one group is much quieter than another, sum again along the
   eigenvectors of M and along each term, where nothing is left to cancel.
3. If the scores themselves are too inexact, as they are at a row of high leverage, correct the
   solution and do the same in double-double.
"""

from collections.abc import Sequence
from typing import Any

from ..._backend import Array, Backend, compiled, replace
from ..data.problems import RowSource
from ..solve.solution import LinearModel, Solution
from .meat import Meat, MeatEstimate, in_double_double, in_working_precision, two_way
from .passes import Passes, PassesInMemory
from .scores import with_each_key


def sandwich(
    xp: Backend, passes: Sequence[Passes], model: LinearModel, s: Solution
) -> tuple[Meat, Array]:
    """The meat of each fit, and whether it misses the promise even so.

    There are passes for each of the three terms of two-way clusters, and otherwise one.
    """
    parts = [compiled(in_working_precision)(xp, each, None, model, s) for each in passes]
    if model.is_two_way:  # Where the three cancel, each needs more digits.
        cancels = compiled(two_way)(xp, tuple(parts), model, s).may_cancel
        parts = [replace(part, is_inexact=part.is_inexact | cancels) for part in parts]
    parts = [_improved(xp, *pair, model, s) for pair in zip(passes, parts, strict=True)]
    found = compiled(two_way)(xp, tuple(parts), model, s) if model.is_two_way else parts[0]
    return found.meat, found.is_inexact


def sandwich_of_rows(
    xp: Backend, rows: RowSource, model: LinearModel, s: Solution
) -> tuple[Meat, Array]:
    """`sandwich`, for rows that are in memory."""
    return sandwich(xp, [PassesInMemory(each) for each in with_each_key(rows, model)], model, s)


def _improved(
    xp: Backend, passes: Passes, estimate: MeatEstimate, model: LinearModel, s: Solution
) -> MeatEstimate:
    """Steps 2 and 3."""
    if model.precision == "fast":
        return replace(estimate, is_inexact=estimate.is_inexact | estimate.may_cancel)
    # Step 3 does the work of step 2 as well, so a traced fit need not compile both.
    skips = xp.is_traced(estimate.may_cancel) or model.is_two_way
    if not skips and xp.may_be_any(estimate.may_cancel):
        estimate = _sum_rotated(xp, passes, estimate, model, s)
    if xp.may_be_any(estimate.may_cancel) or xp.may_be_any(estimate.is_inexact):
        estimate = _sum_exactly(xp, passes, estimate, model, s)
    return estimate


@compiled
def _sum_rotated(xp: Backend, passes: Passes, old: MeatEstimate, *fit: Any) -> MeatEstimate:
    return passes.retry(xp, old.may_cancel, in_working_precision, old, *fit)


@compiled
def _sum_exactly(xp: Backend, passes: Passes, old: MeatEstimate, *fit: Any) -> MeatEstimate:
    return passes.retry(xp, old.may_cancel | old.is_inexact, in_double_double, old, *fit)
