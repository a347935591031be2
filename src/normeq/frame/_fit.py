"""`frame.fit`."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from .._api.fit import grouped_fit, plain_fit, rolling_fit
from .._backend import NUMPY, Array, tree_map
from .._core.inference.estimable import with_only_estimable_terms
from .._input.arrays import Operand
from .._input.codes import check_periods, read_codes
from .._input.covariance import NeweyWest, key_of, keyed
from .._input.options import Options, read_options
from .._input.ridge import PerFit
from .._result.fit import Fit, fitted_of, layout_of, with_names
from .._result.outcome import warn_of
from ._columns import Columns, is_temporal
from ._encoding import Side
from ._expression import Expression, Value
from ._formula import from_formula, from_names
from ._keys import Keys, ranks
from ._model import Model, Roles
from ._values import Categories


def fit(
    data: Any,
    formula: str | None = None,
    *,
    y: Hashable | list[Hashable] = None,
    x: Hashable | Sequence[Hashable] = None,
    by: Hashable | Sequence[Hashable] = None,
    weights: Hashable = None,
    window: int | Literal["expanding"] | None = None,
    order_by: Hashable = None,
    min_obs: int | None = None,
    **options: Any,
) -> Model:
    """Fit a regression to a frame, to each of its groups, or to rolling windows.

    Transforms see the whole frame. Then each response drops the rows that lack a value it needs.
    A named level of a pandas index may be used wherever a column may.

    Args:
        data: A pandas, polars or pyarrow frame.
        formula: Such as ``"y ~ a * b + np.log(`c d`)"``. It is code, so it must be yours.
        y: In place of a formula: the name of the response, or a list of them.
        x: With `y`: the names of the predictors. Text and categorical columns are factors.
        by: One column or several, whose values make the groups.
        weights: The column of weights.
        window: The number of rows in a rolling window, or "expanding".
        order_by: The column that orders the rows, for `window` and for `lag`. By default the frame
            does.
        min_obs: A fit with fewer rows is `TOO_FEW_ROWS`. With `window` it defaults to that.
        **options: Those of `normeq.fit`. `Cluster` and `NeweyWest` take the name of a column.
    """
    options |= {} if window is not None else {"min_obs": min_obs}
    checked, table = read_options(**{"missing": "drop", **options}), Columns(data)
    if np.ndim(checked.ridge):
        raise ValueError(
            "A frame takes one ridge at a time. For a path, pass arrays to normeq.fit."
        )
    if checked.columns is not None:
        raise TypeError("A frame's columns are chosen by its formula. For masks, pass arrays.")
    by, key = _as_list(by), key_of(checked.cov)
    others = [name for name in (*by, weights, order_by, key) if name is not None]
    response, predictors = _sides(table, formula, y, x, others, checked.model.has_intercept)
    roles = Roles(
        response, predictors, isinstance(y, list), weights, by, window is not None, order_by
    )
    order = ranks(table, order_by)

    x_values, y_values = (side.evaluate(roles.timeline(table)) for side in (predictors, response))
    for factor, value in y_values.items():
        if isinstance(value.data, Categories):
            raise TypeError(f"The response {factor.label!r} holds text or categories, not numbers.")
    Y = response.encode(y_values, np.ones(table.length, bool))
    is_complete = table.complete(others) & ~np.isnan(Y).all(axis=1)
    for value in x_values.values():
        is_complete &= ~value.is_missing
    w = is_complete if weights is None else np.where(is_complete, table.numbers(weights), 0.0)
    if not w.any():
        raise _no_rows(table, others, x_values | y_values)
    if checked.missing != "drop" and (has_gap := ~is_complete | np.isnan(Y).any(axis=1)).any():
        raise ValueError(
            f'Row {np.argmax(has_gap)} has a null or NaN, and missing="propagate" keeps it. '
            "Leave that option out to drop such rows."
        )
    predictors.learn(x_values, (w != 0)[:, None] & ~np.isnan(Y), table)
    X = predictors.encode(x_values, w != 0)
    roles = roles._replace(has_targets=roles.has_targets or Y.shape[1] > 1)
    Y = Y if roles.has_targets else Y[:, 0]

    groups = Keys(table, by)
    if isinstance(checked.ridge, PerFit):
        _check_per_fit(checked.ridge, (groups.count,) * bool(by) + Y.shape[1:], window is not None)
    group = np.where(order < 0, -1, groups.codes)
    length = None if window == "expanding" else window

    def fitted(X: Any, Y: Any, options: Options, min_obs: int | None) -> Fit:
        if window is not None:
            return _fit_windows(X, Y, group, order, length, min_obs, options)
        if by:
            return grouped_fit(X, Y, groups.codes, groups.count, options)
        return plain_fit(X, Y, options)

    checked = checked._replace(
        model=replace(checked.model, has_intercept=predictors.has_intercept),
        weights=None if weights is None and w.all() and window is None else w,
        cov=checked.cov if key is None else keyed(checked.cov, _codes(table, checked.cov, key, w)),
        checks_time=False,
    )
    stored_X = Operand(X, None, predictors.storage(table))
    result = fitted(stored_X, Operand(Y, None, response.storage(table)), checked, min_obs)

    def rows_with(is_chosen: Array) -> Array:
        """How many of these rows each fit has."""
        counting = read_options(weights=is_chosen & (w != 0), missing="drop")
        return fitted(Operand(X[:, :0]), Operand(Y), counting, 0 if window else None).n_obs

    result = _without_mislabelled(result, predictors, x_values, rows_with)
    targets = tuple(response.names) if roles.has_targets else None
    result = with_names(result, tuple(predictors.names), targets)
    status = result.status
    if window is not None:
        least = min_obs or length or X.shape[1] + predictors.has_intercept
        rows_so_far = pd.Series(order).groupby(group, sort=False).rank(method="first").to_numpy()
        status = status[(rows_so_far >= least) & (group >= 0)]
    warn_of(status)
    return Model(result, table, roles, groups, int(np.count_nonzero(~is_complete)))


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


def _fit_windows(
    X: Operand,
    y: Operand,
    group: Array,
    order: Array,
    window: int | None,
    min_obs: int | None,
    options: Options,
) -> Fit:
    """The window that ends at each row, in the rows' own order.

    Groups of like size are padded into one batch, so padding at most doubles the data.
    """
    rows, size = np.lexsort((order, group)), np.unique(group, return_counts=True)[1]
    start = np.cumsum(size) - size  # Of each group, among those sorted rows.
    magnitude, key = np.frexp(size)[1], key_of(options.cov)
    fits, sources = [], []
    for alike in (magnitude == each for each in np.unique(magnitude)):
        place = np.arange(size[alike].max())
        is_own = place < size[alike, None]
        index = rows[start[alike, None] + np.where(is_own, place, 0)]
        w = options.weights[index]
        w[~is_own] = 0
        own = options._replace(
            weights=w, cov=keyed(options.cov, None if key is None else key[index])
        )
        own_X, own_y = (a._replace(values=a.values[index]) for a in (X, y))
        fits.append(rolling_fit(own_X, own_y, window, min_obs, own)[0].select(is_own))
        sources.append(index[is_own])
    restore = np.argsort(np.concatenate(sources))

    def joined(*parts: Array) -> Array:
        # Targets may share their designs in one batch and not in another.
        shape = np.broadcast_shapes(*(part.shape[1:] for part in parts))
        parts = tuple(
            np.broadcast_to(part, (len(source), *shape))
            for part, source in zip(parts, sources, strict=True)
        )
        return np.concatenate(parts)[restore]

    return tree_map(joined, *fits)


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
    solution = NUMPY.execution.run(
        with_only_estimable_terms, fitted.solution, fitted.model, lacks_base
    )
    return Fit(replace(fitted, solution=solution), layout_of(result))
