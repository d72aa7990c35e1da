"""Each op's dimension rule is true: cutting along a factor does what the factor's role says."""

import math
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from fuzz_cases import build, numbered_recipe

import xla_py
from xla_py.backends.interpreter.driver import evaluate
from xla_py.hlo import ops
from xla_py.hlo.builder.literals import highest, lowest
from xla_py.hlo.computation import Computation
from xla_py.hlo.dimensions import Role, regrouped
from xla_py.hlo.instruction import OPS, Instruction
from xla_py.hlo.ops.checks import compatible
from xla_py.hlo.ops.reduction import sole_op
from xla_py.hlo.reference.conversion import convert, precise
from xla_py.hlo.reference.windows import places_along
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import Kind

WITHOUT_RULE = {
    "only names or groups whole arrays": "parameter tuple get-tuple-element",
    "its computations decide": "call fusion blocks parts layer while conditional scan async-start",
    "has no dimensions": "after-all replica-id partition-id",
    "talks to another program": "infeed outfeed send send-done recv recv-done",
    "is half of an op": "copy-start copy-done async-done all-gather-done collective-permute-done",
}

MORE = """
HloModule more
sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
last { a = f32[] parameter(0)  ROOT b = f32[] parameter(1) }
ENTRY main {
  s = f32[] parameter(0)
  i = s32[] parameter(1)
  m = f32[4,8] parameter(2)
  t = f32[2,4,8] parameter(3)
  u = f32[2,8,6] parameter(4)
  q = f32[2,4,4] parameter(5)
  k = s32[2,3,1] parameter(6)
  n = s32[2,3] parameter(7)
  w = f32[3,2,8] parameter(8)
  w2 = f32[3,8,6] parameter(9)
  w3 = f32[1,8,6] parameter(10)
  rows = f32[2,3,8] parameter(11)
  scales = f32[4,4] parameter(12)
  scales2 = f32[1,2] parameter(13)
  experts = f32[3,2,8,6] parameter(14)
  slots = s32[4,4] parameter(15)
  bytes = u8[3,2,4] parameter(16)
  image = f32[4,5,8] parameter(17)
  z = c64[2,4] parameter(18)

  regrouped = f32[4,2,1,8] reshape(t)
  crossed = f32[2,6,8] reshape(u)
  in_memory = f32[8,2,4]{0,2,1} bitcast(t)
  words = s32[3,2] bitcast-convert(bytes)
  part = slice(t), slice={[0:2], [1:4:2], [0:8]}
  padded = pad(t, s), padding=0_0x2_-1_1x0_0
  window = dynamic-slice(t, i, i, i), dynamic_slice_sizes={2,3,8}
  taken = gather(t, k), offset_dims={2}, collapsed_slice_dims={1}, start_index_map={1},
    operand_batching_dims={0}, start_indices_batching_dims={0}, index_vector_dim=2,
    slice_sizes={1,1,8}
  added = scatter(t, k, rows), update_window_dims={2}, inserted_window_dims={1}, index_vector_dim=2,
    scatter_dims_to_operand_dims={1}, input_batching_dims={0},
    scatter_indices_batching_dims={0}, to_apply=sum
  set = scatter(t, k, rows), update_window_dims={2}, inserted_window_dims={1}, index_vector_dim=2,
    scatter_dims_to_operand_dims={1}, input_batching_dims={0},
    scatter_indices_batching_dims={0}, to_apply=last
  by_feature = convolution(image, w), window={size=3 pad=1_1}, dim_labels=b0f_0io->fb0,
    feature_group_count=4
  by_batch = convolution(image, w2), window={size=3 stride=2}, dim_labels=b0f_0io->b0f,
    batch_group_count=2
  one_tap = convolution(image, w3), window={size=1}, dim_labels=b0f_0io->b0f
  truth = pred[4,4] dot(m, m), lhs_contracting_dims={1}, rhs_contracting_dims={1}
  scaled = scaled-dot(m, m, scales, scales2), lhs_contracting_dims={1}, rhs_contracting_dims={1}
  blocked = dot-general(m, m, scales, scales2), lhs_contracting_dims={1}, rhs_contracting_dims={1},
    block_scaling_config={lhs={scale_idx=2 strides=1x2 steps=1x1} rhs={scale_idx=3}}
  sparse = dot-general(scales, m, slots), lhs_contracting_dims={1}, rhs_contracting_dims={1},
    sparsity_config={lhs={sparsity=1x2 dimension=1 stride=2 idx=2}}
  ragged_rows = ragged-dot(t, experts, n), lhs_batch_dims={0}, rhs_batch_dims={1},
    lhs_contracting_dims={2}, rhs_contracting_dims={2}, lhs_ragged_dims={1}, rhs_group_dims={0}
  ragged_sum = ragged-dot(t, u, n), lhs_batch_dims={0}, rhs_batch_dims={0},
    lhs_contracting_dims={2}, rhs_contracting_dims={1}, lhs_ragged_dims={2}
  spectra = fft(z), fft_type=IRFFT, fft_length={6}
  factors = cholesky(q), lower=true
  solved = triangular-solve(q, t), left_side=true, unit_diagonal=true, transpose_a=ADJOINT
  lu = (f32[2,4,8], s32[2,4], s32[2]) custom-call(t), custom_call_target="lapack_sgetrf_ffi",
    api_version=API_VERSION_TYPED_FFI, backend_config={}
  gamma = f32[4,8] custom-call(m), custom_call_target="cpu_lgamma_ffi"
  top = (f32[2,4,3], s32[2,4,3]) custom-call(t), custom_call_target="TopK"
  ordered = (f32[4,8], s32[4,8]) custom-call(m, m), custom_call_target="xla_py.sort",
    api_version=API_VERSION_TYPED_FFI, backend_config={order = "<"}
  planes = (f32[2,4,5], f32[2,4,5]) custom-call(t), custom_call_target="xla_py.fft",
    api_version=API_VERSION_TYPED_FFI, backend_config={rank = 2 : i64, inverse = 0 : i64}
  gathered = f32[4,8] all-gather(m), dimensions={0}
  exchanged = all-to-all(m)
}
"""
EVERY_OP = (Path(__file__).parent / "every_op.hlo").read_text()
NODES = {
    f"{module.name}-{node.name}": node
    for module in map(xla_py.parse_hlo, (EVERY_OP, MORE))
    for node in module.entry
}
IDENTITIES = {
    ops.Add: lambda _: 0,
    ops.Or: lambda _: 0,
    ops.Xor: lambda _: 0,
    ops.Multiply: lambda _: 1,
    ops.And: lambda _: -1,
    ops.Maximum: lowest,
    ops.Minimum: highest,
}


