"""The layers of the source, each of which imports only those before it."""

import ast
import graphlib
import importlib.util
import re
import sys
from pathlib import Path

import pytest

import normeq

PACKAGE = Path(normeq.__file__).parent
CORE = [f"_core.{n}" for n in ("arithmetic", "data", "moments", "solve", "inference", "models")]
LAYERS = ["_backend", *CORE, "_input", "_result", "_api", "dask", "sklearn", "frame", "plot"]
LAYERS += ["xarray"]
SOURCES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path.read_text("utf-8")
    for path in PACKAGE.rglob("*.py")
}


def imports(module):
    """The modules that one imports, also within functions and for type checkers."""
    for node in ast.walk(ast.parse(SOURCES[module])):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            relative = "." * node.level + (node.module or "")
            name = importlib.util.resolve_name(relative, module.rpartition(".")[0])
            for alias in node.names:
                known = (
                    f"{name}.{alias.name}",
                    f"{name}.{alias.name}.__init__",
                    f"{name}.__init__",
                )
                yield next((each for each in known if each in SOURCES), name)


def within(*layers):
    found = [name for name in SOURCES if name.startswith(tuple(f"normeq.{n}" for n in layers))]
    assert found
    return found


def test_each_layer_imports_only_those_before_it():
    for i, layer in enumerate(LAYERS):
        used = {name for module in within(layer) for name in imports(module) if name in SOURCES}
        assert used <= set(within(*LAYERS[: i + 1])), layer


def test_every_module_is_in_a_layer():
    assert SOURCES.keys() - set(within(*LAYERS)) == {"normeq.__init__", "normeq._core.__init__"}


def test_there_are_no_import_cycles():
    graphlib.TopologicalSorter({module: set(imports(module)) for module in SOURCES}).prepare()


def test_the_core_names_no_array_library():
    used = {name.partition(".")[0] for module in within(*CORE) for name in imports(module)}
    assert used - sys.stdlib_module_names == {"normeq"}


def test_of_the_core_only_data_knows_of_scheduling():
    knowing = [
        name for name in within(*CORE) if re.search(r"xp\.(execution|tuning)", SOURCES[name])
    ]
    assert knowing
    assert set(knowing) <= set(within("_core.data"))


@pytest.mark.parametrize("cls", [normeq.Fit, normeq.Moments])
def test_only_its_own_module_uses_the_private_members_of_a_result(cls):
    """The others use `fitted_of`, `layout_of`, `with_names`, `quiet_fit` and `sums_of`."""
    private = {n for n in (*vars(cls), *cls.__annotations__) if re.fullmatch(r"_[a-z_]*[a-z]", n)}
    assert private
    for module in set(within(*LAYERS[LAYERS.index("_result") :])) - {cls.__module__}:
        nodes = list(ast.walk(ast.parse(SOURCES[module])))
        attributes = (n for n in nodes if isinstance(n, ast.Attribute))
        used = {n.attr for n in attributes if ast.unparse(n.value) != "self"}
        used |= {n.arg for n in nodes if isinstance(n, ast.keyword)}  # As in `replace`.
        assert not used & private, module
