"""Steps that become library calls: FFTs and linear algebra.

Each poses a problem whose answer is whole, and either meets no rounding or rounds it away.
"""

import math

import numpy as np
from fuzz_scope import T, Value, exact_limit, require

from xla_py.hlo import builder as hlo
from xla_py.hlo import ops
from xla_py.hlo.attributes import OperandAlias
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import Kind

_LETTERS = {T.F32: "s", T.F64: "d", T.C64: "c", T.C128: "z"}
_COMPLEX_NAMES = {"orgqr": "ungqr", "syevd": "heevd"}
_MAX_SIDE = 130
_MAX_WORK = 3 * 10**6


def _inexact(x):
    """By this name, shrinking knows not to make it a result."""
    x.node.name = "inexact"
    return x


def _rounded(x, bound):
    _inexact(x)
    if x.element_type.kind is not Kind.COMPLEX:
        return Value(ops.RoundNearestEven(x.node), bound, loose_zero=True)
    parts = (ops.RoundNearestEven(_inexact(part).node) for part in (x.real, x.imag))
    return Value(ops.Complex(*parts), bound, loose_zero=True)


def _transform(x, kind, lengths):
    return _inexact(hlo.Value(ops.Fft(x.node, fft_type=kind, fft_length=lengths)))


def _signal(scope, element_type):
    """A small whole array, and the lengths of some of its last dimensions."""
    x = scope.pick(min_rank=1)
    rank = scope.rng.randint(1, min(x.rank, 3))
    x = scope.static(scope.converted(x, element_type), range(x.rank - rank, x.rank))
    return scope.whole(x, 20), x.dims[-rank:]


def fft_filter(scope):
    """A circular convolution with a few taps, whose spectrum NumPy works out."""
    x, lengths = _signal(scope, scope.rng.choice(list(_LETTERS)))
    require(math.prod(lengths))
    taps, is_real = np.zeros(lengths), x.kind is Kind.FLOAT
    for weight in (1, -2):
        taps.flat[scope.rng.randrange(taps.size)] += weight
    there, back = ("RFFT", "IRFFT") if is_real else scope.shuffled(("FFT", "IFFT"))
    spectrum = _transform(hlo.Value(x.node), there, lengths)
    gains = (np.fft.rfftn if is_real else np.fft.fftn)(taps).astype(spectrum.element_type.dtype)
    gains = hlo.Value(scope.argument(gains).node)
    gains = gains.broadcast_to(spectrum.dims, range(x.rank - len(lengths), x.rank))
    return _rounded(_transform(_inexact(spectrum * gains), back, lengths), 3 * x.bound)


def fft(scope):
    """One transform, of lengths whose roots of unity are whole."""
    kind = scope.rng.choice(("FFT", "IFFT", "RFFT", "IRFFT"))
    element_type = scope.rng.choice((T.F32, T.F64) if kind == "RFFT" else (T.C64, T.C128))
    lengths = [scope.rng.choice((1, 2, 4, 4)) for _ in range(scope.rng.randint(1, 3))]
    last = lengths[-1] // 2 + 1 if kind == "IRFFT" else lengths[-1]
    batch = scope.pick().dims[: scope.rng.randint(0, 2)]
    x = scope.whole(scope.like((*batch, *lengths[:-1], last), element_type), 20)
    result, count = _transform(hlo.Value(x.node), kind, lengths), math.prod(lengths)
    return _rounded(result * count if kind[0] == "I" else result, 2 * count * x.bound)


def _matrices(scope, types=tuple(_LETTERS), is_square=True):
    """A batch of matrices of whole numbers up to 3."""
    *batch, rows, columns = scope.pick(min_rank=2).dims
    rows, columns = (min(n, _MAX_SIDE) for n in (rows, rows if is_square else columns))
    require(rows * columns and math.prod(batch) * max(rows, columns) ** 3 <= _MAX_WORK)
    return _whole(scope, (*batch, rows, columns), scope.rng.choice(types))


