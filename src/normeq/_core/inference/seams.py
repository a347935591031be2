"""Newey-West's meat from consecutive chunks of a series.

Only the L rows on each side of a seam meet the other chunk. With M the meat of some rows alone,

    M(a, b) = M(a) - M(tail of a) + M(b) - M(head of b) + M(tail of a, head of b).
"""

from typing import NamedTuple

from ..._backend import Array, backend_of, tree_map
from ..arithmetic.double_double import Real, rounded
from ..data.problems import Block
from .dependence import dependent_totals
from .scores import outer_products


class Scores(NamedTuple):
    """Some rows' scores, or their totals by key."""

    values: Real  # (..., n, p)
    present: Array  # (..., n)

    @staticmethod
    def of(values: Real, is_present: Array) -> "Scores":
        """The scores, with a flag of its own for each row of each fit."""
        shape = rounded(values).shape[:-1]
        return Scores(values, backend_of(is_present).broadcast_to(is_present, shape))

    def then(self, later: "Scores") -> "Scores":
        """These rows, and then the later ones."""
        xp = backend_of(self.present)
        values = tree_map(lambda *a: xp.concat(a, axis=-2), self.values, later.values)
        return Scores(values, xp.concat([self.present, later.present], axis=-1))

    def products(self, lags: int, basis: Real, keys: Array | None = None) -> tuple[Array, Array]:
        """The outer products of the totals, and the number of keys."""
        xp, present = backend_of(self.present), self.present
        if not present.shape[-1]:
            return outer_products(xp, self.values, basis), xp.count_nonzero(present, axis=-1)
        is_full = keys is None and not xp.may_be_any(~present)
        block = Block(None, None, None if is_full else present, keys)
        totals, count = dependent_totals(xp, *self, block, lags)
        return outer_products(xp, totals, basis), count

    def end(self, count: int, *, last: bool) -> "Scores":
        """The first or the last rows that are present."""
        xp, n = backend_of(self.present), self.present.shape[-1]
        order = xp.argsort(xp.astype(self.present == last, xp.int8), axis=-1, stable=True)
        order = order[..., max(n - count, 0) :] if last else order[..., : min(count, n)]
        values = tree_map(lambda a: xp.take_along_axis(a, order[..., None], axis=-2), self.values)
        return Scores(values, xp.take_along_axis(self.present, order, axis=-1))


class Consecutive(NamedTuple):
    """The outer products of some chunks, and the scores at their ends."""

    products: Array
    head: Scores
    tail: Scores
    lags: int
    basis: Real

    @staticmethod
    def of(scores: Scores, lags: int, basis: Real) -> "Consecutive":
        """The outer products and the ends of one chunk."""
        head, tail = (scores.end(lags, last=last) for last in (False, True))
        return Consecutive(scores.products(lags, basis)[0], head, tail, lags, basis)

    def then(self, later: "Consecutive") -> "Consecutive":
        """These chunks, joined at a seam to the ones that follow them."""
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
        """The products, and the number of keys, of which there are none."""
        xp = backend_of(self.products)
        return self.products, xp.count_nonzero(self.head.present[..., :0], axis=-1)
