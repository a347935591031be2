"""Ridge regression, in which each fit may have a penalty of its own.

Each distinct ridge λ needs its own factor of X'WX + λI. So among targets that share a design, those
that have the same ridge are solved together, and the result keeps the design once, with no factor.
"""

from typing import Any

from ..._backend import Array, Backend, compiled, nominal, replace, tree_map
from ..arithmetic.status import has_failed
from ..data.problems import RowSource
from ..data.rows import Rows
from ..solve.solution import LinearModel, Solution, restated
from .least_squares import solve

_LEAST_TOGETHER = 4  # With fewer targets to a ridge, another pass costs more than it saves.


def ridge_regression(xp: Backend, rows: RowSource, model: LinearModel, ridge: Array) -> Solution:
    """Fit every model in `rows`, with a ridge that broadcasts against the fits."""
    is_mixed = nominal(ridge.shape[-1]) > nominal(rows.design_shape[-1])
    is_mixed = is_mixed and model.has_positive_ridge and model.columns is None
    return replace((_solve_mixed if is_mixed else solve)(xp, rows, model, ridge), ridge=ridge)


def _solve_mixed(xp: Backend, rows: RowSource, model: LinearModel, ridge: Array) -> Solution:
    """The solution for positive ridges that differ among the targets of a design."""
    has_one_axis = ridge.shape[-1] == rows.shape[-1] == xp.reshape(ridge, (-1,)).shape[0]
    if isinstance(rows, Rows) and has_one_axis and model.absorbed is None and not xp.differentiates:
        values, choice = xp.unique_inverse(xp.reshape(ridge, (-1,)))
        if _LEAST_TOGETHER * values.shape[0] <= choice.shape[0]:
            return _by_value(xp, rows, model, values, choice)
    return compiled(_with_one_design)(xp, solve(xp, rows, model, ridge))


def solve_chosen(
    xp: Backend, rows: RowSource, model: LinearModel, candidates: Array, choice: Array
) -> Solution:
    """The solution in which each fit has the candidate that `choice` names."""
    ridge = xp.reshape(xp.take(candidates, xp.reshape(choice, (-1,))), choice.shape)
    targets, designs = nominal(rows.shape[-1]), nominal(rows.design_shape[-1])
    if not xp.differentiates or targets <= max(candidates.shape[0], designs):
        return ridge_regression(xp, rows, model, ridge)
    # Shapes may not depend on the values here, so every target is solved with every candidate.
    path = xp.reshape(candidates, (-1, *[1] * choice.ndim))
    s = solve(xp, tree_map(lambda a: a[None, ...], rows), model, path)
    return replace(compiled(_chosen)(xp, s, choice), ridge=ridge)


def _by_value(
    xp: Backend, rows: Rows, model: LinearModel, values: Array, choice: Array
) -> Solution:
    """One solution for the targets of each distinct ridge, joined in the targets' order."""
    axis, order = len(rows.shape) - 1, xp.argsort(choice, stable=True)
    parts: list[Solution] = []
    for i in range(values.shape[0]):
        (targets,) = xp.nonzero(choice == i)
        some = replace(rows, y=xp.take(rows.y, targets, axis=-1))
        s = _without_factor(solve(xp, some, model, xp.reshape(values[i], (1,) * (axis + 1))))
        parts.append(restated(xp, s, parts[0].design) if parts else s)

    def joined(*arrays: Array) -> Array:
        return xp.take(xp.concat(arrays, axis=axis), xp.argsort(order), axis=axis)

    lines = tree_map(joined, *(s.lines() for s in parts))
    return replace(lines, design=parts[0].design)


def _chosen(xp: Backend, path: Solution, choice: Array) -> Solution:
    """From a path along a first axis, each fit's own solution."""

    def taken(a: Array) -> Array:
        index = choice[(None, ..., *[None] * (a.ndim - choice.ndim - 1))]
        return xp.take_along_axis(a, index, axis=0)[0, ...]

    return _with_one_design(xp, tree_map(taken, _without_factor(path)))


def _with_one_design(xp: Backend, s: Solution) -> Solution:
    """The solution, with the design of its first target that did not fail for all of them."""
    s, first = _without_factor(s), xp.first_true(~has_failed(s.status))

    def of_first(a: Array) -> Array:
        index = first[(..., *[None] * (a.ndim - first.ndim))]
        axis = first.ndim - 1
        return xp.take_along_axis(a, index, axis=axis) if nominal(a.shape[axis]) > 1 else a

    return restated(xp, s, tree_map(of_first, s.design))


def _without_factor(s: Solution) -> Solution:
    unread: Any = dict.fromkeys(("factor", "whitened_mean", "is_accurate", "factor_error"))
    return replace(s, design=replace(s.design, **unread), is_in_range=None)