def leaves(*nodes):
    return [leaf for node in nodes for _, leaf in node.shape.leaves()]


def flat(value):
    return [x for part in value for x in flat(part)] if isinstance(value, tuple) else [value]


def nested(shape, arrays, join=tuple):
    if shape.is_tuple:
        return join([nested(element, arrays, join) for element in shape.elements])
    return next(arrays)


def draw(rng, shape):
    """Small whole numbers, so that sums are exact in any order."""
    if not shape.is_array:
        return None
    low = -2 if shape.element_type.kind in Kind.SIGNED | Kind.INEXACT else 0
    return convert(np.asarray(rng.integers(low, 3, shape.dims)), shape.element_type)


def run(node, arrays, result_dims=None):
    """The op on these arrays, which may be parts."""

    def like(model, sizes):
        own = [leaf for _, leaf in model.leaves()]
        resized = (Shape(a.element_type, next(sizes), a.layout) for a in own)
        return nested(model, resized, Shape.tuple_of)

    sizes, values = (np.shape(x) for x in arrays), iter(arrays)
    operands = [
        ops.Parameter(number=i, shape=like(x.shape, sizes)) for i, x in enumerate(node.operands)
    ]
    shape = like(node.shape, iter(result_dims)) if result_dims else node.shape
    twin = node.on_parts(operands, shape)
    assert compatible(twin.infer_shape(), shape)
    arguments = [nested(x.shape, values) for x in operands]
    return flat(evaluate(Computation("one", [*operands, twin]), arguments))


def cut(x, dims, factor, indices):
    for d, dim in enumerate(dims):
        if factor in dim:
            positions = np.arange(x.shape[d]).reshape([f.size for f in dim])
            x = x.take(positions.take(indices, dim.index(factor)).ravel(), d)
    return x


def assert_close(actual, wanted):
    if wanted is not None:
        assert actual.shape == wanted.shape
        wide = (precise(x).astype(np.complex128) for x in (actual, wanted))
        np.testing.assert_allclose(*wide, rtol=1e-5, atol=1e-5)


def parts_of(rule, arrays, factor):
    for indices in np.array_split(np.arange(factor.size), 2):
        yield (
            indices,
            [cut(*pair, factor, indices) for pair in zip(arrays, rule.operands, strict=True)],
        )


