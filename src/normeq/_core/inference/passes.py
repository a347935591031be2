"""The passes over the rows that a robust covariance needs."""

import abc
import functools
from collections.abc import Callable
from typing import Any

from ..._backend import Array, Backend, T, record, static
from ..arithmetic.double_double import Real
from ..data.passes import SUM, Blocking, cluster_blocking, score_blocking
from ..data.problems import Block, RowSource, where_fits
from ..data.rows import Rows
from ..data.schedule import chunks_of, few_clusters, recompute_flagged, side_by_side
from ..solve.solution import LinearModel, Solution
from .scores import (
    Correction,
    exact_equations,
    is_dependent,
    outer_products,
    row_scores,
    score_sums,
)
from .seams import Consecutive, Scores


class Passes(abc.ABC):
    """Sums over all the rows of each fit, wherever those rows are."""

    @abc.abstractmethod
    def exact_equations(self, xp: Backend, model: LinearModel, s: Solution) -> tuple[Any, ...]:
        """The total of `exact_equations`."""

    @abc.abstractmethod
    def score_sums(self, xp: Backend, model: LinearModel, *per_fit: Any) -> tuple[Any, ...]:
        """The total of `score_sums`, given the solution, the basis and the correction."""

    def retry(self, xp: Backend, flags: Array, step: Callable[..., T], old: T, *per_fit: Any) -> T:
        """`step(xp, passes, old, *per_fit)` for the flagged fits at least."""
        return step(xp, self, old, *per_fit)


@record
class PassesInMemory(Passes):
    """Passes over a source of rows, which can take some of the fits alone."""

    rows: RowSource

    def exact_equations(self, xp: Backend, model: LinearModel, s: Solution) -> tuple[Any, ...]:
        blocking = score_blocking(self.rows.k, self.rows.sharing, is_dependent=False, is_exact=True)
        return self.rows.accumulate(xp, blocking, exact_equations, model, s)

    def score_sums(self, xp: Backend, model: LinearModel, *per_fit: Any) -> tuple[Any, ...]:
        (s, basis, correction), rows = per_fit, self.rows
        if correction is None and (count := few_clusters(rows)):
            blocking = cluster_blocking(rows.k, rows.sharing, count)
            totals, sizes, *checks = rows.accumulate(
                xp, blocking, _cluster_sums, model, s, _Count(count)
            )
            return outer_products(xp, totals.mT, basis), xp.count_nonzero(sizes, axis=-1), *checks
        kind = {"is_dependent": is_dependent(model), "is_exact": correction is not None}
        blocking = score_blocking(rows.k, rows.sharing, **kind)
        if model.cov == "Newey-West" and (chunks := chunks_of(xp, rows, blocking, model.lags)):
            return _series_sums(xp, chunks, blocking, model, *per_fit)
        return rows.accumulate(xp, blocking, score_sums, model, *per_fit)

    def retry(self, xp: Backend, flags: Array, step: Callable[..., T], old: T, *per_fit: Any) -> T:
        def of_lot(xp: Backend, rows: RowSource, old: T, flags: Array, *per_fit: Any) -> T:
            return where_fits(xp, flags, step(xp, PassesInMemory(rows), old, *per_fit), old)

        return recompute_flagged(xp, self.rows, flags, of_lot, old, flags, *per_fit)


@record
class _Count:
    clusters: int = static()


def _cluster_sums(
    xp: Backend, block: Block, model: LinearModel, s: Solution, count: _Count
) -> tuple[Array, ...]:
    """Each cluster's total of the scores and its number of rows; then the checks."""
    scores, is_present, checks = row_scores(xp, block, model, s, None)
    key = xp.clip(block.key, 0, count.clusters - 1)
    totals = xp.segment_sum(scores.mT, key[..., None, :], count.clusters)
    return totals, xp.segment_sum(xp.astype(is_present, key.dtype), key, count.clusters), *checks


def _series_sums(
    xp: Backend,
    chunks: list[Rows],
    blocking: Blocking,
    model: LinearModel,
    s: Solution,
    basis: Real,
    correction: Correction | None,
) -> tuple[Any, ...]:
    """`score_sums` for Newey-West, a chunk of the series at a time."""

    def of_chunk(chunk: Rows) -> tuple[Consecutive, tuple[Array, ...]]:
        block = chunk.block(xp, 0, 1, chunk.n, blocking)
        values, is_present, checks = row_scores(xp, block, model, s, correction)
        return Consecutive.of(Scores.of(values, is_present), model.lags, basis), checks

    parts, checks = zip(*side_by_side(xp, of_chunk, chunks), strict=True)
    totals = functools.reduce(Consecutive.then, parts).totals()
    return *totals, *functools.reduce(functools.partial(SUM.pair, xp), checks)
