"""Splits a convolution over an input with holes into dense ones, which skip the holes."""

from __future__ import annotations

from xla_py.hlo import ops
from xla_py.hlo.attributes import WindowDim
from xla_py.hlo.builder import arrays
from xla_py.hlo.builder.value import Value
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.machine import Machine
from xla_py.passes.constants import constant, filled
from xla_py.passes.for_machine import for_machine
from xla_py.passes.registry import register
from xla_py.passes.rules import RuleSet

RULES = RuleSet()


@register("split-transposed-convolutions")
@for_machine(Machine)
def split_transposed_convolutions(module: Module, machine: Machine) -> bool:
    """The gradient of a strided convolution would spend most of its time multiplying zeros."""
    return RULES.on(machine).apply(module)


@RULES.rule(ops.Convolution, takes_machine=True)
def split_by_phase(node: ops.Convolution, machine: Machine) -> Instruction | None:
    """With holes of period s, outputs that are equal modulo s use the same few taps."""
    depth = node.rhs.shape.size // node.rhs.dims[node.dim_labels.kernel_output_feature]
    if node.shape.size * depth < machine.min_split_convolution:
        return None
    for i, w in enumerate(node.window):
        if w.base_dilation == 1 or w.stride > 1 or w.window_dilation > 1:
            continue
        if (
            w.size % w.base_dilation == 0
            and node.feature_group_count == node.batch_group_count == 1
        ):
            return _phases_as_features(node, i).node
        if w.base_dilation <= machine.max_split_dilation:
            d, period = node.dim_labels.output_spatial[i], w.base_dilation
            size = node.dims[d]
            phases = [_phase(node, i, phase, -(-size // period)) for phase in range(period)]
            merged = (*node.dims[:d], -1, *node.dims[d + 1 :])
            return arrays.stack(phases, d + 1).reshape(merged).slice_along(d, 0, size).node
    return None


def _phases_as_features(node: ops.Convolution, i: int) -> Value:
    """Each phase has equally many taps, so s outputs in a row read the same inputs."""
    labels, w = node.dim_labels, node.window[i]
    period, taps = w.base_dilation, w.size // w.base_dilation
    kernel, d = Value(node.rhs), labels.kernel_spatial[i]
    kernel = (kernel.reverse(d) if w.reversed else kernel).reshape(
        *kernel.dims[:d], taps, period, *kernel.dims[d + 1 :]
    )
    kernel = _merged(kernel.reverse(d + 1), d + 1, labels.kernel_output_feature, is_major=True)

    d, feature = labels.output_spatial[i], labels.output_feature
    low, skipped = w.pad_low // period, period - 1 - w.pad_low % period
    dims = list(node.dims)
    dims[d], dims[feature] = -(-(skipped + dims[d]) // period), period * dims[feature]
    high = dims[d] + taps - 1 - node.lhs.dims[labels.input_spatial[i]] - low
    window = (*node.window[:i], WindowDim(taps, pad_low=low, pad_high=high), *node.window[i + 1 :])
    dense = Value(node.clone([node.lhs, kernel.node], node.shape.with_dims(dims), window=window))
    phases = dense.reshape(*dims[:feature], period, -1, *dims[feature + 1 :])
    return _merged(phases, feature, d, is_major=False).slice_along(
        d, skipped, skipped + node.dims[d]
    )


def _merged(array: Value, moved: int, target: int, is_major: bool) -> Value:
    """Makes one dimension a part of another, which `target` numbers among the rest."""
    order = [d for d in range(array.rank) if d != moved]
    dims = [array.dims[d] for d in order]
    dims[target] *= array.dims[moved]
    order.insert(target + (not is_major), moved)
    return array.transpose(order).reshape(dims)


def _phase(node: ops.Convolution, i: int, phase: int, outputs: int) -> Value:
    """Outputs `phase`, `phase + s`, ... along spatial dimension `i`."""
    labels, w = node.dim_labels, node.window[i]
    dims = tuple(outputs if d == labels.output_spatial[i] else n for d, n in enumerate(node.dims))
    first = (w.pad_low - phase) % w.base_dilation
    taps = len(range(first, w.size, w.base_dilation))
    if not taps:
        return Value(filled(constant(0, node.element_type), dims))
    kernel, d = Value(node.rhs), labels.kernel_spatial[i]
    kernel = (kernel.reverse(d) if w.reversed else kernel).slice_along(
        d, first, w.size, w.base_dilation
    )
    low = (w.pad_low - phase - first) // w.base_dilation
    high = outputs + taps - 1 - node.lhs.dims[labels.input_spatial[i]] - low
    window = (*node.window[:i], WindowDim(taps, pad_low=low, pad_high=high), *node.window[i + 1 :])
    return Value(node.clone([node.lhs, kernel.node], node.shape.with_dims(dims), window=window))
