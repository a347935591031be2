"""Rolling fits within groups of any sizes."""

import numpy as np

from .._api.fit import rolling_fit
from .._backend import Array, tree_map
from .._input.arrays import Operand
from .._input.covariance import key_of, keyed
from .._input.options import Options
from .._result.fit import Fit


def fit_windows(
    X: Operand,
    y: Operand,
    group: Array,
    order: Array,
    window: int | None,
    min_obs: int | None,
    options: Options,
) -> Fit:
    """The window that ends at each row, in the rows' own order.

    Groups of like size are padded into one batch, so padding at most doubles the data.
    """
    rows, size, start = _series(group, order)
    magnitude, key = np.frexp(size)[1], key_of(options.cov)
    fits, sources = [], []
    for alike in (magnitude == each for each in np.unique(magnitude)):
        place = np.arange(size[alike].max())
        is_own = place < size[alike, None]
        index = rows[start[alike, None] + np.where(is_own, place, 0)]
        w = options.weights[index]
        w[~is_own] = 0
        own = options._replace(
            weights=w, cov=keyed(options.cov, None if key is None else key[index])
        )
        own_X, own_y = (a._replace(values=a.values[index]) for a in (X, y))
        fits.append(rolling_fit(own_X, own_y, window, min_obs, own)[0].select(is_own))
        sources.append(index[is_own])
    restore = np.argsort(np.concatenate(sources))

    def joined(*parts: Array) -> Array:
        # Targets may share their designs in one batch and not in another.
        shape = np.broadcast_shapes(*(part.shape[1:] for part in parts))
        parts = tuple(
            np.broadcast_to(part, (len(source), *shape))
            for part, source in zip(parts, sources, strict=True)
        )
        return np.concatenate(parts)[restore]

    return tree_map(joined, *fits)


def places_in_series(group: Array, order: Array) -> Array:
    """How many rows of its group come before each."""
    rows, size, start = _series(group, order)
    places = np.empty_like(rows)
    places[rows] = np.arange(len(rows)) - np.repeat(start, size)
    return places


def _series(group: Array, order: Array) -> tuple[Array, Array, Array]:
    """The rows by group and in order; and each group's size and its start among them."""
    size = np.unique(group, return_counts=True)[1]
    return np.lexsort((order, group)), size, np.cumsum(size) - size
