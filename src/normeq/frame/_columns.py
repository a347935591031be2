"""From the columns of a frame to NumPy, refusing those that would mislead a model."""

import decimal
import difflib
import numbers
import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from .._backend import Array

_NUMBER = re.compile(r"[-+−(<>~$€£¥\s]*[.,]?\d[\d\s.,'_]*([eE][-+]?\d+)?[-)%$€£¥\s]*")
_DATE = re.compile(r"\s*(\d{4}-\d\d?-\d\d?|\d\d?([/.-])\d\d?\2\d{2,4}|\d{4}/\d\d?/\d\d?)([T\s].*)?")


class Columns:
    """A frame of any library, read by name."""

    def __init__(self, data: Any) -> None:
        try:
            frame = nw.from_native(data)
        except TypeError as error:
            raise TypeError(
                f"data must be a pandas, polars or pyarrow frame, not {type(data).__name__}. "
                "For arrays, use normeq.fit."
            ) from error
        except nw.exceptions.DuplicateError as error:
            raise ValueError(f"The frame has duplicate column names. {error}") from None
        if not isinstance(frame, nw.DataFrame):
            raise TypeError("The frame is lazy. Collect it first, or use normeq.dask.fit.")
        self.frame: Any = frame
        self.names: list[Hashable] = list(frame.columns)
        self.length = len(frame)

    def series(self, name: Hashable) -> Any:
        """The column of this name."""
        if not isinstance(name, Hashable):
            raise TypeError(f"Give the name of a column, not a {type(name).__name__}.")
        if name not in self.names:
            known = {str(other).strip().lower(): other for other in self.names}
            near = difflib.get_close_matches(str(name).strip().lower(), known, 1, cutoff=0.0)
            advice = f" The nearest is {known[near[0]]!r}." if near else ""
            raise ValueError(f"The frame has no column {name!r}.{advice}")
        return self.frame.get_column(name)

    def complete(self, names: Iterable[Hashable]) -> Array:
        """Which rows have neither a null nor NaN in these columns."""
        is_complete = np.ones(self.length, bool)
        for column in map(self.series, names):
            if column.null_count():
                is_complete &= ~column.is_null().to_numpy()
            if column.dtype.is_float():
                is_complete &= ~np.isnan(column.to_numpy())
        return is_complete

    def values(self, name: Hashable, rows: Array) -> Array:
        """The values in these rows, none of which is null."""
        column = self.series(name)
        return np.asarray((column if rows.all() else column[np.flatnonzero(rows)]).to_numpy())

    def numbers(self, name: Hashable, rows: Array) -> Array:
        """A column that has to hold numbers."""
        values = self.variable(name, rows, is_factor=False)
        if isinstance(values, pd.Categorical):
            raise TypeError(f"Column {name!r} holds text or categories, where numbers are needed.")
        return values.astype(float, copy=False)

    def variable(self, name: Hashable, rows: Array, *, is_factor: bool) -> Any:
        """Numbers, truth values or a `Categorical`. `is_factor` says that levels were asked for."""
        column, values = self.series(name), self.values(name, rows)
        if column.dtype in (nw.Categorical, nw.Enum):
            is_ordered = column.dtype == nw.Enum or self.frame.implementation.is_pandas_like()
            levels = column.cat.get_categories().to_list() if is_ordered else None
            return pd.Categorical(values, levels).remove_unused_categories()
        if is_factor:
            return values if values.dtype.kind in "biuf" else pd.Categorical(values)
        if column.dtype.is_temporal() or values.dtype.kind in "Mm":
            raise _dates(name)
        if values.dtype.kind in "OUST":
            return _from_objects(name, values)
        if values.dtype.kind not in "biuf":
            raise TypeError(f"Column {name!r} holds {values.dtype}, where real numbers are needed.")
        if (
            values.dtype.kind in "iu"
            and max(-int(values.min(initial=0)), values.max(initial=0)) > 2**53
        ):
            raise ValueError(
                f"Column {name!r} has integers too large for floats. Subtract an offset."
            )
        return values if values.dtype == bool else values.astype(float, copy=False)

    def native(self, names: Sequence[Hashable], rows: Array, new: dict[str, Array]) -> Any:
        """A frame of this library: these rows of some columns, in their types, then new ones."""
        backend = self.frame.implementation
        if not names:
            return nw.from_dict(new, backend=backend).to_native()
        kept = nw.maybe_reset_index(
            self.frame[:, [self.names.index(name) for name in names]][rows, :]
        )
        added = (nw.new_series(name, values, backend=backend) for name, values in new.items())
        return kept.with_columns(*added).to_native()


def _from_objects(name: Hashable, values: Array) -> Any:
    """Text is a factor, unless it is numbers or dates that were not parsed."""
    try:
        codes, distinct = pd.factorize(values)
    except TypeError:
        raise TypeError(f"Column {name!r} holds lists or records, not single values.") from None
    if all(isinstance(value, numbers.Real | decimal.Decimal | np.bool) for value in distinct):
        return values.astype(float)

    def mostly(flags: list[bool]) -> bool:
        return bool(max(np.mean(flags), np.mean(np.array(flags)[codes])) >= 0.5)

    if mostly([hasattr(v, "strftime") or bool(_DATE.fullmatch(str(v))) for v in distinct]):
        raise _dates(name)
    is_number = [bool(_NUMBER.fullmatch(str(value))) for value in distinct]
    if mostly(is_number):
        plain = pd.to_numeric(pd.Series(distinct, dtype=object), errors="coerce").notna()
        raise TypeError(
            f"Column {name!r} is text, but it seems to hold numbers: "
            f"see {distinct[np.argmin(plain)]!r}. "
            "Parse it, with nulls for what is missing. If it does hold categories, cast it to a "
            "categorical type, or put it in C()."
        )
    check_labels(name, distinct)
    return pd.Categorical(values)


def check_labels(name: Hashable, distinct: Iterable[Any]) -> None:
    """Refuse text whose blanks would make levels or groups that nobody meant."""
    seen: dict[str, str] = {}
    for label in (str(label) for label in distinct if isinstance(label, str)):
        if not label.strip():
            raise ValueError(
                f"Column {name!r} has the blank label {label!r}. Make it null, or give it a name."
            )
        if (twin := seen.setdefault(label.strip(), label)) != label:
            raise ValueError(f"Column {name!r} has both {twin!r} and {label!r}. Strip its spaces.")


def _dates(name: Hashable) -> TypeError:
    return TypeError(
        f"Column {name!r} holds dates, times or durations. Convert it to numbers, such as days "
        "since the first date. To make each date a category, put it in C()."
    )
