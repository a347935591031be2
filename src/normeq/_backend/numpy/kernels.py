"""NumPy's tuned kernels."""

import math

import numpy as np

from ..kernels import Kernels
from ..records import Array
from . import operations

_STACKED_COLUMNS = 12  # Up to here, one product of [1, x, y] beats one for each part.


class NumPyKernels(Kernels):
    def cross_products(
        self, x: Array, y: Array, w: Array | None, x_shift: Array, y_shift: Array
    ) -> tuple[Array, ...]:
        """For few columns, the Gram matrix of [1, x, y] holds every sum."""
        *fits, n, k = x.shape
        if k > _STACKED_COLUMNS or y.shape[:-1] != x.shape[:-2]:
            return super().cross_products(x, y, w, x_shift, y_shift)
        columns = np.empty((*fits, k + 2, n), x.dtype)
        columns[..., 0, :] = 1
        np.subtract(x.mT, x_shift[..., None], out=columns[..., 1:-1, :])
        np.subtract(y, y_shift[..., None], out=columns[..., -1, :])
        weighted = columns[..., 1:, :] if w is None else columns[..., 1:, :] * w[..., None, :]
        sums = weighted @ columns.mT  # X'WX, X'Wy and y'Wy in one product.
        weight = np.full(fits, n, x.dtype) if w is None else w.sum(axis=-1)
        of_x, of_y = sums[..., :k, :], sums[..., k, :]
        return weight, of_x[..., 0], of_x[..., 1:-1], of_y[..., 0], of_y[..., 1:-1], of_y[..., -1]

    def target_products(self, z: Array, v: Array, w: Array | None) -> tuple[Array, ...]:
        if v.size <= z.size:
            return super().target_products(z, v, w)
        wv = v if w is None else w * v
        sums = self.xp.matvec(self._with_ones(z).mT, wv)
        return sums[..., 0], sums[..., 1:], self.xp.inner(wv, v)

    def inverse_cholesky(self, gram: Array) -> Array:
        fits = gram.shape[:-2]
        if gram.shape[-1] <= operations.SMALL_MATRIX and math.prod(fits) >= operations.MANY_FITS:
            if not operations.lies_along_fits(gram):
                gram = np.moveaxis(np.moveaxis(gram, (-2, -1), (0, 1)).copy(), (0, 1), (-2, -1))
            return super().inverse_cholesky(gram)
        try:
            return np.linalg.inv(np.linalg.cholesky(gram).mT)
        except np.linalg.LinAlgError:  # One member's failure is raised for all.
            if math.prod(fits) == 1:
                return np.full_like(gram, np.nan)
            members = [self.inverse_cholesky(gram[i]) for i in np.ndindex(fits)]
            return np.reshape(members, gram.shape)
