"""The data of many fits, and passes over it in blocks."""

import functools
import math
from typing import Any, Self

from ..._backend import (
    Array,
    Backend,
    DType,
    Pick,
    Shape,
    all_fits,
    is_symbolic,
    leaves,
    nominal,
    record,
    replace,
    size_of,
    static,
    tree_map,
)
from .passes import AT_ONCE, SEARCH, SUM, TINY_DATA, Blocking, Reduction
from .problems import Block, RowSource, Summand, broadcast

_LEAST_SUMMED = 16
_FEW_COLUMNS = 8  # Loops over so few are mostly overhead, and had better run along the fits.


@record
class Rows(RowSource):
    """The data as it was given. Nothing is cast or copied until a block of it is needed."""

    x: Array  # (*batch, n, k)
    y: Array  # (*batch, n, targets)
    w: Array | None  # (*batch, n, 1 or targets)
    dtype: DType = static()
    drop_x: bool = static(default=False)  # Whether NaN in `x` or `w` makes a row absent.
    drop_y: bool = static(default=False)
    key: Any = None  # (*batch, n, 1): each row's cluster or period; a tuple of them for two ways
    shares_x: bool = static(default=False)  # Whether `x` serves all weightings without zeroing.
    is_empty: bool = static(default=False)  # Whether its one row only stands in for none.
    key_counts: tuple[int, ...] = static(default=())  # A bound on each key's codes, or 0.
    levels: tuple[Array, ...] | None = None  # Like the key, for each set of effects; largest first.
    level_counts: tuple[int, ...] = static(default=())  # In the order that the sets were given.
    x_low: Array | None = None  # Where x and y are double-double numbers: their smaller parts.
    y_low: Array | None = None

    @property
    def n(self) -> int:
        return self.x.shape[-2]

    @property
    def k(self) -> int:
        return self.x.shape[-1]

    @property
    def sizes(self) -> int:
        return 0 if self.is_empty else self.n

    @property
    def is_weighted(self) -> bool:
        return self.w is not None or self.drop_x or self.drop_y

    @property
    def shape(self) -> Shape:
        return broadcast(self.design_shape, _fits(self.y))

    @property
    def design_shape(self) -> Shape:
        shape = (*self.x.shape[:-2], 1)
        shape = shape if self.w is None else broadcast(shape, _fits(self.w))
        return broadcast(shape, _fits(self.y)) if self.drop_y else shape

    @property
    def keys(self) -> tuple[Array, ...]:
        """The key, or each of several."""
        return tuple(leaves(self.key))

    def with_key(self, index: int) -> Self:
        return replace(self, key=self.key[index], key_counts=self.key_counts[index : index + 1])

    def with_targets_as_batch(self) -> "Rows":
        """The same fits, with the targets along a last batch axis."""
        rest = tree_map(lambda a: a.mT[..., None], replace(self, x=None))
        return replace(rest, x=self.x[..., None, :, :], shares_x=False)

    def nonempty(self, xp: Backend) -> "Rows":
        """One absent row in place of none. It is as good, and needs no special cases."""
        if self.n:
            return self

        def one_row(a: Array) -> Array:
            return xp.zeros((*a.shape[:-2], 1, a.shape[-1]), dtype=a.dtype, device=xp.device(a))

        rows = tree_map(one_row, self)
        absent = xp.zeros((*rows.x.shape[:-1], 1), dtype=xp.bool, device=xp.device(rows.x))
        return replace(rows, w=absent if rows.w is None else rows.w, is_empty=True)

    def weights(self, xp: Backend) -> Array | None:
        """The weights or a mask, as `(*designs, n)`, with 0 for each row that is absent."""
        return self.block(xp, 0, 1, self.n, SEARCH).w if self.is_weighted else None

    def with_gaps_in_weights(self, xp: Backend) -> "Rows":
        """The same rows, with a weight of 0 for each gap, so that some of the columns will do."""
        if not (self.drop_x or self.drop_y):
            return self
        # A row's largest entry is NaN if any is, and to find it takes no copy.
        is_float = self.k and xp.isdtype(self.x.dtype, "real floating")
        x = xp.max(xp.constant(self.x), axis=-1, keepdims=True) if is_float else self.x[..., :0]
        w = replace(self, x=x).weights(xp)
        return replace(self, w=w.mT, drop_x=False, drop_y=False)  # type: ignore[union-attr]

    def may_have_gaps_in_x(self, xp: Backend) -> bool:
        """Whether NaN in X may make a row absent."""
        is_float = (
            self.drop_x and size_of(self.x.shape) and xp.isdtype(self.x.dtype, "real floating")
        )
        return bool(is_float) and xp.may_be_any(xp.isnan(xp.max(xp.constant(self.x))))

    def with_gaps_in(self, xp: Backend, columns: Array) -> Self:
        if not self.may_have_gaps_in_x(xp):
            return self
        gaps, counted = (xp.astype(a, xp.float32) for a in (xp.isnan(self.x), columns.mT))
        w = gaps @ counted == 0
        if self.w is not None:
            w = xp.where(w & (self.w == self.w), self.w, xp.zeros_like(self.w))
        return replace(self, w=w, drop_x=False, shares_x=False)

    def middle_row(self, xp: Backend) -> tuple[Array, Array] | None:
        if self.is_weighted:
            return None
        middle = tuple(middle_row(xp, a, self.dtype) for a in (self.x, self.y))
        x, y = middle if self.entries <= TINY_DATA else xp.execution.once(middle)
        return x[..., None, :], y

    def shared_origin(self, xp: Backend, x: Array) -> Array:
        # A fit whose own rows lie far from this one has more noise, and is judged by that.
        return middle_row(xp, self.x, self.dtype)[..., None, :] if self.shares_x else x

    def read_as(self, dtype: DType) -> Self:
        return replace(self, dtype=dtype, shares_x=False)  # A shared origin would cost digits.

    def solved_after_summing(self, xp: Backend) -> float:
        fits = self.fits_in(xp.tuning.summed_elements, self.n)
        is_small = self.n * self.k * _LEAST_SUMMED <= xp.tuning.summed_elements
        return fits if is_small else math.inf  # The results of long fits take little room.

    def take(self, pick: Pick) -> Self:
        if pick is all_fits:
            return self
        rest = tree_map(lambda a: pick(a.mT).mT, replace(self, x=None, x_low=None))
        x, x_low = tree_map(lambda a: pick(a[..., None, :, :])[..., 0, :, :], (self.x, self.x_low))
        return replace(rest, x=x, x_low=x_low)

    def block(
        self, xp: Backend, start: Any, count: int, length: int, blocking: Blocking = AT_ONCE
    ) -> Block:
        """`count` consecutive blocks of `length` rows, along a new first axis if many."""
        if self.x_low is not None:
            return self._block_of_pairs(xp, start, count, length, blocking)

        def cut(a: Array) -> Array:
            if count == 1:
                return a if length == a.shape[-2] else xp.slice_along(a, -2, start, length)
            return xp.execution.blocks(a, start, count, length)

        x = xp.reshape(self.x, (*self.x.shape[:-2], 1, self.n, self.k))  # One axis for targets.
        x, y = xp.astype(cut(x), self.dtype, copy=False), cut(self.y)
        if self.is_weighted or not blocking.casts_y:
            y = xp.astype(y, self.dtype, copy=False)

        def laid_out(a: Array) -> Array:
            return (
                xp.execution.columns_apart(a)
                if 1 < nominal(a.shape[-1]) <= blocking.by_column
                else a
            )

        y = laid_out(y) if nominal(y.shape[-1]) < length else y
        y, w, key, levels = y.mT, *tree_map(lambda a: cut(a).mT, (self.w, self.key, self.levels))
        if not self.is_weighted:
            return Block(laid_out(x), y, None, key, None, levels)
        is_mask = w is None or w.dtype == xp.bool
        dtype = self.dtype if is_mask or w.dtype != xp.float64 else w.dtype  # type: ignore[union-attr]
        w = w if is_mask else xp.astype(w, dtype, copy=False)
        present = self._present(xp, x, y, w)
        w = present if is_mask else xp.where(present, w, 0.0)
        if blocking.raw:
            return Block(x, y, w, key, None, levels)
        x = x if self.shares_x and blocking.only_products else xp.present_rows(x, present)
        y, w = xp.where(present, y, 0.0), xp.astype(w, dtype, copy=False)
        return Block(laid_out(x), y, w, key, None, levels)

    def _block_of_pairs(
        self, xp: Backend, start: Any, count: int, length: int, blocking: Blocking
    ) -> Block:
        """`block`, with the smaller parts if the pass reads them. A wider type holds both."""
        single = replace(self, x_low=None, y_low=None)
        block = single.block(xp, start, count, length, blocking)
        if self.x.dtype == self.dtype and blocking.only_products:
            return block
        low = replace(single, x=self.x_low, y=self.y_low).block(xp, start, count, length, blocking)
        if self.x.dtype == self.dtype:
            return replace(block, x_low=low.x, y_low=low.y)
        return replace(block, x=block.x + low.x, y=block.y + low.y)

    def _present(self, xp: Backend, x: Array, y: Array, w: Array | None) -> Array:
        tests = []
        if w is not None:
            is_mask = w.dtype == xp.bool
            tests.append(w if is_mask else (w != 0) & (w == w) if self.drop_x else w != 0)
        if self.drop_y:
            tests.append(y == y)
        if self.drop_x and (not tests or xp.may_be_any(x != x)):
            tests.append(xp.all(x == x, axis=-1))
        present = functools.reduce(xp.logical_and, tests)
        return xp.broadcast_to(present, broadcast(present.shape, x.shape[:-1]))

    def accumulate(
        self, xp: Backend, blocking: Blocking, summand: Summand, *per_fit: Any, how: Reduction = SUM
    ) -> tuple[Any, ...]:
        if blocking.copies and not blocking.only_products:
            shape = self.shape_with(per_fit)
            if size_of(shape) > size_of(self.shape):
                return self._accumulate_for_each(xp, blocking, summand, per_fit, how, shape)
        return self._accumulate(xp, blocking, summand, per_fit, how)

    def _accumulate_for_each(
        self,
        xp: Backend,
        blocking: Blocking,
        summand: Summand,
        per_fit: Any,
        how: Reduction,
        shape: Shape,
    ) -> tuple[Any, ...]:
        """`accumulate`, where ridges or masks make many fits of the same rows, each with a copy."""
        length = min(blocking.rows(xp, self.n, self.k, self.dtype), self.n)
        room = max(xp.tuning.working_elements / (blocking.copies * length * (self.k + 1)), 2)
        axis = max(
            range(len(shape)), key=lambda i: nominal(shape[i]) / max(nominal(self.shape[i]), 1)
        )
        extent = shape[axis] if is_symbolic(shape) else min(shape[axis], int(room))
        tile = (*shape[:axis], extent, *shape[axis + 1 :])
        each = blocking._replace(copies=blocking.copies * size_of(tile) / size_of(self.shape))

        def of_tile(pick: Pick) -> tuple[Any, ...]:
            return self._accumulate(xp, each, summand, tree_map(pick, per_fit), how)

        return xp.execution.map_fits(of_tile, shape, tile)

    def _accumulate(
        self, xp: Backend, blocking: Blocking, summand: Summand, per_fit: Any, how: Reduction
    ) -> tuple[Any, ...]:
        size, most = self.entries * blocking.copies, blocking.rows(xp, self.n, self.k, self.dtype)
        is_one_block = self.n <= most
        if not blocking.copies or (
            is_one_block and size <= max(xp.tuning.working_elements, xp.tuning.whole_elements)
        ):
            return summand(xp, self.block(xp, 0, 1, self.n, blocking), *per_fit)
        parts = 1 if is_one_block else math.gcd(self.n, xp.execution.devices)
        rows = self
        if parts > 1:  # Rows may be spread over the devices. As a batch, each share stays in place.
            rows = tree_map(lambda a: xp.execution.blocks(a, 0, parts, self.n // parts), self)
            per_fit = tree_map(lambda a: a[None, ...], per_fit)

        def in_tiles(xp: Backend) -> Any:
            return rows._accumulate_in_tiles(xp, blocking, most, summand, per_fit, how)

        is_one_tile = size <= xp.tuning.working_elements
        found = in_tiles(xp) if is_one_tile else xp.execution.on_platform(in_tiles)
        return how.along(xp, found) if parts > 1 else found

    def _accumulate_in_tiles(
        self,
        xp: Backend,
        blocking: Blocking,
        most: float,
        summand: Summand,
        per_fit: Any,
        how: Reduction,
    ) -> Any:
        """`accumulate`, for as many fits and blocks at a time as suit the cache."""
        length = _block_length(self.n, most)
        count, remainder = divmod(self.n, length)
        # To cast many blocks or zero their absent rows takes a copy, even if the products do not.
        is_in_place = (
            blocking.only_products
            and xp.kernels.fuses(self.k, self.sharing)
            and not ((self.is_weighted or self.x.dtype != self.dtype) and count > 1)
        )
        elements = math.inf if is_in_place else xp.tuning.working_elements / blocking.copies
        add = functools.partial(how.pair, xp)

        def of_fits(pick: Pick, room: float | None = None) -> Any:
            rows, values = self.take(pick), per_fit if pick is all_fits else tree_map(pick, per_fit)

            def of_blocks(first: Any, size: int, repeated: Any, length_: int = length) -> Any:
                terms = summand(
                    xp, rows.block(xp, first * length, size, length_, blocking), *values
                )
                if repeated is not None and size > 1:
                    terms = tree_map(lambda a: _zero_before(xp, a, repeated), terms)
                return terms if size == 1 else how.along(xp, terms)

            room = room or rows.fits_in(elements, length) / max(size_of(rows.shape), 1)
            size = count if math.isinf(room) else max(int(min(room, xp.tuning.blocks_at_once)), 1)
            result = xp.execution.fold_blocks(of_blocks, add, count, size)
            return add(result, of_blocks(count, 1, None, remainder)) if remainder else result

        if self.entries * blocking.copies <= xp.tuning.working_elements and not is_in_place:
            return of_fits(all_fits, count)
        if self.shares_x and blocking.only_products:
            fits = max(elements / length, self.k + 1)
        elif self.sharing > 1:  # Rows of y are long, and memory is read fastest along them.
            fits = self.fits_in(2 * elements, length)
        else:
            fits = self.fits_in(elements, length * min(count, xp.tuning.blocks_at_once))
        shape = self.shape_with(per_fit)
        return xp.execution.map_fits(of_fits, shape, self.tile(fits, shape))


def middle_row(xp: Backend, rows: Array, dtype: DType) -> Array:
    """The median of the first, the middle and the last of `(..., n, k)`."""
    n = rows.shape[-2]
    a, b, c = rows[..., 0, :], rows[..., n // 2, :], rows[..., n - 1, :]
    if rows.ndim > 2 and nominal(rows.shape[-1]) <= _FEW_COLUMNS:
        a, b, c = map(xp.execution.columns_apart, (a, b, c))
    if rows.dtype != dtype:
        a, b, c = (xp.astype(row, dtype) for row in (a, b, c))
    return xp.maximum(xp.minimum(a, b), xp.minimum(xp.maximum(a, b), c))


@functools.lru_cache(maxsize=64)
def _block_length(n: int, most: float) -> int:
    """A length that leaves no rows over, if one is nearly as long. That is less to compile."""
    if n <= most:
        return n
    return next((i for i in range(int(most), int(most) * 3 // 4, -1) if n % i == 0), int(most))


def _zero_before(xp: Backend, a: Array, start: Array) -> Array:
    position = xp.reshape(xp.indices(a.shape[0], a), (-1,) + (1,) * (a.ndim - 1))
    return xp.where(position >= start, a, xp.zeros_like(a))


def _fits(a: Array) -> Shape:
    return (*a.shape[:-2], a.shape[-1])
