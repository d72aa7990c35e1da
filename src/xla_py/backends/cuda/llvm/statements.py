"""Barriers, guarded stores and atomics in LLVM."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from xla_py.backends.cuda.llvm.addressing import GpuAddressing, Piece, in_lane
from xla_py.backends.cuda.program import Atomic, Barrier, Let
from xla_py.kernel.expr import Expr, Type
from xla_py.kernel.llvm.function import Function, Register
from xla_py.kernel.llvm.statements import SectionWriter
from xla_py.kernel.math.basics import fabs
from xla_py.kernel.memory import Store
from xla_py.kernel.program import Loop, When

_RELAXED = 'syncscope("device") monotonic'

_INTEGER_ATOMICS = {"smax": "max", "smin": "min"} | {
    op: op for op in ("add", "and", "or", "xor", "umax", "umin")
}

_LEAST_FAST_ADDEND = 2.0**-100
"""The hardware's atomic f32 addition flushes subnormals. Beside an addend this large, a subnormal
is lost in rounding anyway, and the sum cannot be one."""


def barrier(f: Function) -> None:
    f.scopes[-1].lines.append(f.call("nvvm.barrier.cta.sync.aligned.all", "void", [("i32", "0")]))


@contextmanager
def only_if(f: Function, condition: Register | None) -> Iterator[None]:
    if condition is None:
        yield
        return
    f.open(is_conditional=True)
    yield
    f.close_branch(condition.text)


class GpuWriter(SectionWriter):
    counter_type = Type.I32
    addressing: GpuAddressing

    def _write_but_last_stores(self, body: Sequence[Any]) -> list[str]:
        """Leaves no store over, since a guarded one is a branch: see `Let` for a loop's totals."""
        stores: list[tuple[Piece, Register]] = []
        for statement in body:
            if isinstance(statement, Store):
                stores += self._prepare(statement)
                continue
            self._store(stores)
            match statement:
                case When():
                    self._when(statement)
                case Loop():
                    self._loop(statement)
                case Barrier():
                    barrier(self.function)
                case Let(values):
                    for value in values:
                        self.expressions.value(value)
                case Atomic():
                    self._atomic(statement)
        self._store(stores)
        return []

    def _prepare(self, store: Store) -> list[tuple[Piece, Register]]:
        if store.access.buffer not in self.addressing.section.storage:
            return []
        self._evaluate(store.access.indices)
        (value,) = map(self.expressions.value, store.values)
        pieces = self.addressing.pieces(store.access)
        if pieces[0].lanes > 1:
            return [(pieces[0], self.function.widen(value, pieces[0].lanes))]
        return [(piece, in_lane(self.function, value, i)) for i, piece in enumerate(pieces)]

    def _store(self, stores: list[tuple[Piece, Register]]) -> None:
        for piece, value in stores:
            with only_if(self.function, piece.guard):
                text = f"store {value.typed}, {piece.typed_pointer}, align {piece.align}"
                self.function.scopes[-1].lines.append(text)
        stores.clear()

    def _atomic(self, atomic: Atomic) -> None:
        f, value = self.function, atomic.value
        self._evaluate(atomic.access.indices)
        (piece,) = self.addressing.pieces(atomic.access)
        other = atomic.operand

        def modify(op: str, operand: Expr) -> None:
            typed = self.expressions.value(operand).typed
            text = f"atomicrmw {op} {piece.typed_pointer}, {typed} {_RELAXED}, align {piece.align}"
            f.here(text, value.type, 1)

        with only_if(f, piece.guard):
            if other is not None and value.op in _INTEGER_ATOMICS:
                modify(_INTEGER_ATOMICS[value.op], other)
            elif other is None or value.op != "fadd":
                self._compare_and_swap(atomic, piece)
            elif value.type is Type.F64:
                modify("fadd", other)
            else:
                is_large = fabs(other) >= _LEAST_FAST_ADDEND
                with only_if(f, self.expressions.value(is_large)):
                    modify("fadd", other)
                with only_if(f, self.expressions.value(~is_large)):
                    self._compare_and_swap(atomic, piece)

    def _compare_and_swap(self, atomic: Atomic, piece: Piece) -> None:
        """Tries until no other thread came between, and writes nothing if nothing would change."""
        f, type = self.function, atomic.value.type
        word, align = Type.integer(type.bits), f"align {piece.align}"
        first = f.here(f"load volatile {word.llvm}, {piece.typed_pointer}, {align}", word, 1)
        f.open(is_conditional=False)
        old = Register(f.fresh(), word, 1, f.level)
        f.remember(atomic.current, f.cast("bitcast", old, type))
        new = f.cast("bitcast", self.expressions.value(atomic.value), word)
        is_same = f.binary("icmp eq", old, new, Type.BOOL)
        body = f.close()
        parent, swap, after, name = f.scopes[-1], f.fresh("b"), f.fresh("b"), old.text
        parent.lines += (
            f"br label %{body.first_label}",
            f"{body.first_label}:",
            f"{name} = phi {word.llvm} [{first.text}, %{parent.label}], [{name}.seen, %{swap}]",
            *body.lines,
            f"br i1 {is_same.text}, label %{after}, label %{swap}",
            f"{swap}:",
            f"{name}.pair = cmpxchg {piece.typed_pointer}, {old.typed}, {new.typed}"
            f" {_RELAXED} monotonic, {align}",
            f"{name}.seen = extractvalue {{{word.llvm}, i1}} {name}.pair, 0",
            f"{name}.won = extractvalue {{{word.llvm}, i1}} {name}.pair, 1",
            f"br i1 {name}.won, label %{after}, label %{body.first_label}",
            f"{after}:",
        )
        parent.label = after
