"""Kernels, loops and branches in LLVM."""

from __future__ import annotations

from collections.abc import Sequence

from xla_py.hlo.index import Index
from xla_py.kernel.expr import Type, data_sources
from xla_py.kernel.llvm.expressions import Expressions
from xla_py.kernel.llvm.function import (
    FENCE,
    STORES_PER_FENCE,
    Function,
    Globals,
    Register,
    literal,
)
from xla_py.kernel.llvm.stepping import SteppedAddressing, Streams
from xla_py.kernel.memory import Store
from xla_py.kernel.program import Call, Kernel, Loop, Prefetch, Statement, When


def write_kernel(kernel: Kernel, globals: Globals) -> str:
    """A function of a block number and the buffers: its text from the parameter list on."""
    f = Function(globals)
    f.scopes[0].lines += (f"%{x.name} = alloca [{x.size} x {x.type.llvm}]" for x in kernel.locals)
    for number in kernel.numbers:
        f.remember(number, Register(f"%{number.detail}", Type.I64))
    f.trips = {axis: f.known[number] for axis, number in (kernel.trips or {}).items()}
    for section in kernel.sections:
        block = Register("%block", Type.I64)
        if section.first_block:
            block = f.binary("sub", block, literal(Type.I64, section.first_block))
        is_ours = literal(Type.BOOL, 1)
        if section.block.extent < kernel.blocks:
            is_ours = f.binary(
                "icmp ult", block, literal(Type.I64, section.block.extent), Type.BOOL
            )
        f.open(is_conditional=True)
        f.remember(section.block, block)
        _SteppingWriter(Expressions(f, section.lane)).write(section.body)
        f.close_branch(is_ours.text)
    parameters = "".join(f", ptr %{buffer.name}" for buffer in kernel.buffers)
    parameters += "".join(f", i64 %{number.detail}" for number in kernel.numbers)
    body = "\n".join(f.scopes[0].lines)
    return f"(i64 %block{parameters}) #0 {{\nentry:\n{body}\nret void\n}}"


class SectionWriter:
    counter_type = Type.I64

    def __init__(self, expressions: Expressions) -> None:
        self.function = expressions.function
        self.lane = expressions.lane
        self.expressions = expressions
        self.addressing = self.expressions.addressing

    def write(self, body: Sequence[Statement]) -> None:
        last_stores = self._write_but_last_stores(body)
        self.function.scopes[-1].lines += last_stores

    def _write_but_last_stores(self, body: Sequence[Statement]) -> list[str]:
        """Stores wait for the loads around them, so an output may overwrite an input."""
        stores: list[str] = []
        for statement in body:
            if isinstance(statement, Store):
                self._evaluate(statement.access.indices)
                values = [self.expressions.value(value) for value in statement.values]
                if len(stores) % (STORES_PER_FENCE + 1) == STORES_PER_FENCE:
                    stores.append(FENCE)
                stores.append(self.addressing.store(statement.access, values))
                continue
            if isinstance(statement, Prefetch):
                self._evaluate([statement.access.offset])
                stores.append(self.addressing.prefetch(*statement))
                continue
            self.function.scopes[-1].lines += stores
            stores = []
            if isinstance(statement, When):
                self._when(statement)
            elif isinstance(statement, Call):
                self._call(statement)
            else:
                self._loop(statement)
        return stores

    def _evaluate(self, indices: Sequence[Index]) -> None:
        for source in data_sources(*indices):
            self.expressions.value(source)

    def _when(self, when: When) -> None:
        self._evaluate(when.guards)
        condition = self.addressing.holds(when.guards)
        self.function.open(is_conditional=True)
        self.write(when.body)
        self.function.close_branch(condition.text)

    def _call(self, call: Call) -> None:
        self._evaluate([place.offset for place in call.places])
        arguments = [f"ptr {self.addressing.first_pointer(place).text}" for place in call.places]
        arguments += (self.expressions.value(number).typed for number in call.numbers)
        self.function.globals.routines[call.routine.name] = call.routine
        text = f'call void @"{call.routine.name}"(i64 0, {", ".join(arguments)})'
        self.function.scopes[-1].lines.append(text)

    def _loop(self, loop: Loop) -> None:
        f, lanes, value = self.function, self.lane.extent, self.expressions.value
        initials = [f.widen(value(carry.initial), lanes) for carry in loop.carries]
        f.open(is_conditional=False)
        counter = f.remember(loop.axis, Register(f.fresh("%i"), self.counter_type, 1, f.level))
        variables = [
            f.remember(carry.variable, Register(f.fresh(), carry.variable.type, lanes, f.level))
            for carry in loop.carries
        ]
        streams = self._streams(loop, counter)
        stores = self._write_but_last_stores(loop.body)
        finals = [f.widen(value(carry.next), lanes) for carry in loop.carries]
        body = f.close()

        parent, after, step = f.scopes[-1], f.fresh("b"), f"{counter.text}.next"
        starts, advances, (count, unit) = streams.code(parent.label, body.label)
        end = f.trips.get(loop.axis) or literal(self.counter_type, loop.axis.extent * unit)
        if loop.axis in f.trips and unit != 1:
            end = f.binary("mul", end, literal(end.type, unit))
        parent.lines += (f"br label %{body.first_label}", f"{body.first_label}:")
        phis = [(counter, "0", step)]
        phis += [(v, i.text, n.text) for v, i, n in zip(variables, initials, finals, strict=True)]
        parent.lines += (
            f"{v.text} = phi {v.llvm_type} [{first}, %{parent.label}], [{later}, %{body.label}]"
            for v, first, later in phis
        )
        parent.lines += (
            *starts,
            *body.lines,
            *stores,
            *advances,
            f"{step} = add nuw nsw {counter.typed}, 1",
            f"{step}.more = icmp ne {counter.llvm_type} {count}.next, {end.text}",
            f"br i1 {step}.more, label %{body.first_label}, label %{after}",
            f"{after}:",
        )
        parent.label = after
        for carry, final in zip(loop.carries, finals, strict=True):
            f.remember(carry.variable, Register(final.text, final.type, final.lanes, f.level))

    def _streams(self, loop: Loop, counter: Register) -> Streams:
        return Streams(self.function, loop.axis, counter)


class _SteppingWriter(SectionWriter):
    addressing: SteppedAddressing

    def __init__(self, expressions: Expressions) -> None:
        expressions.addressing = SteppedAddressing(expressions.function, expressions.lane)
        super().__init__(expressions)

    def _streams(self, loop: Loop, counter: Register) -> Streams:
        streams = super()._streams(loop, counter)
        self.addressing.streams = None if _has_loop(loop.body) else streams
        return streams

    def _loop(self, loop: Loop) -> None:
        super()._loop(loop)
        self.addressing.streams = None


def _has_loop(body: Sequence[Statement]) -> bool:
    return any(type(s) is Loop or (type(s) is When and _has_loop(s.body)) for s in body)
