"""Every check. `nox` runs the default ones, and `nox -l` lists them all."""

import tempfile
from pathlib import Path

import nox

nox.options.default_venv_backend = "uv|virtualenv"
HERE = Path(__file__).parent
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
THE_REST = ["-m", "not essential"]  # What `--quick` leaves out.


def pytest(session, *args, threads=False):
    """One worker on each core. They share what JAX compiles, as do later sessions."""
    env = {
        "JAX_COMPILATION_CACHE_DIR": str(session.cache_dir.resolve() / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "PYTHONDONTWRITEBYTECODE": "",  # uv installs no bytecode, and tests start many processes.
        **({} if threads else ONE_THREAD),
    }
    session.run("pytest", "-q", "-n=auto", "--dist=worksteal", *args, *session.posargs, env=env)


def install_torch(session):
    """With pip, which unlike uv takes a CPU build from the index or folder in its settings."""
    session.install("pip")
    session.run_install("python", "-m", "pip", "install", "-q", "--no-compile", "torch==2.13.0")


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
    session.install("-e", ".[test]", "pyfixest")
    pytest(session)


@nox.session
def strict(session):
    """The tests on array-api-strict, which has the standard and nothing more."""
    session.install("-e", ".[test]")
    pytest(session, "--backend=strict")


@nox.session
def jax(session):
    """The comparison with NumPy and the other essential tests, on JAX with float64."""
    session.install("-e", ".[jax,test]")
    pytest(session, "--backend=jax", "--quick")


@nox.session
def jax32(session):
    """The same on JAX as it comes, without float64."""
    session.install("-e", ".[jax,test]")
    pytest(session, "--backend=jax", "--no-x64", "--quick")


@nox.session
def torch(session):
    """The same on PyTorch."""
    install_torch(session)
    session.install("-e", ".[test]")
    pytest(session, "--backend=torch", "--quick")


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
    """The other tests on JAX: derivatives, sharding, CUDA lowering and the examples too."""
    session.install("-e", ".[jax,test]", "optax")
    pytest(session, "--backend=jax", *THE_REST, *flags)


@nox.session(default=False)
def jax_own(session):
    """The part of `jax_all(x64)` that is particular to JAX, in a third of the time."""
    session.install("-e", ".[jax,test]", "optax")
    names = ["backend", "api/test_lstsq.py", "core/test_derivatives.py", "test_docs.py"]
    paths = [f"tests/{name}" for name in (*names, "test_combinations.py")]
    pytest(session, "--backend=jax", *THE_REST, *paths)


@nox.session(default=False)
def torch_all(session):
    """The other tests on PyTorch."""
    install_torch(session)
    session.install("-e", ".[test]")
    pytest(session, "--backend=torch", *THE_REST)


@nox.session(default=False, python="3.11", venv_backend="uv")
def oldest(session):
    """The oldest versions that pyproject.toml allows. JAX runs its GPU kernels on the CPU."""
    session.install("--resolution=lowest-direct", "-e", ".[jax,test]")
    pytest(session, "--backend=numpy")
    pytest(session, "--backend=jax", "--quick", "--gpu-forms")


@nox.session(default=False, python="3.13")
def newest(session):
    """A new Python, with the newest versions, and NumPy on all its threads."""
    session.install("--upgrade", "-e", ".[jax,test]")
    pytest(session, "--backend=numpy", threads=True)
    pytest(session, "--backend=jax", "--quick")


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
    """The core tests and the benchmark, on an NVIDIA GPU. It fails if there is none."""
    session.install("-e", ".[cuda,test]", "torch", "cupy-cuda13x")
    session.run("python", "-m", "benchmarks.gpu", *session.posargs)
