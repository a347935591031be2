"""The whole road from rows to a solution that can be differentiated."""

from dataclasses import replace

from .._backend import Array, Backend
from .derivative import linearised
from .groups import Groups
from .inference import Fitted
from .minimum_norm import least_norm
from .sandwich import Meat, sandwich, smooth_sandwich
from .solve import Model, Solution
from .source import Source
from .status import Status, flag
from .tiers import estimate


def regress(xp: Backend, rows: Source, model: Model, ridge: Array | None) -> Fitted:
    """Fit every model in `rows`, with each ridge."""
    batches = not isinstance(rows, Groups)
    solution = xp.differentiable(estimate, linearised, rows, model, ridge, batches=batches)
    if model.minimum_norm:
        solution = least_norm(xp, solution)
    if model.cov == "classical":
        return Fitted(solution, None, model)
    found = xp.differentiable(sandwich, smooth_sandwich, rows, model, solution, batches=batches)
    return xp.run(with_meat, solution, model, *found)


def with_meat(xp: Backend, s: Solution, model: Model, meat: Meat, is_rough: Array) -> Fitted:
    """The fit with a robust covariance, which is `INACCURATE` where that misses the promise."""
    status = xp.maximum(s.status, flag(xp, is_rough, Status.INACCURATE))
    return Fitted(replace(s, status=status), meat, model)
