"""`Model`: a fit that knows its columns."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from .._backend import Array, replace
from .._core.arithmetic.status import Status
from .._input.arrays import Operand
from .._input.covariance import whole_number
from .._input.effects import Effects
from .._result.fit import Fit, fitted_of, layout_of
from .._result.summary import Summary, estimates
from .._result.tables import printable
from ._columns import Columns
from ._encoding import Side
from ._hypotheses import read_hypothesis
from ._keys import Keys
from ._transforms import Timeline
from ._windows import earlier_windows

_STATISTICS = ("n_obs", "n_absent", "rank", "df_resid", "rss", "sigma", "r2", "r2_adj")
_TESTS, _LIKELIHOOD = ("fvalue", "f_pvalue"), ("loglik", "aic", "bic")
_FEW_RESPONSES = 10  # Up to here, a summary has a table for each.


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

    def __init__(
        self,
        fit: Fit,
        data: Columns,
        roles: Roles,
        groups: Keys,
        effects: list[Keys],
        n_dropped: int,
    ) -> None:
        self.fit: Fit[np.ndarray[Any, np.dtype[Any]]] = fit
        self.n_dropped, self._roles = n_dropped, roles
        self._names = roles.by + [roles.order_by] * (
            roles.is_rolling and roles.order_by is not None
        )
        self._index = data.index if roles.is_rolling else None
        rows = np.arange(data.length) if roles.is_rolling else groups.example_rows()
        self._labels = data.native(self._names, rows, {} if self._names else {"row": rows})
        self._effects = [keys.without_rows() for keys in effects]
        if not roles.is_rolling:
            self._keys = groups.without_rows()

    @functools.cached_property
    def _keys(self) -> Keys:
        """What tells the fits apart."""
        return Keys(Columns(self._labels), self._names)

    def __repr__(self) -> str:
        return (
            f"Model({', '.join(self._roles.response.names)} on {len(self.terms)} terms, {self.fit})"
        )

    @property
    def terms(self) -> list[str]:
        """The name of each term, `Intercept` first unless effects were absorbed."""
        return ["Intercept"] * fitted_of(
            self.fit
        ).model.has_intercept + self._roles.predictors.names

    def table(self, level: float = 0.95) -> Any:
        """A row for each fit and term: its keys, `term`, then the fields of `Fit.infer`.

        Where the fit has no inference, as with a ridge, there is only `estimate`.
        """
        if fitted_of(self.fit).model.has_inference:
            found = self.fit.infer(level)._asdict()
        else:
            found = {"estimate": estimates(fitted_of(self.fit))}
        return self._frame(len(self.terms), {"term": np.array(self.terms), **found})

    def stats(self) -> Any:
        """A row for each fit: its keys, `status` by name, its counts and its measures of fit."""
        status = np.array([status.name for status in Status])[self.fit.status]
        model = fitted_of(self.fit).model
        names = _STATISTICS + ("r2_within",) * bool(self._effects) + _TESTS * model.has_inference
        names += _LIKELIHOOD * (model.has_inference and not model.has_halflife)
        return self._frame(
            1, {"status": status, **{name: getattr(self.fit, name) for name in names}}
        )

    def test(self, hypothesis: str | Sequence[str]) -> Any:
        """An F test that all of some linear equations in the terms hold, under the fit's `cov`.

        Args:
            hypothesis: Such as `"a = 0, b = c"`, with the names in `terms`. A name alone is tested
                against 0. That of a factor or an interaction, such as `"C(year)"`, stands for all
                its columns.

        Returns:
            A row for each fit: its keys, then the fields of `FTest`.
        """
        start, wholes = (
            int(fitted_of(self.fit).model.has_intercept),
            self._roles.predictors.columns_of_terms(),
        )
        wholes = {name: [start + j for j in columns] for name, columns in wholes.items()}
        found = self.fit.f_test(*read_hypothesis(hypothesis, self.terms, wholes))
        return self._frame(1, found._asdict())

    def predict(self, data: Any, *, lag: int = 0) -> Any:
        """A prediction for every row, by its group's or its window's fit.

        Columns are matched by name, and encoded as they were for the fit. A formula's `lag` looks
        back within `data`. A row that lacks a value, or is not estimable, gives NaN.

        Args:
            data: A frame with the columns that the predictors need.
            lag: For a rolling model. By default a row's own window predicts it, and has seen its
                response. With 1, its group's last window at the time before its own does, so the
                rows may be later than any that were fitted. With no such window it is NaN.

        Returns:
            A series, or a frame for several targets. In pandas it has the index of `data`.
        """
        table = Columns(data)
        return self._by_response(table, self._at_rows(Fit.predict, table, lag, self._design(table)))

    def residuals(self, data: Any, *, lag: int = 0) -> Any:
        """The response, as the formula transforms it, less `predict`; shaped as that is."""
        table = Columns(data)
        y = self._response(table)
        X = self._design(table, _has_response(y))
        return self._by_response(table, self._at_rows(Fit.residuals, table, lag, X, y))

    def interval(
        self,
        data: Any,
        kind: Literal["confidence", "prediction"] = "confidence",
        level: float = 0.95,
        *,
        lag: int = 0,
    ) -> Any:
        """An interval around each prediction. The arguments are as in `predict` and `Fit.interval`.

        Returns:
            A frame with the rows of `data`, and the columns `lower` and `upper`. For several
            targets they are named as in `y_lower`.
        """
        table, roles = Columns(data), self._roles

        def ends(fit: Fit, X: Array, groups: Array | None, **_: Any) -> Array:
            return np.stack(fit.interval(X, kind, level, groups=groups), axis=-1)

        starts = [f"{name}_" for name in roles.response.names] if roles.has_targets else [""]
        names = [start + end for start in starts for end in ("lower", "upper")]
        return table.beside(names, self._at_rows(ends, table, lag, self._design(table)))

    def summary(self) -> Summary:
        """`Fit.summary`, with the names of the terms, and a table for each of a few responses."""
        names, responses = self._roles.predictors.names, self._roles.response.names
        if math.prod(self.fit.shape) != len(responses) or not 1 < len(responses) <= _FEW_RESPONSES:
            return self.fit.summary(names)
        parts: list[Any] = []
        for j, response in enumerate(responses):
            parts += [f"Response: {printable(response)}", self.fit.select((..., j)).summary(names)]
        return Summary(parts)

    def arrays(self, data: Any) -> dict[str, Any]:
        """A frame as `X`, `y`, `weights` and `groups`, for `fit.score` and `fit.influence`.

        So `model.fit.influence(**model.arrays(data))` gives each row's influence. A rolling model
        has neither method. With fixed effects there is `absorb` too.
        """
        table, roles = Columns(data), self._roles
        y, which = self._response(table), self._which_fit(table)
        w = None
        if roles.weights is not None:
            w = np.nan_to_num(table.numbers(roles.weights), posinf=np.inf, neginf=-np.inf)
        counts, levels = (which >= 0) & _has_response(y), self._levels(table)
        for effects in levels.get("absorb", ()):
            counts &= effects.codes >= 0
        X = self._design(table, counts if w is None else counts & (w != 0), is_strict=True)
        groups = np.maximum(which, 0) if roles.by and not roles.is_rolling else None
        return {"X": X, "y": y.copy(), "weights": w, "groups": groups, **levels}

    def _levels(self, table: Columns) -> dict[str, list[Effects]]:
        """The `absorb` of a method of `Fit`, if it needs one."""
        sets = [Effects(keys.match(table, "level")) for keys in self._effects]
        return {"absorb": sets} if sets else {}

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

    def _at_rows(
        self, method: Callable[..., Array], table: Columns, lag: int, X: Array, *y: Array
    ) -> Array:
        """A method of `Fit` for each row, under its own fit or an earlier window."""
        roles, fit = self._roles, self.fit
        if not whole_number("lag", lag, 0):
            which = self._which_fit(table)
        elif roles.is_rolling:
            time = self._which_fit(table) if roles.order_by is None else roles.order_by
            which = earlier_windows(Columns(self._labels), table, roles.by, time, lag)
        else:
            raise TypeError("lag= is only for a model with a window or a halflife.")
        if roles.is_rolling:  # Any row may name any window, as it may a group.
            fit = Fit(fitted_of(fit), replace(layout_of(fit), kind="groups"))
        groups = np.maximum(which, 0) if roles.by or roles.is_rolling else None
        rows = Operand(X, None, roles.predictors.storage(table))
        found = method(fit, rows, *y, groups=groups, **self._levels(table))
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
