"""Text that is read and printed again means what it meant, to us and to XLA."""

import gc

import numpy as np
import pytest

from xla_py import Computation, Module, Shape, load, parse_hlo
from xla_py.backends import interpreter
from xla_py.hlo import ops
from xla_py.hlo.attributes import DimLabels, OperandAlias, PadDim, SliceDim, WindowDim
from xla_py.hlo.parser import parse_shape
from xla_py.hlo.printer import print_computation, print_instruction

PRELUDE = """HloModule m
add { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }
neg { a = f32[4,4] parameter(0) ROOT c = f32[4,4] negate(a) }
ENTRY e {
  x = f32[4,4] parameter(0)
  z = f32[] constant(0)
  i = s32[] constant(0)
  p = pred[] constant(true)
  v = f32[1,4,4,1] reshape(x)
"""
ASYNC = "((f32[4,4]), f32[4,4], s32[])"
CALL = 'y = f32[4,4] custom-call(x), custom_call_target="a"'

FORMS = [
    "y = f32[4,4] add(f32[4,4]{1,0} %x, f32[4,4] x)",
    "y = add(x, multiply(x, f32[4,4] broadcast(f32[] constant(1))))",
    "y = dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}, "
    "operand_precision={HIGHEST,default}",
    'y = f32[4,4] add(x, /* ) */ x) /* a */ , metadata={op_type="}" /* } */ op_name="b"} // c',
    "y = f32[4,4] add(x, x),\n sharding={devices=[2,1]<=[2]},\n"
    ' frontend_attributes={a="1",b={"x":1}}',
    'y = f32[4,4] add(x, x), origin={{"a"}}, control-predecessors={z, %i}, backend_config=\'a"b\'',
    "y = f32[4,4] exponential(x), result_accuracy={tolerance={atol=1e-5,rtol=0,ulps=1}}",
    "y = f32[4,4] all-reduce(x), replica_groups=[2,2] <= [2,2]T(1,0), to_apply=add",
    "y = f32[4,4] all-reduce(x), replica_groups=mesh['a'=2,'b'=2], device_ids=(0,2,1,3) {'a'}, "
    "to_apply=add",
    "y = f32[4,4] collective-permute(x), source_target_pairs={{0,1},{1,0}}, channel_id=1",
    f'y = {ASYNC} negate-start(x), async_execution_thread="t"\n u = {ASYNC} negate-update(y)\n'
    "d = f32[4,4] negate-done(u)",
    f'y = {ASYNC} custom-call-start(x), custom_call_target="t", backend_config="q"\n'
    "d = f32[4,4] custom-call-done(y)",
    f"y = {ASYNC} async-start(x), calls=neg\n d = f32[4,4] async-done(y), calls=neg",
    CALL + r', backend_config="\x41\101\n\u00e9é\xff\"", literal=s32[2]{0} {1,2}',
    CALL + ', backend_config={a = 1 : i32, b = "}"}, api_version=API_VERSION_TYPED_FFI',
    CALL + ', backend_config={\n"a": 1,\n"b": {"c": 2}\n}',
    CALL + ", operand_layout_constraints={f32[4,4]{0,1}}, output_to_operand_aliasing={{}: (0, {})}",
    CALL + ", window={size=2 rhs_reversal=1 pad=-1_1}, dim_labels=b0?f_0io->b0f",
    "y = f32[4,4] conditional(p, x, x), true_computation=neg, false_computation=neg",
    "y = f32[4,4] conditional(i, x), branch_computations={%neg}",
    "y = f32[] reduce(x, z), dimensions={0,1}, to_apply={\n"
    "a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }",
    "y = f32[2,4] slice(x), slice={[0:4:2], [0:4]}\n q = f32[] slice(z), slice={}",
    "y = f32[9,3] pad(x, z), padding=1_1_1x-1_0_0",
    "y = f32[1,1,1,1] convolution(v, v), window={size=4x4}, dim_labels=b01f_i01o->b01f",
    "y = f32[4,4]{0,1:T(2,2)(2,1)S(1)} copy(x)\n q = f32[4, 4] { 0, 1 : T(*,2) SC(0:2) } copy(x)",
    "y = f32[]{:T(128)} copy(z)",
    "y: = f32[4,4] negate(x:), metadata={op_name='a} b'}, frontend_attributes={a='}'}",
    "y = f32[4,4] negate(x), backend_config={a=http://b/*}",
    CALL + ", backend_config={a=http://b/*}",
    "y = token[] after-all(x, tuple(z, i), after-all())",
    "y = (f32[2,4], f32[]) reduce-scatter(x, z), dimensions={0}, to_apply=add, "
    "replica_groups={{0,1}}",
    "y = (f32[8,4], f32[]) all-gather(x, z), dimensions={0}, replica_groups={{0,1}}",
    "y = f32[<=4,4] set-dimension-size(x, i), dimensions={0}\n q = f32[?,4] parameter(1)",
    'y = b(f32[4,4]) custom-call(x), custom_call_target="Pin"',
    "y = (f32[2], (s32[], pred[2])) constant(({1, 2}, (3, {true, false})))",
    "y = f32[2] constant({-0, 1})\n q = f32[2] constant({-0.0, 1})\n r = s8[3] constant(1)",
    "y = f16[3] constant({nan, -nan(0x1), 6e-08})\n q = c128[] constant((1e-320, -2))",
    "y = f8e8m0fnu[2] constant({5.877e-39, nan})\n q = f32[] constant(3.4028235e+38)",
    "%ROOT = f32[] negate(z)\n %inf = f32[] negate(%ROOT)\n ROOT.1 = f32[] negate(%inf)",
]

