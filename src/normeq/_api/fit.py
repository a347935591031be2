"""Fits of data in memory. Each reads its arguments, deals out the rows, and calls `_solve`."""

import functools
import math
from typing import Any, Literal, Unpack

from .._backend import Array, Backend, backend_of, not_for_torch_compile, replace
from .._core.data.groups import Codes, grouped
from .._core.data.problems import RowSource
from .._core.data.rows import Rows
from .._core.data.window_rows import windows_in
from .._core.inference.estimates import FittedModel
from .._core.models.effects.absorb import with_effects
from .._core.models.least_squares import suits_dual
from .._core.models.leave_one_out.choice import choose_ridge
from .._core.models.regression import regression
from .._core.models.small import is_small, small_fit
from .._core.solve.casting import flag_lossy_cast
from .._core.solve.solution import LinearModel
from .._input.codes import check_time, read_groups, with_key, with_levels
from .._input.covariance import Covariance, whole_number
from .._input.effects import Absorb
from .._input.labels import column_names
from .._input.limits import (
    check_group_count,
    check_not_labels,
    check_result,
    check_robust_windows,
    result_bytes,
)
from .._input.options import Keywords, Options, read_options, refuse_effects
from .._input.per_fit import repeat_targets, with_added_axes
from .._input.ridge import LeaveOneOut, PerFit
from .._input.shapes import Data, read_data
from .._input.windows import Timing, read_spans
from .._result.fit import Fit, fitted_of, layout_of
from .._result.layout import Layout, with_target_axes
from .._result.outcome import about_constant_column, warn_of
from .types import Duration, Input, Library


