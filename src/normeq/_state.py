"""What a `Fit` holds, and how formulas of the core are run on it."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ._backend import Array, Backend, Shape, T, backend_of, record, static, tree_map
from ._codes import read_groups
from ._core import statistics
from ._core.derivative import harmless
from ._core.groups import Codes, grouped
from ._core.inference import Fitted
from ._core.prediction import Score, score
from ._core.rows import Rows
from ._inputs import Expected, read_data, read_new_rows
from ._selection import with_one_target_axis, with_target_axes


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

    _fitted: Fitted
    _layout: Layout

    @property
    def shape(self) -> Shape:
        """`S`: the batch axes, then the target axes."""
        return tuple(self._fitted.solution.status.shape)

    @property
    def _xp(self) -> Backend:
        return backend_of(self._fitted.solution.coef)

    def _run(self, formula: Callable[..., T], *args: Any) -> T:
        """`formula(xp, fitted, *args)`."""
        return self._xp.run(_on_harmless(formula), self._fitted, *args)

    def _at_rows(
        self,
        formula: Callable[..., T],
        data: tuple[Any, ...],
        groups: Any,
        *args: Any,
        lines: bool = False,
    ) -> T:
        """`formula(xp, fitted, block, *args)`, for `(X,)` or for `(X, y, weights, missing)`.

        `lines` says that the formula needs no more than the fitted lines.
        """
        xp, fitted, rows, codes = self._read(data, groups)
        fitted = _lines(fitted) if lines else fitted
        return xp.run(_row_by_row(formula), fitted, self._layout, rows, codes, *args)

    def _score(self, X: Any, y: Any, weights: Any, groups: Any) -> Score:
        xp, fitted, rows, codes = self._read((X, y, weights, self._layout.missing), groups)
        return xp.run(_scored, fitted, self._layout, rows, codes)

    def _read(self, data: tuple[Any, ...], groups: Any) -> tuple[Backend, Fitted, Rows, Any]:
        layout, fitted = self._layout, self._fitted
        if (groups is None) == (layout.kind == "groups"):
            raise TypeError(
                "This fit has groups: pass groups=, with each row's code, or select() one fit."
                if groups is None
                else "groups= is only for the result of fit_groups."
            )
        split, coef = len(self.shape) - layout.target_axes, fitted.solution.coef
        batch = self.shape[: split - (layout.kind != "plain")]
        expected = Expected(coef, batch, coef.shape[-1], self.shape[split:], layout.columns)
        X = data[0]
        if data[1:]:
            _, y, weights, missing = data
            xp, rows, *_ = read_data(X, y, weights, missing, expected)
        else:
            xp, rows = read_new_rows(X, expected)
        if layout.kind == "rolling" and rows.n != self.shape[split - 1]:
            raise ValueError(
                f"X has {rows.n} rows, but a rolling fit pairs one with each of its "
                f"{self.shape[split - 1]} windows. For other rows, select() one window's fit."
            )
        if xp.namespace is not self._xp.namespace:
            fitted = tree_map(lambda a: xp.asarray(a.copy(), device=xp.device(rows.x)), fitted)
        codes = (
            None
            if groups is None
            else Codes(*read_groups(xp, groups, X, rows, self.shape[split - 1]))
        )
        return xp, fitted, rows, codes


@functools.cache
def _on_harmless(formula: Callable[..., T]) -> Callable[..., T]:
    def run(xp: Backend, fitted: Fitted, *args: Any) -> T:
        s = harmless(xp, fitted.solution)
        return formula(xp, fitted if s is fitted.solution else replace(fitted, solution=s), *args)

    return run


@functools.cache
def _row_by_row(formula: Callable[..., Any]) -> Callable[..., Any]:
    """The formula, with the rows of its results before the targets."""

    def run(xp: Backend, fitted: Fitted, layout: Layout, rows: Rows, codes: Any, *args: Any) -> Any:
        fitted, axes = _ready(xp, fitted, rows), layout.target_axes
        shape, axis = fitted.solution.status.shape, rows.x.ndim - 2
        block = with_target_axes(xp, rows.block(xp, 0, 1, rows.n), axis, shape[len(shape) - axes :])
        if layout.kind == "plain":
            found = formula(xp, fitted, block, *args)
            return _each(lambda a: xp.moveaxis(a, -1, -1 - axes), found)

        def one_row_each(a: Array) -> Array:
            return xp.expand_dims(xp.moveaxis(a, axis + axes, axis), axis=axis + axes + 1)

        is_known = None
        if codes is not None:
            is_known = (codes.values >= 0) & (codes.values < codes.count)
            index, group_axis = xp.where(is_known, codes.values, 0), len(shape) - axes - 1
            fitted = tree_map(lambda a: xp.take(a, index, axis=group_axis), fitted)
        found = _each(
            lambda a: a[..., 0], formula(xp, fitted, tree_map(one_row_each, block), *args)
        )
        if is_known is None:
            return found
        return _each(lambda a: xp.where(is_known[(..., *[None] * axes)], a, math.nan), found)

    return run


def _scored(xp: Backend, fitted: Fitted, layout: Layout, rows: Rows, codes: Codes | None) -> Score:
    s = _lines(_ready(xp, fitted, rows)).solution
    axis = s.status.ndim - layout.target_axes
    targets, source = s.status.shape[axis:], rows.with_a_row(xp)
    s = with_one_target_axis(xp, s, axis, targets)
    found = score(xp, s, source if codes is None else grouped(xp, source, codes))
    return Score(*(xp.reshape(a, (*a.shape[:-1], *targets)) for a in found))


def _ready(xp: Backend, fitted: Fitted, rows: Rows) -> Fitted:
    """The fit in the type of the rows, with the columns that have no slope marked as aliased."""
    s, own = harmless(xp, fitted.solution), fitted.solution.coef.dtype
    s = replace(s, design=replace(s.design, aliased=statistics.left_out(xp, s, fitted.model)))
    fitted = replace(fitted, solution=s)
    return tree_map(lambda a: xp.astype(a, rows.dtype, copy=False) if a.dtype == own else a, fitted)


def _lines(fitted: Fitted) -> Fitted:
    """The fit without its matrices, which are dear to copy for each row."""
    s = fitted.solution
    return Fitted(replace(s, design=replace(s.design, factor=None)), None, fitted.model)


def _each(function: Callable[[Array], Array], found: Any) -> Any:
    return found._make(map(function, found)) if hasattr(found, "_make") else function(found)
