"""Dates and durations that are held as Python objects."""

import datetime
from typing import Any

import numpy as np

from .._backend import Array


def has_zone(name: str, values: Array) -> bool:
    """Whether these dates have a time zone. All or none must have one; NaT does not count."""
    found = {getattr(t, "tzinfo", None) is not None for t in values.flat if t == t}
    if len(found) > 1:
        raise TypeError(f"{name} has some dates with a time zone, and some with none.")
    return True in found


def in_numpy_times(name: str, values: Array) -> Array:
    """Convert objects to `datetime64` if all are dates, or to `timedelta64` if all are durations.

    No digit is lost, and dates with a time zone are given in UTC. Other values stay as they are.
    """
    if values.dtype != object or not values.size:
        return values
    if all(isinstance(t, datetime.timedelta) for t in values.flat):
        times = [getattr(t, "asm8", t) for t in values.flat]  # pandas' own have nanoseconds.
        return np.array(times, "m8").reshape(values.shape)
    if all(isinstance(t, datetime.date) for t in values.flat):
        is_zoned = has_zone(name, values)
        return np.array([_date(t, is_zoned) for t in values.flat], "M8").reshape(values.shape)
    return values


def _date(time: Any, is_zoned: bool) -> Any:
    if hasattr(time, "asm8"):
        return time.asm8
    return time.astimezone(datetime.UTC).replace(tzinfo=None) if is_zoned else time
