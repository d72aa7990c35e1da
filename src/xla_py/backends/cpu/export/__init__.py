"""Exports a module as a C library that runs without Python."""

from xla_py.backends.cpu.export.library import Exported, export_module, linking_advice

__all__ = ["Exported", "export_module", "linking_advice"]
