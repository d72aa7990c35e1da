"""Scatters that add round as little as sums, however many updates meet."""

import math
from dataclasses import replace

import numpy as np
import pytest
from cpu_checks import bytes_copied, check, kernels, loop_of, module_of

import xla_py
from xla_py.backends import cpu
from xla_py.hlo import builder as b
from xla_py.hlo import ops
from xla_py.hlo.iteration import loops_of
from xla_py.hlo.types import ElementType
from xla_py.passes.planning.plan import launches_in

BACKENDS = ("cpu", "interpreter", "cuda-sim")


def add_rows(table, rows, updates, combine=lambda x, y: x + y):
    return b.scatter(
        table,
        rows,
        updates,
        combine,
        update_window_dims=tuple(range(1, table.rank)),
        inserted_window_dims=(0,),
        scatter_dims_to_operand_dims=(0,),
        index_vector_dim=1,
    )


def summed(type, table, count, term, backend, combine=lambda x, y: x + y):
    """`count` terms go to row 1, and every thousandth update to a row of its own."""
    rows = np.ones(count + count // 999, np.int32)
    rows[999::1000] = np.arange(len(rows) // 1000) % (table[0] - 2) + 2
    dtype = ElementType.of(type).dtype
    arguments = np.zeros(table, dtype), rows, np.full((len(rows), *table[1:]), term, dtype)
    shapes = [xla_py.Literal(x).shape for x in arguments]
    result = xla_py.compile(module_of(lambda *x: add_rows(*x, combine), *shapes), backend)(
        *arguments
    )
    expected = np.bincount(rows, minlength=table[0]) * dtype.type(term).astype(np.complex128)
    return result.reshape(table[0], -1).T.astype(np.complex128), expected


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("type", ["bf16", "f16"])
@pytest.mark.parametrize("table", [(10,), (10, 3), (100_000,), (9000, 70)])
def test_narrow_ones_do_not_stall(type, table, backend):
    result, expected = summed(type, table, 4096, 1, backend)
    assert expected[1] == 4096
    assert (result == expected).all()


@pytest.mark.parametrize("backend", BACKENDS[:2])
@pytest.mark.parametrize(
    ("type", "epsilon"), [("bf16", 2**-8), ("f32", 2**-22), ("c64", 2**-22), ("f64", 2**-43)]
)
@pytest.mark.parametrize("table", [(2000,), (3_000_000,), (300_000, 8)])
def test_tenths_do_not_drift(type, epsilon, table, backend):
    result, expected = summed(type, table, 200_000, 0.1, backend)
    assert (abs(result - expected) <= epsilon * abs(expected)).all()


@pytest.mark.parametrize("backend", BACKENDS)
def test_subtracting_does_not_stall(backend):
    result, expected = summed("bf16", (10,), 4096, 1, backend, lambda x, y: x - y)
    assert (result == -expected).all()


@pytest.mark.parametrize(("size", "way"), [(6, "whole array"), (100_000, "crowded rows apart")])
def test_special_values_of_f64_survive(size, way):
    table, rows = np.full(size, -0.0), np.repeat(np.arange(5, dtype=np.int32), 600)
    updates = np.repeat([-0.0, math.inf, 1e308, math.nan, 1], 600)
    module = module_of(add_rows, f"f64[{size}]", "s32[3000]", "f64[3000]")
    machine = replace(cpu.current_cpu(), f64_run=100)
    assert f"scatter: {way}" in cpu.lower(module.clone(), machine).decisions()
    result = xla_py.compile(module, machine=machine)(table, rows, updates)
    assert list(map(repr, result[:6].tolist())) == ["-0.0", "inf", "inf", "nan", "600.0", "-0.0"]


LAYOUTS = {
    "windows that overlap": ("[3000,50]", "[40,1]", "[40,3,20]", (1, 2), (), (0,), 1, {}),
    "two indexed dimensions": ("[300,5,400]", "[2,6,7]", "[6,5,7]", (1,), (0, 2), (2, 0), 0, {}),
    "columns": ("[9,9000]", "[50]", "[9,50]", (0,), (1,), (1,), 1, {}),
    "a dimension that stays at 0": ("[4,9000,3]", "[50]", "[50,2]", (1,), (0, 1), (1,), 1, {}),
    "batches": (
        *("[9000,4,3]", "[30,1,4]", "[30,4,3]", (2,), (0,), (0,), 1),
        {"input_batching_dims": (1,), "scatter_indices_batching_dims": (2,)},
    ),
}


@pytest.mark.parametrize("index_type", ["s32", "u8", "s64", "u64"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_crowded_rows_of_any_scatter(name, index_type):
    table, indices, updates, window, inserted, targets, vector_dim, more = LAYOUTS[name]

    def scatter(*arrays):
        return b.scatter(
            *arrays,
            lambda x, y: x + y,
            update_window_dims=window,
            inserted_window_dims=inserted,
            scatter_dims_to_operand_dims=targets,
            index_vector_dim=vector_dim,
            **more,
        )

    module = module_of(scatter, f"bf16{table}", index_type + indices, f"bf16{updates}")
    rng = np.random.default_rng(0)
    pools = [0, 1], [0, 0, 1, 2, 5, 299, 2997, 2998, 8999, 9000, -1, 2**32 + 1], [1, 200]
    arguments = [
        rng.choice(pool, p.dims).astype(p.element_type.dtype)
        for pool, p in zip(pools, module.entry.parameters, strict=True)
    ]
    machine = replace(cpu.current_cpu(), fork_ns=1, routing_ns=0)
    assert ": crowded rows apart" in check(module, arguments, machine=machine).decisions()


def wide_bytes(lowered):
    nodes = (node for computation in lowered.module.computations for node in computation)
    return max(
        n.shape.nbytes for n in nodes if isinstance(n, ops.Scatter) and "f64" in str(n.shape)
    )


def test_an_embedding_gradient_widens_only_the_rows_that_can_be_crowded():
    lowered = cpu.lower(module_of(add_rows, "f32[50000,768]", "s32[4096]", "f32[4096,768]"))
    assert wide_bytes(lowered) == 7 * 768 * 8
    assert lowered.plan.arena_bytes < 1 << 20


def test_a_few_updates_in_a_loop_cost_their_own_size():
    def loop(table, rows, updates):
        def body(i, table):
            return i + 1, add_rows(table, rows + i, updates)

        return b.while_loop(lambda i, _: i < 5, body, np.int32(0), table)[1]

    lowered = check(module_of(loop, "bf16[100000,4]", "s32[6]", "bf16[6,4]"))
    body = loop_of(lowered).body
    assert not bytes_copied(body)
    fusions = [fusion for kernel in kernels(lowered) for fusion in kernel]
    assert max(loops_of(fusion.calls).volume for fusion in fusions) <= 6 * 4


@pytest.mark.parametrize("count", [300, 40_001])
def test_scatters_by_the_same_indices_share_a_loop(count):
    def scatters(rows, x, y):
        table = b.full("f32[50]", 0)
        most = add_rows(b.full("s32[50]", 0), rows, y, lambda p, q: p.maximum(q))
        first = add_rows(table, rows, x)
        return first, most, add_rows(table, rows, x * x), add_rows(first, rows, x)

    lowered = check(module_of(scatters, f"s32[{count}]", f"f32[{count}]", f"s32[{count}]"))
    heroes = (loops_of(fusion.calls).leader for kernel in kernels(lowered) for fusion in kernel)
    inputs = sorted(len(hero.inputs) for hero in heroes if isinstance(hero, ops.Scatter))
    assert inputs == ([1, 3] if count == 300 else [4])  # Pieces all start from zeros.


def test_a_window_of_three_is_not_stored_under_a_mask():
    lowered = check(module_of(add_rows, "f64[100,3]", "s32[400]", "f64[400,3]"))
    assert "masked" not in lowered.llvm()


@pytest.mark.parametrize("window", [1, 3])
@pytest.mark.parametrize(
    ("combined", "unique", "is_shared"),
    [("copy(b)", True, True), ("copy(b)", False, False), ("subtract(b, a)", True, False)],
)
def test_cores_share_a_scatter_that_sets_distinct_places(window, combined, unique, is_shared):
    size, rng = 70_001, np.random.default_rng(0)
    text = f"""
    combine {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] {combined} }}
    ENTRY main {{
      x = f32[{size},{window}] parameter(0)
      i = s32[{size}] parameter(1)
      u = f32[{size},{window}] parameter(2)
      ROOT y = scatter(x, i, u), update_window_dims={{1}}, inserted_window_dims={{0}},
        scatter_dims_to_operand_dims={{0}}, index_vector_dim=1, to_apply=combine,
        unique_indices={str(unique).lower()}
    }}"""
    arrays = rng.random((2, size, window), np.float32)
    lowered = check(text, [arrays[0], rng.permutation(size).astype(np.int32) - 9, arrays[1]])
    (kernel,) = (launch.kernel for launch, _ in launches_in(lowered.plan.steps))
    assert (kernel.blocks > 1) == is_shared


def messages(nodes, width):
    def passed(x, sources, targets):
        return add_rows(x.full_like(0), targets, b.take(x, sources))

    return module_of(passed, f"f32[{nodes},{width}]", "s32[3000]", "s32[3000]")


@pytest.mark.parametrize("width", [8, 50, 1024])
def test_gathered_rows_are_prefetched_whatever_their_indices(width):
    nodes, rng = (1 << 20) // width, np.random.default_rng(0)
    x = rng.integers(-9, 9, (nodes, width)).astype(np.float32)
    sources, targets = rng.integers(-5, nodes + 5, (2, 3000), np.int32)
    sources[-3:] = targets[:3] = 2**31 - 1, -(2**31), -1
    text = check(messages(nodes, width), [x, sources, targets]).kernels()
    assert "prefetch(in" in text and "prefetch(out" in text


@pytest.mark.parametrize(("nodes", "width"), [(100, 64), (1 << 20, 1)])
def test_cached_rows_and_single_elements_are_not_prefetched(nodes, width):
    assert "prefetch(" not in cpu.lower(messages(nodes, width)).kernels()
