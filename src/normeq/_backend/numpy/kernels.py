"""NumPy's tuned kernels."""

import itertools
import math
from typing import Any

import numpy as np

from ..in_place import factor_by_columns
from ..kernels import Kernels
from ..records import Array
from . import operations

_WHOLE_MATRIX = 48  # Beyond this, halves beat LAPACK. `python -m benchmarks.tuning` varies it.


class NumPyKernels(Kernels):
    def cross_products(
        self, x: Array, y: Array, w: Array | None, x_shift: Array, y_shift: Array
    ) -> tuple[Array, ...]:
        *fits, n, _ = x.shape
        is_narrow = operations.is_narrow(x) and y.shape[-2] <= operations.NARROW
        is_plain = w is None and fits[-1] == 1 and list(y.shape[:-2]) == fits[:-1]
        if not (is_narrow and is_plain):
            return super().cross_products(x, y, w, x_shift, y_shift)
        z, sides = (
            self.xp.deviations(x, x_shift),
            np.empty((*fits[:-1], y.shape[-2] + 1, n), x.dtype),
        )
        sides[..., 0, :] = 1
        v = np.subtract(y, y_shift[..., None], out=sides[..., 1:, :])
        of_z, gram = sides @ z[..., 0, :, :], self.xp.gram(z)
        weight, v_sum = np.full(fits, n, x.dtype), v @ np.ones(n, x.dtype)
        return weight, of_z[..., :1, :], gram, v_sum, of_z[..., 1:, :], np.vecdot(v, v)

    def row_products(
        self, x: Any, y: Any, w: Array | None, x_shift: Array, y_shift: Array
    ) -> tuple[Any, ...]:
        if not isinstance(x, np.ndarray):
            return super().row_products(x, y, w, x_shift, y_shift)
        *designs, k, rows, sets = np.broadcast(x, x_shift, 1 if w is None else w).shape
        fits, size = list(np.broadcast(x, x_shift, y, y_shift).shape[:-3]), (k + 1) * (k + 2) // 2
        shapes = [(*fits, size + k + 2)] if fits == designs else [(*designs, size), (*fits, k + 2)]
        # Each step of `running_sums` is to be contiguous.
        found = [self.xp.moveaxis(np.empty((rows, *s, sets), x.dtype), 0, -2) for s in shapes]
        design, targets = found[0], found[-1][..., -k - 2 :, :, :]
        wz, wv, start = design[..., 1 : k + 1, :, :], targets[..., :1, :, :], k + 1
        if w is None:
            design[..., :1, :, :] = 1
            z, v = np.subtract(x, x_shift, out=wz), np.subtract(y, y_shift, out=wv)
        else:
            z, v = np.subtract(x, x_shift, order="C"), np.subtract(y, y_shift, order="C")
            design[..., :1, :, :] = w
            np.multiply(design[..., :1, :, :], z, out=wz)
            np.multiply(design[..., :1, :, :], v, out=wv)
        for i in range(k):
            out = design[..., start : (start := start + k - i), :, :]
            np.multiply(wz[..., i : i + 1, :, :], z[..., i:, :, :], out=out)
        np.multiply(wv, z, out=targets[..., 1:-1, :, :])
        np.multiply(wv, v, out=targets[..., -1:, :, :])
        return tuple(found)

    def running_sums(self, terms: Any, decay: Array | None, backwards: bool) -> Any:
        if not isinstance(terms, np.ndarray):
            return super().running_sums(terms, decay, backwards)
        # `cumsum` would add one number at a time.
        steps = np.ascontiguousarray(self.xp.moveaxis(terms, -2, 0))
        pairs = itertools.pairwise(steps[::-1] if backwards else steps)
        for i, (before, sums) in enumerate(pairs, 1):
            sums += before if decay is None else before * decay[..., i, :]
        return self.xp.moveaxis(steps, 0, -2)

    def inverse_cholesky(self, gram: Array) -> Array:
        fits = gram.shape[:-2]
        if gram.shape[-1] <= operations.SMALL_MATRIX and math.prod(fits) >= operations.MANY_FITS:
            if not operations.lies_along_fits(gram):
                gram = np.moveaxis(np.moveaxis(gram, (-2, -1), (0, 1)).copy(), (0, 1), (-2, -1))
            return factor_by_columns(self.xp, gram)
        if gram.shape[-1] > _WHOLE_MATRIX:  # NumPy cannot invert a triangular matrix as such.
            return super().inverse_cholesky(gram)
        try:
            return np.linalg.inv(np.linalg.cholesky(gram).mT)
        except np.linalg.LinAlgError:  # One member's failure is raised for all.
            if math.prod(fits) == 1:
                return np.full_like(gram, np.nan)
            members = [self.inverse_cholesky(gram[i]) for i in np.ndindex(fits)]
            return np.reshape(members, gram.shape)
