"""What a backend is, to all that compiles, runs, shows or checks a module."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Protocol

from xla_py.backends.devices import HOST, Platform
from xla_py.backends.executable import Executable
from xla_py.errors import ArgumentError, UnsupportedError
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.machine import Machine
from xla_py.passes import Pass, run_pipeline


@dataclass(frozen=True)
class Options:
    """How to compile one module: checked, and with the backend's own where the user gave none."""

    pipeline: Sequence[Pass | str]
    machine: Machine
    donate: tuple[int, ...] = ()
    """The parameters that a call may overwrite. It need not."""
    text: str | None = None
    """What the module came from, if that is known. A cache may use it in place of the module."""


class Timed(Protocol):
    module: Module
    """As compiled."""
    seconds: float

    def attributed_to(self, module: Module) -> dict[Instruction, float]:
        """Seconds by instruction, for the compiled module or for any earlier stage of it."""


class Backend(ABC):
    """A subclass needs only `name` and `compile`. Each module that it is given is its to change."""

    name: str

    pipeline: Sequence[Pass | str] = ()

    stages: Mapping[str, Callable[[Any], str]] = MappingProxyType({"hlo": str})
    """What `xla-py opt --emit` can print: functions of what `lower` gives."""

    platform: Platform = HOST
    """Whose devices it runs on."""

    collective_passes: Sequence[Pass] | None = None
    """What precedes the pipeline on several devices. None if it lacks `Executable.run_together`."""

    takes_dynamic_shapes: bool = False
    """If not, parameters and results of dynamic size are padded for it, and trimmed again."""

    is_for_testing: bool = False
    """Then `xla-py check` runs it only on request."""

    @abstractmethod
    def compile(self, module: Module, options: Options) -> Executable:
        """`module` is verified, and no pass of the pipeline has run on it."""

    def lower(self, module: Module, options: Options) -> Any:
        """As much of compiling as needs no device. If it is `Planned`, memory can be reported."""
        module.entry_computation_layout = module.signature  # Whatever passes make of the root.
        run_pipeline(module, options.pipeline, machine=options.machine)
        return module

    def machine(self) -> Machine:
        """The hardware that its passes decide for, unless the user describes other."""
        return Machine()

    def check_machine(self, machine: Machine) -> None:
        """Raises unless it can compile for a user's `machine`, and run the result."""
        if not isinstance(machine, kind := type(self.machine())):
            raise ArgumentError(
                f"the {self.name} backend needs a machine of the class {kind.__name__}"
            )

    def measure(self, module: Module, arguments: Sequence[Any], pipeline: Sequence[Pass]) -> Timed:
        """Runs the module with a timer on each kernel, and leaves it unchanged."""
        raise UnsupportedError(f"the backend {self.name!r} cannot time its kernels")
