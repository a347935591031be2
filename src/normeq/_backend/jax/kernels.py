"""JAX's tuned kernels: fused reductions for few columns, and matrix products for many."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ..backend import Backend
from ..kernels import Kernels
from ..records import Array
from .transforms import once, own_rules

# `python -m benchmarks.tuning` varies each of these.
ENTRYWISE_COLUMNS = 6  # Up to here, a fit is solved entry by entry...
MANY_FITS = 1024  # ...if there are enough of them to repay the compiling.
_LOOPED_ENTRIES = 2**17  # Up to here, a loop beats LAPACK, whose threads then spin for a while...
_LOOPED_COLUMNS = 32  # ...if it has no more steps than this.
_PANEL = 128  # A wide Gram matrix is made from panels, which skips most of its lower half.


class JaxKernels(Kernels):
    fused_columns = 11  # Up to here, one reduction with many outputs reads the rows in place.

    def cross_products(
        self, x: Array, y: Array, w: Array | None, x_shift: Array, y_shift: Array
    ) -> tuple[Array, ...]:
        if self.fuses(x.shape[-1]):
            return _fused_products(x, y, w, x_shift, y_shift)
        if x.shape[-1] == 0 or y.shape[:-1] != x.shape[:-2]:
            return super().cross_products(x, y, w, x_shift, y_shift)
        return _panel_products(self.xp.deviations(x, x_shift), y - y_shift[..., None], w)

    def residual_products(self, z: Array, v: Array, w: Array, coef: Array) -> tuple[Array, ...]:
        if not 0 < z.shape[-1] <= ENTRYWISE_COLUMNS or v.size < MANY_FITS or v.size > w.size:
            return super().residual_products(z, v, w, coef)
        return _residual_products(z, v, w, coef)

    def inverse_cholesky(self, gram: Array) -> Array:
        k = gram.shape[-1]
        eye = jnp.broadcast_to(jnp.eye(k, dtype=gram.dtype), gram.shape)
        if gram.size > _LOOPED_ENTRIES or k > _LOOPED_COLUMNS:
            lower = lax.linalg.cholesky(gram, symmetrize_input=False)
            return lax.linalg.triangular_solve(lower, eye, left_side=True, lower=True).mT

        def add_row(j: Array, lower: Array) -> Array:
            column, unit = (lax.dynamic_index_in_dim(a, j, -2, False) for a in (gram, eye))
            explained = jnp.matvec(lower, column)
            pivot = jnp.sum(column * unit - explained * explained, axis=-1, keepdims=True)
            row = (unit - jnp.vecmat(explained, lower)) * lax.rsqrt(pivot)
            return lax.dynamic_update_index_in_dim(lower, row, j, -2)

        return self.xp.loop(add_row, k, jnp.zeros_like(gram)).mT

    def fuses(self, columns: int) -> bool:
        return 0 < columns <= self.fused_columns


class AcceleratorKernels(JaxKernels):
    fused_columns = 4  # A reduction keeps each of its outputs in shared memory.


def _fused_products(
    x: Array, y: Array, w: Array | None, x_shift: Array, y_shift: Array
) -> tuple[Array, ...]:
    """`cross_products` by reductions with many outputs, which read the data once."""
    z = [x[..., j] - x_shift[..., j, None] for j in range(x.shape[-1])]
    if y.size > x.size:  # Or else XLA computes these again for each entry of y.
        z, y_shift = once((z, y_shift))
    v, k = y - y_shift[..., None], len(z)
    wz, wv = (z, v) if w is None else ([w * column for column in z], w * v)
    pairs = [(i, j) for i in range(k) for j in range(i, k)]
    terms = [*wz, *(wz[i] * z[j] for i, j in pairs), wv, *(wv * c for c in z), wv * v]
    sums = _row_sums(terms if w is None else [*terms, w])
    weight = jnp.full(z[0].shape[:-1], v.shape[-1], v.dtype) if w is None else sums.pop()
    upper = dict(zip(pairs, sums[k:], strict=False))
    zz = _matrix([[upper[min(i, j), max(i, j)] for j in range(k)] for i in range(k)])
    v_sum, *zv, vv = sums[k + len(pairs) :]
    return weight, jnp.stack(sums[:k], axis=-1), zz, v_sum, jnp.stack(zv, axis=-1), vv


def _row_sums(terms: list[Array]) -> list[Array]:
    """The sum of each term along its last axis. Terms of one shape share a pass over the data."""
    sums: dict[int, Array] = {}
    for shape in dict.fromkeys(term.shape for term in terms):
        alike = {i: term for i, term in enumerate(terms) if term.shape == shape}
        axis = len(shape) - 1
        if len(shape) > 1 and shape[-2] > shape[-1]:  # Many targets: they lie along y's rows.
            alike, axis = jax.tree.map(lambda a: a.mT, alike), axis - 1
        zero = jax.tree.map(lambda a: jnp.zeros((), a.dtype), alike)
        sums |= lax.reduce(alike, zero, lambda a, b: jax.tree.map(lax.add, a, b), (axis,))
    return [sums[i] for i in range(len(terms))]


@jax.custom_jvp
def _residual_products(z: Array, v: Array, w: Array, coef: Array) -> tuple[Array, ...]:
    """`Kernels.residual_products`, for few columns."""
    return Backend(jnp).kernels.residual_products(z, v, w, coef)


@_residual_products.defjvp
@own_rules()
def _(primals: Any, tangents: Any) -> Any:
    # No tangent is sliced or broadcast, so the transpose is one elementwise loop over z.
    (z, v, w, coef), (dz, dv, dw, _) = primals, tangents
    columns = [z[..., j] for j in range(z.shape[-1])]
    r = v - sum(column * coef[..., j, None] for j, column in enumerate(columns))
    dr = dv - jnp.sum(dz * coef[..., None, :], axis=-1)

    def of_z(other: Array, share_of_dw: float = 1) -> Array:
        """The change in the sum of `w * z * other`, at fixed `other`."""
        through_w = jnp.sum(z * (share_of_dw * dw * other)[..., None], axis=-2)
        return jnp.sum(dz * (w * other)[..., None], axis=-2) + through_w

    half = jnp.stack([of_z(column, 0.5) for column in columns], axis=-2)
    zr = of_z(r) + jnp.stack([jnp.sum(dr * (w * column), axis=-1) for column in columns], axis=-1)
    r_sum, rr = jnp.sum(dr * w + dw * r, axis=-1), jnp.sum(dr * (2 * w * r) + dw * r**2, axis=-1)
    changes = jnp.sum(dw, axis=-1), of_z(jnp.ones_like(w)), half + half.mT, r_sum, zr, rr
    return _residual_products(*primals), once(changes)


def _panel_products(z: Array, v: Array, w: Array | None) -> tuple[Array, ...]:
    """`cross_products` by matrix products of panels of columns, above the diagonal."""
    fits = v.shape[:-1]
    weights = jnp.ones_like(v) if w is None else jnp.broadcast_to(w, v.shape)
    if math.prod(fits) == 1:  # XLA transposes the operands of a batched product.
        z, v, weights = z.reshape(z.shape[-2:]), v.ravel(), weights.ravel()
    panels = jnp.array_split(z, min(math.ceil(z.shape[-1] / _PANEL), 4) or 1, axis=-1)
    if len(panels) > 1:  # XLA's quickest product wants the summed axis last in memory.
        panels = [a.mT for a in lax.optimization_barrier([panel.mT for panel in panels])]
    left = panels if w is None else [panel * weights[..., None] for panel in panels]
    span = range(len(panels))
    upper = {(i, j): left[i].mT @ panels[j] for i in span for j in span[i:]}
    zz = jnp.block([[upper[i, j] if i <= j else upper[j, i].mT for j in span] for i in span])
    border = jnp.stack([weights, weights * v], axis=-2)
    z_sum, zv = jnp.unstack(jnp.concat([border @ panel for panel in panels], axis=-1), axis=-2)
    weight, v_sum, vv = _row_sums([weights, weights * v, weights * v * v])
    return tuple(
        a.reshape(fits + a.shape[v.ndim - 1 :]) for a in (weight, z_sum, zz, v_sum, zv, vv)
    )


def _matrix(entries: list[list[Array]]) -> Array:
    flat = jnp.stack([entry for row in entries for entry in row], axis=-1)
    return flat.reshape(*flat.shape[:-1], len(entries), len(entries))
