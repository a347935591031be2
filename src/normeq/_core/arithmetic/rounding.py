"""The accuracy promise, and the allowance for the rounding of values that were stored."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias

from ..._backend import Array, Backend, DType

ROUNDING = 8.0
"""The relative error of a stored value, in eps. Storing costs 1/2, and computing it a few more."""

SOLVER_ERROR = 5  # In eps: the rounding of the short sums within the solver.

PerColumn: TypeAlias = float | tuple[float, ...]
"""One number for all columns, or one for each."""


class Promise(NamedTuple):
    """The relative errors that a fit may have."""

    coef: float
    stderr: float


_OF_FLOAT64, _OF_FLOAT32 = Promise(1e-11, 1e-9), Promise(1e-4, 1e-3)


def promise(xp: Backend, dtype: DType) -> Promise:
    """The promise for a float type."""
    return _OF_FLOAT64 if dtype == xp.float64 else _OF_FLOAT32


def epsilon(xp: Backend, like: Array) -> float:
    """The spacing of an array's floats at 1."""
    return float(xp.finfo(like.dtype).eps)


def stored_rounding(xp: Backend, rounding: PerColumn, like: Array) -> Array | float:
    """The relative error of stored values, but no less than that of the float type of `like`."""
    return along_columns(xp, by_column(max, rounding, ROUNDING * epsilon(xp, like)), like)


def along_columns(xp: Backend, values: PerColumn, like: Array) -> Array | float:
    """The numbers in a form that multiplies `(..., k)` arrays of the type of `like`."""
    if isinstance(values, float):
        return values
    return xp.asarray(list(values), dtype=like.dtype, device=xp.device(like))


def in_range(xp: Backend, squares: Array) -> Array:
    """Whether a sum of squares is so far from overflow and underflow that neither took a toll."""
    info = xp.finfo(squares.dtype)
    least = float(info.smallest_normal) / float(info.eps) ** 2
    return (squares > least) & (squares < 1 / least)


def per_column(values: Iterable[float]) -> PerColumn:
    """The numbers of the columns, or just one if they are all the same."""
    values = tuple(values)
    return values[0] if len(set(values)) == 1 else values


def by_column(choose: Callable[[float, float], float], a: PerColumn, b: PerColumn) -> PerColumn:
    """The `min` or the `max` of two numbers for each column."""
    if isinstance(a, tuple):
        return per_column(map(choose, a, b if isinstance(b, tuple) else [b] * len(a)))
    return by_column(choose, b, a) if isinstance(b, tuple) else choose(a, b)
