"""The columns of a frame of any library, checked, as NumPy arrays and pandas series."""

import decimal
import difflib
import numbers
import re
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from .._backend import NUMPY, Array
from .._input.arrays import _EXACT_INTEGERS, float_type_of_column, rounding_of
from ._values import categorical, factorised, spread

_TIME_OBJECTS = ("date", "datetime", "timedelta", "period")  # As pandas infers them.
_UNROUNDED = 2**20  # Rounding a float32 this small would hardly leave every value whole.
_NUMBER = re.compile(r"[-+−(<>~$€£¥\s]*[.,]?\d[\d\s.,'_]*([eE][-+]?\d+)?[-)%$€£¥\s]*")
_DATE = re.compile(r"\s*(\d{4}-\d\d?-\d\d?|\d\d?([/.-])\d\d?\2\d{2,4}|\d{4}/\d\d?/\d\d?)([T\s].*)?")
_SPACES = re.compile(r"[\s\u200b\u2060\ufeff]+")  # With those of no width.
_INVISIBLE = re.compile(r"[\u200b\u2060\ufeff]")


class Columns:
    """A frame of any library, read by name. A named level of a pandas index counts as a column."""

    def __init__(self, data: Any) -> None:
        frame = _eager(data)
        self.own_names: list[Hashable] = list(frame.columns)
        self.index: Any = nw.maybe_get_index(frame)
        levels = [] if self.index is None else self.index.names
        levels = [n for n in levels if n is not None and [*levels, *self.own_names].count(n) == 1]
        self.frame: Any = _eager(frame.to_native().reset_index(levels)) if levels else frame
        self.names: list[Hashable] = list(self.frame.columns)
        self.length = len(frame)

    def series(self, name: Hashable) -> Any:
        """The column of this name."""
        if not isinstance(name, Hashable):
            raise TypeError(f"Give the name of a column, not a {type(name).__name__}.")
        if name not in self.names:
            raise ValueError(f"The frame has no column {name!r}.{nearest(name, self.names)}")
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
        """A column's values in these rows, none of which is null."""
        column = self.series(name)
        return np.asarray((column if rows.all() else column[np.flatnonzero(rows)]).to_numpy())

    def distinct(self, name: Hashable, rows: Array) -> tuple[Array, Array]:
        """The place of each of those values among the distinct ones, and these in order."""
        column = self.series(name)
        if not (_is_text(column) and rows.any()):
            return factorised(self.values(name, rows))
        # To make a Python string of each row would cost more than the fit.
        if isinstance(native := column.to_native(), pd.Series):
            codes, labels = pd.factorize(native[rows])
        else:
            column = column if rows.all() else column[np.flatnonzero(rows)]
            labels = column.unique().to_list()
            codes = column.replace_strict(labels, list(range(len(labels))), return_dtype=nw.Int64)
        places, labels = factorised(np.array(labels, object))
        return places.take(np.asarray(codes, int)), labels

    def floats(self, name: Hashable) -> Array | None:
        """A column of plain numbers as float64, with NaN for its nulls; None for any other."""
        column = self.series(name)
        if not (column.dtype.is_float() or column.dtype.is_integer()) or not self.length:
            return None
        values = np.asarray(column.to_numpy())
        is_plain = values.dtype.kind == "f" and column.dtype.is_float()
        if is_plain or (values.dtype.kind in "iu" and not _has_large_integers(values)):
            return values.astype(float, copy=False)
        return None

    def numbers(self, name: Hashable) -> Array:
        """A column that has to hold numbers, with NaN for its nulls."""
        if (floats := self.floats(name)) is not None:
            return floats
        values, is_missing = self.variable(name)
        if values.dtype.kind not in "bif":
            kind = "dates or durations" if is_temporal(values) else "text or categories"
            raise TypeError(f"Column {name!r} holds {kind}, where numbers are needed.")
        return np.where(is_missing, np.nan, values.to_numpy(float, na_value=np.nan))

    def labels(self, name: Hashable) -> pd.Categorical:
        """A column as categories: in their own order if they have one, and otherwise sorted."""
        column, known = self.series(name), self.complete([name])
        if _is_text(column):
            codes, levels = self.distinct(name, known)
            return pd.Categorical.from_codes(spread(codes, known), list(levels), validate=False)
        values: Any = self.values(name, known)
        if column.dtype == nw.Date:
            values = values.astype("datetime64[D]").astype(object)
        elif column.dtype == nw.Datetime:
            values = _temporal(column, values)
        try:
            found = categorical(values, _categories(column))
        except TypeError:
            raise TypeError(f"Column {name!r} holds lists or records, not single values.") from None
        return _with_gaps(found, known)

    def variable(self, name: Hashable, *, is_checked: bool = True) -> tuple[pd.Series, Array]:
        """A column for a formula to compute with, and which of its rows are null.

        Integers become int64, nullable if need be, and text becomes categories. A null truth value
        reads False. If `is_checked`, a column that would mislead is refused.
        """
        column, known = self.series(name), self.complete([name])
        if not known.any():
            kind = bool if column.dtype == nw.Boolean else float
            return _numeric(np.zeros(0, int if column.dtype.is_integer() else kind), known), ~known
        if self.is_categorical(name):
            return pd.Series(self.labels(name)), ~known
        if _is_text(column):
            labels = self.labels(name)
            if is_checked:
                _check_is_not_unparsed(name, labels)
            return pd.Series(labels), ~known
        values = self.values(name, known)
        is_time = values.dtype.kind in "Mm" or pd.api.types.infer_dtype(values) in _TIME_OBJECTS
        if is_time or column.dtype.is_temporal():
            return pd.Series(_with_gaps(_temporal(column, values).array, known)), ~known
        if values.dtype.kind in "OUST":
            labels = self.labels(name)
            kinds = numbers.Real | decimal.Decimal | np.bool
            if not all(isinstance(value, kinds) for value in labels.categories):
                if is_checked:
                    _check_is_not_unparsed(name, labels)
                return pd.Series(labels), ~known
            values = np.array(values.tolist())
        if values.dtype.kind not in "biufO":
            raise TypeError(f"Column {name!r} holds {values.dtype}, where real numbers are needed.")
        if _has_large_integers(values):
            if is_checked:
                raise ValueError(
                    f"Column {name!r} has integers too large for floats. Subtract an offset."
                )
            return pd.Series(self.labels(name)), ~known
        return _numeric(values, known), ~known

    def is_categorical(self, name: Hashable) -> bool:
        """Whether the column's type says that it holds categories."""
        return self.series(name).dtype in (nw.Categorical, nw.Enum)

    def rounding(self, name: Hashable) -> float:
        """The relative error to allow for in a column of narrow floats, and 0 for any other."""
        native = self.series(name).to_native()
        kind = float_type_of_column(native.dtype if hasattr(native, "dtype") else native.type)
        if kind is np.float32:
            values = self.values(name, self.complete([name])).astype(float)
            if ((values == np.round(values)) & (np.abs(values) < _UNROUNDED)).all():
                return 0.0  # Years, counts and dummies are exact, and so are their powers.
        return rounding_of(NUMPY, np.dtype(kind)) if kind in (np.float16, np.float32) else 0.0

    def native(self, names: Sequence[Hashable], rows: Array, new: dict[str, Array]) -> Any:
        """A frame of this library: these rows of some columns, in their types, then new ones."""
        backend = self.frame.implementation
        if not names:
            return nw.from_dict(new, backend=backend).to_native()
        kept = self.frame[:, [self.names.index(name) for name in names]][rows, :]
        added = (nw.new_series(name, values, backend=backend) for name, values in new.items())
        return nw.maybe_reset_index(kept).with_columns(*added).to_native()

    def beside(self, names: Sequence[str], values: Array) -> Any:
        """A frame of this library with a row for each of these, and in pandas with their index."""
        columns = dict(zip(names, values.reshape(self.length, len(names)).T, strict=True))
        found = nw.from_dict(columns, backend=self.frame.implementation).to_native()
        return found if self.index is None else found.set_axis(self.index)


