"""Scheduled kernels as text, for people."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xla_py.hlo.computation import post_order
from xla_py.hlo.index import Atom, Axis, Division, Index
from xla_py.kernel.expr import Expr, data_sources
from xla_py.kernel.memory import Access
from xla_py.kernel.program import Call, Kernel, Loop, Prefetch, Statement, When


def print_kernel(name: str, kernel: Kernel) -> str:
    arguments = ", ".join(f"{b.name}: {b.type.name.lower()}[{b.size}]" for b in kernel.buffers)
    if kernel.trips is not None:  # A routine knows no sizes.
        buffers = (f"{b.name}: {b.type.name.lower()}[]" for b in kernel.buffers)
        arguments = ", ".join((*buffers, *(number.detail for number in kernel.numbers)))
    lines = [f"kernel {name}({arguments}):"]
    for section in kernel.sections:
        last = section.first_block + section.block.extent
        lines.append(
            f"  for {section.block} in blocks({section.first_block}, {last}),"
            f" {section.lane} in lanes({section.lane.extent}):"
        )
        Printer(lines, kernel.trips).statements(section.body, "    ")
    return "\n".join(lines) + "\n"


class Printer:
    def __init__(self, lines: list[str], trips: Mapping[Axis, Expr] | None = None) -> None:
        self._lines, self._trips = lines, trips or {}
        self._names: dict[Expr, str] = {}

    def statements(self, body: Sequence[Statement], indent: str) -> None:
        for statement in body:
            if isinstance(statement, Loop):
                self._loop(statement, indent)
            elif isinstance(statement, When):
                self._define(data_sources(*statement.guards), indent)
                self._lines.append(f"{indent}if {self._guards(statement.guards)}:")
                self.statements(statement.body, indent + "  ")
            elif isinstance(statement, Call):
                sources = data_sources(*(place.offset for place in statement.places))
                self._define((*sources, *statement.numbers), indent)
                arguments = [f"&{self._access(place)}" for place in statement.places]
                arguments += (self._names[number] for number in statement.numbers)
                self._lines.append(f"{indent}{statement.routine.name}({', '.join(arguments)})")
            elif isinstance(statement, Prefetch):
                self._define(data_sources(statement.access.offset), indent)
                self._lines.append(f"{indent}prefetch({self._access(statement.access)})")
            else:
                self._define((*data_sources(*statement.access.indices), *statement.values), indent)
                values = ", ".join(self._names[value] for value in statement.values)
                self._lines.append(f"{indent}{self._access(statement.access)} = {values}")

    def _loop(self, loop: Loop, indent: str) -> None:
        for carry in loop.carries:
            self._names[carry.variable] = f"total{len(self._names)}"
            self._assign(carry.variable, carry.initial, indent)
        trips = self._trips[loop.axis].detail if loop.axis in self._trips else loop.axis.extent
        self._lines.append(f"{indent}for {loop.axis} in range({trips}):")
        self.statements(loop.body, indent + "  ")
        for carry in loop.carries:
            self._assign(carry.variable, carry.next, indent + "  ")

    def _assign(self, variable: Expr, value: Expr, indent: str) -> None:
        self._define([value], indent)
        self._lines.append(f"{indent}{self._names[variable]} = {self._names[value]}")

    def _define(self, roots: Sequence[Expr], indent: str) -> None:
        names = self._names
        for expr in post_order(roots, lambda e: () if e in names else e.args):
            if expr.op == "constant":
                names[expr] = f"{expr.detail:.9g}" if expr.type.is_float else str(expr.detail)
            elif expr.op == "number":
                names[expr] = expr.detail
            elif expr not in names:
                names[expr] = f"v{len(names)}"
                kind = expr.type.name.lower()
                self._lines.append(f"{indent}{names[expr]}: {kind} = {self._expr(expr)}")

    def _expr(self, expr: Expr) -> str:
        args = ", ".join(self._names[arg] for arg in expr.args)
        match expr.op:
            case "load":
                return self._access(expr.detail)
            case "index":
                return self._index(expr.detail)
            case "holds":
                return self._guards([expr.detail])
            case "are_one":
                return " is ".join(buffer.name for buffer in expr.detail)
            case "cast" | "compare":
                return f"{expr.detail}({args})"
        return f"{expr.op}({args})" + ("" if expr.detail is None else f" {list(expr.detail)}")

    def _access(self, access: Access) -> str:
        guards = f" if {self._guards(access.guards)}" if access.guards else ""
        return f"{access.buffer.name}[{self._index(access.offset)}{guards}]"

    def _guards(self, guards: Sequence[Index]) -> str:
        return " and ".join(f"{self._index(guard)} >= 0" for guard in guards)

    def _index(self, index: Index) -> str:
        return index.format(self._atom)

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Division):
            return atom.format(self._atom)
        return atom.name if isinstance(atom, Axis) else self._names[atom.source]  # type: ignore[attr-defined]
