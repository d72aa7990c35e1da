"""A scatter of gathered rows, as in a graph network, prefetches both rows of a later update.

With updates that are read in order, or single elements, the core runs far enough ahead by itself.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from operator import attrgetter

from xla_py.backends.cpu.machine import Cpu
from xla_py.hlo.computation import post_order
from xla_py.hlo.index import ZERO, Axis
from xla_py.kernel.expr import Type, constant, data_sources, index_value, primitive
from xla_py.kernel.llvm.addressing import CACHE_LINE
from xla_py.kernel.memory import Access
from xla_py.kernel.nest import Nest
from xla_py.kernel.program import Prefetch
from xla_py.kernel.substitution import Substitution, from_data


def later_windows(
    nest: Nest, step: Axis, window: Sequence[Axis], machine: Cpu
) -> Iterator[Prefetch]:
    """`step` runs over the updates. Each is a box of the `window` axes."""
    places = dict.fromkeys(Access(x.buffer, x.offset) for x in nest.writes + nest.reads)
    lines = {x: found for x in places if (found := _lines(x, step, window, machine))}
    if all(place.buffer.is_output for place in lines):
        return
    lead = min(machine.window_lead_lines // sum(map(len, lines.values())), step.extent // 8)
    if not lead:
        return
    # The indices are really loaded, so the last updates stay at the end of them.
    last = step.extent - 1
    later = primitive("smin", index_value(step.index + lead), constant(Type.I64, last))
    ahead = Substitution(dict.fromkeys(window, ZERO) | {step: from_data(later, 0, last)})
    for place, offsets in lines.items():
        start = ahead.index(place.offset)
        yield from (Prefetch(Access(place.buffer, start + offset)) for offset in offsets)


def _lines(place: Access, step: Axis, window: Sequence[Axis], machine: Cpu) -> Sequence[int]:
    """Where to prefetch, from the window's start, if data says where that is in a large array."""
    size, sources = place.buffer.type.bits // 8, data_sources(place.offset)
    axes = {axis for source in sources for axis in source.axes}
    if place.buffer.size * size < machine.l2_bytes or step not in axes or axes.intersection(window):
        return ()
    if len(post_order(sources, attrgetter("args"))) > machine.large_body:
        return ()  # Its index would be computed twice.
    run = 1
    for axis in reversed(window):
        if place.offset.stride(axis) == run:
            run *= axis.extent
    line = CACHE_LINE // size
    return range(0, run, line)[: machine.window_lines] if 2 * run >= line else ()
