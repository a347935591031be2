"""`frame.fit`."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._api.fit import grouped_fit, plain_fit
from .._api.types import Duration
from .._backend import NUMPY, Array, replace
from .._core.inference.estimable import with_only_estimable_terms
from .._core.models.effects.dummies import Dummies
from .._core.models.effects.levels import without_singletons
from .._input.arrays import Operand
from .._input.codes import check_periods, read_codes
from .._input.covariance import NeweyWest, keyed, keys_of
from .._input.effects import Effects
from .._input.options import Options, read_options
from .._input.ridge import PerFit
from .._result.fit import Fit, fitted_of, layout_of, with_names
from .._result.outcome import warn_of
from ._columns import Columns, is_temporal
from ._encoding import Side
from ._expression import Expression, Value
from ._formula import from_formula, from_names, split_effects
from ._keys import Keys, check_order
from ._model import Model, Roles
from ._values import Categories
from ._windows import Windows


def fit(
    data: Any,
    formula: str | None = None,
    *,
    y: Hashable | list[Hashable] = None,
    x: Hashable | Sequence[Hashable] = None,
    absorb: Hashable | Sequence[Hashable] = None,
    by: Hashable | Sequence[Hashable] = None,
    weights: Hashable = None,
    window: int | Duration | None = None,
    halflife: float | Duration | None = None,
    order_by: Hashable = None,
    min_obs: int | None = None,
    **options: Any,
) -> Model:
    """Fit a regression to a frame, to each of its groups, or to rolling windows.

    Transforms see the whole frame. Then each response drops the rows that lack a value it needs.
    A named level of a pandas index may be used wherever a column may.

    Args:
        data: A pandas, polars or pyarrow frame.
        formula: Such as ``"y ~ a * b + np.log(`c d`)"``, or `"y ~ a | firm + year"` with fixed
            effects. It is code, so it must be yours.
        y: In place of a formula: the name of the response, or a list of them.
        x: With `y`: the names of the predictors. Text and categorical columns are factors.
        absorb: One column or several, each of whose values has a fixed effect.
        by: One column or several, whose values make the groups.
        weights: The column of weights.
        window: The number of rows in a rolling window, a duration such as "365d", or "expanding".
        halflife: In place of `window`: the age at which a row's weight is halved, as a number of
            rows or a duration.
        order_by: The column that orders the rows, for windows and for `lag`. By default the frame
            does. A duration needs one of dates.
        min_obs: A fit with fewer rows is `TOO_FEW_ROWS`. It defaults as in `normeq.fit_rolling`.
        **options: Those of `normeq.fit`. `Cluster` and `NeweyWest` take the name of a column.
    """
    is_rolling = window is not None or halflife is not None
    options |= {} if is_rolling else {"min_obs": min_obs}
    checked, table = _read_options(options), Columns(data)
    by, keys = _as_list(by), keys_of(checked.cov)
    formula, sets = split_effects(formula, _as_list(absorb))
    others = [n for n in (*by, weights, order_by, *keys, *itertools.chain(*sets)) if n is not None]
    has_intercept = checked.model.has_intercept or bool(sets)
    response, predictors = _sides(table, formula, y, x, others, has_intercept)
    if sets:  # The effects span the constant, so a factor needs a base level.
        predictors = predictors.with_intercept()
    roles = Roles(response, predictors, isinstance(y, list), weights, by, is_rolling, order_by)
    check_order(table, order_by)

    groups, effects = Keys(table, by), [Keys(table, names) for names in sets]
    rows = _encode(table, roles, others, effects, checked.missing)
    roles = roles._replace(has_targets=roles.has_targets or rows.Y.shape[1] > 1)
    X = Operand(rows.X, None, predictors.storage(table))
    Y = Operand(rows.Y if roles.has_targets else rows.Y[:, 0], None, response.storage(table))
    if isinstance(checked.ridge, PerFit):
        _check_per_fit(checked.ridge, (groups.count,) * bool(by) + Y.values.shape[1:], is_rolling)
    levels = [Effects(each.codes, each.count) for each in effects]
    checked = _read_options(options | {"absorb": levels}) if levels else checked
    checked = checked._replace(
        model=replace(checked.model, has_intercept=predictors.has_intercept),
        weights=None if weights is None and rows.w.all() else rows.w,
        cov=keyed(checked.cov, [_codes(table, checked.cov, key, rows.w) for key in keys]),
        checks_time=False,
        has_gaps=rows.has_gaps,
    )
    windows = Windows(table, groups, order_by, window, halflife) if is_rolling else None

    def fitted(X: Operand, Y: Operand, options: Options, least: Any) -> tuple[Fit, Array]:
        """The fits, and the statuses to warn of."""
        if windows is not None:
            return windows.fit(X, Y, options, least)
        fit = (
            grouped_fit(X, Y, groups.codes, groups.count, options)
            if by
            else plain_fit(X, Y, options)
        )
        return fit, fit.status

    result, status = fitted(X, Y, checked, min_obs)

    def rows_with(is_chosen: Array) -> Array:
        """How many of these rows each fit has."""
        if levels:
            return np.count_nonzero(rows.is_fitted[is_chosen], axis=0).reshape(result.shape)
        counting = read_options(weights=is_chosen & (rows.w != 0), missing="drop")
        return fitted(Operand(rows.X[:, :0]), Y, counting, 0)[0].n_obs

    result = _without_mislabelled(result, predictors, rows.x_values, rows_with)
    targets = tuple(response.names) if roles.has_targets else None
    warn_of(status)
    result = with_names(result, tuple(predictors.names), targets)
    return Model(result, table, roles, groups, effects, rows.n_dropped)


class _Encoded(NamedTuple):
    """The rows of a frame, as matrices."""

    X: Array
    Y: Array  # (n, responses)
    w: Array  # The weights or a mask, with 0 for a row that no response can use.
    is_fitted: Array  # (n, responses); beside factors, without rows that are alone in their level
    x_values: dict[Expression, Value]
    has_gaps: bool  # Whether some rows serve only some of the responses.
    n_dropped: int


def _encode(
    table: Columns, roles: Roles, others: list[Hashable], effects: list[Keys], missing: str
) -> _Encoded:
    """Evaluate both sides, find the rows that count, and learn each factor's levels from those."""
    sides = predictors, response = roles.predictors, roles.response
    x_values, y_values = (side.evaluate(roles.timeline(table)) for side in sides)
    for factor, value in y_values.items():
        if isinstance(value.data, Categories):
            raise TypeError(f"The response {factor.label!r} holds text or categories, not numbers.")
    Y = response.encode(y_values, np.ones(table.length, bool))
    has_y = Y == Y
    is_complete = table.complete(others) & has_y.any(axis=1)
    for value in x_values.values():
        is_complete &= ~value.is_missing
    w = is_complete
    if roles.weights is not None:
        w = np.where(is_complete, table.numbers(roles.weights), 0.0)
    if not w.any():
        raise _no_rows(table, others, x_values | y_values)
    if missing != "drop" and (has_gap := ~is_complete | ~has_y.all(axis=1)).any():
        raise ValueError(
            f'Row {np.argmax(has_gap)} has a null or NaN, and missing="propagate" keeps it. '
            "Leave that option out to drop such rows."
        )
    is_fitted = w.astype(bool, copy=False)[:, None] & has_y
    has_factors = any(isinstance(value.data, Categories) for value in x_values.values())
    if effects and has_factors and (is_left := _without_singletons(effects, is_fitted)).any():
        is_fitted, w = is_left, w * (is_left.any(axis=1) | (w < 0))  # A bad weight stays bad.
    counts = is_fitted.any(axis=1)
    predictors.learn(x_values, is_fitted, table)
    has_gaps = Y.shape[1] > 1 and not has_y[counts].all()
    dropped = table.length - int(np.count_nonzero(is_complete))
    return _Encoded(
        predictors.encode(x_values, counts), Y, w, is_fitted, x_values, has_gaps, dropped
    )