def check_parallel(node, rule, factor, arrays, results):
    for indices, part in parts_of(rule, arrays, factor):
        wanted = [cut(*pair, factor, indices) for pair in zip(results, rule.results, strict=True)]
        for pair in zip(run(node, part, list(map(np.shape, wanted))), wanted, strict=True):
            if not isinstance(node, ops.Rng):  # Of a random draw, only the shape is checked.
                assert_close(*pair)
    return True


def check_contracted(node, rule, factor, arrays, results):
    assert not any(factor in dim for dims in rule.results for dim in dims)
    types = [leaf.element_type for leaf in leaves(node)]
    combine = sole_op(rule.combiner) if rule.combiner else ops.Add
    if any(t.kind in Kind.INEXACT and t.bits < 32 for t in types):
        return False  # Each partial result would be rounded.
    if combine is ops.Multiply and types[0].kind in Kind.INEXACT and factor.size > 50:
        return False  # A part might overflow.
    (_, first), (_, second) = parts_of(rule, arrays, factor)
    for i in rule.seeds:
        if combine in IDENTITIES:
            identity = convert(np.asarray(IDENTITIES[combine](types[0])), types[0])
            second[i] = np.broadcast_to(identity, second[i].shape)
        elif not isinstance(node.operands[i], ops.Constant):
            return False  # The value that we drew is no identity.
    partial = [*run(node, first), *run(node, second)]
    if rule.combiner is None:
        totals = [partial[0] + partial[1]]
    elif results[0].size > 100:
        return False
    else:
        totals = [np.empty_like(x) for x in results]
        for point in np.ndindex(results[0].shape):
            given = flat(evaluate(rule.combiner, [np.asarray(x[point]) for x in partial]))
            for total, value in zip(totals, given, strict=True):
                total[point] = value
    for pair in zip(totals, results, strict=True):
        assert_close(*pair)
    return True


def check_windowed(node, rule, factor, arrays, results):
    """Changing one element changes only what a window joins it to."""
    if factor.over is None:
        return False
    base, w = factor.over, factor.window
    assert base.role is Role.WINDOWED and factor.size == places_along(base.size, w)
    taps = np.arange(factor.size)[:, None] * w.stride + np.arange(w.size) * w.window_dilation
    covers = (taps[..., None] - w.pad_low == np.arange(base.size) * w.base_dilation).any(1)
    is_backwards = isinstance(node, ops.SelectAndScatter)
    source, target = (factor, base) if is_backwards else (base, factor)
    for j in range(min(source.size, 4)):
        changed = [np.array(x) for x in arrays]
        for x, dims in zip(changed, rule.operands, strict=True):
            if (source,) in dims:
                line = np.moveaxis(x, dims.index((source,)), 0)
                line[j] = (precise(line[j]) == 0).astype(np.float32).astype(x.dtype)
        apart = np.flatnonzero(~(covers[j] if is_backwards else covers[:, j]))
        for new, old, dims in zip(run(node, changed), results, rule.results, strict=True):
            assert_close(cut(new, dims, target, apart), cut(old, dims, target, apart))
    return True


def check_permuted(node, rule, factor, arrays, results):
    def slices(x, dims):
        parts = (precise(cut(x, dims, factor, [i])) for i in range(factor.size))
        return Counter(np.sort(part, None).tobytes() for part in parts)

    assert slices(arrays[0], rule.operands[0]) == slices(results[0], rule.results[0])
    return True


CHECKS = {
    Role.KEPT: check_parallel,
    Role.BATCHED: check_parallel,
    Role.CONTRACTED: check_contracted,
    Role.WINDOWED: check_windowed,
    Role.PERMUTED: check_permuted,
}


def check(node):
    """Gives the roles that it could put to the test."""
    if (rule := node.dimension_rule()) is None:
        return set()
    shapes = leaves(*node.operands)
    sizes = [
        tuple(math.prod(f.size for f in dim) for dim in dims)
        for dims in (*rule.operands, *rule.results)
    ]
    assert sizes == [shape.dims for shape in shapes + leaves(node)], f"{node}: {rule}"
    factors = [f for f in rule.factors if f.role in CHECKS and f.size > 1]
    if (
        not factors
        or any(shape.dynamic or shape.size > 5000 for shape in shapes + leaves(node))
        or (isinstance(node, ops.Collective) and not node.is_single_device)
        or isinstance(node, ops.RaggedAllToAll | ops.AllReduceDone | ops.AsyncUpdate)
    ):
        return set()
    rng = np.random.default_rng(0)
    arrays = [
        x
        for operand in node.operands
        for x in (
            flat(operand.value)
            if isinstance(operand, ops.Constant) and not operand.dims
            else [draw(rng, leaf) for leaf in leaves(operand)]
        )
    ]
    if isinstance(node, ops.RaggedDot):
        arrays[2] = abs(arrays[2])
    elif isinstance(node, ops.Cholesky):
        arrays[0] = arrays[0] + 9 * np.eye(node.dims[-1], dtype=arrays[0].dtype)
    elif isinstance(node, ops.BatchNorm):
        arrays = list(map(abs, arrays))
    results = run(node, arrays)
    try:
        return {f.role for f in factors if CHECKS[f.role](node, rule, f, arrays, results)}
    except AssertionError as error:
        error.add_note(f"{node}: {rule}")
        raise


