"""No module imports from a layer above its own, and only the bindings know torch."""

import ast
import re

import pytest
from support import ROOT

# From the top down. The names on one line are side by side, and do not import each other.
LAYERS = [
    "__main__",
    "cli",
    "__init__ info terminal",
    "integrations",
    "folders",
    "dcp",
    "checkpoint",
    "signing",
    "age",
    "hpke key_files products",
    "dsa host kem key_input",
    "batch",
    "rings",
    "ops",
    "eager storage",
    "dcp_names errors memory processes progress signals slicing torch_internals __version__",
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer.split()}
MAY_INCLUDE = {
    "bindings": {"bindings", "cpu", "cuda", "core"},
    "cpu": {"cpu", "core"},
    "cuda": {"cuda", "core"},
    "core": {"core"},
}


def imported(source):
    """The parts of torchkem that the source imports, anywhere in it. The package itself is "__init__"."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "imports are absolute"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for package, part, *_ in (f"{prefix}{alias.name}.__init__".split(".") for alias in node.names):
                if package == "torchkem":
                    yield part if part in DEPTH else "__init__"


def above(part, source):
    return {other for other in imported(source) if other != part and DEPTH[other] <= DEPTH[part]}


def test_python_imports_only_from_below():
    package = ROOT / "torchkem"
    found = {
        path: above(path.relative_to(package).parts[0].removesuffix(".py"), path.read_text())
        for path in package.rglob("*.py")
    }
    assert len(found) > 50
    assert {path: parts for path, parts in found.items() if parts} == {}


@pytest.mark.parametrize(
    "line",
    ["import torchkem", "import torchkem.age.keys", "from torchkem import save", "def f(): from torchkem import age"],
)
def test_a_planted_import_is_found(line):
    assert above("kem", line)


@pytest.mark.parametrize("folder", MAY_INCLUDE)
def test_native_code_includes_only_from_below(folder):
    source = "".join(path.read_text() for path in (ROOT / "csrc" / folder).rglob("*.*"))
    assert set(re.findall(r'#include "(\w+)/', source)) == MAY_INCLUDE[folder]
    assert bool(re.search(r"#include <(torch|ATen|c10)/", source)) == (folder == "bindings")


def test_a_family_of_ops_has_one_name_everywhere():
    families = {path.stem for path in (ROOT / "csrc/bindings").glob("*.cpp")}
    for folder in ("core", "cpu", "cuda"):
        assert {path.name for path in (ROOT / "csrc" / folder).iterdir()} == families | {"common"}
    for family in families:
        bound = re.findall(r"TORCHKEM_OP\((\w+)\)", (ROOT / f"csrc/bindings/{family}.cpp").read_text())
        assert set(bound) <= set(re.findall(r"def (\w+)", (ROOT / f"torchkem/ops/{family}.py").read_text()))
        assert (ROOT / f"csrc/core/{family}/jobs.h").exists()
