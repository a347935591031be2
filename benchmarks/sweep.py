"""One fit's speed-up over its peer, for many shapes: `python -m benchmarks.sweep [numpy] [jax]`."""

import warnings

import numpy as np

from .cases import normal
from .peers import MAIN, as_terms
from .speed import shortfall
from .timing import chosen, measure, parser_for, print_header, print_row

# No block divides these.
ROWS = (8, 101, 1_009, 10_007, 100_003, 1_000_003, 10_000_019)
COLUMNS = (1, 3, 7, 13, 17, 33, 67, 131, 257, 512)
MOST_ELEMENTS = 8e7


def ratio(library, n, k):
    if n <= k + 1 or n * k > MOST_ELEMENTS:
        return ""
    X, y = normal(n, k)(np.random.default_rng(0))
    timed = (measure(call(X, y), 2 if n * k > 1e7 else 5) for call in MAIN[library])
    ((terms, *_), ours), (expected, peer) = timed
    return f"{peer / ours:.2g}{shortfall(X, y, as_terms(terms), as_terms(expected))}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for library in chosen(parser_for(__doc__), ["numpy", "jax"]).names:
        if library == "jax":
            import jax

            jax.config.update("jax_enable_x64", True)
        print_header(f"{library}: rows \\ columns", *COLUMNS)
        for n in ROWS:
            print_row(f"{n:,}", *(ratio(library, n, k) for k in COLUMNS))
