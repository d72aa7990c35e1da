"""Loops over a batch, run as one loop for each part of it."""

from dataclasses import replace

import numpy as np
import pytest
from cpu_checks import check, module_of, small_integers
from machines import AVX512

import xla_py
from xla_py.backends import cpu
from xla_py.backends.cpu.machine import with_cores
from xla_py.backends.cpu.profiling.measuring import measure
from xla_py.backends.cpu.profiling.predicting import predict
from xla_py.hlo import builder as b
from xla_py.hlo.builder.control import custom_call
from xla_py.hlo.ops.internal import Blocks
from xla_py.passes.planning.plan import Launch, Parts, steps_in
from xla_py.runtime import get_num_threads, set_num_threads

EAGER = replace(cpu.current_cpu(), cores=4, split_margin=1e6, split_extra_work=1e6)
"""It splits whatever it can."""


def splits(lowered):
    return [step for step in steps_in(lowered.plan.steps) if isinstance(step, Parts)]


def repeated(step, *state, trips=50):
    """`step` takes the trip's number and the state."""

    def body(i, *state):
        return i + 1, *step(i, *state)

    result = b.while_loop(lambda i, *_: i < trips, body, b.constant(0, "s32"), *state)
    return tuple(result[i + 1] for i in range(len(state)))


def recurrence(w, h, xs):
    def step(x, h):
        h = (h @ w + x).maximum(-3).minimum(3) - 1
        return h, h

    return b.scan(step, [xs], [h])


def collatz(start):
    """How many steps each number takes, written as `vmap` would."""

    def step(n, count):
        following = b.select(n % 2 > 0, 3 * n + 1, n >> 1)
        return b.select(n > 1, following, n), b.select(n > 1, count + 1, count)

    return b.while_loop(lambda n, _: (n > 1).any(), step, start, start.full_like(0))[1]


def recurrent(rows, width=32, steps=60):
    shapes = f"f32[{width},{width}]", f"f32[{rows},{width}]", f"f32[{steps},{rows},{width}]"
    return module_of(recurrence, *shapes)


def iterated(rows):
    """Brief trips, which leave nothing to join."""
    step = lambda _, x: [(x * x.sum(1, keepdims=True)).sin()]  # noqa: E731
    return module_of(lambda x: repeated(step, x, trips=500), f"f32[{rows},64]")


@pytest.mark.parametrize("rows", [2, 7, 64, 101])
def test_a_recurrence_gives_the_same_in_parts(rows):
    assert len(splits(check(recurrent(rows, steps=9), machine=EAGER))) == 1


@pytest.mark.parametrize("cores", [2, 32])
def test_every_core_gets_a_part_and_no_trip_forks(cores):
    lowered = cpu.lower(iterated(16 * cores), with_cores(AVX512, cores))
    (step,) = splits(lowered)
    assert step.node.count >= cores
    joining = [launch for launch in lowered.plan.steps if isinstance(launch, Launch)]
    assert lowered.llvm().count('ptr %context, ptr @"task') <= 1 + len(joining)
    assert "batch: in parts of" in lowered.decisions()


def test_a_part_reads_its_inputs_where_they_lie():
    (step,) = splits(cpu.lower(recurrent(1024), EAGER))
    assert step.plan.arena_bytes < 60 * 1024 * 32 * 4 / step.node.count / 10


def test_a_weight_is_packed_once_for_all_parts():
    lowered = cpu.lower(recurrent(256, width=256), EAGER)
    (step,) = splits(lowered)
    launches = (x for x in steps_in(step.plan.steps) if isinstance(x, Launch))
    assert not any(x.shape.size == 256 * 256 for each in launches for x in each.kernel.fusions)


@pytest.mark.parametrize(
    "module", [recurrent(4, width=2048), recurrent(8, steps=4)], ids=["large weights", "brief"]
)
def test_what_would_not_gain_stays_whole(module):
    assert not splits(cpu.lower(module.clone(), with_cores(AVX512, 2)))


