"""The part of the array API standard (version 2024.12) that normeq uses."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

from .records import Array, DType


class Namespace:
    """A library's array namespace. A type checker knows only the names that are listed here."""

    def __init__(self, namespace: Any) -> None:
        self.namespace = namespace

    if TYPE_CHECKING:
        abs = add = exp = expm1 = hypot = log = log1p = sqrt = cast(Callable[..., Array], ...)
        clip = isfinite = isnan = logical_and = logical_or = maximum = minimum = nextafter = (
            round
        ) = where = abs
        all = any = argmax = argmin = count_nonzero = cumulative_sum = max = min = sum = abs
        arange = asarray = empty = eye = full = full_like = ones = ones_like = zeros = abs
        astype = broadcast_arrays = broadcast_to = concat = expand_dims = flip = moveaxis = abs
        repeat = reshape = roll = squeeze = stack = take = take_along_axis = zeros_like = abs
        argsort = nonzero = searchsorted = finfo = iinfo = isdtype = __array_namespace_info__ = abs
        imag = permute_dims = real = sort = unique_inverse = unstack = abs
        bool = int8 = int64 = float32 = float64 = complex64 = complex128 = linalg = cast(DType, ...)
    else:

        def __getattr__(self, name):
            found = getattr(self.namespace, name)
            setattr(self, name, found)
            return found