@not_for_torch_compile
def fit(
    X: Input[Library],
    y: Input[Library],
    *,
    weights: Input[Library] | None = None,
    fit_intercept: bool = True,
    ridge: Input[Library] | PerFit | LeaveOneOut | None = None,
    missing: Literal["propagate", "drop"] = "propagate",
    min_obs: int | None = None,
    columns: Input[Library] | None = None,
    positive: bool = False,
    singular: Literal["drop", "minimum_norm"] = "drop",
    rank_tol: float | None = None,
    cov: Covariance = "classical",
    absorb: Absorb = None,
    precision: Literal["auto", "fast", "extended"] = "auto",
) -> Fit[Library]:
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
            `PerFit` gives each fit its own penalty, and `LeaveOneOut` chooses one for each.
        missing: With "propagate", NaN fails its fit. With "drop", a row with NaN is absent, for
            that fit and target alone.
        min_obs: A fit with fewer rows present is `TOO_FEW_ROWS`.
        columns: Booleans that say which columns each fit has. They broadcast against `(*S, k)`, for
            fits of shape `S`, and may enlarge it. A column that is off has a slope of 0.
        positive: Whether the slopes must be at least 0. The intercept is free.
        singular: With "drop", a column that earlier ones explain is aliased and its slope is NaN.
            With "minimum_norm", the slopes are those of least norm among all that fit as well.
        rank_tol: Also alias a column whose unexplained norm is below this share of its norm.
            By default only the rounding of the stored values is allowed for.
        cov: The covariance that inference uses: "classical", "HC0" to "HC3", a `Cluster`, a list
            of two, or a `NeweyWest`.
        absorb: Fixed effects, as `Effects` or a list of them. They take the place of the intercept,
            and the results are those of the fit with a dummy for each level.
        precision: "auto" keeps the accuracy promise at the least cost. "extended" always works
            in double-double. "fast" makes one pass and one factorisation, and a fit that may then
            miss the promise is `INACCURATE`.

    Returns:
        The fits, of shape `(*batch, *targets)`, in the library of the input.

    Examples:
        >>> import normeq
        >>> fit = normeq.fit([[0, 1], [1, 0], [2, 2], [3, 1]], [4, 3, 11, 10])
        >>> print(fit.intercept.round(9), fit.coef.round(9))
        1.0 [2. 3.]
    """
    options = read_options(
        weights=weights,
        fit_intercept=fit_intercept,
        ridge=ridge,
        missing=missing,
        min_obs=min_obs,
        columns=columns,
        positive=positive,
        singular=singular,
        rank_tol=rank_tol,
        cov=cov,
        absorb=absorb,
        precision=precision,
    )
    return _with_warning(plain_fit(X, y, options))


def plain_fit(X: Any, y: Any, options: Options) -> Fit:
    """`fit`, with no warning."""
    has_dual = options.model.has_dual and options.columns is None and not options.absorb
    data = _read(X, y, options, has_dual=has_dual)
    xp, (ridge, columns), has_targets = data.xp, data.per_fit, bool(data.targets)
    is_one = columns is None and (ridge is None or not ridge.values.ndim) and len(data.targets) < 2
    if not (is_one and data.cast is None and is_small(xp, data.rows, options.model)):
        return _solve(X, y, data, data.rows.nonempty(xp), options, "plain")
    problem = data.rows, data.model_for(options.model), ridge and ridge.values[()]
    fitted = xp.execution.run(small_fit, *problem, has_targets)
    if fitted.solution.status.ndim > has_targets:
        fitted = with_target_axes(xp, fitted, 0, ())
    return Fit(fitted, _layout(X, y, data, options, "plain"))


def _solve(X: Any, y: Any, data: Data, source: RowSource, options: Options, kind: str) -> Fit:
    """Solve the normal equations of every fit in `source`, and lay the result out as y is."""
    xp, candidates = data.xp, data.per_fit.ridge
    ridge, columns = data.per_fit.against(xp, source.shape[:-1], data.targets)
    model = replace(data.model_for(options.model), columns=columns)
    if ridge is not None or columns is not None:
        source = _with_axes_of(xp, source, model, ridge, kind)
    check_result(_size(xp, source, model, ridge))
    if candidates is not None and ridge is None:
        fitted = FittedModel(choose_ridge(xp, source, model, candidates.values), None, model)
    else:
        fitted = (with_effects if options.absorb else regression)(xp, source, model, ridge)  # type: ignore[arg-type]
    if data.cast is not None:
        fitted = replace(
            fitted, solution=flag_lossy_cast(xp, fitted.solution, fitted.model, data.cast)
        )
    fitted = with_target_axes(xp, fitted, len(source.shape) - 1, data.targets)
    return Fit(fitted, _layout(X, y, data, options, kind))


def _layout(X: Any, y: Any, data: Data, options: Options, kind: str) -> Layout:
    names = column_names(y)
    names = names if names is None or len(names) == math.prod(data.targets) else None
    return Layout(
        len(data.targets), kind, options.missing, column_names(X), names, data.has_weights
    )


@not_for_torch_compile
def fit_groups(
    X: Input[Library],
    y: Input[Library],
    groups: Any,
    *,
    n_groups: int | None = None,
    **options: Unpack[Keywords],
) -> Fit[Library]:
    """Fit one regression to each group of the rows of a table.

    Args:
        X: `(n, k)`, or `(n,)` for one column.
        y: `(n, *targets)`.
        groups: Each row's group, as integers from 0 in any order: `(n,)`.
        n_groups: One more than the largest code by default. It must be given under `jax.jit`.
        **options: Those of `fit`.

    Returns:
        The fits, of shape `(n_groups, *targets)`. Their methods that take rows need `groups=`.

    Examples:
        >>> import normeq
        >>> fit = normeq.fit_groups([0, 0, 1, 1, 2, 2], [1, 5, 3, 4, 5, 3], [0, 1, 0, 1, 0, 1])
        >>> print(fit.coef.round(9).ravel())
        [ 2. -1.]
    """
    return _with_warning(grouped_fit(X, y, groups, n_groups, read_options(**options)))


def grouped_fit(X: Any, y: Any, groups: Any, n_groups: int | None, options: Options) -> Fit:
    """`fit_groups`, with no warning."""
    refuse_effects(options, "groups")
    data = _read(X, y, options)
    xp, rows = data.xp, data.rows
    if rows.x.ndim > 2:
        raise ValueError(
            f"X has shape {tuple(rows.x.shape)}, but fit_groups takes one table, "
            "of shape (rows, columns). Stack the tables, and give each its own codes."
        )
    count = None if n_groups is None else whole_number("n_groups", n_groups, 0)
    codes, count = read_groups(xp, groups, X, rows, count)
    size = count * _size(xp, rows, replace(options.model, has_ridge=False, minimum_norm=False))
    if n_groups is None:
        check_not_labels(xp, codes, count, size)
    check_group_count(count, rows.n)
    check_result(size)
    if not rows.n:
        codes = xp.full((1,), -1, dtype=codes.dtype, device=xp.device(codes))
    source = grouped(xp, rows.nonempty(xp), Codes(codes, count))
    return _solve(X, y, data, source, options, "groups")


@not_for_torch_compile
def fit_rolling(
    X: Input[Library],
    y: Input[Library],
    window: float | Duration | None,
    *,
    time: Any = None,
    halflife: float | Duration | None = None,
    **options: Unpack[Keywords],
) -> Fit[Library]:
    """Fit one regression to the window of rows that ends at each row.

    Args:
        X: `(*batch, n, k)`, or `(n,)` for one column.
        y: `(*batch, n, *targets)`.
        window: Its length: fit `i` has rows `i - window + 1` to `i`, or those with
            `time[i] - window < time <= time[i]`. With None it expands from the first row.
        time: Sorted numbers or dates, `(n,)`. With dates, `window` and `halflife` are durations,
            such as "365d".
        halflife: With a `window` of None, the age at which a row's weight is halved. It is in
            rows, or in the units of `time`.
        **options: Those of `fit`. By default `min_obs` is `window` if that counts rows, and
            otherwise the number of terms.

    Returns:
        The fits, of shape `(*batch, n, *targets)`. Their methods pair row `i` with fit `i`, which
        has seen that row. For forecasts, pass them `lag=1`.

    Examples:
        >>> import normeq
        >>> print(normeq.fit_rolling([0, 1, 2, 3], [0, 1, 3, 7], 3).coef.round(9).ravel())
        [nan nan 1.5 3. ]
    """
    min_obs, timing = options.pop("min_obs", None), Timing(window, halflife, time)
    return _with_warning(*rolling_fit(X, y, timing, min_obs, read_options(**options)))


def rolling_fit(
    X: Any, y: Any, timing: Timing, min_obs: int | None, options: Options
) -> tuple[Fit, Array]:
    """`fit_rolling`, with no warning; and which windows are past the warm-up, along their axis."""
    refuse_effects(options, "windows")
    data = _read(X, y, options)
    xp, rows, model = data.xp, data.rows, options.model
    spans, periods = read_spans(xp, timing, X, rows)
    counts_rows = timing.window is not None and timing.time is None
    least = timing.window if counts_rows else rows.k + model.has_intercept
    least = least if min_obs is None else whole_number("min_obs", min_obs, 0)
    if counts_rows and least > timing.window:
        raise ValueError(
            f"min_obs is {least}, so no window of {timing.window} rows could reach it."
        )
    least = int(min(least, rows.n + 1))  # More would change nothing.
    visits_rows = model.cov != "classical" or model.chooses_ridge or model.positive
    if visits_rows:
        check_robust_windows(rows.n, spans.longest, spans.is_traced and timing.window is not None)
    reads_factor = visits_rows or model.minimum_norm or data.cast is not None or xp.differentiates
    model = replace(
        model, has_halflife=spans.clock is not None, is_packed=not reads_factor and rows.k > 0
    )
    fit = _solve(
        X, y, data, windows_in(xp, rows, spans, least), options._replace(model=model), "rolling"
    )
    so_far = spans.last if timing.series is None else spans.last - timing.series
    is_due = xp.reshape(so_far >= least - 1, (rows.n, *[1] * len(data.targets)))
    return Fit(fitted_of(fit), replace(layout_of(fit), periods=periods)), is_due


def _with_axes_of(
    xp: Backend, source: RowSource, model: LinearModel, ridge: Array | None, kind: str
) -> RowSource:
    """The rows, with the axes that ridges and masks add to their fits, and each mask's own gaps."""
    axes = model.columns.ndim - 1 if ridge is None else ridge.ndim  # type: ignore[union-attr]
    source = with_added_axes(source, axes - len(source.shape))
    if kind != "plain" and model.shape_with(source.shape, ridge)[-2] != source.shape[-2]:
        raise ValueError(
            "PerFit and columns can add axes, but not more groups or windows than there are."
        )
    return source if model.columns is None else source.with_gaps_in(xp, model.columns)


