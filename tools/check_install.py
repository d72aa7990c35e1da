"""Installs the last commit as users do, each way in a new environment, and runs its main jobs.

    python tools/check_install.py wheel:python3.12 sdist:python3.13 git:python3.11 oldest:python3.11

`oldest` builds with every requirement at its declared lower bound, and also runs the tests, with no
extra installed. ccache, on PATH, saves most of the time of each build after the first.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

PLUGIN_PROGRAM = """
import jax, numpy as np
from xla_py.jax.plugin import compilation_count

x = np.float32([[4, 2], [2, 3]])
factor = jax.jit(jax.numpy.linalg.cholesky)(x)
np.testing.assert_allclose(factor @ factor.T, x, rtol=1e-6)
assert compilation_count() > 0
"""


def run(*command, status=0, **options):
    """Gives what the command printed, or shows that and exits if its status is another."""
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    require(done.returncode == status, f"{' '.join(map(str, command))}\n{done.stdout}")
    return done.stdout


def require(condition, failure):
    if not condition:
        sys.exit(f"FAILED: {failure}")


class Installation:
    def __init__(self, folder, python):
        self.folder, self.clone, self.bin = folder, folder / "clone", folder / "venv/bin"
        self.python = self.bin / "python"
        run("git", "clone", ROOT, self.clone)
        run(python, "-m", "venv", self.bin.parent)
        self.project = tomllib.loads((self.clone / "pyproject.toml").read_text())
        self.extras = self.project["project"]["optional-dependencies"]

    def install(self, *arguments):
        run(self.python, "-m", "pip", "install", "--no-compile", *arguments, cwd=self.folder)

    def from_wheel(self):
        run("make", "wheel", f"PYTHON={self.python}", cwd=self.clone)
        (wheel,) = self.clone.glob("dist/*.whl")
        check_contents(wheel, self.clone)
        print(f"  {wheel.name}, {wheel.stat().st_size / 1e6:.1f} MB")
        self.install("--only-binary=:all:", f"{wheel}[jax]")

    def from_sdist(self):
        run("make", "sdist", f"PYTHON={self.python}", cwd=self.clone)
        (sdist,) = self.clone.glob("dist/*.tar.gz")
        self.install(f"{sdist}[jax]")

    def from_git(self):
        self.install(f"git+{self.clone.as_uri()}", *self.extras["jax"])

    def from_oldest(self):
        needs = self.project["build-system"]["requires"] + self.project["project"]["dependencies"]
        self.install(*at_lower_bounds(needs), *self.extras["dev"])
        self.install("--no-build-isolation", self.clone)
        print(" ", run(self.bin / "pytest", "-q", "-n", "auto", cwd=self.clone).splitlines()[-1])
        self.install(*at_lower_bounds(self.extras["jax"]))

    def run_main_jobs(self):
        examples = shutil.move(self.clone / "examples", self.folder)
        shutil.rmtree(self.clone)  # Nothing may be found there.
        cache = {"XLA_PY_CACHE_DIR": str(self.folder / "cache")}

        def without_compiler(*command, status=0, **variables):
            environment = {"PATH": str(self.bin), **cache, **variables}
            return run(*command, status=status, cwd=examples, env=environment)

        without_compiler("xla-py", "run", "training_step.hlo", "-o", "result.npz")
        without_compiler("xla-py", "run", "training_step.hlo", "--backend", "cuda-sim")
        without_compiler("xla-py", "graph", "training_step.hlo", "-o", "graph.html")
        without_compiler("python", "demo.py")
        without_compiler("python", "-c", PLUGIN_PROGRAM, JAX_PLATFORMS="xla_py,cpu")
        refusal = without_compiler("xla-py", "export", "training_step.hlo", "-o", "step", status=1)
        require("C compiler" in refusal, f"export did not say what it lacks:\n{refusal}")

        with_compiler = {"cwd": examples, "env": os.environ | cache}
        printed = run(self.python, "custom_call.py", **with_compiler)
        require("not positive" in printed, f"the C target did not run:\n{printed}")
        printed = run("make", "-C", "c_inference", f"PYTHON={self.python}", **with_compiler)
        require("60 of 60 points" in printed, f"the exported network is wrong:\n{printed}")


WAYS = {
    "wheel": Installation.from_wheel,
    "sdist": Installation.from_sdist,
    "git": Installation.from_git,
    "oldest": Installation.from_oldest,
}


def at_lower_bounds(requirements):
    return [requirement.replace(">=", "==") for requirement in requirements]


def check_contents(wheel, clone):
    require("manylinux" in wheel.name, f"{wheel.name} is not a manylinux wheel")
    include, source = clone / "csrc/include", clone / "src"
    tracked = run("git", "ls-files", cwd=source).split()
    expected = {name for name in tracked if not name.endswith((".cc", ".pyx", ".pxd", ".pxi"))}
    expected |= {f"xla_py/include/{path.relative_to(include)}" for path in include.rglob("*.h")}
    expected |= {f"xla_py/backends/cpu/export/runtime_{kind}.o" for kind in ("core", "full")}
    if shutil.which("nvcc"):
        expected.add("xla_py/runtime/libxla_py_kernels.so")
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
        modules = [n for n in names if n.endswith(".so") and b"PyInit_" in archive.read(n)]
    expected |= {f"{name.partition('.')[0]}.pyi" for name in modules}
    require(expected <= names, f"{wheel.name} lacks {sorted(expected - names)}")


def parse_case(text):
    way, _, python = text.partition(":")
    if way not in WAYS or not shutil.which(python):
        raise argparse.ArgumentTypeError(f"{text} is not one of {', '.join(WAYS)} and a Python")
    return way, python


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="+", type=parse_case, metavar="WAY:PYTHON")
    for way, python in parser.parse_args().cases:
        print(f"{way}, on {run(python, '--version').strip()}", flush=True)
        with tempfile.TemporaryDirectory(prefix="xla-py-install-") as folder:
            installation = Installation(Path(folder), python)
            WAYS[way](installation)
            installation.run_main_jobs()
        print("  passed", flush=True)


if __name__ == "__main__":
    main()
