"""Standard errors, t tests and intervals. What the data does not determine is NaN.

A combination a'β of the terms is first written on the whitened ones, as c = T'a. Then

    Var(a'β) = σ² c'c    classically,        Var(a'β) = c'Mc    with a robust meat M,

so no covariance matrix is formed.
"""

import math
from typing import Any, Generic, NamedTuple

from ..._backend import A, Array, Backend, compiled, record, replace, static
from ..arithmetic.guards import positive_or_one, quotient, root, scaled_rows
from ..arithmetic.rounding import ROUNDING, epsilon
from ..arithmetic.status import Status, flag, has_failed
from ..data.problems import Block
from ..solve.solution import LinearModel, Solution, kept_factor, unpacked, variance_inflation
from .estimable import is_estimable
from .meat import Meat
from .prediction import predict
from .statistics import df_of_noise, is_only_rounding, rank, where_df_left
from .whitening import is_term, squared_scale, terms_on_whitened, with_first


class Estimates(NamedTuple, Generic[A]):
    """Estimates with their two-sided t tests and confidence intervals."""

    estimate: A
    stderr: A
    tvalue: A
    pvalue: A
    lower: A
    upper: A


class Interval(NamedTuple, Generic[A]):
    """The ends of an interval around each prediction."""

    lower: A
    upper: A


@record
class FittedModel:
    """A solution, with its model and what its covariance needs."""

    solution: Solution
    meat: Meat | None  # None for the classical covariance.
    model: LinearModel

    def unpacked(self, xp: Backend) -> "FittedModel":
        """The same fit, in the form that every formula can read."""
        if not self.model.is_packed:
            return self
        model = replace(self.model, is_packed=False)
        return FittedModel(unpacked(xp, self.solution), self.meat, model)


@record
class Coverage:
    """What an interval is to cover, and how surely."""

    confidence: float = static()
    of_new_row: bool = static(default=False)


@compiled
def with_meat(
    xp: Backend, s: Solution, model: LinearModel, meat: Meat, is_inexact: Array
) -> FittedModel:
    """The fit with a robust covariance, which is `INACCURATE` where that misses the promise."""
    status = xp.maximum(s.status, flag(xp, is_inexact, Status.INACCURATE))
    return FittedModel(replace(s, status=status), meat, model)


def infer(xp: Backend, fit: FittedModel, coverage: Coverage) -> Estimates:
    """The estimate and the t test of each term, in the model without the aliased ones."""
    s, model = fit.solution, fit.model
    estimate = with_first(xp, s.intercept, s.coef, model)
    terms = estimate, terms_on_whitened(xp, s, model), _is_reported(xp, fit)
    return _t_tests(xp, fit, terms, 0.0, coverage, of_terms=True)


def cov(xp: Backend, fit: FittedModel) -> Array:
    """The covariance matrix of the terms."""
    s, meat = fit.solution, fit.meat
    terms = terms_on_whitened(xp, s, fit.model) * s.unit[..., None, None]
    known = _is_reported(xp, fit) & _can_test(xp, fit)[..., None]
    if meat is None:
        unscaled = xp.gram(terms.mT) / _positive_df(xp, fit)[..., None, None]
    else:
        rotated, index = terms @ meat.rotation, xp.indices(terms.shape[-1], terms)
        unscaled = rotated @ meat.matrix @ rotated.mT
        variances = (meat.of_terms * xp.inner(terms, terms))[..., None]
        unscaled = xp.where(index[:, None] == index, variances, (unscaled + unscaled.mT) / 2)
        known = known & (meat.of_terms > 0)
    known = known[..., None] & known[..., None, :]
    return xp.where(known, unscaled * scale_of_cov(xp, fit)[..., None, None], math.nan)


def t_test(
    xp: Backend, fit: FittedModel, contrasts: Array, value: Array, coverage: Coverage
) -> Estimates:
    """A t test of each row of `(r, p)` times the terms. For one row, `(p,)`, there is no r axis."""
    found = _t_tests(xp, fit, combined(xp, fit, contrasts), value, coverage, of_terms=False)
    return found if contrasts.ndim == 2 else Estimates(*(a[..., 0] for a in found))


