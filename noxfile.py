"""Every check. `nox` runs the default ones, and `nox -l` lists them all."""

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
    """The tests on JAX with float64."""
    session.install("-e", ".[jax,test]")
    pytest(session, "--backend=jax")


@nox.session
def jax32(session):
    """The tests on JAX as it comes, without float64."""
    session.install("-e", ".[jax,test]")
    pytest(session, "--backend=jax", "--no-x64")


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
    import tempfile

    session.install(".")
    with tempfile.TemporaryDirectory() as elsewhere, session.chdir(elsewhere):
        session.run("python", "-I", str(HERE / "examples" / "quickstart.py"))
