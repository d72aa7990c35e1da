"""Chooses how a product runs: which dimension fills the lanes, what is packed, how sums split."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from xla_py.backends.cpu.machine import Cpu
from xla_py.hlo import ops
from xla_py.hlo.builder.arrays import concatenate
from xla_py.hlo.builder.value import Value
from xla_py.hlo.decisions import Decision, Option, cheapest
from xla_py.hlo.indexing import VIEWS
from xla_py.hlo.instruction import Instruction
from xla_py.machine import costs
from xla_py.passes.lowering.einsum import Einsum, Labelled, Labels, Upcoming
from xla_py.passes.lowering.reductions import block_length, in_pieces
from xla_py.passes.planning.aliases import unaliased

_FEW_PANELS = 4

_Build = Callable[[Einsum, Cpu], Labelled]


class _Strategy(NamedTuple):
    action: str
    cost: float
    """In vector instructions, of which a multiply-add is one."""
    einsum: Einsum
    build: _Build


def plan(einsum: Einsum, machine: Cpu) -> Value:
    strategies = list(_strategies(einsum, machine))
    options = [Option(s.action, costs.instructions_ns(machine, s.cost)) for s in strategies]
    words = f" in {'quads' if einsum.parts[0].bits == 8 else 'pairs'}" if einsum.parts else ""
    decision = cheapest(f"product{words}", options)
    best = strategies[options.index(decision.chosen)]
    result = best.build(best.einsum.noting(decision), machine)
    order = [label for label in einsum.result if label in result.labels]
    return result.ordered(order).value.reshape(einsum.result.values())


def _lanes(einsum: Einsum, machine: Cpu) -> int:
    return machine.vector_bytes // einsum.total_type.itemsize


def _strategies(einsum: Einsum, machine: Cpu) -> Iterator[_Strategy]:
    lanes, narrow = _lanes(einsum, machine), machine.narrow_tile_factors
    volume, outputs = einsum.size(einsum.sizes), math.prod(einsum.result.values())
    minor = next((label for label in reversed(einsum.result) if label in einsum.sizes), None)

    def products(length: int) -> float:
        return volume / length * -(-length // lanes)

    def tiles(length: int) -> float:
        vectors = -(-length // lanes)
        return products(length) * (narrow[vectors - 1] if vectors <= len(narrow) else 1)

    def copying(side: Labelled, price: float) -> float:
        uses = machine.trips if _is_loop_invariant(side) else 1
        if _is_kept(einsum if side is einsum.rhs else einsum.swapped(), machine):
            uses = machine.weight_uses
        return side.value.shape.size / lanes * price / uses

    def gathering(label: str) -> float:
        sides = (side for side in (einsum.lhs, einsum.rhs) if side.strides[label] != 1)
        return sum(copying(side, _turning_price(side.strides[label], machine)) for side in sides)

    def turning(label: str) -> float:
        return 0 if label == minor else outputs / lanes * machine.transposition

    for name, side in (("right", einsum), ("left", einsum.swapped())):
        if not side.columns:
            continue
        # Scalars are too slow to dequantise in the tile.
        rows = copying(side.lhs, machine.packing + machine.load) * _is_dequantised(side.swapped())
        if _strip_height(side, machine):
            rows += copying(side.lhs, machine.packing)
        elif _jumps_through_rows(side, machine):
            rows += side.lhs.value.shape.size / lanes * machine.stalled_load
        run, is_even = _contiguous_columns(side), None not in side.rhs.strides.values()
        if run > 1 and is_even:
            conflicts = _needs_packing(side, machine) and not _is_streamed(side, machine)
            cost = rows + tiles(run) * (machine.conflict_factor if conflicts else 1)
            if not _has_few_rows(side, machine) and _is_dequantised(side):
                cost += copying(side.rhs, machine.packing + machine.load)  # It is stored first.
            action, build = f"{name} operand read in place", partial(_by_strips, _in_place)
            yield _Strategy(action, cost + turning(side.columns[-1]), side, build)
        width, price = (
            side.size(side.columns),
            machine.packing if run > 1 else machine.transposition,
        )
        whole = max(run, side.sizes[side.columns[-1]])
        if whole < width and whole % lanes:  # A vector would span two rows of the operand.
            price = costs.access(machine, None, lanes)
        cost = rows + tiles(width) + copying(side.rhs, price) + 1 + turning(side.columns[-1])
        yield _Strategy(f"{name} operand packed", cost, side, partial(_by_strips, _packed))
    for label in einsum.batch:
        # Neither operand is reused from registers, so a copy of one counts double.
        cost = narrow[0] * products(einsum.sizes[label]) + turning(label) + 2 * gathering(label)
        yield _Strategy(f"lanes along {label}", cost, einsum, partial(_lanes_on_batch, label))
    if summed := einsum.summed:
        length = einsum.sizes[summed[-1]]
        is_long = 8 * length * einsum.total_type.itemsize > machine.l1_bytes // 2
        is_split = is_long and length % lanes and einsum.rows and einsum.columns
        cost = machine.row_dot_factors[bool(is_split)] * products(length)
        cost += outputs * machine.lane_sum + gathering(summed[-1])
        yield _Strategy("lanes along the sum", cost, einsum, partial(_lanes_on_sum, summed[-1]))
    if not einsum.sizes:
        yield _Strategy("one multiplication", 0, einsum, lambda einsum, _: einsum.contracted(()))


def _turning_price(stride: int | None, machine: Cpu) -> float:
    """A narrow matrix is not turned in tiles, but read again for each of its columns."""
    columns = stride if stride and stride <= machine.max_shuffled_stride else 1
    return max(machine.transposition, machine.packing * columns)


def _viewed(side: Labelled) -> Instruction:
    node = side.value.node
    while isinstance(node, ops.Transpose | ops.Reshape | ops.Slice | ops.Reverse | ops.Convert):
        node = node.operand
    return node


def _has_few_rows(einsum: Einsum, machine: Cpu) -> bool:
    """Words that are made in registers would be made again for a second tile of rows."""
    makes_words = einsum.parts and einsum.rhs.source.is_computed
    limit = min(machine.max_banded_rows, machine.max_tile_rows if makes_words else math.inf)
    return einsum.size(einsum.rows) <= limit


def _is_kept(einsum: Einsum, machine: Cpu) -> bool:
    """Whether the columns would be packed once for many calls. A few rows read them as fast in
    place, which needs no memory."""
    source = einsum.rhs.sole_input
    if source is None or unaliased(source) not in machine.weights:
        return False
    is_as_wide = source.shape.nbytes >= einsum.rhs.value.shape.nbytes
    return is_as_wide and not _has_few_rows(einsum, machine)


def _is_loop_invariant(side: Labelled) -> bool:
    """Whether it is a view of state that a loop only passes on, so is packed just once."""
    node = _viewed(side)
    if not isinstance(node, ops.GetTupleElement) or not isinstance(node.operand, ops.Parameter):
        return False
    root = node.parent.root if node.parent else None
    return isinstance(root, ops.Tuple) and root.operands[node.index : node.index + 1] == (node,)


def _contiguous_columns(einsum: Einsum) -> int:
    """How many columns lie side by side in memory."""
    run = 1
    for label in reversed(einsum.columns):
        if einsum.rhs.strides[label] != run:
            break
        run *= einsum.sizes[label]
    return run


def _needs_packing(einsum: Einsum, machine: Cpu) -> bool:
    """Whether a strip of columns, read again and again, would keep falling out of the cache."""
    if einsum.size(einsum.rows) < machine.packing_uses or not einsum.summed:
        return False
    pitch = abs(einsum.rhs.strides[einsum.summed[-1]] or 0) * einsum.total_type.itemsize
    spanned = einsum.size(einsum.summed) * pitch
    return pitch > 2 * machine.panel_bytes and spanned > machine.l1_bytes * 2 // 3


def _is_dequantised(einsum: Einsum) -> bool:
    source = einsum.rhs.source
    return source.is_computed and source.itemsize < einsum.total_type.itemsize


def _is_streamed(einsum: Einsum, machine: Cpu) -> bool:
    """Whether packing the columns would take longer than prefetching them behind the arithmetic."""
    if _is_banded(einsum, machine):
        return not _is_loop_invariant(einsum.rhs) or _is_dequantised(einsum)
    nbytes, limit = einsum.size(einsum.summed + einsum.columns), machine.max_prefetched_rows
    nbytes *= einsum.total_type.itemsize
    if nbytes < machine.uncached_bytes:
        # Narrower vectors take longer over each line, which hides more of the wait for the next.
        limit = min(limit, machine.prefetched_row_bytes // machine.vector_bytes)
    is_few = einsum.size(einsum.rows) <= limit
    is_packed_once = _is_loop_invariant(einsum.rhs) or _is_kept(einsum, machine)
    return nbytes >= machine.prefetched_bytes and is_few and not is_packed_once


def _strip_height(einsum: Einsum, machine: Cpu) -> int:
    """For a transposed left operand, whose every step of the sum would miss the cache; else 0."""
    lhs, summed = einsum.lhs, einsum.summed
    row = next((label for label in einsum.rows if lhs.strides[label] == 1), None)
    is_small = min(einsum.size(summed), einsum.size(einsum.columns)) < machine.min_run
    if not row or len(summed) != 1 or is_small:
        return 0
    pitch, rows = abs(lhs.strides[summed[0]] or 0) * einsum.total_type.itemsize, einsum.sizes[row]
    # Three square tiles' height is a multiple of any register tile's too.
    height = min(3 * machine.tile_rows, machine.tile_rows, key=lambda height: -rows % height)
    wastes_much = -rows % height > rows // 16
    return 0 if wastes_much or pitch < 2 * machine.panel_bytes else height


def _jumps_through_rows(einsum: Einsum, machine: Cpu) -> bool:
    """Whether each step of the sum takes the tile's scalars from a far line of a large matrix."""
    lhs, itemsize = einsum.lhs, einsum.total_type.itemsize
    if not einsum.summed or lhs.value.shape.nbytes < machine.min_banded_bytes:
        return False
    pitch = abs(lhs.strides[einsum.summed[-1]] or 0) * itemsize
    return pitch >= machine.far_row_bytes and einsum.size(einsum.summed) >= machine.min_run


