"""JAX's linear algebra. Its calls for CUDA are restated as its calls for LAPACK, so that one set of
targets serves modules lowered for either; `solver_call` says which of those cuSOLVER takes."""

from __future__ import annotations

import math
import re

from xla_py.backends.cuda.library.targets import MAX_ELEMENTS
from xla_py.hlo import ops
from xla_py.hlo.builder import (
    Value,
    compare,
    dynamic_slice,
    full,
    iota,
    make_complex,
    select,
    while_loop,
)
from xla_py.hlo.builder.control import custom_call
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import ElementType, Kind
from xla_py.passes.editing import make_tuple
from xla_py.passes.library.calls import attributes_of
from xla_py.passes.rules import RuleSet

RULES = RuleSet("cuda-solvers")

_LETTERS = {ElementType.F32: "s", ElementType.F64: "d", ElementType.C64: "c", ElementType.C128: "z"}
_COMPLEX_NAMES = {"orgqr": "ungqr", "ormqr": "unmqr", "syevd": "heevd", "sytrd": "hetrd"}
_CUSOLVER = re.compile(r"cusolver_(potrf|getrf|geqrf|orgqr|ormqr|syevd|sytrd)_ffi")


def _lapack_name(routine: str, kind: ElementType) -> str:
    name = _COMPLEX_NAMES.get(routine, routine) if kind.kind is Kind.COMPLEX else routine
    return f"lapack_{_LETTERS.get(kind)}{name}_ffi"


@RULES.rule(ops.CustomCall)
def restate_for_lapack(node: ops.CustomCall) -> Instruction | None:
    match = _CUSOLVER.fullmatch(node.custom_call_target)
    if not (match and node.operands and node.operand.element_type in _LETTERS):
        return None
    routine, config = match[1], node.backend_config
    if routine in ("potrf", "syevd", "sytrd"):
        mode = f"mode = {ord('V')} : ui8, " if routine == "syevd" else ""
        uplo = ord("L" if attributes_of(node).get("lower", True) else "U")
        config = f"{{{mode}uplo = {uplo} : ui8}}"
    target = _lapack_name(routine, node.operand.element_type)
    return node.clone(custom_call_target=target, backend_config=config)


@RULES.rule(ops.CustomCall)
def restate_svd(node: ops.CustomCall) -> Instruction | None:
    """The Jacobi and polar calls give V, not its adjoint; `transposed` swaps U and V's places."""
    match = re.fullmatch(r"cusolver_gesvd([jp]?)_ffi", node.custom_call_target)
    if not (match and len(node.operands) == 1 and len(node.shape.elements) == 5):
        return None
    a, given, shapes = Value(node.operand), attributes_of(node), node.shape.elements
    *batch, m, n = a.dims
    mode = "N" if not given.get("compute_uv") else "A" if given.get("full_matrices") else "S"
    columns, rows = (m, n) if mode == "A" else (min(m, n),) * 2
    factors = [a.shape.with_dims((*batch, *dims)) for dims in ((m, columns), (rows, n))]
    config = f"{{mode = {ord(mode)} : ui8}}"
    results = _lapack("gesdd", [a], [*shapes[:2], *factors, shapes[4]], config)
    if mode == "N":
        results[2:4] = [full(shape.without_layouts(), 0) for shape in shapes[2:4]]
    elif match[1]:
        v = results[3].transpose(*range(a.rank - 2), a.rank - 1, a.rank - 2)
        results[3] = make_complex(v.real, -v.imag) if v.element_type.kind is Kind.COMPLEX else v
    elif given.get("transposed"):
        results[2:4] = results[3], results[2]
    return make_tuple([result.node for result in results])


@RULES.rule(ops.CustomCall)
def restate_tridiagonal_solve(node: ops.CustomCall) -> Instruction | None:
    if node.custom_call_target == "cu_tridiagonal_solve_perturbed":
        return node.clone(custom_call_target="tridiagonal_solve_perturbed_ffi")
    if node.custom_call_target != "cusparse_gtsv2_ffi" or len(node.operands) != 4:
        return None
    arrays = [Value(x) for x in node.operands]
    info = Shape(ElementType.S32, arrays[3].dims[:-2])
    *_, x, failed = _lapack("gtsv", arrays, [*(array.shape for array in arrays), info], "{}")
    x = select(compare(failed, 0, "EQ").broadcast_to(x.dims, range(info.rank)), x, math.nan)
    return make_tuple([x.node]) if node.shape.is_tuple else x.node


