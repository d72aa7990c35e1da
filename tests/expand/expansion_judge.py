"""Judges expansions: the interpreter before them, against it after them and the CPU."""

import numpy as np

import xla_py
from xla_py import passes
from xla_py.backends import interpreter
from xla_py.backends.dynamic import DynamicExecutable, has_dynamic_boundary
from xla_py.hlo import ops
from xla_py.hlo.builder import trace
from xla_py.hlo.module import Module
from xla_py.passes.expand import EXPANSIONS
from xla_py.testing import assert_near

CORE = (
    *(ops.Parameter, ops.Constant, ops.Iota, ops.Elementwise, ops.BitcastConvert, ops.Bitcast),
    *(ops.Broadcast, ops.Reshape, ops.Transpose, ops.Reverse, ops.Slice, ops.Pad, ops.Concatenate),
    *(ops.DynamicSlice, ops.DynamicUpdateSlice, ops.Gather, ops.Scatter, ops.Reduction, ops.Dot),
    *(ops.Convolution, ops.Copy, ops.Tuple, ops.GetTupleElement, ops.While, ops.Conditional),
    *(ops.AfterAll, ops.CustomCall, ops.OptBarrier, ops.Sort, ops.Topk, ops.Fft, ops.Cholesky),
    ops.TriangularSolve,
)


def nodes_of(module):
    return [node for each in Module("", module.entry).computations for node in each]


def opcodes_of(module):
    return {node.opcode for node in nodes_of(module)}


def module_of(function, *arguments):
    """The module that `function` builds on parameters like `arguments`."""
    shapes = [xla_py.Literal(argument).shape for argument in arguments]
    return Module("test", trace(function, *shapes))


def assert_core(module):
    for node in nodes_of(module):
        assert isinstance(node, CORE), node
        assert not isinstance(node, ops.StochasticConvert)
        assert not any(leaf.dynamic for _, leaf in node.shape.leaves()), node
        if isinstance(node, ops.Elementwise | ops.BitcastConvert):
            assert all(operand.dims == node.dims for operand in node.operands), node
        if isinstance(node, ops.Reduction | ops.Scatter):
            scalar_code = ops.Parameter | ops.Constant | ops.Elementwise | ops.BitcastConvert
            for inner in node.to_apply:
                assert isinstance(inner, scalar_code | ops.Tuple) and not inner.dims, inner


def expanded(module):
    module = xla_py.parse_hlo(module) if isinstance(module, str) else module.clone()
    assert passes.run(module, *EXPANSIONS)
    assert_core(module)
    assert not passes.run(module, *EXPANSIONS)
    return module


def check(module, *arguments, rtol=0.0, atol=0.0, on_cpu=True):
    """Expands a module, its text or a function of values, and gives the expanded module."""
    if isinstance(module, str):
        module = xla_py.parse_hlo(module)
    elif callable(module):
        module = module_of(module, *arguments)
    expected = interpreter.run(module, arguments)
    after = expanded(module)
    executable = xla_py.compile(after, "interpreter")
    if has_dynamic_boundary(module):
        executable = DynamicExecutable(
            module.clone(), lambda _: xla_py.compile(after, "interpreter")
        )
    assert_near(executable(*arguments), expected, rtol=rtol, atol=atol)
    if on_cpu:
        assert_near(xla_py.compile(module)(*arguments), expected, rtol=rtol, atol=atol)
    return after


def normal(*dims, seed=0, dtype=np.float32):
    return np.asarray(np.random.default_rng([seed, *dims]).standard_normal(dims), dtype)


def integers(*dims, low=-4, high=5, seed=0, dtype=np.float32):
    """Small whole numbers, whose sums are exact and which often tie."""
    return np.asarray(np.random.default_rng([seed, *dims]).integers(low, high, dims)).astype(dtype)
