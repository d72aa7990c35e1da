"""`Value`: an instruction with operators and methods, so that graphs read like the mathematics."""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import EllipsisType
from typing import Any, NoReturn, TypeAlias

import numpy as np
import numpy.typing as npt

from xla_py.errors import ArgumentError, XlaError
from xla_py.hlo import ops
from xla_py.hlo.attributes import PadDim, SliceDim
from xla_py.hlo.builder.literals import (
    constant_node,
    default_type,
    highest,
    is_python_number,
    lowest,
)
from xla_py.hlo.builder.recorder import Recorder, caller_location
from xla_py.hlo.computation import Computation, Parameter
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.limits import check_python_tuple
from xla_py.hlo.literal import Literal
from xla_py.hlo.shape import Layout, Shape
from xla_py.hlo.types import Array, ElementType, Kind

Operand: TypeAlias = "Value | Instruction | Literal | Array | np.generic | complex"
"""What may stand for a value. A Python number takes the type of the operands beside it."""

TypeSpec: TypeAlias = ElementType | npt.DTypeLike
Dimensions: TypeAlias = int | Iterable[int] | None
Subscript: TypeAlias = "int | builtins.slice | EllipsisType | None"


def _unary(op: type[Instruction]) -> Callable[[Value], Value]:
    def method(self: Value) -> Value:
        return apply(op, self)

    method.__doc__ = f"`{op.opcode}` of each element."
    return method


def _binary(op: type[Instruction], **attributes: str) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        return elementwise(op, self, other, **attributes)

    method.__doc__ = f"`{op.opcode}` of each pair of elements, broadcast as in NumPy."
    return method


def _reflected(op: type[Instruction]) -> Callable[[Value, Operand], Value]:
    return lambda self, other: elementwise(op, other, self)


