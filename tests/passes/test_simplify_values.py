"""Rules about values: arithmetic, logic, conversions and constant folding."""

import numpy as np
import pytest

import xla_py
from xla_py.hlo import ops
from xla_py.hlo.matcher import assert_matches, op, parameter
from xla_py.pass_testing import check, check_unchanged


def with_constant(element_type, expression, number):
    return f"""
        x = {element_type}[16] parameter(0)
        k = {element_type}[] constant({number})
        c = {element_type}[16] broadcast(k), dimensions={{}}
        ROOT r = {element_type}[16] {expression}"""


@pytest.mark.parametrize(
    ("element_type", "expression", "number"),
    [
        ("s32", "add(c, x)", 0),
        ("f32", "add(x, c)", "-0.0"),
        ("f32", "subtract(x, c)", 0),
        ("u8", "subtract(x, c)", 0),
        ("f32", "multiply(c, x)", 1),
        ("s8", "divide(x, c)", 1),
        ("f32", "power(x, c)", 1),
        ("f32", "maximum(c, x)", "-inf"),
        ("bf16", "minimum(x, c)", "inf"),
        ("s8", "maximum(x, c)", -128),
        ("u8", "and(x, c)", 255),
        ("pred", "and(x, c)", "true"),
        ("s32", "or(x, c)", 0),
        ("s32", "xor(x, c)", 0),
        ("u32", "shift-left(x, c)", 0),
    ],
)
def test_identities_leave_the_operand(element_type, expression, number):
    after = f"ROOT x = {element_type}[16] parameter(0)"
    check("simplify", with_constant(element_type, expression, number), after)


@pytest.mark.parametrize(
    ("element_type", "expression", "number", "reason"),
    [
        ("f32", "add(x, c)", 0, "-0 + 0 is +0"),
        ("f32", "subtract(x, c)", "-0.0", "-0 - -0 is +0"),
        ("f32", "multiply(x, c)", 0, "NaN * 0 is NaN"),
        ("c64", "multiply(x, c)", "(1, 0)", "inf * 0 is NaN"),
        ("f32", "divide(x, c)", 3, "1/3 is rounded"),
        ("f32", "divide(x, c)", "1.4012985e-45", "2^149 overflows"),
        ("f16", "divide(x, c)", "5.9604645e-8", "2^24 overflows"),
        ("s32", "divide(x, c)", 4, "integers have no 1/4"),
        ("f32", "power(x, c)", 0.5, "pow(-inf, 0.5) is inf"),
        ("f8e4m3fn", "maximum(x, c)", 448, "NaN wins"),
    ],
)
def test_false_identities_are_left_alone(element_type, expression, number, reason):
    check_unchanged("simplify", with_constant(element_type, expression, number))


@pytest.mark.parametrize(
    ("element_type", "before", "a", "after", "b"),
    [
        ("f32", "divide(x, c)", -8, "multiply(x, c)", -0.125),
        ("f64", "divide(x, c)", 0.25, "multiply(x, c)", 4),
        ("u8", "subtract(x, c)", 1, "add(x, c)", 255),
        ("s8", "subtract(x, c)", -128, "add(x, c)", -128),
        ("f32", "power(x, c)", -1, "divide(c, x)", 1),
    ],
)
def test_cheaper_op(element_type, before, a, after, b):
    check("simplify", with_constant(element_type, before, a), with_constant(element_type, after, b))


@pytest.mark.parametrize("element_type", ["f32", "s32"])
def test_square(element_type):
    module = check("simplify", with_constant(element_type, "power(x, c)", 2))
    assert_matches(module.entry.root, op(ops.Multiply, parameter(0), parameter(0)))


def test_integer_constants_merge_with_wrap_around():
    before = """
        x = s8[] parameter(0)
        c = s8[] constant(100)
        a = s8[] add(x, c)
        ROOT b = s8[] add(c, a)"""
    check("simplify", before, "x = s8[] parameter(0) c = s8[] constant(-56) b = s8[] add(x, c)")
    check_unchanged("simplify", before.replace("s8", "f32").replace("add(c, a)", "add(a, c)"))


def test_negations():
    check(
        "simplify",
        """
        x = f32[16] parameter(0)
        y = f32[16] parameter(1)
        a = f32[16] negate(x)
        b = f32[16] negate(a)
        c = f32[16] negate(y)
        d = f32[16] add(b, c)
        e = f32[16] negate(d)
        ROOT f = f32[16] abs(e)""",
        """
        x = f32[16] parameter(0)
        y = f32[16] parameter(1)
        d = f32[16] subtract(x, y)
        ROOT f = f32[16] abs(d)""",
    )


def test_only_integer_comparisons_are_negated():
    before = """
        x = s32[16] parameter(0)
        y = s32[16] parameter(1)
        a = pred[16] compare(x, y), direction=LT
        ROOT b = pred[16] not(a)"""
    assert_matches(check("simplify", before).entry.root, op(ops.Compare, direction="GE"))
    check_unchanged("simplify", before.replace("s32", "f32"))


