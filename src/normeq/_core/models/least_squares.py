"""Linear least squares: the β that minimises Σ w_i (y_i - x_i'β)² + λ|β|².

Setting its gradient to zero gives the normal equations,

    (X'WX + λI) β = X'Wy.

With more columns than rows, a ridge or a minimum norm is found from their n × n dual instead.
"""

from collections.abc import Callable

from ..._backend import Array, Backend, compiled, leaves, replace
from ..data.problems import RowSource
from ..data.rows import Rows
from ..data.schedule import with_derivatives
from ..data.window_rows import WindowRows
from ..inference.estimates import FittedModel, with_meat
from ..inference.meat import smooth_meat
from ..inference.sandwich import sandwich_of_rows
from ..solve.derivative import smooth_solution
from ..solve.dual.derivative import smooth_dual
from ..solve.dual.solver import solve_dual
from ..solve.minimum_norm import project_to_minimum_norm
from ..solve.panels import solve_by_panels, suits_panels
from ..solve.solution import LinearModel, Solution
from ..solve.solver import is_inaccurate, solve_rows
from ..solve.windows import solve_windows

_FEW_COLUMNS = 16  # Up to here one pass of the primal costs less than the dual.
_FEW_TRACED_COLUMNS = 64  # A traced dual cannot fall back on the primal, and so starts later.
_NEARLY_SQUARE = 1.5  # Up to this many columns for each row, unequal units spoil a ridge's dual.
_MOST_COLUMNS_TO_RETRY = 2500  # In double-double the primal then takes about 1 GB.


def least_squares(xp: Backend, rows: RowSource, model: LinearModel) -> FittedModel:
    """Fit every model in `rows`, with no ridge."""
    solution = solve(xp, rows, model, None)
    if model.cov == "classical":
        return FittedModel(solution, None, model)
    meat = with_derivatives(xp, sandwich_of_rows, smooth_meat, rows, model, solution)
    return with_meat(xp, solution, model, *meat)


def solve(xp: Backend, rows: RowSource, model: LinearModel, ridge: Array | None) -> Solution:
    """The solution, from the smaller form of the equations."""
    if suits_dual(xp, rows, model):
        s = with_derivatives(xp, solve_dual, smooth_dual, rows, model, ridge)
        # The primal does not depend on units, so it may succeed where the dual did not.
        may_retry = rows.k <= _MOST_COLUMNS_TO_RETRY and model.precision != "fast"
        if xp.is_traced(s.status) or not (
            may_retry and xp.may_be_any(compiled(is_inaccurate)(xp, s))
        ):
            return replace(s, design=replace(s.design, dual_factor=None), dual_coef=None)
    solver: Callable[..., Solution] = solve_by_panels if suits_panels(rows, model) else solve_rows
    solver = solve_windows if isinstance(rows, WindowRows) else solver
    # This calls `solver(xp, rows, model, ridge)`. `smooth_solution` only supplies derivatives.
    s = with_derivatives(xp, solver, smooth_solution, rows, model, ridge)
    return project_to_minimum_norm(xp, s, model) if model.minimum_norm else s


def suits_dual(xp: Backend, rows: RowSource, model: LinearModel) -> bool:
    """Whether the fits have a dual form, and so many columns that it is the one to solve."""
    if not (isinstance(rows, Rows) and model.has_dual):
        return False
    # With spare columns, a minimum norm from the primal would have to find all their null vectors.
    if rows.k <= _FEW_COLUMNS and (model.has_ridge or rows.k <= rows.n):
        return False
    if rows.k <= _FEW_TRACED_COLUMNS and any(map(xp.is_traced, leaves(rows))):
        return False
    # Leave-one-out errors need the dual sooner, as the primal's leverages would be near 1.
    may_be_primal = model.has_ridge and not model.chooses_ridge
    return rows.k > _NEARLY_SQUARE * rows.n if may_be_primal else rows.k >= rows.n
