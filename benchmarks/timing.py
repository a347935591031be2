"""How everything here is timed and printed."""

import argparse
import time
import timeit

MEMBERS = (
    *("coef", "intercept", "aliased", "status", "n_obs", "rank", "df_resid"),
    *("rss", "sigma", "r2", "r2_adj"),
)


def whole(fit):
    """The slopes, the fit and every statistic of it, so that nothing is left uncomputed."""
    return [getattr(fit, name) for name in MEMBERS], fit


def measure(call, repeat=5, pause=0.3):
    """The result of a first call, and the seconds of the best of `repeat` later ones."""
    time.sleep(pause)  # The BLAS threads of whatever ran before spin for a while.
    start = time.perf_counter()
    result = call()
    first = time.perf_counter() - start
    number = 100 if (first < 0.1 or repeat > 1) and timeit.timeit(call, number=1) < 2e-3 else 1
    return result, min(timeit.repeat(call, number=number, repeat=repeat)) / number


def chosen(parser, names):
    """Parse the command line, which may name some of these; all of them by default."""
    parser.add_argument("names", nargs="*", help=f"some of: {'; '.join(names)}".replace("%", "%%"))
    args = parser.parse_args()
    if unknown := set(args.names) - set(names):
        parser.error(f"no such case: {', '.join(unknown)}")
    args.names = args.names or list(names)
    return args


def parser_for(doc):
    return argparse.ArgumentParser(description=doc)


def print_row(*cells):
    """One row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names):
    print()
    print_row(*names)
    print_row(*["---"] * len(names))


def milliseconds(seconds):
    return f"{seconds * 1e3:.3g}" if seconds < 0.1 else f"{seconds * 1e3:,.0f}"
