"""The array libraries under test, behind one small face."""

import dataclasses
import warnings
from collections.abc import Callable

import numpy as np

import normeq

LIBRARIES = ("numpy", "jax", "strict", "torch", "cupy")


@dataclasses.dataclass(frozen=True)
class Library:
    name: str
    convert: Callable
    has_float64: bool = True

    @property
    def dtype(self):
        """The widest float."""
        return np.float64 if self.has_float64 else np.float32

    @property
    def tol(self):
        """The promise for coefficients."""
        return 1e-11 if self.has_float64 else 1e-4

    def asarray(self, a):
        a = np.array(a)
        widest = {"float64": self.dtype, "complex128": np.result_type(self.dtype, np.complex64)}
        return self.convert(a.astype(widest.get(a.dtype.name, a.dtype), copy=False))

    def stored(self, a):
        """The floats that this library would hold, in NumPy."""
        return np.asarray(a, self.dtype)

    def call(self, function, *args, **options):
        """Call with every NumPy array moved to this library, and without `FitWarning`."""

        def moved(a):
            return self.asarray(a) if type(a) is np.ndarray else a

        with warnings.catch_warnings():
            warnings.simplefilter("ignore", normeq.FitWarning)
            return function(*map(moved, args), **{k: moved(v) for k, v in options.items()})

    def fit(self, *args, **options):
        return self.call(normeq.fit, *args, **options)


def load(name, *, x64, gpu):
    if name == "jax":
        import jax

        jax.config.update("jax_enable_x64", x64)
        jax.config.update("jax_num_cpu_devices", 4)
        jax.config.update("jax_default_device", jax.devices("gpu" if gpu else "cpu")[0])
        return Library(name, jax.numpy.asarray, x64)
    if name == "torch":
        import torch

        device = torch.empty(0, device="cuda" if gpu else "cpu").device
        return Library(name, lambda a: torch.asarray(a, device=device))
    if name == "cupy":
        import cupy

        cupy.empty(1)  # It fails if there is no GPU.
        return Library(name, cupy.asarray)
    if gpu:
        raise RuntimeError(f"{name} has no GPU; add --backend jax, torch or cupy")
    if name == "strict":
        import array_api_strict

        # Arrays on this device refuse to meet others, so a forgotten `device=` fails.
        device = array_api_strict.Device("device1")
        # The standard does not promise that an array can be changed, so here none can.
        for method in ("setitem", "iadd", "isub", "imul", "itruediv", "iand", "ior"):
            delattr(type(array_api_strict.empty(0)), f"__{method}__")
        return Library(name, lambda a: array_api_strict.asarray(a, device=device))
    return Library(name, np.asarray)


def use_gpu_forms():
    """Have JAX lower for a CPU the kernels and sizes that it would for a GPU, from now on."""
    import jax
    from jax.interpreters import mlir

    from normeq._backend.jax.solver_call import _on_accelerator, _solve

    jax.lax.platform_dependent = lambda *args, default, **_: default(*args)
    lowering = mlir.lower_fun(_on_accelerator, multiple_results=True)
    mlir.register_lowering(_solve, lowering, platform="cpu")


def host(a):
    """Any library's array in NumPy."""
    if type(a).__module__.startswith("array_api_strict"):
        return np.asarray(a.to_device(type(a.device)("CPU_DEVICE")))
    if type(a).__module__.startswith("cupy"):
        return a.get()
    return np.asarray(a.detach().cpu() if hasattr(a, "detach") else a)
