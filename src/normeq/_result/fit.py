"""`Fit`, the result of fitting, and the functions by which the rest of the package reads one.

A new statistic is a function in `_core/inference` and a property here. The property passes it to
`statistic`, or to `_infer` if it needs a covariance or is not valid with a ridge.
"""

import numbers
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Generic, Literal

from .._backend import (
    A,
    Array,
    Shape,
    T,
    backend_of,
    not_for_torch_compile,
    public_record,
    register_records,
)
from .._core.inference import estimates, statistics, wald
from .._core.inference.estimates import Coverage, Estimates, FittedModel, Interval
from .._core.inference.influence import Influence
from .._core.inference.prediction import Score
from .._core.inference.wald import FTest
from .._input.arrays import operands
from .._input.effects import Absorb
from .._input.options import check_inference, choice, plain_number, refuse_leverage
from .layout import Layout
from .outcome import raise_for, status_counts
from .rows import INFLUENCE, PREDICT, RESIDUALS, Pairing, at_rows, prediction_errors
from .schedule import RowFormula, evaluate, statistic
from .selection import select
from .summary import Summary, summarise
from .tables import printable


@public_record
class Fit(Generic[A]):
    """One fitted regression, or an array of them with shape `S = (*batch, *targets)`.

    It is immutable, holds no rows of the data, pickles, and passes through JAX's transforms.
    There are p terms: the intercept, if any, then the k slopes. Aliased ones are NaN.

    To a type checker it is generic in its arrays, as in `Fit[np.ndarray]` or `Fit[jax.Array]`.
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
        has_values = hasattr(status, "__dlpack__") or isinstance(status, numbers.Integral)
        if has_values and not backend_of(status).is_traced(status):
            counts = status_counts(status).items()
            names = (
                f"{count:,} {kind.name}" if self.shape else kind.name for kind, count in counts
            )
            text += f", status={', '.join(names) or None}"
        return text + ")"

    @property
    def shape(self) -> Shape:
        """`S`: the batch axes, then the target axes."""
        return tuple(self._fitted.solution.status.shape)

    @property
    def coef(self) -> A:
        """The slopes, `(*S, k)`. An aliased column's is NaN."""
        return statistic(statistics.coef, self._fitted)

    @property
    def aliased(self) -> A:
        """Which columns the earlier ones explain, `(*S, k)`."""
        return statistic(statistics.aliased, self._fitted)

    @property
    def intercept(self) -> A:
        """The intercept, or 0 without one. It is NaN where effects were absorbed."""
        return statistic(statistics.intercept, self._fitted)

    @property
    def status(self) -> A:
        """The outcome of each fit, as integers that equal members of `Status`."""
        return statistic(statistics.status, self._fitted)

    @property
    def n_obs(self) -> A:
        """The number of rows that count."""
        return statistic(statistics.n_obs, self._fitted)

    @property
    def n_absent(self) -> A:
        """The number of rows that were missing, masked or of weight 0."""
        return statistic(statistics.n_absent, self._fitted)

    @property
    def rank(self) -> A:
        """The number of terms fitted, the intercept included; 0 for a failed fit."""
        return statistic(statistics.rank, self._fitted)

    @property
    def df_resid(self) -> A:
        """The residual degrees of freedom, `n_obs - rank`."""
        return statistic(statistics.df_resid, self._fitted)

    @property
    def rss(self) -> A:
        """The weighted residual sum of squares."""
        return statistic(statistics.rss, self._fitted)

    @property
    def sigma(self) -> A:
        """The residual standard deviation of a row of weight 1; NaN where `df_resid` is 0.

        With a halflife it is the weighted root mean square of the residuals.
        """
        return statistic(statistics.sigma, self._fitted)

    @property
    def r2(self) -> A:
        """R². It is uncentred without an intercept, and NaN where y is constant."""
        return statistic(statistics.r2, self._fitted)

    @property
    def r2_within(self) -> A:
        """The share of what the absorbed effects leave of y that the slopes explain.

        Raises:
            ValueError: Unless the fit absorbed effects.
        """
        if self._fitted.model.absorbed is None:
            raise ValueError("Only a fit with absorb= has r2_within. See r2.")
        return statistic(statistics.r2_within, self._fitted)

    @property
    def r2_adj(self) -> A:
        """R² corrected for the number of terms."""
        return statistic(statistics.r2_adj, self._fitted)

    @property
    def ridge(self) -> A:
        """The penalty that each fit used, or 0 without one."""
        return statistic(statistics.ridge, self._fitted)

    @property
    def loo_mse(self) -> A:
        """The weighted mean squared error of predicting each row from the others.

        Raises:
            ValueError: Unless the ridge was chosen by `LeaveOneOut`.
        """
        if not self._fitted.model.chooses_ridge:
            raise ValueError(
                "Only a fit with ridge=normeq.LeaveOneOut(candidates) has loo_mse. One candidate "
                "will do. Without a ridge, see loo_residual in influence()."
            )
        return statistic(statistics.loo_mse, self._fitted)

    @property
    def cov(self) -> A:
        """The covariance matrix of the terms, `(*S, p, p)`. It is made when asked for."""
        return self._infer(estimates.cov)

    @property
    def fvalue(self) -> A:
        """The F statistic for all slopes being 0: the Wald test under the fit's `cov`."""
        return self._infer(wald.overall).statistic

    @property
    def f_pvalue(self) -> A:
        """The p-value of `fvalue`."""
        return self._infer(wald.overall).pvalue

    @property
    def loglik(self) -> A:
        """The Gaussian log-likelihood, as R computes it with weights."""
        return self._likelihood(estimates.loglik)

    @property
    def aic(self) -> A:
        """Akaike's information criterion. Sigma counts as a parameter."""
        return self._likelihood(estimates.aic)

    @property
    def bic(self) -> A:
        """The Bayesian information criterion. Sigma counts as a parameter."""
        return self._likelihood(estimates.bic)

    @property
    def vif(self) -> A:
        """The variance inflation factors, `(*S, k)`. Without an intercept they are uncentred."""
        return self._infer(estimates.vif)

    def infer(self, level: float = 0.95) -> Estimates[A]:
        """Each term's estimate, standard error, t test and confidence interval: `(*S, p)` each."""
        return self._infer(estimates.infer, _coverage(level))

    def t_test(self, contrast: Any, value: Any = 0, level: float = 0.95) -> Estimates[A]:
        """Test that a combination of the terms has a value. NaN where it is not estimable.

        Args:
            contrast: `(p,)`, or `(r, p)` for r separate tests.
            value: A number, or `(r,)`.
            level: Of the confidence interval.

        Returns:
            Fields of shape `S`, or `(*S, r)`.
        """
        contrast, value = _hypothesis(self._fitted, contrast, value)
        return self._infer(estimates.t_test, contrast, value, _coverage(level))

    def f_test(self, contrasts: Any, value: Any = 0) -> FTest[A]:
        """Test that several combinations of the terms all have their values.

        Contrasts that others imply do not count. If one is not estimable, or the values contradict
        each other, the result is NaN.

        Args:
            contrasts: `(r, p)`, or `(p,)` for one.
            value: A number, or `(r,)`.
        """
        return self._infer(wald.f_test, *_hypothesis(self._fitted, contrasts, value))

    def predict(self, X: Any, *, groups: Any = None, absorb: Absorb = None, lag: int = 0) -> A:
        """The fitted values at new rows; NaN for a row that is not estimable.

        Where a column is aliased, the data cannot tell its effect from that of the columns that
        explain it. A row is estimable if it keeps that relation, up to rounding and `rank_tol`.
        With a positive ridge or a minimum norm, every row has a prediction.

        Args:
            X: `(*batch, q, k)`; or `(q, k)` for the whole batch; or `(q,)` if k is 1. A rolling
                fit takes one row for each window.
            groups: For the result of `fit_groups`, each row's code.
            absorb: For a fit that absorbed effects, each row's levels. A level that had no row, or
                levels that no chain of rows connects, are not estimable.
            lag: For a rolling fit, predict row `i` by fit `i - lag`; with `time`, by the last fit
                that many distinct times before its own. By default a fit has seen its row's y.

        Returns:
            `(*batch, q, *targets)`. For groups or windows, the rows take the place of their axis.
        """
        return at_rows(PREDICT, self._fitted, self._layout, (X,), Pairing(groups, absorb, lag))[0]

    def residuals(
        self, X: Any, y: Any, *, groups: Any = None, absorb: Absorb = None, lag: int = 0
    ) -> A:
        """`y - predict(X)`, without the rounding that an offset in y would bring.

        Args:
            X: As for `predict`.
            y: `(*batch, q, *targets)`, or `(q,)` for the whole batch. A masked row gives NaN.
                A frame must have the columns that were fitted, in their order.
            groups: As for `predict`.
            absorb: Likewise.
            lag: Likewise.
        """
        data = X, y, None, "propagate"
        return at_rows(RESIDUALS, self._fitted, self._layout, data, Pairing(groups, absorb, lag))[0]

    def score(
        self, X: Any, y: Any, weights: Any = None, *, groups: Any = None, absorb: Absorb = None
    ) -> Score[A]:
        """The MAE, MSE and R² of predictions on these rows, each of shape `S`.

        The arguments are as for `residuals`. Rows with NaN are treated as the fit's `missing` says.
        The scores are NaN if a row that counts is not estimable.
        """
        self._refuse_rolling("score")
        data = X, y, weights, self._layout.missing
        return prediction_errors(self._fitted, self._layout, data, Pairing(groups, absorb))

    def interval(
        self,
        X: Any,
        kind: Literal["confidence", "prediction"] = "confidence",
        level: float = 0.95,
        *,
        groups: Any = None,
        lag: int = 0,
    ) -> Interval[A]:
        """An interval around each prediction. NaN for a row that is not estimable.

        Args:
            X: As for `predict`.
            kind: "confidence" covers the mean at the row. "prediction" covers a new row of
                weight 1, and needs the classical `cov`.
            level: The chance that it covers.
            groups: As for `predict`.
            lag: Likewise.
        """
        check_inference(self._fitted.model)
        self._refuse_absorbed("interval")
        of_new_row = choice("kind", kind, "confidence", "prediction") == "prediction"
        if of_new_row and self._fitted.meat is not None:
            raise ValueError(
                "A prediction interval needs one variance for all rows, which a robust cov does "
                'not assume. Fit with cov="classical".'
            )
        ends = RowFormula(estimates.interval, True, (_coverage(level, of_new_row),))
        return Interval(
            *at_rows(ends, self._fitted, self._layout, (X,), Pairing(groups, None, lag))
        )

    def influence(self, X: Any, y: Any, weights: Any = None, *, groups: Any = None) -> Influence[A]:
        """Each row's leverage and influence.

        Args:
            X: The rows that were fitted.
            y: Their responses. A frame must have the columns that were fitted, in their order.
            weights: Their weights. A mask may be left out: the rows that counted get the same
                numbers, but those of the others then mean nothing.
            groups: As for `predict`.

        Raises:
            ValueError: If the fit had weights, other than a mask, and none are passed. Also
                if it had a halflife.
        """
        if self._fitted.model.has_halflife:
            raise ValueError(
                "A fit with a halflife does not keep the ages of its rows, on which their "
                "influence depends. Pass the rows to normeq.fit, with their fading weights."
            )
        check_inference(self._fitted.model)
        self._refuse_rolling("influence")
        self._refuse_absorbed("influence")
        if weights is None and self._layout.has_weights:
            raise ValueError(
                "This fit had weights, and a row's influence depends on its weight. Pass the "
                "weights that were fitted as weights=."
            )
        data = X, y, weights, self._layout.missing
        return Influence(*at_rows(INFLUENCE, self._fitted, self._layout, data, Pairing(groups)))

    def summary(self, names: Sequence[Any] | None = None) -> Summary:
        """A table for a terminal or a notebook; for many fits, their statuses and quantiles.

        Args:
            names: One for each column of X. By default a frame's own, or x1, x2 and so on.
        """
        return summarise(self._fitted, term_names(self, names))

    @not_for_torch_compile
    def select(self, index: Any) -> "Fit[A]":
        """The fits at an index of `S`, by NumPy's rules: `fit.select(fit.r2 > 0.5)`."""
        return Fit(*select(self._fitted, self._layout, index))

    @not_for_torch_compile
    def check(self) -> "Fit[A]":
        """This fit, if every status is `OK`.

        Raises:
            FitError: Otherwise. It names the first bad fits.
        """
        raise_for(self._fitted.solution.status)
        return self

    def _infer(self, formula: Callable[..., T], *args: Any) -> T:
        check_inference(self._fitted.model)
        return evaluate(formula, self._fitted, *args)

    def _likelihood(self, formula: Callable[..., T]) -> T:
        if self._fitted.model.has_halflife:
            raise ValueError(
                "A fit with a halflife has no likelihood, as its weights are not precisions."
            )
        return self._infer(formula)

    def _refuse_absorbed(self, name: str) -> None:
        if self._fitted.model.absorbed is not None:
            refuse_leverage(name)

    def _refuse_rolling(self, name: str) -> None:
        if self._layout.kind == "rolling":
            raise TypeError(
                f"A rolling fit has no {name}, as a row is in many windows. "
                "select() one window's fit, and pass its rows."
            )


