"""Ops that mostly move elements make few passes, whatever the type and however short the rows."""

import re

import numpy as np
import pytest
from cpu_checks import check, kernels, loop_of, module_of, steps_in

import xla_py
from xla_py.backends.cpu import current_cpu
from xla_py.backends.cpu.emission import inlined
from xla_py.hlo import builder as b
from xla_py.hlo import ops
from xla_py.passes.planning.plan import Launch

pytestmark = pytest.mark.usefixtures("any_target")


def distinct(module):
    """Indices are below 5; other arguments have no two parts alike."""
    arguments = []
    for p in module.entry.parameters:
        values = np.arange(p.shape.size).reshape(p.dims)
        is_complex = p.element_type.dtype.kind == "c"
        values = values * (1 - 2j) if is_complex else values * 7 % (5 if len(p.dims) == 1 else 101)
        arguments.append(values.astype(p.element_type.dtype))
    return arguments


def columns(x, indices):
    return b.gather(
        x,
        indices.reshape(-1, 1),
        offset_dims=(0,),
        collapsed_slice_dims=(1,),
        start_index_map=(1,),
        index_vector_dim=1,
        slice_sizes=(x.dims[0], 1),
    )


def fused_ops(lowered):
    return [node for kernel in kernels(lowered) for fusion in kernel for node in fusion.calls]


@pytest.mark.parametrize("type", ["u8", "bf16", "f32", "f64", "c64", "c128"])
@pytest.mark.parametrize("width", [5, 7, 17, 70])
def test_columns_are_taken_in_one_pass(type, width):
    module = module_of(columns, f"{type}[333,{width}]", f"s32[{width}]")
    gathers = [x for x in fused_ops(check(module, distinct(module))) if isinstance(x, ops.Gather)]
    assert len(gathers) == 1


@pytest.mark.parametrize("type", ["c64", "c128"])
@pytest.mark.parametrize("combine", [lambda old, new: new, lambda old, new: old + new])
def test_a_complex_scatter_never_takes_its_array_apart(type, combine):
    def scatter(x, indices, updates):
        return b.scatter(
            x,
            indices.reshape(-1, 1),
            updates,
            combine=combine,
            update_window_dims=(1,),
            inserted_window_dims=(0,),
            scatter_dims_to_operand_dims=(0,),
            index_vector_dim=1,
        )

    module = module_of(scatter, f"{type}[4,100]", "s32[5]", f"{type}[5,100]")
    nodes = fused_ops(check(module, distinct(module)))
    assert not any(isinstance(node, ops.Slice | ops.Concatenate) for node in nodes)


def test_the_pieces_of_a_stack_are_computed_in_place():
    def program(x, y):
        return b.stack([((x - y) * (x - y) + 3) * x, y])

    lowered = check(module_of(program, "f64[500,294]", "f64[500,294]"))
    assert [len(kernel) for kernel in kernels(lowered)] == [1]


def test_a_dear_table_is_made_before_its_loop():
    def program(x, centres):
        def body(i, x, centres):
            table = abs(centres.reshape(-1, 1) - centres)
            table = (1 - abs(table / 3)).maximum(0) / (table * table + 1)
            return i + 1, x * table + 1, centres

        return b.while_loop(lambda i, *_: i < 50, body, b.constant(0, "s32"), x, centres)[1]

    lowered = check(module_of(program, "f32[100,100]", "f32[100]"), tolerance=1e-6)
    launches = [step for step in steps_in(loop_of(lowered).body) if isinstance(step, Launch)]
    nodes = [node for step in launches for fusion in step.kernel.fusions for node in fusion.calls]
    assert not any(isinstance(node, ops.Divide) for node in nodes)


@pytest.mark.parametrize("type", ["c64", "c128"])
def test_a_scan_reads_and_writes_complex_rows_where_they_lie(type):
    def program(xs):
        def body(i, state, xs, ys):
            state = state + b.dynamic_slice(xs, [i, 0], (1, 10))
            return i + 1, state, xs, b.dynamic_update_slice(ys, state, [i, 0])

        start = b.constant(0, "s32"), b.full(f"{type}[1,10]", 1), xs, b.full(xs.shape, 0)
        return b.while_loop(lambda i, *_: i < 90, body, *start)[3]

    module = module_of(program, f"{type}[100,10]")
    assert check(module, distinct(module)).plan.arena_bytes < 1000


@pytest.mark.parametrize("type", ["s64", "u64"])
def test_wide_integers_divide_exactly_whether_small_or_not(type):
    edges = [
        sign * 2**n + k for n in (0, 30, 31, 32, 53, 62) for k in (-1, 0, 1) for sign in (1, -1)
    ]
    x, y = (v.ravel().astype(f"{'u' * (type == 'u64')}int64") for v in np.meshgrid(edges, edges))
    module = module_of(lambda x, y: (x / y, x % y), *[f"{type}[{x.size}]"] * 2)
    check(module, [x, y])
    check(module, [x % 1000, y % 7])


def test_an_argmax_over_one_element_computes_nothing():
    def larger(best, at, value, index):
        keeps = (best > value) | (best == value) & (at < index)
        return b.select(keeps, best, value), b.select(keeps, at, index)

    def program(x):
        inputs = [x.tanh(), b.iota("s32[1,500]", 0)]
        return b.reduce(inputs, [np.float32(-np.inf), np.int32(0)], larger, [0])[1]

    nodes = fused_ops(check(module_of(program, "f32[1,500]")))
    assert not any(isinstance(node, ops.Tanh) for node in nodes)