def test_parts_stay_large_enough_for_a_process_with_one_thread():
    module = module_of(lambda x: repeated(lambda _, x: [x * x + 1], x, trips=10**5), "f32[1024]")
    (step,) = splits(cpu.lower(module, with_cores(AVX512, 64)))
    assert step.node.count <= 16


def test_a_part_stops_when_its_own_problems_have_finished():
    start = np.arange(1, 4100, dtype=np.int32)
    lowered = check(module_of(collatz, "s32[4099]"), [start], machine=EAGER)
    assert splits(lowered)


def test_finished_problems_keep_their_history():
    def orbits(start, history, column):
        def step(n, count, history):
            updated = b.dynamic_update_slice(history, n.reshape(-1, 1), [0, column])
            is_on = (n > 1).reshape(-1, 1)
            return b.select(n > 1, n - 1, n), count, b.select(is_on, updated, history)

        return b.while_loop(lambda n, *_: (n > 1).any(), step, start, start, history)[2]

    assert splits(check(module_of(orbits, "s32[40]", "s32[40,50]", "s32[]"), machine=EAGER))


@pytest.mark.parametrize(
    "step",
    [
        lambda n, other: (b.select(n > 1, n - 1, n), other + 1),
        lambda n, other: (n - 1, other),
        lambda n, other: (b.select(n > 0, n - 1, n), other),
    ],
    ids=["counts every trip", "goes on", "another test"],
)
def test_problems_that_see_the_others_trips_stay_together(step):
    def program(start):
        return b.while_loop(lambda n, _: (n > 1).any(), step, start, start)

    assert not splits(check(module_of(program, "s32[64]"), machine=EAGER))


@pytest.mark.parametrize(
    "step",
    [
        lambda x: x + x.max(),
        lambda x: x + x.reverse(),
        lambda x: (x.reshape(-1, 1) * x).sum(1) % 5,
        lambda x: b.concatenate([x[1:], x[:1]]) + x,
    ],
    ids=["sum", "reverse", "outer product", "shift"],
)
def test_problems_that_meet_stay_together(step):
    module = module_of(lambda x: repeated(lambda _, x: [step(x)], x, trips=9), "s32[64]")
    assert not splits(check(module, machine=EAGER))


@pytest.mark.parametrize("type", ["s8", "u32", "f32"])
def test_each_problem_knows_its_place(type):
    def step(i, x):
        table = b.constant(np.arange(301) % 11, type)
        placed = [lambda x: (x + b.iota(x.shape)) % 17, lambda x: x + table]
        return [b.conditional(i % 2, placed, x)]

    module = module_of(lambda x: repeated(step, x, trips=9), f"{type}[301]")
    assert splits(check(module, machine=EAGER))


def test_a_second_loop_takes_the_first_ones_parts_as_they_are():
    def twice(w, h, xs):
        return recurrence(w, h, recurrence(w, h, xs)[0])[1]

    lowered = check(module_of(twice, "f32[8,8]", "f32[64,8]", "f32[30,64,8]"), machine=EAGER)
    first, second = splits(lowered)
    assert set(first.results) & set(second.operands)


def test_a_library_call_runs_in_each_part():
    module = module_of(
        lambda x: repeated(lambda _, x: [b.sort(x * 5 % 101)], x, trips=9), "s32[12,200]"
    )
    assert splits(check(module, machine=EAGER))


def test_a_call_that_fails_in_every_part_is_one_error():
    def step(_, x):
        config = "{rank = 1 : i64}"
        return [custom_call("xla_py.fft", [x], x.shape, api_version=4, opaque=config)]

    module = module_of(lambda x: repeated(step, x), "f32[64,64]")
    assert splits(cpu.lower(module.clone(), EAGER))
    with pytest.raises(xla_py.XlaError, match=r"xla_py\.fft"):
        xla_py.compile(module, machine=EAGER)(*small_integers(module))


