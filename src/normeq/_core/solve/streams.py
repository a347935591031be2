"""Solving from moments whose rows are gone, as those of a stream are.

There is no second pass to be had. So each chunk is summed in double-double unless working precision
could fit that chunk alone, and the merged moments are always kept in double-double.
"""

from typing import Any

from ..._backend import Array, Backend, compiled, replace
from ..arithmetic.rounding import SOLVER_ERROR, epsilon
from ..data.rows import Rows
from ..data.schedule import only_if
from ..moments.merge import SUMS, as_mergeable
from ..moments.sums import CentredMoments, RoundingNoise, centred, double_double_sums, product_sums
from .normal_equations import solve_moments
from .solution import LinearModel, Solution
from .solver import is_inaccurate


def mergeable_moments(xp: Backend, rows: Rows, model: LinearModel) -> CentredMoments:
    """The moments of one chunk, accurate enough to be merged with any others."""
    if model.precision == "extended":
        return compiled(_double_double_moments)(xp, rows)
    moments, in_doubt = _working_moments(xp, rows)
    if model.precision == "fast" or not xp.may_be_any(in_doubt):
        return moments
    return _sum_again(xp, rows, moments, in_doubt)


def solve_merged(
    xp: Backend, m: CentredMoments, model: LinearModel, ridge: Array | None
) -> Solution:
    """Solve in working precision if that keeps the promise for all, or else in double-double."""
    s, in_doubt = _solve_rounded(xp, m, model, ridge)
    if model.precision == "fast" or not xp.may_be_any(in_doubt):
        return s
    return _solve_again(xp, s, in_doubt, m, model, ridge)


def in_working_precision(xp: Backend, m: CentredMoments) -> CentredMoments:
    """Merged moments, rounded."""
    m = replace(m, **{name: getattr(m, name).hi for name in SUMS})
    error, noise = SOLVER_ERROR * epsilon(xp, m.yy), m.noise
    x, y = noise.x + error * xp.diagonal(m.xx), noise.y + error * m.yy
    return replace(m, noise=RoundingNoise(x, y, noise.relative_error + error))


@compiled
def _working_moments(xp: Backend, rows: Rows) -> tuple[CentredMoments, Array]:
    """The moments from working precision, and whether they may be too inexact."""
    m = centred(xp, product_sums(xp, rows))
    # A chunk that is fitted exactly cannot tell whether the whole will need its `rss` closely.
    interpolates = xp.any((m.count > 0) & (m.count <= rows.k + 1))
    in_doubt = xp.any(is_inaccurate(xp, solve_moments(xp, m, LinearModel(), None)))
    return as_mergeable(xp, m, rows), in_doubt | interpolates


def _double_double_moments(xp: Backend, rows: Rows) -> CentredMoments:
    return as_mergeable(xp, centred(xp, double_double_sums(xp, rows)), rows)


@compiled
def _sum_again(xp: Backend, rows: Rows, old: CentredMoments, in_doubt: Array) -> CentredMoments:
    return only_if(xp, in_doubt, lambda: _double_double_moments(xp, rows), old)


@compiled
def _solve_rounded(
    xp: Backend, m: CentredMoments, model: LinearModel, ridge: Array | None
) -> tuple[Solution, Array]:
    m = in_working_precision(xp, m)
    s = solve_moments(xp, m, model, ridge)
    return s, xp.any(is_inaccurate(xp, s)) | (model.precision == "extended")


@compiled
def _solve_again(xp: Backend, old: Solution, in_doubt: Array, *args: Any) -> Solution:
    return only_if(xp, in_doubt, lambda: solve_moments(xp, *args), old)
