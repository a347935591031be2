"""Every check. `nox` runs the default ones, and `nox -l` lists them all."""

import tempfile
from pathlib import Path

import nox

nox.options.default_venv_backend = "uv|virtualenv"
HERE = Path(__file__).parent


def pytest(session, *args):
    session.run("pytest", "-q", "-n", "auto", *args, *session.posargs)


@nox.session
def lint(session):
    """ruff, on all code."""
    session.install("ruff")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")


@nox.session
def types(session):
    """mypy, on the source."""
    session.install("mypy", "-e", ".[jax,test]")
    session.run("mypy")


@nox.session
def numpy(session):
    """The tests on NumPy, with the examples and the docs' code."""
    session.install("-e", ".[test]")
    pytest(session)


@nox.session
def strict(session):
    """The tests on array-api-strict, which has the standard and nothing more."""
    session.install("-e", ".[test]")
    pytest(session, "--backend=strict")


@nox.session
def jax(session):
    """The core tests on JAX with float64."""
    session.install("-e", ".[jax,test]")
    pytest(session, "--backend=jax", "--quick")


@nox.session
def jax32(session):
    """The core tests on JAX as it comes, without float64."""
    session.install("-e", ".[jax,test]")
    pytest(session, "--backend=jax", "--no-x64", "--quick")


@nox.session(python="3.11", venv_backend="uv")
def oldest(session):
    """The oldest versions that pyproject.toml allows."""
    session.install("--resolution=lowest-direct", "-e", ".[jax,test]")
    pytest(session, "--backend=numpy")
    pytest(session, "--backend=jax", "-m", "essential")


@nox.session(python="3.13")
def newest(session):
    """A new Python, with the newest versions."""
    session.install("--upgrade", "-e", ".[jax,test]")
    pytest(session, "--backend=numpy")
    pytest(session, "--backend=jax", "-m", "essential")


@nox.session
def wheel(session):
    """The built wheel, with no extras, away from the checkout."""
    session.install(".")
    with tempfile.TemporaryDirectory() as elsewhere, session.chdir(elsewhere):
        session.run("python", "-I", str(HERE / "examples" / "quickstart.py"))


@nox.session
def docs(session):
    """The manual, into site/. Any broken link or reference fails."""
    session.install("-e", ".[docs]")
    session.run("mkdocs", "build", "--strict")


@nox.session(default=False)
@nox.parametrize("flags", [[], ["--no-x64"]], ids=["x64", "x32"])
def jax_all(session, flags):
    """Every test on JAX: derivatives, sharding, CUDA lowering, inference and the examples too."""
    session.install("-e", ".[jax,test]", "optax")
    pytest(session, "--backend=jax", *flags)


@nox.session(default=False, venv_backend="venv")
def torch(session):
    """The tests on PyTorch, which is large."""
    session.install("torch==2.13.0", "-e", ".[test]")
    pytest(session, "--backend=torch")


# JAX compiles for seconds for each plan, so it fits many data sets with each of a few.
ON_JAX = ["--backend=jax", "--data-sets=25"]
SOAKS = {
    "numpy": (["-e", ".[test]"], ["--seeds=0:5000"]),
    "strict": (["-e", ".[test]"], ["--backend=strict", "--seeds=5000:7000"]),
    "torch": (["torch==2.13.0", "-e", ".[test]"], ["--backend=torch", "--seeds=7000:9000"]),
    "jax": (["-e", ".[jax,test]"], [*ON_JAX, "--seeds=9000:9020"]),
    "jax32": (["-e", ".[jax,test]"], [*ON_JAX, "--no-x64", "--seeds=9020:9040"]),
}


@nox.session(default=False, venv_backend="venv")
@nox.parametrize("backend", list(SOAKS), ids=list(SOAKS))
def soak(session, backend):
    """Thousands of seeded combinations, against exact arithmetic."""
    packages, flags = SOAKS[backend]
    session.install(*packages)
    pytest(session, "tests/test_combinations.py", *flags)


@nox.session(default=False)
def gpu(session):
    """Every test on JAX, and the benchmark, on an NVIDIA GPU. It fails if there is none."""
    session.install("-e", ".[cuda,bench]", "optax")
    for flags in ([], ["--no-x64"]):
        session.run("pytest", "-q", "--backend=jax", "--gpu", *flags, *session.posargs)
    session.run("python", "-m", "benchmarks.speed", "--gpu", "--others")
