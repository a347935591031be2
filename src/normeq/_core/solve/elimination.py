"""Gauss-Jordan elimination in double-double, which passes over aliased columns.

When column j's turn comes, the entries of the earlier rows are its slopes c on the earlier columns,
and the pivot is the sum of squares that they leave. The column is aliased if that is no more than
the rounding of the stored values could make it:

    √pivot ≤ rounding_j |x_j| + Σ |c_i| rounding_i |x_i|.

Many columns are taken a panel at a time. A panel is eliminated within its own block, and matrix
products then carry that to the other columns.
"""

import math
from typing import Any

from ..._backend import Array, Backend, record, replace, tree_map
from ..arithmetic import double_double as dd
from ..arithmetic.double_double import DoubleDouble, Real, as_double_double, choose, rounded
from ..arithmetic.rounding import in_range
from .solution import Equations, LinearModel, Solved

_PANEL = 64  # `python -m benchmarks.tuning` varies it.


@record
class Tableau:
    """Equations `xx @ coef = xy`, in which some columns have been eliminated.

    In an eliminated column's row are the slopes on it. The other rows hold what is left to solve.
    """

    xx: Real  # (..., k, k)
    xy: DoubleDouble  # (..., k)
    rss: Real
    pivots: DoubleDouble  # (..., k)
    aliased: Array  # (..., k)
    order: Array  # (..., k): each column's turn; beyond all of those until it has had one

    def relations(self, xp: Backend) -> DoubleDouble:
        """The combinations that are each column less its fit on the earlier ones."""
        is_earlier = self.order[..., None] < self.order[..., None, :]
        return choose(xp, is_earlier, -self.xx, as_double_double(xp, xp.identity(self.xx.hi)))

    def roots(self, xp: Backend) -> Array:
        """What the `relations` are divided by to make the factor."""
        return xp.sqrt(xp.where(self.aliased, 1.0, self.pivots.hi))


@record
class RankRule:
    """Norms for each column, `(..., k)`, that decide which are aliased and in what order."""

    rounding: Array  # The error of the stored values.
    tolerated: Array  # What `rank_tol` takes for 0.
    units: Array | None = None
    """With these the columns are pivoted: next comes one that is aliased, or else the one of which
    most is left. No aliased column is then explained by a far smaller one, whose slope would
    magnify the rounding of the larger."""


def by_elimination(xp: Backend, equations: Equations, model: LinearModel) -> Solved:
    """Solve the equations in double-double, with the columns pivoted for a minimum norm."""
    rounding, moments = xp.sqrt(equations.rounding_squares), equations.moments
    tolerated = 0 * rounding if equations.tolerated is None else xp.sqrt(equations.tolerated)
    units = moments.units.x if model.minimum_norm and moments.units else None
    rule = RankRule(rounding, tolerated, units)
    t = eliminated(xp, equations.xx, equations.xy, equations.yy, rule)
    relations, roots = t.relations(xp), t.roots(xp)
    if model.minimum_norm and xp.may_be_any(model.dependent(t.aliased)):
        relations = _with_exact_null_vectors(xp, equations, t, relations)
    centre = dd.total(xp, relations * equations.x_mean[..., None], -2).hi
    centre = xp.where(t.aliased, 0.0, centre / roots)
    factor = relations.hi / roots[..., None, :]
    return Solved(factor, centre, t.aliased, t.xy, (equations.yy - t.rss).hi, t.rss)


