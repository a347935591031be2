"""How a formula is run on a fit: as one compiled step, in tiles, with failed fits masked.

No other module of `_result` knows the size of a tile.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

from .._backend import (
    Array,
    Backend,
    Pick,
    T,
    backend_of,
    nominal,
    not_for_torch_compile,
    record,
    size_of,
    static,
    tree_map,
)
from .._core.data.groups import Codes, grouped
from .._core.data.passes import AT_ONCE
from .._core.data.rows import Rows
from .._core.data.tiles import LEAST_ROWS, map_rows
from .._core.inference.estimates import FittedModel
from .._core.inference.prediction import as_fitted, in_type, sharing
from .._core.solve.derivative import mask_failed_fits
from .._core.solve.solution import LinearModel, Solution

_LEAST_DEALT = 4  # With fewer rows than this in the mean group, sorting them saves no copying.
_LONG_COLUMNS = 32  # From here, it pays to lay out a few columns apart.
Statistic: TypeAlias = Callable[[Backend, Solution, LinearModel], Array]
Results: TypeAlias = tuple[Array, ...]


@record
class RowFormula:
    """A formula with a result for each row of each fit."""

    function: Callable[..., Results] = static()
    """From `(xp, fit, block, *args)` to arrays `(*fits, n)`."""
    needs_matrices: bool = static()
    """Whether it reads more of the fit than the lines and what they can predict."""
    args: tuple[Any, ...] = ()
    predicts_y: bool = static(default=False)
    """Whether its results are values of y, to which any absorbed effects are added back."""


@not_for_torch_compile
def evaluate(formula: Callable[..., T], fitted: FittedModel, *args: Any) -> T:
    """`formula(xp, fitted, *args)`, in the library of the fit and a tile of fits at a time."""
    return backend_of(fitted.solution.coef).execution.run(_tiled(formula, True), fitted, *args)


@not_for_torch_compile
def statistic(formula: Statistic, fitted: FittedModel) -> Array:
    """Likewise `formula(xp, solution, model)`, which reads no matrix."""
    return backend_of(fitted.solution.coef).execution.run(_tiled(formula, False), fitted)


@not_for_torch_compile
def evaluate_whole(formula: Callable[..., T], fitted: FittedModel, *args: Any) -> T:
    """`evaluate`, for a formula whose results do not have the shape of the fits."""
    return backend_of(fitted.solution.coef).execution.run(
        _tiled(formula, True, False), fitted, *args
    )


@functools.cache  # JAX compiles once for each function, so a formula must keep its wrapper.
def _tiled(
    formula: Callable[..., Any], reads_matrices: bool, may_split: bool = True
) -> Callable[..., Any]:
    def of_fits(xp: Backend, fit: FittedModel, *args: Any) -> Any:
        s = mask_failed_fits(xp, fit.solution)
        if not reads_matrices:
            return formula(xp, s, fit.model)
        fit = fit if s is fit.solution else replace(fit, solution=s)
        return formula(xp, fit.unpacked(xp), *args)

    def run(xp: Backend, fit: FittedModel, *args: Any) -> Any:
        shape, most = fit.solution.status.shape, _fits_at_once(xp, fit.solution, reads_matrices)
        if not may_split or size_of(shape) <= most:
            return of_fits(xp, fit, *args)
        # Temporaries as large as the result would cost more in fresh pages than in arithmetic.
        axis = shape.index(max(shape))
        extent = max(math.ceil(shape[axis] * most / math.prod(shape)), min(shape[axis], 2))
        tile = (*shape[:axis], extent, *shape[axis + 1 :])
        kinds = []

        def of_tile(pick: Pick) -> Any:
            found = of_fits(xp, tree_map(pick, fit), *args)
            kinds.append(type(found))
            return tuple(found) if isinstance(found, tuple) else found

        found = xp.execution.map_fits(of_tile, shape, tile)
        return kinds[0](*found) if isinstance(found, tuple) else found

    return run


def _fits_at_once(xp: Backend, s: Solution, reads_matrices: bool) -> float:
    """How many fits a tile may have, given the temporaries that a formula makes for each."""
    most, axes, terms = xp.tuning.solved_elements / 8, s.status.ndim, s.coef.shape[-1] + 1
    if not (axes and reads_matrices):
        return most
    # Each fit has a vector of terms, and its share of its design's matrix.
    return max(4 * most / terms / (1 + terms / sharing(s, (1,) * axes)), 2)


def row_by_row(
    xp: Backend, formula: RowFormula, fit: FittedModel, rows: Rows, owner: Array | None
) -> Results:
    """The formula for each row under one fit: that which `owner` names, or that at its position."""
    tables = tree_map(lambda a: a[..., None, :], rows)
    return tuple(a[..., 0] for a in apply_to_rows(xp, formula, fit, tables, owner))


def sorted_by_group(
    xp: Backend, formula: RowFormula, fit: FittedModel, rows: Rows, codes: Codes
) -> Results:
    """As `row_by_row`, but a group's rows are put together to share the copies of its fit."""
    n = rows.n
    if n <= _LEAST_DEALT * codes.count or not codes.count:
        return row_by_row(xp, formula, fit, rows, codes.values)
    numbers = xp.indices(n, codes.values)[:, None]
    dealt = grouped(xp, Rows(numbers, numbers, None, rows.dtype), codes).tiles
    is_filled, index = (a[..., 0] for a in (dealt.w, dealt.x))
    # Each row fills one place in the tiles, so the sum of its places inverts the permutation.
    row = xp.reshape(xp.where(is_filled, index, n), (-1,))
    position = xp.segment_sum(xp.indices(row.shape[0], row), row, n + 1)[:n]
    flat = xp.reshape(xp.where(is_filled, index, index[:, :1]), (-1,))

    def in_runs(a: Array) -> Array:
        return xp.reshape(xp.take(a, flat, axis=-2), (*a.shape[:-2], *index.shape, a.shape[-1]))

    def in_order(a: Array) -> Array:
        a = xp.reshape(a.mT, (*a.shape[:-3], flat.shape[0], a.shape[-2]))
        return xp.take(a, position, axis=-2)

    owner = xp.take(codes.values, index[:, 0])
    return tuple(map(in_order, apply_to_rows(xp, formula, fit, tree_map(in_runs, rows), owner)))


