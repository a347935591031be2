"""The choice among least squares, a ridge and non-negative slopes."""

from ..._backend import Array, Backend, replace
from ..data.problems import RowSource
from ..inference.estimates import FittedModel
from ..solve.solution import LinearModel
from .least_squares import least_squares
from .non_negative import non_negative
from .ridges import ridge_regression


def regression(
    xp: Backend, rows: RowSource, model: LinearModel, ridge: Array | None
) -> FittedModel:
    """Fit every model in `rows`, with each ridge."""
    if model.positive:
        return FittedModel(replace(non_negative(xp, rows, model, ridge), ridge=ridge), None, model)
    if ridge is not None:
        return FittedModel(ridge_regression(xp, rows, model, ridge), None, model)
    return least_squares(xp, rows, model)