def _without_singletons(effects: list[Keys], is_fitted: Array) -> Array:
    """The rows that the fit will keep for each response. Only these may give a factor its base."""
    codes = tuple(np.maximum(keys.codes, 0)[None] for keys in effects)
    dummies = Dummies(codes, None, tuple(keys.count for keys in effects))
    return without_singletons(NUMPY, dummies, is_fitted.T).T


def _read_options(options: dict[str, Any]) -> Options:
    checked = read_options(**{"missing": "drop", **options})
    if np.ndim(checked.ridge):
        raise ValueError(
            "A frame takes one ridge at a time. For a path, pass arrays to normeq.fit."
        )
    if checked.columns is not None:
        raise TypeError("A frame's columns are chosen by its formula. For masks, pass arrays.")
    return checked


def _sides(
    table: Columns, formula: Any, y: Any, x: Any, others: list[Hashable], has_intercept: bool
) -> tuple[Side, Side]:
    for name in others:
        table.series(name)
    if isinstance(formula, str) and y is None and x is None:
        return from_formula(formula, table, others, has_intercept)
    if formula is None and y is not None and x is not None and _as_list(y):
        return from_names(y if isinstance(y, list) else [y], _as_list(x), table, has_intercept)
    raise TypeError('Give either a formula such as "y ~ a + b", or both y= and x=.')


