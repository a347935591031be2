"""One table, whose rows are dealt out to groups.

Each group's rows fill a run of equal tiles. The tiles are an ordinary batch, and what a pass makes
of them is added up within each run. So memory does not depend on how uneven the groups are.
"""

import math
from typing import Any, Self

from ..._backend import (
    Array,
    Backend,
    DType,
    Pick,
    Shape,
    all_fits,
    backend_of,
    compiled,
    record,
    replace,
    static,
    tree_map,
)
from .passes import SUM, Blocking, Reduction
from .problems import RowSource, Summand, where_fits
from .rows import Rows

_TILE_ROWS = (4, 256)  # Shorter tiles are all overhead; longer ones sum less accurately.


@record
class Groups(RowSource):
    """The fits have shape `(..., groups, targets)`, where any leading axes have size 1."""

    tiles: Rows  # (..., tiles, length, k)
    size: Array  # (..., groups, 1): the rows in each
    longest: int = static()  # No group has more tiles.

    takes_batch_axes = False
    is_weighted = True

    @property
    def dtype(self) -> Any:
        return self.tiles.dtype

    @property
    def n(self) -> int:
        return self.longest * self.tiles.n

    @property
    def k(self) -> int:
        return self.tiles.k

    @property
    def shape(self) -> Shape:
        return (*self.size.shape[:-1], self.tiles.shape[-1])

    @property
    def design_shape(self) -> Shape:
        return (*self.size.shape[:-1], self.tiles.design_shape[-1])

    @property
    def sizes(self) -> Array:
        return self.size

    def tile(self, fits: float, shape: Shape) -> Shape:
        return shape

    def lots(self, xp: Backend) -> tuple[int, int]:
        return len(self.shape) - 2, self.shape[-2]

    def with_gaps_in(self, xp: Backend, columns: Array) -> Self:
        if not self.tiles.may_have_gaps_in_x(xp):
            return self
        if math.prod(columns.shape[:-3]) > 1:
            raise ValueError(
                'With missing="drop" and gaps in X, each mask of columns has rows of its own, so '
                "fit_groups takes one mask for each group and target. Drop those rows first."
            )
        if columns.shape[-3] > 1:
            columns = xp.take(columns, self._runs(xp).owner, axis=-3)
        return replace(self, tiles=self.tiles.with_gaps_in(xp, columns))

    def with_key(self, index: int) -> Self:
        return replace(self, tiles=self.tiles.with_key(index))

    def read_as(self, dtype: DType) -> Self:
        return replace(self, tiles=self.tiles.read_as(dtype))

    def take(self, pick: Pick) -> Self:
        if pick is all_fits:
            return self
        xp, size = backend_of(self.size), pick(self.size)
        old_first = xp.reshape(self._runs(xp).first, self.size.shape)
        runs = _Runs(xp, size, self.tiles.n, None)
        index = xp.take(xp.reshape(pick(old_first), (-1,)), runs.owner) + runs.place
        tiles = tree_map(lambda a: xp.take(a, index, axis=-3), self.tiles)
        return replace(self, tiles=tiles, size=size, longest=int(xp.max(runs.count)))

    def accumulate(
        self, xp: Backend, blocking: Blocking, summand: Summand, *per_fit: Any, how: Reduction = SUM
    ) -> tuple[Any, ...]:
        runs, axis = self._runs(xp), len(self.shape) - 2
        tile, count = xp.indices(runs.owner.shape[0], self.size), xp.take(runs.count, runs.owner)

        def at(index: Array, tree: Any) -> Any:
            return tree_map(lambda a: xp.take(a, index, axis=axis), tree)

        per_fit = tree_map(lambda a: at(runs.owner, a) if a.shape[axis] > 1 else a, per_fit)
        if math.isinf(blocking.rows(xp, self.n, self.k, self.dtype)):
            # Spare tiles are not added up, so they must not pass for the last group's.
            first = xp.where(runs.place < count, tile - runs.place, tile)
            block = replace(self.tiles.block(xp, 0, 1, self.tiles.n), first=first)
            terms = summand(xp, block, *per_fit)
        else:
            terms = self.tiles.accumulate(xp, blocking, summand, *per_fit, how=how)

        def add_pairs(height: Any, terms: Any) -> Any:
            has_partner = runs.place + (1 << height) < count
            added = how.pair(
                xp, terms, at(xp.where(has_partner, tile + (1 << height), tile), terms)
            )
            return where_fits(xp, has_partner[(*[None] * axis, ...)], added, terms)

        return at(runs.first, xp.loop(add_pairs, (self.longest - 1).bit_length(), terms))

    def _runs(self, xp: Backend) -> "_Runs":
        return _Runs(xp, self.size, self.tiles.n, self.tiles.x.shape[-3])


class _Runs:
    """Which tiles are whose. Each group has one at least, and spare ones go to the last."""

    def __init__(self, xp: Backend, size: Array, length: int, tiles: int | None) -> None:
        self.count = xp.clip((xp.reshape(size, (-1,)) + length - 1) // length, min=1)
        self.first = xp.cumulative_sum(self.count) - self.count
        tile = xp.indices(int(xp.sum(self.count)) if tiles is None else tiles, size)
        self.owner = xp.astype(xp.searchsorted(self.first, tile, side="right"), tile.dtype) - 1
        self.place = tile - xp.take(self.first, self.owner)


@record
class Codes:
    """The group of each row. A row whose code is out of range is in none."""

    values: Array
    count: int = static()


@compiled
def grouped(xp: Backend, table: Rows, codes: Codes) -> Groups:
    """The rows of `(..., n, k)` by group, in their order. Any leading axes have size 1."""
    n, count = table.n, codes.count
    order, size = xp.sort_codes(codes.values, count)
    # A little over the mean size, so that most of a set of like groups take one tile.
    length = min(max(math.ceil(1.25 * n / max(count, 1)), _TILE_ROWS[0]), _TILE_ROWS[1])
    is_known = not xp.is_traced(size) or not count
    runs = _Runs(xp, size, length, None if is_known else n // length + count)

    place = runs.place[:, None] * length + xp.indices(length, size)
    is_filled = place < xp.take(size, runs.owner)[:, None]
    start = xp.take(xp.cumulative_sum(size) - size, runs.owner)[:, None]
    index = xp.take(order, xp.reshape(xp.where(is_filled, start + place, 0), (-1,)))

    def dealt(a: Array) -> Array:
        return xp.reshape(xp.take(a, index, axis=-2), (*a.shape[:-2], *place.shape, a.shape[-1]))

    tiles, lead = tree_map(dealt, table), table.x.shape[:-2]
    mask = xp.reshape(is_filled, (*lead, *place.shape, 1))
    w = mask if tiles.w is None else xp.where(mask, tiles.w, xp.zeros_like(tiles.w))
    longest = int(xp.max(runs.count)) if is_known and count else math.ceil(n / length)
    return Groups(replace(tiles, w=w, shares_x=False), xp.reshape(size, (*lead, count, 1)), longest)
