"""Dots and convolutions become `contract` ops whose operands suit the register tile."""

from __future__ import annotations

from dataclasses import replace

from xla_py.backends.cpu.machine import Cpu, current_cpu
from xla_py.backends.cpu.products.planning import plan
from xla_py.backends.cpu.products.winograd import with_fewer_multiplications
from xla_py.backends.cpu.products.words import (
    convolution_in_words,
    corrected,
    dot_in_words,
)
from xla_py.backends.cpu.weights import likely_weights
from xla_py.hlo import ops
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.hlo.ops.internal import Layer
from xla_py.machine.costs import LIKELY_TRIPS
from xla_py.passes.for_machine import for_machine
from xla_py.passes.fusion.outlining import on_one_core
from xla_py.passes.loops.induction import trip_count
from xla_py.passes.lowering.einsum import Einsum
from xla_py.passes.registry import register
from xla_py.passes.rules import RuleSet

RULES = RuleSet()


@register("cpu-lower-products")
@for_machine(current_cpu)
def lower_products(module: Module, machine: Cpu) -> bool:
    """Picks each product's vector dimension, packs operands with `copy`, and splits long sums."""
    given = (x for x in module.entry if isinstance(x, ops.Parameter | ops.Constant))
    fits = sum(node.shape.nbytes for node in given) <= machine.l3_bytes // 2
    machine, changed = replace(machine, keeps_arguments=fits), False
    loops = [
        x for computation in module.computations for x in computation if isinstance(x, ops.While)
    ]
    serial = set(on_one_core(module)) if loops else ()
    for loop in loops:
        trips = min(trip_count(loop) or LIKELY_TRIPS, LIKELY_TRIPS)
        cores = 1 if loop.body in serial else machine.cores
        changed |= RULES.on(replace(machine, trips=trips, cores=cores)).apply_to(loop.body)
    weights = set(likely_weights(module.entry, machine))
    for layer in (x for x in module.entry if isinstance(x, Layer) and not x.number):
        passed = zip(layer.body.parameters, layer.operands, strict=False)
        weights.update([parameter for parameter, operand in passed if operand in weights])
    return RULES.on(replace(machine, weights=frozenset(weights))).apply(module) or changed


@RULES.rule(ops.Dot, takes_machine=True)
def lower_dot(node: ops.Dot, machine: Cpu) -> Instruction:
    einsum = Einsum.of_dot(node, dot_in_words(node, machine))
    return corrected(plan(einsum, machine), node, machine).astype(node.element_type).node


RULES.rule(ops.Convolution, takes_machine=True)(with_fewer_multiplications)


@RULES.rule(ops.Convolution, takes_machine=True)
def lower_convolution(node: ops.Convolution, machine: Cpu) -> Instruction:
    einsum = Einsum.of_convolution(node, convolution_in_words(node, machine))
    return plan(einsum, machine).reshape(node.dims).astype(node.element_type).node
