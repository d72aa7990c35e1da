"""The manual is true: its examples run, and what it names exists."""

import functools
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

from xla_py.backends import registry
from xla_py.cli import main

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
SOURCE_FOLDERS = ("bench", "csrc", "docs", "examples", "kernels", "src", "tests", "tools")

MODEL = """
HloModule model
ENTRY main {
  x = f32[2,3] parameter(0)
  w = f32[3] parameter(1)
  y = f32[2] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  ROOT z = f32[2] tanh(y)
}
"""


def name_of(page):
    return str(page.relative_to(ROOT))


@functools.cache
def blocks(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def spans(page):
    return [span for block in blocks(page) for span in block.children or ()]


def fences(page, *languages):
    return [block for block in blocks(page) if block.type == "fence" and block.info in languages]


def commands(page):
    """The page's `xla-py` lines, without their [optional] parts."""
    lines = (line for fence in fences(page, "sh", "") for line in fence.content.splitlines())
    required = (re.sub(r" \[.*?\]", "", line) for line in lines if line.startswith("xla-py "))
    return [shlex.split(line, comments=True)[1:] for line in required]


def anchors(page):
    tokens = blocks(page)
    titles = (tokens[i + 1].content for i, t in enumerate(tokens) if t.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    """The files that examples may assume."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_BACKENDS", dict(registry._BACKENDS))  # An example adds one.
    Path("model.hlo").write_text(MODEL)
    np.save("x.npy", np.ones((2, 3), np.float32))
    np.save("w.npy", np.ones(3, np.float32))


def write_jax_artifact(path):
    jax = pytest.importorskip("jax")
    (n,) = jax.export.symbolic_shape("n")
    shapes = jax.ShapeDtypeStruct((n, 4), "float32"), jax.ShapeDtypeStruct((n,), "int32")
    path.write_bytes(jax.export.export(jax.jit(lambda x, i: x[i]))(*shapes).serialize())


# tests/gpu runs the example of cuda.md.
@pytest.mark.parametrize(
    "page", [p for p in PAGES if fences(p, "python") and p.name != "cuda.md"], ids=name_of
)
def test_python_examples_run(page, readers_folder, capsys):
    namespace, outputs = {}, {fence.map[0]: fence.content for fence in fences(page, "text")}
    for fence in fences(page, "python"):
        if "import jax" in fence.content:
            pytest.importorskip("jax")
        first, end = fence.map
        exec(compile("\n" * (first + 1) + fence.content, page, "exec"), namespace)
        printed = capsys.readouterr().out
        if end in outputs:
            assert printed == outputs[end]


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=name_of)
def test_commands_run(page, readers_folder):
    for arguments in commands(page):
        if "model.jax" in arguments:
            write_jax_artifact(Path("model.jax"))
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == 0, f"xla-py {shlex.join(arguments)}\n{result.output}"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_resolve(page):
    def resolves(link):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = (span.attrs.get("href") or span.attrs.get("src") for span in spans(page))
    assert [link for link in links if link and "://" not in link and not resolves(link)] == []


@functools.cache
def source_paths():
    return [str(path) for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*")]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_named_sources_and_targets_exist(page):
    code = [span.content for span in spans(page) if span.type == "code_inline"]
    code += [line for fence in fences(page, "sh") for line in fence.content.splitlines()]
    text = "\n".join(code)
    named = re.findall(r"(?<![\w./-])\w[\w/]*/\w+\.(?:py|pyx|cc|cu|c|h|sh)\b", text)
    ours = [name for name in named if not name.startswith("xla/")]
    assert [name for name in ours if not any(p.endswith(f"/{name}") for p in source_paths())] == []
    targets = " ".join(re.findall(r"^make((?: [a-z-]+)+)", text, re.MULTILINE)).split()
    defined = re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(targets) - set(defined) == set()
