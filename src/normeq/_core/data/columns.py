"""Passes over blocks of columns, for fits that have more columns than rows."""

from collections.abc import Callable
from typing import Any

from ..._backend import Array, Backend, T, leaves, size_of
from .passes import Blocking
from .problems import Block
from .rows import Rows
from .tiles import map_rows


def accumulate_columns(
    xp: Backend,
    rows: Rows,
    blocking: Blocking,
    summand: Callable[..., tuple[Any, ...]],
    coef: Array | None,
    *per_fit: Any,
) -> tuple[Any, ...]:
    """The sum of `summand(xp, x, coef, *per_fit)` over blocks of columns.

    There `x` is `(..., columns, n)`, with its absent rows as they were given, and `coef` is the
    part of any `(..., k)` that goes with those columns.
    """

    def of_block(xp: Backend, block: Block, *per_fit: Any) -> tuple[Any, ...]:
        return summand(xp, block.x, block.y, *per_fit)

    x = rows.x.mT
    transposed = Rows(x, x[..., :1] if coef is None else coef.mT, None, rows.dtype)
    return transposed.accumulate(xp, blocking, of_block, *per_fit)


def map_columns(
    xp: Backend, rows: Rows, copies: int, function: Callable[..., T], *per_fit: Any
) -> T:
    """`function(xp, x, *per_fit)`, which has a result for each column and holds `copies` of x."""

    def of_block(xp: Backend, x: Array, per_fit: tuple[Any, ...]) -> T:
        return function(xp, xp.astype(x, rows.dtype, copy=False), *per_fit)

    axes = len(rows.shape)
    fits = max(size_of(a.shape[:axes]) for a in leaves(per_fit))
    cost = 4 + copies * rows.n * size_of(rows.design_shape) / max(fits, 1)
    return map_rows(xp, of_block, axes, rows.x.mT[..., None, :, :], per_fit, cost)
