"""`Model`: a fit that knows its columns."""

from collections.abc import Callable, Hashable
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from .._backend import Array
from .._core.arithmetic.status import Status
from .._input.arrays import Operand
from .._result.fit import Fit, fitted_of
from .._result.summary import Summary, estimates
from ._columns import Columns
from ._encoding import Side
from ._keys import Keys
from ._transforms import Timeline

_STATISTICS = ("n_obs", "n_absent", "rank", "df_resid", "rss", "sigma", "r2", "r2_adj")
_INFERENCE = ("fvalue", "f_pvalue", "loglik", "aic", "bic")


class Roles(NamedTuple):
    """What each column is to the model."""

    response: Side
    predictors: Side
    has_targets: bool
    weights: Hashable
    by: list[Hashable]
    is_rolling: bool
    order_by: Hashable

    def timeline(self, data: Columns) -> Timeline:
        """The order of this frame's rows."""
        return Timeline(data, self.by, self.order_by, self.is_rolling)


class Model:
    """The result of `normeq.frame.fit`. Its frames are of the library that the data came from.

    Attributes:
        fit: The `Fit`: one, or one for each group in sorted order, or one for each row's window
            in the frame's order; then an axis of targets if there are several.
        n_dropped: How many rows no response could use, for a null or NaN.
    """

    def __init__(self, fit: Fit, data: Columns, roles: Roles, groups: Keys, n_dropped: int) -> None:
        self.fit: Fit[np.ndarray[Any, np.dtype[Any]]] = fit
        self.n_dropped, self._roles = n_dropped, roles
        names = roles.by + [roles.order_by] * (roles.is_rolling and roles.order_by is not None)
        self._index = data.index if roles.is_rolling else None
        self._keys = Keys(data, names) if roles.is_rolling else groups
        rows = np.arange(data.length) if roles.is_rolling else groups.example_rows()
        self._labels = data.native(names, rows, {} if names else {"row": rows})

    def __repr__(self) -> str:
        return (
            f"Model({', '.join(self._roles.response.names)} on {len(self.terms)} terms, {self.fit})"
        )

    @property
    def terms(self) -> list[str]:
        """The name of each term, `Intercept` first."""
        predictors = self._roles.predictors
        return ["Intercept"] * predictors.has_intercept + predictors.names

    def table(self, level: float = 0.95) -> Any:
        """A row for each fit and term: its keys, `term`, then the fields of `Fit.infer`.

        With a ridge or a minimum norm there is only `estimate`.
        """
        if fitted_of(self.fit).model.has_inference:
            found = self.fit.infer(level)._asdict()
        else:
            found = {"estimate": estimates(fitted_of(self.fit))}
        return self._frame(len(self.terms), {"term": np.array(self.terms), **found})

    def stats(self) -> Any:
        """A row for each fit: its keys, `status` by name, its counts and its measures of fit."""
        status = np.array([status.name for status in Status])[self.fit.status]
        names = _STATISTICS + _INFERENCE * fitted_of(self.fit).model.has_inference
        return self._frame(
            1, {"status": status, **{name: getattr(self.fit, name) for name in names}}
        )

    def predict(self, data: Any) -> Any:
        """A prediction for every row, by its group's or its window's fit.

        Columns are matched by name, and encoded as they were for the fit. `lag` looks back within
        `data`. A row that lacks a value, or is not estimable, gives NaN.

        Returns:
            A series, or a frame for several targets. In pandas it has the index of `data`.
        """
        table = Columns(data)
        return self._by_response(table, self._at_rows(Fit.predict, table, self._design(table)))

    def residuals(self, data: Any) -> Any:
        """The response, as the formula transforms it, less `predict`; shaped as that is."""
        table = Columns(data)
        y = self._response(table)
        X = self._design(table, _has_response(y))
        return self._by_response(table, self._at_rows(Fit.residuals, table, X, y))

    def interval(
        self,
        data: Any,
        kind: Literal["confidence", "prediction"] = "confidence",
        level: float = 0.95,
    ) -> Any:
        """An interval around each prediction. `kind` and `level` are as in `Fit.interval`.

        Returns:
            A frame with the rows of `data`, and the columns `lower` and `upper`. For several
            targets they are named as in `y_lower`.
        """
        table, roles = Columns(data), self._roles

        def ends(fit: Fit, X: Array, groups: Array | None) -> Array:
            return np.stack(fit.interval(X, kind, level, groups=groups), axis=-1)

        starts = [f"{name}_" for name in roles.response.names] if roles.has_targets else [""]
        names = [start + end for start in starts for end in ("lower", "upper")]
        return table.beside(names, self._at_rows(ends, table, self._design(table)))

    def summary(self) -> Summary:
        """`Fit.summary`, with the names of the terms."""
        return self.fit.summary(self._roles.predictors.names)

    def arrays(self, data: Any) -> dict[str, Any]:
        """A frame as `X`, `y`, `weights` and `groups`, for `fit.score` and `fit.influence`.

        So `model.fit.influence(**model.arrays(data))` gives each row's influence. A rolling model
        has neither method.
        """
        table, roles = Columns(data), self._roles
        y, which = self._response(table), self._which_fit(table)
        w = None
        if roles.weights is not None:
            w = np.nan_to_num(table.numbers(roles.weights), posinf=np.inf, neginf=-np.inf)
        counts = (which >= 0) & _has_response(y)
        X = self._design(table, counts if w is None else counts & (w != 0), is_strict=True)
        groups = np.maximum(which, 0) if roles.by and not roles.is_rolling else None
        return {"X": X, "y": y, "weights": w, "groups": groups}

    def _design(self, table: Columns, rows: Array | None = None, is_strict: bool = False) -> Array:
        """X for these rows or all, with NaN for the others and for those that lack a value.

        A level whose rows the fit all left out gives NaN too, or raises if `is_strict`.
        """
        side = self._roles.predictors
        values = side.evaluate(self._roles.timeline(table)) if table.length else {}
        rows = np.ones(table.length, bool) if rows is None else rows
        for value in values.values():
            rows = rows & ~value.is_missing
        if rows.any() and not is_strict:
            rows = rows & ~side.has_unfitted_level(values)
        if not rows.any():
            return np.full((table.length, len(side.names)), np.nan)
        return side.encode(values, rows)

    def _response(self, table: Columns) -> Array:
        side = self._roles.response
        y = np.empty((0, len(side.names)))
        if table.length:
            y = side.encode(side.evaluate(self._roles.timeline(table)), np.ones(table.length, bool))
        return y if self._roles.has_targets else y[:, 0]

    def _at_rows(self, method: Callable[..., Array], table: Columns, X: Array, *y: Array) -> Array:
        """A method of `Fit` for each row, under the fit that the row belongs to."""
        which, roles = self._which_fit(table), self._roles
        stored = roles.predictors.storage(table)
        if roles.is_rolling:
            fits, rows = self.fit.select(np.maximum(which, 0)), Operand(X[:, None], None, stored)
            found = method(fits, rows, *(a[:, None] for a in y), groups=None)[:, 0]
        else:
            groups = np.maximum(which, 0) if roles.by else None
            found = method(self.fit, Operand(X, None, stored), *y, groups=groups)
        found[which < 0] = np.nan
        return found

    def _by_response(self, table: Columns, values: Array) -> Any:
        names = self._roles.response.names
        found = table.beside(names, values)
        return found if self._roles.has_targets else found[names[0]]

    def _which_fit(self, table: Columns) -> Array:
        """The fit of each row, or -1 where a key is null."""
        keys, roles = self._keys, self._roles
        codes = keys.match(table, "window" if roles.is_rolling else "group")
        if not roles.is_rolling:
            return codes
        if roles.order_by is not None and keys.count == np.count_nonzero(keys.codes >= 0):
            return np.where(codes < 0, -1, keys.example_rows()[codes])
        # The keys do not tell the windows apart, so go by the index, or else by position.
        rows, fitted = np.arange(table.length), self._index
        if fitted is not None and table.index is not None and not table.index.equals(fitted):
            # A default index may have been reset, so it says nothing of where a row came from.
            is_default = table.index.name is None and table.index.equals(pd.RangeIndex(len(rows)))
            names_rows = fitted.is_unique and not is_default
            rows = fitted.get_indexer(table.index) if names_rows else np.full_like(rows, -1)
        elif table.length != len(keys.codes):
            rows = np.full_like(rows, -1)
        if (rows < 0).any() or not np.array_equal(codes, keys.codes[rows]):
            raise ValueError(
                "A rolling model pairs each row with its own window, and neither by and order_by "
                "nor the index tell which that is. Pass the rows that were fitted, in their order, "
                "or fit with an order_by that has no ties."
            )
        return np.where(codes < 0, -1, rows)

    def _frame(self, each: int, fields: dict[str, Array]) -> Any:
        """The keys of the fits, then fields that have this many entries for each."""
        labels, roles = Columns(self._labels), self._roles
        shape = (labels.length, len(roles.response.names), each)
        if roles.has_targets:
            targets = np.broadcast_to(np.array(roles.response.names)[:, None], shape)
            fields = {"target": targets, **fields}
        names = labels.names if roles.by or roles.is_rolling else []
        if clashes := set(names) & set(fields):
            raise ValueError(
                f"The key {clashes.pop()!r} has the name of a result. Rename that column."
            )
        rows = np.repeat(np.arange(shape[0]), shape[1] * each)
        return labels.native(
            names, rows, {name: np.resize(a, len(rows)) for name, a in fields.items()}
        )


def roles_of(model: Model) -> Roles:
    """What each column is to a model, for the pictures of it."""
    return model._roles


def _has_response(y: Array) -> Array:
    """Which rows have a value for at least one response."""
    return ~np.isnan(y).all(axis=tuple(range(1, y.ndim)))
