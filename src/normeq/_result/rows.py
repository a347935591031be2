"""New rows, checked against a fit and paired with every fit, or with their group's or window's.

`data` is `(X,)` or `(X, y, weights, missing)`. Once they are paired, the fits have shape
`(*batch, targets)` or `(*batch, groups or windows, targets)`, and a result `(*batch, n, targets)`.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

from .._backend import Array, Backend, Shape, backend_of, not_for_torch_compile, size_of, tree_map
from .._core.arithmetic.rounding import by_column
from .._core.data.groups import Codes, grouped
from .._core.data.problems import Block, broadcast
from .._core.data.rows import Rows
from .._core.data.schedule import only_if
from .._core.inference import prediction
from .._core.inference.estimates import FittedModel
from .._core.inference.influence import influence
from .._core.inference.prediction import Score, lines_alone, score, where_known
from .._core.solve.derivative import mask_failed_fits
from .._input.arrays import rounding_of
from .._input.codes import read_groups, with_levels
from .._input.covariance import whole_number
from .._input.effects import sets_of
from .._input.limits import check_result, float_bytes
from .._input.shapes import Expected, read_data, read_new_rows
from .layout import Layout, with_one_target_axis
from .schedule import Results, RowFormula, apply_to_rows, row_by_row, sorted_by_group


def _predict(xp: Backend, fit: FittedModel, block: Block) -> Results:
    lines = prediction.predict(xp, fit.solution, block.x)
    return (where_known(xp, fit.solution, fit.model, block, lines),)


def _residuals(xp: Backend, fit: FittedModel, block: Block) -> Results:
    errors = prediction.residuals(xp, fit.solution, block.x, block.y)
    return (where_known(xp, fit.solution, fit.model, block, errors),)


def _can_predict(xp: Backend, fit: FittedModel, block: Block) -> Results:
    return (prediction.can_predict(xp, fit.solution, fit.model, block.x),)


PREDICT = RowFormula(_predict, needs_matrices=False, predicts_y=True)
RESIDUALS = RowFormula(_residuals, needs_matrices=False)
CAN_PREDICT = RowFormula(_can_predict, needs_matrices=False)
INFLUENCE = RowFormula(influence, needs_matrices=True)


class Pairing(NamedTuple):
    """The arguments that pair each new row with its group, its levels or an earlier window."""

    groups: Any = None
    absorb: Any = None
    lag: Any = 0


@not_for_torch_compile
def at_rows(
    formula: RowFormula,
    fitted: FittedModel,
    layout: Layout,
    data: tuple[Any, ...],
    pairing: Pairing,
) -> Results:
    """The formula's results for each row, as `(*batch, n, *targets)`."""
    batch, targets = _batch_and_targets(fitted, layout)
    xp, fitted, rows, codes = _read(fitted, layout, data, pairing, formula.needs_matrices)
    batch = broadcast(rows.shape[:-1], batch) if batch else rows.shape[:-1]
    check_result(size_of((*batch, rows.n, *targets)) * float_bytes(xp, rows.dtype))
    return xp.execution.run(_paired, formula, fitted, layout, rows, codes)


@not_for_torch_compile
def prediction_errors(
    fitted: FittedModel, layout: Layout, data: tuple[Any, ...], pairing: Pairing
) -> Score:
    """Each fit's errors of prediction on its rows."""
    xp, fitted, rows, codes = _read(fitted, layout, data, pairing, needs_matrices=False)
    return xp.execution.run(_scored, fitted, layout, rows, codes)


def _batch_and_targets(fitted: FittedModel, layout: Layout) -> tuple[Shape, Shape]:
    """The axes of the fits before and after the rows of y. Groups or windows are in neither."""
    shape = tuple(fitted.solution.status.shape)
    split = len(shape) - layout.target_axes
    return shape[: split - (layout.kind != "plain")], shape[split:]