def _whole(scope, dims, element_type):
    x = scope.static(scope.like(dims, element_type, whole=True), (len(dims) - 2, len(dims) - 1))
    return hlo.Value(scope.whole(x, 3).node)


def _triangle(x, lower, diagonal, rest=0):
    row, column = (hlo.iota(Shape(T.S32, x.dims), x.rank - d) for d in (2, 1))
    inside = hlo.select(row == column, diagonal, x)
    return hlo.select(row >= column if lower else row <= column, inside, rest)


def _pivots(x):
    """1, 2, 1, 2 and so on, by which division is exact."""
    return (hlo.iota(Shape(T.S32, x.dims), x.rank - 1) % 2 + 1).astype(x.element_type)


def _transposed(x, conjugate=True):
    x = x.transpose(*range(x.rank - 2), x.rank - 1, x.rank - 2)
    is_complex = x.element_type.kind is Kind.COMPLEX
    return hlo.make_complex(x.real, -x.imag) if conjugate and is_complex else x


def _times(a, b):
    batch = tuple(range(a.rank - 2))
    return hlo.dot(a, b, ((a.rank - 1,), (a.rank - 2,)), (batch, batch))


def _with_junk(scope, x, lower, diagonal):
    """Anything at all in the triangle that must not be read."""
    junk = scope.static(scope.like(x.dims, x.element_type), range(x.rank))
    return _triangle(x, lower, diagonal, hlo.Value(junk.node))


def _lapack(scope, routine, operands, results, aliased=0, **attributes):
    """As JAX calls it: matrices are column-major, and the first result overwrites an operand."""
    first = operands[0]

    def laid_out(shape):
        order = list(reversed(range(shape.rank)))
        if shape.rank == first.rank:
            order[:2] = order[1::-1]
        return Shape(shape.element_type, shape.dims, order)

    if first.element_type.kind is Kind.COMPLEX:
        routine = _COMPLEX_NAMES.get(routine, routine)
    shapes, is_tuple = list(map(laid_out, results)), len(results) > 1
    config = ", ".join(f"{key} = {ord(letter)} : ui8" for key, letter in attributes.items())
    node = ops.CustomCall(
        *(x.node for x in operands),
        name="inexact",
        shape=Shape.tuple_of(shapes) if is_tuple else shapes[0],
        custom_call_target=f"lapack_{_LETTERS[first.element_type]}{routine}_ffi",
        api_version="API_VERSION_TYPED_FFI",
        backend_config=f"{{{config}}}",
        operand_layout_constraints=[laid_out(x.shape) for x in operands],
        output_to_operand_aliasing=[OperandAlias((0,) * is_tuple, aliased)] * scope.chance(0.85),
    )
    parts = [ops.GetTupleElement(node, index=i) for i in range(len(shapes))] if is_tuple else [node]
    return [_inexact(hlo.Value(part)) for part in parts]


def _vectors(x, length, element_type):
    return Shape(element_type, (*x.dims[:-2], length))


def _info(x):
    return Shape(T.S32, x.dims[:-2])


def _factor(scope, lower):
    """Triangular matrices, in a type that holds a product of two exactly."""
    x = _matrices(scope, (*_LETTERS, T.F32, T.F32, T.BF16, T.F16))
    require(18 * x.dims[-1] <= exact_limit(x.element_type))
    return _triangle(x, lower, _pivots(x))


def _may_call_lapack(scope, a):
    """It would get a dynamic batch padded with zeros, which are singular."""
    return a.element_type in _LETTERS and not scope.is_dynamic and scope.chance(0.4)


def cholesky(scope):
    factor, lower = _factor(scope, lower=True), scope.chance(0.5)
    a = _times(factor, _transposed(factor))
    if not _may_call_lapack(scope, a):
        node = ops.Cholesky(_with_junk(scope, a, lower, a).node, lower=lower)
        return Value(node, 3, loose_zero=True)
    result, info = _lapack(scope, "potrf", [a], [a.shape, _info(a)], uplo="UL"[lower])
    scope.add(Value(info.node))
    return Value(_triangle(result, lower, result).node, 3, loose_zero=True)


