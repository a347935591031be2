"""The few computations that take most of a fit's time, defined on the standard alone.

A library may have a tuned form of each. `python -m benchmarks.tuning` shows what that gains.
"""

from typing import Any

from .operations import Operations
from .records import Array, T, leaves, tree_map


class Kernels:
    """Cross products of rows, running sums, and the Cholesky factorisation."""

    def __init__(self, xp: Operations) -> None:
        self.xp = xp

    def cross_products(
        self, x: Array, y: Array, w: Array | None, x_shift: Array, y_shift: Array
    ) -> tuple[Array, ...]:
        """The weighted sums of 1, z, z z', v, z v and v², for z = x - x_shift, v = y - y_shift."""
        z, v = self.xp.deviations(x, x_shift), self.xp.row_deviations(y, y_shift)
        return *self.design_products(z, w), *self.target_products(z, v, w)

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
            return xp.sum(w, axis=-1), xp.matvec(z.mT, w), xp.weighted_columns(z, w) @ z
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

    def row_products(
        self, x: Any, y: Any, w: Array | None, x_shift: Array, y_shift: Array
    ) -> tuple[Any, ...]:
        """With u = [1, z]: the upper triangle of w u u', and w v [u, v], on the last axis but two.

        z and v are as in `cross_products`, and may be records that have arithmetic. A library may
        return the two results in one array, where no targets share a design.
        """
        xp, z, v = self.xp, x - x_shift, y - y_shift
        zero = tree_map(
            lambda a: xp.zeros_like(xp.sum(a[..., :0, :, :], axis=-3, keepdims=True)), z
        )
        u, like = xp.joined((zero + 1.0, z), -3), leaves(z)[0]
        wu, wv = (u, v) if w is None else (u * w, v * w)
        left, right = (
            tree_map(lambda part, at=index: xp.take(part, at, axis=part.ndim - 3), side)
            for side, index in zip((wu, u), xp.upper_entries(like.shape[-3] + 1, like), strict=True)
        )
        return left * right, xp.joined((u, v), -3) * wv

    def running_sums(self, terms: T, decay: Array | None, backwards: bool) -> T:
        """S_0 = terms_0 and S_i = decay_i S_{i-1} + terms_i, along the last axis but one.

        With no decay they may run `backwards`. The terms may be overwritten, and may be a record
        that has arithmetic.
        """
        steps: Any = terms
        order = -1 if backwards else 1
        first, *rest = range(leaves(terms)[0].shape[-2])[::order]
        sums = [steps[..., first, :]]
        for i in rest:
            before = sums[-1] if decay is None else sums[-1] * decay[..., i, :]
            sums.append(steps[..., i, :] + before)
        return tree_map(lambda *parts: self.xp.stack(parts, axis=-2), *sums[::order])

    def inverse_cholesky(self, gram: Array) -> Array:
        """Upper triangular T with `T' gram T = I`. It is not finite where there is no such T."""
        xp, h = self.xp, gram.shape[-1] // 2
        if not h:
            return 1 / xp.sqrt(gram)
        first = self.inverse_cholesky(gram[..., :h, :h])
        explained = first.mT @ gram[..., :h, h:]
        second = self.inverse_cholesky(gram[..., h:, h:] - explained.mT @ explained)
        upper = xp.concat([first, first @ explained @ -second], axis=-1)
        lower = xp.concat([xp.zeros_like(explained.mT), second], axis=-1)
        return xp.concat([upper, lower], axis=-2)

    def fuses(self, columns: int, targets: float) -> bool:
        """Whether `cross_products` of this many columns and targets makes no copy of them."""
        return False
