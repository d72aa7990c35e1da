import operator

import numpy as np
import pytest
from expansion_judge import check, expanded, integers, module_of

import xla_py
from xla_py.backends.dynamic import DynamicExecutable
from xla_py.errors import ArgumentError, ExecutionError, UnsupportedError
from xla_py.hlo import builder as hlo
from xla_py.hlo import ops
from xla_py.hlo.builder import apply, arrays, control
from xla_py.hlo.module import Module
from xla_py.hlo.parser import parse_shape
from xla_py.testing import assert_near


def reshaped(x, shape):
    return apply(ops.Reshape, x, shape=parse_shape(shape))


def size(x, d):
    return arrays.get_dimension_size(x, d)


def scattered(x):
    starts = np.int32([[0], [2], [4], [1]])
    updates = hlo.full("f32[4,2,4]", 1)
    dims = {"update_window_dims": [1, 2], "scatter_dims_to_operand_dims": [0]}
    return hlo.scatter(x, starts, updates, operator.add, **dims)


def scattered_columns(x):
    dims = {"inserted_window_dims": [1], "scatter_dims_to_operand_dims": [1]}
    updates = hlo.full("f32[1,5]", 1)
    return hlo.scatter(x, np.int32([[2]]), updates, operator.add, update_window_dims=[1], **dims)


def histogram(x):
    dims = {"inserted_window_dims": [0], "scatter_dims_to_operand_dims": [0], "index_vector_dim": 2}
    return hlo.scatter(hlo.full("f32[5]", 0), x.astype("s32"), x + 1, operator.add, **dims)


def pooling_gradient(x):
    pooled = hlo.reduce_window(x, -np.inf, hlo.Value.maximum, [2, 2], [2, 1])
    return arrays.select_and_scatter(x, pooled, 0, operator.ge, operator.add, [2, 2], [2, 1])


def doubled_until_large(x):
    return hlo.while_loop(lambda i, x: i < 3, lambda i, x: (i + size(x, 1), x + x.sum()), 1, x)


def padded_to_static(x):
    return control.custom_call("PadToStatic", [x], "(f32[6,4], s32[], s32[])")


ON_ROWS = {
    "elementwise": lambda x: hlo.select(x > 0, x * 2, x.astype("s32").astype("f32")),
    "reduce": lambda x: (x.sum(), x.max(0), x.min(1), size(x, 0), size(x, 1)),
    "broadcast": lambda x: x.broadcast_to([2, 6, 4]).transpose(2, 0, 1),
    "slice": lambda x: x[1:6:2, 1:],
    "reverse": lambda x: x.reverse(),
    "pad": lambda x: x.pad([(1, 2, 1), (0, 1, 2)], 9),
    "concatenate": lambda x: (hlo.concatenate([x, -x, x]), hlo.concatenate([x, -x], 1)),
    "dot": lambda x: (x.T @ x, x @ x.T, hlo.dot(x, x, (1, 1), (0, 0))),
    "sort": lambda x: (hlo.sort([x, -x], 0), hlo.sort(x, 1, operator.gt)),
    "window": lambda x: hlo.reduce_window(x, 0, operator.add, [3, 1], [2, 1], [(1, 1), (0, 0)]),
    "flatten": lambda x: reshaped(x, "f32[<=24]"),
    "flatten columns": lambda x: reshaped(x.T, "f32[1,<=24]"),
    "map": lambda x: hlo.map_elements(lambda a: a * a + 1, x),
    "histogram": histogram,
    "while": doubled_until_large,
    "conditional": lambda x: hlo.conditional(x.sum() > 0, [abs, lambda y: y.reverse(0)], x),
    "call": lambda x: hlo.call(lambda y: (y.sum(0), y), x),
    "pad to static": padded_to_static,
    "pooling gradient": pooling_gradient,
}

ON_SOME_ROWS = {
    "topk": lambda x: (arrays.topk(x.T, 2), arrays.topk(x.T, 2, largest=False)),
    "dynamic slice": lambda x: hlo.dynamic_slice(x, [np.uint32(2**31), np.uint32(1)], [2, 2]),
    "update": lambda x: hlo.dynamic_update_slice(x, np.float32([[7, 8]]), [5, 1]),
    "dynamic update": lambda x: hlo.dynamic_update_slice(hlo.full("f32[7,5]", 9), x, [4, 1]),
    "gather": lambda x: (hlo.take(x, np.int32([5, 0, -1])), hlo.take(x, np.int32([1, 0]), 1)),
    "scatter": scattered,
    "scatter of long columns": scattered_columns,
    "split": lambda x: reshaped(x, "f32[<=6,2,2]"),
    "convolution": lambda x: hlo.convolution(
        x.broadcast_to([2, 6, 4]), integers(3, 4, 2), 1, "SAME"
    ),
}


