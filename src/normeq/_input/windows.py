"""The arguments that say which rows a window holds: its length, the times and the half-life."""

import datetime
import math
import numbers
import re
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from .._backend import NUMPY, Array, Backend, backend_of, replace, tree_map
from .._core.data.rows import Rows
from .._core.data.spans import Clock, Spans, between, expanding, longest_run, of_length
from .arrays import NotRealError, operand_of
from .covariance import whole_number
from .dates import in_numpy_times
from .labels import check_indexes, library_of

_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "min": 60 * 10**9}
_NANOSECONDS |= {"h": 3600 * 10**9, "d": 86400 * 10**9, "w": 7 * 86400 * 10**9}
_DURATION = re.compile(r"\s*(\d+\.?\d*)\s*([wWdDh]|min|[num]?s)\s*")


class Timing(NamedTuple):
    """When each row of a series is, and how long it counts."""

    window: Any  # With None, it expands.
    halflife: Any = None
    time: Any = None  # Sorted within each series. With None, ages are in rows.
    series: Array | None = None  # If several series lie end to end: where each row's starts.


def is_duration(value: Any) -> bool:
    """Whether a value is a length of time, or text that is meant for one."""
    return isinstance(value, str | datetime.timedelta | np.timedelta64)


def read_spans(xp: Backend, timing: Timing, X: Any, rows: Rows) -> tuple[Spans, Array | None]:
    """The rows of each window; and with times, each row's rank among the distinct ones."""
    if timing.window is not None and timing.halflife is not None:
        raise ValueError("Give a window or a halflife, not both. For a halflife, window is None.")
    if not rows.n:
        raise ValueError("X has no rows, so there are no windows.")
    most = longest_run(xp, rows.dtype, decays=timing.halflife is not None)
    if timing.time is None:
        own, time, tick = xp, xp.indices(rows.n, rows.x), None
        spans, periods = _in_rows(xp, time, timing, most), None
    else:
        check_indexes({"X": X, "time": timing.time})
        own, time, tick = _read_time(timing.time, rows.n, timing.series)
        spans, periods = _in_time(
            own, time, _length("window", timing.window, tick), timing.series, most
        )
    if timing.halflife is not None:
        halflife = float(_length("halflife", timing.halflife, tick))
        spans = replace(spans, clock=_clock(own, time, halflife, rows.dtype == xp.float64))
    if own.namespace is xp.namespace:
        return spans, periods
    if own is not NUMPY:
        raise TypeError("time is being traced, so X and y must be JAX arrays too.")

    def moved(a: Array) -> Array:
        dtype = rows.dtype if a.dtype.kind == "f" else xp.default_dtype("integral", rows.x)
        return xp.asarray(a, dtype=dtype, device=xp.device(rows.x))

    return tree_map(moved, (spans, periods))


def _in_rows(xp: Backend, rows: Array, timing: Timing, most: int) -> Spans:
    n = rows.shape[0]
    if is_duration(timing.window):
        raise TypeError(f"Without time, window must be a plain integer, not {timing.window!r}.")
    length = n if timing.window is None else min(whole_number("window", timing.window, 1), n)
    if timing.series is None:
        return of_length(xp, rows, length, most)
    return between(xp, xp.maximum(rows - (length - 1), timing.series), rows, most)


def _in_time(xp: Backend, time: Array, window: Any, series: Any, most: int) -> tuple[Spans, Array]:
    """The rows with `time[i] - window < time <= time[i]`, and each time's dense rank."""
    integer, rows = xp.default_dtype("integral", time), xp.indices(time.shape[0], time)
    if window is None:
        before = None
    elif xp.isdtype(time.dtype, "integral"):  # These start from 0, so this cannot overflow.
        before = time - min(math.ceil(window), xp.iinfo(time.dtype).max)
    else:
        before = time - float(window)
    if series is not None:  # As one series of integers, in which each starts after the one before.
        distinct, time = np.unique(time, return_inverse=True)
        lost = 0 if before is None else np.searchsorted(distinct, before, side="right")
        time, before = (series * len(distinct) + a for a in (time, lost - 1))

    def up_to(times: Array, side: str = "right") -> Array:
        return xp.astype(xp.searchsorted(time, times, side=side), integer)

    last, own_first = up_to(time) - 1, up_to(time, "left")
    periods = xp.cumulative_sum(xp.astype(own_first == rows, integer)) - 1
    if before is None:
        spans = expanding(xp, rows, last, most)
    else:
        spans = between(xp, xp.minimum(up_to(before), own_first), last, most)
    if not xp.is_traced(time):
        return spans, periods
    # Nothing can be raised for traced times. If they are out of order, every window is empty.
    is_sorted = xp.all(time[1:] >= time[:-1]) & xp.all(xp.isfinite(time))
    first = xp.where(is_sorted, spans.first, spans.last + 1)
    return replace(spans, first=first, is_traced=True), periods


