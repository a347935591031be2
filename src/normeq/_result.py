"""`Fit`: the result of fitting."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ._arrays import float_type
from ._backend import (
    Array,
    Backend,
    DType,
    Shape,
    T,
    backend_of,
    record,
    register_records,
    static,
    tree_map,
)
from ._core import prediction, statistics
from ._core.derivative import harmless
from ._core.prediction import Score
from ._core.rows import Rows
from ._core.source import Block
from ._core.solve import Model, Solution
from ._inputs import Fitted, read_data, read_new_rows
from ._outcome import raise_for, status_counts
from ._selection import select, with_target_axes


@record
class Fit:
    """One fitted regression, or an array of them with shape `S = (*batch, *targets)`.

    It is immutable, holds no rows of the data, pickles, and passes through JAX's transforms.
    """

    _solution: Solution
    _model: Model = static()
    _target_axes: int = static()
    _missing: str = static()

    def __post_init__(self) -> None:
        register_records()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(vars(self).values())

    def __repr__(self) -> str:
        status = self._solution.status
        if not hasattr(status, "shape"):  # JAX fills pytrees with placeholders.
            return "Fit(...)"
        text = f"Fit(shape={self.shape}, columns={self._solution.coef.shape[-1]}"
        if hasattr(status, "__dlpack__") and not self._xp.is_traced(status):
            counts = status_counts(self._xp, status).items()
            names = (
                f"{count:,} {kind.name}" if self.shape else kind.name for kind, count in counts
            )
            text += f", status={', '.join(names) or None}"
        return text + ")"

    @property
    def shape(self) -> Shape:
        """`S`: the batch axes, then the target axes."""
        return tuple(self._solution.status.shape)

    @property
    def coef(self) -> Array:
        """The slopes, `(*S, k)`. An aliased column's is NaN."""
        return self._statistic(statistics.coef)

    @property
    def aliased(self) -> Array:
        """Which columns the earlier ones explain, `(*S, k)`."""
        return self._statistic(statistics.aliased)

    @property
    def intercept(self) -> Array:
        """The intercept, or 0 without one."""
        return self._statistic(statistics.intercept)

    @property
    def status(self) -> Array:
        """The outcome of each fit, as integers that equal members of `Status`."""
        return self._statistic(statistics.status)

    @property
    def n_obs(self) -> Array:
        """The number of rows that count."""
        return self._statistic(statistics.n_obs)

    @property
    def rank(self) -> Array:
        """The number of terms fitted, the intercept included; 0 for a failed fit."""
        return self._statistic(statistics.rank)

    @property
    def df_resid(self) -> Array:
        """The residual degrees of freedom, `n_obs - rank`."""
        return self._statistic(statistics.df_resid)

    @property
    def rss(self) -> Array:
        """The weighted residual sum of squares."""
        return self._statistic(statistics.rss)

    @property
    def sigma(self) -> Array:
        """The residual standard deviation of a row of weight 1; NaN where `df_resid` is 0."""
        return self._statistic(statistics.sigma)

    @property
    def r2(self) -> Array:
        """R². It is uncentred without an intercept, and NaN where y is constant."""
        return self._statistic(statistics.r2)

    @property
    def r2_adj(self) -> Array:
        """R² corrected for the number of terms."""
        return self._statistic(statistics.r2_adj)

    def predict(self, X: Any) -> Array:
        """The fitted values at new rows. Aliased columns are left out.

        Args:
            X: `(*batch, q, k)`; or `(q, k)` for the whole batch; or `(q,)` if k is 1.

        Returns:
            `(*batch, q, *targets)`.
        """
        xp, x = read_new_rows(X, self._fitted)
        return xp.run(_predict, self._on(xp, x), x)

    def residuals(self, X: Any, y: Any) -> Array:
        """`y - predict(X)`, without the rounding that an offset in y would bring.

        Args:
            X: As for `predict`.
            y: `(*batch, q, *targets)`, or `(q,)` for the whole batch.

        Returns:
            `(*batch, q, *targets)`. A masked row's is NaN.
        """
        xp, rows, *_ = read_data(X, y, None, "propagate", self._fitted)
        return xp.run(_residuals, self._on(xp, rows.x), rows)

    def score(self, X: Any, y: Any, weights: Any = None) -> Score:
        """The MAE, MSE and R² of predictions on these rows, each of shape `S`.

        The arguments are as for `residuals`. Rows with NaN are treated as the fit's `missing` says.
        """
        xp, rows, *_ = read_data(X, y, weights, self._missing, self._fitted)
        return xp.run(_score, self._on(xp, rows.x), rows)

    def select(self, index: Any) -> "Fit":
        """The fits at an index of `S`, by NumPy's rules: `fit.select(fit.r2 > 0.5)`."""
        solution, axes = select(self._xp, self._solution, self.shape, self._target_axes, index)
        return replace(self, _solution=solution, _target_axes=axes)

    def check(self) -> "Fit":
        """This fit, if every status is `OK`.

        Raises:
            FitError: Otherwise. It names the first bad fits.
        """
        raise_for(self._xp, self._solution.status)
        return self

    @property
    def _xp(self) -> Backend:
        return backend_of(self._solution.coef)

    @property
    def _batch(self) -> Shape:
        return self.shape[: len(self.shape) - self._target_axes]

    @property
    def _targets(self) -> Shape:
        return self.shape[len(self._batch) :]

    def _statistic(self, formula: Callable[[Backend, Solution, Model], Array]) -> Array:
        return self._xp.run(_of_harmless(formula), self._solution, self._model)

    @property
    def _fitted(self) -> Fitted:
        coef = self._solution.coef
        return Fitted(coef, self._batch, coef.shape[-1], self._targets)

    def _on(self, xp: Backend, like: Array) -> "Fit":
        """This fit in the library of the new rows."""
        if xp.namespace is self._xp.namespace:
            return self
        return tree_map(lambda a: xp.asarray(a.copy(), device=xp.device(like)), self)


