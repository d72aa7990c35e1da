"""Static slices, pads and concatenates."""

from __future__ import annotations

from collections.abc import Sequence

from xla_py.hlo import ops
from xla_py.hlo.attributes import SliceDim
from xla_py.hlo.instruction import Instruction
from xla_py.passes.constants import filled, has_value, uniform_scalar
from xla_py.passes.rules import RuleSet

RULES = RuleSet()

# Each slice searches the pieces, so a huge concatenate with as many slices would be quadratic.
_MAX_PIECES_SEARCHED = 1024


def window(start: int, size: int, stride: int = 1) -> SliceDim:
    """The slice of `size` elements, in the one spelling that lets equal slices be merged."""
    return SliceDim(start, start + (size - 1) * stride + 1, stride if size > 1 else 1)


def sliced(node: Instruction, windows: Sequence[SliceDim]) -> Instruction:
    result = ops.Slice(node, slice=tuple(windows))
    return node if result.dims == node.dims else result


@RULES.rule(ops.Slice)
def slice_everything(node: ops.Slice) -> Instruction | None:
    return node.operand if node.operand.dims == node.dims else None


@RULES.rule(ops.Slice)
def merge_slices(node: ops.Slice) -> Instruction | None:
    inner = node.operand
    if type(inner) is not ops.Slice:
        return None
    windows = [
        window(first.start + second.start * first.stride, size, first.stride * second.stride)
        for first, second, size in zip(inner.slice, node.slice, node.dims, strict=True)
    ]
    return sliced(inner.operand, windows)


@RULES.rule(ops.Slice)
def slice_before_broadcast(node: ops.Slice) -> Instruction | None:
    inner = node.operand
    if type(inner) is not ops.Broadcast:
        return None
    source = sliced(inner.operand, [node.slice[axis] for axis in inner.dimensions])
    return inner.clone([source], shape=node.shape.with_layout(None))


@RULES.rule(ops.Slice)
def slice_of_pieces(node: ops.Slice) -> Instruction | None:
    """A slice of a concatenate is made from the pieces that it touches."""
    whole = node.operand
    if type(whole) is not ops.Concatenate or len(whole.operands) > _MAX_PIECES_SEARCHED:
        return None
    (axis,) = whole.dimensions
    start, limit, stride = window(node.slice[axis].start, node.dims[axis], node.slice[axis].stride)
    touched: list[Instruction] = []
    offset = skipped = 0
    for piece in whole.operands:
        end = offset + piece.dims[axis]
        if end <= start:
            skipped = end
        elif offset < limit:
            touched.append(piece)
        offset = end
    if len(touched) == 1:
        source = touched[0]
    elif len(touched) < len(whole.operands) and len(whole.users) == 1:
        source = ops.Concatenate(*touched, dimensions=(axis,))
    else:
        return None
    windows = list(node.slice)
    windows[axis] = SliceDim(start - skipped, limit - skipped, stride)
    return sliced(source, windows)


@RULES.rule(ops.Slice)
def slice_of_pad(node: ops.Slice) -> Instruction | None:
    """A slice that reads only padding is a broadcast; one that reads none skips the pad."""
    pad = node.operand
    if type(pad) is not ops.Pad:
        return None
    source, fill = pad.operands
    windows = []
    for cut, size, (low, _, interior), length in zip(
        node.slice, node.dims, pad.padding, source.dims, strict=True
    ):
        step = interior + 1
        first, end, stride = window(cut.start - low, size, cut.stride)
        source_end = (length - 1) * step + 1
        if end <= 0 or first >= source_end:
            return filled(fill, node.dims)
        if first >= 0 and end <= source_end and first % step == 0 == (size - 1 and stride % step):
            windows.append(window(first // step, size, stride // step))
    return sliced(source, windows) if len(windows) == len(node.dims) else None


@RULES.rule(ops.Pad)
def pad_that_only_crops(node: ops.Pad) -> Instruction | None:
    windows = []
    for (low, high, interior), length in zip(node.padding, node.operand.dims, strict=True):
        if low > 0 or high > 0 or (interior and length > 1):
            return None
        windows.append(SliceDim(-low, length + high))
    return sliced(node.operand, windows)


@RULES.rule(ops.Pad, ops.Concatenate)
def join_equal_fills(node: Instruction) -> Instruction | None:
    """Pieces and padding that are one scalar throughout make a broadcast of it."""
    first = uniform_scalar(node.operands[0])
    if first and all(same_bits(first, uniform_scalar(piece)) for piece in node.operands[1:]):
        return filled(first, node.dims)
    return None


def same_bits(a: Instruction, b: Instruction | None) -> bool:
    if isinstance(a, ops.Constant) and isinstance(b, ops.Constant) and has_value(a):
        return a.literal.fingerprint() == b.literal.fingerprint()
    return a is b


@RULES.rule(ops.Concatenate)
def rejoin_slices(node: ops.Concatenate) -> Instruction | None:
    """Neighbouring slices of one array, put back together in order, are one slice."""
    (axis,) = node.dimensions
    first = node.operands[0]
    if type(first) is not ops.Slice:
        return None
    windows, end = list(first.slice), first.slice[axis].start
    for piece in node.operands:
        windows[axis] = SliceDim(end, end := end + piece.dims[axis])
        if type(piece) is not ops.Slice or piece.operand is not first.operand:
            return None
        if list(piece.slice) != windows:
            return None
    windows[axis] = SliceDim(first.slice[axis].start, end)
    return sliced(first.operand, windows)
