"""The kernel stage: from a fusion to its LLVM function.

`write_code` is a pure function of its spec and the machine. Its text has no name, no address and
no tie to any function but routines, whose names say all. So it can be compiled anywhere, and kept.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from xla_py.backends.cpu.machine import Cpu
from xla_py.backends.cpu.products.subnormals import schedule_bf16_pairs, uses_bf16_pairs
from xla_py.backends.cpu.schedule import schedule
from xla_py.hlo.computation import Computation
from xla_py.hlo.iteration import loops_of
from xla_py.kernel import scalar
from xla_py.kernel.llvm import Globals, write_kernel
from xla_py.kernel.lowering import lower_fusion
from xla_py.kernel.program import Call, Kernel, Routine, leaves


class Spec(NamedTuple):
    """A function that does `block_rows` of a fusion's `rows` at each call."""

    fused: Computation
    rows: int
    block_rows: int
    streamed: tuple[int, ...] = ()
    """The outputs that it writes past the caches, and needs aligned."""
    spare_bytes: tuple[tuple[int, int], ...] = ()
    """The buffers that are padded, by number, and by how much."""


class Code(NamedTuple):
    kernel: Kernel
    text: str
    """From the parameter list on."""
    globals: Sequence[str]
    """The declarations and tables that the text needs."""
    routines: Sequence[Routine]
    """Those that it calls."""

    @staticmethod
    def of(kernel: Kernel, machine: Cpu) -> Code:
        globals = Globals(machine)
        text = write_kernel(kernel, globals)
        return Code(kernel, text, globals.lines(), list(globals.routines.values()))

    @property
    def only_calls(self) -> bool:
        """Whether routines do all its work."""
        statements = (s for section in self.kernel.sections for s, _ in leaves(section.body))
        return bool(self.routines) and all(isinstance(s, Call) for s in statements)


def write_code(spec: Spec, machine: Cpu) -> Code:
    loops = loops_of(spec.fused)
    points = math.prod(loops.parallel_dims) // spec.rows * spec.block_rows
    spare = dict(spec.spare_bytes)
    apply = partial(scalar.apply, has_plain_nans=True, has_scaling=machine.has_scaling)
    buffers, nests = lower_fusion(spec.fused, points, spec.streamed, apply, spare, True)
    blocks = -(-spec.rows // spec.block_rows)
    if uses_bf16_pairs(loops.leader):
        kernel = schedule_bf16_pairs(buffers, blocks, nests, machine)
    else:
        kernel = Kernel(buffers, blocks, [part for x in nests for part in schedule(x, machine)])
    return Code.of(kernel, machine)