@functools.cache
def _of_harmless(formula: Callable[..., T]) -> Callable[..., T]:
    return lambda xp, solution, *args: formula(xp, harmless(xp, solution), *args)


def _predict(xp: Backend, fit: Fit, x: Array) -> Array:
    dtype = float_type(xp, x, fit._solution.coef)
    x = xp.reshape(xp.astype(x, dtype), (*x.shape[:-2], *[1] * fit._target_axes, *x.shape[-2:]))
    return _rows_first(xp, fit, prediction.predict(xp, _as_type(xp, fit, dtype), x))


def _residuals(xp: Backend, fit: Fit, rows: Rows) -> Array:
    block = _whole(xp, fit, rows)
    residuals = prediction.residuals(xp, _as_type(xp, fit, rows.dtype), block.x, block.y)
    if block.w is not None:
        residuals = xp.where(block.w == 0, math.nan, residuals)
    return _rows_first(xp, fit, residuals)


def _score(xp: Backend, fit: Fit, rows: Rows) -> Score:
    block = _whole(xp, fit, rows.with_a_row(xp))
    return prediction.score(xp, _as_type(xp, fit, rows.dtype), block)


def _whole(xp: Backend, fit: Fit, rows: Rows) -> Block:
    """All the rows as one block, with the fit's axes of targets."""
    return with_target_axes(xp, rows.block(xp, 0, 1, rows.n), rows.x.ndim - 2, fit._targets)


def _as_type(xp: Backend, fit: Fit, dtype: DType) -> Solution:
    s, own = harmless(xp, fit._solution), fit._solution.coef.dtype
    s = replace(s, design=replace(s.design, aliased=statistics.left_out(xp, s, fit._model)))
    return tree_map(lambda a: xp.astype(a, dtype, copy=False) if a.dtype == own else a, s)


def _rows_first(xp: Backend, fit: Fit, values: Array) -> Array:
    """From `(*batch, *targets, q)` to `(*batch, q, *targets)`."""
    return xp.moveaxis(values, -1, -1 - fit._target_axes)
