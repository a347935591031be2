"""Everything that names an array library.

A `Backend` is a library's namespace with `operations` that the standard lacks. It also holds the
`kernels` that take most of the time, the `execution` of loops, and the `tuning` of their sizes.
Each part is defined on the standard alone, and a library replaces what it does faster.
"""

import functools
from typing import Any

import array_api_compat
import numpy as np

from . import tuning
from .backend import Backend, compiled, not_for_torch_compile
from .execution import Pick, all_fits
from .numpy import NUMPY
from .records import (
    A,
    Array,
    DType,
    Shape,
    T,
    is_symbolic,
    leaves,
    nominal,
    public_record,
    record,
    register_records,
    replace,
    size_of,
    static,
    tree_map,
)

__all__ = [
    "NUMPY",
    "A",
    "Array",
    "Backend",
    "DType",
    "Pick",
    "Shape",
    "T",
    "all_fits",
    "backend_of",
    "compiled",
    "is_symbolic",
    "leaves",
    "nominal",
    "not_for_torch_compile",
    "public_record",
    "record",
    "register_records",
    "replace",
    "size_of",
    "static",
    "tree_map",
]


def backend_of(array: Array, *others: Array) -> Backend:
    """The back end of the library that the arrays belong to."""
    if isinstance(array, (np.ndarray, np.generic)):
        return NUMPY
    if array_api_compat.is_jax_array(array):
        from .jax import backend_for

        return backend_for(array, *others)
    if array_api_compat.is_torch_array(array):
        from . import torch

        return torch.backend_for(array, *others)
    return _generic(array_api_compat.array_namespace(array))


@functools.cache
def _generic(namespace: Any) -> Backend:
    is_on_gpu = array_api_compat.is_cupy_namespace(namespace)
    return Backend(namespace, tuning=tuning.EAGER_ON_GPU if is_on_gpu else None)
