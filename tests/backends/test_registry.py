import ast
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import xla_py
from xla_py import ArgumentError, UnsupportedError, backends, debugging, passes
from xla_py.backends.devices import HOST
from xla_py.backends.interpreter import evaluate
from xla_py.cli import main
from xla_py.machine import Machine

TEXT = "x = f32[2] parameter(0)  y = f32[2] negate(x)"
X = np.float32([1, 2])


class Plain(backends.Backend):
    name = "plain"

    def compile(self, module, options):
        self.options = options
        entry = self.lower(module, options).entry
        return backends.PythonExecutable(module, lambda *xs: evaluate(entry, xs))


def variant(**members):
    return type("Variant", (Plain,), members)()


@pytest.mark.parametrize("name", backends.names())
def test_each_of_ours_is_under_its_own_name(name):
    assert backends.lookup(name).name == name


def test_an_unknown_name_lists_the_known_ones():
    backends.register(Plain())
    for use in (xla_py.Client, lambda name: xla_py.compile(TEXT, name)):
        with pytest.raises(UnsupportedError, match=r"(?s)no backend 'tpu'.*cuda-sim, plain"):
            use("tpu")


@pytest.mark.parametrize(
    ("backend", "message"),
    [
        (Plain(), "already a backend named 'plain'"),
        (variant(name="cpu"), "already a backend named 'cpu'"),
        (variant(name="cuda-sim"), "already a backend named 'cuda-sim'"),
        (variant(name="a,b"), "needs a name of letters"),
        (variant(name=None), "needs a name of letters"),
        (variant(name="new", platform="cpu"), "an instance of a Platform"),
        (variant(name="new", platform=type(HOST)()), "already a platform named 'cpu'"),
        (Plain, "takes an instance"),
    ],
)
def test_a_refused_backend_changes_nothing(backend, message):
    backends.register(first := Plain())
    names = backends.names()
    with pytest.raises(ArgumentError, match=message):
        backends.register(backend)
    assert backends.names() == names and backends.lookup("plain") is first


def test_a_class_may_be_defined_again():
    backends.register(variant())
    backends.register(second := variant())
    assert backends.lookup("plain") is second


def test_a_backends_own_mistakes_are_named():
    backends.register(variant(compile=lambda self, module, options: np.negative))
    with pytest.raises(ArgumentError, match="plain backend compiled to a ufunc"):
        xla_py.compile(TEXT, "plain")
    backends.register(variant(compile=lambda self, m, _: backends.PythonExecutable(m, np.sum)))
    with pytest.raises(xla_py.ExecutionError, match=r"plain backend gave f32\[\], but .* f32\[2\]"):
        xla_py.compile(TEXT, "plain")(X)


@dataclass(frozen=True, kw_only=True)
class Abacus(Machine):
    cores: int = 3


def test_options_are_the_users_or_else_the_backends():
    backends.register(backend := variant(pipeline=("cse",), machine=Abacus))
    xla_py.compile(TEXT, "plain")
    assert backend.options == backends.Options(("cse",), Abacus(), (), TEXT)
    xla_py.compile(xla_py.parse_hlo(TEXT), "plain", [0, 0], ["dce"], Abacus(cores=5))
    assert backend.options == backends.Options(["dce"], Abacus(cores=5), (0,))
    with pytest.raises(ArgumentError, match="plain backend needs a machine of the class Abacus"):
        xla_py.compile(TEXT, "plain", machine=Machine())


@passes.register("test-needs-an-abacus")
@passes.for_machine(Machine)
def needs_an_abacus(module, machine):
    assert isinstance(machine, Abacus)
    return False


@pytest.mark.parametrize("words", ["run", "opt", "opt -p test-needs-an-abacus", "graph"])
def test_commands_run_passes_for_the_backends_machine(words):
    backends.register(variant(pipeline=(needs_an_abacus,), machine=Abacus))
    result = CliRunner().invoke(main, f"{words} - --backend plain", input=TEXT)
    assert result.exit_code == 0, result.output


