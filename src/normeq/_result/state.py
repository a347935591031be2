"""What a `Fit` holds, and how formulas of the core are run on it."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .._backend import Array, Backend, Shape, T, backend_of, record, static, tree_map
from .._core.arithmetic.rounding import by_column
from .._core.data.groups import Codes, grouped
from .._core.data.problems import broadcast
from .._core.data.rows import Rows
from .._core.inference.estimates import FittedModel
from .._core.inference.prediction import Score, lines_alone, score
from .._core.solve.derivative import mask_failed_fits
from .._input.arrays import rounding_of
from .._input.codes import read_groups
from .._input.limits import check_result, float_bytes
from .._input.shapes import Expected, read_data, read_new_rows
from .pairing import RowFormula, by_every_fit, by_group, by_window
from .selection import with_one_target_axis


@record
class Layout:
    """How the fits lie against the data."""

    target_axes: int = static()
    kind: str = static()  # "plain"; or what the last batch axis is: "groups" or "rolling".
    missing: str = static()
    columns: tuple[str, ...] | None = static()
    target_names: tuple[str, ...] | None = static(default=None)  # Of a frame y, in its order.
    has_weights: bool = static(default=False)  # Other than a mask.


class State:
    """The base of `Fit`."""

    _fitted: FittedModel
    _layout: Layout

    @property
    def shape(self) -> Shape:
        """`S`: the batch axes, then the target axes."""
        return tuple(self._fitted.solution.status.shape)

    @property
    def _xp(self) -> Backend:
        return backend_of(self._fitted.solution.coef)

    @property
    def _batch_and_targets(self) -> tuple[Shape, Shape]:
        """The axes of `shape` before and after the rows of y. Groups or windows are in neither."""
        shape, layout = self.shape, self._layout
        split = len(shape) - layout.target_axes
        return shape[: split - (layout.kind != "plain")], shape[split:]

    def _run(self, formula: Callable[..., T], *args: Any) -> T:
        """`formula(xp, fitted, *args)`."""
        return self._xp.execution.run(_with_failed_fits_masked(formula), self._fitted, *args)

    def _at_rows(
        self, formula: RowFormula, data: tuple[Any, ...], groups: Any, *args: Any
    ) -> tuple[Array, ...]:
        """The formula's results for the rows of `(X,)` or of `(X, y, weights, missing)`."""
        xp, fitted, rows, codes = self._read(data, groups, formula.needs_matrices)
        batch, targets = self._batch_and_targets
        batch = broadcast(rows.shape[:-1], batch) if batch else rows.shape[:-1]
        check_result(math.prod((*batch, rows.n, *targets)) * float_bytes(xp, rows.dtype))
        return xp.execution.run(_paired(formula), fitted, self._layout, rows, codes, *args)

    def _score(self, X: Any, y: Any, weights: Any, groups: Any) -> Score:
        data = (X, y, weights, self._layout.missing)
        xp, fitted, rows, codes = self._read(data, groups, needs_matrices=False)
        return xp.execution.run(_scored, fitted, self._layout, rows, codes)

    def _read(
        self, data: tuple[Any, ...], groups: Any, needs_matrices: bool
    ) -> tuple[Backend, FittedModel, Rows, Codes | None]:
        """The rows, checked against the fit, and as much of the fit as is needed for them."""
        layout, fitted = self._layout, self._fitted
        if (groups is None) == (layout.kind == "groups"):
            raise TypeError(
                "This fit has groups: pass groups=, with each row's code, or select() one fit."
                if groups is None
                else "groups= is only for the result of fit_groups."
            )
        (batch, targets), coef = self._batch_and_targets, fitted.solution.coef
        names = layout.columns, layout.target_names
        expected = Expected(coef, batch, coef.shape[-1], targets, *names)
        X = data[0]
        if data[1:]:
            _, y, weights, missing = data
            read = read_data(X, y, weights, missing, expected)
            xp, rows, rounding = read.xp, read.rows, read.x_rounding
        else:
            xp, rows, rounding = read_new_rows(X, expected)
        if layout.kind == "rolling" and rows.n != self.shape[len(batch)]:
            raise ValueError(
                f"X has {rows.n} rows, but a rolling fit pairs one with each of its "
                f"{self.shape[len(batch)]} windows. For other rows, select() one window's fit."
            )
        own = self._xp
        fitted = fitted if needs_matrices else _lines(own, fitted)
        if fitted.solution.design.factor is not None:
            # A relation among columns holds only as closely as the coarser of the two was stored.
            stored = by_column(max, fitted.model.x_rounding, rounding_of(own, coef.dtype))
            model = replace(fitted.model, x_rounding=by_column(max, stored, rounding))
            fitted = replace(fitted, model=model)
        if xp.namespace is not own.namespace:
            fitted = tree_map(lambda a: xp.asarray(a.copy(), device=xp.device(rows.x)), fitted)
        codes = (
            None
            if groups is None
            else Codes(*read_groups(xp, groups, X, rows, self.shape[len(batch)]))
        )
        return xp, fitted, rows, codes


@functools.cache
def _with_failed_fits_masked(formula: Callable[..., T]) -> Callable[..., T]:
    def run(xp: Backend, fitted: FittedModel, *args: Any) -> T:
        s = mask_failed_fits(xp, fitted.solution)
        return formula(xp, fitted if s is fitted.solution else replace(fitted, solution=s), *args)

    return run


@functools.cache
def _paired(formula: RowFormula) -> Callable[..., tuple[Array, ...]]:
    """The formula as a function of a fit and its rows, with results `(*batch, n, *targets)`."""

    def run(
        xp: Backend,
        fitted: FittedModel,
        layout: Layout,
        rows: Rows,
        codes: Codes | None,
        *args: Any,
    ) -> tuple[Array, ...]:
        fitted, targets = _aligned(xp, fitted, layout, rows)
        if codes is not None:
            found = by_group(xp, formula, fitted, rows, codes, *args)
        else:
            pairing = by_window if layout.kind == "rolling" else by_every_fit
            found = pairing(xp, formula, fitted, rows, *args)
        return tuple(xp.reshape(a, (*a.shape[:-1], *targets)) for a in found)

    return run


def _scored(
    xp: Backend, fitted: FittedModel, layout: Layout, rows: Rows, codes: Codes | None
) -> Score:
    fitted, targets = _aligned(xp, fitted, layout, rows)
    table = rows.with_a_row(xp)
    if codes is not None and not rows.n:  # The row that stands in for none needs a group.
        zero = xp.zeros((1,), dtype=codes.values.dtype, device=xp.device(codes.values))
        codes = replace(codes, values=zero)
    source = table if codes is None else grouped(xp, table, codes)
    found = score(xp, mask_failed_fits(xp, fitted.solution), fitted.model, source)
    return Score(*(xp.reshape(a, (*a.shape[:-1], *targets)) for a in found))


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


def _lines(xp: Backend, fitted: FittedModel) -> FittedModel:
    """The fitted lines. Those of minimum norm have a slope for every column."""
    s, model = fitted.solution, fitted.model
    may_be_aliased = not model.minimum_norm and _may_be_any(xp, s.design.aliased)
    return FittedModel(lines_alone(s, may_be_aliased=may_be_aliased), None, model)


def _may_be_any(xp: Backend, flags: Array) -> bool:
    """`Backend.may_be_any` for the arrays of a fit, which a traced function may have closed over.

    JAX would trace any arithmetic on those, so they are read on the host. That is quicker, too.
    """
    if not xp.is_traced(flags) and getattr(flags, "is_fully_addressable", False):
        return bool(np.asarray(flags).any())
    return xp.may_be_any(flags)
