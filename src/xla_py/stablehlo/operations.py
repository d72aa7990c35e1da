"""What each op of VHLO is in HLO, but for those that call.

A version of an op never changes. Its properties come in the alphabetical order of their names, and
are the arguments of its function here.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from xla_py.hlo import ops
from xla_py.hlo.attributes import DimLabels, OperandAlias, PadDim, SliceDim, WindowDim
from xla_py.hlo.computation import Computation
from xla_py.hlo.instruction import OPS, Instruction
from xla_py.hlo.literal import Literal
from xla_py.hlo.ops.elementwise import MathFunction
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import ElementType, Kind
from xla_py.passes.editing import make_tuple
from xla_py.runtime._bytecode import Unfamiliar
from xla_py.stablehlo.values import Integer, Tensor


class Site(NamedTuple):
    """One use of an op."""

    shape: Shape
    """A tuple, if it has several results."""
    operands: Sequence[Instruction]
    regions: Sequence[Computation]
    notes: dict[str, Any]
    """The attributes that the op does not declare."""

    def make(self, op: type[Instruction], **attributes: Any) -> Instruction:
        return op(*self.operands, shape=self.shape, **attributes)


Translation = Callable[..., Instruction]
AnyTranslation = TypeVar("AnyTranslation", bound=Translation)

TRANSLATIONS: dict[str, Translation] = {}

CUSTOM_CALLS = ("custom_call_v1", "custom_call_v2")


def _translates(*names: str) -> Callable[[AnyTranslation], AnyTranslation]:
    def enter(function: AnyTranslation) -> AnyTranslation:
        TRANSLATIONS.update(dict.fromkeys(names, function))
        return function

    return enter


def _require(condition: object, what: str) -> None:
    if not condition:
        raise Unfamiliar(what)


def _plain(op: type[Instruction], site: Site, accuracy: None = None) -> Instruction:
    return op(*site.operands, shape=site.shape)


_PLAIN = """abs_v1 and_v1 atan2_v1 bitcast_convert_v1 cbrt_v2 ceil_v1 complex_v1 convert_v1
    cosine_v2 count_leading_zeros_v1 divide_v1 dynamic_update_slice_v1 exponential_minus_one_v2
    exponential_v2 floor_v1 fma_v1 imag_v1 is_finite_v1 log_plus_one_v2 log_v2 logistic_v2
    maximum_v1 minimum_v1 multiply_v1 negate_v1 not_v1 or_v1 popcnt_v1 power_v1 real_v1
    remainder_v1 reshape_v1 round_nearest_afz_v1 round_nearest_even_v1 rsqrt_v2 shift_left_v1
    shift_right_arithmetic_v1 shift_right_logical_v1 sign_v1 sine_v2 sqrt_v2 subtract_v1 tan_v2
    tanh_v2 xor_v1 exp2_v1 log2_v1"""
for _name in _PLAIN.split():
    TRANSLATIONS[_name] = partial(_plain, OPS[_name[:-3].replace("_", "-")])


@_translates("add_v1")
def _add(site: Site) -> Instruction:
    _require(site.shape.element_type is not ElementType.PRED, "a sum of truth values")
    return ops.Add(*site.operands, shape=site.shape)


def _spread(op: type[Instruction], site: Site) -> Instruction:
    """Some of its operands may be scalars."""
    dims = site.shape.dims
    operands = (x if x.dims == dims else _broadcast(x, dims, ()) for x in site.operands)
    return op(*operands, shape=site.shape)


TRANSLATIONS["select_v1"] = partial(_spread, ops.Select)
TRANSLATIONS["clamp_v1"] = partial(_spread, ops.Clamp)


def _broadcast(x: Instruction, dims: tuple[int, ...], places: Sequence[int]) -> Instruction:
    return ops.Broadcast(x, shape=x.shape.with_dims(dims), dimensions=tuple(places))


@_translates("broadcast_in_dim_v1")
def _broadcast_in_dim(site: Site, dimensions: Tensor) -> Instruction:
    """HLO's broadcast only adds dimensions. This may also stretch those of size 1."""
    (x,), dims, places = site.operands, site.shape.dims, dimensions.integers
    if places:
        _require(list(places) == sorted(places), "a broadcast that transposes")
        if x.shape.size == site.shape.size:
            return site.make(ops.Reshape)
        places = tuple([d for d, size in zip(places, x.dims, strict=True) if dims[d] == size])
        if len(places) < len(x.dims):
            x = ops.Reshape(x, shape=x.shape.with_dims([dims[d] for d in places]))
    return ops.Broadcast(x, shape=site.shape, dimensions=places)


@_translates("constant_v1")
def _constant(site: Site, value: Tensor) -> Instruction:
    constant = ops.Constant(literal=Literal(value.elements))
    return (
        constant if constant.dims == site.shape.dims else _broadcast(constant, site.shape.dims, ())
    )


