"""The `xp` fixture: every test that takes it runs on each back end named by `--backend`."""

import gc
import sys

import pytest

from .libraries import LIBRARIES, load, use_gpu_forms


def pytest_addoption(parser):
    parser.addoption(
        "--backend", action="append", choices=LIBRARIES, help="numpy by default; may be repeated"
    )
    parser.addoption("--no-x64", action="store_true", help="run JAX without float64")
    parser.addoption("--quick", action="store_true", help="only the tests marked essential")
    parser.addoption("--gpu", action="store_true", help="run on a GPU, and fail without one")
    parser.addoption(
        "--gpu-forms", action="store_true", help="run on a CPU what JAX would run on a GPU"
    )
    parser.addoption("--seeds", type=seed_range, help="START:STOP, for test_combinations.py")
    parser.addoption("--data-sets", type=int, default=1, help="to fit with each seed's plan")


def seed_range(text):
    start, stop = text.split(":")
    return range(int(start), int(stop))


def backends(config):
    return config.getoption("backend") or ["numpy"]


def pytest_configure(config):
    config.addinivalue_line("markers", "only(*backends): a test for these back ends alone")
    config.addinivalue_line("markers", "float64: a test that needs float64")
    config.addinivalue_line("markers", "essential: in the default run on every back end")
    # One worker may read an entry while another writes it. JAX then compiles for itself.
    config.addinivalue_line("filterwarnings", "ignore:Error reading persistent compilation cache")
    options = {"x64": not config.getoption("no_x64"), "gpu": config.getoption("gpu")}
    try:
        config.libraries = {name: load(name, **options) for name in backends(config)}
    except (ImportError, RuntimeError) as error:
        raise pytest.UsageError(f"A back end that was asked for is missing: {error}") from error
    if config.getoption("gpu_forms"):
        use_gpu_forms()


@pytest.fixture(autouse=True, scope="module")
def release_compiled_programs():
    """Each holds memory maps, and a process that has compiled the whole suite runs out of them."""
    yield
    if jax := sys.modules.get("jax"):
        jax.clear_caches()
        gc.collect()


def pytest_generate_tests(metafunc):
    """A module with `DEFAULT_SEEDS` pairs those with each back end itself."""
    if "xp" in metafunc.fixturenames and not hasattr(metafunc.module, "DEFAULT_SEEDS"):
        libraries = metafunc.config.libraries
        metafunc.parametrize("xp", libraries.values(), ids=libraries)


def pytest_ignore_collect(collection_path, config):
    """A quick run does not wait for the imports of modules that have nothing for it."""
    if config.getoption("quick") and collection_path.match("test_*.py"):
        return "mark.essential" not in collection_path.read_text(encoding="utf-8") or None
    return None


def pytest_collection_modifyitems(config, items):
    """A test without `xp` belongs to NumPy's run, unless it is marked for another."""

    def applies(item):
        if config.getoption("quick") and not item.get_closest_marker("essential"):
            return False
        library = getattr(item, "callspec", None) and item.callspec.params.get("xp")
        only = item.get_closest_marker("only")
        wanted = only.args if only else LIBRARIES if library else ["numpy"]
        wanted = [*wanted, *["cupy"] * ("strict" in wanted)]  # Both take the generic path.
        running = [library] if library else config.libraries.values()
        needs_float64 = item.get_closest_marker("float64")
        return any(r.name in wanted and (r.has_float64 or not needs_float64) for r in running)

    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)