def apply_to_rows(
    xp: Backend, formula: RowFormula, fit: FittedModel, rows: Rows, owner: Array | None = None
) -> Results:
    """The formula, as `(*batch, targets, n)`. Only a tile of rows is ever cast or zeroed.

    With `owner`, each table along the last batch axis goes with the fit that it names.
    """
    if (s := mask_failed_fits(xp, fit.solution)) is not fit.solution:
        fit = replace(fit, solution=s)
    axes, cost = s.status.ndim, _cost(xp, formula, fit, rows, owner is not None)
    is_long = formula.needs_matrices and nominal(rows.n) >= _LONG_COLUMNS
    blocking = AT_ONCE._replace(by_column=16 * is_long)

    def of_rows(some: Rows, fits: FittedModel) -> Results:
        fits = in_type(xp, fits.unpacked(xp), s.coef.dtype, rows.dtype)
        block, taken = as_fitted(xp, fits.model, some.block(xp, 0, 1, some.n, blocking))
        found = tuple(formula.function(xp, fits, block, *formula.args))
        adds_effects = taken is not None and formula.predicts_y
        return tuple(a + taken for a in found) if adds_effects else found

    def of_tile(xp: Backend, per_row: tuple[Array, ...], fits: FittedModel) -> Results:
        y, w, levels = tree_map(lambda a: a.mT, per_row[1])
        return of_rows(replace(rows, x=per_row[0][..., 0, :, :], y=y, w=w, levels=levels), fits)

    # Even to find that there is one tile would be much of the cost of a small call.
    most = size_of(s.status.shape) * size_of(rows.shape) * rows.n * cost
    if owner is None and most <= xp.tuning.working_elements:
        return of_rows(rows, fit)
    per_row = rows.x[..., None, :, :], tree_map(lambda a: a.mT, (rows.y, rows.w, rows.levels))
    if owner is None:
        return map_rows(xp, of_tile, axes, per_row, fit, cost)

    def groups_last(a: Array) -> Array:
        """A view that tiles cannot cut along the groups, as any table may need any of them."""
        return xp.expand_dims(xp.moveaxis(a, axes - 2, -1), axis=axes - 2)

    def of_owners(xp: Backend, per_row: tuple[Array, ...], per_fit: tuple[Any, Array]) -> Results:
        fits, owner = per_fit
        owner = xp.reshape(owner, (-1,))

        def owned(a: Array) -> Array:
            a = xp.moveaxis(xp.squeeze(a, axis=axes - 2), -1, axes - 2)
            return xp.take(a, owner, axis=axes - 2) if nominal(a.shape[axes - 2]) > 1 else a

        return of_tile(xp, per_row, tree_map(owned, fits))

    owner = xp.reshape(owner, (*[1] * (axes - 2), owner.shape[0], 1))
    return map_rows(xp, of_owners, axes, per_row, (tree_map(groups_last, fit), owner), cost)


def _cost(
    xp: Backend, formula: RowFormula, fit: FittedModel, rows: Rows, copies_fits: bool
) -> float:
    """About how many temporary elements one row of one fit needs."""
    s, k = fit.solution, rows.k + 1
    shared_by = 1 if fit.meat is not None else sharing(s, rows.design_shape)
    has_factor = s.design.factor is not None
    # Under tracing the test of estimability is a rare branch, which is not worth smaller tiles.
    is_tested = has_factor and not xp.is_traced(s.design.aliased)
    of_design, of_fit = (8, 16) if formula.needs_matrices else (6, 4) if is_tested else (2, 3)
    of_rows = of_fit + of_design * k / shared_by
    of_fits = 4 * k * k * has_factor / shared_by + 4 * k * copies_fits
    return of_rows + of_fits / min(max(rows.n, 1), LEAST_ROWS)