@_translates("iota_v1")
def _iota(site: Site, dimension: Integer) -> Instruction:
    return site.make(ops.Iota, iota_dimension=dimension.value)


@_translates("compare_v1")
def _compare(site: Site, type: str, direction: str) -> Instruction:
    return site.make(ops.Compare, direction=direction, type=type)


@_translates("reduce_precision_v1")
def _reduce_precision(site: Site, exponent: Integer, mantissa: Integer) -> Instruction:
    return site.make(
        ops.ReducePrecision, exponent_bits=exponent.value, mantissa_bits=mantissa.value
    )


@_translates("transpose_v1")
def _transpose(site: Site, permutation: Tensor) -> Instruction:
    return site.make(ops.Transpose, dimensions=permutation.integers)


@_translates("reverse_v1")
def _reverse(site: Site, dimensions: Tensor) -> Instruction:
    return site.make(ops.Reverse, dimensions=dimensions.integers)


@_translates("concatenate_v1")
def _concatenate(site: Site, dimension: Integer) -> Instruction:
    return site.make(ops.Concatenate, dimensions=(dimension.value,))


@_translates("slice_v1")
def _slice(site: Site, limits: Tensor, starts: Tensor, strides: Tensor) -> Instruction:
    ranges = map(SliceDim, starts.integers, limits.integers, strides.integers)
    return site.make(ops.Slice, slice=tuple(ranges))


@_translates("pad_v1")
def _pad(site: Site, high: Tensor, low: Tensor, interior: Tensor) -> Instruction:
    padding = map(PadDim, low.integers, high.integers, interior.integers)
    return site.make(ops.Pad, padding=tuple(padding))


@_translates("dynamic_slice_v1")
def _dynamic_slice(site: Site, sizes: Tensor) -> Instruction:
    return site.make(ops.DynamicSlice, dynamic_slice_sizes=sizes.integers)


def _by_names(op: type[Instruction], names: str, site: Site, *properties: Any) -> Instruction:
    """For an op whose properties are HLO's attributes."""
    attributes = dict(zip(names.split(), map(_plain_value, properties), strict=True))
    return site.make(op, **attributes, **dict(zip(("to_apply",), site.regions, strict=False)))


def _plain_value(value: Any) -> Any:
    return value.integers if type(value) is Tensor else getattr(value, "value", value)


for _name, _op, _names in [
    ("reduce_v1", ops.Reduce, "dimensions"),
    ("fft_v1", ops.Fft, "fft_length fft_type"),
    ("cholesky_v1", ops.Cholesky, "lower"),
    ("triangular_solve_v1", ops.TriangularSolve, "left_side lower transpose_a unit_diagonal"),
    ("rng_bit_generator_v1", ops.RngBitGenerator, "algorithm"),
    (
        "gather_v2",
        ops.Gather,
        """collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims
        operand_batching_dims slice_sizes start_index_map start_indices_batching_dims""",
    ),
    (
        "scatter_v2",
        ops.Scatter,
        """index_vector_dim indices_are_sorted input_batching_dims inserted_window_dims
        scatter_dims_to_operand_dims scatter_indices_batching_dims unique_indices
        update_window_dims""",
    ),
]:
    TRANSLATIONS[_name] = partial(_by_names, _op, _names)


@_translates("optimization_barrier_v1")
def _barrier(site: Site) -> Instruction:
    operand = make_tuple(site.operands) if site.shape.is_tuple else site.operands[0]
    return ops.OptBarrier(operand, shape=operand.shape)


@_translates("sort_v1")
def _sort(site: Site, dimension: Integer, is_stable: bool) -> Instruction:
    along = (dimension.value % site.operands[0].shape.rank,)
    return site.make(ops.Sort, dimensions=along, is_stable=is_stable, to_apply=site.regions[0])


def _window(sizes: Sequence[int], strides: Tensor, padding: Tensor, *rest: Tensor) -> Any:
    low, high = padding.integers[::2], padding.integers[1::2]
    return tuple(map(WindowDim, sizes, strides.integers, low, high, *(x.integers for x in rest)))


@_translates("reduce_window_v1")
def _reduce_window(
    site: Site, holes: Tensor, padding: Tensor, dilations: Tensor, sizes: Tensor, strides: Tensor
) -> Instruction:
    window = _window(sizes.integers, strides, padding, holes, dilations)
    return site.make(ops.ReduceWindow, window=window, to_apply=site.regions[0])


@_translates("select_and_scatter_v1")
def _select_and_scatter(site: Site, padding: Tensor, sizes: Tensor, strides: Tensor) -> Instruction:
    window, (select, scatter) = _window(sizes.integers, strides, padding), site.regions
    return site.make(ops.SelectAndScatter, window=window, select=select, scatter=scatter)


