"""normeq beside each case's peer: `python -m benchmarks.speed [--on numpy] [case ...]`."""

import argparse
import sys
import warnings

import numpy as np

import normeq

from .cases import CASES, with_ones
from .timing import measure, milliseconds, print_header, print_row, whole


def on_numpy(X, y):
    """Our call, the peer's name, and its call, which gives the slopes."""
    from sklearn.linear_model import LinearRegression

    def ours():
        return whole(normeq.fit(X, y))

    if X.ndim == 2:
        return ours, "scikit-learn", lambda: LinearRegression().fit(X, y).coef_
    pairs = list(zip(with_ones(X), y, strict=True))
    return ours, "`lstsq` in a loop", lambda: [np.linalg.lstsq(*pair)[0][1:] for pair in pairs]


def on_jax(X, y):
    import jax

    jax.config.update("jax_enable_x64", True)
    X, design, y = jax.device_put((X, with_ones(X), y))

    def lstsq(a, b):
        return jax.numpy.linalg.lstsq(a, b)[0]

    ours = jax.jit(lambda X, y: whole(normeq.fit(X, y)))
    name, peer = ("`lstsq`", lstsq) if X.ndim == 2 else ("`vmap(lstsq)`", jax.vmap(lstsq))
    peer = jax.jit(peer)

    def slopes():
        beta = np.asarray(peer(design, y))  # A view on a CPU; it waits for the result.
        return (beta.T if X.ndim == 2 else beta)[..., 1:]

    return lambda: jax.block_until_ready(ours(X, y)), name, slopes


LIBRARIES = {"numpy": on_numpy, "jax": on_jax}


def run(case, library, dtype):
    """Print one row, and return whether the case reached its floor."""
    X, y = (a.astype(dtype, copy=False) for a in case.make(np.random.default_rng(0)))
    ours, peer_name, peer = LIBRARIES[library](X, y)
    (members, fit), first, our_time = measure(ours)
    expected, _, peer_time = measure(peer)
    fit.check()
    np.testing.assert_allclose(members[0], expected, atol=1e-9 if dtype == "float64" else 1e-3)
    ratio, (floor, goal) = peer_time / our_time, case.targets[library]
    times = map(milliseconds, (peer_time, our_time))
    print_row(case.name, peer_name, *times, f"{ratio:.1f}", f"{floor} / {goal}", f"{first:.1f}")
    return ratio >= floor


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="names of cases; all by default")
    parser.add_argument("--on", choices=LIBRARIES, action="append")
    parser.add_argument("--dtype", choices=["float64", "float32"], default="float64")
    args = parser.parse_args()
    if unknown := set(args.cases) - {case.name for case in CASES}:
        parser.error(f"no such case: {', '.join(unknown)}")
    warnings.simplefilter("ignore", normeq.FitWarning)
    missed = []
    for library in args.on or LIBRARIES:
        print_header(
            library, "peer", "peer, ms", "normeq, ms", "ratio", "floor / goal", "first call, s"
        )
        for case in CASES:
            wanted = library in case.targets and (case.name in args.cases or not args.cases)
            if wanted and not run(case, library, args.dtype):
                missed.append(f"{case.name} on {library}")
    if missed:
        sys.exit(f"\nBelow the floor: {', '.join(missed)}")


if __name__ == "__main__":
    main()