def triangular_solve(scope):
    lower, left, unit = (scope.chance(0.5) for _ in range(3))
    a, how = _factor(scope, lower), scope.rng.randrange(3)
    a = _triangle(a, lower, 1) if unit else a
    *batch, side, _ = a.dims
    other = scope.some_size(min(_MAX_SIDE, scope.scale.most // max(1, math.prod(batch) * side)))
    x = _whole(scope, (*batch, side, other) if left else (*batch, other, side), a.element_type)
    applied = _transposed(a, conjugate=how == 2) if how else a
    b = _times(applied, x) if left else _times(x, applied)
    a = _with_junk(scope, a, lower, 3 if unit else a)
    if _may_call_lapack(scope, a):
        roles = {"side": "RL"[left], "uplo": "UL"[lower], "trans_x": "NTC"[how], "diag": "NU"[unit]}
        node = _lapack(scope, "trsm", [a, b], [b.shape], aliased=1, **roles)[0].node
    else:
        transposition = ("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT")[how]
        roles = {"left_side": left, "lower": lower, "unit_diagonal": unit}
        node = ops.TriangularSolve(a.node, b.node, transpose_a=transposition, **roles)
    return Value(node, 3, loose_zero=True)


def lu(scope):
    """The diagonal of the lower factor leads each column, so the pivots are known."""
    require(not scope.is_dynamic)
    x = _matrices(scope)
    a = _times(_triangle(x, True, 8), _triangle(x, False, _pivots(x)))
    a = a.reverse(a.rank - 2) if scope.chance(0.5) else a
    results = [a.shape, _vectors(a, a.dims[-1], T.S32), _info(a)]
    factors, pivots, info = _lapack(scope, "getrf", [a], results)
    scope.add(Value(pivots.node))
    scope.add(Value(info.node))
    return _rounded(factors * 8, 8 * 8 * 3)


def qr(scope):
    """The factors have no exact values, but their product has."""
    a = _matrices(scope, is_square=False)
    a = _transposed(a) if a.dims[-2] < a.dims[-1] else a
    columns = a.dims[-1]
    packed, taus = _lapack(scope, "geqrf", [a], [a.shape, _vectors(a, columns, a.element_type)])
    (q,) = _lapack(scope, "orgqr", [packed, taus], [a.shape])
    top = _inexact(packed.slice_along(a.rank - 2, 0, columns))
    return _rounded(_times(q, _inexact(_triangle(top, False, top))), 3)


def _scaled(vectors, values):
    axes = [*range(vectors.rank - 2), vectors.rank - 1]
    values = _inexact(values.astype(vectors.element_type))
    return _inexact(vectors * _inexact(values.broadcast_to(vectors.dims, axes)))


def eigh(scope):
    x = _matrices(scope)
    a, real = x + _transposed(x), x.element_type.component
    results = [a.shape, _vectors(a, a.dims[-1], real), _info(a)]
    vectors, values, _ = _lapack(
        scope, "syevd", [a], results, mode="V", uplo=scope.rng.choice("UL")
    )
    return _rounded(_times(_scaled(vectors, values), _inexact(_transposed(vectors))), 6)


def svd(scope):
    a = _matrices(scope, is_square=False)
    *batch, rows, columns = a.dims
    k, real = min(rows, columns), a.element_type.component
    factors = [a.shape.with_dims((*batch, *dims)) for dims in ((rows, k), (k, columns))]
    results = [a.shape, _vectors(a, k, real), *factors, _info(a)]
    routine = scope.rng.choice(("gesdd", "gesvd"))
    _, values, left, right, _ = _lapack(scope, routine, [a], results, mode="S")
    return _rounded(_times(_scaled(left, values), right), 3)


STEPS = {
    fft_filter: 1.2,
    fft: 0.6,
    cholesky: 0.8,
    triangular_solve: 0.8,
    lu: 0.4,
    qr: 0.3,
    eigh: 0.3,
    svd: 0.3,
}
