"""A fit inside someone else's program: `python -m benchmarks.pipelines [case ...]`.

On JAX both sides are jitted and return the slopes. The peer is JAX's `lstsq`, under `vmap` for a
batch, and gets its column of ones for free. `normeq.lstsq` is given that same design. The floors
are set for `fit` in float64, and for compiling in float32.
"""

import statistics
import sys
import time
import warnings

import jax
import numpy as np

import normeq

from .cases import SMALL, TALL, normal, with_ones
from .peers import jax_lstsq
from .timing import chosen, measure, milliseconds, parser_for, print_header, print_row

ROUNDS = 3  # The sides take turns, and the ratio is the median of these.
CASES = {  # The data, the floor and the goal.
    "100,000 × 64 × 4": (normal(*SMALL), 22, 50),
    "50,000 × 100 × 8": (normal(50_000, 100, 8), 7, 14),
    "10,000 × 256 × 16": (normal(10_000, 256, 16), 6, 12),
    "1,000,000 × 8": (normal(*TALL), 15, 40),
    "100,000 × 256": (normal(100_000, 256), 12, 22),
    "200 × 10, 200,000 targets": (normal(200, 10, targets=(200_000,)), 0.6, 1.2),
    "50 × 3": (normal(50, 3), 0.3, 1),
}
COMPILING = {"auto": (0.04, 0.1), "fast": (0.12, 0.2)}


def peer(design, y):
    return (jax.vmap(jax_lstsq) if design.ndim > 2 else jax_lstsq)(design, y)[..., 1:]


def drop_in(design, y):
    solution = normeq.lstsq(design, y).solution
    return (solution.mT if y.ndim == design.ndim else solution)[..., 1:]


def in_turns(*timers):
    """Each side's median time, and the median ratio of the last side's time to it."""
    rounds = [[timer() for timer in timers] for _ in range(ROUNDS)]
    times = [statistics.median(each) for each in zip(*rounds, strict=True)]
    return times, [statistics.median(r[-1] / r[i] for r in rounds) for i in range(len(timers))]


def running(make, dtype):
    X, y = (a.astype(dtype) for a in make(np.random.default_rng(0)))
    X, design, y = jax.device_put((X, with_ones(X), y))
    sides = (lambda X, y: normeq.fit(X, y).coef, X), (drop_in, design), (peer, design)
    calls = [lambda f=jax.jit(f), A=A: jax.block_until_ready(f(A, y)) for f, A in sides]  # noqa: B008
    *ours, theirs = (call() for call in calls)
    for slopes in ours:
        np.testing.assert_allclose(slopes, theirs, atol=1e-9 if dtype == "float64" else 1e-3)
    return in_turns(*(lambda call=call: measure(call)[1] for call in calls))


def compiling(precision):
    def timer(function, k):
        def seconds():
            shapes = (jax.ShapeDtypeStruct(s, "float32") for s in ((10_000, 64, k), (10_000, 64)))
            jax.clear_caches()
            start = time.perf_counter()
            jax.jit(function).lower(*shapes).compile()
            return time.perf_counter() - start

        return seconds

    return in_turns(
        timer(lambda X, y: normeq.fit(X, y, precision=precision).coef, 4), timer(peer, 5)
    )


def main():
    names, missed = chosen(parser_for(__doc__), [*CASES, "compiling"]).names, []
    warnings.simplefilter("ignore")
    for dtype in ("float64", "float32"):
        print_header(dtype, "`fit`", "`normeq.lstsq`", "peer", "ratios", "floor / goal")
        for name in filter(CASES.get, names):
            make, floor, goal = CASES[name]
            with jax.enable_x64(dtype == "float64"):
                times, (ratio, of_drop_in, _) = running(make, dtype)
            ratios = f"**{ratio:.3g}**, {of_drop_in:.3g}"
            print_row(name, *map(milliseconds, times), ratios, f"{floor} / {goal}")
            missed += [name] * (dtype == "float64" and ratio < floor)
    if "compiling" in names:
        print_header("compiling 10,000 × 64 × 4", "`fit`", "peer", "ratio", "floor / goal")
        for precision, (floor, goal) in COMPILING.items():
            times, (ratio, _) = compiling(precision)
            print_row(precision, *map(milliseconds, times), f"**{ratio:.2g}**", f"{floor} / {goal}")
            missed += [f"compiling, {precision}"] * (ratio < floor)
    if missed:
        sys.exit(f"\nBelow the floor: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
