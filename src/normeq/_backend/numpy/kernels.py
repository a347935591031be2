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

    def upper_products(self, a: Any, b: Any) -> Any:
        if not isinstance(a, np.ndarray):
            return super().upper_products(a, b)
        *lead, size, rows, sets = np.broadcast_shapes(a.shape, b.shape)
        products, start = np.empty((*lead, size * (size + 1) // 2, rows, sets), a.dtype), 0
        for i in range(size):
            out = products[..., start : (start := start + size - i), :, :]
            np.multiply(a[..., i : i + 1, :, :], b[..., i:, :, :], out=out)
        return products

    def running_sums(self, terms: Any, initial: Any, decay: Array | None) -> Any:
        if not isinstance(terms, np.ndarray):
            return super().running_sums(terms, initial, decay)
        steps = np.moveaxis(terms, -2, 0)
        steps[0] = 0 if initial is None else initial
        if decay is not None:
            factors = np.moveaxis(decay, -2, 0)[1:]
            for (before, sums), factor in zip(itertools.pairwise(steps), factors, strict=True):
                sums += before * factor
            return terms
        # `cumsum` adds one number at a time, and threads would queue for a call at every step.
        # So sum within groups of steps, all at once, and then add each group's total to the next.
        group = math.isqrt(len(steps))
        for i in range(1, group):
            steps[i::group] += steps[i - 1 : -1 : group]
        for i in range(group, len(steps), group):
            steps[i : i + group] += steps[i - 1]
        return terms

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