class Value:
    """The result of an instruction. Every operator or method makes a new instruction.

    Values that come from a `Builder` are recorded in it. `Value(instruction)` has no builder, and
    what is computed from it stays unattached, as a rewrite rule's result should:

        return (1 / (1 + (-Value(node.operand)).exp())).node

    Operators mean HLO's ops: on integers `/` truncates, and `%` takes the sign of the dividend.
    """

    __slots__ = ("builder", "node")
    __array_ufunc__ = None  # So that NumPy leaves `array + value` to us.

    def __init__(self, node: Instruction, builder: Recorder | None = None) -> None:
        self.node = node
        self.builder = builder

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def dims(self) -> tuple[int, ...]:
        return self.node.shape.dims

    @property
    def rank(self) -> int:
        return self.node.shape.rank

    @property
    def element_type(self) -> ElementType:
        return self.node.shape.element_type

    def named(self, name: str) -> Value:
        """Gives the instruction the name that it has in text."""
        self.node.name = name
        return self

    def __repr__(self) -> str:
        return f"<Value {self.node!r}>"

    def __bool__(self) -> NoReturn:
        self.refuse(
            f"this {self.shape} has no truth value until the program runs",
            help="use select, conditional or while_loop, and & | ~ for and, or, not",
        )

    def refuse(self, message: str, help: str = "") -> NoReturn:
        raise ArgumentError(message, caller_location(), help)

    # Elementwise

    __add__, __radd__ = _binary(ops.Add), _reflected(ops.Add)
    __sub__, __rsub__ = _binary(ops.Subtract), _reflected(ops.Subtract)
    __mul__, __rmul__ = _binary(ops.Multiply), _reflected(ops.Multiply)
    __truediv__, __rtruediv__ = _binary(ops.Divide), _reflected(ops.Divide)
    __mod__, __rmod__ = _binary(ops.Remainder), _reflected(ops.Remainder)
    __pow__, __rpow__ = _binary(ops.Power), _reflected(ops.Power)
    __and__, __rand__ = _binary(ops.And), _reflected(ops.And)
    __or__, __ror__ = _binary(ops.Or), _reflected(ops.Or)
    __xor__, __rxor__ = _binary(ops.Xor), _reflected(ops.Xor)
    __lshift__, __rlshift__ = _binary(ops.ShiftLeft), _reflected(ops.ShiftLeft)
    __neg__, __abs__, __invert__ = _unary(ops.Negate), _unary(ops.Abs), _unary(ops.Not)
    __lt__, __le__ = _binary(ops.Compare, direction="LT"), _binary(ops.Compare, direction="LE")
    __gt__, __ge__ = _binary(ops.Compare, direction="GT"), _binary(ops.Compare, direction="GE")
    __eq__ = _binary(ops.Compare, direction="EQ")  # type: ignore[assignment]
    __ne__ = _binary(ops.Compare, direction="NE")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __rshift__(self, count: Operand) -> Value:
        return elementwise(self._right_shift, self, count)

    def __rrshift__(self, other: Operand) -> Value:
        return elementwise(self._right_shift, other, self)

    @property
    def _right_shift(self) -> type[Instruction]:
        signed = self.element_type.kind is Kind.SIGNED
        return ops.ShiftRightArithmetic if signed else ops.ShiftRightLogical

    shift_right_arithmetic = _binary(ops.ShiftRightArithmetic)
    shift_right_logical = _binary(ops.ShiftRightLogical)
    maximum, minimum, atan2 = _binary(ops.Maximum), _binary(ops.Minimum), _binary(ops.Atan2)

    exp, expm1 = _unary(ops.Exponential), _unary(ops.ExponentialMinusOne)
    log, log1p = _unary(ops.Log), _unary(ops.LogPlusOne)
    exp2, log2 = _unary(ops.Exp2), _unary(ops.Log2)
    logistic, erf = _unary(ops.Logistic), _unary(ops.Erf)
    sqrt, rsqrt, cbrt = _unary(ops.Sqrt), _unary(ops.Rsqrt), _unary(ops.Cbrt)
    sin, cos, tan = _unary(ops.Sine), _unary(ops.Cosine), _unary(ops.Tan)
    sinh, cosh, tanh = _unary(ops.Sinh), _unary(ops.Cosh), _unary(ops.Tanh)
    asin, acos = _unary(ops.Asin), _unary(ops.Acos)
    asinh, acosh, atanh = _unary(ops.Asinh), _unary(ops.Acosh), _unary(ops.Atanh)
    floor, ceil, sign = _unary(ops.Floor), _unary(ops.Ceil), _unary(ops.Sign)
    round_nearest_even = _unary(ops.RoundNearestEven)
    round_nearest_afz = _unary(ops.RoundNearestAfz)
    popcnt, count_leading_zeros = _unary(ops.Popcnt), _unary(ops.CountLeadingZeros)
    is_finite, copy = _unary(ops.IsFinite), _unary(ops.Copy)

    @property
    def real(self) -> Value:
        return apply(ops.Real, self)

    @property
    def imag(self) -> Value:
        return apply(ops.Imag, self)

    def astype(self, element_type: TypeSpec) -> Value:
        """`convert`, unless the type is this one already."""
        target = type_of(element_type)
        if target is self.element_type:
            return self
        return apply(ops.Convert, self, shape=Shape(target, self.dims, None, self.shape.dynamic))

    def view(self, element_type: TypeSpec) -> Value:
        """`bitcast-convert`: a narrower type adds a last dimension, and a wider one consumes it."""
        target, dims, bits = type_of(element_type), self.dims, self.element_type.bits
        if target is self.element_type:
            return self
        if 0 < target.bits != bits:
            dims = dims[:-1] if target.bits > bits else (*dims, bits // target.bits)
        return apply(ops.BitcastConvert, self, shape=Shape(target, dims, None, self.shape.dynamic))

    def full_like(self, number: complex) -> Value:
        """An array of this shape, with `number` in every element."""
        filled = as_value(number, self.element_type).broadcast_to(self.dims)
        return adopt(filled, self.builder)

    # Movement

    def with_layout(self, layout: Layout | Iterable[int]) -> Value:
        """A `copy` in this minor-to-major order."""
        return apply(ops.Copy, self, shape=self.shape.with_layout(layout))

    def reshape(self, *dims: int | Iterable[int]) -> Value:
        """The same elements in row-major order; one size may be -1."""
        sizes = _ints(dims)
        if sizes.count(-1) == 1 and (known := -math.prod(sizes)) > 0:
            sizes = tuple(self.shape.size // known if size == -1 else size for size in sizes)
        if sizes == self.dims:
            return self
        node = self.node
        is_step = type(node) is ops.Reshape and node.parent is None  # Passes make long chains.
        if is_step and math.prod(sizes) == node.shape.size and not node.operands[0].shape.dynamic:
            return Value(node.operands[0]).reshape(sizes)
        return apply(ops.Reshape, self, shape=self.shape.with_dims(sizes))

    def transpose(self, *dimensions: int | Iterable[int]) -> Value:
        """Result dimension i is dimension `dimensions[i]`; by default they are reversed."""
        order = self.numbered(_ints(dimensions) or range(self.rank)[::-1])
        if order == tuple(range(self.rank)):
            return self
        return apply(ops.Transpose, self, dimensions=order)

    T = property(transpose)

    def broadcast_to(self, dims: Iterable[int], dimensions: Iterable[int] | None = None) -> Value:
        """Dimension i becomes `dimensions[i]` of `dims`; by default they line up at the end."""
        dims = tuple(dims)
        if dimensions is None and self.dims == dims:
            return self
        places = tuple(
            range(len(dims) - self.rank, len(dims)) if dimensions is None else dimensions
        )
        if len(places) != self.rank or not all(
            0 <= place < len(dims) and size in (1, dims[place])
            for place, size in zip(places, self.dims, strict=True)
        ):
            self.refuse(f"cannot broadcast {self.shape} to dimensions {list(dims)}")
        kept = [d for d, place in enumerate(places) if self.dims[d] == dims[place]]
        dynamic = tuple(sorted(places[d] for d in self.shape.dynamic))
        return apply(
            ops.Broadcast,
            self.reshape(self.dims[d] for d in kept),
            dimensions=tuple(places[d] for d in kept),
            shape=Shape(self.element_type, dims, None, dynamic),
        )

    def reverse(self, dimensions: Dimensions = None) -> Value:
        return apply(ops.Reverse, self, dimensions=self.numbered(dimensions))

    def slice(self, bounds: Iterable[Sequence[int]]) -> Value:
        """Takes (start, limit) or (start, limit, stride) along each dimension."""
        ranges = tuple(SliceDim(*bound) for bound in bounds)
        if ranges == tuple((0, size, 1) for size in self.dims):
            return self
        return apply(ops.Slice, self, slice=ranges)

    def slice_along(self, dimension: int, start: int, limit: int, stride: int = 1) -> Value:
        (dimension,) = self.numbered(dimension)
        return self.slice(
            (start, limit, stride) if d == dimension else (0, size)
            for d, size in enumerate(self.dims)
        )

    def pad(self, padding: Iterable[Sequence[int]], fill: Operand = 0) -> Value:
        """Takes (low, high) or (low, high, interior) for each dimension. A negative edge crops."""
        edges = tuple(PadDim(*edge) for edge in padding)
        if edges == ((0, 0, 0),) * self.rank:
            return self
        return apply(ops.Pad, self, as_value(fill, self.element_type), padding=edges)

    def __getitem__(self, key: Subscript | tuple[Subscript, ...]) -> Value:
        """An element of a tuple, or NumPy's basic indexing of an array."""
        if self.shape.is_tuple:
            index = self._position(key, len(self.shape.elements))
            return apply(ops.GetTupleElement, self, index=index)
        ranges: list[range] = []
        dims: list[int] = []
        for entry in self._spell_out(key if isinstance(key, tuple) else (key,)):
            if entry is None:
                dims.append(1)
            elif isinstance(entry, builtins.slice):
                ranges.append(self._range(entry, self.dims[len(ranges)]))
                dims.append(len(ranges[-1]))
            else:
                start = self._position(entry, self.dims[len(ranges)])
                ranges.append(range(start, start + 1))
        ascending = [r if r.step > 0 else r[::-1] for r in ranges]
        result = self.slice((r[0], r[-1] + 1, r.step) if r else (0, 0) for r in ascending)
        if backwards := [d for d, r in enumerate(ranges) if r.step < 0]:
            result = result.reverse(backwards)
        return result.reshape(dims)

    def __iter__(self) -> Iterator[Value]:
        """The elements of a tuple, or the slices along an array's first dimension."""
        if not (self.shape.is_tuple or self.dims):
            self.refuse(f"cannot iterate over {self.shape}")
        count = len(self.shape.elements) if self.shape.is_tuple else self.dims[0]
        return (self[i] for i in range(count))

    def _spell_out(self, key: tuple[Subscript, ...]) -> list[Subscript]:
        missing = self.rank - sum(entry is not None and entry is not ... for entry in key)
        gaps = [i for i, entry in enumerate(key) if entry is ...]
        if missing < 0 or len(gaps) > 1:
            self.refuse(f"too many indices for {self.shape}")
        at = gaps[0] if gaps else len(key)
        return [*key[:at], *[builtins.slice(None)] * missing, *key[at + 1 :]]

    def _position(self, entry: Any, size: int) -> int:
        try:
            return range(size)[operator.index(entry)]
        except IndexError:
            self.refuse(f"index {entry} is out of range for {self.shape}")
        except TypeError:
            self.refuse(f"cannot index {self.shape} with {entry!r}", help=_COMPUTED_INDICES)

    def _range(self, entry: builtins.slice[Any, Any, Any], size: int) -> range:
        try:
            return range(size)[entry]
        except (TypeError, ValueError):
            self.refuse(f"cannot index {self.shape} with {entry!r}", help=_COMPUTED_INDICES)

    def numbered(self, dimensions: Dimensions) -> tuple[int, ...]:
        """Dimension numbers, with negative ones counted from the end. None means all."""
        rank = self.rank
        if dimensions is None:
            return tuple(range(rank))
        return tuple(d + rank if -rank <= d < 0 else d for d in _ints([dimensions]))

    # Reductions and products

    def sum(self, dimensions: Dimensions = None, keepdims: bool = False) -> Value:
        return self._fold(ops.Add, 0, dimensions, keepdims)

    def prod(self, dimensions: Dimensions = None, keepdims: bool = False) -> Value:
        return self._fold(ops.Multiply, 1, dimensions, keepdims)

    def max(self, dimensions: Dimensions = None, keepdims: bool = False) -> Value:
        return self._fold(ops.Maximum, lowest(self.element_type), dimensions, keepdims)

    def min(self, dimensions: Dimensions = None, keepdims: bool = False) -> Value:
        return self._fold(ops.Minimum, highest(self.element_type), dimensions, keepdims)

    def any(self, dimensions: Dimensions = None, keepdims: bool = False) -> Value:
        return self.astype(ElementType.PRED)._fold(ops.Or, False, dimensions, keepdims)

    def all(self, dimensions: Dimensions = None, keepdims: bool = False) -> Value:
        return self.astype(ElementType.PRED)._fold(ops.And, True, dimensions, keepdims)

    def mean(self, dimensions: Dimensions = None, keepdims: bool = False) -> Value:
        if self.element_type.kind not in Kind.INEXACT or self.shape.dynamic:
            self.refuse(f"mean needs floats and static dimensions, but has {self.shape}")
        wide = self.astype(ElementType.F32) if self.element_type.bits < 32 else self
        total = wide.sum(dimensions, keepdims)
        count = math.prod(self.dims[d] for d in self.numbered(dimensions))
        return (total / count).astype(self.element_type)

    def _fold(self, op: type[Instruction], init: float, over: Dimensions, keepdims: bool) -> Value:
        dimensions = tuple(sorted(self.numbered(over)))
        start, combine = as_value(init, self.element_type), combiner(op, self.element_type)
        result = apply(ops.Reduce, self, start, dimensions=dimensions, to_apply=combine)
        if keepdims:
            return result.reshape(1 if d in dimensions else n for d, n in enumerate(self.dims))
        return result

    def __matmul__(self, other: Operand) -> Value:
        """NumPy's `matmul`."""
        lhs, rhs = self, as_value(other, self.element_type)
        batch: tuple[int, ...] = ()
        if lhs.rank >= 2 and rhs.rank > 2:
            leading = _common_dims(ops.Dot, [lhs, rhs], [lhs.dims[:-2], rhs.dims[:-2]])
            lhs, rhs = (x.broadcast_to(leading + x.dims[-2:]) for x in (lhs, rhs))
            batch = tuple(range(len(leading)))
        if not (lhs.rank and rhs.rank):
            self.refuse(f"@ cannot multiply {lhs.shape} by {rhs.shape}", help="use * for a scalar")
        return apply(
            ops.Dot,
            lhs,
            rhs,
            lhs_contracting_dims=(lhs.rank - 1,),
            rhs_contracting_dims=(max(rhs.rank - 2, 0),),
            lhs_batch_dims=batch,
            rhs_batch_dims=batch,
        )

    def __rmatmul__(self, other: Operand) -> Value:
        return as_value(other, self.element_type) @ self


_COMPUTED_INDICES = "subscripts are Python integers; dynamic_slice and gather take computed ones"


def apply(op: type[Instruction], *operands: Operand, **attributes: Any) -> Value:
    """Any op, with its attributes under their names in HLO text, and `shape=` if it needs one."""
    values = [as_value(operand) for operand in operands]
    builder = builder_of(values)
    try:
        node = op(*[value.node for value in values], **attributes)
    except XlaError as error:
        error.location = error.location or caller_location()
        raise
    return adopt(Value(node), builder)


def elementwise(op: type[Instruction], *operands: Operand, **attributes: Any) -> Value:
    """As `apply`, after giving Python numbers a type and broadcasting as NumPy does."""
    return apply(op, *broadcast_together(op, alike(*operands)), **attributes)


def as_value(operand: Any, element_type: ElementType | None = None) -> Value:
    """`element_type` is for Python's numbers and lists; anything else has its own."""
    if isinstance(operand, Value):
        return operand
    if isinstance(operand, Instruction):
        return Value(operand)
    if isinstance(operand, tuple):
        check_python_tuple(operand)
        return apply(ops.Tuple, *operand)
    untyped = is_python_number(operand) or isinstance(operand, list)
    try:
        return Value(constant_node(operand, element_type if untyped else None))
    except XlaError as error:
        error.location = caller_location()
        raise


def alike(*operands: Operand) -> list[Value]:
    """Values, in which each Python number has the type of the first operand that has one."""
    typed = [None if is_python_number(operand) else as_value(operand) for operand in operands]
    model = next((value for value in typed if value is not None), None)
    element_type = default_type(operands) if model is None else model.element_type
    return [
        as_value(operand, element_type) if value is None else value
        for operand, value in zip(operands, typed, strict=True)
    ]


def broadcast_together(op: type[Instruction], values: Sequence[Value]) -> list[Value]:
    if not all(value.shape.is_array for value in values):
        return list(values)  # The op itself knows what to say to these.
    dims = _common_dims(op, values, [value.dims for value in values])
    return [value.broadcast_to(dims) for value in values]


def _common_dims(
    op: type[Instruction], values: Sequence[Value], all_dims: Sequence[tuple[int, ...]]
) -> tuple[int, ...]:
    distinct = set(all_dims) - {()}
    if len(distinct) < 2:
        return distinct.pop() if distinct else ()
    try:
        return np.broadcast_shapes(*distinct)
    except ValueError:
        shapes = " and ".join(str(value.shape) for value in values)
        values[0].refuse(
            f"{op.opcode}: {shapes} do not broadcast together",
            help="sizes line up at the last dimension, and must be equal or 1; see broadcast_to",
        )


def builder_of(values: Iterable[Value]) -> Recorder | None:
    for value in values:
        if value.builder:
            return value.builder
    return None


def adopt(value: Value, builder: Recorder | None) -> Value:
    """`value`, recorded in `builder` if there is one, or in the nested function being traced."""
    if builder is None:
        return value
    builder = builder.destination
    return Value(builder.record(value.node), builder)


def combiner(op: type[Instruction], element_type: ElementType) -> Computation:
    """The computation that applies a binary op to two scalars."""
    lhs, rhs = (Parameter(number=i, shape=Shape(element_type), name="xy"[i]) for i in range(2))
    return Computation(f"{op.opcode}_{element_type}", [lhs, rhs, op(lhs, rhs)])


def type_of(spec: TypeSpec) -> ElementType:
    try:
        return ElementType.of(spec)
    except XlaError as error:
        error.location = caller_location()
        raise


def _ints(arguments: Sequence[Any]) -> tuple[int, ...]:
    """Integers given one by one, or as one iterable."""
    if len(arguments) == 1 and isinstance(arguments[0], Iterable):
        return tuple(map(operator.index, arguments[0]))
    return tuple(map(operator.index, arguments))
