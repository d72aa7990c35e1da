"""The kernel stage: from a plan to the LLVM functions of its fusions.

`write_code` is a pure function of its spec and the machine. Its text has no name, no address and
no tie to any other function, so it can be compiled anywhere, and kept.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from xla_py.backends.cpu.machine import Cpu
from xla_py.backends.cpu.products.subnormals import schedule_bf16_pairs, uses_bf16_pairs
from xla_py.backends.cpu.registers import is_tiny
from xla_py.backends.cpu.schedule import schedule
from xla_py.backends.cpu.streaming import streamed_results
from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.decisions import Decision, Option
from xla_py.hlo.iteration import loops_of
from xla_py.kernel.llvm import Globals, write_kernel
from xla_py.kernel.lowering import lower_fusion
from xla_py.kernel.program import Kernel
from xla_py.passes.fusion.wrapping import results_of
from xla_py.passes.planning.plan import Launch, Plan, launches_in


class Spec(NamedTuple):
    """A function that does `block_rows` of a fusion's `rows` at each call."""

    fused: Computation
    rows: int
    block_rows: int
    streamed: tuple[int, ...] = ()
    """The outputs that it writes past the caches, and needs aligned."""


class Code(NamedTuple):
    kernel: Kernel
    text: str
    """From the parameter list on."""
    globals: Sequence[str]
    """The declarations and tables that the text needs."""


def write_code(spec: Spec, machine: Cpu) -> Code:
    loops = loops_of(spec.fused)
    points = math.prod(loops.parallel_dims) // spec.rows * spec.block_rows
    buffers, nests = lower_fusion(spec.fused, points, spec.streamed)
    blocks = -(-spec.rows // spec.block_rows)
    if uses_bf16_pairs(loops.leader):
        kernel = schedule_bf16_pairs(buffers, blocks, nests, machine)
    else:
        kernel = Kernel(buffers, blocks, [part for x in nests for part in schedule(x, machine)])
    globals = Globals(machine)
    return Code(kernel, write_kernel(kernel, globals), globals.lines())


class KernelFunction(NamedTuple):
    name: str
    code: Code
    is_inlined: bool


class Callee(NamedTuple):
    """What a launch calls for one of its fusions."""

    plain: KernelFunction
    streaming: KernelFunction | None
    """It takes the place of `plain` when the outputs that `streamed` numbers are aligned."""
    streamed: tuple[int, ...]

    @property
    def decisions(self) -> Iterator[Decision]:
        for section in self.plain.code.kernel.sections:
            yield from section.decisions
        if self.streaming:
            reason = "the kernel touches more than the caches hold"
            yield Decision("results", Option("written past the caches"), reason=reason)
        if self.plain.is_inlined:
            yield Decision("code", Option("inlined"), reason="it is tiny, and in a loop")


class Kernels(NamedTuple):
    functions: list[KernelFunction]
    callees: dict[ops.Fusion, Callee]


def generate_kernels(
    plan: Plan, machine: Cpu, on_function: Callable[[KernelFunction], None] | None = None
) -> Kernels:
    """Fusions that come out the same share a function. `on_function` gets each once it is ready."""
    codes: dict[Spec, Code] = {}
    functions: dict[tuple[str, bool], KernelFunction] = {}

    def function(spec: Spec, is_inlined: bool) -> KernelFunction:
        if spec not in codes:
            codes[spec] = write_code(spec, machine)
        key = codes[spec].text, is_inlined
        if key not in functions:
            name = f"{spec.fused.name}.{len(functions)}"
            functions[key] = KernelFunction(name, codes[spec], is_inlined)
            if on_function:
                on_function(functions[key])
        return functions[key]

    callees: dict[ops.Fusion, Callee] = {}
    for launch, is_repeated in launches_in(plan.steps):
        is_inlined = is_repeated and is_tiny(launch, machine)
        for fusion, spec in _specs(launch, machine):
            if fusion not in callees:  # A loop may hold two copies of its body.
                streaming = function(spec, is_inlined) if spec.streamed else None
                plain = function(spec._replace(streamed=()), is_inlined)
                callees[fusion] = Callee(plain, streaming, spec.streamed)
    return Kernels(list(functions.values()), callees)


def _specs(launch: Launch, machine: Cpu) -> Iterator[tuple[ops.Fusion, Spec]]:
    kernel, streamed = launch.kernel, streamed_results(launch, machine)
    for fusion in kernel.fusions:
        numbers = tuple(result[1] for result in results_of(fusion) if result in streamed)
        yield fusion, Spec(fusion.calls, kernel.rows, kernel.block_rows, numbers)
