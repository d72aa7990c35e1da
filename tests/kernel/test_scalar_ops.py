"""Every elementwise op on every real type, compiled, against the interpreter."""

import itertools
import math
import platform

import ml_dtypes
import numpy as np
import pytest

import xla_py
from xla_py.errors import UnsupportedError
from xla_py.hlo import ops
from xla_py.hlo.index import Axis
from xla_py.hlo.instruction import OPS
from xla_py.hlo.reference.conversion import convert, from_bits, precise, to_bits, total_order
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import ElementType, Kind
from xla_py.kernel import scalar
from xla_py.kernel.expr import Type, index_value

TYPES = [t for t in ElementType if t.kind in Kind.PRED | Kind.REAL]
FLOATS = [t for t in TYPES if t.kind is Kind.FLOAT]
INTEGERS = [t for t in TYPES if t.kind in Kind.INTEGER]
DIRECTIONS = ("EQ", "NE", "LT", "LE", "GT", "GE")
ULPS = {ElementType.F32: 2, ElementType.F64: 4}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def landmarks(t):
    """The values at which ops change their behaviour."""
    if t.kind in Kind.INTEGER:
        top = 1 << (t.bits - 1)
        sizes = [0, 1, 2, 3, 7, t.bits - 1, t.bits, t.bits + 1, 64, 255, 256, top - 1, top]
        return from_bits(np.array([s * n % 2**64 for n in sizes for s in (1, -1)], np.uint64), t)
    info = ml_dtypes.finfo(t.dtype)
    sizes = [0, 0.5, 1, 1.5, 2, 2.5, 3, 10, 89, 104, 746, 2**24 - 1, 2**53 - 1, math.inf, math.nan]
    sizes += [float(info.smallest_subnormal), float(info.smallest_normal), float(info.max)]
    return convert([s * x for x in sizes for s in (1.0, -1.0)], t)