def test_a_users_function_is_not_called_by_each_part():
    module = module_of(
        lambda x: repeated(lambda i, x: [x + custom_call("theirs", [i], "f32[]")], x), "f32[4096]"
    )
    assert not splits(cpu.lower(module, EAGER))


def test_a_split_loop_does_not_leave_an_outer_one_that_may_make_no_trip():
    def program(trips, start, total):
        step = lambda i, total: (i + 1, total.reverse() + collatz(start))  # noqa: E731
        return b.while_loop(lambda i, _: i < trips, step, b.constant(0, "s32"), total)[1]

    lowered = cpu.lower(module_of(program, "s32[]", "s32[999]", "s32[999]"), EAGER)
    assert splits(lowered)
    assert not any(isinstance(step, Parts) for step in lowered.plan.steps)


def test_a_loop_stays_whole_if_parts_would_take_much_memory():
    def walk(table, x):
        return repeated(
            lambda i, x, table: [(table * x.reshape(2, 1, -1)).sum(1).reverse([1]), table], x, table
        )

    assert not splits(cpu.lower(recurrent(256, steps=10_000), EAGER))
    assert splits(cpu.lower(module_of(walk, "f32[2,100,256]", "f32[2,256]"), EAGER))
    assert not splits(cpu.lower(module_of(walk, "f32[2,100000,256]", "f32[2,256]"), EAGER))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("trips", [9, 64, 101])
def test_independent_trips_run_side_by_side(trips, reverse):
    def program(xs):
        return b.scan(lambda x, n: (b.sort(x) + n, x.sum(), n + 3), [xs], [5], reverse=reverse)

    lowered = check(module_of(program, f"s32[{trips},50]"), machine=EAGER)
    assert "trips: in parts of" in lowered.decisions()


def test_trips_that_share_a_total_run_in_turn():
    def program(xs):
        return b.scan(lambda x, total: (b.sort(x) + total, total + x.max()), [xs], [5])

    assert not splits(check(module_of(program, "s32[64,50]"), machine=EAGER))


def test_trips_with_large_arrays_run_in_turn():
    def program(xs):
        return b.scan(lambda x: [b.sort((x.reshape(-1, 1) * x).reshape(-1))[:9]], [xs], [])

    assert splits(cpu.lower(module_of(program, "f32[64,100]"), EAGER))
    assert not splits(cpu.lower(module_of(program, "f32[64,3000]"), EAGER))


def test_the_interpreter_runs_the_split_module():
    module = recurrent(7, steps=9)
    arguments = small_integers(module)
    expected = xla_py.compile(module, "interpreter")(*arguments)
    text = cpu.lower(module, EAGER).hlo()
    assert " parts(" in text
    results = xla_py.compile(xla_py.parse_hlo(text), "interpreter")(*arguments)
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, wanted)


def test_the_number_of_threads_changes_no_bit():
    module = module_of(lambda x: repeated(lambda _, x: [x.sin() * x.sum(1, True)], x), "f32[99,70]")
    executable, before = xla_py.compile(module, machine=EAGER), get_num_threads()
    x, results = np.random.default_rng(0).random((99, 70), np.float32) / 70, []
    try:
        for threads in (1, 3, 8):
            set_num_threads(threads)
            results.append(executable(x)[0].tobytes())
    finally:
        set_num_threads(before)
    assert len(set(results)) == 1


def test_a_profile_shows_the_kernels_inside_the_parts():
    module = iterated(16 * cpu.current_cpu().cores)
    timing = measure(module, small_integers(module), 0.01)
    assert any(node.opcode == "parts" for node in timing.module.entry)
    assert all(isinstance(node, Blocks) for node in timing.kernels)
    assert max(timing.launches.values()) >= 2 * 500
    assert sum(timing.kernels.values()) <= timing.seconds


def test_a_prediction_shares_out_whole_parts():
    module = iterated(1024)
    works = predict(module, small_integers(module), 32, 0.01).kernels
    assert all(work.launches == 1 for work in works)
    assert len(max(works, key=lambda work: sum(work.blocks)).blocks) >= 32
