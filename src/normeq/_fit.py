"""`fit`: the front door."""

from typing import Any, Literal

from ._backend import tree_map
from ._core.casting import charge_for_cast
from ._core.regress import regress
from ._inputs import read_data, read_model
from ._outcome import warn_of
from ._result import Fit
from ._selection import with_target_axes


def fit(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    fit_intercept: bool = True,
    ridge: Any = None,
    missing: Literal["propagate", "drop"] = "propagate",
    singular: Literal["drop", "minimum_norm"] = "drop",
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
        ridge: Adds `ridge * sum(coef**2)` to the weighted sum of squares; the intercept is free.
            A 1-D path adds a leading axis to the fits and costs one pass over the data.
        missing: With "propagate", NaN fails its fit. With "drop", a row with NaN is absent, for
            that fit and target alone.
        singular: With "drop", a column that earlier ones explain is aliased and its slope is NaN.
            With "minimum_norm", the slopes are those of least norm among all that fit as well.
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
    model = read_model(fit_intercept, ridge, singular, rank_tol, precision)
    xp, rows, targets, cast, ridge = read_data(X, y, weights, missing, ridge=ridge)
    if ridge is not None:
        rows = tree_map(lambda a: a[(*[None] * ridge.ndim, ...)], rows)
        ridge = xp.reshape(ridge, (*ridge.shape, *[1] * (len(rows.shape) - ridge.ndim)))
    solution = regress(xp, rows.with_a_row(xp), model, ridge)
    if cast is not None:
        solution = xp.run(charge_for_cast, solution, cast)
    warn_of(xp, solution.status)
    solution = with_target_axes(xp, solution, rows.x.ndim - 2, targets)
    return Fit(solution, model, len(targets), missing)
