"""`Model`: a fit that knows its columns."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from .._backend import Array
from .._core.status import Status
from .._result import Fit
from .._summary import Summary, estimates
from ._columns import Columns
from ._encoding import Side
from ._keys import Keys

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


class Model:
    """The result of `normeq.frame.fit`. Its frames are of the library that the data came from.

    Attributes:
        fit: The `Fit`: one, or one for each group in sorted order, or one for each row's window
            in the frame's order; then an axis of targets if there are several.
        n_dropped: How many rows had a null or NaN.
    """

    def __init__(self, fit: Fit, data: Columns, roles: Roles, groups: Keys, n_dropped: int) -> None:
        self.fit, self.n_dropped, self._roles = fit, n_dropped, roles
        names = roles.by + [roles.order_by] * (roles.order_by is not None)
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
        found = (
            self.fit.infer(level)._asdict() if self._infers else {"estimate": estimates(self.fit)}
        )
        return self._frame(len(self.terms), {"term": np.array(self.terms), **found})

    def stats(self) -> Any:
        """A row for each fit: its keys, `status` by name, its counts and its measures of fit."""
        status = np.array([status.name for status in Status])[self.fit.status]
        names = _STATISTICS + _INFERENCE * self._infers
        return self._frame(
            1, {"status": status, **{name: getattr(self.fit, name) for name in names}}
        )

    def predict(self, data: Any) -> Any:
        """A prediction for every row, by its group's or its window's fit; NaN if it has a null.

        Columns are matched by name, and encoded as they were for the fit.

        Returns:
            A series, or a frame for several targets. In pandas it has the index of `data`.
        """
        table, roles = Columns(data), self._roles
        X, which = self._encoded(table, roles.predictors), self._which_fit(table)
        if roles.is_rolling:
            predicted = self.fit.select(np.maximum(which, 0)).predict(X[:, None])[:, 0]
        else:
            predicted = self.fit.predict(X, groups=np.maximum(which, 0) if roles.by else None)
        predicted[which < 0] = np.nan
        names = roles.response.names
        columns = dict(zip(names, predicted.reshape(len(X), len(names)).T, strict=True))
        found = table.native([], which, columns)
        if (index := nw.maybe_get_index(table.frame)) is not None:
            found.index = index
        return found if roles.has_targets else found[names[0]]

    def summary(self) -> Summary:
        """`Fit.summary`, with the names of the terms."""
        return self.fit.summary(self._roles.predictors.names)

    def arrays(self, data: Any) -> dict[str, Any]:
        """A frame as the arguments that the methods of `fit` take: `X`, `y`, `weights`, `groups`.

        So `model.fit.influence(**model.arrays(data))` gives each row's influence.
        """
        table, roles = Columns(data), self._roles
        X, y = (self._encoded(table, side) for side in (roles.predictors, roles.response))
        which = self._which_fit(table)
        X[which < 0] = np.nan
        w = None
        if roles.weights is not None:
            known, w = table.complete([roles.weights]), np.zeros(table.length)
            w[known] = table.numbers(roles.weights, known)
        groups = np.maximum(which, 0) if roles.by and not roles.is_rolling else None
        return {"X": X, "y": y if roles.has_targets else y[:, 0], "weights": w, "groups": groups}

    @property
    def _infers(self) -> bool:
        return self.fit._fitted.model.has_inference

    def _encoded(self, table: Columns, side: Side) -> Array:
        rows = table.complete(side.columns)
        if not rows.any():
            return np.full((table.length, len(side.names)), np.nan)
        return np.array(side.encode(table, rows))

    def _which_fit(self, table: Columns) -> Array:
        """The fit of each row, or -1 where a key is null."""
        keys = self._keys
        codes = keys.match(table, "window" if self._roles.is_rolling else "group")
        if not self._roles.is_rolling:
            return codes
        if np.array_equal(codes, keys.codes):
            return np.where(codes < 0, -1, np.arange(table.length))
        if self._roles.order_by is None or keys.count < np.count_nonzero(keys.codes >= 0):
            raise ValueError(
                "A rolling model pairs each row with its own window, and by and order_by do not "
                "tell these apart. Pass the rows that were fitted, or use model.fit.select()."
            )
        return np.where(codes < 0, -1, keys.example_rows()[codes])

    def _frame(self, each: int, fields: dict[str, Array]) -> Any:
        """The keys of the fits, then fields that have this many entries for each."""
        labels, roles = Columns(self._labels), self._roles
        shape = (labels.length, len(roles.response.names), each)
        if roles.has_targets:
            fields = {
                "target": np.broadcast_to(np.array(roles.response.names)[:, None], shape),
                **fields,
            }
        names = labels.names if roles.by or roles.is_rolling else []
        if clashes := set(names) & set(fields):
            raise ValueError(
                f"The key {clashes.pop()!r} has the name of a result. Rename that column."
            )
        rows = np.repeat(np.arange(shape[0]), shape[1] * each)
        return labels.native(
            names, rows, {name: np.resize(a, len(rows)) for name, a in fields.items()}
        )