def _by_strips(build: _Build, einsum: Einsum, machine: Cpu) -> Labelled:
    """Packs the left operand first, if it needs that."""
    if not (height := _strip_height(einsum, machine)):
        return build(einsum, machine)
    lhs, summed = einsum.lhs, einsum.summed
    row = next(label for label in einsum.rows if lhs.strides[label] == 1)
    rows = einsum.sizes[row]
    strips = Option(f"packed in strips of {height}")
    einsum = einsum.noting(Decision("other operand", strips, reason="it lies transposed"))
    lhs = lhs.cut(row, "strip", height)
    result: dict[str, int] = {}
    for label, size in einsum.result.items():
        result |= {"strip": lhs.sizes["strip"], row: height} if label == row else {label: size}
    outer = (label for label in result if label in lhs.labels and label != row)
    packed = lhs.ordered((*outer, *summed, row)).stored()
    product = build(replace(einsum, lhs=packed, result=result), machine)
    labels = tuple(label for label in product.labels if label != "strip")
    whole = product.value.reshape(-1 if label == row else einsum.sizes[label] for label in labels)
    return Labelled(
        whole.slice_along(labels.index(row), 0, rows) if rows % height else whole, labels
    )


def _in_place(einsum: Einsum, machine: Cpu) -> Labelled:
    """A register tile of a few rows by a few vectors of columns, read where they are."""
    if _is_banded(einsum, machine):
        is_shallow = einsum.size(einsum.summed) < machine.min_banded_depth
        is_cached = machine.keeps_arguments and not _is_dequantised(einsum)
        return (_by_columns if is_shallow or is_cached else _banded)(einsum, machine)
    lane, height = einsum.columns[-1], einsum.size(einsum.rows)
    row_bytes = einsum.size(einsum.columns) * einsum.total_type.itemsize
    few_panels, shallow = 4 * machine.panel_bytes, machine.panel_depth // 4
    # A small result leaves only the pieces of its sum for cores to share.
    is_one_block = einsum.size((*einsum.batch, *einsum.rows)) <= machine.tile_rows
    is_small = (1 if is_one_block else height) * row_bytes <= few_panels
    depth = shallow if is_small else machine.panel_depth
    if height < machine.packing_uses and row_bytes >= few_panels:
        # The matrix is read once, so the prefetchers must follow it; but pieces would add up.
        depth = machine.streamed_rows * (1 if height <= 2 else 4)
    if height > 2 and _is_streamed(einsum, machine):
        if (
            einsum.size(einsum.summed) < shallow * machine.shared_blocks // 4
            and row_bytes >= few_panels
        ):
            return _by_columns(
                einsum, machine
            )  # Cores that shared the rows would each read it all.
        depth = shallow  # The kernel prefetches these itself.
    outer = tuple(label for label in einsum.result if label in einsum.sizes and label != lane)
    einsum, pieces = _split_sum(replace(einsum, lhs=_even(einsum.lhs)), depth)
    return einsum.contracted((*_with_pieces(einsum, outer, pieces, machine), lane)).summed_over(
        pieces
    )


