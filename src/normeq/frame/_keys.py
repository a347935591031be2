"""The columns that say which fit a row belongs to."""

import copy
from collections.abc import Hashable, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from .._backend import Array
from .._input.dates import has_zone, in_numpy_times
from ._columns import Columns, check_labels
from ._values import factorised, spread

_NUMBERS = "integer", "floating", "mixed-integer-float", "decimal", "boolean"
_KINDS = {  # By the names that pandas infers.
    **dict.fromkeys(_NUMBERS, "numbers"),
    **dict.fromkeys(["date", "datetime", "datetime64"], "dates with no time zone"),
    **dict.fromkeys(["timedelta", "timedelta64"], "durations"),
    "time": "times of day",
    "period": "periods",
    "string": "text",
}


class Keys:
    """The distinct combinations of some columns, in sorted order."""

    def __init__(self, data: Columns, names: Sequence[Hashable]) -> None:
        self.names = list(names)
        known = data.complete(names)
        codes = np.zeros(np.count_nonzero(known), int)
        self._steps: list[tuple[pd.Index, pd.Index]] = []  # A column's values; the codes so far.
        self._kinds: dict[Hashable, str | None] = {}
        self._types: list[np.dtype[Any]] = []
        for name in names:
            column, values = self._distinct(data, name, known)
            self._types.append(values.dtype)
            check_labels(name, values if values.dtype.kind in "OUT" else ())
            if self._steps:  # Numbering the combinations anew keeps the codes from overflowing.
                codes, pairs = factorised(codes * len(values) + column)
            else:
                codes, pairs = column, np.arange(len(values))
            self._steps.append((pd.Index(values), pd.Index(pairs)))
        self.count = len(self._steps[-1][1]) if names else 1
        self.codes = spread(codes, known)  # Each row's combination, or -1 where a key is null.

    def without_rows(self) -> "Keys":
        """The same keys, without the codes of the rows that they were found in."""
        keys = copy.copy(self)
        keys.codes = self.codes[:0].copy()
        return keys

    def example_rows(self) -> Array:
        """One row that has each combination."""
        if not self.names:
            return np.zeros(1, int)
        rows = np.zeros(self.count + 1, int)
        rows[self.codes] = np.arange(len(self.codes))
        return rows[:-1]

    def match(self, data: Columns, kind: str | None) -> Array:
        """The codes of another frame's rows.

        A combination that is new raises an error that calls it a `kind`. With no `kind`, it is -1.
        """
        known = data.complete(self.names)
        codes = np.zeros(np.count_nonzero(known), int)
        for name, (values, pairs) in zip(self.names, self._steps, strict=True):
            places, distinct = self._distinct(data, name, known)
            column = values.get_indexer(distinct).take(places)
            codes = np.where(column < 0, -1, pairs.get_indexer(codes * len(values) + column))
            if kind and (codes < 0).any():
                row = int(np.flatnonzero(known)[np.argmin(codes)])
                keys = (f"{key}={data.series(key)[[row]].to_list()[0]!r}" for key in self.names)
                raise ValueError(
                    f"Row {row} is in the {kind} {', '.join(keys)}, which the fit did not see."
                )
        return spread(codes, known)

    def count_before(self, data: Columns) -> Array:
        """How many values of the one column are less than each row's; -1 for a null."""
        (name,), known = self.names, data.complete(self.names)
        fitted, (places, new) = self._steps[0][0], self._distinct(data, name, known)
        # Compare in the coarser type, or else a row could seem later than its own rounded time.
        if (own := self._types[0]).kind == new.dtype.kind and own.kind in "fMm":
            coarser = own if np.can_cast(own, new.dtype) else new.dtype
            fitted, new = pd.Index(fitted.to_numpy().astype(coarser)), new.astype(coarser)
        return spread(fitted.searchsorted(new).take(places) if len(new) else places, known)

    def _distinct(self, data: Columns, name: Hashable, rows: Array) -> tuple[Array, Array]:
        """`Columns.distinct`, with times in NumPy's types.

        The first frame fixes the column's kind of value, and a later one with another kind is
        refused. pandas would compare them all the same, even by guessing the format of text.
        """
        places, values = data.distinct(name, rows)
        kind = _KINDS.get(pd.api.types.infer_dtype(values))
        if kind == _KINDS["date"] and _is_zoned(data, name, values):
            kind = "dates with a time zone"
        if len(values) and (fitted := self._kinds.setdefault(name, kind)) not in (kind, None):
            raise TypeError(
                f"Column {name!r} held {fitted} in the fit, but now it holds "
                f"{kind or 'values of other types'}."
            )
        return places, in_numpy_times(f"Column {name!r}", values)


def _is_zoned(data: Columns, name: Hashable, dates: Array) -> bool:
    if dates.dtype == object:
        return has_zone(f"Column {name!r}", dates)
    return getattr(data.series(name).dtype, "time_zone", None) is not None


def ranks(data: Columns, order_by: Hashable) -> Array:
    """Each row's place in time, or -1 where it has none. Without a column, the frame's order."""
    if order_by is None:
        return np.arange(data.length)
    check_order(data, order_by)
    return Keys(data, [order_by]).codes


def check_order(data: Columns, order_by: Hashable) -> None:
    """Refuse a column whose order may not be that of time."""
    if order_by is not None and data.series(order_by).dtype in (nw.String, nw.Categorical, nw.Enum):
        raise TypeError(
            f"order_by column {order_by!r} holds text or categories, which may not sort in order "
            "of time. Parse it to dates or numbers."
        )
