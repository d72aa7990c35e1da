"""Padding, and the places of a sliding window."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from types import EllipsisType
from typing import Any

import numpy as np

from xla_py.hlo.attributes import PadDim, WindowDim
from xla_py.hlo.reference.calling import Lifted
from xla_py.hlo.types import Array


def cut(x: Array, ranges: Iterable[slice]) -> Array:
    """A view of `x`, which stays an array even if it has no dimensions."""
    index: tuple[slice | EllipsisType, ...] = (*ranges, ...)
    return x[index]


def pad(x: Array, value: Any, padding: Sequence[PadDim]) -> Array:
    dims, sources, targets = [], [], []
    for size, (low, high, interior) in zip(x.shape, padding, strict=True):
        step = interior + 1
        padded = max(low + size + max(size - 1, 0) * interior + high, 0)
        # Element i lands at low + i * step; keep those that land inside.
        first = max(-(low // step), 0)
        count = max(min(size, -((low - padded) // step)) - first, 0)
        dims.append(padded)
        sources.append(slice(first, first + count))
        targets.append(slice(low + first * step, low + (first + count) * step, step))
    result = np.empty(dims, x.dtype)
    result[...] = value
    cut(result, targets)[...] = cut(x, sources)
    return result


def resized(x: Array, dims: Sequence[int], but: Collection[int] = ()) -> Array:
    """`x` cut, or grown with zeros, to these sizes in each dimension that is not in `but`."""
    growth = [PadDim(0, 0 if d in but else size - x.shape[d]) for d, size in enumerate(dims)]
    return pad(x, np.zeros((), x.dtype), growth) if any(high for _, high, _ in growth) else x


def padding_of(window: Sequence[WindowDim]) -> list[PadDim]:
    return [PadDim(w.pad_low, w.pad_high, w.base_dilation - 1) for w in window]


def places(padded_dims: Sequence[int], window: Sequence[WindowDim]) -> list[int]:
    return [
        max((size - (w.size - 1) * w.window_dilation - 1) // w.stride + 1, 0)
        for size, w in zip(padded_dims, window, strict=True)
    ]


def places_along(size: int, w: WindowDim) -> int:
    """Of a dimension that is not yet padded."""
    dilated = max((size - 1) * w.base_dilation + 1, 0)
    return places([dilated + w.pad_low + w.pad_high], [w])[0]


def taps(padded_dims: Sequence[int], window: Sequence[WindowDim]) -> Iterator[tuple[slice, ...]]:
    """For each element of the window, in row-major order, what it reads at all the places."""
    along_each = [
        [
            slice(start, start + count * w.stride, w.stride)
            for start in range(0, w.size * w.window_dilation, w.window_dilation)
        ]
        for count, w in zip(places(padded_dims, window), window, strict=True)
    ]
    return itertools.product(*along_each)


def select_in_windows(x: Array, window: Sequence[WindowDim], keep: Lifted) -> Array:
    """The flat position in `x` that each place picks, or -1 where it covers only padding."""
    positions = pad(np.arange(x.size).reshape(x.shape), -1, padding_of(window))
    picks = np.full(places(positions.shape, window), -1)
    if x.size:
        flat = x.reshape(-1)
        for tap in taps(positions.shape, window):
            rivals = cut(positions, tap)
            (kept,) = keep([np.asarray(flat[picks]), np.asarray(flat[rivals])])
            picks = np.where((rivals < 0) | (kept & (picks >= 0)), picks, rivals)
    return picks
