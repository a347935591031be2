"""JAX's tuned kernels: fused reductions for few columns, and matrix products for many."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ..backend import Backend
from ..kernels import Kernels
from ..records import Array, nominal, size_of
from .transforms import once, own_rules

# `python -m benchmarks.tuning` varies each of these.
ENTRYWISE_COLUMNS = 6  # Up to here, a fit is solved entry by entry...
MANY_FITS = 1024  # ...if there are enough of them to repay the compiling.
_LOOPED_ENTRIES = 2**17  # Up to here, a loop beats LAPACK, whose threads then spin for a while...
_LOOPED_COLUMNS = 32  # ...if it has no more steps than this.
_WHOLE_MATRIX = 256  # Beyond this, halves beat LAPACK, as their products run on all the cores.
_FEW_ENTRIES = 2**13  # Up to here, the plainest program is the quickest.
_PANEL = 128  # A wide Gram matrix is made from panels, which skips most of its lower half.


class JaxKernels(Kernels):
    """The forms for an accelerator, which a CPU has too where it has none of its own."""

    fused_columns = 4
    """Up to here, one reduction with many outputs reads the rows in place. An accelerator keeps
    each of those in shared memory."""

    def cross_products(
        self, x: Array, y: Array, w: Array | None, x_shift: Array, y_shift: Array
    ) -> tuple[Array, ...]:
        k, targets = x.shape[-1], size_of(y.shape[:-1]) / max(size_of(x.shape[:-2]), 1)
        is_large = size_of(y.shape) + size_of(x.shape) > _FEW_ENTRIES
        if is_large and self.fuses(k, targets):
            return _fused_products(x, y, w, x_shift, y_shift)
        designs = {x.shape[:-2], (*y.shape[:-2], 1), x.shape[:-2] if w is None else w.shape[:-1]}
        if k == 0 or len(designs) > 1:  # Unless each design has targets of its own.
            return super().cross_products(x, y, w, x_shift, y_shift)
        if is_large:  # A shift that is stored is quicker to subtract.
            x_shift, y_shift = once((x_shift, y_shift))
        # A sum has its first operand's layout. With that of a transpose, v² is summed slowly.
        v = -y_shift[..., None, :] + y.mT
        return _matrix_products(self.xp.deviations(x, x_shift), v, w)

    def residual_products(self, z: Array, v: Array, w: Array, coef: Array) -> tuple[Array, ...]:
        if not 0 < z.shape[-1] <= ENTRYWISE_COLUMNS or not MANY_FITS <= size_of(v.shape) <= size_of(
            w.shape
        ):
            return super().residual_products(z, v, w, coef)
        return _residual_products(z, v, w, coef)

    def running_sums(self, terms: Any, decay: Array | None, backwards: bool) -> Any:
        last = jax.tree.leaves(terms)[0].shape[-2] - 1

        def at(i: Array, tree: Any) -> Any:
            return jax.tree.map(lambda a: lax.dynamic_index_in_dim(a, i, -2, False), tree)

        def put(i: Array, sums: Any, new: Any) -> Any:
            return jax.tree.map(
                lambda a, b: lax.dynamic_update_index_in_dim(a, b, i, -2), sums, new
            )

        def step(done: Array, sums: Any) -> Any:
            old, i = (last - done, last - done - 1) if backwards else (done, done + 1)
            before = at(old, sums) if decay is None else at(old, sums) * at(i, decay)
            return put(i, sums, at(i, sums) + before)

        return self.xp.loop(step, last, terms)

    def inverse_cholesky(self, gram: Array) -> Array:
        eye = jnp.broadcast_to(jnp.eye(gram.shape[-1], dtype=gram.dtype), gram.shape)
        lower = lax.linalg.cholesky(gram, symmetrize_input=False)
        return lax.linalg.triangular_solve(lower, eye, left_side=True, lower=True).mT

    def fuses(self, columns: int, targets: float) -> bool:
        sums = (columns + 1) * (columns / 2 + targets)
        return columns > 0 and sums <= (self.fused_columns + 1) * (self.fused_columns / 2 + 1)


class CpuKernels(JaxKernels):
    fused_columns = 11

    def inverse_cholesky(self, gram: Array) -> Array:
        if gram.shape[-1] > _WHOLE_MATRIX:
            return Kernels.inverse_cholesky(self, gram)
        if not _is_looped(gram):
            return super().inverse_cholesky(gram)
        eye = jnp.broadcast_to(jnp.eye(gram.shape[-1], dtype=gram.dtype), gram.shape)

        def add_row(j: Array, lower: Array) -> Array:
            column, unit = (lax.dynamic_index_in_dim(a, j, -2, False) for a in (gram, eye))
            explained = jnp.matvec(lower, column)
            pivot = self.xp.sum(column * unit - explained * explained, axis=-1)[..., None]
            row = (unit - jnp.vecmat(explained, lower)) * lax.rsqrt(pivot)
            return lax.dynamic_update_index_in_dim(lower, row, j, -2)

        return self.xp.loop(add_row, gram.shape[-1], jnp.zeros_like(gram)).mT


class EitherKernels(CpuKernels):
    """Where a CPU and an accelerator differ, both forms are traced, and lowering keeps one."""

    xp: Backend

    def cross_products(self, x: Array, *rest: Any) -> tuple[Array, ...]:
        if not 0 < x.shape[-1] <= CpuKernels.fused_columns:
            return super().cross_products(x, *rest)
        return self.xp.execution.on_platform(lambda xp: xp.kernels.cross_products(x, *rest))

    def inverse_cholesky(self, gram: Array) -> Array:
        if not _is_looped(gram) and gram.shape[-1] <= _WHOLE_MATRIX:
            return super().inverse_cholesky(gram)
        return self.xp.execution.on_platform(lambda xp: xp.kernels.inverse_cholesky(gram))


def _is_looped(gram: Array) -> bool:
    return size_of(gram.shape) <= _LOOPED_ENTRIES and gram.shape[-1] <= _LOOPED_COLUMNS


def _fused_products(
    x: Array, y: Array, w: Array | None, x_shift: Array, y_shift: Array
) -> tuple[Array, ...]:
    """`cross_products` by reductions with many outputs, which read the data once."""
    z = [x[..., j] - x_shift[..., j, None] for j in range(x.shape[-1])]
    if size_of(y.shape) > size_of(x.shape):  # Or else XLA computes these again for each entry of y.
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
        if len(shape) > 1 and nominal(shape[-2]) > nominal(
            shape[-1]
        ):  # Many targets: they lie along y's rows.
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


def _matrix_products(z: Array, v: Array, w: Array | None) -> tuple[Array, ...]:
    """`cross_products` of z, `(..., 1, n, k)`, and v, `(..., n, targets)`, with no transposing."""
    fits, z = z.shape[:-2], z[..., 0, :, :]
    ones = jnp.ones_like(z[..., :1])
    weights = ones if w is None else w.mT
    wv = v if w is None else weights * v
    if nominal(v.shape[-1]) > z.shape[-1]:  # The ones go with whichever side is the smaller copy.
        of_v = lax.optimization_barrier(_product(jnp.concat([z, ones], axis=-1), wv)).mT
        z_sum, zv, v_sum = _product(weights, z), of_v[..., :-1], of_v[..., -1]
    else:
        sides = jnp.broadcast_arrays(weights[..., :1], wv[..., :1])[0], wv
        of_z = _product(jnp.concat(sides, axis=-1), z)
        z_sum, zv, v_sum = of_z[..., :1, :], of_z[..., 1:, :], jnp.sum(wv, axis=-2)
    weight = jnp.full(fits, z.shape[-2], z.dtype) if w is None else jnp.sum(w, axis=-1)
    return weight, z_sum, _gram(z, w)[..., None, :, :], v_sum, zv, jnp.sum(wv * v, axis=-2)


def _gram(z: Array, w: Array | None) -> Array:
    """z'Wz, by products of panels of columns above the diagonal."""
    panels = jnp.array_split(z, min(math.ceil(z.shape[-1] / _PANEL), 4) or 1, axis=-1)
    if len(panels) > 1:  # XLA's quickest product wants the summed axis last in memory.
        panels = [a.mT for a in lax.optimization_barrier([panel.mT for panel in panels])]
    left = panels if w is None else [panel * w.mT for panel in panels]
    span = range(len(panels))
    upper = {(i, j): _product(left[i], panels[j]) for i in span for j in span[i:]}
    return jnp.block([[upper[i, j] if i <= j else upper[j, i].mT for j in span] for i in span])


def _product(a: Array, b: Array) -> Array:
    """`a.mT @ b`. Written so, it has no axes of size 1, for which XLA would transpose both."""
    return jnp.einsum("...ni,...nj->...ij", a, b)


def _matrix(entries: list[list[Array]]) -> Array:
    flat = jnp.stack([entry for row in entries for entry in row], axis=-1)
    return flat.reshape(*flat.shape[:-1], len(entries), len(entries))
