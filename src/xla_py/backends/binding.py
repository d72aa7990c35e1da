"""Describes shapes and custom calls to the runtime, which knows nothing of HLO."""

from __future__ import annotations

from collections.abc import Iterable

from xla_py.errors import ParseError, UnsupportedError
from xla_py.hlo import ops
from xla_py.hlo.shape import Shape
from xla_py.runtime import custom_calls
from xla_py.runtime.call_site import CallDescription, CallSite
from xla_py.runtime.specs import ArraySpec, Spec, TokenSpec, TupleSpec

_API_VERSIONS = {
    "API_VERSION_ORIGINAL": 1,
    "API_VERSION_STATUS_RETURNING": 2,
    "API_VERSION_STATUS_RETURNING_UNIFIED": 3,
    "API_VERSION_TYPED_FFI": 4,
}


def spec_of(shape: Shape, role: str = "") -> Spec:
    if shape.is_tuple:
        elements = (spec_of(e, f"element {i} of {role}") for i, e in enumerate(shape.elements))
        return TupleSpec(tuple(elements), role)
    if not shape.is_array:
        return TokenSpec(role)
    kind = shape.element_type
    return ArraySpec(kind.dtype, shape.dims, shape.minor_to_major, kind.value, str(kind), role)


def bind_custom_call(node: ops.CustomCall, other_targets: Iterable[str] = ()) -> CallSite:
    """Finds the registered target. `other_targets` are more names to suggest if there is none."""
    name = node.custom_call_target
    target = custom_calls.find_target(name)
    if target is None:
        import difflib

        near = difflib.get_close_matches(name, {*custom_calls.target_names(), *other_targets})
        advice = "register it with xla_py.register_custom_call_target or xla_py.load_library"
        guess = f"did you mean {' or '.join(near)}? If not, " if near else ""
        node.unsupported(f'the target "{name}" is not registered', guess + advice)
    try:
        return CallSite(target, describe_custom_call(node))
    except ParseError as error:
        node.unsupported(f"backend_config is not an MLIR dictionary: {error.message}")
    except UnsupportedError as error:
        node.unsupported(error.message, code=error.code)


def describe_custom_call(node: ops.CustomCall) -> CallDescription:
    operands, result = node.operand_layout_constraints, node.shape
    if operands is None:  # Then the layouts in the text bind nobody, and all is row-major.
        operands = tuple(operand.shape.without_layouts() for operand in node.operands)
        result = result.without_layouts()
    aliases = {}
    if node.output_to_operand_aliasing:
        operand_leaves = _leaf_numbers(Shape.tuple_of(operands))
        result_leaves = _leaf_numbers(result)
        for alias in node.output_to_operand_aliasing:
            for path, _ in result.at(alias.output_path).leaves():
                operand_leaf = operand_leaves[(alias.operand, *alias.operand_path, *path)]
                aliases[result_leaves[(*alias.output_path, *path)]] = operand_leaf
    return CallDescription(
        f'custom call "{node.custom_call_target}"',
        tuple(spec_of(shape, f"operand {i} of {node.name}") for i, shape in enumerate(operands)),
        spec_of(result),
        _API_VERSIONS[node.api_version],
        node.backend_config,
        aliases,
        node.location,
    )


def _leaf_numbers(shape: Shape) -> dict[tuple[int, ...], int]:
    return {path: number for number, (path, _) in enumerate(shape.leaves())}
