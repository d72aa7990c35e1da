"""The text of the entry function, or of one that it calls."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xla_py.backends.cpu.registers import Slot, padding_of
from xla_py.kernel.llvm.function import FENCE, STORES_PER_FENCE, UNLIKELY

# Offsets in XlaPyContext, and a status, from xla_py/context.h.
PARALLEL_FOR, CONSTANTS, CALL_SITES, CANCEL, WORKERS = 0, 8, 16, 24, 32
CANCELLED = 2

FRAME = ("context", "arguments", "results", "scratch")


class Body:
    def __init__(self) -> None:
        self.allocas: list[str] = []
        self.lines: list[str] = []
        self.slots: dict[Slot, str] = {}
        """The variables that stand for parts of the arena at this point."""
        self._numbers = itertools.count()
        self._stores = 0
        for i, name in enumerate(FRAME):
            self.lines.append(f"%{name} = load ptr, ptr {self.offset('%frame', 8 * i)}")

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def value(self, text: str) -> str:
        name = f"%v{next(self._numbers)}"
        self.lines.append(f"{name} = {text}")
        return name

    def copy(self, target: str, source: str, size: int | str) -> None:
        self.lines.append(
            f"call void @llvm.memcpy.p0.p0.i64(ptr {target}, ptr {source}, i64 {size}, i1 0)"
        )

    def alloca(self, nbytes: int) -> str:
        name = f"%v{next(self._numbers)}"
        self.allocas.append(f"{name} = alloca [{nbytes} x i8], align 64")
        return name

    def table(self, pointers: Sequence[str]) -> str:
        table = self.alloca(8 * len(pointers))
        for i, pointer in enumerate(pointers):
            self.lines.append(f"store ptr {pointer}, ptr {self.offset(table, 8 * i)}")
        return table

    def array(self, nbytes: int) -> str:
        """Padded as in the arena; with zeros, since stray subnormals would slow their vector."""
        spare = padding_of(nbytes)
        name = self.alloca(nbytes + spare)
        if spare:
            arguments = f"ptr {name}, i8 0, i64 {nbytes + spare}, i1 0"
            self.allocas.append(f"call void @llvm.memset.p0.i64({arguments})")
        return name

    def fetch(self, slot: Slot) -> None:
        self.copy(self.slots[slot], self.offset("%scratch", slot[0]), slot[1])

    def spill(self, slot: Slot) -> None:
        self.copy(self.offset("%scratch", slot[0]), self.slots[slot], slot[1] + padding_of(slot[1]))
        self.count_stores(1)

    def offset(self, pointer: str, nbytes: int | str) -> str:
        return self.value(f"getelementptr i8, ptr {pointer}, i64 {nbytes}") if nbytes else pointer

    def load_pointer(self, table: str, nbytes: int) -> str:
        return self.value(f"load ptr, ptr {self.offset(table, nbytes)}")

    def constant(self, number: int) -> str:
        return self.load_pointer(self.load_pointer("%context", CONSTANTS), 8 * number)

    def unless_null(self, pointer: str, value: str, otherwise: str) -> str:
        is_set = self.value(f"icmp ne ptr {pointer}, null")
        return self.value(f"select i1 {is_set}, {value}, {otherwise}")

    def return_if(self, condition: str, status: str | int) -> None:
        leave, stay = self.label(), self.label()
        self.lines += (
            f"br i1 {condition}, label %{leave}, label %{stay}{UNLIKELY}",
            f"{leave}:",
            f"ret i32 {status}",
            f"{stay}:",
        )

    def is_cancelled(self, flag: str | None = None) -> str:
        flag = flag or self.load_pointer("%context", CANCEL)
        return self.value(f"icmp ne i32 {self.value(f'load volatile i32, ptr {flag}')}, 0")

    @contextmanager
    def with_pool(self, parallel_for: str, workers: int) -> Iterator[None]:
        """Inside, the context has these in place of its own."""
        fields = {PARALLEL_FOR: ("ptr", parallel_for), WORKERS: ("i32", workers)}
        restoring = []
        for offset, (type, value) in fields.items():
            field = self.offset("%context", offset)
            restoring.append(f"store {type} {self.value(f'load {type}, ptr {field}')}, ptr {field}")
            self.lines.append(f"store {type} {value}, ptr {field}")
        yield
        self.lines += restoring

    def count_stores(self, count: int) -> None:
        self._stores += count
        if self._stores >= STORES_PER_FENCE:
            self.lines.append(FENCE)
            self._stores = 0

    def check(self, call: str) -> None:
        status = self.value(call)
        self.return_if(self.value(f"icmp ne i32 {status}, 0"), status)

    def __str__(self) -> str:
        return "\n".join(("entry:", *self.allocas, *self.lines))
