"""3 x 3 convolutions with a quarter of the multiplications, by Winograd's minimal filtering.

A tile of outputs is `A' [(G g G') * (B' d B)] A`, for a filter `g` and the inputs `d` that the tile
needs. The product in the middle is elementwise, so over the features it is one matrix product for
each place in the tile. The filter's gradient takes the same steps, with `A` and `G` transposed.

The transforms would spread a NaN or an infinity over a whole tile. Any that a direct convolution
would give shows in this result too, and the direct one then runs after all.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from xla_py.backends.cpu.machine import Cpu
from xla_py.backends.cpu.products.planning import panel_width, plan
from xla_py.hlo import ops
from xla_py.hlo.attributes import WindowDim
from xla_py.hlo.builder import arrays, control
from xla_py.hlo.builder.value import Value
from xla_py.hlo.decisions import Option, cheapest
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.ops.internal import Transform, Windows
from xla_py.hlo.types import ElementType, Kind
from xla_py.machine import costs
from xla_py.passes.lowering.einsum import Einsum, Labelled

_TAPS = 3
_POINTS = {
    2: (0, 1, -1),
    # These round several times less than 0, 1 and 2 do.
    4: (0, Fraction(5, 8), Fraction(-5, 8), Fraction(3, 2), Fraction(-3, 2)),
}
"""For each side of a tile of outputs: where polynomials are evaluated, besides at infinity."""

_F32 = ElementType.F32
_MAGNITUDE, _INFINITY = 0x7FFF_FFFF, 0x7F80_0000

Matrix = Sequence[Sequence[Fraction]]


class _Matrices(NamedTuple):
    inputs: Matrix
    filter: Matrix
    outputs: Matrix


class _Problem(NamedTuple):
    """A convolution of `batch` images, or its filter's gradient."""

    is_gradient: bool
    batch: int
    places: tuple[int, ...]
    ins: int
    outs: int

    def tiles(self, side: int) -> tuple[int, ...]:
        return (self.batch, *(-(-size // side) for size in self.places))


def with_fewer_multiplications(node: ops.Convolution, machine: Cpu) -> Instruction | None:
    if not (problem := _problem(node)):
        return None
    prices = {side: _price(problem, side, machine) for side in (1, *_POINTS)}
    options = {
        Option(
            f"Winograd, in tiles of {n} x {n}" if n > 1 else "direct",
            costs.instructions_ns(machine, price),
        ): n
        for n, price in prices.items()
    }
    decision = cheapest("convolution", options)
    if (side := options[decision.chosen]) == 1:
        return None
    images = Value(node.lhs).astype(_F32).transpose(node.input_order)
    other = Value(node.rhs).astype(_F32).transpose(node.kernel_order)
    if flipped := [d for d, w in enumerate(node.window) if w.reversed]:
        other = other.reverse(flipped)
    if problem.is_gradient:
        images, other = images.transpose(3, 1, 2, 0), other.transpose(2, 0, 1, 3)
    images = _padded(images, node.window, problem, side)
    inputs = _transformed_inputs(images, side)
    inputs.node.decisions = (decision,)
    fast = (_gradient if problem.is_gradient else _forward)(inputs, other, problem, side, machine)
    is_finite = (fast.view("s32") & _MAGNITUDE).max(range(1, fast.rank)).max() < _INFINITY
    direct = _direct_gradient if problem.is_gradient else _direct_forward
    branches = [lambda fast, *_: fast, lambda _, x, y: direct(x, y, problem, side)]
    result = control.conditional(is_finite, branches, fast, images, other)
    result = (
        result.transpose(2, 0, 1, 3) if problem.is_gradient else _untiled(result, problem, side)
    )
    return result.transpose(map(node.output_order.index, range(4))).astype(node.element_type).node


def _direct_forward(images: Value, filter: Value, problem: _Problem, side: int) -> Value:
    """In tiles, from the padded images. It seldom runs, so is one kernel, and packs nothing."""
    taps = WindowDim(_TAPS)
    windows = Value(Windows(images.node, window=(WindowDim(1), taps, taps, WindowDim(problem.ins))))
    batch, high, wide = problem.tiles(side)
    summed = {"tap": _TAPS, "taps": _TAPS * problem.ins}
    sizes = {"batch": batch, "high": high, "row": side, "wide": wide, "column": side} | summed
    lhs = Labelled(windows.reshape(sizes.values()), tuple(sizes))
    rhs = Labelled(filter.reshape(*summed.values(), problem.outs), (*summed, "out"))
    order = "batch", "high", "wide", "row", "column", "out"
    einsum = Einsum(lhs, rhs, {label: (sizes | rhs.sizes)[label] for label in order}, _F32)
    loops = "batch", "high", "row", "column", "wide", "out"
    return einsum.contracted(order, loops).value.reshape(-1, side, side, problem.outs)


def _direct_gradient(images: Value, errors: Value, problem: _Problem, side: int) -> Value:
    """It takes the padded images, so that those without padding need not be stored too."""
    # The spare padding would meet zeros, which could make NaN.
    spans = (size + _TAPS - 1 for size in problem.places)
    images = images.slice((0, size) for size in (problem.batch, *spans, problem.ins))
    precision = "highest", "highest"
    return arrays.convolution(
        images, errors, dim_labels="f01b_i01o->01bf", operand_precision=precision
    )


def _problem(node: ops.Convolution) -> _Problem | None:
    types = {x.element_type for x in (node, *node.operands)}
    if any(type.kind is not Kind.FLOAT or type.bits > 32 for type in types):
        return None
    if len(node.window) != 2 or node.feature_group_count * node.batch_group_count > 1:
        return None
    if any((w.stride, w.base_dilation, w.window_dilation) != (1, 1, 1) for w in node.window):
        return None
    if "highest" in map(str.lower, node.operand_precision) or node.algorithm:
        return None
    batch, *places, outs = (node.dims[d] for d in node.output_order)
    *taps, ins, _ = (node.rhs.dims[d] for d in node.kernel_order)
    if taps == [_TAPS] * 2:
        return _Problem(False, batch, tuple(places), ins, outs)
    return _Problem(True, ins, tuple(taps), batch, outs) if places == [_TAPS] * 2 else None


def _price(problem: _Problem, side: int, machine: Cpu) -> float:
    """In multiply-adds of vectors. A side of 1 stands for the direct way."""
    ins, outs = (-(-n // machine.lanes) for n in (problem.ins, problem.outs))
    tiles, matrix = math.prod(problem.tiles(side)), problem.ins * outs
    if side == 1:
        # A few outputs would leave lanes empty, so those run along the sum instead.
        along_sum = problem.outs * (_TAPS**2 * ins * machine.row_dot_factors[0] + machine.lane_sum)
        return min(_TAPS**2 * matrix * (tiles + machine.packing), tiles * along_sum)
    points = (side + _TAPS - 1) ** 2
    filter_bytes = points * matrix * machine.vector_bytes
    caches = sum(filter_bytes > size for size in (machine.l2_bytes, machine.l3_bytes // 2))
    transforms = tiles * (points * (ins + outs) + side**2 * outs) + points * matrix * 2**caches
    work: float = tiles * points * matrix + machine.winograd_transform * side * transforms
    return machine.winograd_margin * work + machine.winograd_overhead


@functools.cache
def _matrices(side: int) -> _Matrices:
    """By the construction of Toom and Cook."""
    points = list(map(Fraction, _POINTS[side]))

    def with_roots(roots: Sequence[Fraction]) -> list[Fraction]:
        coefficients = [Fraction(1), *[Fraction(0)] * len(points)]
        for root in roots:
            raised = [Fraction(0), *coefficients]
            coefficients = [a - root * b for a, b in zip(raised, coefficients, strict=False)]
        return coefficients

    def powers(count: int) -> list[list[Fraction]]:
        at_infinity = [Fraction(i == count - 1) for i in range(count)]
        return [*([point**i for i in range(count)] for point in points), at_infinity]

    others = [[q for q in points if q != p] for p in points]
    scales = [math.prod(p - q for q in rest) for p, rest in zip(points, others, strict=True)]
    filter = [
        [x / scale for x in row] for row, scale in zip(powers(_TAPS), [*scales, 1], strict=True)
    ]
    return _Matrices(
        [*map(with_roots, others), with_roots(points)], filter, _transposed(powers(side))
    )


def _transposed(matrix: Matrix) -> Matrix:
    return list(zip(*matrix, strict=True))


def _transform(x: Value, matrix: Matrix, first: int) -> Value:
    """Along two neighbouring dimensions."""
    denominator = math.lcm(*(entry.denominator for row in matrix for entry in row))
    numerators = tuple(tuple(int(entry * denominator) for entry in row) for row in matrix)
    dimensions = first, first + 1
    return Value(
        Transform(x.node, numerators=numerators, denominator=denominator, dimensions=dimensions)
    )


def _padded(images: Value, window: Sequence[WindowDim], problem: _Problem, side: int) -> Value:
    """As the window asks, and further to fill the last tiles."""
    pairs = zip(window, problem.places, strict=True)
    padding = [(w.pad_low, w.pad_high + -places % side) for w, places in pairs]
    return images.pad([(0, 0), *padding, (0, 0)]) if any(map(any, padding)) else images


def _transformed_inputs(images: Value, side: int) -> Value:
    along = WindowDim(side + _TAPS - 1, side)
    tiles = Windows(images.node, window=(WindowDim(1), along, along, WindowDim(images.dims[3])))
    return _transform(Value(tiles), _matrices(side).inputs, 5)


def _in_tiles(images: Value, side: int) -> Value:
    batch, high, wide, features = images.dims
    if high % side or wide % side:
        images = images.pad([(0, 0), (0, -high % side), (0, -wide % side), (0, 0)])
    tiles = images.reshape(batch, -(-high // side), side, -1, side, features)
    return tiles.transpose(0, 1, 3, 2, 4, 5).reshape(-1, side, side, features)


def _untiled(tiles: Value, problem: _Problem, side: int) -> Value:
    batch, high, wide = problem.tiles(side)
    images = tiles.reshape(batch, high, wide, side, side, -1).transpose(0, 1, 3, 2, 4, 5)
    images = images.reshape(batch, high * side, wide * side, -1)
    return images.slice((0, size) for size in (batch, *problem.places, problem.outs))


def _forward(inputs: Value, filter: Value, problem: _Problem, side: int, machine: Cpu) -> Value:
    span, matrices = side + _TAPS - 1, _matrices(side)
    lhs = Labelled(inputs.reshape(-1, span**2, problem.ins), ("tile", "point", "in"))
    panels = Labelled(filter, ("high", "wide", "in", "lane"))
    panels = panels.cut("lane", "panel", panel_width(problem.outs, _F32.itemsize, machine))
    packed = _transform(
        panels.ordered(("panel", "high", "wide", "in", "lane")).value, matrices.filter, 1
    )
    packed = packed.reshape(packed.dims[0], span**2, problem.ins, -1)
    rhs = Labelled(packed, ("panel", "point", "in", "lane"))
    order = "tile", "point", "panel", "lane"
    einsum = Einsum(lhs, rhs, {label: (lhs.sizes | rhs.sizes)[label] for label in order}, _F32)
    # Tile by tile, the transformed images stay in cache, but the filter is read again and again.
    is_large = packed.shape.nbytes > min(machine.winograd_filter_bytes, lhs.value.shape.nbytes)
    are_few = 2 < machine.cores > lhs.sizes["tile"] // machine.tile_rows  # For cores to share.
    loops = ("panel", "point", "tile", "lane") if is_large or are_few else ()
    products = einsum.contracted(order, loops).value
    products = products.reshape(products.dims[0], span, span, -1)
    if products.dims[-1] > problem.outs:
        products = products.slice_along(-1, 0, problem.outs)
    return _transform(products, matrices.outputs, 1)


def _gradient(inputs: Value, errors: Value, problem: _Problem, side: int, machine: Cpu) -> Value:
    span, matrices = side + _TAPS - 1, _matrices(side)
    errors = _transform(_in_tiles(errors, side), _transposed(matrices.outputs), 1)
    lhs = Labelled(inputs.reshape(-1, span**2, problem.ins), ("tile", "point", "in"))
    rhs = Labelled(errors.reshape(-1, span**2, problem.outs), ("tile", "point", "out"))
    result = {"point": span**2, "in": problem.ins, "out": problem.outs}
    sums = plan(Einsum(lhs.squeezed(), rhs.squeezed(), result, _F32), machine)
    return _transform(sums.reshape(span, span, problem.ins, -1), _transposed(matrices.filter), 0)