def _is_banded(einsum: Einsum, machine: Cpu) -> bool:
    """Whether a few rows multiply a wide matrix, which is then read just once."""
    if not _has_few_rows(einsum, machine) or len(einsum.summed) != 1:
        return False
    is_wide = (
        einsum.sizes[einsum.columns[-1]] * einsum.total_type.itemsize >= 4 * machine.panel_bytes
    )
    nbytes = einsum.size(einsum.summed + einsum.columns) * einsum.rhs.source.itemsize
    return is_wide and nbytes >= machine.min_banded_bytes


def _by_columns(einsum: Einsum, machine: Cpu) -> Labelled:
    """Cores share the matrix in strips of columns."""
    lane = einsum.columns[-1]
    outer = tuple(x for x in einsum.result if x in einsum.sizes and x != lane)
    others = tuple(x for x in outer if x not in einsum.rows)
    rows = einsum.rows
    einsum, pieces = _split_sum(replace(einsum, lhs=_even(einsum.lhs)), machine.panel_depth // 4)
    loops = (*pieces, *others, lane, *rows)
    return einsum.contracted((*pieces, *outer, lane), loops).summed_over(pieces)


def _banded(einsum: Einsum, machine: Cpu) -> Labelled:
    """Cores share the matrix in rectangles: strips of long rows, cut into pieces of the sum."""
    lane, (summed,), source = einsum.columns[-1], einsum.summed, einsum.rhs.source
    width, depth = einsum.sizes[lane], einsum.sizes[summed]
    others = tuple(x for x in einsum.result if x in einsum.batch + einsum.columns[:-1])
    wanted = -(-2 * machine.cores // einsum.size(others))
    # Each piece adds a result to write and to read, which must be small beside the piece.
    least = int(8 * einsum.size(einsum.rows) * einsum.total_type.itemsize / max(1, source.itemsize))
    least = max(least, machine.min_run)
    unit = math.lcm(machine.min_run, einsum.rhs.groups[lane])
    cuts = [
        1,
        *(n for n in range(2, width // (2 * machine.min_run) + 1) if width % (n * unit) == 0),
    ]
    long = min(wanted, int(width * max(1, source.itemsize)) // machine.band_row_bytes)
    strips = max(n for n in cuts if n <= max(1, long))
    # Shorter rows are slower to read, but better than idle cores.
    enough = (n for n in cuts if n >= strips and 2 * n * max(1, depth // least) >= wanted)
    strips = next(enough, cuts[-1])
    total_bytes = einsum.size(einsum.rows) * einsum.total_type.itemsize
    widest = max(machine.band_total_bytes // total_bytes // unit, 2) * unit
    if width // strips > 2 * widest:
        section = min(range(widest, widest // 2 - 1, -unit), key=lambda n: width % n)
        if width % section:  # The rest is a product too, of at least two columns.
            return _side_by_side(einsum, (width - 2) // section * section, machine)
        strips = width // section
    length = min(max(depth * strips // wanted, least), machine.panel_depth)
    unit = math.lcm(machine.streamed_rows // 2, einsum.rhs.groups[summed])
    even = [n for n in range(unit, min(depth, 2 * length) + 1, unit) if depth % n == 0]
    length = min(
        (n for n in even if 4 * n >= length),
        key=lambda n: (
            abs(math.log2(n / length)) + 8 * (depth // n * strips % 2) * n / depth / strips
        ),
        default=block_length(depth, length),
    )
    lhs, rhs = _even(einsum.lhs), einsum.rhs.cut(lane, "section", width // strips)
    lhs, rhs = (side.cut(summed, "piece", length) for side in (lhs, rhs))
    outer = tuple(x for x in einsum.result if x in einsum.sizes and x != lane)
    order = ("piece", *outer, "section", lane)
    result = {label: (lhs.sizes | rhs.sizes)[label] for label in order}
    split = replace(einsum, lhs=lhs, rhs=rhs, result=result).noting(in_pieces("sum", depth, length))
    product = split.contracted(order, ("piece", *others, "section", *einsum.rows, lane))
    return product.summed_over(("piece",)).joined(("section", lane), lane)


def _side_by_side(einsum: Einsum, cut: int, machine: Cpu) -> Labelled:
    """The columns before a cut and those after it, as two products."""
    lane, rhs = einsum.columns[-1], einsum.rhs

    def part(start: int, stop: int) -> Labelled:
        columns = Labelled(rhs.value.slice_along(rhs.labels.index(lane), start, stop), rhs.labels)
        result = einsum.result | {lane: stop - start}
        return _in_place(replace(einsum, rhs=columns, result=result), machine)

    first, rest = part(0, cut), part(cut, einsum.sizes[lane])
    values = first.value, rest.ordered(first.labels).value
    return Labelled(concatenate(values, first.labels.index(lane)), first.labels)


def _packed(einsum: Einsum, machine: Cpu) -> Labelled:
    """The same tile, with the columns first copied into narrow panels."""
    batch, rows, columns = einsum.batch, einsum.rows, einsum.columns
    outer = tuple(label for label in einsum.result if label in batch + rows)
    height, width, rhs = einsum.size(rows), einsum.size(columns), einsum.rhs
    if (taller := _with_rows_to_share(einsum, machine)) is not einsum:
        product = _packed(taller, machine)
        d = product.labels.index(rows[0])
        return Labelled(product.value.slice_along(d, 0, height), product.labels)
    source = einsum
    einsum = replace(einsum, lhs=_even(einsum.lhs))
    dims = [einsum.sizes[label] for label in outer + columns]
    panel = panel_width(width, einsum.total_type.itemsize, machine)
    rhs = rhs.joined(columns, "lane").cut("lane", "panel", panel)
    result = {label: einsum.sizes[label] for label in outer}
    result |= {label: rhs.sizes[label] for label in ("panel", "lane")}
    einsum, pieces = _split_sum(replace(einsum, rhs=rhs, result=result), machine.panel_depth)
    packed = einsum.rhs.ordered((*batch, *pieces, "panel", *einsum.summed, "lane")).stored()
    einsum = replace(einsum, rhs=packed)
    loops: Labels
    order, loops = (*_with_pieces(einsum, outer, pieces, machine), "panel", "lane"), ()
    if height <= einsum.size(einsum.summed) and packed.sizes["panel"] >= _FEW_PANELS:
        # Panel by panel: each is packed just before its use, and never leaves the cache. Where
        # there are more cores than panels, they are packed first, and their rows shared out too.
        order = (*pieces, *outer, "panel", "lane")
        loops = (*batch, *pieces, "panel", *rows, "lane")
    upcoming = _upcoming(source, einsum, pieces, machine) if loops else None
    product = (
        einsum.contracted(order, loops, upcoming)
        .summed_over(pieces)
        .joined(("panel", "lane"), "all")
    )
    value = product.value if width % panel == 0 else product.value.slice_along(-1, 0, width)
    return Labelled(value.reshape(dims), outer + columns)


def _with_rows_to_share(einsum: Einsum, machine: Cpu) -> Einsum:
    """Cores that outnumber the panels take equal shares of the rows, so an odd number is padded."""
    width, depth = einsum.size(einsum.columns), einsum.size(einsum.summed)
    panels = einsum.size(einsum.batch) * -(
        -width * einsum.total_type.itemsize // machine.panel_bytes
    )
    if (
        len(einsum.rows) != 1
        or not _FEW_PANELS <= panels < machine.shared_blocks
        or machine.cores <= 4
    ):
        return einsum
    (row,), lhs = einsum.rows, einsum.lhs
    height = einsum.sizes[row]
    shares = min(
        machine.cores // math.gcd(machine.cores, panels), height // (2 * machine.tile_rows)
    )
    extra = -height % (1 << max(shares, 1).bit_length() - 1)
    if not extra or height > depth:
        return einsum
    padding = [(0, extra * (label == row)) for label in lhs.labels]
    padded = Labelled(lhs.value.pad(padding), lhs.labels).stored()
    return replace(einsum, lhs=padded, result=einsum.result | {row: height + extra})


def _upcoming(source: Einsum, packed: Einsum, pieces: Labels, machine: Cpu) -> Upcoming | None:
    """The next panel comes from memory while one is multiplied. Packing would wait for it."""
    node = source.rhs.value.node
    while isinstance(node, (*VIEWS, ops.Convert)):
        node = node.operands[0]
    is_given = isinstance(node, ops.Parameter | ops.GetTupleElement | ops.Constant)
    if (
        not is_given
        or source.rhs.value.shape.size * node.element_type.itemsize < machine.min_banded_bytes
    ):
        return None
    strides, sizes = source.rhs.strides, packed.rhs.sizes
    if None in strides.values() or _contiguous_columns(source) < source.size(source.columns):
        return None
    steps = {label: stride or 0 for label, stride in strides.items()}
    steps |= {"lane": 1, "panel": sizes["lane"]}
    if "piece" in pieces:
        cut = source.summed[len(pieces) - 1]
        steps["piece"] = steps[cut] * sizes[cut]
    return Upcoming(source.rhs.value.node, (*(steps[x] for x in packed.rhs.labels), steps["panel"]))


def panel_width(width: int, itemsize: int, machine: Cpu) -> int:
    """Wide panels make efficient tiles, and narrow ones waste less on padding."""
    lanes, widest = machine.vector_bytes // itemsize, machine.panel_bytes // itemsize
    if width <= widest:
        return -(-width // lanes) * lanes
    options = zip((widest, widest * 3 // 4, widest // 2), machine.narrow_panel_factors, strict=True)
    return min(options, key=lambda option: -(-width // option[0]) * option[0] * option[1])[0]


def _lanes_on_batch(label: str, einsum: Einsum, machine: Cpu) -> Labelled:
    """A depthwise convolution, or many tiny products side by side."""
    einsum = _contiguous_along(einsum, label)
    outer = tuple(x for x in einsum.result if x in einsum.sizes and x != label)
    einsum, pieces = _split_sum(einsum, machine.panel_depth)
    return einsum.contracted((*pieces, *outer, label)).summed_over(pieces)


def _lanes_on_sum(label: str, einsum: Einsum, machine: Cpu) -> Labelled:
    """Dot products of rows with rows."""
    einsum = _contiguous_along(einsum, label)
    outer = tuple(x for x in einsum.result if x in einsum.sizes)
    einsum, pieces = _split_sum(einsum, machine.row_run)
    # The larger operand's rows go outermost, so that it is read only once.
    larger = max(einsum.lhs, einsum.rhs, key=lambda side: side.value.shape.size)
    loops = tuple(sorted(outer + pieces, key=lambda x: x not in larger.labels))
    return einsum.contracted(outer + pieces, loops).summed_over(pieces)


def _even(side: Labelled) -> Labelled:
    return side.stored() if None in side.strides.values() else side


def _contiguous_along(einsum: Einsum, label: str) -> Einsum:
    lhs, rhs = (
        _even(side)
        if side.strides[label] == 1
        else side.ordered((*(x for x in side.labels if x != label), label)).stored()
        for side in (einsum.lhs, einsum.rhs)
    )
    return replace(einsum, lhs=lhs, rhs=rhs)


def _split_sum(einsum: Einsum, limit: int) -> tuple[Einsum, Labels]:
    """Unless it is only a little over."""
    return (
        einsum.with_sum_split(limit) if einsum.size(einsum.summed) > 1.5 * limit else (einsum, ())
    )


def _with_pieces(einsum: Einsum, outer: Labels, pieces: Labels, machine: Cpu) -> Labels:
    """Pieces go first when they are the work to share out, and last when the rows are."""
    rows = einsum.size(label for label in outer if label not in einsum.columns)
    return outer + pieces if rows >= machine.panel_depth else pieces + outer
