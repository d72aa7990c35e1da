"""Deals a program's functions out into pieces, each of which becomes one object."""

from __future__ import annotations

import re
from collections.abc import Sequence

from xla_py.backends.cpu.effort import Effort
from xla_py.backends.cpu.emission import Batch, inlined
from xla_py.backends.cpu.entry import EntryWriter
from xla_py.backends.cpu.functions import Function
from xla_py.backends.cpu.machine import Cpu
from xla_py.backends.cpu.target import Target

# Without these, LLVM splits 512-bit vectors in two on CPUs that are tuned to avoid them.
_WIDTHS = '"min-legal-vector-width"="512" "prefer-vector-width"="512"'
_ATTRIBUTES = f"""\
attributes #0 = {{ nounwind {_WIDTHS} }}
attributes #1 = {{ nounwind noinline optnone {_WIDTHS} }}"""

_FLOAT_LOAD = re.compile(r"= load (float|double),")
_NAMED = re.compile(r'@"([^"]+)"')
_DEFINED = re.compile(r'define hidden \w+ @"([^"]+)"')


def module_text(target: Target, functions: Sequence[Function], *rest: str) -> str:
    codes = [(function, function.code) for function in functions if function.code]
    lines = [f'target triple = "{target.triple}"']
    lines += dict.fromkeys(line for _, code in codes for line in code.globals)
    called = {routine.name for _, code in codes for routine in code.routines}
    lines += map(_declaration, sorted(called.difference(function.name for function in functions)))
    for function, code in codes:
        linkage = "internal" if function.effort is Effort.INLINED else "hidden"
        text = _for_quick_generator(code.text) if function.effort.is_quick else code.text
        lines.append(f'define {linkage} void @"{function.name}"{text}')
    return "\n".join((*lines, *rest, _ATTRIBUTES, ""))


def _declaration(name: str) -> str:
    """Each call states its own types."""
    return f'declare hidden void @"{name}"()'


def _for_quick_generator(text: str) -> str:
    """It would make one float's load part of a blend of 16 bytes, past the array's end."""
    return _FLOAT_LOAD.sub(r"= load volatile \1,", text).replace("#0", "#1", 1)


class Pieces:
    """Sends functions to LLVM as they come, enough at a time to repay starting it."""

    def __init__(self, batch: Batch, machine: Cpu) -> None:
        self._batch, self._target = batch, machine.target
        self._characters, self._most_characters = machine.piece_characters
        self._waiting: dict[bool, list[Function]] = {False: [], True: []}
        """By whether they are quick."""
        self._inlined: list[Function] = []
        self.numbers: dict[str, int] = {}
        """Of the piece that holds each function."""
        self._count = 0

    def add(self, function: Function) -> None:
        if function.effort is Effort.INLINED:
            self._inlined.append(function)
            return
        is_quick = function.effort.is_quick
        waiting = self._waiting[is_quick]
        waiting.append(function)
        if sum(len(each.code.text) for each in waiting if each.code) >= self._characters:
            self._send_waiting(is_quick)
            self._characters = min(self._characters * 5 // 4, self._most_characters)

    def finish(self, entry: EntryWriter) -> list[bytes]:
        self._send_waiting(is_quick=False)
        self._send_waiting(is_quick=True)
        shared, tasks, control = map("\n".join, (entry.shared, entry.tasks, entry.control))
        if not entry.loops:
            self._send(self._caller((), shared, tasks, control), is_quick=True)
            return self._batch.finish()
        if tasks:
            self._send(self._caller((), shared, tasks), is_quick=True)
        text = self._caller(self._inlined, shared, control)
        self._send(inlined(text, self._target), is_quick=False)
        return self._batch.finish()

    def _send_waiting(self, is_quick: bool) -> None:
        if functions := self._waiting[is_quick]:
            self.numbers.update((function.name, self._count) for function in functions)
            self._send(module_text(self._target, functions), is_quick)
            functions.clear()

    def _send(self, text: str, is_quick: bool) -> None:
        self._batch.add(text, is_quick)
        self._count += 1

    def _caller(self, functions: Sequence[Function], *parts: str) -> str:
        """A module that declares what it calls elsewhere."""
        defined = {function.name for function in functions}
        defined.update(name for part in parts for name in _DEFINED.findall(part))
        named = dict.fromkeys(name for part in parts for name in _NAMED.findall(part))
        declarations = (_declaration(x) for x in named if x not in defined)
        return module_text(self._target, functions, *declarations, *parts)