def _read_time(given: Any, n: int, series: Any) -> tuple[Backend, Array, Fraction | None]:
    """The times as numbers, in NumPy unless they are traced; and for dates, their unit in ns."""
    tick = None
    try:
        time, mask, _ = operand_of("time", given)
    except NotRealError as error:
        is_zoned = library_of(given) == "pandas" and hasattr(given.dtype, "tz")
        time, mask = np.asarray(given, f"M8[{given.dtype.unit}]" if is_zoned else None), None
        time = in_numpy_times("time", time)
        if time.dtype.kind not in "Mm":
            raise TypeError(
                "time must hold numbers, dates or durations. Parse it first."
            ) from error
        time = time.astype(np.promote_types(time.dtype, f"{time.dtype.kind}8[s]"))
        tick = _nanoseconds(
            "The unit of time", np.ones((), np.int64).view(f"m{time.dtype.str[2:]}")
        )
        time, mask = time.view(np.int64), np.isnat(time)
    xp = backend_of(time)
    if tuple(time.shape) != (n,):
        raise ValueError(
            f"time has shape {tuple(time.shape)}. Give one for each row, in shape ({n},)."
        )
    if xp.is_traced(time):
        if xp.isdtype(time.dtype, "real floating"):
            return xp, xp.constant(time), None
        time = xp.astype(time, xp.default_dtype("integral", time))
        return xp, time - time[0], None

    time = xp.to_numpy(time)
    if (is_unknown := ~np.isfinite(time) | (False if mask is None else mask)).any():
        raise ValueError(
            f"time must be known and finite, but that of row {is_unknown.argmax()} is not."
        )
    if series is None and (falls := time[1:] < time[:-1]).any():
        raise ValueError(
            f"time must be sorted, but it falls at row {falls.argmax() + 1}. Sort the rows by time."
        )
    if time.dtype.kind == "f":
        return NUMPY, time, None
    if int(time.max()) - int(time.min()) >= np.iinfo(np.int64).max:
        raise ValueError("time spans more than int64 can hold. Count it in longer units.")
    least = np.uint64(int(time.min()) % 2**64)  # Differences wrap to the right value.
    return NUMPY, (time.astype(np.uint64) - least).view(np.int64), tick


def _length(name: str, value: Any, tick: Fraction | None) -> Any:
    """A window or a half-life in the units of the times, which for dates have this many ns."""
    if value is None:
        return None
    if tick is None and is_duration(value):
        raise TypeError(f"{name} is {value!r}, which needs dates as the time. Give a number.")
    if tick is not None and not is_duration(value):
        raise TypeError(f'The times are dates, so {name} must be a duration, such as "30d".')
    length: Any
    if tick is not None:
        length = _nanoseconds(name, value) / tick
    elif isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a plain number, not {value!r}.")
    else:
        length = value
    if not 0 < length < math.inf:
        raise ValueError(f"{name} must be positive and finite, not {value!r}.")
    return length


def _nanoseconds(name: str, duration: Any) -> Fraction:
    if isinstance(duration, str):
        if match := _DURATION.fullmatch(duration):
            return Fraction(match[1]) * _NANOSECONDS[match[2].lower()]
    elif isinstance(duration, datetime.timedelta):
        microseconds = duration // datetime.timedelta(microseconds=1)
        return Fraction(1000 * microseconds + getattr(duration, "nanoseconds", 0))
    else:
        unit, count = np.datetime_data(duration.dtype)
        if size := _NANOSECONDS.get({"m": "min", "M": ""}.get(unit, unit.lower())):
            return Fraction(int(duration.astype(np.int64)) * count * size)
    raise ValueError(
        f"{name} is {duration!r}, but a duration is a number and one of the units w, d, h, min, s, "
        'ms, us and ns, as in "365d". Months and years have no fixed length.'
    )


def _clock(xp: Backend, time: Array, halflife: float, is_float64: bool) -> Clock:
    """The times as pairs of floats, whose differences keep their digits on a long series."""
    if not is_float64 and time.dtype == xp.float64:
        time = time - time[0]
    hi = xp.astype(time, xp.float64 if is_float64 else xp.float32)
    return Clock(hi, xp.astype(time - xp.astype(hi, time.dtype), hi.dtype), halflife)