def interval(xp: Backend, fit: FittedModel, block: Block, coverage: Coverage) -> Interval:
    """Intervals around the predictions at a block's rows, and NaN at an absent one."""
    s, x = fit.solution, block.x
    on_whitened, estimable = _on_whitened(
        xp, fit, xp.ones(x.shape[:-1], dtype=x.dtype, device=xp.device(x)), x
    )
    stderr, is_defined, _ = _standard_errors(xp, fit, on_whitened)
    if coverage.of_new_row:
        noise = root(xp, s.unexplained / _positive_df(xp, fit))
        stderr = xp.hypot(stderr, (noise * s.unit * s.design.root_weight)[..., None])
    centre, margin = predict(xp, s, x), stderr * _critical(xp, fit, coverage)
    known = estimable & is_defined if block.w is None else estimable & is_defined & (block.w != 0)
    return Interval(*(xp.where(known, end, math.nan) for end in (centre - margin, centre + margin)))


def vif(xp: Backend, fit: FittedModel) -> Array:
    """By how much the other columns inflate each slope's variance."""
    s = fit.solution
    is_undefined = s.design.aliased | has_failed(s.status)[..., None]
    inflation = variance_inflation(xp, s)
    if (absorbed := fit.model.absorbed) is not None:
        inflation = inflation * (absorbed.x.spread / positive_or_one(xp, s.design.spread)) ** 2
    return xp.where(is_undefined, math.nan, inflation)


def loglik(xp: Backend, fit: FittedModel) -> Array:
    """The Gaussian log-likelihood at its maximum, which is infinite for an exact fit."""
    s = fit.solution
    n = xp.clip(xp.astype(s.design.count, s.coef.dtype), min=1.0)
    log_scale = xp.log(s.unit) + xp.log(s.design.root_weight)
    log_variance = xp.log(positive_or_one(xp, s.unexplained) / n) + 2 * log_scale
    weights = 0.0 if s.design.tally is None else s.design.tally.log_weight
    value = (weights - n * (math.log(2 * math.pi) + 1 + log_variance)) / 2
    value = xp.where(s.unexplained > 0, value, math.inf)
    return where_df_left(xp, s, df_of_noise(xp, s, fit.model), value)


def aic(xp: Backend, fit: FittedModel) -> Array:
    """Akaike's criterion. Sigma counts as a parameter."""
    return 2 * _parameters(xp, fit) - 2 * loglik(xp, fit)


def bic(xp: Backend, fit: FittedModel) -> Array:
    """Schwarz's criterion."""
    n = xp.astype(fit.solution.design.count, fit.solution.coef.dtype)
    return xp.log(xp.clip(n, min=1.0)) * _parameters(xp, fit) - 2 * loglik(xp, fit)


def df_of_tests(xp: Backend, fit: FittedModel) -> Array:
    """The degrees of freedom of t tests and of the denominator of F tests, as floats."""
    return df_of_noise(xp, fit.solution, fit.model) if fit.meat is None else fit.meat.df


def scale_of_cov(xp: Backend, fit: FittedModel) -> Array:
    """The mean square that scales the covariance of the whitened terms, over `unit**2`."""
    s = fit.solution
    if fit.meat is None:
        return s.unexplained
    return xp.where(fit.meat.is_classical, s.unexplained, squared_scale(xp, s))


def combined(xp: Backend, fit: FittedModel, contrasts: Array) -> tuple[Array, Array, Array]:
    """Each row's estimate, the row on the whitened terms, and whether it is estimable."""
    s, start = fit.solution, int(fit.model.has_intercept)
    contrasts = xp.reshape(contrasts, (1,) * s.design.count.ndim + (-1, contrasts.shape[-1]))
    first, slopes = xp.sum(contrasts[..., :start], axis=-1), contrasts[..., start:]
    about_shift = slopes - first[..., None] * s.design.shift[..., None, :]
    rise = xp.matvec(about_shift, s.coef) + first * s.centred_intercept[..., None]
    return rise + first * s.y_shift[..., None], *_on_whitened(xp, fit, first, slopes)


