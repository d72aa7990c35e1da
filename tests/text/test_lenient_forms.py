"""Text that XLA takes though it would not print it, and its newest ops: read, printed and run."""

import numpy as np
import pytest

import xla_py

pytestmark = pytest.mark.parametrize("backend", ["cpu", "interpreter"])

X = np.float32([[1, 2], [3, 4]])
SUM = "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }"


def again(text):
    printed = str(xla_py.parse_hlo(text))
    assert str(xla_py.parse_hlo(printed)) == printed
    return printed


@pytest.mark.parametrize(
    "text",
    [
        "HloModule named:\nENTRY e: { x = f32[2,2] parameter(0)  y = add(x, x) }",
        "HloModule named:, is_scheduled=true\n"
        "ENTRY e (%x f32[2,2]) -> f32[2,2] { x = f32[2,2] parameter(0)  y = add(x, x) }",
        "HloModule m FileNames /* a */ 1 'a.py' // b\n 2 \"b.py\" FunctionNames FileLocations "
        "StackFrames ENTRY e { x = f32[2,2] parameter(0)  y = add(x, x) }",
        "f32[2,2] add(f32[2,2], f32[2,2])",
    ],
)
def test_spellings(text, backend):
    executable = xla_py.compile(again(text), backend)
    np.testing.assert_array_equal(executable(*[X] * len(executable.signature.parameters)), 2 * X)


@pytest.mark.parametrize(
    "data",
    [
        "x",
        "negate(x), x",
        "tuple(x, tuple()), after-all()",
        "complex(x, x)",
        "f32[2,2]{0,1} copy(x)",
        "sized",
    ],
)
def test_after_all_of_data(data, backend):
    text = f"""x = f32[2,2] parameter(0)
        sized = f32[<=2,2] set-dimension-size(x, s32[] constant(1)), dimensions={{0}}
        t = token[] after-all({data})
        y = tuple(add-dependency(negate(x), t), t)"""
    y, token = xla_py.compile(again(text), backend)(X)
    assert token is None and y.tolist() == (-X).tolist()


@pytest.mark.parametrize(
    ("reversal", "kernel"), [("1", X[::-1]), ("0", X), ("0x1x1", X[:, ::-1]), ("2x0", X)]
)
def test_any_number_of_reversals(reversal, kernel, backend):
    text = f"""x = f32[1,1,2,2] parameter(0)
        y = convolution(x, x), window={{size=2x2 rhs_reversal={reversal}}},
            dim_labels=bf01_oi01->bf01"""
    assert xla_py.compile(again(text), backend)(X[None, None]).item() == np.sum(X * kernel)


def test_shuffle(backend):
    text = "x = s32[3,4] parameter(0)  y = shuffle(x), dimensions={1,0}, mode=rotate, shifts={5,-3}"
    x = np.arange(12, dtype=np.int32).reshape(3, 4)
    assert xla_py.compile(again(text), backend)(x)[1].tolist() == [5, 6, 7, 4]
    z = xla_py.compile(text.replace("s32", "c64"), backend)(np.complex64(1j * x))
    assert z.imag[1].tolist() == [5, 6, 7, 4]


def on_devices(body, backend, count=2):
    text = f"""HloModule m, replica_count={count} {SUM}
        ENTRY e {{ x = f32[2] parameter(0)  t = f32[] parameter(1)  {body} }}"""
    arguments = [[X[device], np.float32(10 + device)] for device in range(count)]
    results = xla_py.compile_replicated(again(text), backend).run(arguments)
    return [[x.tolist() for x in result] for result in results]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            "y = (f32[1], f32[]) reduce-scatter(x, t), dimensions={0}, to_apply=sum",
            [[[4], 21], [[6], 21]],
        ),
        (
            "y = (f32[4], f32[]) all-gather(x, t), dimensions={0}",
            [[[1, 2, 3, 4], 10], [[1, 2, 3, 4], 11]],
        ),
        (
            "s = ((f32[2], f32[]), (f32[4], f32[])) all-gather-start(x, t), dimensions={0} "
            "y = all-gather-done(s)",
            [[[1, 2, 3, 4], 10], [[1, 2, 3, 4], 11]],
        ),
        ("y = all-to-all(x, t), dimensions={0}", [[[1, 3], 10], [[2, 4], 11]]),
        (
            "y = collective-broadcast(x, t, s32[2] constant({1, 0})), has_dynamic_root=true",
            [[[3, 4], 10]] * 2,
        ),
        (
            "y = collective-reduce(x, t, s32[2] constant({1, 0})), has_dynamic_root=true, "
            "to_apply=sum",
            [[[4, 6], 21]] * 2,
        ),
    ],
)
def test_collectives_with_a_scalar(body, expected, backend):
    assert on_devices(body, backend) == expected
    alone = body.replace("f32[1]", "f32[2]").replace("f32[4]", "f32[2]").replace("{1, 0}", "{0, 0}")
    assert on_devices(alone, backend, count=1) == [[[1, 2], 10]]