DUMP = """HloModule dump, is_scheduled=true, input_output_alias={ {}: (0, {}, must-alias) }, \
entry_computation_layout={(f32[2,3]{0,1}, /*index=1*/f32[])->f32[2,3]{0,1}}, num_partitions=2

FileNames
1 "model.py"

FunctionNames
1 "f"

FileLocations
1 {file_name_id=1 function_name_id=1 line=3 end_line=3 column=1 end_column=2}

StackFrames
1 {file_location_id=1 parent_frame_id=1}

%second (x: f32[]) -> f32[] {
  ROOT %x = f32[] parameter(0)
}

%unused (x: f32[]) -> f32[] {
  ROOT %x = f32[] parameter(0)
}, execution_thread="other"

%first (x: f32[]) -> f32[] {
  ROOT %x = f32[] parameter(0)
}

ENTRY %main (x: f32[2,3], y: f32[]) -> f32[2,3] {
  %y = f32[] parameter(1)
  %x = f32[2,3]{0,1} parameter(0), metadata={op_name="x" stack_frame_id=1}
  %a = f32[] call(%y), to_apply=%first
  ROOT %n = f32[2,3]{0,1} negate(%x), metadata={op_name="n"}, backend_config={"a":[]}
  %b = f32[] call(%a), to_apply=%second
}
"""
TEXTS = [*(f"{PRELUDE}{form}\n}}" for form in FORMS), DUMP]
IDS = [*(form[:50] for form in FORMS), "dump"]


def last(form):
    return parse_hlo(f"{PRELUDE}{form}\n}}").entry.root


@pytest.mark.parametrize("text", TEXTS, ids=IDS)
def test_printing_is_a_fixed_point(text):
    printed = str(parse_hlo(text))
    assert str(parse_hlo(printed)) == printed


@pytest.mark.parametrize("text", TEXTS, ids=IDS)
def test_xla_reads_our_text_as_it_reads_the_original(text):
    xla = pytest.importorskip("jaxlib._hlo")
    options = xla.HloPrintOptions()
    options.print_large_constants = True
    ours, theirs = (xla.hlo_module_from_text(t) for t in (str(parse_hlo(text)), text))
    assert ours.to_string(options) == theirs.to_string(options)


