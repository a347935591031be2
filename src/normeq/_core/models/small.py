"""One small design, fitted with no scheduling and with no axis for what there is only one of.

These are methods 1 and 2 of `solve/solver.py`, which takes over if they do not settle the fit. This
module assigns to arrays, and is only for a back end that has a `for_one_design`.
"""

import math
import operator

from ..._backend import Array, Backend, T, replace, tree_map
from ..data.passes import LITTLE_DATA, PRODUCTS, WIDENED, Blocking
from ..data.rows import Rows, middle_row
from ..inference.estimates import FittedModel
from ..moments.origin import Origin
from ..moments.sums import Sums
from ..solve.minimum_norm import project_to_minimum_norm
from ..solve.normal_equations import solve_sums
from ..solve.solution import LinearModel, Solution
from ..solve.solver import retried, without_dependent_columns
from ..solve.widening import in_float64
from .least_squares import suits_dual

_MOST_TARGETS = 32  # The one product has those of each pair of targets too.


def is_small(xp: Backend, rows: Rows, model: LinearModel) -> bool:
    """Whether the rows are one short table in which all count, and the model is an ordinary one."""
    if xp.for_one_design is None or rows.x.ndim != 2 or rows.is_weighted or rows.levels is not None:
        return False
    (n, k), targets = rows.x.shape, rows.y.shape[1]
    is_short = 0 < targets <= _MOST_TARGETS and n * k > 0 and n * (k + targets) <= LITTLE_DATA
    is_ordinary = model.cov == "classical" and model.precision == "auto" and not model.positive
    has_enough_rows = n > k or (model.has_positive_ridge and not suits_dual(xp, rows, model))
    return is_short and is_ordinary and has_enough_rows


def small_fit(
    xp: Backend, rows: Rows, model: LinearModel, ridge: Array | None, has_targets: bool
) -> FittedModel:
    """The fit. It has an axis of targets if y has one, and perhaps otherwise too."""
    light = xp.for_one_design or xp

    def first_methods(_: Backend, rows: Rows, model: LinearModel, ridge: Array | None) -> Solution:
        sums = _sums(light, rows, has_targets, WIDENED if model.is_widened else PRODUCTS)
        s = solve_sums(light, sums, model, ridge)
        if ridge is not None or not light.may_be_any(s.status):
            return s
        s, sums = _solution_with_axis(s), _sums_with_axis(sums)
        return without_dependent_columns(xp, rows, s, sums, model)

    problem, is_narrow = (rows, model, ridge), rows.dtype != xp.float64
    s = in_float64(light, first_methods, *problem) if is_narrow else first_methods(light, *problem)
    is_settled = not light.may_be_any(s.status)
    if has_targets or not is_settled:
        s, ridge = _solution_with_axis(s), _with_axis(ridge)
    if not is_settled:
        s = retried(xp, rows, s, model, ridge, is_widened=is_narrow)
        s = project_to_minimum_norm(xp, s, model) if model.minimum_norm else s
    return FittedModel(s if ridge is None else replace(s, ridge=ridge), None, model)


def _with_axis(tree: T) -> T:
    return tree_map(operator.itemgetter(None), tree)


def _solution_with_axis(s: Solution) -> Solution:
    """The solution with an axis of targets on every array, as the other methods take it."""
    if not s.status.ndim:
        return _with_axis(s)
    return s if s.design.count.ndim else replace(s, design=_with_axis(s.design))


def _sums_with_axis(sums: Sums) -> Sums:
    """The sums with an axis of targets. Those of y have it already if there are several."""
    if not sums.origin.y.ndim:
        return _with_axis(sums)
    products = _with_axis(sums.products[:3]) + sums.products[3:]
    origin = replace(_with_axis(sums.origin), y=sums.origin.y)
    return replace(sums, products=products, origin=origin)


def _sums(xp: Backend, rows: Rows, has_targets: bool, blocking: Blocking) -> Sums:
    """`product_sums`, from one product of [1, x, y] with itself."""
    (n, k), dtype = rows.x.shape, rows.dtype
    blocks = math.ceil(n / blocking.rows(xp, n, k, dtype))
    table = xp.zeros((blocks * math.ceil(n / blocks), 1 + k + rows.y.shape[1]), dtype=dtype)
    table[:n, 1 : k + 1], table[:n, k + 1 :] = rows.x, rows.y
    origin = middle_row(xp, table[:n], dtype)
    origin[0] = -1  # This makes the column of ones.
    table[:n] -= origin
    if blocks == 1:
        gram = xp.gram(table)
    else:
        gram = xp.sum(xp.gram(xp.reshape(table, (blocks, -1, table.shape[1]))), axis=0)
    x, y = slice(1, k + 1), slice(k + 1, None) if has_targets else k + 1
    products = gram[0, 0], gram[0, x], gram[x, x], gram[0, y], gram[y, x], xp.diagonal(gram)[y]
    count = xp.int64(n)
    origin = Origin(origin[x], origin[y], xp.float64(1), count, count * 0)
    return Sums(products, origin, None, blocking.relative_error(xp, n, k, dtype))
