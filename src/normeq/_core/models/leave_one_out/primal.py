"""Leave-one-out errors from the primal equations.

Leaving out row i makes its residual r_i / (1 - h_i). With U = (X - x̄)B, the diagonal D of the
spectrum, and the slopes β₀ and residuals r₀ at the least ridge,

    h_i = share_i (1 + u_i' D u_i),        r = r₀ + (μ - μ₀) U D B'β₀.
"""

from typing import Any

from ...._backend import Array, Backend, DType, nominal, record, replace, static
from ...arithmetic.guards import positive_or_one
from ...arithmetic.rounding import ROUNDING, epsilon
from ...data.passes import AT_ONCE, LEAVE_ONE_OUT
from ...data.problems import Block, RowSource
from ...inference.prediction import residuals
from ...inference.whitening import amplification, residual_scale, whitened
from ...moments.sums import relative_weights
from ...solve.derivative import finite_rows, mask_failed_fits, smooth_solution
from ...solve.solution import LinearModel, Solution, mean_penalty, moved
from ...solve.solver import solve_rows
from .spectrum import Errors, Spectrum, best, for_each_candidate, spectrum_of

_MANY_TARGETS = 64  # From here on, most of the work is a product for each target and candidate.


@record
class Base:
    """The solution at the least ridge, and its spectrum."""

    solution: Solution
    spectrum: Spectrum
    has_intercept: bool = static()

    def excess(self, xp: Backend, ridges: Array, least: Array) -> Array:
        """μ - μ₀ for each of the ridges along the last axis."""
        design = self.solution.design
        design = replace(design, root_weight=design.root_weight[..., None])
        return mean_penalty(xp, design, ridges - least[..., None])

    def effects(self, xp: Backend) -> Array:
        """B'β₀."""
        return xp.matvec(self.spectrum.basis.mT, self.solution.coef)


def primal_errors(
    xp: Backend, rows: RowSource, model: LinearModel, candidates: Array
) -> tuple[Errors, Base]:
    """Each fit's best candidate."""
    least = xp.min(candidates, axis=-1)
    s = mask_failed_fits(xp, solve_rows(xp, rows, model, least))
    base = Base(s, spectrum_of(xp, s.design.factor, xp.gram(s.design.factor)), model.has_intercept)
    excess, unit = base.excess(xp, candidates, least), residual_scale(xp, s)
    leverage_error = s.design.factor_error + ROUNDING * epsilon(xp, unit) * amplification(xp, s)
    # How the errors differ from the least ridge's needs few digits, and float32 halves that work.
    dtype = xp.float32 if rows.sharing >= _MANY_TARGETS else rows.dtype

    def of_candidates(xp: Backend, block: Block, *per_fit: Any) -> tuple[Array, Array]:
        return _candidates_errors(xp, block, dtype, *per_fit)

    errors, saturated = rows.accumulate(
        xp, LEAVE_ONE_OUT, of_candidates, base, excess, leverage_error
    )
    index, error = best(xp, errors)
    if dtype != rows.dtype:
        chosen = xp.take_along_axis(excess, index[..., None], axis=-1)
        (error,) = rows.accumulate(xp, LEAVE_ONE_OUT, _own_errors, base, chosen)
    is_known = (saturated == 0) & base.spectrum.is_resolved(xp, excess)
    return Errors(index, error * unit * unit, is_known, s.design.count), base


def _block_terms(xp: Backend, block: Block, base: Base) -> tuple[Array, Array, Array, Array]:
    """U; r₀ and B'β₀ over the scale of the residuals; and each row's share of the weight."""
    s, design = base.solution, base.solution.design
    unit = residual_scale(xp, s)[..., None]
    u = xp.deviations(xp.deviations(block.x, design.shift), design.offset) @ base.spectrum.basis
    r = residuals(xp, s, block.x, block.y) / unit
    share = relative_weights(xp, block, design.root_weight)
    if share is None:
        return u, r, base.effects(xp) / unit, (1 / design.root_weight**2)[..., None]
    # An absent row's zeros may lie so far from the data that they overflow.
    u, r = xp.where(share[..., None] > 0, u, 0.0), xp.where(share > 0, r, 0.0)
    return u, r, base.effects(xp) / unit, share


def _candidates_errors(
    xp: Backend, block: Block, dtype: DType, base: Base, excess: Array, leverage_error: Array
) -> tuple[Array, Array]:
    """A block's terms of each candidate's error, and how many of its leverages may be 1."""
    (u, r, effects, share), shrinkage = (
        _block_terms(xp, block, base),
        base.spectrum.shrinkage(excess),
    )
    share = share[..., None, :]
    room = 1 - share * (float(base.has_intercept) + shrinkage @ (u * u).mT)
    weights, gains = share / room**2, excess[..., None] * shrinkage
    unchanged = xp.matvec(weights, r * r)
    # Each side of the product is brought near 1, which float32 can hold whatever the units.
    scale = xp.power_of_two(positive_or_one(xp, xp.max(gains, axis=-2)))
    u, twice_r, effects, gains, weights = (
        xp.astype(a, dtype, copy=False)
        for a in (u, 2 * r, effects * scale, gains / scale[..., None, :], weights)
    )

    def increase(gain: Array, weight: Array) -> Array:
        # The gain goes to whichever side of the product is smaller.
        has_more_targets = nominal(effects.shape[-2]) > u.shape[-2]
        sides = (u * gain[..., None, :], effects) if has_more_targets else (u, effects * gain)
        change = xp.matvec(*sides)
        change *= change + twice_r
        return xp.matvec(weight[..., None, :], change)[..., 0]

    increases = for_each_candidate(xp, increase, twice_r[..., 0], gains, weights)
    is_saturated = ~(xp.min(room, axis=-2) > leverage_error[..., None])
    return unchanged + xp.astype(increases, r.dtype), xp.count_nonzero(is_saturated, axis=-1)


def _own_errors(xp: Backend, block: Block, base: Base, excess: Array) -> tuple[Array]:
    """A block's terms of each fit's error, for one excess, `(..., 1)`, of its own."""
    u, r, effects, share = _block_terms(xp, block, base)
    shrinkage = base.spectrum.shrinkage(excess)[..., 0, :]
    room = 1 - share * (float(base.has_intercept) + xp.matvec(u * u, shrinkage))
    e = (r + xp.matvec(u, excess * shrinkage * effects)) / room
    return (xp.inner(e * share, e),)


def smooth_primal_error(
    xp: Backend, base: Base, rows: RowSource, model: LinearModel, ridge: Array, least: Array
) -> Array:
    """The error with each fit's own ridge, as a function of that and of the rows."""
    basis, excess = base.spectrum.basis, xp.constant(base.excess(xp, ridge[..., None], least))
    shrinkage = base.spectrum.shrinkage(excess)
    change = xp.matvec(basis, excess * shrinkage[..., 0, :] * base.effects(xp))
    design = replace(base.solution.design, factor=basis * xp.sqrt(shrinkage))
    s = moved(xp, replace(base.solution, design=design), -change)
    s = smooth_solution(xp, s, rows, model, ridge)

    def squares(xp: Backend, block: Block, s: Solution) -> tuple[Array]:
        u, r, _ = whitened(xp, finite_rows(xp, block), s, model)
        e = r / (1 - xp.inner(u, u))
        return (xp.inner(e, e),)

    return rows.accumulate(xp, AT_ONCE, squares, s)[0] * residual_scale(xp, s) ** 2