def _check_per_fit(ridge: PerFit, fits: tuple[int, ...], is_rolling: bool) -> None:
    """Refuse ridges that would make fits for which the frame has no labels."""
    shape = np.shape(ridge.values)
    own = (1,) * (len(fits) - len(shape)) + shape
    if (
        is_rolling
        or len(own) > len(fits)
        or any(m not in (1, n) for m, n in zip(own, fits, strict=True))
    ):
        raise ValueError(
            "With a frame, PerFit takes one ridge for each group in sorted order and each "
            f"response, in shape {fits}, and no window. For more, pass arrays."
        )


def _as_list(names: Any) -> list[Hashable]:
    if names is None:
        return []
    return [names] if isinstance(names, str) or not np.iterable(names) else list(names)


def _no_rows(table: Columns, others: list[Hashable], values: dict[Expression, Value]) -> ValueError:
    """The error for a frame that leaves nothing to fit. It names what lacks the most rows."""
    names = [*others, *(name for factor in values for name in factor.columns.values())]
    counts = {f"Column {name!r}": int(table.complete([name]).sum()) for name in names}
    counts |= {f.label: int((~v.is_missing).sum()) for f, v in values.items() if not f.is_column}
    fewest = min(counts, key=counts.__getitem__)
    values_left = f"values in only {counts[fewest]:,}" if counts[fewest] else "no values"
    cause = f" {fewest} has {values_left}." if counts[fewest] < table.length else ""
    return ValueError(
        f"None of the frame's {table.length:,} rows is complete and has weight.{cause}"
    )


def _codes(table: Columns, cov: Any, name: Hashable, w: Array) -> Array:
    """Each row's cluster or period, from 0; -1 where it has none. Each date is one period."""
    if not isinstance(cov, NeweyWest) or is_temporal(table.variable(name, is_checked=False)[0]):
        codes = Keys(table, [name]).codes
    else:
        known = table.complete([name])
        is_integer = table.series(name).dtype.is_integer()
        times = table.values(name, known) if is_integer else table.numbers(name)[known]
        codes = np.full(table.length, -1)
        codes[known] = read_codes(NUMPY, f"Column {name!r}", times, None, codes, relative=True)
    if isinstance(cov, NeweyWest):
        check_periods(codes[w != 0], cov.lags)
    return codes


def _without_mislabelled(
    result: Fit, side: Side, values: dict[Expression, Value], rows_with: Callable[[Array], Array]
) -> Fit:
    """NaN for the terms that are not estimable, in each fit that lacks a factor's base level.

    Leaving out the aliased column would make another level the base, under the old names.
    """
    if not side.levels or not (aliased := result.aliased).any():
        return result
    lacks_base = np.zeros(result.shape, bool)
    for factor, has_base in side.base_levels(values).items():
        is_hit = aliased[..., [factor in term for term in side.factors_of]].any(axis=-1)
        if is_hit.any():
            lacks_base |= is_hit if has_base is None else is_hit & (rows_with(has_base) == 0)
    if not lacks_base.any():
        return result
    fitted = fitted_of(result)
    whole = fitted.unpacked(NUMPY)
    solution = NUMPY.execution.run(
        with_only_estimable_terms, whole.solution, whole.model, lacks_base
    )
    solution = replace(fitted.solution, is_withheld=solution.is_withheld)
    return Fit(replace(fitted, solution=solution), layout_of(result))
