"""What the library calls do under `cuda-sim`. Each reads its buffers as flat memory, through the
same attributes that the GPU's library is given, so a wrong stride is a wrong answer here too."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from xla_py.backends.cpu import current_cpu
from xla_py.backends.cuda.library import targets
from xla_py.backends.cuda.library.convolutions import Direction
from xla_py.backends.cuda.library.products import PLAIN
from xla_py.hlo.types import Array
from xla_py.runtime import library
from xla_py.runtime.custom_calls import register_custom_call_target

Results = tuple[Array, ...]


def prepare(target_name: str) -> None:
    """Makes a target callable on the CPU. LAPACK stands in for cuSOLVER."""
    if target_name in STAND_INS:
        register_custom_call_target(target_name, _quietly(STAND_INS[target_name]))
    else:
        library.prepare(target_name, current_cpu().vector_bytes)


def _quietly(function: Callable[..., None]) -> Callable[..., None]:
    def target(out: Results, *operands: Array, **attributes: Any) -> None:
        with np.errstate(all="ignore"):
            function(out, *operands, **{name: int(value) for name, value in attributes.items()})

    return target


def _wide(x: Array) -> Array:
    return x.astype(np.float32) if x.itemsize < 4 else x


def _gemm(out: Results, a: Array, b: Array, *added: Array, **given: int) -> None:
    m, n, k, batch = (given[name] for name in ("m", "n", "k", "batch"))

    def matrices(x: Array, name: str, rows: int, columns: int) -> Array:
        i, row, column = np.ogrid[:batch, :rows, :columns]
        if given[f"transpose_{name}"]:
            row, column = column, row
        places = i * given[f"stride_{name}"] + column * given[f"ld{name}"] + row
        return np.asarray(_wide(x).take(places))

    product = (matrices(a, "a", m, k) @ matrices(b, "b", k, n)).transpose(0, 2, 1)
    if given["epilogue"] != PLAIN:
        product = product + added[0].reshape(product.shape if added[0].size > m else m)
    out[0][...] = product.reshape(out[0].shape)


def _convolution(out: Results, *operands: Array, direction: int, groups: int, **given: int) -> None:
    order = (0, 2, 3, 1) if given["channels_first"] else (0, 1, 2, 3)
    arrays = [_wide(x).transpose(order) for x in operands]
    total: Array = np.zeros(out[0].transpose(order).shape, arrays[0].dtype)
    arrays.insert(
        {Direction.FORWARD: 2, Direction.TO_IMAGES: 0}.get(Direction(direction), 1), total
    )
    images, filters, outputs = arrays
    (top, left), strides, dilations = (
        [given[f"{name}_{axis}"] for axis in "hw"] for name in ("pad", "stride", "dilation")
    )
    padded = np.pad(images, [(0, 0), (top, top), (left, left), (0, 0)])
    for group, *tap in np.ndindex(groups, *filters.shape[1:3]):
        spans = zip(tap, dilations, padded.shape[1:3], filters.shape[1:3], strides, strict=True)
        box = [slice(at * gap, n - (taps - 1 - at) * gap, step) for at, gap, n, taps, step in spans]
        x = np.split(padded, groups, 3)[group][:, box[0], box[1]]
        w, y = np.split(filters, groups)[group][:, *tap], np.split(outputs, groups, 3)[group]
        if direction == Direction.FORWARD:
            y += x @ w.T
        elif direction == Direction.TO_IMAGES:
            x += y @ w
        else:
            w += np.tensordot(y, x, ((0, 1, 2), (0, 1, 2)))
    if direction == Direction.TO_IMAGES:
        _, height, width, _ = images.shape
        total = padded[:, top : top + height, left : left + width]
    out[0].transpose(order)[...] = total


def _fft(out: Results, x: Array, *, rank: int, batch: int, inverse: int, **given: int) -> None:
    lengths, axes = [given[f"n{i}"] for i in range(rank)], range(1, rank + 1)
    x = x.reshape(batch, *lengths[:-1], -1).astype(np.promote_types(x.dtype, np.float64))
    y: Array
    if out[0].dtype.kind == "f":
        y = np.fft.irfftn(x, lengths, axes, norm="forward")
    elif inverse:
        y = np.fft.ifftn(x, lengths, axes, norm="forward")
    else:
        y = (np.fft.rfftn if x.dtype.kind == "f" else np.fft.fftn)(x, lengths, axes)
    out[0][...] = y.reshape(out[0].shape)


def _sort(out: Results, keys: Array, *carried: Array, rows: int, k: int, **given: int) -> None:
    keys = keys.reshape(rows, given["length"])
    order = np.argsort(keys, kind="stable")[:, :k]
    out[0][...] = np.take_along_axis(keys, order, 1)
    out[1][...] = np.take_along_axis(carried[0], order, 1) if given["carries"] else order


def _top_k(out: Results, keys: Array, *, length: int, pieces: int, k: int, **given: int) -> None:
    keys = keys.view(f"{'i' if given['is_signed'] else 'u'}{keys.itemsize}")
    if given["is_float"]:
        keys = np.where(keys < 0, keys ^ np.iinfo(keys.dtype).max, keys)
    for piece, positions in enumerate(np.split(out[0], pieces, 1)):
        start, stop = piece * length // pieces, (piece + 1) * length // pieces
        part = ~keys[:, start:stop] if given["descending"] else keys[:, start:stop]
        positions[...] = start + np.argsort(part, kind="stable")[:, :k]


def _prefix_sum(out: Results, x: Array, *, rows: int, length: int) -> None:
    total = np.float64 if x.dtype.kind == "f" else x.dtype
    out[0][...] = np.cumsum(x.reshape(rows, length), 1, total)


def _svd(out: Results, a: Array, *, jacobi: int, vectors: int, columns: int, **given: int) -> None:
    """Each matrix is stored as its transpose."""
    if vectors:
        u, out[1][...], vh = np.linalg.svd(a.mT, full_matrices=columns > given["n"])
        out[2][...], out[3][...] = u.mT, vh.conj() if jacobi else vh.mT
    else:
        out[1][...] = np.linalg.svdvals(a.mT)
    out[4][...] = 0


def _sparse_solve(
    out: Array, values: Array, columns: Array, starts: Array, b: Array, **_: int
) -> None:
    """JAX's `spsolve`. It runs on the host even with a GPU."""
    from scipy.sparse import csr_array
    from scipy.sparse.linalg import splu

    matrix = csr_array((values, columns, starts), shape=(b.size, b.size), copy=True)
    matrix.check_format()
    out[...] = splu(matrix.tocsc()).solve(b)


STAND_INS: dict[str, Callable[..., None]] = {
    targets.GEMM: _gemm,
    targets.CONVOLUTION: _convolution,
    targets.FFT: _fft,
    targets.SORT: _sort,
    targets.TOP_K: _top_k,
    targets.PREFIX_SUM: _prefix_sum,
    targets.SVD: _svd,
    "cusolver_csrlsvqr_ffi": _sparse_solve,
}
