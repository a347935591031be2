"""One factorisation for every ridge.

Let T be the factor at the least ridge μ₀, and T'T = Q diag(d) Q'. Then with B = TQ, and G the
matrix of mean products,

    (G + μI)⁻¹ = B diag(1 / (1 + (μ - μ₀) d)) B'.

Unlike the eigenvalues of G itself, these are not spoiled by the columns' units.
"""

import math
from collections.abc import Callable
from typing import Any

from ...._backend import Array, Backend, record
from ...arithmetic.guards import largest
from ...arithmetic.rounding import ROUNDING, epsilon

_ROUGHEST = 0.01


@record
class Spectrum:
    """The inverse of the equations, for every ridge."""

    basis: Array  # B: (..., p, p)
    eigenvalues: Array  # d: (..., p)

    def shrinkage(self, excess: Array) -> Array:
        """The diagonal, for each μ - μ₀ along the last axis: `(..., candidates, p)`."""
        return 1 / (1 + excess[..., None] * self.eigenvalues[..., None, :])

    def is_resolved(self, xp: Backend, excess: Array) -> Array:
        """Whether the rounding of the eigenvalues leaves each of those diagonals some digits."""
        most = xp.max(excess, axis=-1)
        error = ROUNDING * epsilon(xp, most) * largest(xp, self.eigenvalues) * most
        return error * largest(xp, self.shrinkage(most[..., None]), (-2, -1)) < _ROUGHEST


@record
class Errors:
    """The best of the candidates for each fit."""

    index: Array
    error: Array  # Its mean squared error.
    is_known: Array  # Whether rounding leaves the errors any digits.
    count: Array  # The rows of the design.


def spectrum_of(xp: Backend, factor: Array, penalty_matrix: Array) -> Spectrum:
    """The spectrum, from T and the penalty's matrix in its coordinates. LAPACK refuses NaN."""
    is_finite = xp.all(xp.isfinite(penalty_matrix), axis=(-2, -1))[..., None, None]
    eigenvalues, vectors = xp.linalg.eigh(xp.where(is_finite, penalty_matrix, 0.0))
    return Spectrum(xp.where(is_finite, factor @ vectors, math.nan), xp.abs(eigenvalues))


def for_each_candidate(
    xp: Backend, error_of: Callable[..., Array], like: Array, *per_candidate: Array
) -> Array:
    """`error_of` each row of the `(..., candidates, p)`, side by side. Each is shaped as `like`."""
    index = xp.indices(per_candidate[0].shape[-2], like)

    def step(i: Any, errors: Array) -> Array:
        rows = (xp.slice_along(a, -2, i, 1)[..., 0, :] for a in per_candidate)
        return xp.where(index == i, error_of(*rows)[..., None], errors)

    zeros = xp.zeros_like(like)[..., None] + xp.zeros_like(index, dtype=like.dtype)
    return xp.loop(step, index.shape[0], zeros)


def best(xp: Backend, errors: Array) -> tuple[Array, Array]:
    """The first of the least errors along the last axis, and that error."""
    errors = xp.where(xp.isnan(errors), math.inf, errors)
    return xp.argmin(errors, axis=-1), xp.min(errors, axis=-1)
