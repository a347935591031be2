"""PyTorch: autograd, and products that neither autocast nor TF32 can shorten."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import array_api_compat.torch
import numpy as np
import torch
from torch.autograd import forward_ad

from . import tuning
from .backend import Backend
from .in_place import InPlaceExecution, factor_by_columns
from .kernels import Kernels
from .numpy import NUMPY
from .records import Array, T, leaves, tree_map

# `python -m benchmarks.tuning` varies each of these.
_STACKED_COLUMNS = 12  # Up to here, one product of [1, x, y] beats one for each part.
_SMALL_MATRIX = 8  # Up to here, a loop over columns beats LAPACK, given...
_MANY_FITS = 1024  # ...this many fits.


class Torch(Backend):
    differentiates = True

    def constant(self, tree: T) -> T:
        return tree_map(torch.Tensor.detach, tree)

    def with_value(self, expression: Array, value: Array | float) -> Array:
        return expression - expression.detach() + value

    def solve_symmetric(
        self, times: Callable[[T, Array], Array], solve: Callable[[T, Array], Array], a: T, b: Array
    ) -> Array:
        def on_arrays(function: Callable[[T, Array], Array]) -> Callable[..., Array]:
            def call(vector: Array, *arrays: Array) -> Array:
                given = iter(arrays)
                return function(tree_map(lambda _: next(given), a), vector)

            return call

        return _SymmetricSolve.apply(on_arrays(times), on_arrays(solve), b, *leaves(a))

    def take(self, a: Array, indices: Array, *, axis: int | None = None) -> Array:
        if a.ndim == 1 or axis not in (-1, a.ndim - 1):
            return self.namespace.take(a, indices, axis=axis)
        # Along the last axis, `index_select` copies one number at a time on one thread.
        indices = torch.where(indices < 0, indices + a.shape[-1], indices).long()
        return a.gather(-1, indices.expand(*a.shape[:-1], -1))

    def scatter(self, name: str, array: Array, places: Array, values: Array) -> Array:
        if name == "add":
            return array.index_add(0, places, values)
        return array.scatter_reduce(0, places.long(), values, "amin")

    def t_tail(self, t: Array, df: Array) -> Array:
        if not t.is_cpu or _is_tracked(t):
            return super().t_tail(t, df)
        return torch.asarray(NUMPY.t_tail(self.to_numpy(t), self.to_numpy(df)))

    def to_numpy(self, array: Array) -> Array:
        # Within `torch.func.grad`, a tensor is a wrapper that has no storage of its own.
        return np.from_dlpack(torch.func.debug_unwrap(array.detach().resolve_neg().cpu()))

    def matvec(self, matrix: Array, vector: Array) -> Array:
        if matrix.shape[-1] > _SMALL_MATRIX:
            return super().matvec(matrix, vector)
        return self.inner(matrix, vector[..., None, :])

    def inner(self, a: Array, b: Array) -> Array:
        if not 0 < a.shape[-1] == b.shape[-1] <= _SMALL_MATRIX:
            return (a * b).sum(dim=-1)
        total = a[..., 0] * b[..., 0]
        for j in range(1, a.shape[-1]):
            total = torch.addcmul(total, a[..., j], b[..., j])
        return total


class TorchKernels(Kernels):
    def cross_products(
        self, x: Array, y: Array, w: Array | None, x_shift: Array, y_shift: Array
    ) -> tuple[Array, ...]:
        *fits, n, k = x.shape
        if k > _STACKED_COLUMNS or y.shape[:-1] != x.shape[:-2] or w is not None:
            return super().cross_products(x, y, w, x_shift, y_shift)
        columns = x.new_empty((*fits, k + 1, n))
        torch.sub(x.mT, x_shift[..., None], out=columns[..., :k, :])
        torch.sub(y, y_shift[..., None], out=columns[..., k, :])
        sums, gram = columns.sum(dim=-1), columns @ columns.mT
        of_x = sums[..., :k], gram[..., :k, :k]
        return x.new_full(fits, n), *of_x, sums[..., k], gram[..., k, :k], gram[..., k, k]

    def inverse_cholesky(self, gram: Array) -> Array:
        *fits, k, _ = gram.shape
        is_many = k <= _SMALL_MATRIX and math.prod(fits) >= _MANY_FITS
        if is_many and gram.is_cpu and not _is_tracked(gram):
            return factor_by_columns(self.xp, gram)
        upper, failed = torch.linalg.cholesky_ex(gram, upper=True)
        identity = torch.eye(k, dtype=gram.dtype, device=gram.device)
        factor = torch.linalg.solve_triangular(upper, identity, upper=True)
        return torch.where(failed[..., None, None] > 0, math.nan, factor)


class TorchExecution(InPlaceExecution):
    def run(self, function: Callable[..., T], *args: Any) -> T:
        device = leaves(args)[0].device.type
        flags = {"cpu": torch.backends.mkldnn, "cuda": torch.backends.cuda}.get(device)
        is_shortened = flags is not None and flags.matmul.fp32_precision in ("tf32", "bf16")
        products = _Float64Products() if is_shortened else contextlib.nullcontext()
        with torch.autocast(device, enabled=False), products:
            return function(self.xp, *args)

    def differentiable(
        self, value: Callable[..., T], smooth: Callable[..., T], *args: Any, batches: bool
    ) -> T:
        result = value(self.xp, *self.xp.constant(args))
        return self.run(smooth, result, *args) if any(map(_is_tracked, leaves(args))) else result


class _SymmetricSolve(torch.autograd.Function):  # type: ignore[misc]
    """The x for which A x = b, where A is made of some arrays. Then A dx = db - dA x."""

    @staticmethod
    def forward(times: Any, solve: Any, b: Array, *arrays: Array) -> Array:
        return solve(b, *arrays)

    @staticmethod
    def setup_context(context: Any, inputs: Any, x: Array) -> None:
        context.functions, arrays = inputs[:2], inputs[3:]
        context.save_for_backward(x, *arrays)
        context.save_for_forward(x, *arrays)

    @staticmethod
    def backward(context: Any, cotangent: Array) -> Any:
        adjoint = _SymmetricSolve.apply(*context.functions, cotangent, *context.saved_tensors[1:])
        (of_floats,) = _SymmetricSolve.pullback(context)[1](-adjoint)
        return None, None, adjoint, *map(of_floats.get, range(len(context.saved_tensors) - 1))

    @staticmethod
    def jvp(context: Any, *tangents: Any) -> Array:
        # Forward mode cannot be nested, so the pullback is transposed.
        product, pullback = _SymmetricSolve.pullback(context)
        (of_floats,), pushforward = torch.func.vjp(pullback, product)
        (change,) = pushforward(({i: tangents[3 + i] for i in of_floats},))
        arrays = context.saved_tensors[1:]
        return _SymmetricSolve.apply(*context.functions, tangents[2] - change, *arrays)

    @staticmethod
    def pullback(context: Any) -> Any:
        """A x, and its pullback to the arrays of floats, by their positions."""
        (times, _), (x, *arrays) = context.functions, context.saved_tensors
        floats = {i: a for i, a in enumerate(arrays) if a.is_floating_point()}
        return torch.func.vjp(lambda f: times(x, *(dict(enumerate(arrays)) | f).values()), floats)


class _Float64Products(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Multiplies matrices in float64, as the flags that shorten float32 are shared by threads."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.matmul, torch.Tensor.matmul, torch.Tensor.__matmul__):
            return func(*(a.double() for a in args)).to(args[0].dtype)
        return func(*args, **kwargs or {})


def _is_tracked(a: Array) -> bool:
    is_dual = forward_ad.unpack_dual(a).tangent is not None
    return is_dual or (a.requires_grad and torch.is_grad_enabled())


def backend_for(*arrays: Array) -> Torch:
    """The back end for the device of these tensors."""
    if any(torch.func.debug_unwrap(a).ndim != a.ndim for a in arrays):
        raise TypeError(
            "normeq cannot run under torch.func.vmap, as it chooses each fit's method by its "
            "values. It takes batches itself: pass X as (*batch, n, k) and y as (*batch, n)."
        )
    return _ON_CPU if arrays[0].is_cpu else _ON_GPU


_ON_CPU, _ON_GPU = (
    Torch(array_api_compat.torch, TorchKernels, TorchExecution, sizes)
    for sizes in (tuning.TORCH, tuning.EAGER_ON_GPU)
)
