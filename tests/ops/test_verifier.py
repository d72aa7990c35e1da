"""Each rule of the verifier refuses a module that breaks it, and says why."""

import re

import pytest

from xla_py.errors import VerificationError
from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.module import Module, Signature
from xla_py.hlo.parser import parse_hlo
from xla_py.hlo.shape import Shape
from xla_py.hlo.verifier import verify, verify_instruction

CALLEES = """
sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
less { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = pred[] compare(a, b), direction=LT }
same { ROOT a = f32[] parameter(0) }
spread { a = f32[] parameter(0)  ROOT b = f32[3] broadcast(a), dimensions={} }
never { a = f32[] parameter(0)  ROOT b = pred[] constant(false) }
"""
VALUES = {
    "s": "f32[]",
    "v": "f32[3]",
    "m": "f32[2,3]",
    "q": "f32[3,3]",
    "h": "f16[3]",
    "c": "c64[3]",
    "p": "pred[]",
    "i": "s32[]",
    "u": "u32[]",
    "k": "s32[2,1]",
    "n": "s32[3]",
    "image": "f32[2,5,4]",
    "kernel": "f32[3,4,6]",
    "t": "(f32[3], s32[])",
    "tok": "token[]",
}
PARAMETERS = "\n".join(f"{x} = {VALUES[x]} parameter({i})" for i, x in enumerate(VALUES))

GATHER = (
    "f32[2,3] gather(q, k), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, "
    "index_vector_dim=1, slice_sizes={1,3}"
)
SCATTER = (
    "f32[3,3] scatter(q, k, m), update_window_dims={1}, inserted_window_dims={0}, "
    "scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=sum"
)
CONVOLUTION = "f32[2,3,6] convolution(image, kernel), window={size=3}, dim_labels=b0f_0io->b0f"
DOT = "f32[2] dot(m, v), lhs_contracting_dims={1}, rhs_contracting_dims={0}"
RAGGED = DOT.replace("dot(m, v)", "ragged-dot(m, v, n)").replace("f32[2]", "f32[3,2]")
RAGGED += ", lhs_ragged_dims={1}"
POOL = "f32[3] select-and-scatter(v, v, s), window={size=1}, select=less, scatter=sum"
CUSTOM = 'f32[3] custom-call(v, m), custom_call_target="f"'
ALIASED = CUSTOM + ", output_to_operand_aliasing="
PERMUTE = "f32[3] collective-permute(v), source_target_pairs="
BATCHED = ", operand_batching_dims={0}, start_indices_batching_dims="
BATCHED_GATHER = GATHER.replace("slice_dims={0}", "slice_dims={}").replace("map={0}", "map={1}")

