"""What the compiler knows of the hardware: one value, and the one cost model that reads it."""

from xla_py.machine.description import Machine

__all__ = ["Machine"]
