"""The members of `Fit` that say how sure it is."""

import math
from collections.abc import Sequence
from typing import Any, Literal

from .._backend import Array, Backend
from .._core.data.problems import Block
from .._core.inference import estimates as inference
from .._core.inference import wald
from .._core.inference.estimates import Coverage, Estimates, FittedModel, Interval
from .._core.inference.influence import Influence, influence
from .._core.inference.wald import FTest
from .._input.arrays import operands
from .._input.options import check_inference, choice, plain_number
from .pairing import RowFormula
from .state import State


class Inference(State):
    """Terms are in the order intercept, then slopes; there are p of them. Aliased ones are NaN."""

    @property
    def cov(self) -> Array:
        """The covariance matrix of the terms, `(*S, p, p)`. It is made when asked for."""
        return self._infer(inference.cov)

    @property
    def fvalue(self) -> Array:
        """The F statistic for all slopes being 0: the Wald test under the fit's `cov`."""
        return self._infer(wald.overall).statistic

    @property
    def f_pvalue(self) -> Array:
        """The p-value of `fvalue`."""
        return self._infer(wald.overall).pvalue

    @property
    def loglik(self) -> Array:
        """The Gaussian log-likelihood, as R computes it with weights."""
        return self._infer(inference.loglik)

    @property
    def aic(self) -> Array:
        """Akaike's information criterion. Sigma counts as a parameter."""
        return self._infer(inference.aic)

    @property
    def bic(self) -> Array:
        """The Bayesian information criterion. Sigma counts as a parameter."""
        return self._infer(inference.bic)

    @property
    def vif(self) -> Array:
        """The variance inflation factors, `(*S, k)`. Without an intercept they are uncentred."""
        return self._infer(inference.vif)

    def infer(self, level: float = 0.95) -> Estimates:
        """Each term's estimate, standard error, t test and confidence interval: `(*S, p)` each."""
        return self._infer(inference.infer, _confidence(level))

    def t_test(self, contrast: Any, value: Any = 0, level: float = 0.95) -> Estimates:
        """Test that a combination of the terms has a value. NaN where it is not estimable.

        Args:
            contrast: `(p,)`, or `(r, p)` for r separate tests.
            value: A number, or `(r,)`.
            level: Of the confidence interval.

        Returns:
            Fields of shape `S`, or `(*S, r)`.
        """
        contrast, value = self._hypothesis(contrast, value)
        return self._infer(_t_test, contrast, value, _confidence(level))

    def f_test(self, contrasts: Any, value: Any = 0) -> FTest:
        """Test that several combinations of the terms all have their values.

        Contrasts that others imply do not count. If one is not estimable, or the values contradict
        each other, the result is NaN.

        Args:
            contrasts: `(r, p)`, or `(p,)` for one.
            value: A number, or `(r,)`.
        """
        return self._infer(_f_test, *self._hypothesis(contrasts, value))

    def interval(
        self,
        X: Any,
        kind: Literal["confidence", "prediction"] = "confidence",
        level: float = 0.95,
        *,
        groups: Any = None,
    ) -> Interval:
        """An interval around each prediction. NaN for a row that is not estimable.

        Args:
            X: As for `predict`.
            kind: "confidence" covers the mean at the row. "prediction" covers a new row of
                weight 1, and needs the classical `cov`.
            level: The chance that it covers.
            groups: As for `predict`.
        """
        check_inference(self._fitted.model)
        of_new_row = choice("kind", kind, "confidence", "prediction") == "prediction"
        if of_new_row and self._fitted.meat is not None:
            raise ValueError(
                "A prediction interval needs one variance for all rows, which a robust cov does "
                'not assume. Fit with cov="classical".'
            )
        return Interval(*self._at_rows(_INTERVAL, (X,), groups, _confidence(level, of_new_row)))

    def influence(self, X: Any, y: Any, weights: Any = None, *, groups: Any = None) -> Influence:
        """Each row's leverage and influence.

        Args:
            X: The rows that were fitted.
            y: Their responses. A frame must have the columns that were fitted, in their order.
            weights: Their weights. A mask may be left out: the rows that counted get the same
                numbers, but those of the others then mean nothing.
            groups: As for `predict`.

        Raises:
            ValueError: If the fit had weights, other than a mask, and none are passed.
        """
        check_inference(self._fitted.model)
        self._refuse_rolling("influence")
        if weights is None and self._layout.has_weights:
            raise ValueError(
                "This fit had weights, and a row's influence depends on its weight. Pass the "
                "weights that were fitted as weights=."
            )
        return Influence(*self._at_rows(_INFLUENCE, (X, y, weights, self._layout.missing), groups))

    def _infer(self, formula: Any, *args: Any) -> Any:
        check_inference(self._fitted.model)
        return self._run(formula, *args)

    def _refuse_rolling(self, name: str) -> None:
        if self._layout.kind == "rolling":
            raise TypeError(
                f"A rolling fit has no {name}, as a row is in many windows. "
                "select() one window's fit, and pass its rows."
            )

    def _hypothesis(self, contrast: Any, value: Any) -> Sequence[Array]:
        coef, has_intercept = self._fitted.solution.coef, self._fitted.model.has_intercept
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
        if xp.namespace is not self._xp.namespace:
            contrast, value = map(xp.to_numpy, (contrast, value))
        return [self._xp.astype(a, coef.dtype) for a in (contrast, value)]


def _confidence(level: Any, of_new_row: bool = False) -> Coverage:
    if not 0 < plain_number("level", level) < 1:
        raise ValueError(f"level must be between 0 and 1, as 0.95 is, not {level}.")
    return Coverage(float(level), of_new_row)


def _t_test(
    xp: Backend, fit: FittedModel, contrast: Array, value: Array, confidence: Coverage
) -> Estimates:
    found = inference.t_test(
        xp, fit, xp.reshape(contrast, (-1, contrast.shape[-1])), value, confidence
    )
    return found if contrast.ndim == 2 else Estimates(*(a[..., 0] for a in found))


def _f_test(xp: Backend, fit: FittedModel, contrasts: Array, value: Array) -> FTest:
    return wald.f_test(xp, fit, xp.reshape(contrasts, (-1, contrasts.shape[-1])), value)


def _interval(
    xp: Backend, fit: FittedModel, block: Block, confidence: Coverage
) -> tuple[Array, ...]:
    ends = inference.interval(xp, fit, block.x, confidence)
    return tuple(a if block.w is None else xp.where(block.w == 0, math.nan, a) for a in ends)


def _influence(xp: Backend, fit: FittedModel, block: Block) -> tuple[Array, ...]:
    return tuple(influence(xp, fit, block))


_INTERVAL = RowFormula(_interval, needs_matrices=True)
_INFLUENCE = RowFormula(_influence, needs_matrices=True)