def test_check_includes_it_and_bisects_for_its_machine():
    def drop_the_root(module):
        root = module.entry.root
        if root.operands:
            module.entry.replace(root, root.operands[0])
        return True

    backends.register(variant(pipeline=(needs_an_abacus, drop_the_root), machine=Abacus))
    assert {"cpu", "plain"} == set(debugging.checking._available()) - {"cuda", "xla"}
    (verdict,) = debugging.check(TEXT, [X], ["plain"], shrink_seconds=0).verdicts
    assert verdict.stage.name == "drop_the_root"


def test_the_interpreters_passes_get_the_users_machine():
    exe = xla_py.compile(TEXT, "interpreter", pipeline=[needs_an_abacus], machine=Abacus())
    assert exe(X).tolist() == [-1, -2]


def test_a_platform_of_ones_own():
    class ShelfBuffer(backends.DeviceBuffer):
        pass

    class Shelf(backends.Platform):
        name = "shelf"

        def device_count(self, wanted=None):
            return wanted or 3

        def put(self, value, device, layout=None):
            return ShelfBuffer(HOST.put(value, device, layout).to_literal(), device)

    backends.register(variant(platform=Shelf()))
    client = xla_py.Client("plain")
    assert list(map(str, client.devices)) == ["shelf:0", "shelf:1", "shelf:2"]
    y = client.execute(TEXT, [xla_py.device_put(X, "shelf:2")])
    assert (type(y), y.device, y.value.tolist()) == (ShelfBuffer, client.devices[2], [-1, -2])


@pytest.mark.parametrize(
    ("backend", "unwanted"),
    [
        ("cpu", ["cuda", "backends.interpreter", "cpu.export", "profiling", "replicas"]),
        ("interpreter", ["cuda", "backends.cpu", "llvmlite"]),
    ],
)
def test_a_backend_loads_only_what_it_needs(backend, unwanted, tmp_path, monkeypatch):
    monkeypatch.setenv("XLA_PY_CACHE", "1")  # Its fingerprint imports the whole compiler.
    monkeypatch.setenv("XLA_PY_CACHE_DIR", str(tmp_path))
    program = f"""if True:
        import sys, numpy as np, xla_py
        xla_py.Client({backend!r}).execute({TEXT!r}, [xla_py.device_put(np.float32([1, 2]))])
        print(*sys.modules)
    """
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert f"xla_py.backends.{backend}.backend" in loaded
    assert [name for name in loaded if any(word in name for word in unwanted)] == []


SOURCES = Path(xla_py.__file__).parent
NOT_OURS = (
    "jax/",
    "debugging/oracle.py",
    "interchange/exporting.py",
    "runtime/custom_calls.py",
    "hlo/ops/targets.py",
)
"""These speak of JAX's and XLA's platforms."""


def branches_on_names(source):
    """The lines that compare with a backend's name, list one, or make a module's name of one."""
    kinds = ast.Compare | ast.MatchValue | ast.Dict | ast.Set | ast.List | ast.Tuple | ast.JoinedStr
    words = {*backends.names(), "xla_py.backends."}
    return [
        node.lineno
        for node in ast.walk(ast.parse(source))
        if isinstance(node, kinds)
        and any(
            isinstance(x, ast.Constant) and x.value in words for x in ast.iter_child_nodes(node)
        )
    ]


def test_only_the_registry_lists_or_compares_names():
    sample = 'a == "cpu"\na in ("cuda", 1)\nf"xla_py.backends.{a}"\nlookup("cpu")'
    assert sorted(branches_on_names(sample)) == [1, 2, 3]
    files = {str(path.relative_to(SOURCES)): path for path in SOURCES.rglob("*.py")}
    ours = {name: path for name, path in files.items() if not name.startswith(NOT_OURS)}
    found = [name for name, path in ours.items() if branches_on_names(path.read_text())]
    assert found == ["backends/registry.py"]
