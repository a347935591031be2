"""The columns that say which fit a row belongs to."""

from collections.abc import Hashable, Sequence

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from .._backend import Array
from ._columns import Columns
from ._text import check_labels


class Keys:
    """The distinct combinations of some columns, in sorted order."""

    def __init__(self, data: Columns, names: Sequence[Hashable]) -> None:
        self.names = list(names)
        known = data.complete(names)
        codes = np.zeros(np.count_nonzero(known), int)
        self._steps: list[tuple[pd.Index, pd.Index]] = []
        for name in names:
            own, values = pd.factorize(data.values(name, known), sort=True)
            check_labels(name, values if values.dtype.kind in "OUT" else ())
            # Numbering the combinations anew after each column keeps them from overflowing.
            codes, pairs = (
                pd.factorize(codes * len(values) + own, sort=True)
                if self._steps
                else (own, np.arange(len(values)))
            )
            self._steps.append((pd.Index(values), pd.Index(pairs)))
        self.count = len(self._steps[-1][1]) if names else 1
        self.codes = _spread(codes, known)
        """Each row's combination, or -1 where a key is null."""

    def example_rows(self) -> Array:
        """One row that has each combination."""
        rows = np.zeros(self.count + 1, int)
        rows[self.codes] = np.arange(len(self.codes))
        return rows[:-1]

    def match(self, data: Columns, kind: str) -> Array:
        """The codes of other rows."""
        known = data.complete(self.names)
        codes = np.zeros(np.count_nonzero(known), int)
        for name, (values, pairs) in zip(self.names, self._steps, strict=True):
            own = values.get_indexer(data.values(name, known))
            codes = np.where(own < 0, -1, pairs.get_indexer(codes * len(values) + own))
            if (codes < 0).any():
                row = np.flatnonzero(known)[np.argmin(codes)]
                keys = (
                    f"{key}={data.series(key)[[int(row)]].to_list()[0]!r}" for key in self.names
                )
                raise ValueError(
                    f"Row {row} is in the {kind} {', '.join(keys)}, which the fit did not see."
                )
        return _spread(codes, known)


def ranks(data: Columns, order_by: Hashable) -> Array:
    """Each row's place in time, or -1 where it has none. Without a column, the frame's order."""
    if order_by is None:
        return np.arange(data.length)
    if data.series(order_by).dtype in (nw.String, nw.Categorical, nw.Enum):
        raise TypeError(
            f"order_by column {order_by!r} holds text, which may not sort in order of time. "
            "Parse it to dates or numbers."
        )
    return Keys(data, [order_by]).codes


def _spread(codes: Array, known: Array) -> Array:
    if known.all():
        return codes
    spread = np.full(len(known), -1)
    spread[known] = codes
    return spread
