"""Forms for arrays that can be assigned to. They save the copies that joining parts would make."""

import itertools
from collections.abc import Callable
from typing import Any

from .execution import Execution, Pick, all_fits, region, untiled
from .operations import Operations
from .records import Array, Shape, T, tree_map


class InPlaceExecution(Execution):
    """Stores each tile's results as it finishes."""

    def map_fits(self, compute: Callable[[Pick], T], shape: Shape, tile: Shape) -> T:
        if tile == shape:
            return compute(all_fits)
        corners = list(itertools.product(*map(range, [0] * len(shape), shape, tile)))
        room: dict[str, T] = {}

        def store(corner: Shape, part: T) -> None:
            def put(whole: Array, part: Array) -> None:
                # What tiles share is taken from the first, whichever thread finishes last.
                if not any(c and n == 1 for c, n in zip(corner, whole.shape, strict=False)):
                    whole[region(corner, tile, whole)] = part

            tree_map(put, room["results"], part)

        def fill(corner: Shape) -> Any:
            """Compute and store a tile. One that cannot be stored yet is returned."""
            part = compute(lambda a: a[region(corner, tile, a)])
            if not room:  # The first full tile to finish shows the shapes; `setdefault` is atomic.
                if any(c + t > n for c, t, n in zip(corner, tile, shape, strict=True)):
                    return part
                empty = tree_map(
                    lambda a: self.allocate(untiled(a.shape, tile, shape), len(shape), a), part
                )
                room.setdefault("results", empty)
            store(corner, part)
            return None

        for corner, early in zip(corners, self.each(fill, corners), strict=True):
            if early is not None:
                store(corner, early)
        return room["results"]

    def allocate(self, shape: Shape, fit_axes: int, like: Array) -> Array:
        """Room for the results of `map_fits`."""
        return self.xp.empty(shape, dtype=like.dtype, device=self.xp.device(like))


def factor_by_columns(xp: Operations, gram: Array) -> Array:
    """`Kernels.inverse_cholesky` by arithmetic that runs along the fits, for small matrices."""
    factor = xp.zeros_like(gram)
    factor[..., :1, :1] = 1 / xp.sqrt(gram[..., :1, :1])
    for j in range(1, gram.shape[-1]):
        known = factor[..., :j, :j]
        explained = xp.matvec(known.mT, gram[..., :j, j])
        diagonal = 1 / xp.sqrt(gram[..., j, j] - xp.inner(explained, explained))
        factor[..., :j, j] = xp.matvec(known, explained) * -diagonal[..., None]
        factor[..., j, j] = diagonal
    return factor
