"""What is built on a fit, beside its peers: `python -m benchmarks.features [case ...]`."""

import sys
import warnings

import numpy as np
import statsmodels.api as sm

import normeq

from .cases import SMALL, normal, with_ones
from .timing import chosen, measure, milliseconds, parser_for, print_header, print_row, whole

SAMPLE = 2_000  # A Python loop that takes minutes is timed on this many fits, and scaled up.


def compared(label, ours, peer_name, peer, floor=None, scale=1, rtol=1e-7):
    """Print a row for a measured call and a peer that gives its first results."""
    (found, our_time), (expected, peer_time) = ours, measure(peer, 5 if floor else 1)
    np.testing.assert_allclose(np.asarray(found)[: len(expected)], expected, rtol, atol=rtol)
    ratio = peer_time * scale / our_time
    times = map(milliseconds, (our_time, peer_time * scale))
    print_row(label, peer_name, *times, f"**{ratio:.3g}**", floor or "")
    return ratio >= (floor or 0)


def load_jax():
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax


def gradient(rng):
    jax, (X, y) = load_jax(), normal(*SMALL)(rng)

    def differentiated(slopes, *data):
        both = jax.jit(jax.value_and_grad(lambda X, y: (slopes(X, y) ** 2).sum(), (0, 1)))
        data = jax.device_put(data)
        return lambda: np.asarray(jax.block_until_ready(both(*data))[1][1])

    ours = measure(differentiated(lambda X, y: normeq.fit(X, y).coef, X, y))
    lstsq = jax.vmap(lambda a, b: jax.numpy.linalg.lstsq(a, b)[0][1:])
    peer = differentiated(lstsq, with_ones(X), y)
    yield compared("value and gradient, JAX", ours, "`vmap(lstsq)`", peer, 5)


def inference(rng):
    jax, (X, y) = load_jax(), normal(*SMALL)(rng)
    pairs, data = list(zip(y[:SAMPLE], with_ones(X[:SAMPLE]), strict=True)), jax.device_put((X, y))

    def ours(X, y, cov="classical"):
        members, fit = whole(normeq.fit(X, y, cov=cov))
        return fit.infer(), members

    def loop(cov):
        fits = (sm.OLS(*pair).fit(cov_type=cov, use_t=True) for pair in pairs)
        return [(fit.conf_int(), fit.pvalues)[1] for fit in fits]

    jitted = jax.jit(ours)
    for label, call, cov, floor in [
        ("fit and `infer`", lambda: ours(X, y), "nonrobust", 30),
        ("the same on JAX", lambda: jax.block_until_ready(jitted(*data)), "nonrobust", 100),
        ("with HC3", lambda: ours(X, y, "HC3"), "HC3", 15),
    ]:
        timed = measure(lambda call=call: call()[0].pvalue)
        yield compared(
            label, timed, "statsmodels loop", lambda c=cov: loop(c), floor, len(y) / SAMPLE
        )


def cube(rng):
    time, pixels = np.arange(200.0), rng.normal(size=(200, 100_000))
    pixels[rng.random(pixels.shape) < 0.05] = np.nan
    design = with_ones(time[:, None])

    def loop():
        masks = zip(pixels.T, ~np.isnan(pixels.T), strict=True)
        return [np.linalg.lstsq(design[mask], pixel[mask])[0][1:] for pixel, mask in masks]

    ours = measure(lambda: whole(normeq.fit(time, pixels, missing="drop"))[0][0])
    yield compared("cube with 5% gaps", ours, "`lstsq` in a loop", loop, 10)


def lazy(rng):
    import dask.array as da

    X, y = normal(4_000_000, 16)(rng)
    X, design, y = (da.from_array(a, 250_000, name=False).persist() for a in (X, with_ones(X), y))
    ours = measure(lambda: whole(normeq.dask.fit(X, y))[0][0])
    yield compared(
        "dask",
        ours,
        "`dask.array.linalg.lstsq`",
        lambda: da.linalg.lstsq(design, y)[0].compute()[1:],
        3,
    )


CASES = {
    "gradient": gradient,
    "inference": inference,
    "cube": cube,
    "dask": lazy,
}

if __name__ == "__main__":
    names = chosen(parser_for(__doc__), list(CASES)).names
    warnings.simplefilter("ignore")
    print_header("case", "peer", "normeq", "peer", "ratio", "floor")
    missed = [name for name in names if not all(list(CASES[name](np.random.default_rng(0))))]
    if missed:
        sys.exit(f"\nBelow the floor: {', '.join(missed)}")
