"""How cost grows, and what a stream and an import cost: `python -m benchmarks.growth`."""

import compileall
import itertools
import resource
import subprocess
import sys
import timeit

import numpy as np

import normeq

from .cases import normal
from .timing import measure, print_header, print_row, whole

rng = np.random.default_rng(0)


def stream():
    """It runs first, so that the peak memory of the process is its own."""
    X, y = normal(1_000_000, 16)(rng)
    (members, _), in_memory = measure(lambda: whole(normeq.fit(X, y)))
    for parts in (1, 4):
        chunks = list(zip(np.split(X, parts), np.split(y, parts), strict=True))
        fit, seconds = measure(lambda chunks=chunks: normeq.fit_chunks(chunks * 100))
        np.testing.assert_allclose(fit.check().coef, members[0], rtol=1e-10)
        name = f"100 million rows by 16, in chunks of {len(y) // parts:,}: time over that of `fit`"
        yield name, seconds / 100 / in_memory, 1.5
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    yield "MB at the peak of those streams", peak / (1e6 if sys.platform == "darwin" else 1e3), 500


def tenfold():
    def plain(*shape, **options):
        return normeq.fit, normal(*shape, **options)(rng)

    def grouped(count):
        return normeq.fit_groups, (
            *normal(50 * count, 4)(rng),
            rng.integers(count, size=50 * count),
        )

    def rolled(n, window):
        return normeq.fit_rolling, (*normal(n, 4)(rng), window)

    def ratio(*problems):
        """The two are timed in turns, so that both meet the same spells of a busy machine."""
        calls = [lambda f=f, args=args: whole(f(*args)) for f, args in problems]
        rounds = [[timeit.timeit(call, number=1) for call in calls] for _ in range(9)]
        return np.divide(*np.min(rounds[1:], axis=0))

    for name, make, limit in [
        ("rows", lambda s: plain(1_000_000 * s, 8), 12),
        ("fits", lambda s: plain(40_000 * s, 64, 4), 12),
        ("targets", lambda s: plain(200, 10, targets=(50_000 * s,)), 12),
        ("groups", lambda s: grouped(10_000 * s), 12),
        ("windows", lambda s: rolled(200_000 * s, 250), 12),
        ("window's length", lambda s: rolled(1_000_000, 250 * s), 1),
    ]:
        yield f"time for ten times the {name}", ratio(make(10), make(1)), limit


def importing():
    program = (
        "import numpy, time; t = time.perf_counter(); import normeq; print(time.perf_counter() - t)"
    )
    compileall.compile_dir(normeq.__path__[0], quiet=1)  # As an installer does.
    runs = (float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(5))
    yield "seconds to import, after NumPy", min(runs), 0.15


if __name__ == "__main__":
    print_header("NumPy", "measured", "limit")
    for name, value, limit in itertools.chain(stream(), tenfold(), importing()):
        print_row(name, f"{value:.3g}", limit)
