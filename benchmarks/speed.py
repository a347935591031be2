"""normeq beside each case's peer: `python -m benchmarks.speed [--on numpy] [case ...]`."""

import sys
import timeit
import warnings

import numpy as np
import statsmodels.api  # noqa: F401  It sets warning filters, so it has to come before ours.

import normeq

from .cases import CASES
from .peers import MAIN, OTHERS, as_terms
from .timing import chosen, measure, milliseconds, parser_for, print_header, print_row


def shortfall(X, y, ours, theirs):
    """How much worse the peer's fitted values are than ours. It fails if ours are the worse."""

    def rss(terms):
        terms = np.nan_to_num(terms.astype(float))  # An aliased column is left out.
        terms = terms if y.ndim == X.ndim else terms[..., None, :]
        residuals = y.reshape(*X.shape[:-1], -1) - terms[..., None, :, 0] - X @ terms[..., 1:].mT
        return (residuals**2).sum()

    if not np.isfinite(theirs).all():
        return " (wrong)"
    excess = (rss(theirs) - rss(ours)) / (y.var(dtype=float) * y.size)
    tol = 1e-12 if X.dtype == np.float64 else 1e-7
    assert excess > -tol, f"normeq's fit is the worse, by {-excess:.1e} of the variance"
    return " (wrong)" if excess > 1000 * tol else ""


def first_calls(X, y):
    """The seconds of a first eager fit, and of a first one under jit, with nothing compiled."""
    import jax

    data = jax.block_until_ready(jax.device_put((X, y)))
    cells = []
    for call in (lambda: jax.block_until_ready(normeq.fit(*data)), MAIN["jax"][0](X, y)):
        jax.clear_caches()
        cells.append(f"{timeit.timeit(call, number=1):.1f}")
    return cells


def run(case, library, args):
    """Print one row, and return whether the case reached its floor."""
    X, y = (a.astype(args.dtype, copy=False) for a in case.make(np.random.default_rng(0)))
    compiling = first_calls(X, y) if library == "jax" and not args.others else []
    (terms, *_), our_time = measure(MAIN[library][0](X, y))

    def timed(prepare, repeat, is_fit=True):
        try:
            result, seconds = measure(prepare(X, y), repeat)
        except np.linalg.LinAlgError:
            return np.nan, "fails"
        note = shortfall(X, y, as_terms(terms), as_terms(result)) if is_fit else ""
        return seconds, milliseconds(seconds) + note

    peer_time, peer_cell = timed(MAIN[library][1], 5)
    ratio, (floor, goal) = peer_time / our_time, case.targets[library]
    cells = [milliseconds(our_time), peer_cell, f"**{ratio:.3g}**", f"{floor} / {goal}"]
    cells += compiling
    for name, prepare in OTHERS[library].items() if args.others else ():
        cells.append(timed(prepare, 1, name != "one read")[1])
    print_row(case.name, *cells)
    return ratio >= floor


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--on", choices=MAIN, action="append", help="numpy and jax by default")
    parser.add_argument("--dtype", choices=["float64", "float32"], default="float64")
    parser.add_argument("--others", action="store_true", help="also time the other peers")
    args = chosen(parser, [case.name for case in CASES])
    warnings.simplefilter("ignore")
    missed = []
    for library in args.on or ["numpy", "jax"]:
        if library == "jax":
            import jax

            jax.config.update("jax_enable_x64", True)
            jax.config.update("jax_default_device", jax.devices("cpu")[0])
        firsts = ["first eager call, s", "first under jit, s"] * (library == "jax")
        more = OTHERS[library] if args.others else firsts
        print_header(f"{library}, {args.dtype}", "normeq", "peer", "ratio", "floor / goal", *more)
        for case in CASES:
            if library in case.targets and case.name in args.names and not run(case, library, args):
                missed.append(f"{case.name} on {library}")
    if missed and args.dtype == "float64":  # The floors are set for this.
        sys.exit(f"\nBelow the floor: {', '.join(missed)}")


if __name__ == "__main__":
    main()
