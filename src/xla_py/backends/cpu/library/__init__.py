"""The ops that run as calls of `csrc/library/` instead of as generated kernels."""

from xla_py.backends.cpu.library.lowering import lower_to_library
from xla_py.backends.cpu.library.unread_vectors import skip_unread_vectors

__all__ = ["lower_to_library", "skip_unread_vectors"]
