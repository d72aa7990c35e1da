"""Builds modules from Python functions, and judges the CPU backend by the interpreter."""

import numpy as np

import xla_py
from xla_py.backends import cpu
from xla_py.hlo import ops
from xla_py.hlo.builder.tracing import trace
from xla_py.passes.planning.plan import Launch, Move, Parts, While, launches_in, steps_in
from xla_py.testing import assert_near


def module_of(function, *shapes):
    return xla_py.Module("test", trace(function, *shapes))


def small_integers(module, seed=0):
    """Arguments on which sums and products are exact, whatever their order."""
    rng = np.random.default_rng(seed)
    return [
        rng.integers(0, 5, p.dims).astype(p.element_type.dtype) for p in module.entry.parameters
    ]


def check(module, arguments=None, tolerance=0.0, machine=None):
    module = xla_py.parse_hlo(module) if isinstance(module, str) else module
    arguments = small_integers(module) if arguments is None else arguments
    expected = xla_py.compile(module, "interpreter")(*arguments)
    result = xla_py.compile(module, machine=machine)(*arguments)
    assert_near(result, expected, atol=tolerance, rtol=tolerance)
    return cpu.lower(module.clone(), machine)


def kernels(lowered):
    """For each kernel, its fusions."""
    launches = (step for step in steps_in(lowered.plan.steps) if isinstance(step, Launch))
    return [[n for n in step.kernel.calls if isinstance(n, ops.Fusion)] for step in launches]


def most_blocks(lowered):
    """With one, no other thread takes part."""
    return max(launch.kernel.blocks for launch, _ in launches_in(lowered.plan.steps))


def bytes_copied(steps):
    copies = (step for step in steps if isinstance(step, Move))
    return sum(copy.source.nbytes for copy in copies if copy.source.place != copy.target.place)


def loop_of(lowered):
    """The one outermost loop, whole or as each part runs it."""
    levels = (step.plan.steps if isinstance(step, Parts) else [step] for step in lowered.plan.steps)
    (loop,) = (step for steps in levels for step in steps if isinstance(step, While))
    return loop
