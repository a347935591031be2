"""The data of a scan: many columns, each of which is to be fitted beside the same controls."""

from collections.abc import Callable
from typing import Any, Self

from ..._backend import (
    Array,
    Backend,
    Pick,
    Shape,
    T,
    is_symbolic,
    record,
    replace,
    size_of,
    tree_map,
)
from .problems import Problems
from .rows import Rows


@record
class Scan(Problems):
    """The fits have shape `(columns, targets)`."""

    controls: Rows  # (1, n, c), with y and the weights
    columns: Array  # (columns, 1, n): a view of the matrix as it was given
    mask: Array | None  # Like the columns: True where an entry is missing.

    takes_batch_axes = False

    @property
    def dtype(self) -> Any:
        return self.controls.dtype

    @property
    def n(self) -> int:
        return self.controls.n

    @property
    def k(self) -> int:
        return self.controls.k + 1

    @property
    def shape(self) -> Shape:
        return self.columns.shape[0], self.controls.shape[-1]

    @property
    def design_shape(self) -> Shape:
        return self.columns.shape[0], self.controls.design_shape[-1]

    def take(self, pick: Pick) -> Self:
        columns, mask = tree_map(pick, (self.columns, self.mask))
        return replace(self, columns=columns, mask=mask)

    def lots(self, xp: Backend) -> tuple[int, int]:
        return 0, self.shape[0] if is_symbolic(self.shape) else self.lot(xp, 0)

    def full_models(self, xp: Backend) -> Rows:
        """A batch of designs, each with the controls and then its own column. It is a copy."""
        rows, own = self.controls, self.columns.mT
        shared = xp.broadcast_to(rows.x, (own.shape[0], *rows.x.shape[1:]))
        x = xp.concat([xp.astype(a, self.dtype, copy=False) for a in (shared, own)], axis=-1)
        w = rows.w if self.mask is None else xp.where(self.mask.mT, xp.zeros_like(rows.w), rows.w)
        return replace(rows, x=x, w=w, shares_x=False)

    def in_tiles(self, xp: Backend, function: Callable[[Backend, Self], T], entries: int) -> T:
        """The function of some of the columns at a time, each of which needs this many entries."""

        def tiled(xp: Backend) -> T:
            columns = max(xp.tuning.row_tile_elements / max(entries, 1), 2)
            tile = self.tile(columns * max(size_of(self.shape[1:]), 1), self.shape)
            return xp.execution.map_fits(
                lambda pick: function(xp, self.take(pick)), self.shape, tile
            )

        return xp.execution.on_platform(tiled)
