"""Runs a module as some other correct compiler might, to learn how far right answers can differ.

Each op that need not be exact gets an error somewhat larger than a real one. The module itself then
carries these errors to its results, through cancellation, comparisons and loops.
"""

from __future__ import annotations

import math
from typing import Any, Self

import ml_dtypes
import numpy as np

from xla_py.debugging.cases import leaves
from xla_py.debugging.watching import Function, Watcher
from xla_py.hlo import ops
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.ops.elementwise import MathFunction
from xla_py.hlo.ops.reduction import is_sum
from xla_py.hlo.ops.targets import math_op
from xla_py.hlo.reference.conversion import convert, precise
from xla_py.hlo.types import Array, ElementType, Kind

_APPROXIMATED = (MathFunction, ops.Power, ops.Atan2)
_REFLECTED = (ops.internal.Lgamma, ops.internal.Digamma)
"""Of a negative number, these are differences, whose error does not shrink with the result."""
_SEVERAL_ROUNDINGS_IF_COMPLEX = (ops.Multiply, ops.Divide, ops.Abs, ops.Sign)
_REWRITTEN = (ops.Multiply, ops.Divide, ops.Sqrt, ops.Fma)
"""Compilers fuse these with an addition, or use a reciprocal."""
_ROUNDED = (*_REWRITTEN, ops.Add, ops.Subtract, ops.Convert)
_PRODUCTS = (ops.Dot, ops.DotGeneral, ops.Convolution, ops.RaggedDot, ops.ScaledDot)
_ALGORITHMS = (ops.Fft, ops.Cholesky, ops.TriangularSolve, ops.BatchNorm)
_COMBINING = (ops.Reduction, ops.Scatter, ops.SelectAndScatter, ops.Map, ops.Scan)

_FLUSHED = (ElementType.BF16, ElementType.F32, ElementType.F64)
_finfo: Function = ml_dtypes.finfo

_FREE_PHASES = {"syevd": (0, None), "heevd": (0, None), "gesdd": (2, 3), "gesvd": (2, 3)}
"""For a LAPACK routine, the results whose columns, and whose rows, have no fixed sign."""


def is_inexact(array: Array) -> bool:
    return ElementType.of(array.dtype).kind in Kind.INEXACT


def epsilon(array: Array) -> float:
    return float(_finfo(array.dtype).eps)


def smallest_normal(array: Array) -> float:
    """Below this, hardware may flush to zero; 0 for the types that it does not flush."""
    is_flushed = ElementType.of(array.dtype).component in _FLUSHED
    return float(_finfo(array.dtype).smallest_normal) if is_flushed else 0.0


