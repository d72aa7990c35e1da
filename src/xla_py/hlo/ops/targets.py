"""The custom-call targets that XLA's own passes, or JAX, write in place of ops."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Integral

from xla_py.hlo.dimensions import (
    DimensionRule,
    Role,
)
from xla_py.hlo.instruction import OPS, Instruction
from xla_py.hlo.ops import checks
from xla_py.hlo.ops.base import on_rows, passing_on, pointwise
from xla_py.hlo.shape import Shape
from xla_py.hlo.sharding import shardy
from xla_py.hlo.types import ElementType, Kind
from xla_py.runtime import ffi_attributes

TO_SHARDS = ("xla.sdy.GlobalToLocalShape", "SPMDFullToShardShape")
"""Custom-call targets that enter a manual computation."""

TO_WHOLE = ("xla.sdy.LocalToGlobalShape", "SPMDShardToFullShape")
"""Those that leave one."""

MARKERS = frozenset(
    {
        *TO_SHARDS,
        *TO_WHOLE,
        "LayoutConstraint",
        "MoveToDevice",
        "MoveToHost",
        "Pin",
        "PinToDevice",
        "SetBound",
        "Sharding",
        "Unpin",
        "annotate_device_placement",
        "control_dep",
        "xla.sdy.FuncResultSharding",
        "xla.sdy.PropagationBarrier",
        "xla.sdy.ShardingGroup",
    }
)
"""Custom-call targets that are notes to the compiler: on one device they give their operands."""

ALLOCATIONS = frozenset({"AllocateBuffer", "CreateBuffer"})
"""Custom-call targets that give an array of unspecified contents, as `lax.empty` does."""

MATH_TARGETS = {
    f"{platform}_{opcode}_ffi": opcode
    for platform in ("cpu", "cu", "hip")
    for opcode in ("lgamma", "digamma")
}
"""The internal op that each of JAX's elementwise targets stands for."""


def math_op(node: Instruction) -> Instruction | None:
    """The op that `node` stands for, unattached, if it is a call of one of `MATH_TARGETS`."""
    opcode = MATH_TARGETS.get(getattr(node, "custom_call_target", ""))
    return OPS[opcode](*node.operands, shape=node.shape, name=node.name) if opcode else None


def rule_of_target(node: Instruction, target: str, config: str) -> DimensionRule | None:
    """What we know of a custom call's dimensions, or else what it states itself."""
    if target in MARKERS:
        given = [leaf for x in node.operands for _, leaf in x.shape.leaves()]
        results = [leaf for _, leaf in node.shape.leaves()]
        is_border = target in TO_SHARDS + TO_WHOLE
        return passing_on(node) if given[: len(results)] == results and not is_border else None
    if target in MATH_TARGETS or (target in ALLOCATIONS and node.shape.is_array):
        return pointwise(node)
    if target in ("TopK", "xla_py.sort"):
        return _on_rows_if_they_fit(node, 1, Role.KEPT)
    if target == "xla_py.fft":
        return _on_rows_if_they_fit(node, ffi_attributes.parse(config).get("rank"), Role.BATCHED)
    if _is_on_matrices(target):
        return _on_rows_if_they_fit(node, 2, Role.BATCHED)
    return shardy.stated_rule(node)


def is_library_target(target: str) -> bool:
    """Whether it is a function of ours, which only computes its results."""
    return target in ("xla_py.sort", "xla_py.fft") or _is_on_matrices(target)


def _is_on_matrices(target: str) -> bool:
    return target.startswith(("lapack_", "tridiagonal_solve_")) and target.endswith("_ffi")


def _on_rows_if_they_fit(node: Instruction, inner: object, role: Role) -> DimensionRule | None:
    """Only the library checks such a call, when it runs."""
    largest = max((x.dims for x in node.operands), key=len, default=())
    if not isinstance(inner, Integral) or not 0 < int(inner) <= len(largest):
        return None
    rows = largest[: -int(inner)]
    arrays = [x.shape for x in node.operands] + [leaf for _, leaf in node.shape.leaves()]
    fits = all(array.is_array and array.dims[: len(rows)] == rows for array in arrays)
    return on_rows(node, int(inner), role) if fits else None


def check_signature(node: Instruction, target: str) -> None:
    if target in _SIGNATURES:
        fits, usage = _SIGNATURES[target]
        operands = Shape.tuple_of(operand.shape for operand in node.operands)
        if not fits(operands.elements, node.shape):
            node.fail(f'"{target}" {usage}, but turns {operands} into {node.shape}')


def _is_with_sizes(parts: tuple[Shape, ...], array: Shape) -> bool:
    expected = Shape.tuple_of([array, *[Shape(ElementType.S32)] * array.rank])
    return array.is_array and checks.compatible(Shape.tuple_of(parts), expected)


def _is_top_k(operands: tuple[Shape, ...], result: Shape) -> bool:
    if len(operands) != 1 or len(result.elements) != 2:
        return False
    (x,), (values, indices) = operands, result.elements
    return (
        x.element_type.kind in Kind.REAL | Kind.PRED
        and (values.element_type, indices.element_type) == (x.element_type, ElementType.S32)
        and values.rank == x.rank > 0
        and values.dims == indices.dims == (*x.dims[:-1], min(values.dims[-1], x.dims[-1]))
    )


def _is_on_each_float(operands: tuple[Shape, ...], result: Shape) -> bool:
    is_float = result.element_type.kind is Kind.FLOAT
    return is_float and len(operands) == 1 and checks.compatible(operands[0], result)


_SIGNATURES: dict[str, tuple[Callable[[tuple[Shape, ...], Shape], bool], str]] = {
    "TopK": (_is_top_k, "takes an array, and gives the first of its values and their s32 indices"),
    "SliceToDynamic": (_is_with_sizes, "takes an array and an s32[] for each of its dimensions"),
    "PadToStatic": (
        lambda operands, result: len(operands) == 1 and _is_with_sizes(result.elements, *operands),
        "takes an array, and gives it with an s32[] for each of its dimensions",
    ),
    **dict.fromkeys(MATH_TARGETS, (_is_on_each_float, "takes floats, and gives the same shape")),
}