def _read(
    fitted: FittedModel,
    layout: Layout,
    data: tuple[Any, ...],
    pairing: Pairing,
    needs_matrices: bool,
) -> tuple[Backend, FittedModel, Rows, Codes | None]:
    """The rows, checked against the fit, and as much of the fit as is needed for them."""
    if fitted.solution.design.other_terms is not None:
        raise TypeError(
            "A scan keeps only each column's own slope, so it cannot predict. Use normeq.fit on "
            "the controls and the columns that you need."
        )
    groups, sets, absorbed = pairing.groups, sets_of(pairing.absorb), fitted.model.absorbed
    if len(sets) != (count := 0 if absorbed is None else len(absorbed.counts)):
        raise TypeError(
            f"This fit absorbed {count} set{'s' * (count != 1)} of effects, and absorb= has "
            f"{len(sets)}. Pass each row's levels as Effects, in the order that was fitted."
        )
    if (lag := whole_number("lag", pairing.lag, 0)) and layout.kind != "rolling":
        raise TypeError("lag= is only for the result of fit_rolling.")
    if lag and not layout.can_lag:
        raise TypeError(
            "These windows are in the order of a frame's rows, and only its model knows their "
            "groups and times. Pass lag= to the model, as in model.predict(data, lag=1)."
        )
    if (groups is None) == (layout.kind == "groups"):
        raise TypeError(
            "This fit has groups: pass groups=, with each row's code, or select() one fit."
            if groups is None
            else "groups= is only for the result of fit_groups."
        )
    (batch, targets), coef = _batch_and_targets(fitted, layout), fitted.solution.coef
    names = layout.columns, layout.target_names
    expected = Expected(coef, batch, coef.shape[-1], targets, *names, fitted.model.columns)
    X, *others = data
    if others:
        y, weights, missing = others
        read = read_data(X, y, weights, missing, expected)
        xp, rows, rounding = read.xp, read.rows, read.x_rounding
    else:
        xp, rows, rounding = read_new_rows(X, expected)
    if layout.kind == "rolling" and rows.n != coef.shape[len(batch)]:
        raise ValueError(
            f"X has {rows.n} rows, but a rolling fit pairs one with each of its "
            f"{coef.shape[len(batch)]} windows. For other rows, select() one window's fit."
        )
    own = backend_of(coef)
    if not needs_matrices:  # A fit of minimum norm has a slope for every column.
        s, model = fitted.solution, fitted.model
        may_be_aliased = not model.has_every_slope and own.may_be_any(
            model.dependent(s.design.aliased)
        )
        fitted = FittedModel(lines_alone(s, may_be_aliased=may_be_aliased), None, model)
    if fitted.solution.design.factor is not None:
        # A relation among columns holds only as closely as the coarser of the two was stored.
        stored = by_column(max, fitted.model.x_rounding, rounding_of(own, coef.dtype))
        model = replace(fitted.model, x_rounding=by_column(max, stored, rounding))
        fitted = replace(fitted, model=model)
    if xp.namespace is not own.namespace:
        fitted = tree_map(lambda a: xp.asarray(a.copy(), device=xp.device(rows.x)), fitted)
    if absorbed is not None:
        rows = with_levels(xp, rows, sets, X, absorbed.counts)
    if lag:
        return xp, fitted, rows, _earlier_windows(xp, layout.periods, rows, lag)
    if groups is None:
        return xp, fitted, rows, None
    return xp, fitted, rows, Codes(*read_groups(xp, groups, X, rows, coef.shape[len(batch)]))


def _earlier_windows(xp: Backend, periods: Array | None, rows: Rows, lag: int) -> Codes:
    """For each row, the last window that ends this many rows or times before its own, or -1."""
    lag = min(lag, rows.n)
    if periods is None:
        return Codes(xp.indices(rows.n, rows.x) - lag, rows.n)
    periods = xp.reshape(xp.asarray(periods, device=xp.device(rows.x)), (-1, rows.n))[0, :]
    return Codes(xp.searchsorted(periods, periods - lag, side="right") - 1, rows.n)


