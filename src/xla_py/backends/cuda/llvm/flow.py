"""A kernel's function in LLVM: its phases, and the loops and branches round them."""

from __future__ import annotations

from collections.abc import Sequence

from xla_py.backends.cuda.artifact import ALIGNMENT
from xla_py.backends.cuda.llvm.addressing import base_of
from xla_py.backends.cuda.llvm.expressions import GpuExpressions, GpuFunction
from xla_py.backends.cuda.llvm.statements import GpuWriter, barrier, only_if
from xla_py.backends.cuda.program import Barrier, Choice, Flow, Kernel, Repeat, Section, Storage
from xla_py.kernel.expr import Type
from xla_py.kernel.llvm.function import Function, Globals, Register, literal

NAME = "{kernel}"
"""Stands for a kernel's name in its text, so that equal kernels have equal texts."""

_ZERO_BYTE = literal(Type.I8, 0)


def write_kernel(kernel: Kernel, globals: Globals) -> str:
    """The kernel's shared arrays and its function."""
    f = GpuFunction(globals)
    _FlowWriter(kernel, f).write(kernel.flow)
    arrays = [
        f"@{NAME}_shared{number} = internal addrspace(3) global"
        f" [{buffer.size} x {buffer.type.llvm}] undef, align {ALIGNMENT}"
        for number, buffer in enumerate(kernel.shared)
    ]
    parameters = ", ".join(f"ptr addrspace(1) %p{number}" for number in range(kernel.parameters))
    # No launch bounds: given them, ptxas spills registers to fit more blocks at once.
    header = f"define ptx_kernel void @{NAME}({parameters}) {{"
    return "\n".join((*arrays, header, "entry:", *f.scopes[0].lines, "ret void", "}"))


class _FlowWriter:
    def __init__(self, kernel: Kernel, f: Function) -> None:
        self._kernel, self._f = kernel, f
        self._block, thread = (
            f.here(f.call(f"nvvm.read.ptx.sreg.{name}.x", "i32", []), Type.I32, 1)
            for name in ("ctaid", "tid")
        )
        f.remember(kernel.thread, thread)

    def write(self, flow: Sequence[Flow]) -> None:
        for item in flow:
            match item:
                case Barrier():
                    barrier(self._f)
                case Repeat():
                    self._repeat(item)
                case Choice():
                    self._choose(item)
                case int():
                    for section in self._kernel.phases[item]:
                        self._section(section)

    def _section(self, section: Section) -> None:
        f = self._f
        own = f.binary("sub", self._block, literal(Type.I32, section.first_block))
        is_ours = literal(Type.BOOL, 1)
        if section.block.extent < self._kernel.grid:
            is_ours = f.binary("icmp ult", own, literal(Type.I32, section.block.extent), Type.BOOL)
        with only_if(f, is_ours):
            f.remember(section.block, own)
            GpuWriter(GpuExpressions(f, section)).write(section.body)

    def _read(self, storage: Storage, type: Type) -> Register:
        """All threads have the value before any goes on to overwrite it."""
        barrier(self._f)
        space, base = base_of(storage)
        at = self._f.here(f"getelementptr {type.llvm}, {space} {base}, i32 0", type, 1)
        text = f"load {type.llvm}, {space} {at.text}, align {type.bits // 8}"
        value = self._f.here(text, type, 1)
        barrier(self._f)
        return value

    def _repeat(self, loop: Repeat) -> None:
        f = self._f
        f.open(is_conditional=True)
        trip = Register(f.fresh("%i"), Type.I32, 1, f.level)
        self.write(loop.condition)
        holds = f.binary("icmp ne", self._read(loop.predicate, Type.I8), _ZERO_BYTE, Type.BOOL)
        has_time = f.binary("icmp ult", trip, literal(Type.I32, loop.most_trips), Type.BOOL)
        goes_on = f.binary("and", holds, has_time)
        with only_if(f, goes_on):
            self.write([*loop.body, Barrier()])
        later = f.binary("add", trip, literal(Type.I32, 1))
        body = f.close()
        parent, after = f.scopes[-1], f.fresh("b")
        parent.lines += (
            f"br label %{body.first_label}",
            f"{body.first_label}:",
            f"{trip.text} = phi i32 [0, %{parent.label}], [{later.text}, %{body.label}]",
            *body.lines,
            f"br i1 {goes_on.text}, label %{body.first_label}, label %{after}",
            f"{after}:",
        )
        parent.label = after

    def _choose(self, choice: Choice) -> None:
        f, last = self._f, len(choice.branches) - 1
        selector = self._read(choice.selector, Type.I8 if choice.is_predicate else Type.I32)
        if choice.is_predicate:
            selector = f.cast(
                "zext", f.binary("icmp eq", selector, _ZERO_BYTE, Type.BOOL), Type.I32
            )
        for number, branch in enumerate(choice.branches):
            test = "icmp eq" if number < last else "icmp uge"
            with only_if(f, f.binary(test, selector, literal(Type.I32, number), Type.BOOL)):
                self.write([*branch, Barrier()])
