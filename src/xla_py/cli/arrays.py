"""A module's arguments, from NumPy's files or at random, and its results as such files."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

from xla_py.cli.files import RAW_BYTES
from xla_py.cli.matching import Slot, by_position, in_order, slots_of
from xla_py.cli.numpy_files import Stored, stored_arrays
from xla_py.errors import ArgumentError
from xla_py.hlo.module import Module
from xla_py.hlo.shape import Shape
from xla_py.hlo.stacks import stacked
from xla_py.hlo.types import Array, ElementType, Kind
from xla_py.support.files import replacing

_BYTE = np.dtype("V1")
_RANDOM_INTEGER_LIMIT = 8
"""Random integers are small, since many serve as indices and trip counts."""


def arguments(module: Module, files: Sequence[Path], seed: int) -> list[Any]:
    """One value for each parameter, from `files` if there are any.

    For several devices, an array may be a stack with an entry for each.
    """
    from xla_py.backends.per_device import copies_of
    from xla_py.passes.devices import needs_devices

    parameters, copies = module.entry.parameters, copies_of(module)
    slots = slots_of(parameters)
    if files:
        with ExitStack() as archives:
            found = [entry for path in files for entry in stored_arrays(path, archives)]
            read = partial(_read, copies=copies if len(found) == len(slots) else 1)
            stored = _sets(found, slots, copies)
            sets = [list(map(read, in_order(each, slots), slots)) for each in stored]
    else:
        generator, count = np.random.default_rng(seed), copies if needs_devices(module) else 1
        sets = [[_random(slot.shape, generator) for slot in slots] for _ in range(count)]
    remaining = iter(stacked(sets) if len(sets) > 1 else sets[0])
    return [_nest(parameter.shape, remaining) for parameter in parameters]


def save(path: Path, arrays: dict[str, Array]) -> None:
    stored: dict[str, Any] = {name: x.view(_stored_type(x.dtype)) for name, x in arrays.items()}
    if path.suffix == ".npy" and len(stored) != 1:
        message = f"{path} can hold one array, but the result has {len(stored)}"
        raise ArgumentError(message, help="write to a .npz file")
    with replacing(path) as stream:
        if path.suffix == ".npy":
            np.save(stream, next(iter(stored.values())))
        else:
            np.savez(stream, **stored)


def _stored_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """NumPy's format has no names for the types of `ml_dtypes`, so they go as raw bytes.

    Only bf16 has two. The many that have one are told apart by the name of a record's field.
    """
    if dtype.isbuiltin != 2:
        return dtype
    return np.dtype([(dtype.name, _BYTE)] if dtype.itemsize == 1 else f"V{dtype.itemsize}")


def _nest(shape: Shape, arrays: Iterator[Array]) -> Any:
    if shape.is_tuple:
        return tuple(_nest(element, arrays) for element in shape.elements)
    return next(arrays) if shape.is_array else None


def _random(shape: Shape, generator: np.random.Generator) -> Array:
    element_type, dims = shape.element_type, shape.dims
    if element_type is ElementType.PRED:
        return np.asarray(generator.random(dims) < 0.5)
    if element_type.kind in Kind.INTEGER:
        value_bits = element_type.bits - (element_type.kind is Kind.SIGNED)
        values = generator.integers(min(2**value_bits, _RANDOM_INTEGER_LIMIT), size=dims)
        return np.asarray(values).astype(element_type.dtype)
    normal = generator.standard_normal(dims)
    if element_type.kind is Kind.COMPLEX:
        return np.asarray(normal + 1j * generator.standard_normal(dims), element_type.dtype)
    return np.asarray(normal).astype(element_type.dtype)


def _sets(found: Sequence[Stored], slots: Sequence[Slot], copies: int) -> list[Sequence[Stored]]:
    """The files hold one set of arguments, or one for each copy of the program in turn."""
    count = len(slots)
    if len(found) not in (count, count * copies):
        listing = ", ".join(f"{slot.name}: {slot.shape}" for slot in slots[:8])
        each = f", or {count * copies} for {copies} devices" * (copies > 1)
        raise ArgumentError(
            f"the module takes {count} array{'s' * (count != 1)}{each}, "
            f"but the files hold {len(found)}",
            help=f"it takes ({listing}{', ...' * (count > 8)})",
        )
    ordered = by_position(found)
    return [ordered[i : i + count] for i in range(0, len(found), count)] if count else [[]]


def _read(entry: Stored, slot: Slot, copies: int) -> Array:
    shape, element_type = slot.shape, slot.shape.element_type
    wanted = element_type.dtype

    def check(dtype: np.dtype[Any], dims: tuple[int, ...]) -> None:
        dims_fit = len(dims) == shape.rank and all(
            size == bound or (d in shape.dynamic and 0 <= size < bound)
            for d, (size, bound) in enumerate(zip(dims, shape.dims, strict=True))
        )
        dims_fit |= copies > 1 and dims == (copies, *shape.dims)
        is_nameless = dtype == _BYTE and _stored_type(wanted).names
        if not (dims_fit and (is_nameless or dtype.newbyteorder("=") == _stored_type(wanted))):
            name = dtype.names[0] if dtype.names and dtype.itemsize == 1 else dtype.name
            raise ArgumentError(
                f"the parameter {slot.name} is {shape.without_layouts()}, "
                f"but {entry.origin} holds {name}{list(dims)}",
                help=f"save it as {wanted.name}, with .astype(...)" if dims_fit else "",
            )
        if is_nameless and not click.get_current_context().meta.get(RAW_BYTES):
            raise ArgumentError(
                f"the parameter {slot.name} is {shape.without_layouts()}, but {entry.origin} holds "
                "bytes of no named type: NumPy saves int4, the f8 types and their like all alike",
                help=f"if they are {wanted.name}, give --raw-bytes, "
                "or save x.view([(x.dtype.name, 'V1')]), which keeps the name",
            )

    array = entry.read(check)
    if wanted.isbuiltin != 2:
        return array.astype(wanted, copy=False)
    if element_type.bits < 8 and (array.view(np.uint8) >> element_type.bits).any():
        raise ArgumentError(
            f"the parameter {slot.name} is {shape.without_layouts()}, "
            f"but {entry.origin} holds values of more than {element_type.bits} bits"
        )
    return array.view(wanted)
