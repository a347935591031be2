"""`frame.fit`."""

from collections.abc import Hashable, Sequence
from typing import Any, Literal

import narwhals.stable.v2 as nw
import numpy as np

from .. import _fit as arrays
from .._backend import Array
from .._covariance import NeweyWest, key_of, keyed
from .._options import read_options
from ._columns import Columns
from ._encoding import Side, from_formula, from_names
from ._keys import Keys
from ._model import Model, Roles
from ._windows import fit_windows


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

    Rows with a null or NaN in a column that is used are dropped and counted.

    Args:
        data: A pandas, polars or pyarrow frame.
        formula: Such as ``"y ~ a * b + np.log(`c d`)"``. It is code, so it must be yours.
        y: In place of a formula: the name of the response, or a list of them.
        x: With `y`: the names of the predictors. Text and categorical columns are factors.
        by: One column or several, whose values make the groups.
        weights: The column of weights.
        window: The number of rows in a rolling window, or "expanding".
        order_by: With `window`, the column that orders the rows. By default the frame does.
        min_obs: With `window`, as in `normeq.fit_rolling`.
        **options: Those of `normeq.fit`. `Cluster` and `NeweyWest` take the name of a column.
    """
    options = {"missing": "drop", **options}
    checked, table = read_options(**options), Columns(data)
    if np.ndim(checked.ridge):
        raise ValueError(
            "A frame takes one ridge at a time. For a path, pass arrays to normeq.fit."
        )
    if window is None and (order_by is not None or min_obs is not None):
        raise TypeError("order_by and min_obs are for rolling fits; give window too.")
    key = key_of(checked.cov)
    by = _as_list(by)
    others = [name for name in (*by, weights, order_by, key) if name is not None]
    response, predictors = _sides(table, formula, y, x, others, checked.model.has_intercept)

    is_complete = table.complete([*response.columns, *predictors.columns, *others])
    if checked.missing != "drop" and not is_complete.all():
        raise ValueError(
            f'Row {np.argmin(is_complete)} has a null or NaN, and missing="propagate" keeps it. '
            "Leave that option out to drop such rows."
        )
    w = is_complete
    if weights is not None:
        w = np.zeros(table.length)
        w[is_complete] = table.numbers(weights, is_complete)
    if not w.any():
        raise ValueError(f"None of the frame's {table.length:,} rows is complete and has weight.")
    X, Y = predictors.encode(table, w != 0), response.encode(table, w != 0)
    if any(levels is not None for levels in (response.levels or {}).values()):
        raise TypeError(
            f"The response {response.columns[0]!r} holds text or categories, not numbers."
        )
    has_targets = Y.shape[1] > 1 or isinstance(y, list)
    Y = Y if has_targets else Y[:, 0]
    options["fit_intercept"] = predictors.has_intercept

    codes = None if key is None else _codes(table, checked.cov, key)

    def options_for(rows: Any) -> dict[str, Any]:
        return options if codes is None else options | {"cov": keyed(checked.cov, codes[rows])}

    groups = Keys(table, by)
    if window is not None:
        order = _order(table, order_by)
        group = np.where(order < 0, -1, groups.codes)
        length = None if window == "expanding" else window
        result = fit_windows(X, Y, w, group, order, length, min_obs, options_for)
    elif by:
        result = arrays.fit_groups(
            X, Y, groups.codes, n_groups=groups.count, weights=w, **options_for(...)
        )
    else:
        result = arrays.fit(
            X, Y, weights=None if w is is_complete and w.all() else w, **options_for(...)
        )
    roles = Roles(response, predictors, has_targets, weights, by, window is not None, order_by)
    became_nan = np.isnan(X.sum(axis=1) + Y.T).reshape(-1, len(w)).all(axis=0)
    is_dropped = ~is_complete | ((w != 0) & became_nan)
    return Model(result, table, roles, groups, int(np.count_nonzero(is_dropped)))


def _sides(
    table: Columns, formula: Any, y: Any, x: Any, others: list[Hashable], has_intercept: bool
) -> tuple[Side, Side]:
    for name in others:
        table.series(name)
    if isinstance(formula, str) and y is None and x is None:
        return from_formula(formula, table, others, has_intercept)
    if formula is None and y is not None and x is not None:
        return from_names(y if isinstance(y, list) else [y], _as_list(x), has_intercept)
    raise TypeError('Give either a formula such as "y ~ a + b", or both y= and x=.')


def _as_list(names: Any) -> list[Hashable]:
    if names is None:
        return []
    return [names] if isinstance(names, str) or not np.iterable(names) else list(names)


def _codes(table: Columns, cov: Any, name: Hashable) -> Array:
    """Each row's cluster or period."""
    if not isinstance(cov, NeweyWest):
        return Keys(table, [name]).codes
    known, periods = table.complete([name]), np.full(table.length, np.nan)
    periods[known] = table.numbers(name, known)
    return periods


def _order(table: Columns, name: Hashable) -> Array:
    """Each row's rank, or -1 where it has none."""
    if name is None:
        return np.arange(table.length)
    if table.series(name).dtype in (nw.String, nw.Categorical, nw.Enum):
        raise TypeError(
            f"order_by column {name!r} holds text, which may not sort in order of time. "
            "Parse it to dates or numbers."
        )
    return Keys(table, [name]).codes