def _with_exact_null_vectors(
    xp: Backend, equations: Equations, t: Tableau, relations: DoubleDouble
) -> DoubleDouble:
    """The relations, with an aliased column regressed on later ones too if that leaves nothing.

    What the earlier columns leave may pass for rounding, and yet be the whole value of a very light
    row. A minimum norm would then not fit that row.
    """

    def noise_of(vectors: DoubleDouble) -> Array:
        return 2 * xp.sqrt(xp.matvec(vectors.hi.mT**2, equations.noise.x))

    transposed, noise = tree_map(lambda a: a.mT, relations), noise_of(relations)
    products = dd.matmul(xp, transposed, dd.matmul(xp, equations.xx, relations))
    is_above_noise = xp.abs(products.hi) > noise[..., None] * noise[..., None, :]
    is_aliased_on_kept = ~t.aliased[..., None] & t.aliased[..., None, :]
    slopes = choose(xp, is_above_noise & is_aliased_on_kept, products / t.pivots[..., None], 0.0)
    exact = relations - dd.matmul(xp, relations, slopes)
    left = tree_map(xp.diagonal, products) - dd.total(xp, products * slopes, -2)
    return choose(xp, (left.hi <= noise_of(exact) ** 2)[..., None, :], exact, relations)


def eliminated(xp: Backend, xx: Real, xy: Real, yy: Real, rule: RankRule) -> Tableau:
    """The tableau once every column has had its turn."""
    # A loop's state keeps its shape, so it starts with every axis that a penalty adds.
    k, zero = xx.hi.shape[-1], xp.zeros_like(xp.diagonal(xx.hi))
    xy, yy = tree_map(lambda a: a + zero, xy), tree_map(lambda a: a + xp.sum(zero, axis=-1), yy)
    order = xp.full_like(zero, k + _PANEL, dtype=xp.indices(0, zero).dtype)
    aliased = xp.zeros_like(zero, dtype=xp.bool)
    start = Tableau(xx, xy, yy, as_double_double(xp, zero), aliased, order)
    return _column_by_column(xp, start, rule, None) if k <= _PANEL else _by_panels(xp, start, rule)


def _by_panels(xp: Backend, t: Tableau, rule: RankRule) -> Tableau:
    """A product is accurate only beside its largest term, so each column is scaled to norm 1."""
    norms = xp.sqrt(xp.abs(xp.diagonal(t.xx.hi))) + rule.rounding
    d = xp.power_of_two(xp.where(in_range(xp, norms * norms), norms, 1.0))
    across = d[..., None, :]
    t = replace(t, xx=t.xx.scaled(1 / d[..., None] / across), xy=t.xy.scaled(1 / d))
    rule = RankRule(rule.rounding / d, rule.tolerated / d, tree_map(lambda a: a * d, rule.units))
    panels = math.ceil(d.shape[-1] / _PANEL)
    t = xp.loop(lambda i, t: _next_panel(xp, t, rule, i * _PANEL), panels, t)
    xx, pivots = t.xx.scaled(across / d[..., None]), t.pivots.scaled(d * d)
    return replace(t, xx=xx, xy=t.xy.scaled(1 / d), pivots=pivots)


def _column_by_column(xp: Backend, start: Tableau, rule: RankRule, outer: Array | None) -> Tableau:
    """Eliminate every column. `outer` has the slopes on earlier panels, times their rounding."""
    index, is_pivoted = xp.indices(rule.rounding.shape[-1], rule.rounding), rule.units is not None

    def step(i: Any, t: Tableau) -> Tableau:
        j = xp.argmax(_priority(xp, t, rule, i), axis=-1, keepdims=True) if is_pivoted else i
        order = xp.where(index == j, i, t.order)

        def at_j(a: Real, axis: int = -1) -> Real:
            if not is_pivoted:
                return tree_map(lambda part: xp.slice_along(part, axis, j, 1), a)
            place = j if rounded(a).ndim == j.ndim else j[..., None]
            return tree_map(lambda part: xp.take_along_axis(part, place, axis=axis), a)

        is_now, is_later = order == i, order > i
        column = at_j(t.xx)[..., 0]
        pivot = at_j(column)
        relation = xp.where(order < i, -column.hi, xp.astype(is_now, column.hi.dtype))
        floor = xp.inner(xp.abs(relation), rule.rounding)
        if outer is not None:
            floor = floor + xp.sum(xp.abs(xp.matvec(outer, relation)), axis=-1)
        kept = pivot.hi > xp.maximum(floor[..., None], at_j(rule.tolerated)) ** 2
        row = choose(xp, kept & is_later, at_j(t.xx, -2)[..., 0, :] / pivot, 0.0)[..., None, :]
        slope = choose(xp, kept, at_j(t.xy) / pivot, 0.0)
        is_row = is_now[..., None] & is_later[..., None, :]
        return Tableau(
            xx=choose(xp, is_row, row, t.xx - column[..., None] * row),
            xy=choose(xp, is_now, slope, t.xy - column * slope),
            rss=t.rss - (at_j(t.xy) * slope)[..., 0],
            pivots=choose(xp, is_now, pivot, t.pivots),
            aliased=t.aliased | (is_now & ~kept),
            order=order,
        )

    return xp.loop(step, index.shape[0], start)