def test_only_integers_equal_themselves():
    before = "x = s32[] parameter(0) ROOT r = pred[] compare(x, x), direction=NE"
    check("simplify", before, "x = s32[] parameter(0) ROOT r = pred[] constant(false)")
    check_unchanged("simplify", before.replace("s32", "f32"))


def test_select_on_a_known_predicate():
    module = check(
        "simplify",
        """
        x = f32[4] parameter(0)
        y = f32[4] parameter(1)
        a = s32[] constant(1)
        b = s32[] constant(2)
        p = pred[] compare(a, b), direction=GT
        wide = pred[4] broadcast(p), dimensions={}
        ROOT r = f32[4] select(wide, x, y)""",
    )
    assert_matches(module.entry.root, parameter(1))


def converts(*types):
    lines = [f"v0 = {types[0]}[16] parameter(0)"]
    lines += [f"v{i + 1} = {t}[16] convert(v{i})" for i, t in enumerate(types[1:])]
    return "\n".join(lines)


@pytest.mark.parametrize("types", ["bf16 f32 f16", "f32 f64 s32", "u8 s32 f32", "pred s32 f32"])
def test_an_exact_convert_is_skipped(types):
    first, _, last = types.split()
    check("simplify", converts(*types.split()), converts(first, last))


@pytest.mark.parametrize("types", ["f32 bf16 f32", "s16 f32 s8", "s8 u32 s64", "f16 bf16 f32"])
def test_a_convert_that_matters_stays(types):
    check_unchanged("simplify", converts(*types.split()))


def test_folding_follows_hlo_semantics():
    check(
        "fold-constants",
        """
        a = s32[3] constant({7, -2147483648, -7})
        b = s32[3] constant({0, -1, 2})
        ROOT q = s32[3] divide(a, b)""",
        "ROOT q = s32[3] constant({-1, -2147483648, -3})",
    )


@pytest.mark.parametrize("opcode", ["exponential", "rsqrt", "tanh"])
def test_approximated_functions_are_not_folded(opcode):
    check_unchanged("fold-constants", f"a = f32[2] constant({{1, 2}}) r = f32[2] {opcode}(a)")


def test_folding_makes_no_large_literal():
    check_unchanged(
        "fold-constants",
        """
        a = f32[2] constant({1, 2})
        wide = f32[2,500] broadcast(a), dimensions={0}
        steps = f32[2,500] iota(), iota_dimension=1
        sum = f32[2,500] add(wide, steps)
        square = f32[2,500] multiply(wide, wide)
        zero = f32[] constant(0)
        long = f32[1002] pad(a, zero), padding=0_1000
        ROOT r = (f32[2,500], f32[2,500], f32[1002]) tuple(sum, square, long)""",
    )


def test_a_uniform_constant_becomes_a_broadcast():
    after = "k = f32[] constant(7) ROOT r = f32[3] broadcast(k), dimensions={}"
    check("fold-constants", "ROOT r = f32[3] constant({7, 7, 7})", after)
    check_unchanged("fold-constants", "ROOT r = f32[3] constant({0, -0.0, 0})")


def test_elided_constants_are_not_read():
    module = xla_py.parse_hlo("a = f32[20] constant({...}) ROOT r = f32[20] negate(a)")
    assert not xla_py.passes.run(module, *xla_py.passes.OPTIMIZATIONS)


def test_dynamic_sizes_are_left_alone():
    text = """
        x = f32[4] parameter(0)
        n = s32[] parameter(1)
        some = f32[<=4] set-dimension-size(x, n), dimensions={0}
        ROOT r = f32[<=4] reverse(some), dimensions={0}"""
    check(xla_py.passes.OPTIMIZATIONS, text, text, arguments=[np.ones(4, np.float32), np.int32(2)])


@pytest.mark.parametrize("direction", ["EQ", "NE", "LT", "LE", "GT"])
@pytest.mark.parametrize("offset", [0.5, 0])
def test_a_positive_float_is_not_zero(direction, offset):
    text = f"""
        x = f32[] parameter(0)
        size = f32[] abs(x)
        offset = f32[] constant({offset})
        sum = f32[] add(size, offset)
        root = f32[] sqrt(sum)
        zero = f32[] constant(0)
        ROOT y = pred[] compare(root, zero), direction={direction}"""
    if offset and direction != "GT":  # NaN is not greater.
        assert isinstance(check("simplify", text).entry.root, ops.Constant)
    else:
        check_unchanged("simplify", text)


@pytest.mark.parametrize("zero", ["0", "-0"])
def test_the_gradient_of_a_magnitude_needs_one_select(zero):
    text = f"""
        p = pred[] parameter(0)
        x = f32[] parameter(1)
        zero = f32[] constant({zero})
        rising = f32[] select(p, x, zero)
        falling = f32[] select(p, zero, x)
        ROOT y = f32[] subtract(rising, falling)"""
    if zero == "0":
        assert str(check("simplify", text)).count("select(") == 1
    else:
        check_unchanged("simplify", text)