FAULTS = [
    # Any op
    ("f32[3] add(v)", "add: takes 2 operands, but has 1"),
    ("f32[4] add(v, v)", "the result is f32[3], but its shape is written f32[4]"),
    ("f64[3] add(v, v)", "the result is f32[3], but its shape is written f64[3]"),
    # Elementwise
    ("f32[3] add(v, m)", "equal dimensions, but v is f32[3] and m is f32[2,3]"),
    ("f32[3] add(v, h)", "one element type, but v is f32[3] and h is f16[3]"),
    ("f32[3] negate(t)", "needs an array, but t is (f32[3], s32[])"),
    ("s32[3] sine(n)", "needs floating-point or complex elements"),
    ("f32[3] and(v, v)", "needs pred or signed integer or unsigned integer"),
    ("u32[] abs(u)", "needs signed integer or floating-point or complex"),
    ("c64[3] complex(h, h)", "needs f32 or f64 parts"),
    ("pred[3] compare(n, n), direction=LT, type=TOTALORDER", "type=TOTALORDER does not fit"),
    ("f32[3] select(n, v, v)", "needs pred elements"),
    ("f32[3] select(p, v, m)", "equal dimensions"),
    ("f32[3] clamp(i, v, s)", "one element type"),
    ("f32[3] clamp(s, v, m)", "equal dimensions"),
    ("(f32[3]) convert(n)", "gives an array"),
    ("s8[3] stochastic-convert(h, u)", "needs 16 random bits"),
    ("f32[3] reduce-precision(v), exponent_bits=0, mantissa_bits=2", "exponent_bits >= 1"),
    # Values
    ("s32[3] iota(), iota_dimension=1", "dimension 1 in iota_dimension is out of range"),
    ("f32[3] get-tuple-element(v), index=0", "needs a tuple"),
    ("f32[3] get-tuple-element(t), index=2", "index 2 is out of range"),
    ("(f32[3]) tuple(v, v)", "the result is (f32[3], f32[3])"),
    # Movement
    ("f32[2,3] broadcast(v), dimensions={0}", "has size 3, but becomes result dimension 0"),
    ("f32[2,3] broadcast(v), dimensions={}", "one entry per dimension"),
    ("s32[2,3] broadcast(v), dimensions={1}", "the result is f32[2,3]"),
    ("f32[5] reshape(m)", "f32[5] has 5 elements, but m is f32[2,3], which has 6"),
    ("f32[3,2] transpose(m), dimensions={1,2}", "dimension 2 in dimensions is out of range for m"),
    ("f32[3,3] transpose(m), dimensions={1,1}", "a dimension is repeated"),
    ("f32[3] reverse(v), dimensions={-1}", "out of range"),
    ("f32[4] slice(v), slice={[0:4]}", "[0:4] is not a range within dimension 0"),
    ("f32[3] slice(v), slice={[0:3:0]}", "strides must be positive"),
    ("f32[3] pad(v, v), padding=0_0", "the padding value must be f32[]"),
    ("f32[0] pad(v, s), padding=-2_-2", "the negative size -1"),
    ("f32[5] concatenate(v, m), dimensions={0}", "may differ only in dimension 0"),
    ("f32[3] concatenate(), dimensions={0}", "takes at least 1 operand"),
    ("f32[6] concatenate(v, v), dimensions={0,0}", "must name one dimension"),
    ("f64[1] bitcast-convert(v)", "needs a last dimension of 2"),
    ("f64[3] bitcast-convert(c)", "only one is complex"),
    ("f32[4] bitcast(v)", "takes 16 bytes, but v is f32[3], which takes 12"),
    # Dynamic dimensions
    ("s32[] get-dimension-size(v), dimensions={1}", "out of range"),
    ("f32[<=3] set-dimension-size(v, u), dimensions={0}", "the size must be s32[]"),
    ("f32[<=6] dynamic-reshape(m, i, i)", "the list of sizes needs one entry per dimension"),
    ("f32[<=5] dynamic-reshape(m, i)", "holds 5 elements"),
    # Indexing
    ("f32[1,1] dynamic-slice(m, i), dynamic_slice_sizes={1,1}", "the list of starts needs one"),
    ("f32[1] dynamic-slice(v, k), dynamic_slice_sizes={1}", "each start must be a scalar"),
    ("f32[1] dynamic-slice(v, n), dynamic_slice_sizes={1}", "a vector of starts must be s32[1]"),
    ("f32[1,1] dynamic-slice(m, i, u), dynamic_slice_sizes={1,1}", "one element type"),
    ("f32[4] dynamic-slice(v, i), dynamic_slice_sizes={4}", "{4} does not fit"),
    ("f32[2,3] dynamic-update-slice(m, q, i, i)", "the update {3,3} does not fit"),
    (GATHER.replace("(q, k)", "(q, m)"), "needs signed integer or unsigned integer"),
    (GATHER.replace("vector_dim=1", "vector_dim=3"), "index_vector_dim=3 is out of range"),
    (GATHER.replace("vector_dim=1", "vector_dim=0"), "index vectors have 2 entries"),
    (GATHER.replace("{1,3}", "{2,3}"), "dimension 0 is collapsed or batched"),
    (GATHER.replace("{1,3}", "{1,4}"), "slice_sizes {1,4} does not fit"),
    (GATHER.replace("offset_dims={1}", "offset_dims={}"), "a slice keeps 1 dimensions"),
    (GATHER.replace("offset_dims={1}", "offset_dims={2}"), "out of range for rank 2"),
    (GATHER.replace("slice_dims={0}", "slice_dims={1,0}"), "must be in increasing order"),
    (GATHER + BATCHED + "{0}", "repeated in start_index_map and operand_batching_dims"),
    (BATCHED_GATHER + BATCHED + "{0}", "must have equal sizes, but have {3} and {2}"),
    (BATCHED_GATHER + BATCHED + "{1}", "cannot include index_vector_dim"),
    (SCATTER.replace("(q, k, m)", "(q, k)"), "an update for each input"),
    (SCATTER.replace("(q, k, m)", "(q, k, q)"), "the update must have the sizes {2}"),
    (SCATTER.replace("update_window_dims={1}", "update_window_dims={}"), "a window keeps 1"),
    (SCATTER.replace("(q,", "(m,").replace("d_window_dims={0}", "d_window_dims={1}"), "not fit"),
    (SCATTER.replace("=sum", "=less"), "less must give f32[]"),
    # Reductions
    ("f32[3] map(v), to_apply=spread", "spread must give a scalar"),
    ("f32[] reduce(v), dimensions={0}, to_apply=sum", "an init value for each"),
    ("f32[] reduce(v, i), dimensions={0}, to_apply=sum", "the init value must be f32[]"),
    ("f32[3] reduce(v, s), dimensions={1}, to_apply=sum", "out of range"),
    ("s32[] reduce(n, i), dimensions={0}, to_apply=sum", "passes s32[] as parameter 0 of sum"),
    ("f32[] reduce(v, s), dimensions={0}, to_apply=same", "passes 2 arguments to same"),
    ("f32[3] reduce-window(v, s), window={size=1x1}, to_apply=sum", "must have 1 dimensions"),
    ("f32[3] reduce-window(v, s), window={size=1 stride=0}, to_apply=sum", "positive size, stride"),
    (POOL.replace("size=1", "size=2"), "the source must be f32[2]"),
    (POOL.replace("=less", "=sum"), "sum must give pred[]"),
    ("f32[3] sort(v), dimensions={0}, to_apply=sum", "sum must give pred[]"),
    ("(f32[4], s32[4]) topk(v), k=4", "k=4 must fit the last dimension"),
    # Linear algebra
    (DOT.replace("{1}", "{0}"), "contracting dimensions must have equal sizes"),
    (DOT + ", lhs_batch_dims={0}", "batch dimensions must have equal sizes"),
    (DOT + ", lhs_batch_dims={1}", "repeated in lhs_batch_dims and lhs_contracting_dims"),
    (DOT.replace("dot(m, v)", "scaled-dot(m, v, q, v)"), "a scale's sizes must divide"),
    (RAGGED.replace("v, n)", "v, i)"), "needs a list of group sizes"),
    (RAGGED.replace("v, n)", "v, k)"), "needs one list of group sizes, or an array {} of lists"),
    (RAGGED.replace("ragged_dims={1}", "ragged_dims={0}"), "rhs_group_dims must name"),
    (CONVOLUTION.replace("size=3", "size=2"), "the window's size {2} must be the kernel's"),
    (CONVOLUTION.replace("(image,", "(m,"), "dim_labels needs one entry per dimension"),
    (CONVOLUTION + ", feature_group_count=2", "the input has 4 features"),
    (CONVOLUTION + ", batch_group_count=3", "cannot split the batch"),
    (CONVOLUTION + ", feature_group_count=0", "one must be 1 and the other positive"),
    ("c64[3] fft(v), fft_type=FFT, fft_length={3}", "needs complex elements"),
    ("c64[2] fft(h), fft_type=RFFT, fft_length={3}", "needs f32 or f64"),
    ("c64[3] fft(c), fft_type=FFT, fft_length={3,3}", "fft_length needs 1 to 3 sizes"),
    ("f32[8] fft(c), fft_type=IRFFT, fft_length={8}", "the last dimensions must be {5}"),
    ("f32[2,3] cholesky(m)", "needs square matrices"),
    ("f32[2,3] triangular-solve(q, m), left_side=true, transpose_a=ADJOINT", "the rows of b"),
    ("f32[2,3] batch-norm-inference(m, v, v, v, v), epsilon=1, feature_index=0", "must be f32[2]"),
    # Control
    ("f32[] call(v), to_apply=same", "passes f32[3] as parameter 0 of same, but a is f32[]"),
    ("f32[] fusion(s, s), kind=kLoop, calls=same", "passes 2 arguments to same, which takes 1"),
    ("f32[] while(s), condition=same, body=same", "same must give pred[]"),
    ("f32[] while(s), condition=never, body=spread", "spread must give f32[]"),
    ("f32[] conditional(u, s), branch_computations={same}", "chooses by an s32[]"),
    ("f32[] conditional(i, s), branch_computations={same, same}", "for each of its 2 branches"),
    ("f32[] conditional(i, s, s), branch_computations={same, spread}", "spread must give f32[]"),
    ("f32[] scan(v), dimensions={0}, num_carries=1, to_apply=same", "too few operands"),
    ("f32[] scan(v, s), dimensions={0}, num_carries=1, to_apply=less", "the carries last"),
    (CUSTOM.replace('"f"', '"$f"'), "starts with $, which is reserved"),
    (CUSTOM + ", operand_layout_constraints={f32[3]{0}}", "2 operands, but 1 layout constraints"),
    (CUSTOM + ", operand_layout_constraints={f32[3]{0}, f32[3]{0}}", "must be f32[3], but m is"),
    (ALIASED + "{{0}: (0, {})}", "aliases output {0}"),
    (ALIASED + "{{}: (2, {})}", "aliases operand 2"),
    (ALIASED + "{{}: (1, {})}", "aliases f32[3] with part {} of operand 1"),
    (ALIASED + "{{}: (0, {}), {}: (0, {})}", "aliases an output twice"),
    # Random numbers, collectives and transfers
    ("s32[3] rng(i, i), distribution=rng_normal", "needs floating-point"),
    ("f32[3] rng(v, v), distribution=rng_uniform", "each operand must be f32[]"),
    ("(s32[3]) rng-bit-generator(n), algorithm=rng_philox", "gives a state and an array"),
    ("f32[7] all-gather(v), dimensions={0}", "the result is f32[6]"),
    ("f32[3] all-gather(m), dimensions={0}", "keeps the rank"),
    ("f32[2] reduce-scatter(v), dimensions={0}, to_apply=sum", "the result is f32[3]"),
    ("f32[3] all-reduce(v), to_apply=sum, use_global_device_ids=true", "needs a channel_id"),
    (PERMUTE + "{{0,1},{2,1}}", "is a target twice"),
    (PERMUTE + "{{0,1,2}}", "must hold pairs"),
    ("f32[3] all-reduce(v), to_apply=sum, replica_groups={{0,2}}", "from 0 to 1 exactly once"),
    ("s32[] copy-done(t)", "must follow copy-start, but its operand t is a parameter"),
    ("f32[3] all-reduce-done(v)", "must follow all-reduce-start"),
    ("f32[3] all-gather-start(v), dimensions={0}", "needs a tuple of operands and results"),
    ("((f32[]), f32[3]) async-start(s), calls=same", "the result is ((f32[]), f32[])"),
    ("token[] outfeed(v, v)", "the second operand must be token[]"),
    ("token[] outfeed(v, tok), outfeed_shape=f32[2]", "the data must be f32[2]"),
    ("f32[3] infeed(tok)", "needs a tuple that starts with the data"),
]