def _priority(xp: Backend, t: Tableau, rule: RankRule, done: Any) -> Array:
    """The claim of each column to be the next, once this many are done."""
    is_done, left = t.order < done, xp.diagonal(t.xx.hi)
    if rule.units is None:
        return xp.where(is_done, -math.inf, xp.zeros_like(left))
    floor = rule.rounding + xp.matvec(xp.abs(t.xx.hi).mT, xp.where(is_done, rule.rounding, 0.0))
    is_kept = left > xp.maximum(floor, rule.tolerated) ** 2
    size = xp.where(is_kept, xp.log(left) / 2 + xp.log(rule.units), math.inf)
    return xp.where(is_done, -math.inf, size)


def _next_panel(xp: Backend, t: Tableau, rule: RankRule, done: Any) -> Tableau:
    """Eliminate the panel of columns that comes next. A short last one is filled up with zeros."""
    by_priority = xp.argsort(-_priority(xp, t, rule, done), axis=-1, stable=True)
    members, place = by_priority[..., :_PANEL], xp.argsort(by_priority, axis=-1)
    is_done = t.order < done
    is_in = (place < _PANEL) & ~is_done
    place = xp.clip(place, max=_PANEL - 1)

    def taken(tree: Any, index: Array, axis: int) -> Any:
        return tree_map(lambda a: xp.take_along_axis(a, index, axis=axis), tree)

    is_real = taken(is_in, members, -1)
    columns = choose(xp, is_real[..., None, :], taken(t.xx, members[..., None, :], -1), 0.0)
    rows = choose(xp, is_real[..., None], taken(t.xx, members[..., None], -2), 0.0)
    block = choose(xp, is_real[..., None], taken(columns, members[..., None], -2), 0.0)
    outer = xp.where(is_done[..., None], columns.hi * rule.rounding[..., None], 0.0)
    panel = replace(taken(replace(t, xx=None, rss=None), members, -1), xx=block, rss=t.rss)
    panel = replace(panel, order=xp.full_like(panel.order, _PANEL))
    panel = _column_by_column(xp, panel, taken(rule, members, -1), outer)

    # The slopes on the panel: of the later columns, and of its own columns on each other.
    relations = panel.relations(xp)
    effects = dd.matmul(xp, tree_map(lambda a: a.mT, relations), rows) / panel.pivots[..., None]
    effects = choose(xp, ~panel.aliased[..., None] & ~is_done[..., None, :], effects, 0.0)
    own = taken(-relations + xp.identity(block.hi), place[..., None, :], -1)
    slopes = choose(xp, is_in[..., None, :], own, dd.matmul(xp, relations, effects))

    xx = t.xx - dd.matmul(xp, columns, slopes)
    xy = t.xy - dd.matvec(xp, columns, panel.xy)
    new = taken(replace(panel, xx=None, rss=None), place, -1)
    return Tableau(
        xx=choose(xp, is_in[..., None], taken(slopes, place[..., None], -2), xx),
        xy=choose(xp, is_in, new.xy, xy),
        rss=panel.rss,
        pivots=choose(xp, is_in, new.pivots, t.pivots),
        aliased=xp.where(is_in, new.aliased, t.aliased),
        order=xp.where(is_in, done + new.order, t.order),
    )
