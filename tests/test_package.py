"""The shape of the package: layers, imports and memory."""

import ast
import importlib.util
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import normeq

PACKAGE = Path(normeq.__file__).parent


def imports(path):
    package = ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield importlib.util.resolve_name("." * node.level + (node.module or ""), package)


def outside(layer, *allowed):
    found = {name for path in (PACKAGE / layer).glob("*.py") for name in imports(path)}
    assert found
    found = {name for name in found if name.partition(".")[0] not in sys.stdlib_module_names}
    return {name for name in found if not name.startswith(allowed)}


def test_the_core_imports_only_the_backend_and_names_no_library():
    assert not outside("_core", "normeq._core", "normeq._backend")


def test_the_backend_imports_nothing_above_it():
    assert not [name for name in outside("_backend", "normeq._backend") if "normeq" in name]


def test_a_numpy_fit_loads_no_other_library():
    program = "import sys, normeq; normeq.fit([1, 2, 4], [1, 3, 2]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "numpy" in loaded
    assert not {"jax", "torch", "scipy", "pandas", "polars", "narwhals"} & set(loaded)


@pytest.mark.parametrize("shape", [(2_000_000, 8), (60_000, 64, 4)])
@pytest.mark.parametrize("kept", ["C", "F", "memmap", "weighted", "collinear"])
def test_memory_is_a_tenth_of_x_and_64_mb(shape, kept, tmp_path):
    rng = np.random.default_rng(0)
    X, y = rng.random(shape), rng.random(shape[:-1])
    if kept == "memmap":
        np.save(tmp_path / "X.npy", X)
        X = np.load(tmp_path / "X.npy", mmap_mode="r")
    if kept == "collinear":
        X[..., 1] = X[..., 0] + 1e-6 * X[..., 1]
    X = np.asfortranarray(X) if kept == "F" else X
    tracemalloc.start()
    fit = normeq.fit(X, y, weights=y if kept == "weighted" else None)
    result, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    fit.check()
    assert peak - result <= X.nbytes / 10 + 64e6