def _with_warning(result: Fit, is_due: Array | None = None) -> Fit:
    """Warn of the fits that are not `OK`, among those that are due to be."""
    fitted = fitted_of(result)
    status = fitted.solution.status
    status = status if is_due is None else backend_of(status).where(is_due, status, 0)
    warn_of(status, advice=functools.partial(about_constant_column, fitted))
    return result


def _read(X: Any, y: Any, options: Options, *, has_dual: bool = False) -> Data:
    """The data, with each row's cluster or period, and as many targets as its options make."""
    per_fit = {"ridge": options.ridge, "columns": options.columns}
    missing = options.missing if options.has_gaps else "propagate"
    data = read_data(X, y, options.weights, missing, has_dual=has_dual, **per_fit)
    rows = with_key(data.xp, data.rows, options.cov, X)
    if options.absorb:
        rows = with_levels(data.xp, rows, options.absorb, X)
    if options.checks_time:
        check_time(data.xp, rows, options.cov)
    if (targets := data.per_fit.enlarged(data.targets)) != data.targets:
        y, w = repeat_targets(data.xp, (rows.y, rows.w), -1, data.targets, targets)
        rows = replace(rows, y=data.xp.broadcast_to(y, (*y.shape[:-1], math.prod(targets))), w=w)
    return data if rows is data.rows else data._replace(rows=rows, targets=targets)


def _size(xp: Backend, rows: RowSource, model: LinearModel, ridge: Array | None = None) -> int:
    """The bytes in the result."""
    fits = model.shape_with(rows.shape, ridge)
    designs = fits if model.positive else model.shape_with(rows.design_shape, ridge)
    order = rows.n if suits_dual(xp, rows, model) else rows.k
    is_robust = model.cov != "classical"
    levels = sum(rows.level_counts) if isinstance(rows, Rows) else 0
    order = rows.k if levels else order
    return result_bytes(
        xp, rows.dtype, rows.k, fits, designs, is_robust=is_robust, order=order, levels=levels
    )
