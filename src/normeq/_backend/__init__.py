"""What the array API lacks, and what one library does far faster.

A `Backend` is an array namespace with a few more functions. `generic` defines each of them on the
standard alone; the other modules replace some with tuned forms that give the same answers.
"""

import functools
from typing import Any

import array_api_compat
import numpy as np

from .generic import Backend, Pick, all_fits
from .numpy import NUMPY
from .records import Array, DType, Shape, T, leaves, record, register_records, static, tree_map

__all__ = [
    "NUMPY",
    "Array",
    "Backend",
    "DType",
    "Pick",
    "Shape",
    "T",
    "all_fits",
    "backend_of",
    "leaves",
    "record",
    "register_records",
    "static",
    "tree_map",
]


def backend_of(array: Array, *others: Array) -> Backend:
    """The back end of the library that the arrays belong to."""
    if isinstance(array, np.ndarray | np.generic):
        return NUMPY
    if array_api_compat.is_jax_array(array):
        from .jax import backend_for

        return backend_for(array, *others)
    if array_api_compat.is_torch_array(array):
        from .torch import ON_CPU, ON_GPU

        return ON_CPU if array.device.type == "cpu" else ON_GPU
    return _generic(array_api_compat.array_namespace(array))


@functools.cache
def _generic(namespace: Any) -> Backend:
    return Backend(namespace)
