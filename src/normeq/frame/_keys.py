"""The columns that say which fit a row belongs to."""

from collections.abc import Hashable, Sequence

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from .._backend import Array
from ._columns import Columns, check_labels
from ._values import spread


class Keys:
    """The distinct combinations of some columns, in sorted order."""

    def __init__(self, data: Columns, names: Sequence[Hashable]) -> None:
        self.names = list(names)
        known = data.complete(names)
        codes = np.zeros(np.count_nonzero(known), int)
        self._steps: list[tuple[pd.Index, pd.Index]] = []  # A column's values; the codes so far.
        for name in names:
            column, values = pd.factorize(data.values(name, known), sort=True)
            check_labels(name, values if values.dtype.kind in "OUT" else ())
            if self._steps:  # Numbering the combinations anew keeps the codes from overflowing.
                codes, pairs = pd.factorize(codes * len(values) + column, sort=True)
            else:
                codes, pairs = column, np.arange(len(values))
            self._steps.append((pd.Index(values), pd.Index(pairs)))
        self.count = len(self._steps[-1][1]) if names else 1
        self.codes = spread(codes, known)  # Each row's combination, or -1 where a key is null.

    def example_rows(self) -> Array:
        """One row that has each combination."""
        rows = np.zeros(self.count + 1, int)
        rows[self.codes] = np.arange(len(self.codes))
        return rows[:-1]

    def match(self, data: Columns, kind: str) -> Array:
        """The codes of another frame's rows. `kind` names a combination in the error."""
        known = data.complete(self.names)
        codes = np.zeros(np.count_nonzero(known), int)
        for name, (values, pairs) in zip(self.names, self._steps, strict=True):
            column = values.get_indexer(data.values(name, known))
            codes = np.where(column < 0, -1, pairs.get_indexer(codes * len(values) + column))
            if (codes < 0).any():
                row = int(np.flatnonzero(known)[np.argmin(codes)])
                keys = (f"{key}={data.series(key)[[row]].to_list()[0]!r}" for key in self.names)
                raise ValueError(
                    f"Row {row} is in the {kind} {', '.join(keys)}, which the fit did not see."
                )
        return spread(codes, known)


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
