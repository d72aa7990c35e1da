"""Whole modules: control flow, arguments and results, dynamic sizes, and what cannot run."""

import tracemalloc

import numpy as np
import pytest

from xla_py.backends.interpreter import evaluate, run
from xla_py.errors import ArgumentError, ExecutionError, UnsupportedError, XlaError
from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.parser import parse_hlo
from xla_py.hlo.shape import Shape
from xla_py.runtime.custom_calls import register_custom_call_target

SUM = "sum { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT c = add(a, b) }"
X = np.array([1, 2, 3, 4], np.int32)


def result_of(body, *arguments, callees=SUM):
    return run(parse_hlo(f"{callees}\nENTRY main {{\n{body}\n}}"), arguments)


def test_a_long_chain_holds_few_values_at_once():
    computation = Computation("main", [ops.Parameter(number=0, shape=Shape("s8", (20_000,)))])
    for _ in range(3_001):
        computation.add(ops.Negate(computation.root))
    tracemalloc.start()
    result = evaluate(computation, [np.ones(20_000, np.int8)])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (result == -1).all()
    assert peak < 200 * result.nbytes


def test_results_are_fresh_arrays_in_the_stated_layout():
    x = X.reshape(2, 2)
    same, turned, token = result_of(
        "x = s32[2,2] parameter(0)  y = s32[2,2]{0,1} copy(x)  ROOT t = tuple(x, y, after-all())", x
    )
    assert not np.shares_memory(same, x)
    assert turned.flags.f_contiguous
    assert turned.tolist() == x.tolist()
    assert token is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "main takes 1 arguments, but got 0"),
        ((X,), r"parameter 0 \(x\) needs a tuple of 1"),
        (((X[:3],),), r"element 0 of parameter 0 \(x\) is s32\[4\], but got int32\[3\]"),
        (((X * 1.0,),), r"is s32\[4\], but got float64\[4\]"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(ArgumentError, match=message):
        result_of("ROOT x = (s32[4]) parameter(0)", *arguments)


BRANCHES = """
twice { a = s32[] parameter(0)  ROOT b = add(a, a) }
minus { a = s32[] parameter(0)  ROOT b = negate(a) }
small { a = s32[] parameter(0)  ROOT b = compare(a, s32[] constant(10)), direction=LT }
grow { a = s32[] parameter(0)  ROOT b = while(a), condition=small, body=twice }
"""


@pytest.mark.parametrize(("index", "expected"), [(0, 6), (1, -3), (2, -3), (-1, -3)])
def test_an_index_out_of_range_takes_the_last_branch(index, expected):
    body = """i = s32[] parameter(0)  x = s32[] constant(3)
        ROOT r = conditional(i, x, x), branch_computations={twice, minus}"""
    assert result_of(body, np.int32(index), callees=BRANCHES) == expected


def test_a_mapped_computation_may_loop():
    body = "x = s32[4] parameter(0)  ROOT r = map(x), to_apply=grow"
    assert result_of(body, X, callees=BRANCHES).tolist() == [16, 16, 12, 16]


def test_a_mapped_computation_may_call_bitcast_and_ignore_its_parameter():
    callees = """
        bits { a = s32[] parameter(0)  ROOT b = u32[] bitcast-convert(negate(a)) }
        outer { a = s32[] parameter(0)  ROOT b = call(a), to_apply=bits }
        seven { a = s32[] parameter(0)  ROOT b = u32[] constant(7) }"""
    body = """x = s32[4] parameter(0)
        a = map(x), to_apply=outer
        b = map(x), to_apply=seven
        ROOT r = add(a, b)"""
    assert result_of(body, X, callees=callees).tolist() == [6, 5, 4, 3]


DYNAMIC = """x = s32[4] parameter(0)  n = s32[] parameter(1)  zero = s32[] constant(0)
    d = set-dimension-size(x, n), dimensions={0}
"""


@pytest.mark.parametrize(
    ("root", "expected"),
    [
        ("reduce(add(d, x), zero), dimensions={0}, to_apply=sum", 12),
        ("get-dimension-size(d), dimensions={0}", 3),
        ("s32[4] negate(d)", [-1, -2, -3, 0]),
        ("reverse(d), dimensions={0}", [3, 2, 1]),
        ("concatenate(d, x), dimensions={0}", [1, 2, 3, 1, 2, 3, 4]),
        ("s32[1,<=4] reshape(d)", [[1, 2, 3]]),
        ("s32[<=4,2] broadcast(d), dimensions={0}", [[1, 1], [2, 2], [3, 3]]),
        ("s32[<=4,1] dynamic-reshape(d, n, s32[] constant(1))", [[1], [2], [3]]),
        ("dot(d, x), lhs_contracting_dims={0}, rhs_contracting_dims={0}", 14),
        ('s32[<=4] custom-call(x, n), custom_call_target="SliceToDynamic"', [1, 2, 3]),
    ],
)
def test_dynamic_sizes(root, expected):
    assert result_of(f"{DYNAMIC} ROOT r = {root}", X, np.int32(3)).tolist() == expected


def test_a_size_beyond_its_bound_is_an_error():
    with pytest.raises(ExecutionError, match="the size 5 is not between 0 and 4"):
        result_of(DYNAMIC, X, np.int32(5))


def test_a_dynamic_parameter_takes_a_smaller_array():
    body = """x = s32[<=4] parameter(0)
        ROOT r = (s32[4], s32[]) custom-call(x), custom_call_target="PadToStatic" """
    padded, size = result_of(body, X[:2])
    assert (padded.shape, padded[:2].tolist(), size) == ((4,), [1, 2], 2)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("r = all-reduce(x), replica_groups={{0}}, to_apply=sum", X),
        ("s = (s32[4], s32[4]) all-gather-start(x), dimensions={0}  r = all-gather-done(s)", X),
        ("r = collective-permute(x), source_target_pairs={{0,0}}", X),
        ("r = collective-permute(x), source_target_pairs={}", 0 * X),
        ("r = copy-done(copy-start(x))", X),
        ("s = ((s32[4]), s32[4], s32[]) negate-start(x)  r = s32[4] negate-done(s)", -X),
        ('r = s32[4] custom-call(x), custom_call_target="Sharding"', X),
    ],
)
def test_one_device(lines, expected):
    np.testing.assert_array_equal(result_of(f"x = s32[4] parameter(0)\n{lines}", X), expected)


