"""The meat of a robust covariance, from chunks of rows that are never together. On NumPy."""

from typing import Any, NamedTuple

import numpy as np

from ._backend import NUMPY, Array
from ._core.dependence import dependent_products
from ._core.sandwich import row_scores
from ._core.solve import Model, Solution
from ._core.source import Block
from ._core.whitening import Whitened


class Scores(NamedTuple):
    """Some rows' scores, or their totals by key."""

    values: Array  # (..., n, p)
    present: Array  # (..., n)

    def then(self, later: "Scores") -> "Scores":
        values = np.concatenate([self.values, later.values], axis=-2)
        return Scores(values, np.concatenate([self.present, later.present], axis=-1))

    def products(self, lags: int, keys: Array | None = None) -> tuple[Array, Array]:
        if not self.present.shape[-1]:
            return self.values.mT @ self.values, self.present.sum(axis=-1)
        return dependent_products(NUMPY, *self, Block(None, None, None, keys), lags)

    def end(self, count: int, *, last: bool) -> "Scores":
        """The first or the last rows that are present."""
        order = np.argsort(self.present if last else ~self.present, axis=-1, kind="stable")
        order = order[..., max(order.shape[-1] - count, 0) :] if last else order[..., :count]
        values = np.take_along_axis(self.values, order[..., None], axis=-2)
        return Scores(values, np.take_along_axis(self.present, order, axis=-1))


class Independent(NamedTuple):
    """For HC0 to HC3, the products just add up."""

    products: Array
    count: Array

    def then(self, later: "Independent") -> "Independent":
        return Independent(self.products + later.products, self.count + later.count)

    def totals(self) -> tuple[Array, Array]:
        return self.products, self.count


class Consecutive(NamedTuple):
    """For Newey-West without times, only the rows near a seam meet the other chunk."""

    products: Array
    head: Scores
    tail: Scores
    lags: int

    def then(self, later: "Consecutive") -> "Consecutive":
        lags, seam = self.lags, self.tail.then(later.head)
        across = seam.products(lags)[0] - self.tail.products(lags)[0] - later.head.products(lags)[0]
        head = self.head.then(later.head).end(lags, last=False)
        tail = self.tail.then(later.tail).end(lags, last=True)
        return Consecutive(self.products + later.products + across, head, tail, lags)

    def totals(self) -> tuple[Array, Array]:
        return self.products, np.zeros(self.products.shape[:-2], int)


class Keyed(NamedTuple):
    """For clusters and periods, each key's scores add up."""

    keys: Array
    scores: Scores
    lags: int

    @classmethod
    def pooled(cls, keys: Array, scores: Scores, lags: int) -> "Keyed":
        order = np.argsort(keys)
        distinct, starts = np.unique(keys[order], return_index=True)
        values = np.add.reduceat(scores.values[..., order, :], starts, axis=-2)
        present = np.logical_or.reduceat(scores.present[..., order], starts, axis=-1)
        return cls(distinct, Scores(values, present), lags)

    def then(self, later: "Keyed") -> "Keyed":
        return self.pooled(
            np.concatenate([self.keys, later.keys]), self.scores.then(later.scores), self.lags
        )

    def totals(self) -> tuple[Array, Array]:
        return self.scores.products(self.lags, self.keys)


def partial_meat(rows: Whitened, keys: Array | None, s: Solution, model: Model) -> Any:
    """What one chunk adds. `a.then(b)` is that of two in order, and `totals()` ends the pass."""
    values, count = row_scores(NUMPY, rows, s, model)
    if model.cov.startswith("HC"):
        return Independent(NUMPY.gram(values), count)
    scores, lags = Scores(values, np.broadcast_to(rows.share != 0, values.shape[:-1])), model.lags
    if keys is not None:
        return Keyed.pooled(keys, scores, lags)
    return Consecutive(
        scores.products(lags)[0], scores.end(lags, last=False), scores.end(lags, last=True), lags
    )
