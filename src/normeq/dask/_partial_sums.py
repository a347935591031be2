"""The sums of a robust covariance, from chunks of rows that are never together. On NumPy."""

from typing import Any, NamedTuple

import numpy as np

from .._backend import NUMPY, Array, tree_map
from .._core.arithmetic.double_double import Real, rounded
from .._core.data.problems import Block
from .._core.inference.dependence import dependent_totals, running_sums
from .._core.inference.scores import Correction, is_dependent, outer_products, row_scores
from .._core.solve.solution import LinearModel, Solution
from .._input.codes import check_periods


class Scores(NamedTuple):
    """Some rows' scores, or their totals by key."""

    values: Real  # (..., n, p)
    present: Array  # (..., n)

    def then(self, later: "Scores") -> "Scores":
        values = tree_map(lambda a, b: np.concatenate([a, b], axis=-2), self.values, later.values)
        return Scores(values, np.concatenate([self.present, later.present], axis=-1))

    def products(self, lags: int, basis: Real, keys: Array | None = None) -> tuple[Array, Array]:
        """The outer products of the totals, and the number of keys."""
        if not self.present.shape[-1]:
            return outer_products(NUMPY, self.values, basis), self.present.sum(axis=-1)
        totals, count = dependent_totals(NUMPY, *self, Block(None, None, None, keys), lags)
        return outer_products(NUMPY, totals, basis), count

    def end(self, count: int, *, last: bool) -> "Scores":
        """The first or the last rows that are present."""
        order = np.argsort(self.present if last else ~self.present, axis=-1, kind="stable")
        order = order[..., max(order.shape[-1] - count, 0) :] if last else order[..., :count]
        values = tree_map(lambda a: np.take_along_axis(a, order[..., None], axis=-2), self.values)
        return Scores(values, np.take_along_axis(self.present, order, axis=-1))


class Independent(NamedTuple):
    """For HC0 to HC3, the products just add up."""

    products: Array

    def then(self, later: "Independent") -> "Independent":
        return Independent(self.products + later.products)

    def totals(self) -> tuple[Array, Array]:
        return self.products, np.zeros(self.products.shape[:-2], int)


class Consecutive(NamedTuple):
    """For Newey-West without times, only the rows near a seam meet the other chunk."""

    products: Array
    head: Scores
    tail: Scores
    lags: int
    basis: Real

    def then(self, later: "Consecutive") -> "Consecutive":
        seam, before, after = (
            scores.products(self.lags, self.basis)[0]
            for scores in (self.tail.then(later.head), self.tail, later.head)
        )
        return self._replace(
            products=(self.products - before) + (later.products - after) + seam,
            head=self.head.then(later.head).end(self.lags, last=False),
            tail=self.tail.then(later.tail).end(self.lags, last=True),
        )

    def totals(self) -> tuple[Array, Array]:
        return Independent(self.products).totals()


class Keyed(NamedTuple):
    """For clusters and periods, each key's scores add up."""

    keys: Array
    scores: Scores
    lags: int
    basis: Real

    def pooled(self) -> "Keyed":
        """The same, with one total for each key."""
        order = np.argsort(self.keys)
        distinct, starts = np.unique(self.keys[order], return_index=True)
        sums = running_sums(NUMPY, self.scores.values[..., order, :])
        values = sums[..., np.append(starts[1:], len(order)), :] - sums[..., starts, :]
        present = np.logical_or.reduceat(self.scores.present[..., order], starts, axis=-1)
        return self._replace(keys=distinct, scores=Scores(values, present))

    def then(self, later: "Keyed") -> "Keyed":
        keys = np.concatenate([self.keys, later.keys])
        return self._replace(keys=keys, scores=self.scores.then(later.scores)).pooled()

    def totals(self) -> tuple[Array, Array]:
        is_counted = self.scores.present.any(axis=tuple(range(self.scores.present.ndim - 1)))
        check_periods(self.keys[is_counted], self.lags)
        return self.scores.products(self.lags, self.basis, self.keys - self.keys[0])


class PartialSums(NamedTuple):
    """What some chunks add to `scores.score_sums`."""

    products: Any  # `Independent`, `Consecutive` or `Keyed`
    checks: tuple[Array, ...]

    @np.errstate(all="ignore")
    def then(self, later: "PartialSums") -> "PartialSums":
        """The sums of these chunks and of those that follow them."""
        checks = tree_map(np.add, self.checks, later.checks)
        return PartialSums(self.products.then(later.products), checks)

    def totals(self) -> tuple[Array, ...]:
        return *self.products.totals(), *self.checks


def partial_sums(
    block: Block, model: LinearModel, s: Solution, basis: Real, correction: Correction | None
) -> PartialSums:
    """What one chunk adds."""
    values, present, checks = row_scores(NUMPY, block, model, s, correction)
    if not is_dependent(model):
        return PartialSums(Independent(outer_products(NUMPY, values, basis)), checks)
    scores = Scores(values, np.broadcast_to(present, rounded(values).shape[:-1]))
    if block.key is not None:
        return PartialSums(Keyed(block.key.ravel(), scores, model.lags, basis).pooled(), checks)
    head, tail = (scores.end(model.lags, last=last) for last in (False, True))
    products = scores.products(model.lags, basis)[0]
    return PartialSums(Consecutive(products, head, tail, model.lags, basis), checks)
