"""What each tuned form and each size gains: `python -m benchmarks.tuning [numpy] [jax] [torch]`.

A row gives the time of a workload with one change, over its time without. A tuned form is replaced
by the generic one, and should show 1.2 or more. A size is replaced by others, none of which should
show much less than 1.
"""

import contextlib
import functools
import math
import pkgutil
import timeit
import warnings
from unittest import mock

import numpy as np

import normeq

from .cases import SMALL, TALL, duplicated, normal, powers
from .solver import relu_features
from .timing import chosen, parser_for, print_header, print_row, whole

ROUNDS = 7


def with_gaps(rng):
    pixels = rng.normal(size=(200, 50_000))
    return np.arange(200.0), np.where(rng.random(pixels.shape) < 0.05, np.nan, pixels)


def in_groups(rng):
    return *normal(2_000_000, 2)(rng), rng.integers(20_000, size=2_000_000)


def in_float32(make):
    return lambda rng: [a.astype(np.float32) for a in make(rng)]


def fit(X, y, **options):
    return whole(normeq.fit(X, y, **options))


def with_weights(X, y):
    return fit(X, y, weights=y > -2)


def with_two_sets(X, y, codes):
    return fit(X, y, absorb=[normeq.Effects(codes), normeq.Effects(codes[::-1] % 500)])


def gradient(X, y):
    import jax

    return jax.grad(lambda X, y: (normeq.fit(X, y).coef ** 2).sum(), (0, 1))(X, y)


WORKLOADS = {
    "tiny": (normal(50, 3), fit),
    "60 columns": (normal(200, 60), fit),
    "small batch": (normal(*SMALL), fit),
    "short batch": (normal(200_000, 12, 4), fit),
    "batch of 100": (normal(100, 64, 8), fit),
    "batch of 2,000": (normal(2_000, 64, 4), fit),
    "batch, 10 columns": (normal(10_000, 64, 10), fit),
    "mid batch": (normal(5_000, 256, 16), fit),
    "tall": (normal(*TALL), fit),
    "tall, odd": (normal(1_000_003, 8), fit),
    "tall 32": (normal(500_000, 32), fit),
    "wide": (normal(50_000, 256), fit),
    "targets": (normal(200, 10, targets=(100_000,)), fit),
    "ill-conditioned": (powers, fit),
    "one bad in 1,000": (duplicated(*SMALL, fits=np.s_[::1000]), fit),
    "cube": (with_gaps, functools.partial(fit, missing="drop")),
    "groups": (in_groups, lambda *data: whole(normeq.fit_groups(*data, n_groups=20_000))),
    "rolling": (normal(500_000, 3), lambda X, y: whole(normeq.fit_rolling(X, y, 250))),
    "predict": (normal(*TALL), lambda X, y: normeq.fit(X[:99], y[:99]).interval(X)),
    "300 columns": (normal(1_000, 300), fit),
    "dual": (normal(1_200, 4_000), functools.partial(fit, ridge=1.0)),
    "inference": (normal(200_000, 12, 4), lambda X, y: normeq.fit(X, y).infer()),
    "24 columns": (normal(300, 24), fit),
    "1,000 rows": (normal(1_000, 7), fit),
    "extended": (normal(600, 200), functools.partial(fit, precision="extended")),
    "three targets": (normal(*TALL, targets=(3,)), fit),
    "float32, square": (in_float32(normal(4_000, 200)), fit),
    "float32, 2 million": (in_float32(normal(60_000, 32)), fit),
    "float32 batch": (in_float32(normal(5_000, 64, 10)), fit),
    "float32 features": (relu_features(20_000, 256), functools.partial(fit, ridge=1.0)),
    "weighted": (normal(1_000_000, 4), with_weights),
    "HC1": (normal(1_000_000, 4), functools.partial(fit, cov="HC1")),
    "effects": (in_groups, lambda X, y, g: fit(X, y, absorb=normeq.Effects(g, 20_000))),
    "two sets": (in_groups, with_two_sets),
    "two short sets": (lambda rng: [a[:30_000] for a in in_groups(rng)], with_two_sets),
    "gradient": (normal(*SMALL), gradient),
    "gradient, 16 columns": (normal(2_000, 256, 16), gradient),
}

