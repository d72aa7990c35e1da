"""The few expressions that a GPU writes differently."""

from __future__ import annotations

from xla_py.backends.cuda.llvm.addressing import GpuAddressing, from_lanes, in_lane
from xla_py.backends.cuda.program import Section
from xla_py.kernel.expr import Expr, Type
from xla_py.kernel.llvm.expressions import Expressions
from xla_py.kernel.llvm.function import Function, Register, literal

# NVPTX makes `x - trunc(x / y) * y` of frem, which is wrong for large quotients. This is long
# division: each subtraction is of numbers within a factor of two, and so is exact.
_REMAINDER = """\
define internal double @exact_remainder(double %x, double %y) {
entry:
%size = call double @llvm.fabs.f64(double %x)
%step = call double @llvm.fabs.f64(double %y)
%is_finite = fcmp olt double %size, 0x7FF0000000000000
%is_divisor = fcmp ogt double %step, 0.0
%is_defined = and i1 %is_finite, %is_divisor
br i1 %is_defined, label %grow, label %undefined
undefined:
ret double 0x7FF8000000000000
grow:
%largest = phi double [%step, %entry], [%twice, %grow]
%twice = fadd double %largest, %largest
%twice_fits = fcmp ole double %twice, %size
br i1 %twice_fits, label %grow, label %shrink
shrink:
%multiple = phi double [%largest, %grow], [%half, %shrink]
%before = phi double [%size, %grow], [%rest, %shrink]
%fits = fcmp ole double %multiple, %before
%less = fsub double %before, %multiple
%rest = select i1 %fits, double %less, double %before
%half = fmul double %multiple, 0.5
%has_more = fcmp ogt double %multiple, %step
br i1 %has_more, label %shrink, label %done
done:
%signed = call double @llvm.copysign.f64(double %rest, double %x)
ret double %signed
}"""


class GpuFunction(Function):
    def select(self, condition: Register, on_true: Register, on_false: Register) -> Register:
        """Lane by lane for bytes, which NVPTX packs in a word: it aborts on some such selects."""
        operands = condition, on_true, on_false
        lanes = max(operand.lanes for operand in operands)
        if lanes == 1 or on_true.type is not Type.I8:
            return super().select(*operands)
        each = ((in_lane(self, operand, i) for operand in operands) for i in range(lanes))
        return from_lanes(self, [self.select(*scalars) for scalars in each])


class GpuExpressions(Expressions):
    addressing: GpuAddressing

    def __init__(self, function: Function, section: Section) -> None:
        super().__init__(function, section.lane)
        self.addressing = GpuAddressing(function, section)

    def _write(self, expr: Expr, args: list[Register]) -> Register:
        if expr.op == "in_lane":
            return in_lane(self.function, args[0], expr.detail[0])
        if expr.op not in ("from_thread", "frem"):
            return super()._write(expr, args)
        write = self._remainder if expr.op == "frem" else self._from_thread
        lanes = range(max(arg.lanes for arg in args))
        each = [write(*(in_lane(self.function, arg, i) for arg in args)) for i in lanes]
        return from_lanes(self.function, each)

    def _remainder(self, x: Register, y: Register) -> Register:
        f = self.function
        f.call("fabs.f64", "double", [("double", "")])
        f.call("copysign.f64", "double", [("double", "")] * 2)
        f.globals.declarations["exact_remainder"] = _REMAINDER
        wide = [f.cast("fpext", value, Type.F64) for value in (x, y)]
        text = f"call double @exact_remainder({wide[0].typed}, {wide[1].typed})"
        return f.cast("fptrunc", f.pure(text, Type.F64, 1, wide), x.type)

    def _from_thread(self, value: Register, source: Register) -> Register:
        f, integer = self.function, Type.integer(value.type.bits)

        def exchanged(word: Register) -> Register:
            arguments = [("i32", text) for text in ("-1", word.text, source.text, "31")]
            return f.here(f.call("nvvm.shfl.sync.idx.i32", "i32", arguments), Type.I32, 1)

        bits = f.cast("bitcast", value, integer)
        if integer is not Type.I64:
            bits = f.cast("trunc", exchanged(f.cast("zext", bits, Type.I32)), integer)
            return f.cast("bitcast", bits, value.type)
        half = literal(Type.I64, 32)
        low, high = (
            f.cast("zext", exchanged(f.cast("trunc", part, Type.I32)), Type.I64)
            for part in (bits, f.binary("lshr", bits, half))
        )
        return f.cast("bitcast", f.binary("or", low, f.binary("shl", high, half)), value.type)