@pytest.mark.parametrize(
    ("root", "message"),
    [
        ("all-reduce(x), replica_groups={{0,1}}, to_apply=sum", "needs several devices"),
        ("s32[8] all-gather(x), dimensions={0}", "needs several devices"),
        ('s32[2] custom-call(x), custom_call_target="SPMDFullToShardShape"', "several devices"),
        ('s32[4] custom-call(x), custom_call_target="PadToStatic"', "takes an array, and gives"),
        ('s32[<=4] custom-call(x, x), custom_call_target="SliceToDynamic"', "s32.. for each"),
        ('(s32[5], s32[5]) custom-call(x), custom_call_target="TopK"', "the first of its values"),
        ("s32[?] negate(x)", "has no bound"),
        ('(s32[?]) custom-call(x), custom_call_target="AllocateBuffer"', "has no bound"),
        ('f64[3,3] custom-call(x), custom_call_target="lapack_dpotrf_ffi"', "does not fit"),
        ('token[] custom-call(x), custom_call_target="lapack_dpotrf_ffi"', "only arrays"),
        ("outfeed(x, after-all())", "outfeed r: the interpreter has no definition"),
        ('s32[4] custom-call(x), custom_call_target="Shardin"', "did you mean Sharding"),
    ],
)
def test_what_cannot_run_names_its_line(root, message):
    with pytest.raises(XlaError, match=message) as error:
        result_of(f"x = s32[4] parameter(0)\nROOT r = {root}", X)
    assert error.value.location.line == 4


def test_sizes_that_numpy_refuses():
    with pytest.raises(ExecutionError, match=r"reshape r: .* numbers of elements: 0 and 1"):
        result_of("p = s32[<=1] parameter(0)\nr = s32[] reshape(p)", X[:0])
    for size in (2**62, 2**63 - 1):
        with pytest.raises(ExecutionError, match=f"out of memory.*{size}"):
            result_of(f"r = s8[{size}] iota(), iota_dimension=0")
    assert result_of(f"r = s8[0,{2**62}] iota(), iota_dimension=1").shape == (0, 2**62)


def test_a_module_for_two_replicas_cannot_ask_which_it_is():
    with pytest.raises(UnsupportedError, match="replica_count=2, but runs on one device"):
        result_of("ROOT r = u32[] replica-id()", callees="HloModule m, replica_count=2")


def test_an_unused_custom_call_runs_only_if_it_has_a_side_effect():
    seen = []
    register_custom_call_target("interpreter_note", lambda out, x: seen.append(x.tolist()))
    call = 's32[] custom-call({}), custom_call_target="interpreter_note"'
    body = f"""x = s32[4] parameter(0)
        pure = {call.format("negate(x)")}
        effect = {call.format("x")}, custom_call_has_side_effect=true
        ROOT r = add(x, x)"""
    assert result_of(body, X).tolist() == [2, 4, 6, 8]
    assert seen == [X.tolist()]
