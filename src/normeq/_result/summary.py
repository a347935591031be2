"""A fit as the table that R and statsmodels print."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._backend import Array, Backend
from .._core.arithmetic.status import Status, has_failed
from .._core.inference import estimates as inference
from .._core.inference import wald
from .._core.inference.perfect import is_perfect
from .outcome import ADVICE, status_counts
from .tables import Report, Table, number, printable

if TYPE_CHECKING:
    from .fit import Fit

_QUANTILES = {"min": 0, "25%": 0.25, "median": 0.5, "75%": 0.75, "max": 1}


class Summary(Report):
    """A description of a fit, which prints as text and shows in a notebook as tables."""


def term_names(fit: "Fit", names: Sequence[Any] | None) -> list[str]:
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


def summarise(fit: "Fit", names: Sequence[Any] | None) -> Summary:
    """The table of one fit, or the spread of many."""
    terms = term_names(fit, names)
    parts = _of_one(fit, terms) if math.prod(fit.shape) == 1 else _of_many(fit, terms)
    return Summary(parts)


def _of_one(fit: "Fit", terms: list[str]) -> Iterator[str | Table]:
    def value(array: Any) -> Any:
        return fit._xp.to_numpy(array).item()

    model, status = fit._fitted.model, Status(value(fit.status))
    yield f"{_title(fit)}\nRows: {_rows(fit)}"
    if has_failed(status):
        yield f"{status.name}: {ADVICE[status]}."
        return
    aliased = [False] * model.has_intercept + fit._xp.to_numpy(fit.aliased).ravel().tolist()
    lines = [
        f"R-squared: {number(value(fit.r2), 4)}{'' if model.has_intercept else ' (uncentred)'}"
    ]
    if not model.has_inference:
        rows = zip(terms, map(number, estimates(fit).ravel()), strict=True)
        yield Table(["", "Estimate"], list(rows))
    else:
        columns = np.stack([fit._xp.to_numpy(a).ravel() for a in fit.infer()], axis=-1)
        cells = (
            ["aliased", *[""] * 5] if is_aliased else map(number, row, (6, 5, 4, 3, 5, 5))
            for row, is_aliased in zip(columns, aliased, strict=True)
        )
        header = ["", "Estimate", "Std. error", "t value", "Pr(>|t|)", "2.5%", "97.5%"]
        yield Table(header, [[term, *row] for term, row in zip(terms, cells, strict=True)])
        f, p, df_num, df_den = map(value, fit._run(wald.overall))
        lines = [
            f"Residual standard error: {number(value(fit.sigma), 5)} "
            f"on {value(fit.df_resid):,} degrees of freedom",
            f"{lines[0]}, adjusted: {number(value(fit.r2_adj), 4)}",
            f"F-statistic: {number(f, 4)} on {df_num:,} and {df_den:,} degrees of freedom, "
            f"p-value: {number(p, 3)}",
            f"Log-likelihood: {number(value(fit.loglik))}, AIC: {number(value(fit.aic))}, "
            f"BIC: {number(value(fit.bic))}",
        ]
        if model.cov == "cluster" and value(fit.df_resid):
            lines.append(f"Clusters: {int(value(fit._run(inference.freedom))) + 1:,}")
    if value(fit._run(_is_perfect)):
        lines.append("The fit is perfect: its residuals are only the rounding of y.")
    if any(aliased):
        left_out = ", ".join(
            term for term, is_aliased in zip(terms, aliased, strict=True) if is_aliased
        )
        lines.append(f"Aliased, as earlier terms explain them: {left_out}")
    if status == Status.INACCURATE:
        lines.append(f"{status.name}: {ADVICE[status]}.")
    yield "\n".join(lines)


def _of_many(fit: "Fit", terms: list[str]) -> Iterator[str | Table]:
    counts = status_counts(fit._xp, fit.status).items()
    statuses = ", ".join(f"{count:,} {status.name}" for status, count in counts) or "none"
    if perfect := np.count_nonzero(fit._xp.to_numpy(fit._run(_is_perfect))):
        statuses += f"; {perfect:,} perfect, with residuals that are only the rounding of y"
    fits = f"Fits: {math.prod(fit.shape):,}, in shape {fit.shape}"
    yield f"{_title(fit)}\n{fits}\nStatus: {statuses}\nRows: {_rows(fit)}"
    measures = {"R-squared": fit.r2, "Sigma": fit.sigma, "Rows used": fit.n_obs}
    columns = estimates(fit).reshape(-1, len(terms)).T
    series = [
        *zip(terms, columns, strict=True),
        *((k, fit._xp.to_numpy(a)) for k, a in measures.items()),
    ]

    def spread(values: Any) -> list[str]:
        known = values[np.isfinite(values)]
        found = np.quantile(known, list(_QUANTILES.values())) if known.size else [math.nan] * 5
        return [*(number(value, 5) for value in found), f"{known.size:,}"]

    yield Table(["", *_QUANTILES, "fits"], [[name, *spread(values)] for name, values in series])
    aliased = fit._xp.to_numpy(fit.aliased).sum(axis=tuple(range(len(fit.shape))))
    slopes = zip(terms[fit._fitted.model.has_intercept :], aliased, strict=True)
    if aliased.any():
        yield "Aliased: " + ", ".join(
            f"{term} in {count:,} fits" for term, count in slopes if count
        )


def _is_perfect(xp: Backend, fitted: inference.FittedModel) -> Array:
    s = fitted.solution
    return is_perfect(xp, s, fitted.model.y_rounding) & ~has_failed(s.status)


def _title(fit: "Fit") -> str:
    model = fit._fitted.model
    if not model.has_inference:
        return "Ridge regression" if model.has_ridge else "Least squares, slopes of minimum norm"
    errors = {"cluster": "clustered", "Newey-West": f"Newey-West ({model.lags} lags)"}
    return f"Least squares, {errors.get(model.cov, model.cov)} standard errors"


def _rows(fit: "Fit") -> str:
    used, absent = fit._xp.to_numpy(fit.n_obs), fit._xp.to_numpy(fit.n_absent).sum()
    reasons = " (missing, masked or of weight 0)" if absent else ""
    text = f"{used.sum():,} used, {absent:,} absent{reasons}"
    return text if used.size == 1 else f"{text}, over all fits"


def estimates(fit: "Fit") -> Any:
    """The terms, `(*S, p)`, in NumPy."""
    intercept, coef = map(fit._xp.to_numpy, (fit.intercept, fit.coef))
    if not fit._fitted.model.has_intercept:
        return coef
    return np.concatenate([intercept[..., None], coef], axis=-1)
