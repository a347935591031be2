"""The few computations that take most of a fit's time, defined on the standard alone.

A library may have a tuned form of each. `python -m benchmarks.tuning` shows what that gains.
"""

from .operations import Operations
from .records import Array


class Kernels:
    """Cross products of rows, and the Cholesky factorisation."""

    def __init__(self, xp: Operations) -> None:
        self.xp = xp

    def cross_products(
        self, x: Array, y: Array, w: Array | None, x_shift: Array, y_shift: Array
    ) -> tuple[Array, ...]:
        """The weighted sums of 1, z, z z', v, z v and v², for z = x - x_shift, v = y - y_shift."""
        z = self.xp.deviations(x, x_shift)
        return *self.design_products(z, w), *self.target_products(z, y - y_shift[..., None], w)

    def residual_products(self, z: Array, v: Array, w: Array, coef: Array) -> tuple[Array, ...]:
        """`cross_products` of z and `v - z @ coef` about 0. Derivatives hold `coef` fixed."""
        return *self.design_products(z, w), *self.target_products(z, v - self.xp.matvec(z, coef), w)

    def design_products(self, z: Array, w: Array | None) -> tuple[Array, ...]:
        """The weighted sums of 1, z and z z'. The last is the Gram matrix X'WX."""
        xp, (*fits, n, k) = self.xp, z.shape
        if w is None:
            ones = xp.ones(n, dtype=z.dtype, device=xp.device(z))
            weight = xp.full(tuple(fits), n, dtype=z.dtype, device=xp.device(z))
            return weight, xp.matvec(z.mT, ones), xp.gram(z)
        if fits[-1] > 1 or w.shape[-2] <= k:
            return xp.sum(w, axis=-1), xp.matvec(z.mT, w), (z * w[..., None]).mT @ z
        # Many weightings of one design take one matrix product.
        pairs = xp.reshape(z[..., None] * z[..., None, :], (*fits, n, k * k))
        ones = xp.ones((*fits, n, 1), dtype=z.dtype, device=xp.device(z))
        sums = xp.matvec(xp.concat([ones, z, pairs], axis=-1).mT, w)
        gram = xp.reshape(sums[..., k + 1 :], (*sums.shape[:-1], k, k))
        return sums[..., 0], sums[..., 1 : k + 1], gram

    def target_products(self, z: Array, v: Array, w: Array | None) -> tuple[Array, ...]:
        """The weighted sums of v, z v and v²."""
        xp = self.xp
        wv = v if w is None else w * v
        return xp.sum(wv, axis=-1), xp.matvec(z.mT, wv), xp.inner(wv, v)

    def inverse_cholesky(self, gram: Array) -> Array:
        """Upper triangular T with `T' gram T = I`. It is not finite where there is no such T."""
        return self.semidefinite_cholesky(gram, None)[0]

    def semidefinite_cholesky(self, gram: Array, noise: Array | None) -> tuple[Array, Array]:
        """`inverse_cholesky`, and the columns whose pivots are lost in the rounding noise.

        Such a column of T holds a null vector. The error of `gram[i, j]` is `√(noise[i] noise[j])`.
        """
        xp = self.xp
        factor = xp.zeros_like(gram)
        is_lost = None if noise is None else xp.zeros_like(noise, dtype=xp.bool)
        for j in range(gram.shape[-1]):
            known = factor[..., :j, :j]
            explained = xp.matvec(known.mT, gram[..., :j, j])
            if is_lost is not None:
                explained = xp.where(is_lost[..., :j], 0.0, explained)
            slopes = xp.matvec(known, explained)
            pivot = gram[..., j, j] - xp.inner(explained, explained)
            if noise is not None and is_lost is not None:
                error = noise[..., j] + xp.inner(slopes * noise[..., :j], slopes)
                is_lost[..., j] = pivot <= 4 * error
                pivot = xp.where(is_lost[..., j], 1.0, pivot)
            diagonal = 1 / xp.sqrt(pivot)
            factor[..., :j, j], factor[..., j, j] = slopes * -diagonal[..., None], diagonal
        return factor, is_lost

    def fuses(self, columns: int) -> bool:
        """Whether `cross_products` of this many columns makes no copy of them."""
        return False
