"""Reductions by any combiner, which is called on whole arrays and so only a few times.

Elements are combined as a tree, but never out of order, so a combiner need only be associative.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from xla_py.hlo.attributes import WindowDim
from xla_py.hlo.reference import conversion, windows
from xla_py.hlo.reference.calling import Lifted
from xla_py.hlo.types import Array, ElementType


def reduce(
    xs: Sequence[Array], inits: Sequence[Array], dims: Sequence[int], combine: Lifted
) -> list[Array]:
    kept = [d for d in range(xs[0].ndim) if d not in dims]
    result_dims = [xs[0].shape[d] for d in kept]
    count = math.prod(xs[0].shape[d] for d in dims)
    rows = [x.transpose(*sorted(dims), *kept).reshape(count, *result_dims) for x in xs]
    totals = [np.broadcast_to(init, result_dims) for init in inits]
    # Pair up neighbours; an odd row out is the last of its level, so those are combined in reverse.
    odd_rows = []
    while count:
        if count % 2:
            odd_rows.append([row[-1, ...] for row in rows])
        count //= 2
        if count:
            rows = combine([row[side : 2 * count : 2] for side in (0, 1) for row in rows])
    for odd_row in reversed(odd_rows):
        totals = combine(totals + odd_row)
    return totals


def reduce_window(
    xs: Sequence[Array], inits: Sequence[Array], window: Sequence[WindowDim], combine: Lifted
) -> list[Array]:
    padding = windows.padding_of(window)
    parts = [windows.pad(x, init, padding) for x, init in zip(xs, inits, strict=True)]
    places = windows.places(parts[0].shape, window)
    starts = [np.broadcast_to(init, places) for init in inits]
    if 0 in places:
        return starts
    for axis in reversed(range(len(window))):
        lines = [part.swapaxes(0, axis) for part in parts]
        parts = [p.swapaxes(0, axis) for p in _slide(lines, window[axis], places[axis], combine)]
    return combine(starts + parts)


def _slide(runs: list[Array], window: WindowDim, places: int, combine: Lifted) -> list[Array]:
    """Reduces windows along axis 0, from runs of 1, 2, 4... taps, by the size's binary digits."""
    totals: list[Array] = []
    offset, span = 0, window.window_dilation
    for digit in range(window.size.bit_length()):
        if digit:
            runs = combine([run[:-span] for run in runs] + [run[span:] for run in runs])
            span *= 2
        if window.size >> digit & 1:
            part = [run[offset :: window.stride][:places] for run in runs]
            totals = combine(totals + part) if totals else part
            offset += span
    return totals


def combine_at(
    xs: Sequence[Array], positions: Array, updates: Sequence[Array], combine: Lifted | None
) -> list[Array]:
    """Copies of `xs` with each update combined, in turn, into the element at its flat position.

    A `combine` of None adds, and like any sum, rounds each total once.
    """
    flats = [x.flatten() for x in xs]
    if combine is None:
        totals, terms = _widened(flats[0]), _widened(updates[0])
        with np.errstate(all="ignore"):
            np.add.at(totals, positions, terms)
        flats[0][positions] = conversion.convert(totals[positions], ElementType.of(xs[0].dtype))
    else:
        for chosen in _rounds(positions):
            targets = positions[chosen]
            merged = combine([x[targets] for x in flats] + [update[chosen] for update in updates])
            for flat, values in zip(flats, merged, strict=True):
                flat[targets] = values
    return [flat.reshape(x.shape) for flat, x in zip(flats, xs, strict=True)]


def _widened(x: Array) -> Array:
    """With the precision for a running total."""
    wide = conversion.precise(x)
    is_widest = wide.dtype == x.dtype and x.dtype.kind in "fc"
    return x.astype(np.promote_types(x.dtype, np.longdouble)) if is_widest else wide


def _rounds(positions: Array) -> list[Array]:
    """Round r lists the updates that are the r-th at their position, so none of them collide."""
    if not positions.size:
        return []
    order = np.argsort(positions, kind="stable")
    ordered = positions[order]
    turn = np.arange(len(order)) - np.searchsorted(ordered, ordered)
    return np.split(order[np.argsort(turn, kind="stable")], np.cumsum(np.bincount(turn))[:-1])
