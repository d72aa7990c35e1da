"""The runtimes that `xla-py export` links into libraries, from the extensions' own object files."""

import runpy
from pathlib import Path

from setuptools import Extension

RECIPE = runpy.run_path("src/xla_py/backends/cpu/export/recipe.py")


class Runtime(Extension):
    suffix = ".o"

    def build(self, compiler, build_temp, output):
        objects = compiler.compile(
            self.sources,
            output_dir=build_temp,
            include_dirs=self.include_dirs,
            extra_postargs=self.extra_compile_args,
        )
        Path(output).parent.mkdir(parents=True, exist_ok=True)
        compiler.spawn([*compiler.compiler_cxx, *RECIPE["link_arguments"](objects, output)])


def extensions(options):
    # Optional, because some distributions install libstdc++.a only on request.
    return [
        Runtime(
            f"xla_py.backends.cpu.export.runtime_{kind}",
            list(map(str, RECIPE["sources"](Path("csrc"), kind))),
            optional=True,
            **options(),
        )
        for kind in ("core", "full")
    ]