@pytest.mark.parametrize("text", TEXTS, ids=IDS)
def test_the_quick_and_the_general_path_agree(text):
    assert str(parse_hlo(text.replace("y = ", "y  =  "))) == str(parse_hlo(text))


def test_a_dump_keeps_its_header_order_and_annotations():
    module = parse_hlo(DUMP)
    assert module.name == "dump"
    assert module.annotations == {"is_scheduled": "true", "num_partitions": "2"}
    assert module.input_output_alias == {OperandAlias((), 0): "must-alias"}
    assert module.signature.result.minor_to_major == (0, 1)
    assert [c.name for c in module.embedded] == ["unused"]
    assert [node.name for node in module.entry] == ["y", "x", "a", "n", "b"]
    assert print_instruction(module.entry.root) == (
        'n = f32[2,3]{0,1} negate(x), metadata={op_name="n"}, backend_config={"a":[]}'
    )
    assert '1 "model.py"' in str(module)


def test_attributes_have_their_declared_types():
    assert last("y = slice(x), slice={[0:4:2], [1:3]}").slice == (SliceDim(0, 4, 2), SliceDim(1, 3))
    assert last("y = pad(x, z), padding=1_2_3x-1_0").padding == (PadDim(1, 2, 3), PadDim(-1, 0))
    call = last(CALL + ", window={size=3 stride=2 pad=1_0 rhs_dilate=4}, dim_labels=f0b_oi0->0bf")
    assert call.window == (WindowDim(3, 2, 1, 0, 1, 4),)
    assert call.dim_labels == DimLabels(2, 0, (1,), 1, 0, (2,), 1, 2, (0,))
    opaque = last(CALL + r', backend_config="\000\xffé\n"').backend_config
    assert opaque.encode(errors="surrogateescape") == b"\0\xff\xc3\xa9\n"


def test_the_short_async_form_runs_the_op_inside():
    module = parse_hlo(f"{PRELUDE}y = {ASYNC} negate-start(x) d = f32[4,4] negate-done(y) }}")
    x = np.arange(16, dtype=np.float32).reshape(4, 4)
    np.testing.assert_array_equal(interpreter.run(module, [x]), -x)


def test_a_bare_list_of_instructions_is_a_module():
    module = parse_hlo("x = f32[2] parameter(0)\ny = negate(x)")
    assert print_computation(module.entry) == (
        "main {\n  x = f32[2] parameter(0)\n  ROOT y = f32[2] negate(x)\n}"
    )


def test_a_single_instruction_makes_parameters_of_its_operands():
    entry = parse_hlo("f32[2] subtract(f32[2] b, f32[2] a)").entry
    assert [parameter.name for parameter in entry.parameters] == ["b", "a"]


def test_a_file_from_windows_reads_the_same(tmp_path):
    path = tmp_path / "dump.hlo"
    path.write_bytes(DUMP.replace("\n", "\r\n").encode("utf-8-sig"))
    assert str(load(path)) == str(parse_hlo(DUMP))


def test_names_are_made_valid_and_unique():
    computation = Computation("two words")
    node = computation.add(ops.Parameter(number=0, shape=Shape("f32"), name="x"))
    for name in ["x", "x.1", "f32", "2 é", "__x", "ROOT", "x"]:
        node = computation.add(ops.Negate(node, name=name))
    names = [node.name for node in parse_hlo(str(Module("1/m", computation))).entry]
    assert names == ["x", "x.2", "x.1", "f32_", "a__", "a_x", "ROOT", "x.3"]


def test_a_long_chain_needs_no_recursion():
    lines = [f"v{i + 1} = f32[] negate(v{i})" for i in range(20_000)]
    module = parse_hlo("\n".join(["v0 = f32[] parameter(0)", *lines]))
    assert str(module).count("negate") == 20_000
    assert gc.isenabled()


@pytest.mark.parametrize("text", ["f32[]", "(s4[2,<=3]{0,1:E(4)}, (), (token[], pred[?]))"])
def test_shapes_print_as_they_are_written(text):
    assert str(parse_shape(text)) == text
