"""How an operand of `dot-general` is stored: in blocks that share a scale, or sparsely."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xla_py.hlo.instruction import Instruction
from xla_py.hlo.ops import checks
from xla_py.hlo.reference.conversion import native, precise
from xla_py.hlo.types import Array, Kind

_SIDE = re.compile(r"(lhs|rhs)\s*=\s*\{([^{}]*)\}")
_FIELD = re.compile(r"(\w+)\s*=\s*(\d{1,18}(?:x\d{1,18})*)\b")


@dataclass(frozen=True)
class Blocking:
    """Along one dimension, a block is runs of `step` elements, and `woven` blocks take turns."""

    size: int
    step: int
    woven: int


@dataclass(frozen=True)
class Scaling:
    """An element stands for `(x - zero) * scale`. The first two are positions of operands."""

    scale: int
    zero: int | None
    blockings: tuple[Blocking, ...]

    def parts(self, sizes: Sequence[int], scales: Sequence[int]) -> Sequence[int | None]:
        """For each dimension, how many equal parts have scales of their own; None for one scale."""
        return [
            None if count == 1 else count // b.woven if b.size * count == size else 1
            for b, size, count in zip(self.blockings, sizes, scales, strict=True)
        ]

    def decode(self, x: Array, operands: tuple[Array, ...]) -> Array:
        def blocks(b: Blocking, k: Array) -> Any:
            return k // (b.size * b.woven) * b.woven + k // b.step % b.woven

        where = np.ix_(*map(blocks, self.blockings, map(np.arange, x.shape)))
        zero = 0 if self.zero is None else precise(operands[self.zero])[where]
        wide = precise(x).astype(np.promote_types(precise(x).dtype, np.int64))
        return np.asarray((wide - zero) * precise(operands[self.scale])[where])


@dataclass(frozen=True)
class Sparsity:
    """One of each `group` elements, `stride` apart, is stored. The operand `slots` says which."""

    slots: int
    dimension: int
    group: int
    stride: int

    def parts(self, sizes: Sequence[int]) -> Sequence[int | None]:
        """For each dimension, how many equal parts can be decoded alone."""
        return [n // self.stride if d == self.dimension else n for d, n in enumerate(sizes)]

    def decode(self, x: Array, operands: tuple[Array, ...]) -> Array:
        d, k = self.dimension, np.arange(x.shape[self.dimension] * self.group)
        stored = k // (self.group * self.stride) * self.stride + k % self.stride
        slot = np.expand_dims(k // self.stride % self.group, checks.other_dims(x.ndim, [d]))
        is_kept = native(operands[self.slots]).take(stored, d) == slot
        return np.where(is_kept, native(x).take(stored, d), np.zeros((), native(x).dtype))


class _Fields:
    """One side's part of a text such as `{lhs={scale_idx=2 strides=0x4} rhs={scale_idx=3}}`."""

    def __init__(self, node: Instruction, key: str, side: str, known: tuple[str, ...]) -> None:
        text = getattr(node, key)
        own = dict(_SIDE.findall(text)).get(side, "")
        self._node, self._name = node, f"{side} of {key}"
        self.values = {name: tuple(map(int, x.split("x"))) for name, x in _FIELD.findall(own)}
        if _SIDE.sub("", text).strip("{} \n") or _FIELD.sub("", own).strip():
            node.fail(f"cannot read {key}={text}")
        if unknown := self.values.keys() - known:
            node.fail(f"{key} has no field {min(unknown)}", f"it has: {', '.join(known)}")

    def numbers(self, field: str, count: int, default: int | None = None) -> tuple[int, ...]:
        found = self.values.get(field, () if default is None else (default,) * count)
        if len(found) != count:
            self._node.fail(f"{self._name} needs {count} numbers for {field}")
        return found

    def operand(self, field: str, kinds: Kind) -> int:
        (position,) = self.numbers(field, 1)
        if not 2 <= position < len(self._node.operands):
            self._node.fail(f"in {self._name}, {field} must name an operand after the first two")
        checks.array(self._node, self._node.operands[position], kinds)
        return position


def scaling_of(node: Instruction, side: str) -> Scaling | None:
    known = ("scale_idx", "zero_idx", "strides", "steps", "block_sizes")
    fields = _Fields(node, "block_scaling_config", side, known)
    if not fields.values:
        return None
    x, scale = getattr(node, side), fields.operand("scale_idx", Kind.REAL)
    zero = fields.operand("zero_idx", Kind.REAL) if "zero_idx" in fields.values else None
    scales = node.operands[scale]
    checks.one_per_dimension(node, f"{scales.name}'s shape", scales.dims, x)
    if zero is not None:
        checks.common_dims(node, [scales, node.operands[zero]])
    stated = (fields.numbers(field, len(x.dims), 0) for field in known[2:])
    blockings = []
    for length, count, stride, step, size in zip(x.dims, scales.dims, *stated, strict=True):
        size = size or max(length // max(count, 1), 1)
        stride, step = (stride, step) if stride != step else (size, size)
        woven = stride // step if stride and step else 0
        is_whole = woven and size % step == 0 and stride % step == 0
        if not is_whole or size * count < length or (woven > 1 and length % (size * woven)):
            node.fail(
                f"the blocks of {side} do not cover it: "
                f"{checks.describe(x)} and {checks.describe(scales)}"
            )
        blockings.append(Blocking(size, step, woven))
    return Scaling(scale, zero, tuple(blockings))


def sparsity_of(node: Instruction, side: str) -> Sparsity | None:
    fields = _Fields(node, "sparsity_config", side, ("sparsity", "dimension", "stride", "idx"))
    if not fields.values:
        return None
    x, slots = getattr(node, side), fields.operand("idx", Kind.INTEGER)
    (kept, group), (stride,) = fields.numbers("sparsity", 2), fields.numbers("stride", 1, 1)
    dimension = checks.one_dimension(node, fields.numbers("dimension", 1, 0), x)
    if kept != 1 or group < 1:
        node.fail(f"sparsity must be 1xN, but is {kept}x{group}")
    if stride < 1 or x.dims[dimension] % stride:
        node.fail(f"the stride {stride} must divide the sparse dimension: {checks.describe(x)}")
    checks.common_dims(node, [x, node.operands[slots]])
    return Sparsity(slots, dimension, group, stride)
