"""Rows paired with their fits: every fit, or the one of the row's group or window.

The fits have shape `(*batch, targets)`, or `(*batch, groups or windows, targets)`. Each result has
shape `(*batch, n, targets)`.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from .._backend import Array, Backend, tree_map
from .._core.data.groups import Codes, grouped
from .._core.data.problems import Block, broadcast
from .._core.data.rows import Rows
from .._core.data.schedule import only_if
from .._core.data.tiles import LEAST_ROWS, map_rows
from .._core.inference.estimates import FittedModel
from .._core.inference.prediction import can_predict, in_type, sharing
from .._core.solve.derivative import mask_failed_fits

_LEAST_DEALT = 4  # With fewer rows than this in the mean group, sorting them saves no copying.
Results: TypeAlias = tuple[Array, ...]


class RowFormula(NamedTuple):
    """A formula for the rows of a block, with what it takes to run it."""

    function: Callable[..., Results]
    """From `(xp, fit, block, *args)` to arrays `(*fits, n)`."""
    needs_matrices: bool
    """Whether it reads more of the fit than the lines and what they can predict."""


def by_every_fit(
    xp: Backend, formula: RowFormula, fit: FittedModel, rows: Rows, *args: Any
) -> Results:
    """The formula for all the rows under all the fits."""
    return tuple(a.mT for a in _in_tiles(xp, formula, fit, rows, None, args))


def by_window(
    xp: Backend, formula: RowFormula, fit: FittedModel, rows: Rows, *args: Any
) -> Results:
    """The formula for each row under the fit of its own window."""
    return tuple(a[..., 0] for a in _in_tiles(xp, formula, fit, _one_each(rows), None, args))


def by_group(
    xp: Backend, formula: RowFormula, fit: FittedModel, rows: Rows, codes: Codes, *args: Any
) -> Results:
    """The formula for each row under the fit of its group. A row in no group gives NaN."""
    has_group = (codes.values >= 0) & (codes.values < codes.count)
    codes = replace(codes, values=xp.where(has_group, codes.values, 0))
    is_known, design = has_group[:, None], fit.solution.design
    if formula.needs_matrices:
        found = _sorted_by_group(xp, formula, fit, rows, codes, args)
    else:
        found = _row_by_row(xp, formula, _without_factor(fit), rows, codes, args)
        if design.factor is not None:
            is_known = is_known & _can_predict_by_group(xp, fit, rows, codes)
    if not xp.may_be_any(~is_known):
        return found
    return tuple(xp.where(is_known, a, math.nan) for a in found)


def _can_predict_by_group(xp: Backend, fit: FittedModel, rows: Rows, codes: Codes) -> Array:
    """A pass of its own, so that under tracing the rows are sorted only if a column is aliased."""
    aliased, rows = fit.solution.design.aliased, Rows(rows.x, rows.y[..., :1], None, rows.dtype)
    shape = broadcast((*aliased.shape[:-3], 1, aliased.shape[-2]), (*rows.x.shape[:-1], 1))

    def tested() -> Array:
        formula = RowFormula(_can_predict, needs_matrices=False)
        return _sorted_by_group(xp, formula, *xp.constant((fit, rows)), codes, ())[0]

    everywhere = xp.ones(shape, dtype=xp.bool, device=xp.device(aliased))
    return only_if(xp, aliased, tested, everywhere)


def _can_predict(xp: Backend, fit: FittedModel, block: Block) -> Results:
    return (can_predict(xp, fit.solution, fit.model, block.x),)


def _without_factor(fit: FittedModel) -> FittedModel:
    design = replace(fit.solution.design, factor=None, offset=None, spread=None)
    return replace(fit, solution=replace(fit.solution, design=design))


def _row_by_row(
    xp: Backend,
    formula: RowFormula,
    fit: FittedModel,
    rows: Rows,
    codes: Codes,
    args: tuple[Any, ...],
) -> Results:
    """Each row takes a copy of its group's fit."""
    found = _in_tiles(xp, formula, fit, _one_each(rows), codes.values, args)
    return tuple(a[..., 0] for a in found)


def _sorted_by_group(
    xp: Backend,
    formula: RowFormula,
    fit: FittedModel,
    rows: Rows,
    codes: Codes,
    args: tuple[Any, ...],
) -> Results:
    """The rows of a group are put together, and share copies of its fit."""
    n = rows.n
    if n <= _LEAST_DEALT * codes.count or not codes.count:
        return _row_by_row(xp, formula, fit, rows, codes, args)
    numbers = xp.indices(n, codes.values)[:, None]
    dealt = grouped(xp, Rows(numbers, numbers, None, rows.dtype), codes).tiles
    is_filled, index = (a[..., 0] for a in (dealt.w, dealt.x))  # type: ignore[index]
    position = xp.argsort(xp.reshape(xp.where(is_filled, index, n), (-1,)))[:n]
    flat = xp.reshape(xp.where(is_filled, index, index[:, :1]), (-1,))

    def in_runs(a: Array) -> Array:
        return xp.reshape(xp.take(a, flat, axis=-2), (*a.shape[:-2], *index.shape, a.shape[-1]))

    def in_order(a: Array) -> Array:
        a = xp.reshape(a.mT, (*a.shape[:-3], flat.shape[0], a.shape[-2]))
        return xp.take(a, position, axis=-2)

    owner = xp.take(codes.values, index[:, 0])
    return tuple(map(in_order, _in_tiles(xp, formula, fit, tree_map(in_runs, rows), owner, args)))


def _one_each(rows: Rows) -> Rows:
    """The rows as a batch of tables with one row each."""
    return tree_map(lambda a: a[..., None, :], rows)


def _in_tiles(
    xp: Backend,
    formula: RowFormula,
    fit: FittedModel,
    rows: Rows,
    owner: Array | None,
    args: tuple[Any, ...],
) -> Results:
    """The formula, as `(*batch, targets, n)`. Only a tile of rows is ever cast or zeroed.

    With `owner`, each table along the last batch axis goes with the fit that it names.
    """
    if (s := mask_failed_fits(xp, fit.solution)) is not fit.solution:
        fit = replace(fit, solution=s)
    axes, cost = s.status.ndim, _cost(xp, formula, fit, rows, owner is not None)

    def of_rows(some: Rows, fits: FittedModel) -> Results:
        block = some.block(xp, 0, 1, some.n)
        return formula.function(xp, in_type(xp, fits, s.coef.dtype, rows.dtype), block, *args)

    def of_tile(xp: Backend, per_row: tuple[Array, ...], fits: FittedModel) -> Results:
        x, y, w = per_row
        return of_rows(replace(rows, x=x[..., 0, :, :], y=y.mT, w=w if w is None else w.mT), fits)

    # Even to find that there is one tile would be much of the cost of a small call.
    most = math.prod(s.status.shape) * math.prod(rows.shape) * rows.n * cost
    if owner is None and most <= xp.tuning.working_elements:
        return of_rows(rows, fit)
    per_row = rows.x[..., None, :, :], rows.y.mT, None if rows.w is None else rows.w.mT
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
            return xp.take(a, owner, axis=axes - 2) if a.shape[axes - 2] > 1 else a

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