class Perturbed(Watcher):
    """`is_loose` also allows what XLA does: fused multiply-adds, excess precision and flushing."""

    def __init__(self, seed: int, is_loose: bool, deadline: float = math.inf) -> None:
        super().__init__(deadline)
        self._is_loose, self._is_odd = is_loose, seed % 2 == 1
        self._random = np.random.default_rng(seed)
        self._key = self._random.integers(2**64, dtype=np.uint64)
        self.had_choices = False
        """Whether any step could have given another value."""

    def absorb(self, twin: Self) -> None:
        super().absorb(twin)
        self.had_choices |= twin.had_choices

    def step(self, node: Instruction, function: Function, *operands: Any) -> Any:
        node = math_op(node) or node
        if isinstance(node, ops.Sort) and not node.is_stable and len(operands) > 1:
            self.had_choices = True
            if self._is_odd:  # Ties then fall the other way.
                return function(*(np.flip(x, node.dimension) for x in operands))
        if isinstance(node, ops.Elementwise):
            return self._elementwise(node, function, operands)
        if isinstance(node, _ALGORITHMS) or _routine(node):
            return self._algorithm(node, function, operands)
        result = function(*operands)
        if isinstance(node, _PRODUCTS) or _is_summing(node):
            return self._sum(node, result, operands) if is_inexact(result) else result
        if isinstance(node, _COMBINING) and (inner := _rounding_ops(node)):
            return self._combination(node, result, operands, inner)
        return result

    def _elementwise(self, node: ops.Elementwise, function: Function, operands: Any) -> Any:
        flushes = self._is_loose and not isinstance(node, ops.Select)
        if flushes:
            operands = [self._flushed(x) for x in operands]
        result = np.asarray(function(*operands))
        if not is_inexact(result) or not result.size:
            return result
        is_complex = node.operands[0].element_type.kind is Kind.COMPLEX
        is_narrow = result.itemsize < 4
        if (isinstance(node, _APPROXIMATED) and not isinstance(node, ops.Sqrt)) or (
            is_complex and isinstance(node, (*_SEVERAL_ROUNDINGS_IF_COMPLEX, ops.Sqrt))
        ):
            size = np.abs(precise(result))
            if isinstance(node, _REFLECTED):
                size = np.maximum(size, precise(operands[0]) < 0)
            ulps: Any = 1 if is_narrow else 4 if self._is_loose else 2
            if isinstance(node, ops.Power) and is_complex:  # It is exp(w log z).
                ulps = ulps * (1 + np.abs(precise(operands[1]) * np.log(precise(operands[0]))))
            result = self._moved(result, ulps * epsilon(result) * size)
        elif self._is_loose and isinstance(node, _ROUNDED if is_narrow else _REWRITTEN):
            wide = precise(result)
            if result.dtype == np.float64:  # None is wider, but a short number is seldom rounded.
                is_exact = wide == wide.astype(np.float32)
            else:
                is_exact = wide == node.compute(*map(precise, operands))
            result = self._moved(result, ~is_exact * epsilon(result) * np.abs(wide))
        return self._flushed(result) if flushes else result

    def _sum(self, node: Instruction, result: Array, operands: Any) -> Array:
        """The error follows the sizes of the terms, and in a long sum that of the running total."""
        kept = {0} if isinstance(node, ops.SelectAndScatter) else set()
        terms = [x for i, x in enumerate(operands) if i not in kept and is_inexact(x)]
        sizes = [
            np.abs(precise(x)) if i not in kept and is_inexact(x) else x
            for i, x in enumerate(operands)
        ]
        wide = node.clone(shape=node.shape.with_type(ElementType.F64))
        total = np.abs(self.plain._function_of(wide)(*sizes))
        own = epsilon(result)
        # XLA may keep the total of a narrow reduction narrow.
        stays_narrow = self._is_loose or not isinstance(node, ops.Reduction)
        is_widened = isinstance(node, _PRODUCTS) or not stays_narrow
        unit = min(own, 2.0**-23) if is_widened else own
        size = np.abs(precise(result))
        error = unit * (total + size * math.sqrt(_length(node, operands)) / 8) + own * size
        if all(np.array_equal(x, np.rint(x.real)) for x in map(precise, terms)):  # Counts.
            error = np.where(total * own < 1, 0, error)
        return self._moved(result, error)

    def _combination(
        self, node: Instruction, result: Any, operands: Any, inner: list[Instruction]
    ) -> Any:
        """Any other use of a scalar computation that rounds, of which little is known."""
        roundings = math.sqrt(len(inner) * _length(node, operands))
        cancels = any(isinstance(each, ops.Add | ops.Subtract) for each in inner)
        scale = max(map(typical_size, leaves(operands))) if cancels else 0

        def moved(x: Array) -> Array:
            ulps = 2 * roundings if x.itemsize >= 4 else roundings
            return self._moved(x, ulps * epsilon(x) * (np.abs(precise(x)) + scale))

        return _map_floats(moved, result)

    def _algorithm(self, node: Instruction, function: Function, operands: Any) -> Any:
        """A stable algorithm gives nearly the answer for nearly its input."""

        def moved(x: Array, ulps: float) -> Array:
            size = np.abs(precise(x))
            is_dense = isinstance(node, ops.Fft | ops.BatchNorm)  # Others keep their zeros.
            spread = math.sqrt(np.mean(np.square(size[np.isfinite(size)]))) if x.size else 0
            return self._moved(x, ulps * epsilon(x) * (size + spread * (is_dense | (size > 0))))

        result = function(*_map_floats(lambda x: moved(x, 2), tuple(operands)))
        result = _map_floats(lambda x: moved(x, 2), result)
        if _routine(node) in _FREE_PHASES:
            return self._rephased(list(result), *_FREE_PHASES[_routine(node)])
        return result

    def _rephased(self, results: list[Array], columns: int, rows: int | None) -> Any:
        u = results[columns]
        count = max(u.shape[-1:] + (() if rows is None else results[rows].shape[-2:]), default=0)
        signs = self._random.choice([1, -1, 1j, -1j] if u.dtype.kind == "c" else [1, -1], count)
        results[columns] = (u * signs[: u.shape[-1]]).astype(u.dtype)
        if rows is not None:
            v = results[rows]
            results[rows] = (v * signs[: v.shape[-2], None].conj()).astype(v.dtype)
            results[0] = np.full_like(results[0], np.nan)  # Workspace.
        return tuple(results)

    def _moved(self, x: Array, distance: Any) -> Array:
        """Each element moved by between half of `distance` and all of it, to either side."""
        wide = precise(np.asarray(x))
        distance = np.where(np.isfinite(distance), distance, 0)
        if not distance.any():
            return x
        self.had_choices = True
        shift = self._noise(wide.real)
        if wide.dtype.kind == "c":  # A real number stays real, and so on its side of a branch cut.
            shift = shift + 1j * self._noise(wide.imag) * (wide.imag != 0)
        moved = np.where(distance > 0, wide + shift * distance, wide)
        return convert(moved, ElementType.of(x.dtype))

    def _noise(self, x: Array) -> Any:
        """A hash of each value, so that what a module computes twice stays equal to itself."""
        bits = np.array(x, np.float64).view(np.uint64) ^ self._key
        for _ in range(2):
            bits = (bits ^ bits >> np.uint64(31)) * np.uint64(0x9E3779B97F4A7C15)
        half = np.asarray(bits).view(np.int64) * 2.0**-64
        return half + np.copysign(0.5, half)

    def _flushed(self, x: Array) -> Array:
        if not (limit := smallest_normal(x)):
            return x
        is_subnormal = (np.abs(x) < limit) & (x != 0)
        if not is_subnormal.any():
            return x
        self.had_choices = True
        return np.where(is_subnormal, x * np.zeros((), x.dtype), x) if self._is_odd else x