def _paired(
    xp: Backend,
    formula: RowFormula,
    fitted: FittedModel,
    layout: Layout,
    rows: Rows,
    codes: Codes | None,
) -> Results:
    """The formula for each row under the fit of its group, that of its window, or every fit."""
    fitted, targets = _aligned(xp, fitted, layout, rows)
    rows = _with_own_gaps(xp, fitted, layout, rows, codes)
    if codes is not None:
        found = _by_group(xp, formula, fitted, rows, codes)
    elif layout.kind == "rolling":
        found = row_by_row(xp, formula, fitted, rows, None)
    else:
        found = tuple(a.mT for a in apply_to_rows(xp, formula, fitted, rows))
    return tuple(xp.reshape(a, (*a.shape[:-1], *targets)) for a in found)


def _by_group(
    xp: Backend, formula: RowFormula, fit: FittedModel, rows: Rows, codes: Codes
) -> Results:
    """The formula for each row under the fit of its group. A row in no group gives NaN."""
    has_group = (codes.values >= 0) & (codes.values < codes.count)
    codes = replace(codes, values=xp.where(has_group, codes.values, 0))
    is_known, design = has_group[:, None], fit.solution.design
    if formula.needs_matrices:
        found = sorted_by_group(xp, formula, fit, rows, codes)
    else:
        without_factor = replace(design, factor=None, offset=None, spread=None)
        lines = replace(fit, solution=replace(fit.solution, design=without_factor))
        found = row_by_row(xp, formula, lines, rows, codes.values)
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
        return sorted_by_group(xp, CAN_PREDICT, *xp.constant((fit, rows)), codes)[0]

    everywhere = xp.ones(shape, dtype=xp.bool, device=xp.device(aliased))
    return only_if(xp, aliased, tested, everywhere)


def _scored(
    xp: Backend, fitted: FittedModel, layout: Layout, rows: Rows, codes: Codes | None
) -> Score:
    fitted, targets = _aligned(xp, fitted, layout, rows)
    table = _with_own_gaps(xp, fitted, layout, rows, codes).nonempty(xp)
    if codes is not None and not rows.n:  # The row that stands in for none needs a group.
        zero = xp.zeros((1,), dtype=codes.values.dtype, device=xp.device(codes.values))
        codes = replace(codes, values=zero)
    source = table if codes is None else grouped(xp, table, codes)
    found = score(xp, mask_failed_fits(xp, fitted.solution), fitted.model, source)
    return Score(*(xp.reshape(a, (*a.shape[:-1], *targets)) for a in found))


def _with_own_gaps(
    xp: Backend, fitted: FittedModel, layout: Layout, rows: Rows, codes: Codes | None
) -> Rows:
    """The rows, of which NaN in a column that is off makes none absent."""
    columns = fitted.model.columns
    if columns is None or layout.kind == "plain" or not rows.may_have_gaps_in_x(xp):
        return rows if columns is None else rows.with_gaps_in(xp, columns)
    if codes is not None and columns.shape[-3] > 1:  # Each row has the mask of its group.
        columns = xp.take(columns, xp.clip(codes.values, 0, codes.count - 1), axis=-3)
    alone = tree_map(lambda a: a[..., None, :], rows).with_gaps_in(xp, columns)
    return tree_map(lambda a: a[..., 0, :], alone)


def _aligned(
    xp: Backend, fitted: FittedModel, layout: Layout, rows: Rows
) -> tuple[FittedModel, Shape]:
    """The fit with the batch axes of the rows and one axis of targets; and the targets' shape."""
    shape = tuple(fitted.solution.status.shape)
    axis = len(shape) - layout.target_axes
    if layout.target_axes != 1:
        fitted = with_one_target_axis(xp, fitted, axis, shape[axis:])
    if lacking := rows.x.ndim - 2 + (layout.kind != "plain") - axis:
        fitted = tree_map(lambda a: a[(*[None] * lacking, ...)], fitted)
    return fitted, shape[axis:]