WITHOUT_WRAPPERS = (
    "reshape moveaxis astype all any max min isdtype finfo broadcast_to diagonal device "
    "default_dtype full full_like ones ones_like zeros_like clip power_of_two"
)
# For each library: a class, its tuned methods, and the workloads that they are for.
TUNED = {
    "numpy": [
        ("operations.NumPy", WITHOUT_WRAPPERS, ["tiny"]),
        ("operations.NumPy", "count_nonzero first_true", ["cube"]),
        ("operations.NumPy", "sort_codes", ["groups"]),
        ("operations.NumPy", "matvec inner", ["short batch", "targets"]),
        ("operations.NumPy", "deviations", ["small batch", "tall"]),
        ("operations.NumPy", "row_deviations", ["three targets"]),
        ("operations.NumPy", "scatter", ["effects"]),
        ("operations.NumPy", "cross_table", ["two sets"]),
        ("operations.NumPy", "gram", ["tall", "HC1"]),
        ("operations.NumPy", "present_rows weighted_columns", ["weighted"]),
        ("operations.NumPy", "transformed", ["predict", "HC1"]),
        ("kernels.NumPyKernels", "cross_products", ["tall", "tall 32"]),
        ("kernels.NumPyKernels", "row_products running_sums", ["rolling"]),
        ("kernels.NumPyKernels", "inverse_cholesky", ["60 columns"]),
        ("execution.NumPyExecution", "allocate", ["short batch"]),
        ("execution.NumPyExecution", "columns_apart", ["rolling", "ill-conditioned"]),
    ],
    "jax": [
        ("operations.Jax", "sum max all", ["gradient", "targets"]),
        ("kernels.JaxKernels", "cross_products", ["tall", "mid batch", "targets", "wide"]),
        ("kernels.CpuKernels", "inverse_cholesky", ["batch, 10 columns", "dual"]),
        ("kernels.JaxKernels", "residual_products", ["gradient"]),
        ("execution.JaxExecution", "on_small_matrices", ["small batch"]),
        ("execution.JaxExecution", "blocks", ["tall, odd"]),
        ("execution.JaxExecution", "once", ["small batch"]),
    ],
    "torch": [
        ("Torch", "matvec inner", ["small batch", "short batch"]),
        ("Torch", "take", ["rolling"]),
        ("Torch", "t_tail", ["inference"]),
        ("TorchKernels", "cross_products", ["small batch", "tall"]),
        ("TorchKernels", "inverse_cholesky", ["60 columns"]),
    ],
}
# For each library: a constant, which is tried at a quarter and at four times its value.
SIZES = {
    "numpy": [
        ("tuning.NUMPY.working_elements", "tall"),
        ("tuning.NUMPY.row_tile_elements", "predict"),
        ("tuning.NUMPY.solved_elements", "short batch"),
        ("tuning.NUMPY.recomputed_elements", "one bad in 1,000"),
        ("tuning.NUMPY.widened_elements", "float32, 2 million"),
        ("tuning.NUMPY.strip_length", "rolling"),
        ("numpy.operations.SMALL_MATRIX", "mid batch"),
        ("numpy.operations.MANY_FITS", "batch of 100"),
        ("numpy.operations._LONG_TABLE", "two short sets"),
        ("numpy.operations._REPEATED", "tall"),
        ("numpy.operations._TINY", "24 columns"),
        ("numpy.operations._SHORT_ROW", "weighted"),
        ("numpy.operations.NARROW", "tall 32"),
        ("numpy.operations._LITTLE", "24 columns"),
        ("_core.data.rows._FEW_COLUMNS", "HC1"),
        ("_core.data.window_runs._LEAST_WINDOWS", "rolling"),
        ("numpy.kernels._WHOLE_MATRIX", "300 columns"),
        ("_core.solve.elimination._PANEL", "extended"),
        ("_core.data.schedule._FEW_COLUMNS", "float32 batch"),
        ("_core.data.schedule._ROWS_PER_COLUMN", "float32, square"),
        ("_core.data.schedule._LEAST_SAMPLE", "float32, 2 million"),
        ("_core.data.schedule._MANY_COLUMNS", "float32 features"),
    ],
    "jax": [
        ("tuning.JAX.working_elements", "tall 32"),
        ("tuning.JAX.whole_elements", "batch of 2,000"),
        ("tuning.JAX.row_tile_elements", "predict"),
        ("tuning.JAX.untiled_elements", "predict"),
        ("tuning.JAX.recomputed_elements", "one bad in 1,000"),
        ("tuning.JAX.blocks_at_once", "tall 32"),
        ("jax.operations._UNROLLED", "batch, 10 columns"),
        ("jax.kernels.ENTRYWISE_COLUMNS", "batch of 2,000"),
        ("jax.kernels.MANY_FITS", "batch of 2,000"),
        ("jax.kernels._LOOPED_ENTRIES", "batch of 100"),
        ("tuning.JAX.summed_elements", "mid batch"),
        ("jax.kernels._LOOPED_COLUMNS", "24 columns"),
        ("jax.kernels._WHOLE_MATRIX", "dual"),
        ("jax.kernels._FEW_ENTRIES", "1,000 rows"),
        ("jax.kernels._PANEL", "wide"),
        ("_core.solve.derivative._FEW_COLUMNS", "gradient"),
        ("_core.solve.derivative._FEW_COLUMNS", "gradient, 16 columns"),
        ("jax.kernels.CpuKernels.fused_columns", "tall"),
    ],
    "torch": [
        ("tuning.TORCH.working_elements", "small batch"),
        ("tuning.TORCH.solved_elements", "short batch"),
        ("torch._STACKED_COLUMNS", "small batch"),
        ("torch._SMALL_MATRIX", "batch, 10 columns"),
        ("torch._MANY_FITS", "batch of 2,000"),
    ],
}