def with_garbage(function, dimensions):
    """Runs `function` on an array whose elements beyond its sizes are NaN."""

    def on_dynamic(x, *sizes):
        for d, count in zip(dimensions, sizes, strict=True):
            x = hlo.select(hlo.iota("s32[6,4]", d) < count, x, np.nan)
        for d, count in zip(dimensions, sizes, strict=True):
            x = arrays.set_dimension_size(x, count, d)
        return function(x)

    return on_dynamic


@pytest.mark.parametrize("name", ON_ROWS)
def test_garbage_never_shows(name):
    for sizes in [[0], [6], [3], [5, 3], [2, 1]]:
        function = with_garbage(ON_ROWS[name], range(len(sizes)))
        check(function, integers(6, 4), *np.int32(sizes), on_cpu=sizes == [5, 3])


@pytest.mark.parametrize("name", ON_SOME_ROWS)
def test_indices_respect_the_true_size(name):
    for rows in [2, 3, 6]:
        check(
            with_garbage(ON_SOME_ROWS[name], [0]), integers(6, 4), np.int32(rows), on_cpu=rows == 3
        )


def test_the_number_of_right_hand_sides_may_be_dynamic():
    def solved(x):
        a = hlo.full("f32[4,4]", 1)
        return apply(ops.TriangularSolve, a, x, lower=True, transpose_a="NO_TRANSPOSE")

    check(with_garbage(solved, [0]), integers(6, 4), np.int32(4))