def _lapack(routine: str, arrays: list[Value], results: list[Shape], config: str) -> list[Value]:
    """The last operand is a batch of matrices. All of that rank are passed column-major."""
    rank = arrays[-1].rank

    def laid_out(shape: Shape) -> Shape:
        minor = [rank - 2, rank - 1] if shape.rank == rank else []
        return shape.with_layout([*minor, *reversed(range(shape.rank - len(minor)))])

    called = custom_call(
        _lapack_name(routine, arrays[-1].element_type),
        arrays,
        Shape.tuple_of(map(laid_out, results)),
        api_version=4,
        opaque=config,
        operand_layouts=[laid_out(array.shape) for array in arrays],
    )
    return [called[i] for i in range(len(results))]


@RULES.rule(ops.CustomCall)
def expand_pivots_to_permutation(node: ops.CustomCall) -> Instruction | None:
    """Step i swaps places i and pivots[i]."""
    if node.custom_call_target != "cu_lu_pivots_to_permutation" or len(node.operands) != 1:
        return None
    pivots, (_, shape) = Value(node.operand), next(node.shape.leaves())
    shape, last = shape.without_layouts(), shape.rank - 1

    def spread(x: Value) -> Value:
        return x.broadcast_to(shape.dims, range(last))

    def swap(i: Value, order: Value, pivots: Value) -> tuple[Value, ...]:
        pivot = dynamic_slice(pivots, [*[0] * last, i], (*shape.dims[:-1], 1))
        at_i = compare(iota(shape, last), i, "EQ")
        at_pivot = compare(iota(shape, last), spread(pivot.reshape(shape.dims[:-1])), "EQ")
        mine, theirs = (spread(select(at, order, 0).sum(last)) for at in (at_i, at_pivot))
        return i + 1, select(at_i, theirs, select(at_pivot, mine, order)), pivots

    order = iota(shape, last)
    if pivots.shape.size:
        order = while_loop(lambda i, *_: i < pivots.dims[-1], swap, 0, order, pivots)[1]
    return make_tuple([order.node]) if node.shape.is_tuple else order.node


def solver_call(node: ops.CustomCall) -> tuple[str, dict[str, int]] | None:
    """The routine and its arguments, if this is a well-formed LAPACK call that the GPU serves."""
    if not (node.custom_call_target.startswith("lapack_") and node.operands):
        return None
    given = [s for value in (*node.operands, node) for _, s in value.shape.leaves()]
    a = given[0]
    if a.rank < 2 or a.element_type not in _LETTERS or len(given) < 3:
        return None
    if not all(0 < shape.size <= MAX_ELEMENTS for shape in given):
        return None
    kind, batch, (m, n) = a.element_type, a.dims[:-2], a.dims[-2:]
    attributes, second = attributes_of(node), given[1]
    info = Shape(ElementType.S32, batch)
    arguments = {"type": kind.value, "batch": math.prod(batch), "m": m, "n": n}

    def array(element_type: ElementType, *dims: int) -> Shape:
        return Shape(element_type, (*batch, *dims))

    k = second.dims[-1] if second.rank else 0
    b = array(kind, *second.dims[-2:])
    solved = second.dims[-2:][:1] if attributes.get("side") == ord("L") else second.dims[-1:]
    uplo = {"uplo": "LU"}
    # For each routine: its buffers, whether their sizes agree, and the letters of its options.
    forms: dict[str, tuple[list[Shape], bool, dict[str, str]]] = {
        "potrf": ([a, a, info], m == n, uplo),
        "getrf": ([a, a, array(ElementType.S32, min(m, n)), info], True, {}),
        "geqrf": ([a, a, array(kind, min(m, n))], True, {}),
        "orgqr": ([a, array(kind, k), a], m >= n >= k, {}),
        "syevd": (
            [a, a, array(kind.component, n), info],
            m == n and 1 + 6 * n + 2 * n * n <= MAX_ELEMENTS,  # The workspace's length is an int.
            uplo | {"mode": "NV"},
        ),
        "trsm": (
            [a, b, b],
            (m,) == (n,) == solved,
            uplo | {"side": "LR", "trans_x": "NTC", "diag": "NU"},
        ),
    }
    for routine, (shapes, agree, options) in forms.items():
        if node.custom_call_target != _lapack_name(routine, kind) or given != shapes or not agree:
            continue
        for name, letters in options.items():
            if attributes.get(name) not in list(letters.encode()):
                return None
            # Each string of letters is in the order of cuBLAS's enumeration.
            arguments[name] = letters.index(chr(attributes[name]))
        if routine == "trsm":
            arguments |= {"m": b.dims[-2], "n": b.dims[-1]}
        return routine, arguments | {"k": k}
    return None