def entry(root):
    return f"HloModule m\n{CALLEES}\nENTRY main {{\n{PARAMETERS}\nROOT r = {root}\n}}"


def refused(message):
    return pytest.raises(VerificationError, match=re.escape(message))


@pytest.mark.parametrize(("root", "message"), FAULTS)
def test_a_faulty_instruction(root, message):
    with refused(message) as error:
        parse_hlo(entry(root))
    assert error.value.location.line == entry(root).count("\n")


@pytest.mark.parametrize(
    "root",
    [GATHER, SCATTER, CONVOLUTION, DOT, RAGGED, POOL, CUSTOM, "f32[?] negate(v)"],
)
def test_the_faults_start_from_valid_instructions(root):
    assert root.startswith(str(parse_hlo(entry(root)).entry.root.shape.without_layouts()))


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("entry_computation_layout={(f32[2])->f32[2]}", "has 1 parameters, but main takes 2"),
        ("entry_computation_layout={(f32[2], f32[4])->(f32[2], f32[2])}", "b is f32[3]"),
        ("entry_computation_layout={(f32[2], f32[3])->f32[2]}", "r is (f32[2]"),
        ("input_output_alias={ {2}: (0, {}) }", "names output {2}, which does not exist"),
        ("input_output_alias={ {0}: (2, {}) }", "parameter 2, which does not exist"),
        ("input_output_alias={ {0}: (1, {}) }", "needs equal sizes"),
        ("input_output_alias={ {0}: (0, {}), {1}: (0, {}) }", "parameter 0 twice"),
    ],
)
def test_a_faulty_header(header, message):
    body = "a = f32[2] parameter(0)  b = f32[3] parameter(1)  ROOT r = (f32[2], f32[2]) tuple(a, a)"
    with refused(message):
        parse_hlo(f"HloModule m, {header}\nENTRY main {{ {body} }}")


