"""A series, whose rows are dealt out to the windows that end at each of them."""

from dataclasses import replace
from typing import Any, Self

from .._backend import Array, Backend, Pick, Shape, all_fits, backend_of, record, static, tree_map
from .rows import Rows
from .source import SUM, Fold, Plan, Source, Summand


@record
class Spans(Source):
    """The fits have shape `(*batch, n, targets)`.

    A pass copies out each window's rows, so it costs the window's length. Robust errors and
    derivatives need that; the fit itself does not, and gets its sums from `windows`.
    """

    series: Rows  # (*batch, 1, n, k)
    last: Array  # (..., n, 1): each window's last row
    window: int = static()  # At most n, which makes it expand.
    min_obs: int = static()

    @property
    def dtype(self) -> Any:
        return self.series.dtype

    @property
    def n(self) -> int:
        return self.window

    @property
    def k(self) -> int:
        return self.series.k

    @property
    def shape(self) -> Shape:
        return (*self.series.shape[:-2], self.last.shape[-2], self.series.shape[-1])

    @property
    def design_shape(self) -> Shape:
        shape = self.series.design_shape
        return (*shape[:-2], self.last.shape[-2], shape[-1])

    @property
    def sizes(self) -> Array:
        return backend_of(self.last).clip(self.last + 1, max=self.window)

    def take(self, pick: Pick) -> Self:
        if pick is all_fits:
            return self
        return replace(self, series=self.series.take(pick), last=pick(self.last))

    def fold(
        self, xp: Backend, plan: Plan, summand: Summand, *own: Any, how: Fold = SUM
    ) -> tuple[Any, ...]:
        def of_fits(pick: Pick) -> Any:
            return self.take(pick)._rows(xp).fold(xp, plan, summand, *tree_map(pick, own), how=how)

        shape = self.shape_with(own)
        fits = self.fits_in(4 * xp.working_elements, self.window)
        return xp.map_fits(of_fits, shape, self.tile(fits, shape) if plan.copies else shape)

    def _rows(self, xp: Backend) -> Rows:
        is_known = not xp.is_traced(self.last)
        length = min(self.window, int(xp.max(self.last)) + 1) if is_known else self.window
        index = self.last - xp.flip(xp.indices(length, self.last))  # (..., fits, length)
        flat = xp.reshape(xp.clip(index, min=0), (-1,))

        def dealt(a: Array) -> Array:
            shape = (*a.shape[:-3], *index.shape[-2:], a.shape[-1])
            return xp.reshape(xp.take(a, flat, axis=-2), shape)

        rows, has_begun = tree_map(dealt, self.series), (index >= 0)[..., None]
        w = has_begun if rows.w is None else xp.where(has_begun, rows.w, xp.zeros_like(rows.w))
        return replace(rows, w=w)
