"""What importing the package and fitting cost the process."""

import subprocess
import sys

import numpy as np
import pytest

import normeq

from .helpers import traced_memory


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
    with traced_memory() as memory:
        fit = normeq.fit(X, y, weights=y if kept == "weighted" else None)
    fit.check()
    assert memory.peak - memory.kept <= X.nbytes / 10 + 64e6
