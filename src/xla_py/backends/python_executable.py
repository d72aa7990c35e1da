"""An executable for a backend that compiles to a Python function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xla_py.backends.devices import copied
from xla_py.backends.executable import Executable
from xla_py.errors import ExecutionError
from xla_py.hlo.literal import Literal
from xla_py.hlo.module import Module
from xla_py.runtime._native import Cancellation
from xla_py.runtime.environment import computing
from xla_py.runtime.specs import check_count


class PythonExecutable(Executable):
    """`function` is given checked arrays, and may return any views, even of its arguments: the
    caller gets copies, in the layouts that the module states."""

    def __init__(self, module: Module, function: Callable[..., Any]) -> None:
        super().__init__(module)
        self._function = function

    def run(
        self, args: Sequence[Any], device_ordinal: int = 0, cancellation: Cancellation | None = None
    ) -> Any:
        check_count(self._parameter_specs, args)
        arguments = [spec.accept(x) for spec, x in zip(self._parameter_specs, args, strict=True)]
        wanted = self.signature.result
        with computing():
            value = self._function(*arguments)
            if (given := Literal.wrap(value).shape) != wanted:
                raise ExecutionError(
                    f"the {self.backend} backend gave {given.without_layouts()}, "
                    f"but the module's result is {wanted.without_layouts()}"
                )
            return copied(value, wanted).value
