"""Builds the extensions. They target the baseline instruction set, and dispatch at run time."""

import os
import runpy
import shutil
import sys
from pathlib import Path

import numpy
from Cython.Build import cythonize
from pybind11.setup_helpers import ParallelCompile, Pybind11Extension
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

RUNTIME = Path("src/xla_py/runtime")
CSRC = Path("csrc")
PARTS = sorted(Path("setup_parts").glob("*.py"))
CORE = ["allocator", "guest", "interrupts", "machine", "run", "thread_pool"]
CORE += ["transpose", "transpose_tile"]
CUSTOM_CALL_HOST = ["call_site", "ffi", "ffi_api", "status_symbols"]

# Exported libraries hold these same objects, so their recipe has the flags.
RECIPE = "src/xla_py/backends/cpu/export/recipe.py"
FLAGS = runpy.run_path(RECIPE)["FLAGS"]


def names(*paths):
    return sorted(map(str, paths))


def options():
    return {
        "include_dirs": [str(CSRC), str(CSRC / "include"), numpy.get_include()],
        "depends": names(*CSRC.rglob("*.h")),
        "define_macros": [
            (name, "NPY_2_0_API_VERSION")
            for name in ("NPY_NO_DEPRECATED_API", "NPY_TARGET_VERSION")
        ],
        "extra_compile_args": [*FLAGS, "-MMD"],
        "extra_link_args": ["-pthread"],
        "language": "c++",
    }


def cython_extension(source):
    core = [CSRC / f"{name}.cc" for name in CORE] if source.stem == "_native" else []
    return Extension(f"xla_py.runtime.{source.stem}", names(source, *core), **options())


def is_stale(object_file, source):
    """Judges by the inputs that `-MMD` listed when the object was compiled."""
    rule = Path(object_file).with_suffix(".d")
    if not rule.exists():
        return True
    inputs = [__file__, RECIPE, *PARTS, *rule.read_text().replace("\\\n", " ").split()[1:]]
    built = os.path.getmtime(object_file)
    return any(not os.path.exists(path) or os.path.getmtime(path) > built for path in inputs)


def optional_parts():
    """Each file of setup_parts/ builds one component that running on a CPU does not need."""
    for part in PARTS:
        yield from runpy.run_path(str(part))["extensions"](options)


class BuildExtensions(build_ext):
    """An extension that is not a Python module has its own `suffix` and `build`."""

    def run(self):
        if self.editable_mode:  # Keep the objects that pip would throw away, for `make build`.
            self.build_temp = f"build/temp.{self.plat_name}-{sys.implementation.cache_tag}"
        super().run()

    def get_ext_filename(self, fullname):
        suffix = getattr(self.ext_map.get(fullname), "suffix", None)
        if suffix is None:
            return super().get_ext_filename(fullname)
        return os.path.join(*fullname.split(".")) + suffix

    def build_extension(self, ext):
        if hasattr(ext, "build"):
            ext.build(self.compiler, self.build_temp, self.get_ext_fullpath(ext.name))
        else:
            super().build_extension(ext)


class BuildWithHeaders(build_py):
    """Ships the public headers for `get_include()`, and the sources for exports to other CPUs."""

    def run(self):
        super().run()
        headers = Path(self.build_lib, "xla_py", "include")
        shutil.copytree(CSRC / "include", headers, dirs_exist_ok=True)
        shutil.copytree(CSRC, headers.with_name("csrc"), dirs_exist_ok=True)


host_sources = names(
    RUNTIME / "_host.cc",
    *(CSRC / f"{name}.cc" for name in CUSTOM_CALL_HOST),
    *CSRC.glob("library/*.cc"),
)
ParallelCompile(default=os.cpu_count() or 1, max=8, needs_recompile=is_stale).install()
setup(
    ext_modules=[
        *cythonize(
            [cython_extension(source) for source in sorted(RUNTIME.glob("*.pyx"))],
            # What Cython writes depends on the NumPy of the environment.
            build_dir=f"build/cython-{sys.implementation.cache_tag}",
            include_path=["src"],
            compiler_directives={"language_level": 3},
        ),
        Pybind11Extension("xla_py.runtime._host", host_sources, libraries=["dl"], **options()),
        *optional_parts(),
    ],
    cmdclass={"build_ext": BuildExtensions, "build_py": BuildWithHeaders},
)
