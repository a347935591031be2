"""`Fit`: the result of fitting."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from .._backend import Array, Backend, record, register_records, tree_map
from .._core.arithmetic.status import has_failed
from .._core.data.problems import Block
from .._core.inference import prediction, statistics
from .._core.inference.estimates import FittedModel
from .._core.inference.prediction import Score
from .._core.solve.solution import LinearModel, Solution
from .inference import Inference
from .outcome import raise_for, status_counts
from .pairing import RowFormula
from .selection import select, selected_names
from .state import Layout
from .summary import Summary, summarise


@record
class Fit(Inference):
    """One fitted regression, or an array of them with shape `S = (*batch, *targets)`.

    It is immutable, holds no rows of the data, pickles, and passes through JAX's transforms.
    There are p terms: the intercept, if any, then the k slopes.
    """

    _fitted: FittedModel
    _layout: Layout

    def __post_init__(self) -> None:
        register_records()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(vars(self).values())

    def __repr__(self) -> str:
        status = self._fitted.solution.status
        if not hasattr(status, "shape"):  # JAX fills pytrees with placeholders.
            return "Fit(...)"
        text = f"Fit(shape={self.shape}, columns={self._fitted.solution.coef.shape[-1]}"
        if hasattr(status, "__dlpack__") and not self._xp.is_traced(status):
            counts = status_counts(self._xp, status).items()
            names = (
                f"{count:,} {kind.name}" if self.shape else kind.name for kind, count in counts
            )
            text += f", status={', '.join(names) or None}"
        return text + ")"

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
    def n_absent(self) -> Array:
        """The number of rows that were missing, masked or of weight 0."""
        return self._statistic(statistics.n_absent)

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

    def predict(self, X: Any, *, groups: Any = None) -> Array:
        """The fitted values at new rows; NaN for a row that is not estimable.

        Where a column is aliased, the data cannot tell its effect from that of the columns that
        explain it. A row is estimable if it keeps that relation, up to rounding and `rank_tol`.
        With a positive ridge or a minimum norm, every row has a prediction.

        Args:
            X: `(*batch, q, k)`; or `(q, k)` for the whole batch; or `(q,)` if k is 1. A rolling
                fit takes one row for each window.
            groups: For the result of `fit_groups`, each row's code.

        Returns:
            `(*batch, q, *targets)`. For groups or windows, the rows take the place of their axis.
        """
        return self._at_rows(_PREDICT, (X,), groups)[0]

    def residuals(self, X: Any, y: Any, *, groups: Any = None) -> Array:
        """`y - predict(X)`, without the rounding that an offset in y would bring.

        Args:
            X: As for `predict`.
            y: `(*batch, q, *targets)`, or `(q,)` for the whole batch. A masked row gives NaN.
                A frame must have the columns that were fitted, in their order.
            groups: As for `predict`.
        """
        return self._at_rows(_RESIDUALS, (X, y, None, "propagate"), groups)[0]

    def score(self, X: Any, y: Any, weights: Any = None, *, groups: Any = None) -> Score:
        """The MAE, MSE and R² of predictions on these rows, each of shape `S`.

        The arguments are as for `residuals`. Rows with NaN are treated as the fit's `missing` says.
        The scores are NaN if a row that counts is not estimable.
        """
        self._refuse_rolling("score")
        return self._score(X, y, weights, groups)

    def summary(self, names: Sequence[Any] | None = None) -> Summary:
        """A table for a terminal or a notebook; for many fits, their statuses and quantiles.

        Args:
            names: One for each column of X. By default a frame's own, or x1, x2 and so on.
        """
        return summarise(self, names)

    def select(self, index: Any) -> "Fit":
        """The fits at an index of `S`, by NumPy's rules: `fit.select(fit.r2 > 0.5)`."""
        xp, layout = self._xp, self._layout
        fitted, axes = select(xp, self._fitted, self.shape, layout.target_axes, index)
        names = selected_names(xp, layout.target_names, self.shape, index) if axes == 1 else None
        return Fit(fitted, replace(layout, target_axes=axes, kind="plain", target_names=names))

    def check(self) -> "Fit":
        """This fit, if every status is `OK`.

        Raises:
            FitError: Otherwise. It names the first bad fits.
        """
        raise_for(self._xp, self._fitted.solution.status)
        return self

    def _statistic(self, formula: Callable[[Backend, Solution, LinearModel], Array]) -> Array:
        return self._run(_of_solution(formula))


@functools.cache
def _of_solution(
    formula: Callable[[Backend, Solution, LinearModel], Array],
) -> Callable[..., Array]:
    def in_tiles(xp: Backend, fit: FittedModel) -> Array:
        shape, most = fit.solution.status.shape, xp.tuning.solved_elements / 8
        if math.prod(shape) <= most:
            return formula(xp, fit.solution, fit.model)
        # Temporaries as large as the result would cost more in fresh pages than in arithmetic.
        axis = shape.index(max(shape))
        tile = (*shape[:axis], math.ceil(shape[axis] * most / math.prod(shape)), *shape[axis + 1 :])
        return xp.execution.map_fits(
            lambda pick: formula(xp, tree_map(pick, fit.solution), fit.model), shape, tile
        )

    return in_tiles


def _predict(xp: Backend, fit: FittedModel, block: Block) -> tuple[Array]:
    lines = prediction.predict(xp, fit.solution, block.x)
    return (prediction.where_known(xp, fit.solution, fit.model, block, lines),)


def _residuals(xp: Backend, fit: FittedModel, block: Block) -> tuple[Array]:
    s = fit.solution
    errors = prediction.residuals(xp, s, block.x, block.y)
    if xp.may_be_any(failed := has_failed(s.status)):
        errors = xp.where(failed[..., None], math.nan, errors)
    return (prediction.where_known(xp, s, fit.model, block, errors),)


_PREDICT = RowFormula(_predict, needs_matrices=False)
_RESIDUALS = RowFormula(_residuals, needs_matrices=False)
