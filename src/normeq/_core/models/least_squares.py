"""Linear least squares: the β that minimises Σ w_i (y_i - x_i'β)² + λ|β|².

Setting its gradient to zero gives the normal equations,

    (X'WX + λI) β = X'Wy.
"""

from ..._backend import Array, Backend
from ..data.problems import RowSource
from ..data.schedule import with_derivatives
from ..data.window_rows import WindowRows
from ..inference.estimates import FittedModel, with_meat
from ..inference.meat import smooth_meat
from ..inference.sandwich import sandwich_of_rows
from ..solve.derivative import smooth_solution
from ..solve.minimum_norm import project_to_minimum_norm
from ..solve.solution import LinearModel
from ..solve.solver import solve_rows
from ..solve.windows import solve_windows


def least_squares(
    xp: Backend, rows: RowSource, model: LinearModel, ridge: Array | None
) -> FittedModel:
    """Fit every model in `rows`, with each ridge."""
    solver = solve_windows if isinstance(rows, WindowRows) else solve_rows
    # This calls `solver(xp, rows, model, ridge)`. `smooth_solution` only supplies derivatives.
    solution = with_derivatives(xp, solver, smooth_solution, rows, model, ridge)
    if model.minimum_norm:
        solution = project_to_minimum_norm(xp, solution)
    if model.cov == "classical":
        return FittedModel(solution, None, model)
    meat = with_derivatives(xp, sandwich_of_rows, smooth_meat, rows, model, solution)
    return with_meat(xp, solution, model, *meat)