def is_temporal(values: Any) -> bool:
    """Whether a series holds dates, times, durations or periods."""
    return values.dtype.kind in "Mm" or isinstance(values.dtype, pd.PeriodDtype)


def nearest(name: Hashable, known: Iterable[Hashable]) -> str:
    """A sentence that names the likeliest of the known names, if there are any."""
    spellings = {str(other).strip().lower(): other for other in known}
    near = difflib.get_close_matches(str(name).strip().lower(), spellings, 1, cutoff=0.0)
    return f" The nearest is {spellings[near[0]]!r}." if near else ""


def check_labels(name: Hashable, distinct: Iterable[Any], *, may_be_blank: bool = False) -> None:
    """Refuse labels that look alike or look empty, as nobody meant them to be levels or groups."""
    seen: dict[str, str] = {}
    for label in (str(label) for label in distinct if isinstance(label, str)):
        composed = unicodedata.normalize("NFC", label)
        looks = {_SPACES.sub(" ", a).strip() for a in (composed, _INVISIBLE.sub("", composed))}
        if "" in looks and not may_be_blank:
            raise ValueError(
                f"Column {name!r} has the blank label {label!r}. Make it null, or give it a name."
            )
        for look in looks:
            if (twin := seen.setdefault(look, label)) != label:
                raise ValueError(
                    f"Column {name!r} has both {twin!a} and {label!a}, which differ only in their "
                    "spaces or in how an accent is encoded. Spell them alike."
                )


