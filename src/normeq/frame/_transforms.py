"""Formulaic's transforms, made safe for missing values, groups and windows."""

import builtins
import dataclasses
import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from .._backend import Array
from .._input.limits import MAX_COLUMNS
from .._input.options import plain_number
from ._columns import Columns
from ._keys import Keys, ranks
from ._values import Categories, at_rows, categorical, is_null, spread, with_nans


@dataclasses.dataclass
class Timeline:
    """The order of a frame's rows, within its groups."""

    data: Columns
    by: Sequence[Hashable]
    order_by: Hashable
    is_rolling: bool

    @functools.cached_property
    def order(self) -> Array | None:
        """The rows in the order of `order_by`, its nulls last; None if the frame has no such."""
        if self.order_by is None or self.order_by not in self.data.names:
            return None
        return np.argsort(np.where(self._times < 0, self.data.length, self._times), kind="stable")

    def earlier(self, steps: int) -> Array:
        """For each row in `order`, the one this many steps before it in its group, or -1."""
        order = slice(None) if self.order is None else self.order
        time = self._times[order]
        group = np.where(time < 0, -1, Keys(self.data, self.by).codes[order])
        rows = np.argsort(group, kind="stable")
        group, time = group[rows], time[rows]
        if ((np.diff(group) == 0) & (np.diff(time) == 0) & (group[1:] >= 0)).any():
            raise ValueError(
                f"lag cannot tell which row comes first, as some rows have the same "
                f"{self.order_by!r}{' within a group' if self.by else ''}. For a fit to each "
                "series, name it in by. For one fit to them all, use x.groupby(series).shift()."
            )
        source = np.arange(len(rows)) - max(min(steps, len(rows)), -len(rows))
        within = np.clip(source, 0, len(rows) - 1)
        has_one = (source == within) & (group[within] == group) & (group >= 0)
        found = np.empty_like(rows)
        found[rows] = np.where(has_one, rows[within], -1)
        return found

    @functools.cached_property
    def _times(self) -> Array:
        return ranks(self.data, self.order_by)


def lag(timeline: Timeline, data: Any, k: int = 1, *, offset: int | None = None) -> Any:
    """The value k rows earlier, within `by` and in the order of `order_by`."""
    steps = plain_number("The offset of lag", k if offset is None else offset)
    if steps != int(steps):
        raise ValueError(f"lag takes a whole number of rows, not {steps}.")
    if steps < 0 and timeline.is_rolling:
        raise ValueError(
            "lag with a negative offset would let a window see later rows. If you mean to, make "
            "that column before the fit."
        )
    return at_rows(data, timeline.earlier(int(steps)))


def factor(
    data: Any, contrasts: Any = None, *, levels: Any = None, spans_intercept: bool = True
) -> Categories:
    """Formulaic's `C`. A value outside `levels` is missing."""
    values = data.values if isinstance(data, Categories) else categorical(data)
    if levels is not None:
        levels = pd.Index(list(levels))
        codes = np.append(levels.get_indexer(values.categories), -1)[values.codes]
        values = pd.Categorical.from_codes(codes, levels)
    return Categories(values, contrasts, spans_intercept, levels is not None)


def hashed(
    data: Any, levels: int, contrasts: Any = None, *, spans_intercept: bool = False
) -> Categories:
    """Formulaic's `hashed`, but a null stays null, and 1.0 is hashed as 1 is."""
    if not 0 < plain_number("The levels of hashed", levels) <= MAX_COLUMNS:
        raise ValueError(f"hashed takes from 1 to {MAX_COLUMNS:,} levels, not {levels:,}.")
    values = factor(data).values
    text = [
        str(int(v) if isinstance(v, float) and v.is_integer() else v) for v in values.categories
    ]
    buckets = np.asarray(TRANSFORMS["hashed"](text, levels)) if text else np.zeros(0, int)
    values = pd.Categorical.from_codes(np.append(buckets, -1)[values.codes], np.arange(levels))
    return Categories(values, contrasts, spans_intercept, has_fixed_levels=True)


def is_stateful(function: Any) -> bool:
    """Whether a transform keeps what it found in the fitted rows, to reuse it on new ones."""
    return getattr(function, "__is_stateful_transform__", False) is True


def with_state(
    function: Callable[..., Any], state: dict[str, Any], data: Any, *args: Any, **options: Any
) -> Any:
    """A stateful transform of the rows that are finite. One that is not spoils no other row."""
    if isinstance(data, dict):
        return {
            name: with_state(function, state.setdefault(name, {}), part, *args, **options)
            for name, part in data.items()
        }
    data = with_nans(data)
    if np.asarray(data).dtype.kind not in "biuf":
        raise TypeError("it takes numbers")
    data = np.asarray(data, float)
    is_known = np.isfinite(data).all(axis=tuple(range(1, data.ndim)))
    if (~is_known & ~is_null(data, len(data))).any():
        raise ValueError("its argument is infinite in some rows. Make those null, or drop them")
    if not is_known.any():
        return np.full(len(data), np.nan)
    found = function(data[is_known], *args, **options, _state=state)
    return at_rows(found, spread(np.arange(np.count_nonzero(is_known)), is_known))


def learns(function: Callable[..., Any], *args: Any, **options: Any) -> bool:
    """Whether a stateful transform, with these arguments, takes anything from the data."""
    bound = inspect.signature(function).bind(*args, **options)
    bound.apply_defaults()
    given = bound.arguments
    if "raw" in given:
        return not given["raw"]
    if "knots" in given:
        has_bounds = None not in (given["lower_bound"], given["upper_bound"])
        is_centred = isinstance(given.get("constraints"), str)
        return not has_bounds or given["df"] is not None or is_centred
    asks_for_moments = any(given.get(name) is True for name in ("center", "scale", "rescale"))
    return "center" not in given or asks_for_moments


SCOPE: dict[str, Any] = {
    **vars(builtins),
    **TRANSFORMS,
    "C": factor,
    "hashed": hashed,
    "lag": lag,
    "exp10": functools.partial(np.power, 10.0),  # Formulaic's is x to the tenth.
}
