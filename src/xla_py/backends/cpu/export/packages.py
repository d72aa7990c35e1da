"""The files through which build systems find an exported model. Both work wherever it is moved."""

from __future__ import annotations

from collections.abc import Sequence

_PKG_CONFIG = """\
Name: {name}
Description: A model compiled by xla_py
Version: 1
Cflags: -I${{pcfiledir}}
Libs: -L${{pcfiledir}} -l{name} {libraries}
"""

_CMAKE = """\
# Defines {name}::{name}, the shared library, and {name}::static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
{find_lapack}
if(NOT TARGET {name}::{name})
  add_library({name}::{name} SHARED IMPORTED)
  add_library({name}::static STATIC IMPORTED)
  set_target_properties({name}::{name} PROPERTIES
    IMPORTED_LOCATION "${{CMAKE_CURRENT_LIST_DIR}}/lib{name}.so"
    IMPORTED_SONAME lib{name}.so)
  set_target_properties({name}::static PROPERTIES
    IMPORTED_LOCATION "${{CMAKE_CURRENT_LIST_DIR}}/lib{name}.a")
  set_target_properties({name}::{name} {name}::static PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${{CMAKE_CURRENT_LIST_DIR}}"
    INTERFACE_LINK_LIBRARIES "{lapack}m;Threads::Threads")
endif()
"""


def pkg_config(name: str, libraries: Sequence[str]) -> str:
    return _PKG_CONFIG.format(name=name, libraries=" ".join(libraries))


def cmake_config(name: str, needs_lapack: bool) -> str:
    return _CMAKE.format(
        name=name,
        find_lapack="find_dependency(LAPACK)\n" if needs_lapack else "",
        lapack="LAPACK::LAPACK;" if needs_lapack else "",
    )
