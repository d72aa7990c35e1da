"""Kernel expressions in LLVM. A value stays scalar until it meets a vector."""

from __future__ import annotations

from xla_py.hlo.index import Axis
from xla_py.kernel.expr import INSTRUCTIONS, Expr, Type
from xla_py.kernel.llvm.addressing import Addressing
from xla_py.kernel.llvm.function import (
    Function,
    Register,
    literal,
    literal_vector,
    mangled,
    type_text,
)
from xla_py.kernel.llvm.x86 import dot, look_up, scaled, table_width
from xla_py.kernel.memory import STATE


class Expressions:
    def __init__(self, function: Function, lane: Axis) -> None:
        self.function = function
        self.lane = lane
        self.addressing = Addressing(function, lane)

    def value(self, root: Expr) -> Register:
        known = self.function.known
        stack = [root]
        while stack:
            expr = stack[-1]
            if expr in known:
                stack.pop()
                continue
            eager = expr.args[::2] if expr.op == "rarely" else expr.args
            if missing := [arg for arg in eager if arg not in known]:
                stack += reversed(missing)
            else:
                self.function.remember(expr, self._write(expr, [known[arg] for arg in eager]))
        return known[root]

    def _write(self, expr: Expr, args: list[Register]) -> Register:
        f, op = self.function, expr.op
        if op in INSTRUCTIONS:
            if len(args) == 2:
                return f.binary(op, args[0], args[1])
            return f.pure(f"{op} {args[0].typed}", expr.type, args[0].lanes, args)
        match op:
            case "constant":
                return literal(expr.type, expr.detail)
            case "load":
                return self.addressing.load(expr.detail)
            case "index":
                return self.addressing.index(expr.detail, expr.type)
            case "holds":
                return self.addressing.holds([expr.detail])
            case "pitched":
                return f.binary("mul", args[0], args[1])
            case "are_one":
                return self.addressing.are_one(*expr.detail)
            case "cast":
                return f.cast(expr.detail, args[0], expr.type)
            case "low_bits":
                return f.cast("zext", args[0], expr.type)
            case "compare":
                how = f"{'fcmp' if args[0].type.is_float else 'icmp'} {expr.detail}"
                return f.binary(how, args[0], args[1], Type.BOOL)
            case "select":
                return f.select(*args)
            case "shuffle":
                first, second = (f.widen(arg, self.lane.extent) for arg in args)
                return f.shuffle(first, second, expr.detail)
            case "fenced":
                return self._fenced(args[0])
            case "dot2" | "dot4":
                return dot(f, op, args[0], args[1], args[2], self.lane.extent)
            case "scaled":
                return scaled(f, args[0], args[1])
            case "min2":
                return self._min_of_halves(args)
            case "table":
                return self._table(expr, args[0])
            case "rarely":
                return self._rarely(expr, *args)
        return self._intrinsic(op, args)

    def _intrinsic(self, name: str, args: list[Register]) -> Register:
        f, lanes = self.function, max(arg.lanes for arg in args)
        args = [f.widen(arg, lanes) for arg in args]
        type, result = args[0].type, args[0].llvm_type
        arguments = [(result, arg.text) for arg in args]
        if name == "ctlz":
            arguments.append(("i1", "false"))  # It is defined at zero.
        return f.pure(
            f.call(f"{name}.{mangled(type, lanes)}", result, arguments), type, lanes, args
        )

    def _fenced(self, vector: Register) -> Register:
        """LLVM has the fence for floats only."""
        f, words = self.function, vector.lanes * vector.type.bits // 32
        if vector.type.is_float:
            return self._intrinsic("arithmetic.fence", [vector])
        text = f"bitcast {vector.typed} to {type_text(Type.F32, words)}"
        floats = self._fenced(f.pure(text, Type.F32, words, [vector]))
        text = f"bitcast {floats.typed} to {vector.llvm_type}"
        return f.pure(text, vector.type, vector.lanes, [floats])

    def _min_of_halves(self, words: list[Register]) -> Register:
        """Each word holds two s16."""
        f, lanes = self.function, max(word.lanes for word in words)
        words = [f.widen(word, lanes) for word in words]
        halves = type_text(Type.I16, 2 * lanes)
        pairs = [f.pure(f"bitcast {w.typed} to {halves}", Type.I16, 2 * lanes, [w]) for w in words]
        least = self._intrinsic("smin", pairs)
        return f.pure(f"bitcast {least.typed} to {words[0].llvm_type}", Type.I32, lanes, [least])

    def _table(self, expr: Expr, position: Register) -> Register:
        f, type = self.function, expr.type
        entries = expr.detail
        if table_width(f.globals.machine, type, len(entries), position.lanes) == len(entries):
            if (mask := expr.args[0]).op == "and" and mask.args[1].detail == len(entries) - 1:
                position = self.value(mask.args[0])  # The instruction ignores the other bits.
            return look_up(f, [literal_vector(type, entries)], position)
        pointer = self.addressing.pointer(f.globals.table(type, expr.detail), type, position)
        if position.lanes > 1:
            return self.addressing.gather(pointer, None)
        return f.pure(f"load {type.llvm}, ptr {pointer.text}", type, 1, [pointer])

    def _rarely(self, expr: Expr, condition: Register, usual: Register) -> Register:
        f = self.function
        level = f.level
        if STATE not in expr.axes:
            levels = [f.known[axis].level for axis in expr.axes if axis is not self.lane]
            level = max(f.scopes[-1].floor, condition.level, usual.level, *levels)
        inner, f.scopes = f.scopes[level + 1 :], f.scopes[: level + 1]

        is_vector = self.lane in expr.axes or STATE in expr.axes or usual.lanes > 1
        usual = f.widen(usual, self.lane.extent if is_vector else 1)
        needed = condition.text
        if (lanes := condition.lanes) > 1:
            bits = f.here(f"bitcast {condition.typed} to i{lanes}", Type.I64, 1)
            needed = f.here(f"icmp ne i{lanes} {bits.text}, 0", Type.BOOL, 1).text
        f.open(is_conditional=True)
        mended = f.select(condition, self.value(expr.args[1]), usual)
        taken, skipped = f.close_branch(needed, is_rare=True)
        choices = f"[{mended.text}, %{taken}], [{usual.text}, %{skipped}]"
        result = f.here(f"phi {usual.llvm_type} {choices}", expr.type, usual.lanes)
        f.scopes += inner
        return result