def scalar(number=0):
    return ops.Parameter(number=number, shape=Shape("f32"))


def chain():
    x = scalar()
    y = ops.Negate(x)
    z = ops.Abs(y)
    return Module("m", Computation("main", [z])), x, y, z


@pytest.mark.parametrize("numbers", [(0, 2), (0, 0), (1, 2)])
def test_parameters_are_numbered_from_zero(numbers):
    with refused("use each number from 0 to 1 exactly once"):
        verify(Module("m", Computation("main", map(scalar, numbers))))


def test_an_empty_computation():
    with refused("computation main is empty"):
        verify(Module("m", Computation("main")))


def test_a_cycle_of_operands():
    module, _, y, z = chain()
    module.entry.set_operands(y, [z])
    with refused("in a cycle"):
        verify(module)


def test_a_control_predecessor_that_depends_on_its_successor():
    module, _, y, z = chain()
    y.control_predecessors = (z,)
    with refused("in a cycle"):
        verify(module)


def test_an_operand_from_elsewhere():
    module, _, y, z = chain()
    y.users.clear()
    z.operands = (scalar(),)
    with refused("which is not in main"):
        verify(module)


def test_users_must_mirror_operands():
    module, x, y, z = chain()
    x.users[z] = None
    with refused("the users of parameter and the operands of abs disagree"):
        verify(module)
    del x.users[z], x.users[y]
    with refused("the users of parameter and the operands of negate disagree"):
        verify(module)