def least_variance(xp: Backend, meat: Meat, rotated: Array) -> Array:
    """For rows on the meat's rotation, the variance below which theirs is only rounding."""
    rounding = ROUNDING * epsilon(xp, meat.df)
    diagonal = xp.diagonal(meat.matrix) if meat.cancelled is None else meat.cancelled
    floor = (2 * meat.noise) ** 2 + rounding**2 * xp.sum(diagonal, axis=-1)
    return xp.inner(rotated * (rounding * diagonal + floor[..., None])[..., None, :], rotated)


def _on_whitened(xp: Backend, fit: FittedModel, first: Array, slopes: Array) -> tuple[Array, Array]:
    """Combinations of the terms as those of the whitened ones, and whether they are estimable."""
    centred = fit.solution.design.about_mean(first, slopes)
    on_whitened = with_first(
        xp, first, xp.transformed(centred, kept_factor(xp, fit.solution)), fit.model
    )
    return on_whitened, is_estimable(xp, fit.solution, fit.model, first, slopes)


def _standard_errors(
    xp: Backend, fit: FittedModel, on_whitened: Array, *, of_terms: bool = False
) -> tuple[Array, Array, Array]:
    """For combinations c of the whitened terms: the standard error, whether it is defined, |c|."""
    s, meat, is_defined = fit.solution, fit.meat, _can_test(xp, fit)[..., None]
    rows, scale = scaled_rows(xp, on_whitened)
    squares = xp.inner(rows, rows)
    if meat is None:
        variance = squares / _positive_df(xp, fit)[..., None]
    elif of_terms:
        variance, is_defined = meat.of_terms * squares, is_defined & (meat.of_terms > 0)
    else:
        rotated = rows @ meat.rotation
        variance = xp.inner(rotated @ meat.matrix, rotated)
        is_defined = is_defined & (variance >= least_variance(xp, meat, rotated))
    stderr = root(xp, variance) * scale * (s.unit * root(xp, scale_of_cov(xp, fit)))[..., None]
    return stderr, is_defined, xp.sqrt(xp.constant(squares)) * xp.constant(scale)


def _t_tests(
    xp: Backend, fit: FittedModel, rows: Any, value: Array, coverage: Coverage, *, of_terms: bool
) -> Estimates:
    """The t tests that combinations, given as `combined` returns them, have these values."""
    estimate, on_whitened, estimable = rows
    stderr, is_defined, length = _standard_errors(xp, fit, on_whitened, of_terms=of_terms)
    tvalue = quotient(xp, estimate - value, stderr)
    pvalue = xp.t_tail(xp.abs(tvalue), _positive_df(xp, fit)[..., None])
    effects = xp.constant(estimate - value) / positive_or_one(xp, length)
    is_rounding = is_only_rounding(xp, fit.solution, fit.model, effects)
    tvalue, pvalue = (xp.where(is_rounding, math.nan, a) for a in (tvalue, pvalue))
    margin = stderr * _critical(xp, fit, coverage)
    rest = (stderr, tvalue, pvalue, estimate - margin, estimate + margin)
    known = estimable & ~has_failed(fit.solution.status)[..., None]
    masked = (xp.where(known & is_defined, a, math.nan) for a in rest)
    return Estimates(xp.where(known, estimate, math.nan), *masked)


def _positive_df(xp: Backend, fit: FittedModel) -> Array:
    return xp.clip(df_of_tests(xp, fit), min=1.0)


def _critical(xp: Backend, fit: FittedModel, coverage: Coverage) -> Array:
    return xp.t_quantile(1 - coverage.confidence, _positive_df(xp, fit))[..., None]


def _is_reported(xp: Backend, fit: FittedModel) -> Array:
    s, kept = fit.solution, is_term(xp, fit.solution, fit.model)
    if s.is_withheld is None:
        return kept
    return kept & ~s.is_withheld[..., int(not fit.model.has_intercept) :]


def _can_test(xp: Backend, fit: FittedModel) -> Array:
    return (df_of_tests(xp, fit) > 0) & ~has_failed(fit.solution.status)


def _parameters(xp: Backend, fit: FittedModel) -> Array:
    return xp.astype(rank(xp, fit.solution, fit.model) + 1, fit.solution.coef.dtype)
