"""Passes: functions that change a module in place, and the means to write and run them."""

from xla_py.passes import barriers, cse, dce, fold_ranges, loops, narrowing, simplify
from xla_py.passes.for_machine import for_machine
from xla_py.passes.loops.duplicates import merge_invariants
from xla_py.passes.registry import Pass, lookup, name_of, register, registered
from xla_py.passes.rules import RuleSet
from xla_py.passes.runner import PassReport, run, run_pipeline

OPTIMIZATIONS: list[Pass] = [
    dce.dce,  # First, since a dead user hides that a value has only one.
    simplify.simplify,
    loops.simplify_loops,  # After simplify, which exposes counters; it simplifies what it changes.
    fold_ranges.fold_ranges,  # After simplify-loops has moved constant bounds into the loops.
    narrowing.narrow,  # After the simplifier, which finds the slices.
    cse.cse,  # Late, to merge the constants that the others make.
    merge_invariants,  # After CSE, which shows what was hoisted twice.
    barriers.drop_barriers,  # After CSE, or checkpointed values would be kept after all.
]
"""What every backend runs before fusion."""

__all__ = [
    "OPTIMIZATIONS",
    "Pass",
    "PassReport",
    "RuleSet",
    "for_machine",
    "lookup",
    "name_of",
    "register",
    "registered",
    "run",
    "run_pipeline",
]