@pytest.mark.parametrize("width", [2, 3, 7])
def test_a_small_state_that_other_kernels_touch_stays_in_registers(width):
    def program(xs):
        def body(i, state, xs):
            return i + 1, state * 0.5 + b.dynamic_slice(xs, [i, 0], (1, width)), xs

        state = b.while_loop(lambda i, *_: i < 90, body, b.constant(0, "s32"), xs[:1] + 1, xs)[1]
        return xs + state

    lowered = check(module_of(program, f"f64[100,{width}]"))
    text = inlined(lowered.llvm(), current_cpu().target).split("@xla_py_entry")[1]
    (trip,) = (block for block in text.split("\n\n") if "fmul" in block and "fadd" in block)
    assert "store " not in trip


@pytest.mark.parametrize("width", [3, 5, 10, 17])
def test_a_small_state_that_is_the_result_stays_in_whole_registers(width):
    def program(xs):
        def body(i, state, xs):
            return i + 1, state * 0.5 + b.dynamic_slice(xs, [i, 0], (1, width)), xs

        return b.while_loop(lambda i, *_: i < 90, body, b.constant(0, "s32"), xs[:1] + 1, xs)[1]

    lowered = check(module_of(program, f"f32[100,{width}]"))
    text = inlined(lowered.llvm(), current_cpu().target).split("@xla_py_entry")[1]
    (trip,) = (block for block in text.split("\n\n") if "fmul" in block and "fadd" in block)
    products = re.findall(r"fmul <\d+ x float> (%\S+),", trip)
    assert products and "store" not in trip
    assert all(f"{operand} = phi " in text for operand in products)


def scatter_along(d, dims, count, op):
    """Of so many whole rows or columns, into a matrix of integers."""
    matrix, updates = list(dims), [count if i == d else size for i, size in enumerate(dims)]
    return f"""op {{ a = s32[] parameter(0) b = s32[] parameter(1) ROOT c = s32[] {op}(a, b) }}
    ENTRY main {{
      x = s32{matrix} parameter(0) i = s32[{count},1] parameter(1) u = s32{updates} parameter(2)
      ROOT y = s32{matrix} scatter(x, i, u), update_window_dims={{{1 - d}}}, to_apply=op,
        inserted_window_dims={{{d}}}, scatter_dims_to_operand_dims={{{d}}}, index_vector_dim=1
    }}"""


def test_a_scatter_stores_the_end_of_a_row_without_a_mask():
    """The next update may load it, and would wait for a masked store."""
    module = scatter_along(0, (50, 17), 400, "add")
    assert "masked.store" not in check(module).llvm()


def test_cores_share_out_the_rows_of_a_scatter_of_columns():
    module = scatter_along(1, (4, 9000), 9000, "maximum")
    (launch,) = (step for step in check(module).plan.steps if isinstance(step, Launch))
    assert launch.kernel.blocks > 1


def test_flags_are_counted_in_32_bits():
    lowered = check(module_of(lambda x: (x > 0).astype("s64").sum([1]), "f32[300,31]"))
    sums = [node for node in fused_ops(lowered) if isinstance(node, ops.Reduce)]
    assert [str(node.element_type) for node in sums] == ["s32"]


@pytest.mark.parametrize("dims", [(15, 1000), (1000, 15), (70, 101)])
def test_a_transposition_ends_in_tiles_that_overlap(dims):
    module = module_of(lambda x: x.transpose((1, 0)), f"f32[{dims[0]},{dims[1]}]")
    decisions = check(module, distinct(module)).decisions()
    assert "turned in registers" in decisions and "loops:" not in decisions


def test_tiles_do_not_overlap_where_a_result_overwrites_an_operand():
    module = module_of(lambda x, y: x.transpose((1, 0)) + y, "f32[70,101]", "f32[101,70]")
    x, y = distinct(module)
    result = xla_py.compile(module, donate=(1,))(x, y.copy())
    np.testing.assert_array_equal(result, x.T + y)


def test_dear_updates_are_computed_in_vectors_before_a_narrow_scatter():
    module = """max { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] maximum(a, b) }
    ENTRY main {
      x = f32[50,2] parameter(0) i = s32[4000,1] parameter(1) u = f32[4000,2] parameter(2)
      e = f32[4000,2] tanh(u)
      ROOT y = f32[50,2] scatter(x, i, e), update_window_dims={1}, inserted_window_dims={0},
        scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=max
    }"""
    fusions = [fusion for kernel in kernels(check(module, tolerance=1e-6)) for fusion in kernel]
    kinds = [{type(node) for node in fusion.calls} for fusion in fusions]
    assert not any({ops.Tanh, ops.Scatter} <= kind for kind in kinds)


@pytest.mark.parametrize("type", ["c64", "c128"])
def test_complex_differences_and_column_sums_never_take_the_parts_apart(type):
    module = module_of(lambda z: (z[:, 1:] - z[:, :-1], -z.sum([0])), f"{type}[300,7]")
    lowered = check(module, distinct(module))
    assert not any(isinstance(node, ops.Concatenate) for node in fused_ops(lowered))
