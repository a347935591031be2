"""The whole road from rows to a solution that can be differentiated."""

from .._backend import Array, Backend
from .derivative import linearised
from .groups import Groups
from .inference import Fitted
from .minimum_norm import least_norm
from .sandwich import sandwich, smooth_sandwich
from .solve import Model
from .source import Source
from .tiers import estimate


def regress(xp: Backend, rows: Source, model: Model, ridge: Array | None) -> Fitted:
    """Fit every model in `rows`, with each ridge."""
    batches = not isinstance(rows, Groups)
    solution = xp.differentiable(estimate, linearised, rows, model, ridge, batches=batches)
    if model.minimum_norm:
        solution = least_norm(xp, solution)
    if model.cov == "classical":
        return Fitted(solution, None, model)
    meat = xp.differentiable(sandwich, smooth_sandwich, rows, model, solution, batches=batches)
    return Fitted(solution, meat, model)
