"""The sums of a robust covariance, from chunks of rows that are never together. On NumPy."""

from typing import Any, NamedTuple

import numpy as np

from .._backend import NUMPY, Array, tree_map
from .._core.arithmetic.double_double import Real
from .._core.data.problems import Block
from .._core.inference.dependence import running_sums
from .._core.inference.scores import Correction, is_dependent, outer_products, row_scores
from .._core.inference.seams import Consecutive, Scores
from .._core.solve.solution import LinearModel, Solution
from .._input.codes import check_periods


class Independent(NamedTuple):
    """For HC0 to HC3, the products just add up."""

    products: Array

    def then(self, later: "Independent") -> "Independent":
        return Independent(self.products + later.products)

    def totals(self) -> tuple[Array, Array]:
        return self.products, np.zeros(self.products.shape[:-2], int)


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
    scores = Scores.of(values, present)
    if block.key is not None:
        return PartialSums(Keyed(block.key.ravel(), scores, model.lags, basis).pooled(), checks)
    return PartialSums(Consecutive.of(scores, model.lags, basis), checks)