def find(path):
    return pkgutil.resolve_name(f"normeq.{path}" if path[0] == "_" else f"normeq._backend.{path}")


def prepared(library, workload):
    """The workload as a call, compiled as things are now."""
    make, function = WORKLOADS[workload]
    data = make(np.random.default_rng(0))
    if library == "jax":
        import jax

        jax.config.update("jax_enable_x64", True)
        jax.clear_caches()
        data = jax.device_put(data)
        program = jax.jit(function).lower(*data).compile()
        return lambda: jax.block_until_ready(program(*data))
    return functools.partial(function, *map(pkgutil.resolve_name(f"{library}.asarray"), data))


unchanged = functools.lru_cache(maxsize=4)(prepared)


def slowdown(library, workload, change):
    """The least time within the context `change()`, over the least without, taken in turns."""
    with change():
        changed = prepared(library, workload)
    calls = (unchanged(library, workload), contextlib.nullcontext), (changed, change)
    number, best = math.ceil(0.02 / timeit.timeit(calls[0][0], number=1)), [math.inf, math.inf]
    for _ in range(ROUNDS):
        for i, (call, context) in enumerate(calls):
            with context():
                best[i] = min(best[i], timeit.timeit(call, number=number))
    return f"{best[1] / best[0]:.2f}"


def generic_forms(library, owner, names):
    """The methods that the class would have if it did not define these."""
    namespace = pkgutil.resolve_name("jax.numpy" if library == "jax" else library)
    base = owner.__mro__[1]
    return {n: getattr(base, n, None) or staticmethod(getattr(namespace, n)) for n in names}


def main(library):
    print_header(f"{library}: without", "workload", "time")
    for path, names, workloads in TUNED[library]:
        owner = find(f"{library}.{path}")
        forms = generic_forms(library, owner, names.split())
        for workload in workloads:
            change = functools.partial(mock.patch.multiple, owner, **forms)
            print_row(names, workload, slowdown(library, workload, change))
    print_header(f"{library}: size", "workload", "a quarter", "four times")
    for path, workload in SIZES[library]:
        owner, _, name = path.rpartition(".")
        values = find(path) // 4, find(path) * 4
        changes = (functools.partial(mock.patch.object, find(owner), name, v) for v in values)
        print_row(name, workload, *(slowdown(library, workload, change) for change in changes))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for library in chosen(parser_for(__doc__), list(TUNED)).names:
        main(library)