def test_recursion():
    module, _, _, z = chain()
    module.entry.add(ops.Call(z, to_apply=module.entry))
    with refused("main calls itself"):
        verify(module)


def test_a_word_outside_its_choices():
    with refused("direction cannot be LESS\nhelp: use one of: EQ, NE"):
        verify_instruction(ops.Compare(scalar(), scalar(), direction="LESS"))


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        (Shape("f32", (2, -3)), "include a negative one"),
        (Shape("f32", (2**32, 2**32)), "does not fit in 64 bits"),
        (Shape("token", (2,)), "token cannot have dimensions"),
        (Shape("f32", (2, 3), (0, 0)), "must list each dimension of f32[2,3] exactly once"),
        (Shape.tuple_of([Shape("f32", (2, 3), (0,))]), "exactly once"),
    ],
)
def test_a_faulty_shape_wherever_it_stands(shape, message):
    with refused(message):
        verify_instruction(ops.Parameter(number=0, shape=shape))
    call = ops.CustomCall(scalar(), shape=Shape("f32"), custom_call_target="f")
    with refused(message):
        verify_instruction(call.clone(operand_layout_constraints=(shape,)))
    module, *_ = chain()
    module.entry_computation_layout = Signature((shape,), Shape("f32"))
    with refused(message):
        verify(module)


def test_a_header_with_another_precision_is_read_but_gives_no_signature():
    module = parse_hlo(
        "HloModule m, entry_computation_layout={(f32[])->f32[]}\n"
        "ENTRY main { ROOT x = f16[] parameter(0) }"
    )
    with refused("x is f16[], but entry_computation_layout has f32[]"):
        _ = module.signature


def test_a_long_chain_is_verified_to_its_end():
    computation = Computation("main", [scalar()])
    for _ in range(20_000):
        computation.add(ops.Negate(computation.root))
    computation.add(ops.Abs(computation.root, shape=Shape("f64")))
    with refused("abs: the result is f32[]"):
        verify(Module("m", computation))
