"""The core tests and the benchmark on a GPU, in eight minutes: `python -m benchmarks.gpu [file]`.

It takes whichever of JAX, torch and CuPy are installed, and writes a table for docs/speed.md. The
tests need pytest-xdist and mpmath. `--rehearse` runs all the same steps on a CPU, with little data.
"""

import argparse
import importlib.util
import os
import subprocess
import sys
import time
import timeit
from pathlib import Path

import numpy as np

import normeq

ROOT = Path(__file__).parents[1]
TESTS = ["tests/test_against_numpy.py", "tests/backend/test_backend.py", "tests/api/test_lstsq.py"]
TESTS += ["tests/core/test_hard_cases.py", "tests/core/test_promise.py"]
TEST_SECONDS, BENCHMARK_SECONDS = 270, 200  # The tests run side by side, and then the libraries.
CASES = {  # X has 4 GB in float64, which a GPU needs to show its bandwidth.
    "small batch": (2_000_000, 64, 4),
    "mid batch": (125_000, 256, 16),
    "tall": (64_000_000, 8),
}
PEER_ENTRIES = 2**21  # A peer may take minutes on the whole batch, so its time is scaled up.
HEADER = "library", "case", "type", "ms", "share of one read's speed", "`lstsq`, ms", "ratio"


def on_jax(is_gpu):
    """Normal numbers, a maker of calls that wait, and the peer."""
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_device", jax.devices("gpu" if is_gpu else "cpu")[0])

    def normal(seed, shape, dtype):
        return jax.random.normal(jax.random.key(seed), shape, dtype)

    def waited(function, *args):
        program = jax.jit(function)
        return lambda: jax.block_until_ready(program(*args))

    def lstsq(X, y):
        return jax.vmap(lstsq)(X, y) if X.ndim > 2 else jax.numpy.linalg.lstsq(X, y)[0]

    return normal, waited, lstsq


def on_torch(is_gpu):
    import torch

    def normal(seed, shape, dtype):
        torch.manual_seed(seed)
        return torch.randn(shape, dtype=getattr(torch, dtype), device="cuda" if is_gpu else "cpu")

    def waited(function, *args):
        return lambda: (function(*args), is_gpu and torch.cuda.synchronize())[0]

    return normal, waited, lambda X, y: torch.linalg.lstsq(X, y[..., None]).solution[..., 0]


def on_cupy(is_gpu):
    import cupy

    def normal(seed, shape, dtype):
        return cupy.random.default_rng(seed).standard_normal(shape, dtype)

    def waited(function, *args):
        return lambda: (function(*args), cupy.cuda.Device().synchronize())[0]

    def lstsq(X, y):  # CuPy's takes no batch.
        if X.ndim > 2:
            return (cupy.linalg.pinv(X) @ y[..., None])[..., 0]
        return cupy.linalg.lstsq(X, y, rcond=None)[0]

    return normal, waited, lstsq


LIBRARIES = {"jax": on_jax, "torch": on_torch, "cupy": on_cupy}


def least_seconds(call):
    call()
    return min(timeit.repeat(call, number=1, repeat=3))


def benchmark(library, is_gpu):
    """Print one library's rows of the table."""
    normal, waited, lstsq = LIBRARIES[library](is_gpu)

    def ours(X, y):
        return normeq.fit(X, y, fit_intercept=False).coef

    for name, (extent, *rest) in CASES.items():
        for dtype in ("float64", "float32"):
            shape = (extent if is_gpu else extent // 1000, *rest)
            X = normal(0, shape, dtype)
            y = X.sum(-1) + normal(1, shape[:-1], dtype)
            part = min(max(PEER_ENTRIES // int(np.prod(rest)), 1), shape[0])
            peer, some = (waited(f, X[:part], y[:part]) for f in (lstsq, ours))
            assert float(abs(peer() - some()).max()) < 1e-3, f"The two disagree on {name}."
            seconds = least_seconds(waited(ours, X, y))
            read = least_seconds(waited(lambda X, y: X.max() + y.max(), X, y))
            theirs = least_seconds(peer) * shape[0] / part
            figures = seconds * 1e3, read / seconds, theirs * 1e3, theirs / seconds
            print(row(library, name, dtype, *(f"{figure:.3g}" for figure in figures)), flush=True)


def row(*cells):
    return "| " + " | ".join(cells) + " |"


def started(*args):
    # JAX would take most of the device's memory for each process.
    settings = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.Popen(
        [sys.executable, "-m", *args],
        cwd=ROOT,
        env=os.environ | settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finished(process, deadline):
    """Whether it succeeded in time, and the lines that it printed."""
    try:
        output = process.communicate(timeout=max(deadline - time.monotonic(), 0))[0]
    except subprocess.TimeoutExpired:
        process.terminate()
        output = process.communicate()[0] + "\nIt ran out of time."
    print(output)
    return process.returncode == 0, output.strip().splitlines()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="for the table; it is printed too")
    parser.add_argument("--rehearse", action="store_true", help="use a CPU, and little data")
    parser.add_argument("--time", choices=LIBRARIES, help="only print this library's rows")
    args = parser.parse_args()
    if args.time:
        return benchmark(args.time, not args.rehearse)
    found = [name for name in LIBRARIES if importlib.util.find_spec(name)]
    if not found:
        sys.exit("None of JAX, torch and CuPy is installed.")
    runs = [[name] for name in found] + [["jax", "--no-x64"]] * ("jax" in found)
    workers = max((os.cpu_count() or 1) // len(runs), 1)
    options = ["-q", f"-n={min(workers, 4)}", *TESTS, *["--gpu"] * (not args.rehearse)]
    tests = {" ".join(run): started("pytest", *options, "--backend", *run) for run in runs}
    deadline = time.monotonic() + TEST_SECONDS
    outcomes = {name: finished(process, deadline) for name, process in tests.items()}
    lines = [f"- Tests on {name}: {output[-1]}" for name, (_, output) in outcomes.items()]
    lines += ["", row(*HEADER), row(*["---"] * len(HEADER))]
    for name in found:
        process = started("benchmarks.gpu", "--time", name, *["--rehearse"] * args.rehearse)
        outcomes[f"time {name}"] = finished(
            process, time.monotonic() + BENCHMARK_SECONDS / len(found)
        )
        lines += [line for line in outcomes[f"time {name}"][1] if line.startswith("|")]
    print(report := "\n".join(lines))
    if args.file:
        args.file.write_text(report + "\n", encoding="utf-8")
    if failed := [name for name, (is_good, _) in outcomes.items() if not is_good]:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