def test_every_op_has_a_rule_or_a_reason():
    listed = {opcode for opcodes in WITHOUT_RULE.values() for opcode in opcodes.split()}
    assert {o for o, op in OPS.items() if op.dimension_rule is Instruction.dimension_rule} == listed


@pytest.mark.parametrize("name", NODES)
def test_the_rule_is_true(name):
    check(NODES[name])
    assert name.startswith("every_op") or not NODES[name].operands or NODES[name].dimension_rule()


def test_rules_are_true_in_random_modules():
    tested = set()
    for number in range(60):
        for computation in build(numbered_recipe(number)).module.computations:
            tested.update(*map(check, computation))
    assert tested == CHECKS.keys()


@pytest.mark.parametrize("name", ["total", "sorted", "count", "joined", "running", "pooled"])
def test_a_false_rule_is_found_out(name, monkeypatch):
    node = NODES[f"every_op-{name}"]
    rule = node.dimension_rule()
    for factor in rule.factors:
        factor.role = Role.KEPT
    monkeypatch.setattr(node, "dimension_rule", lambda: rule)
    with pytest.raises((AssertionError, xla_py.XlaError)):
        check(node)


@pytest.mark.parametrize(
    ("name", "arrays", "roles"),
    [
        ("every_op-product", "[a,b], [b,c] -> [a,c]", "kck"),
        ("more-regrouped", "[a,bc,d] -> [ab,c,1,d]", "kkkk"),
        ("more-crossed", "[a,bc,d] -> [a,be,f]", "kkwwww"),
        ("more-window", "[a,b,c], [], [], [] -> [a,d,c]", "kwkw"),
        ("more-taken", "[a,b,c], [a,d,e] -> [a,d,c]", "bwkkw"),
        ("more-added", "[a,b,c], [a,d,e], [a,d,c] -> [a,b,c]", "bwkcw"),
        ("more-set", "[a,b,c], [a,d,e], [a,d,c] -> [a,b,c]", "bwkww"),
        ("more-by_feature", "[a,b,cd], [e,d,cf] -> [cf,a,g]", "kwbcwkw"),
        ("more-by_batch", "[ab,c,d], [e,d,af] -> [b,g,af]", "bkwcwkw"),
        ("more-scaled", "[a,bc], [d,bc], [a,be], [1,b] -> [a,d]", "kcwkw"),
        ("more-lu", "[a,b,c] -> [a,d,e], [a,f], [a]", "bwwwww"),
    ],
)
def test_rules_leave_whole_only_what_they_must(name, arrays, roles):
    rule = NODES[name].dimension_rule()
    assert str(rule).partition(" where ")[0] == arrays
    assert "".join(factor.role.value[0] for factor in rule.factors) == roles


@pytest.mark.parametrize(
    ("call", "target"),
    [
        ("f32[2,3,3] custom-call()", "lapack_spotrf_ffi"),
        ("f32[5,3,3] custom-call(x)", "lapack_spotrf_ffi"),
        ("f32[2,3,3] custom-call(x)", "xla_py.fft"),
        ("f32[2,3,3] custom-call(x)", "SPMDFullToShardShape"),
        ("f32[2,3,3] custom-call(x)", "someone_elses"),
    ],
)
def test_a_custom_call_that_we_cannot_vouch_for_has_no_rule(call, target):
    text = f'x = f32[2,3,3] parameter(0) y = {call}, custom_call_target="{target}"'
    assert xla_py.parse_hlo(text).entry.root.dimension_rule() is None


def test_any_reshape_has_a_true_rule():
    shapes = [
        (a, b, 36 // (a * b)) for a in range(1, 37) for b in range(1, 37) if 36 % (a * b) == 0
    ]
    for before in shapes[::3]:
        for after in shapes[1::4]:
            x = ops.Parameter(number=0, shape=Shape("s32", before))
            check(ops.Reshape(x, shape=Shape("s32", after)))
    before, after = regrouped((2, 3, 5), (3, 2, 5))
    assert (
        before[2] == after[2]
    )  # Sharing starts again after dimensions that have nothing in common.