def _check_is_not_unparsed(name: Hashable, text: pd.Categorical) -> None:
    """Refuse text that is mostly numbers or dates, by its distinct values or by its rows."""
    distinct, codes = text.categories, text.codes[text.codes >= 0]

    def mostly(flags: list[bool]) -> bool:
        return bool(codes.size and max(np.mean(flags), np.mean(np.array(flags)[codes])) >= 0.5)

    if mostly([hasattr(v, "strftime") or bool(_DATE.fullmatch(str(v))) for v in distinct]):
        raise TypeError(
            f"Column {name!r} holds dates as text. Parse them, and convert them to numbers, such "
            "as days since the first date. To make each date a level of a predictor, put it in C()."
        )
    if mostly([bool(_NUMBER.fullmatch(str(value))) for value in distinct]):
        is_plain = pd.to_numeric(pd.Series(distinct, dtype=object), errors="coerce").notna()
        raise TypeError(
            f"Column {name!r} is text, but it seems to hold numbers: "
            f"see {distinct[np.argmin(is_plain)]!r}. "
            "Parse it, with nulls for what is missing. If it is a predictor that does hold "
            "categories, cast it to a categorical type, or put it in C()."
        )


def _eager(data: Any) -> Any:
    """The data as a narwhals frame in memory. Anything else is refused."""
    try:
        frame = nw.from_native(data)
    except TypeError as error:
        raise TypeError(
            f"data must be a pandas, polars or pyarrow frame, not {type(data).__name__}. "
            "For arrays, use normeq.fit."
        ) from error
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"The frame has duplicate column names. {error}") from None
    if isinstance(frame, nw.DataFrame):
        return frame
    if frame.implementation.is_dask():
        raise TypeError(
            "The frame is lazy. Call .compute() first, or pass its numeric columns to "
            "normeq.dask.fit, as in normeq.dask.fit(data[['a', 'b']], data['y'])."
        )
    collect = "Call .collect()" if frame.implementation.is_polars() else "Collect it"
    raise TypeError(
        f"The frame is lazy. {collect} first. If it is too large for memory, pass its batches of "
        "numeric columns to normeq.fit_chunks."
    )


def _is_text(column: Any) -> bool:
    """Whether a column's type holds only text. One of pandas' objects may hold anything."""
    return column.dtype == nw.String and str(getattr(column.to_native(), "dtype", "")) != "object"


def _categories(column: Any) -> pd.CategoricalDtype | None:
    """The type of a categorical column, if the order of its levels means something."""
    native = column.to_native()
    if isinstance(getattr(native, "dtype", None), pd.CategoricalDtype):
        return native.dtype
    if column.dtype == nw.Enum:
        return pd.CategoricalDtype(list(column.dtype.categories), ordered=True)
    if column.dtype != nw.Categorical or column.implementation.is_polars():
        return None
    arrow = column.to_arrow()
    return arrow.to_pandas().dtype if arrow.type.ordered else None


def _numeric(values: Array, known: Array) -> pd.Series:
    """Numbers or truth values, spread over the rows that are known."""
    kind = {"i": np.int64, "u": np.int64, "O": float}.get(values.dtype.kind, values.dtype)
    values = values.astype(kind, copy=False)
    values = spread(values, known, np.nan if values.dtype.kind == "f" else 0)
    is_nullable = values.dtype.kind == "i" and not known.all()
    return pd.Series(pd.arrays.IntegerArray(values, ~known) if is_nullable else values, copy=False)


def _with_gaps(values: Any, known: Array) -> Any:
    """A pandas array of the known rows' values, with a null put in for each other row."""
    if known.all():
        return values
    return values.take(spread(np.arange(len(values)), known), allow_fill=True)


def _temporal(column: Any, values: Array) -> pd.Series:
    """Dates, times or durations in pandas' own types, and in the column's time zone."""
    series = pd.Series(values)
    if series.dtype == object and pd.api.types.infer_dtype(values) in ("date", "datetime"):
        series = pd.to_datetime(series)
    if (zone := getattr(column.dtype, "time_zone", None)) and series.dt.tz is None:
        series = series.dt.tz_localize("UTC").dt.tz_convert(zone)
    return series


def _has_large_integers(values: Array) -> bool:
    limit = int(_EXACT_INTEGERS)  # A decimal may refuse to be compared with a float.
    if values.dtype.kind in "iu":
        return max(-int(values.min()), int(values.max())) > limit
    return values.dtype == object and any(abs(v) > limit and float(v) != v for v in values)