def typical_size(array: Array) -> float:
    """The median magnitude of the elements that are finite and not zero."""
    sizes = np.abs(precise(array)) if is_inexact(array) else np.zeros(0)
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.median(sizes)) if sizes.size else 0.0


def _map_floats(function: Function, value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(_map_floats(function, element) for element in value)
    return function(value) if value is not None and is_inexact(value) else value


def _routine(node: Instruction) -> str:
    """`getrf` for a call of `lapack_sgetrf_ffi`, and nothing for what is not LAPACK."""
    if isinstance(node, ops.CustomCall) and node.custom_call_target.startswith("lapack_"):
        return node.custom_call_target.removeprefix("lapack_")[1:].removesuffix("_ffi")
    return ""


def _is_summing(node: Instruction) -> bool:
    if isinstance(node, ops.SelectAndScatter):
        return is_sum(node.scatter)
    return isinstance(node, ops.Reduction | ops.Scatter) and is_sum(node.to_apply)


def _rounding_ops(node: Instruction) -> list[Instruction]:
    found = []
    for callee in node.callees:
        for inner in callee:
            found += _rounding_ops(inner)
            rounds = isinstance(math_op(inner) or inner, (*_APPROXIMATED, *_ROUNDED, *_PRODUCTS))
            found += [inner] * (rounds and inner.element_type.kind in Kind.INEXACT)
    return found


def _length(node: Instruction, operands: Any) -> float:
    """About how many terms go into one element of the result."""
    size = max(next(node.shape.leaves())[1].size, 1)
    if isinstance(node, ops.ReduceWindow | ops.SelectAndScatter):
        return math.prod(dimension.size for dimension in node.window)
    if isinstance(node, ops.Scatter):  # Any number of updates may collide.
        return max(int(operands[len(node.inputs)].size), 1)
    if isinstance(node, ops.Scan):
        return max(int(operands[0].shape[node.dimension]), 1)
    if isinstance(node, _PRODUCTS):  # It is k, for (m, k) by (k, n).
        return math.sqrt(operands[0].size * operands[1].size / size)
    return max(int(operands[0].size) / size, 1)