def test_batch_norm_counts_only_the_true_rows():
    def normalized(x):
        ones = hlo.full("f32[4]", 1)
        return apply(ops.BatchNormTraining, x, ones, ones, epsilon=0.5, feature_index=1)

    check(with_garbage(normalized, [0]), integers(6, 4), np.int32(4), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("sizes", [(2, 3), (3, 2), (1, 4), (0, 2)])
def test_dynamic_reshape(sizes):
    def folded(x, rows, columns):
        x = arrays.set_dimension_size(x, rows * columns, 0)
        return apply(ops.DynamicReshape, x, rows, columns, shape=parse_shape("f32[<=3,<=4]"))

    check(folded, np.arange(12, dtype=np.float32), *np.int32(sizes))


def test_slice_to_dynamic():
    def trimmed(x, n):
        return control.custom_call("SliceToDynamic", [x, 2, n], "f32[2,<=5]").sum(1)

    check(trimmed, integers(2, 5), np.int32(3))


def test_sizes_follow_the_data_where_the_text_leaves_them_out():
    text = """add { x = f32[] parameter(0)  y = f32[] parameter(1)  ROOT s = f32[] add(x, y) }
        ENTRY main {
          x = f32[4] parameter(0)
          n = s32[] parameter(1)
          some = f32[<=4] set-dimension-size(x, n), dimensions={0}
          unmarked = f32[4] negate(some)
          zero = f32[] constant(0)
          total = f32[] reduce(unmarked, zero), dimensions={0}, to_apply=add
          ROOT both = (f32[], f32[4]) tuple(total, unmarked) }"""
    check(text, np.float32([1, 2, 4, 8]), np.int32(2))


def test_setting_a_size_to_its_bound_makes_it_static_again():
    def restored(x):
        whole = apply(ops.SetDimensionSize, x, 6, dimensions=[0], shape=parse_shape("f32[6,4]"))
        return hlo.while_loop(lambda y: y[0, 0] < 9, lambda y: y + 1, whole)[:2]

    check(with_garbage(restored, [0]), integers(6, 4), np.int32(2))


def boundary_module():
    def swap(x, pair):
        return pair[0], (x.T, pair[1].sum())

    return Module("m", hlo.trace(swap, "f32[<=4,2]", "(s32[], s32[<=3])"))


@pytest.mark.parametrize("rows", [0, 3, 4])
def test_dynamic_parameters_and_results(rows):
    check(boundary_module(), integers(rows, 2), (np.int32(1), np.int32([5, 6])))


@pytest.mark.parametrize(
    "x", [integers(5, 2), integers(2, 1), integers(2), integers(2, 2, dtype=int)]
)
def test_an_argument_that_does_not_fit_is_named(x):
    executable = DynamicExecutable(boundary_module(), lambda m: xla_py.compile(m, "interpreter"))
    with pytest.raises(ArgumentError, match=r"parameter 0 \(p0\) must be f32\[<=4,2\]"):
        executable(x, (np.int32(1), np.int32([5])))


@pytest.mark.parametrize("count", [-1, 7])
def test_a_size_beyond_the_bound_fails_the_run(count):
    arguments = integers(6, 4), np.int32(count)
    module = expanded(module_of(with_garbage(hlo.Value.sum, [0]), *arguments))
    with pytest.raises(ExecutionError, match=r"set-dimension-size.*not between 0 and 6"):
        xla_py.compile(module)(*arguments)


def test_an_op_that_cannot_take_a_dynamic_dimension_is_named():
    module = Module("m", hlo.trace(lambda z: arrays.fft(z, "FFT", [4]), "c64[<=4]"))
    with pytest.raises(UnsupportedError, match=r"fft.*dimension 0 .* cannot be dynamic"):
        expanded(module)


BACKENDS = ["interpreter", "cpu", "cuda-sim"]

COMBINERS = """
add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
ge { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = pred[] compare(a, b), direction=GE }
pairs { a = f32[] parameter(0)  b = f32[] parameter(1)  c = f32[] parameter(2)
  d = f32[] parameter(3)  ROOT e = (f32[], f32[]) tuple(f32[] add(a, c), f32[] add(b, d)) }
less { a = f32[] parameter(0)  b = f32[] parameter(1)  c = f32[] parameter(2)
  d = f32[] parameter(3)  ROOT e = pred[] compare(a, b), direction=LT }
"""

ROWS = "update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}"

TIED = {
    "add": "f32[<=4,2] add(x, y)",
    "select": "f32[<=4,2] select(pred[<=4,2] convert(x), x, y)",
    "clamp": "f32[<=4,2] clamp(zero, x, y)",
    "map": "f32[<=4,2] map(x, y), dimensions={0,1}, to_apply=add",
    "reduce": "(f32[2], f32[2]) reduce(x, y, zero, zero), dimensions={0}, to_apply=pairs",
    "reduce-window": "(f32[<=3,2], f32[<=3,2]) reduce-window(x, y, zero, zero), "
    "window={size=2x1}, to_apply=pairs",
    "sort": "(f32[<=4,2], f32[<=4,2]) sort(x, y), dimensions={0}, is_stable=true, to_apply=less",
    "dot": "f32[2,2] dot(x, y), lhs_contracting_dims={0}, rhs_contracting_dims={0}",
    "dot of batches": "f32[<=4] dot(x, y), lhs_batch_dims={0}, rhs_batch_dims={0}, "
    "lhs_contracting_dims={1}, rhs_contracting_dims={1}",
    "convolution": "f32[2,2] convolution(x, y), dim_labels=fb_io->bf",
    "concatenate": "f32[<=4,4] concatenate(x, y), dimensions={1}",
    "scatter": f"f32[3,2] scatter(table, indices, x), {ROWS}, index_vector_dim=1, to_apply=add",
    "scatter of columns": "f32[<=4,2] scatter(x, order, y), update_window_dims={0}, "
    "inserted_window_dims={1}, scatter_dims_to_operand_dims={1}, index_vector_dim=1, to_apply=add",
    "scatter of batches": "f32[<=4,2] scatter(x, indices, column), update_window_dims={}, "
    "inserted_window_dims={1}, scatter_dims_to_operand_dims={1}, input_batching_dims={0}, "
    "scatter_indices_batching_dims={0}, index_vector_dim=1, to_apply=add",
    "gather": "f32[<=4] gather(x, indices), offset_dims={}, collapsed_slice_dims={1}, "
    "start_index_map={1}, operand_batching_dims={0}, start_indices_batching_dims={0}, "
    "index_vector_dim=1, slice_sizes={1,1}",
    "select-and-scatter": "f32[<=4,2] select-and-scatter(x, y, zero), "
    "window={size=2x1 pad=0_1x0_0}, select=ge, scatter=add",
    "batch-norm-inference": "f32[<=4,2] batch-norm-inference(x, column, column, column, "
    "f32[<=4] abs(column)), epsilon=1, feature_index=0",
    "triangular-solve": "f32[<=4,2,2] triangular-solve(squares, others), lower=true, "
    "unit_diagonal=true, transpose_a=NO_TRANSPOSE",
}


def tying(name, y):
    """The op, on the last line, meets `x` and something that is made of `y`."""
    return f"""{COMBINERS} ENTRY main {{
      x = f32[<=4,2] parameter(0)
      y = {y}
      zero = f32[] constant(0)
      table = f32[3,2] broadcast(zero), dimensions={{}}
      order = s32[2] constant({{1, 0}})
      column = f32[<=4] reduce(y, zero), dimensions={{1}}, to_apply=add
      indices = s32[<=4] convert(column)
      squares = f32[<=4,2,2] broadcast(x), dimensions={{0,1}}
      others = f32[<=4,2,2] broadcast(y), dimensions={{0,2}}
      ROOT it = {TIED[name]} }}"""


def rows(count):
    return integers(4, 2, low=0, high=2)[:count]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", TIED)
def test_sizes_that_differ_fail_the_run(name, backend):
    text = tying(name, "f32[<=4,2] parameter(1)")
    executable, line = xla_py.compile(text, backend), text.count("\n") + 1
    for a, b in [(4, 3), (3, 4), (1, 2), (0, 2)]:
        message = rf"(?s):{line}:.*{name.split()[0]} it: .* differ .*: ({a} and {b}|{b} and {a})"
        with pytest.raises(ExecutionError, match=message):
            executable(rows(a), rows(b))
    expected = xla_py.compile(text, "interpreter")(rows(3), rows(3))
    assert_near(executable(rows(3), rows(3)), expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", TIED)
def test_an_operand_with_no_size_of_its_own_goes_with_any(name):
    for y in ["f32[4,2] iota(), iota_dimension=1", "f32[<=4,2] iota(), iota_dimension=0"]:
        check(tying(name, y), rows(3), rtol=1e-6, atol=1e-6, on_cpu="<=" in y)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_loop_remembers_whether_a_size_is_the_arrays_own(backend):
    def accumulated(x, y, trips, from_zeros):
        zeros = apply(ops.Broadcast, hlo.constant(0, "f32"), shape=parse_shape("f32[<=4]"))
        start = hlo.conditional(from_zeros, [lambda z, _: z, lambda _, y: y], zeros, y)
        return hlo.while_loop(lambda i, _: i < trips, lambda i, s: (i + 1, -s + x), 0, start)[1]

    module = Module("m", hlo.trace(accumulated, "f32[<=4]", "f32[<=4]", "s32[]", "pred[]"))
    executable, x, y = xla_py.compile(module, backend), np.float32([1, 2]), np.ones(4, np.float32)
    assert executable(x, y, np.int32(3), np.True_).tolist() == [1, 2]
    assert executable(x, y, np.int32(0), np.True_).tolist() == [0, 0, 0, 0]
    with pytest.raises(ExecutionError, match="2 and 4"):
        executable(x, y, np.int32(3), np.False_)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("op", "message"),
    [
        ("f32[<=3,2] reshape(x)", "numbers of elements: 5 and 4"),
        ("f32[<=3,<=2] dynamic-reshape(x, two, two)", "numbers of elements: 5 and 4"),
        ("f32[<=2,3] dynamic-reshape(whole, two, two)", "dimension 1 is static.*: 2 and 3"),
        ("f32[<=6] dynamic-update-slice(short, x, two)", "longer than the operand.*: 5 and 2"),
    ],
)
def test_elements_are_never_dropped_or_made_up(op, message, backend):
    text = f"""x = f32[<=6] parameter(0)
        two = s32[] constant(2)
        whole = f32[6] iota(), iota_dimension=0
        short = f32[<=6] set-dimension-size(whole, two), dimensions={{0}}
        ROOT it = {op}"""
    with pytest.raises(ExecutionError, match=f"it: .*{message}"):
        xla_py.compile(text, backend)(integers(5))


@pytest.mark.parametrize("backend", BACKENDS)
def test_what_lies_beyond_a_size_reads_as_zeros(backend):
    def beyond(x, short, long):
        x = arrays.set_dimension_size(x, short, 0)
        return (
            arrays.set_dimension_size(x, long, 0),
            control.custom_call("SliceToDynamic", [x, long], "f32[<=4]"),
            x[2:3],
            hlo.dynamic_slice(x, [long], [3]),
            hlo.take(arrays.set_dimension_size(x, short - 1, 0), np.int32([0, 2])),
        )

    arguments = np.float32([1, 2, 3, 4]), np.int32(1), np.int32(3)
    results = xla_py.compile(module_of(beyond, *arguments), backend)(*arguments)
    assert [x.tolist() for x in results] == [[1, 0, 0], [1, 0, 0], [0], [1, 0, 0], [0, 0]]


def test_a_size_passes_through_a_math_call():
    def scaled(x):
        lgamma = control.custom_call("cpu_lgamma_ffi", [x], "f32[<=4]")
        return lgamma * hlo.full("f32[4]", 2)

    check(Module("m", hlo.trace(scaled, "f32[<=4]")), np.float32([1, 2]), atol=1e-6)


def test_a_map_has_the_size_of_an_operand_that_it_ignores():
    def of_iota(x, count):
        x = arrays.set_dimension_size(x, count, 0)
        return hlo.map_elements(lambda _, b: b, x, hlo.iota("f32[4]")).sum()

    check(of_iota, integers(4), np.int32(3))


@pytest.mark.parametrize("op", ["opt-barrier(y)", "get-tuple-element((f32[4]) tuple(y)), index=0"])
def test_dropping_barriers_keeps_a_mark_that_only_the_result_has(op):
    module = xla_py.parse_hlo(f"""x = f32[<=4] parameter(0)
        y = f32[4] negate(x)
        ROOT z = f32[<=4] {op}""")
    xla_py.passes.run(module, "drop-barriers")
    assert xla_py.compile(module, "interpreter")(np.float32([1, 2])).tolist() == [-1, -2]