def _precision(words: Sequence[str]) -> tuple[str, ...]:
    lowered = tuple(map(str.lower, words))
    return lowered if set(lowered) - {"default"} else ()


@_translates("convolution_v1")
def _convolution(site: Site, batch_groups: Integer, groups: Integer, *rest: Any) -> Instruction:
    *given, holes = rest[:7]
    *result, padding, precision, dilations, reversal, strides = rest[7:]
    labels = DimLabels(*map(_plain_value, (*given, *result)))
    sizes = [site.operands[1].dims[d] for d in labels.kernel_spatial]
    return site.make(
        ops.Convolution,
        window=_window(sizes, strides, padding, holes, dilations, reversal),
        dim_labels=labels,
        feature_group_count=groups.value,
        batch_group_count=batch_groups.value,
        operand_precision=_precision(precision),
    )


@_translates("dot_general_v2", "dot_general_v3")
def _dot(site: Site, *properties: Any) -> Instruction:
    """The properties of an algorithm, of scales and of sparsity are None unless they are used."""
    stated = [each for each in properties if each is not None]
    _require(len(stated) == 5, "a product with an algorithm")
    lhs_batch, lhs_summed, precision, rhs_batch, rhs_summed = stated
    return site.make(
        ops.Dot,
        lhs_batch_dims=lhs_batch.integers,
        lhs_contracting_dims=lhs_summed.integers,
        rhs_batch_dims=rhs_batch.integers,
        rhs_contracting_dims=rhs_summed.integers,
        operand_precision=_precision(precision),
    )


@_translates("composite_v2")
def _composite(
    site: Site, fields: dict[str, Any], _: str, name: str, version: Integer
) -> Instruction:
    """An op of HLO that StableHLO lacks."""
    _require(name.startswith("chlo.") and version.value == 1, name)
    if name == "chlo.top_k":
        _require(fields.keys() <= {"k", "is_stable"}, name)
        return site.make(ops.Topk, k=fields["k"].value, is_stable=fields.get("is_stable", True))
    if name == "chlo.ragged_dot":
        _require(fields.keys() <= {"ragged_dot_dimension_numbers", "precision_config"}, name)
        names = (f"{side}_{role}" for role in ("batch", "contracting") for side in ("lhs", "rhs"))
        pairs = zip(
            (*names, "lhs_ragged", "rhs_group"), fields["ragged_dot_dimension_numbers"], strict=True
        )
        precision = _precision(fields.get("precision_config", ()))
        dims = {f"{name}_dims": value.integers for name, value in pairs}
        return site.make(ops.RaggedDot, operand_precision=precision, **dims)
    op = OPS[name.removeprefix("chlo.")]
    _require(issubclass(op, MathFunction) and not fields, name)
    return site.make(op)


@_translates(*CUSTOM_CALLS)
def _custom_call(
    site: Site,
    api_version: str,
    config: str | dict[str, Any],
    target: str,
    callees: Sequence[str],
    has_side_effect: bool,
    operand_layouts: Sequence[Tensor],
    aliases: Sequence[tuple[Any, ...]],
    result_layouts: Sequence[Tensor],
    tilings: Sequence[Any] = (),
) -> Instruction:
    """Only a typed handler that takes integers, as LAPACK's and Python's callbacks do."""
    notes = dict(site.notes)
    fields = notes.pop("mhlo.backend_config", config)
    hints = notes.pop("mhlo.frontend_attributes", {}).keys() - {"num_batch_dims"}
    is_typed = api_version and isinstance(fields, dict) and (result_layouts or operand_layouts)
    _require(is_typed and not (notes or hints or callees or tilings), target)
    results = _laid_out(
        site.shape.elements if site.shape.is_tuple else [site.shape], result_layouts
    )
    return ops.CustomCall(
        *site.operands,
        shape=Shape.tuple_of(results) if site.shape.is_tuple else results[0],
        custom_call_target=target,
        api_version="API_VERSION_TYPED_FFI",
        backend_config="{" + ", ".join(map(_field_text, fields.items())) + "}",
        custom_call_has_side_effect=has_side_effect,
        operand_layout_constraints=_laid_out([x.shape for x in site.operands], operand_layouts),
        output_to_operand_aliasing=tuple(map(OperandAlias._make, aliases)),
    )


def _laid_out(shapes: Sequence[Shape], layouts: Sequence[Tensor]) -> tuple[Shape, ...]:
    return tuple(x.with_layout(order.integers) for x, order in zip(shapes, layouts, strict=True))


def _field_text(field: tuple[str, Any]) -> str:
    name, given = field
    _require(type(given) is Integer and name.isidentifier() and name.isascii(), name)
    _require(given.type.kind in Kind.INTEGER, name)
    prefix = "ui" if given.type.kind is Kind.UNSIGNED else "i"
    return f"{name} = {given.value} : {prefix}{given.type.bits}"
