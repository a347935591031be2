"""How everything here is timed and printed."""

import time
import timeit

MEMBERS = [
    "coef",
    "aliased",
    "intercept",
    "status",
    "n_obs",
    "rank",
    "df_resid",
    "rss",
    "sigma",
    "r2",
    "r2_adj",
]


def whole(fit):
    """The slopes, the fit and every statistic of it, so that nothing is left uncomputed."""
    return [getattr(fit, name) for name in MEMBERS], fit


def measure(call, repeat=5):
    """The result, the seconds of the first call, and the best of `repeat` later ones."""
    start = time.perf_counter()
    result = call()
    first = time.perf_counter() - start
    number = 200 if first < 2e-3 else 1
    return result, first, min(timeit.repeat(call, number=number, repeat=repeat)) / number


def print_row(*cells):
    """One row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names):
    print()
    print_row(*names)
    print_row(*["---"] * len(names))


def milliseconds(seconds):
    return f"{seconds * 1e3:.3g}" if seconds < 0.1 else f"{seconds * 1e3:,.0f}"