def random_values(t, count, seed):
    """Half have random bits, and half a moderate size."""
    rng = np.random.default_rng(seed)
    bits = rng.integers(0, 2**64, count // 2, np.uint64)
    moderate = rng.normal(size=count // 2) * 2 ** rng.uniform(-4, 8, count // 2)
    return np.concatenate([from_bits(bits, t), convert(moderate, t)])


def near_ties(t):
    """Powers of two plus one lower bit, and their neighbours: where narrower types must round."""
    if t.kind is Kind.FLOAT:
        exponents = np.array([*range(-26, 18), -150, -149, -134, -128, -127, 31, 32, 63, 64, 127])
        fractions = np.array([1 + 2.0**-k for k in range(25)] + [2 - 2.0**-k for k in range(25)])
        ties = to_bits(convert(np.ldexp(fractions[:, None], exponents).ravel(), t))
        ties = np.concatenate([ties, ties | (1 << (t.bits - 1))])
    else:
        ties = np.array([2**i + 2**j for i in range(t.bits) for j in range(i)], np.uint64)
        ties = np.concatenate([ties, -ties])
    return from_bits(np.concatenate([ties - 1, ties, ties + 1]), t)


def values(t):
    """Every value of a type of up to 16 bits."""
    if t is ElementType.PRED:
        return np.array([False, True])
    if t.bits <= 16:
        return from_bits(np.arange(1 << t.bits), t)
    return np.concatenate([landmarks(t), near_ties(t), random_values(t, 4000, seed=0)])


def pairs(t):
    """Every pair of a type of up to 8 bits."""
    grid = values(t) if t.bits <= 8 else landmarks(t)
    x, y = np.repeat(grid, len(grid)), np.tile(grid, len(grid))
    if t.bits <= 8:
        return x, y
    more_x, more_y = (random_values(t, 4000, seed) for seed in (1, 2))
    return np.concatenate([x, more_x, more_x[::-1]]), np.concatenate([y, more_y, more_y])


def opcodes(t, *families):
    chosen = (op for op in OPS.values() if issubclass(op, families) and t.kind in op.accepts)
    return [op.opcode for op in chosen if not op.declares_shape and op not in SPECIAL_OPS]


SPECIAL_OPS = (ops.Compare, ops.Complex, ops.IsFinite, ops.ReducePrecision)
APPROXIMATE = {op.opcode for op in OPS.values() if issubclass(op, ops.MathFunction)} - {"sqrt"}
APPROXIMATE |= {"power", "atan2"}


def check(arguments, results, constants=(), keeps_nans=False):
    """`results` are (type, text) over the arguments x, y, z, the constants c0... and each other."""
    n = len(arguments[0])
    lines = [
        f"{name} = {ElementType.of(a.dtype)}[{n}] parameter({i})"
        for i, (name, a) in enumerate(zip("xyz", arguments, strict=False))
    ]
    for i, c in enumerate(constants):
        t = ElementType.of(arguments[0].dtype)
        lines += [
            f"k{i} = {t}[] constant({c})",
            f"c{i} = {t}[{n}] broadcast(k{i}), dimensions={{}}",
        ]
    lines += [f"r{i} = {t}[{n}] {text}" for i, (t, text) in enumerate(results)]
    shapes = ", ".join(f"{t}[{n}]" for t, _ in results)
    lines.append(f"ROOT all = ({shapes}) tuple({', '.join(f'r{i}' for i in range(len(results)))})")
    module = "HloModule m\nENTRY e {\n" + "\n".join(lines) + "\n}"

    actual = xla_py.compile(module, backend="cpu")(*arguments)
    expected = xla_py.compile(module, backend="interpreter")(*arguments)
    faults = []
    for (t, text), ours, theirs in zip(results, actual, expected, strict=True):
        right = agree(t, ours, theirs, text.partition("(")[0] in APPROXIMATE, keeps_nans)
        if t is ElementType.F64 and text in ("lgamma(x)", "digamma(x)"):  # See docs/numerics.md.
            right |= (arguments[0] < 0) & (np.abs(ours - theirs) <= ULPS[t] * np.spacing(1.0))
        for i in np.flatnonzero(~right)[:3]:
            operands = [a[i] for a in arguments]
            faults.append(f"{t} {text} of {operands} is {ours[i]!r}, not {theirs[i]!r}")
    assert not faults, "\n".join(faults)


def agree(t, ours, theirs, is_approximate, keeps_nans):
    same_bits = ours.view(f"u{t.itemsize}") == theirs.view(f"u{t.itemsize}")
    if t.kind is not Kind.FLOAT or keeps_nans:
        return same_bits
    a, b = precise(ours), precise(theirs)
    right = same_bits | (np.isnan(a) & np.isnan(b))
    if is_approximate and t.bits < 8:  # A NaN, of either sign, becomes a zero.
        return a == b
    if is_approximate:
        keys = total_order(ours), total_order(theirs)
        is_near = np.maximum(*keys) - np.minimum(*keys) <= ULPS.get(t, 1)
        right |= is_near & np.isfinite(a) & np.isfinite(b) & (np.signbit(a) == np.signbit(b))
    return right


@pytest.mark.parametrize("t", TYPES, ids=str)
def test_unary_ops(t):
    names = opcodes(t, ops.Unary)
    if t.kind is Kind.FLOAT and t.bits <= 8:  # Their math is that of f32, between conversions.
        names = [name for name in names if name not in APPROXIMATE - {"exponential", "log"}]
    results = [(t, f"{name}(x)") for name in names]
    if t.kind is Kind.FLOAT:
        results.append((ElementType.PRED, "is-finite(x)"))
    check([values(t)], results)


@pytest.mark.parametrize("t", TYPES, ids=str)
def test_binary_ops(t):
    names = opcodes(t, ops.Binary)
    if t.kind is Kind.FLOAT and t.bits <= 8:
        names = [name for name in names if name not in APPROXIMATE]
    results = [(t, f"{name}(x, y)") for name in names]
    orders = ("", ", type=TOTALORDER") if t.kind is Kind.FLOAT else ("",)
    for direction, order in itertools.product(DIRECTIONS, orders):
        results.append((ElementType.PRED, f"compare(x, y), direction={direction}{order}"))
    x, y = pairs(t)
    check([x, y, np.random.default_rng(3).permutation(x)], [*results, (t, "clamp(x, y, z)")])


@pytest.mark.parametrize("source", TYPES, ids=str)
def test_conversions(source):
    # From a small type, all goes through one decoding, which the wide targets show.
    targets = TYPES if source.bits > 8 else [t for t in TYPES if t.bits >= 16 or t.bits == 4]
    check([values(source)], [(t, "convert(x)") for t in targets])


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 processor")
def test_a_processor_without_f16_conversions_or_fma(monkeypatch):
    monkeypatch.setenv("XLA_PY_CPU_TARGET", "x86-64")
    check([values(ElementType.F16)], [(ElementType.F16, "tanh(x)")])


@pytest.mark.parametrize("t", [t for t in TYPES if t is not ElementType.PRED], ids=str)
def test_moves_keep_every_bit(t):
    twins = [u for u in TYPES if u.bits == t.bits and u is not ElementType.PRED]
    x = values(t)
    results = [(u, "bitcast-convert(x)") for u in twins] + [(t, "select(z, x, y)")]
    check([x, x[::-1], np.arange(len(x)) % 3 == 0], results, keeps_nans=True)


@pytest.mark.parametrize("t", [t for t in FLOATS if t.bits >= 16 or "5" in str(t)], ids=str)
def test_reduce_precision(t):
    formats = [(1, 0), (2, 1), (4, 3), (5, 10), (8, 7), (8, 23), (11, 30), (15, 60)]
    text = "reduce-precision(x), exponent_bits={}, mantissa_bits={}"
    check([values(t)], [(t, text.format(*format)) for format in formats])


@pytest.mark.parametrize("t", [t for t in FLOATS if t.bits >= 16], ids=str)
def test_stochastic_convert(t):
    x = values(t)
    random = from_bits(np.random.default_rng(4).integers(0, 2**63, len(x)) * 3, unsigned(t))
    targets = (ElementType.S8, ElementType.S32, ElementType.S64)
    check([x, random], [(target, "stochastic-convert(x, y)") for target in targets])


def unsigned(t):
    return ElementType.of(f"u{t.bits}")


@pytest.mark.parametrize("name", ["s4", "u4", "s8", "u16", "s32", "u32", "s64"])
def test_integer_ops_with_a_constant(name):
    t = ElementType.of(name)
    limits = ml_dtypes.iinfo(t.dtype)
    constants = [c for c in (0, 1, -1, -3, 7, t.bits, limits.min) if c >= limits.min]
    names = ["divide", "remainder", "power", "shift-left"]
    names += ["shift-right-logical", "shift-right-arithmetic"]
    results = [(t, f"{op}(x, c{i})") for op in names for i in range(len(constants))]
    check([values(t)], results, constants)


@pytest.mark.parametrize("name", ["bf16", "f32", "f64"])
def test_float_ops_with_a_constant(name):
    t = ElementType.of(name)
    bounds = ["0", "-0", "6", "inf", "-inf", "nan"]
    exponents = ["1", "2", "3", "-1", "0.5", "-0.5", "-7", "64", "1.5"]
    forms = ("maximum(x, c{})", "maximum(c{}, x)", "minimum(x, c{})")
    results = [(t, form.format(i)) for form in forms for i in range(len(bounds))]
    results += [(t, f"power(x, c{i})") for i in (0, *range(len(bounds), len(bounds + exponents)))]
    check([values(t)], results, bounds + exponents)


@pytest.mark.parametrize("t", ULPS, ids=str)
def test_remainder_next_to_a_multiple(t):
    rng = np.random.default_rng(5)
    y = rng.normal(size=3000).astype(t.dtype)
    x = y * np.floor(2 ** np.linspace(0, t.bits, len(y))).astype(t.dtype)
    check(
        [from_bits(to_bits(x) + np.arange(len(x), dtype="u4") % 3 - 1, t), y],
        [(t, "remainder(x, y)")],
    )


@pytest.mark.parametrize("name", ["bf16", "f16", "f8e4m3fn"])
def test_a_narrow_chain_rounds_at_every_step(name):
    t = ElementType.of(name)
    steps = ["multiply(x, y)", "add(r0, y)", "maximum(r1, x)", "negate(r2)", "select(z, r3, x)"]
    x, y = pairs(t)
    check([x, y, np.arange(len(x)) % 3 > 0], [(t, step) for step in (*steps, "divide(r4, r0)")])


@pytest.mark.parametrize("name", ["s4", "u8", "s64", "bf16", "f16", "f8e5m2", "f32", "f64"])
def test_iota(name):
    t = ElementType.of(name)
    check([np.zeros(70000, np.int8)], [(t, "iota(), iota_dimension=0")])


@pytest.mark.parametrize("t", INTEGERS, ids=str)
def test_a_constant_start_is_clamped_as_its_own_type(t):
    for start in landmarks(t):
        clamped = scalar.to_index(t, scalar.literal(t, np.asarray(start)), 0, 5)
        assert (clamped.type, clamped.detail) == (Type.I64, min(max(int(start), 0), 5))


def test_an_op_without_a_rule_is_named():
    node = ops.Copy(ops.Iota(shape=Shape("f32", (4,)), iota_dimension=0), name="twin")
    with pytest.raises(UnsupportedError, match="copy twin: there is no kernel for this op on f32"):
        scalar.apply(node, [index_value(Axis("i", 4).index)])
