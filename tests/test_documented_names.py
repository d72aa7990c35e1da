"""What the manual of any release has shown stays where it was."""

import pkgutil
import subprocess
import sys

import pytest

NAMES_OF_0_1 = """
ArgumentError Builder Client ElementType.F32 ExecutionError Layout Literal Shape XlaError
backends.cpu.PIPELINE backends.cuda.compile_module backends.interpreter.evaluate cli
client.ParallelError client.memory.memory_report compile compile_mpi compile_replicated
debugging.check debugging.trace_nans device_put drawing.View drawing.to_html export get_include
hlo.builder.Value hlo.builder.apply hlo.computation.Computation hlo.instruction.Instruction
hlo.matcher.ANY hlo.matcher.assert_matches hlo.matcher.capture hlo.matcher.op hlo.matcher.parameter
hlo.module.Module hlo.ops.Abs hlo.ops.Add hlo.ops.Compare hlo.ops.Constant hlo.ops.Convert
hlo.ops.Cosine hlo.ops.Divide hlo.ops.Elementwise hlo.ops.Exponential hlo.ops.Logistic
hlo.ops.Negate hlo.ops.Parameter hlo.ops.Reduce hlo.ops.Reverse hlo.ops.Sine hlo.ops.Subtract
hlo.ops.Tanh hlo.ops.Transpose hlo.parser.parse_shape hlo.printer.print_computation
hlo.printer.print_instruction hlo.verifier.verify jax.jit jax.plugin.compilation_count
jax.plugin.compiler load load_library parse_hlo pass_testing.check pass_testing.check_unchanged
passes.OPTIMIZATIONS passes.RuleSet passes.constants.full_like passes.constants.uniform_number
passes.loops.induction_ranges passes.loops.trip_count passes.register passes.run passes.run_pipeline
passes.simplify.RULES.rule register_custom_call_target register_ffi_type runtime.cuda.memory_stats
runtime.cuda.release_cached_memory runtime.memory_stats runtime.relayout set_num_threads
testing.assert_equal testing.assert_near
"""


@pytest.mark.parametrize("name", NAMES_OF_0_1.split())
def test_it_imports(name):
    if name.startswith("jax."):
        pytest.importorskip("jax")
    assert pkgutil.resolve_name(f"xla_py.{name}") is not None


def test_a_backends_package_is_an_attribute():
    program = "import xla_py; assert xla_py.backends.cpu.PIPELINE"
    subprocess.run([sys.executable, "-c", program], check=True)