def fitted_of(fit: Fit) -> FittedModel:
    """The solution, the robust meat and the model that a fit holds."""
    return fit._fitted


def layout_of(fit: Fit) -> Layout:
    """How the fits lie against the data that they were fitted to."""
    return fit._layout


def with_names(fit: Fit, columns: tuple[str, ...] | None, targets: tuple[str, ...] | None) -> Fit:
    """The fit with the names of its columns, so that its methods refuse a frame with others."""
    return Fit(fit._fitted, replace(fit._layout, columns=columns, target_names=targets))


def term_names(fit: Fit, names: Sequence[Any] | None) -> list[str]:
    """The name of each term, from those of the columns."""
    k = fit._fitted.solution.coef.shape[-1]
    if names is None:
        names = fit._layout.columns or [f"x{j + 1}" for j in range(k)]
    names = [names] if isinstance(names, str) else list(names)
    if len(names) != k:
        raise ValueError(
            f"names has {len(names)} entries. Give one for each of the {k} columns of X, "
            "and none for the intercept."
        )
    return ["Intercept"] * fit._fitted.model.has_intercept + list(map(printable, names))


@not_for_torch_compile
def _hypothesis(fitted: FittedModel, contrast: Any, value: Any) -> Sequence[Array]:
    """The contrasts and their values, checked, in the library and the float type of the fit."""
    coef, has_intercept = fitted.solution.coef, fitted.model.has_intercept
    xp, given = operands(coef, contrast=contrast, value=value)
    contrast, value = (given[name].values for name in ("contrast", "value"))
    p, shape = coef.shape[-1] + has_intercept, tuple(contrast.shape)
    if len(shape) not in (1, 2) or shape[-1] != p or 0 in shape:
        order = "the intercept, then the slopes" if has_intercept else "the slopes"
        raise ValueError(
            f"The contrast has shape {shape}, but it must be ({p},) or (r, {p}): {order}."
        )
    if tuple(value.shape) not in ((), shape[:-1]):
        raise ValueError(
            f"value has shape {tuple(value.shape)}, but it must be a number, or one for each "
            f"row of the contrast, which has shape {shape}."
        )
    own = backend_of(coef)
    if xp.namespace is not own.namespace:
        contrast, value = map(xp.to_numpy, (contrast, value))
    return [own.astype(a, coef.dtype) for a in (contrast, value)]


def _coverage(level: Any, of_new_row: bool = False) -> Coverage:
    if not 0 < plain_number("level", level) < 1:
        raise ValueError(f"level must be between 0 and 1, as 0.95 is, not {level}.")
    return Coverage(float(level), of_new_row)
