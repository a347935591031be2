"""A fit as the table that R and statsmodels print."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._backend import Array, Backend, backend_of
from .._core.arithmetic.status import Status, has_failed
from .._core.inference import estimates as inference
from .._core.inference import statistics, wald
from .._core.inference.estimates import Coverage, FittedModel
from .outcome import ADVICE, status_counts
from .schedule import Statistic, evaluate, statistic
from .tables import Report, Table, number

_QUANTILES = {"min": 0, "25%": 0.25, "median": 0.5, "75%": 0.75, "max": 1}


class Summary(Report):
    """A description of a fit, which prints as text and shows in a notebook as tables."""


def summarise(fit: FittedModel, terms: list[str]) -> Summary:
    """The table of one fit, or the spread of many."""
    is_one = math.prod(fit.solution.status.shape) == 1
    return Summary(_of_one(fit, terms) if is_one else _of_many(fit, terms))


def _of_one(fit: FittedModel, terms: list[str]) -> Iterator[str | Table]:
    def value(formula: Statistic) -> Any:
        return _statistic(formula, fit).item()

    def inferred(formula: Callable[..., Array]) -> Any:
        return _on_host(evaluate(formula, fit)).item()

    model, status = fit.model, Status(value(statistics.status))
    yield f"{_title(fit)}\nRows: {_rows(fit)}"
    if has_failed(status):
        yield f"{status.name}: {ADVICE[status]}."
        return
    aliased = [False] * model.has_intercept + _statistic(statistics.aliased, fit).ravel().tolist()
    r2 = number(value(statistics.r2), 4) + ("" if model.is_centred else " (uncentred)")
    r2 += "" if model.absorbed is None else f", within: {number(value(statistics.r2_within), 4)}"
    lines = [f"R-squared: {r2}"]
    if not model.has_inference:
        rows = zip(terms, map(number, estimates(fit).ravel()), strict=True)
        yield Table(["", "Estimate"], list(rows))
    else:
        tests = evaluate(inference.infer, fit, Coverage(0.95))
        columns = np.stack([_on_host(a).ravel() for a in tests], axis=-1)
        cells = (
            ["aliased", *[""] * 5] if is_aliased else map(number, row, (6, 5, 4, 3, 5, 5))
            for row, is_aliased in zip(columns, aliased, strict=True)
        )
        header = ["", "Estimate", "Std. error", "t value", "Pr(>|t|)", "2.5%", "97.5%"]
        yield Table(header, [[term, *row] for term, row in zip(terms, cells, strict=True)])
        f, p, df_num, df_den = (_on_host(a).item() for a in evaluate(wald.overall, fit))
        sigma = number(value(statistics.sigma), 5)
        overall = (
            f"F-statistic: {number(f, 4)} on {df_num:,} and {df_den:,} degrees of freedom, "
            f"p-value: {number(p, 3)}"
        )
        if model.has_halflife:  # Its weights are not precisions, so there is no likelihood.
            lines = [f"Weighted root mean square residual: {sigma}", f"R-squared: {r2}", overall]
        else:
            lines = [
                f"Residual standard error: {sigma} "
                f"on {value(statistics.df_resid):,} degrees of freedom",
                f"R-squared: {r2}, adjusted: {number(value(statistics.r2_adj), 4)}",
                overall,
                f"Log-likelihood: {number(inferred(inference.loglik))}, "
                f"AIC: {number(inferred(inference.aic))}, BIC: {number(inferred(inference.bic))}",
            ]
        if model.cov == "cluster" and value(statistics.df_resid):
            which = ", in the way that has fewer" * model.is_two_way
            lines.append(f"Clusters{which}: {int(inferred(inference.df_of_tests)) + 1:,}")
    if model.absorbed is not None:
        lines.append(
            f"Absorbed effects: {_on_host(model.absorbed.rank).item():,} that are not redundant"
        )
    if inferred(_is_perfect):
        lines.append("The fit is perfect: its residuals are only the rounding of y.")
    if any(aliased):
        left_out = ", ".join(itertools.compress(terms, aliased))
        lines.append(f"Aliased, as earlier terms explain them: {left_out}")
    if status == Status.INACCURATE:
        lines.append(f"{status.name}: {ADVICE[status]}.")
    yield "\n".join(lines)


def _of_many(fit: FittedModel, terms: list[str]) -> Iterator[str | Table]:
    shape, counts = tuple(fit.solution.status.shape), status_counts(fit.solution.status).items()
    statuses = ", ".join(f"{count:,} {status.name}" for status, count in counts) or "none"
    if perfect := np.count_nonzero(_on_host(evaluate(_is_perfect, fit))):
        statuses += f"; {perfect:,} perfect, with residuals that are only the rounding of y"
    fits = f"Fits: {math.prod(shape):,}, in shape {shape}"
    yield f"{_title(fit)}\n{fits}\nStatus: {statuses}\nRows: {_rows(fit)}"
    measures = {
        "R-squared": statistics.r2,
        "Sigma": statistics.sigma,
        "Rows used": statistics.n_obs,
    }
    series = list(zip(terms, estimates(fit).reshape(-1, len(terms)).T, strict=True))
    series += [(name, _statistic(formula, fit)) for name, formula in measures.items()]

    def spread(values: Any) -> list[str]:
        known = values[np.isfinite(values)]
        found = np.quantile(known, list(_QUANTILES.values())) if known.size else [math.nan] * 5
        return [*(number(value, 5) for value in found), f"{known.size:,}"]

    yield Table(["", *_QUANTILES, "fits"], [[name, *spread(values)] for name, values in series])
    aliased = _statistic(statistics.aliased, fit).sum(axis=tuple(range(len(shape))))
    slopes = zip(terms[fit.model.has_intercept :], aliased, strict=True)
    if aliased.any():
        yield "Aliased: " + ", ".join(
            f"{term} in {count:,} fits" for term, count in slopes if count
        )


def _is_perfect(xp: Backend, fitted: FittedModel) -> Array:
    s = fitted.solution
    return statistics.is_perfect(xp, s, fitted.model) & ~has_failed(s.status)


def _title(fit: FittedModel) -> str:
    model = fit.model
    if model.positive:
        return f"{'Ridge regression' if model.has_ridge else 'Least squares'}, slopes of at least 0"
    if not model.is_plain:
        return "Ridge regression" if model.has_ridge else "Least squares, slopes of minimum norm"
    if not model.has_inference:
        return "Least squares, with a half-life"
    clustered = "two-way clustered" if model.is_two_way else "clustered"
    errors = {"cluster": clustered, "Newey-West": f"Newey-West ({model.lags} lags)"}
    return f"Least squares, {errors.get(model.cov, model.cov)} standard errors"


def _rows(fit: FittedModel) -> str:
    used, absent = _statistic(statistics.n_obs, fit), _statistic(statistics.n_absent, fit).sum()
    alone = "alone in their level, " * (fit.model.absorbed is not None)
    reasons = f" ({alone}missing, masked or of weight 0)" if absent else ""
    text = f"{used.sum():,} used, {absent:,} absent{reasons}"
    return text if used.size == 1 else f"{text}, over all fits"


def estimates(fit: FittedModel) -> Any:
    """The terms, `(*S, p)`, in NumPy."""
    intercept, coef = _statistic(statistics.intercept, fit), _statistic(statistics.coef, fit)
    if not fit.model.has_intercept:
        return coef
    return np.concatenate([intercept[..., None], coef], axis=-1)


def _statistic(formula: Statistic, fit: FittedModel) -> Any:
    return _on_host(statistic(formula, fit))


def _on_host(array: Array) -> Any:
    return backend_of(array).to_numpy(array)
