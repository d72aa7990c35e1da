"""The reference evaluator as a `Backend`."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from xla_py.backends import interpreter
from xla_py.backends.executable import Executable
from xla_py.backends.interface import Backend, Options
from xla_py.backends.interpreter.replicas import run_replicas
from xla_py.hlo import ops
from xla_py.hlo.device_groups import Grid
from xla_py.hlo.module import Module
from xla_py.passes import run_pipeline
from xla_py.runtime._native import Cancellation
from xla_py.runtime.specs import check_count


class InterpretedExecutable(Executable):
    """It plans no scratch, and never overwrites an argument."""

    def __init__(self, module: Module, options: Options) -> None:
        super().__init__(module)
        if options.pipeline:
            run_pipeline(module, options.pipeline, verify_all=True, machine=options.machine)
        self._sites = interpreter.refuse_what_cannot_run(module)
        for node in (node for computation in module.computations for node in computation):
            if isinstance(node, ops.Constant):  # As compiled code, it keeps the values of now.
                node.literal = copy.deepcopy(node.literal)
        self._module = module
        # The interpreter itself checks an argument whose size may vary.
        self._is_static = [
            not any(leaf.dynamic for _, leaf in shape.leaves())
            for shape in self.signature.parameters
        ]

    def run(
        self, args: Sequence[Any], device_ordinal: int = 0, cancellation: Cancellation | None = None
    ) -> Any:
        check_count(self._parameter_specs, args)
        checked = zip(self._parameter_specs, self._is_static, args, strict=True)
        arguments = [spec.accept(arg) if static else arg for spec, static, arg in checked]
        return interpreter.run(self._module, arguments, cancellation, self._sites)

    def run_together(self, grid: Grid, arguments: Sequence[Sequence[Any]]) -> list[Any]:
        return run_replicas(self._module, arguments, self._sites)


class InterpreterBackend(Backend):
    name = "interpreter"
    collective_passes = ()
    takes_dynamic_shapes = True
    is_for_testing = True

    def compile(self, module: Module, options: Options) -> InterpretedExecutable:
        return InterpretedExecutable(module, options)


BACKEND = InterpreterBackend()
