"""`fit`: the front door."""

from typing import Any, Literal

from ._core.casting import charge_for_cast
from ._core.tiers import estimate
from ._inputs import choice, read_data, read_model
from ._outcome import warn_of
from ._result import Fit
from ._selection import with_target_axes


def fit(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    fit_intercept: bool = True,
    missing: Literal["propagate", "drop"] = "propagate",
    singular: Literal["drop"] = "drop",
    rank_tol: float | None = None,
    precision: Literal["auto", "extended"] = "auto",
) -> Fit:
    """Fit one linear regression by least squares, or many at once.

    Bad values never raise: they set the `status` of their own fit, and one `FitWarning` says so.

    Args:
        X: `(*batch, n, k)`, or `(n,)` for one column. Batch axes of size 1 broadcast.
        y: `(*batch, n, *targets)`, or `(n,)` for the whole batch.
        weights: Precision weights or a boolean mask: `(n,)`, `(*batch, n)` or the shape of `y`.
            A row of weight 0 is absent, whatever it holds.
        fit_intercept: Whether the model has an intercept.
        missing: With "propagate", NaN fails its fit. With "drop", a row with NaN is absent, for
            that fit and target alone.
        singular: With "drop", a column that earlier ones explain is aliased and its slope is NaN.
        rank_tol: Also alias a column whose unexplained norm is below this share of its norm.
            By default only the rounding of the stored values is allowed for.
        precision: "auto" keeps the accuracy promise at the least cost. "extended" always works
            in double words.

    Returns:
        The fits, of shape `(*batch, *targets)`, in the library of the input.

    Examples:
        >>> import normeq
        >>> fit = normeq.fit([[0, 1], [1, 0], [2, 2], [3, 1]], [4, 3, 11, 10])
        >>> print(fit.intercept.round(9), fit.coef.round(9))
        1.0 [2. 3.]
    """
    model = read_model(fit_intercept, singular, rank_tol)
    extended = choice("precision", precision, "auto", "extended") == "extended"
    xp, rows, targets, cast = read_data(X, y, weights, missing)
    solution = estimate(xp, rows.with_a_row(xp), model, extended=extended)
    if cast is not None:
        solution = xp.run(charge_for_cast, solution, cast)
    warn_of(xp, solution.status)
    solution = with_target_axes(xp, solution, rows.x.ndim - 2, targets)
    return Fit(solution, model, len(targets), missing)
