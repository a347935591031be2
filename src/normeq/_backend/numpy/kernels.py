"""NumPy's tuned kernels."""

import math

import numpy as np

from ..kernels import Kernels
from ..records import Array
from . import operations

_WHOLE_MATRIX = 48  # Beyond this, halves beat LAPACK. `python -m benchmarks.tuning` varies it.


class NumPyKernels(Kernels):
    def inverse_cholesky(self, gram: Array) -> Array:
        fits = gram.shape[:-2]
        if gram.shape[-1] <= operations.SMALL_MATRIX and math.prod(fits) >= operations.MANY_FITS:
            if not operations.lies_along_fits(gram):
                gram = np.moveaxis(np.moveaxis(gram, (-2, -1), (0, 1)).copy(), (0, 1), (-2, -1))
            return super().inverse_cholesky(gram)
        if gram.shape[-1] > _WHOLE_MATRIX:
            factor = np.zeros(gram.shape, gram.dtype)
            self._factor_by_halves(gram, factor)
            return factor
        try:
            return np.linalg.inv(np.linalg.cholesky(gram).mT)
        except np.linalg.LinAlgError:  # One member's failure is raised for all.
            if math.prod(fits) == 1:
                return np.full_like(gram, np.nan)
            members = [self.inverse_cholesky(gram[i]) for i in np.ndindex(fits)]
            return np.reshape(members, gram.shape)

    def _factor_by_halves(self, gram: Array, factor: Array) -> None:
        """Fill in the factor by matrix products, as NumPy cannot invert a triangular matrix."""
        if gram.shape[-1] <= _WHOLE_MATRIX:
            factor[...] = self.inverse_cholesky(gram)
            return
        h = gram.shape[-1] // 2
        first, second = factor[..., :h, :h], factor[..., h:, h:]
        self._factor_by_halves(gram[..., :h, :h], first)
        explained = first.mT @ gram[..., :h, h:]
        self._factor_by_halves(gram[..., h:, h:] - explained.mT @ explained, second)
        np.matmul(first @ explained, -second, out=factor[..., :h, h:])
