"""The passes that take any module to kernels for a GPU, in order."""

from __future__ import annotations

from xla_py.backends.cpu.library import skip_unread_vectors
from xla_py.backends.cuda.grouping import fuse_rows
from xla_py.backends.cuda.library import lower_to_library
from xla_py.backends.cuda.lowering import lower_products, lower_reductions
from xla_py.passes import OPTIMIZATIONS, Pass, lookup
from xla_py.passes.barriers import drop_barriers, keeping_order
from xla_py.passes.expand import EXPANSIONS, decompose_complex
from xla_py.passes.fusion import fuse
from xla_py.passes.loops.overwriting import skip_overwritten_fills
from xla_py.passes.loops.products import batch_loop_products
from xla_py.passes.lowering.grouped_products import group_products
from xla_py.passes.lowering.scatter_sums import accumulate_scatters
from xla_py.passes.lowering.updates import densify_updates
from xla_py.passes.planning import order_steps
from xla_py.passes.sparse import sink_into_updates
from xla_py.passes.transposed_convolutions import split_transposed_convolutions

PIPELINE: list[Pass] = [
    lookup("expand-bitcasts"),  # First: a bitcast's meaning lies in layouts that others drop.
    lookup("inline-layers"),
    lookup("unroll-callees"),
    lookup("inline-calls"),
    lookup("map-inliner"),
    group_products,  # Before the expansions, which would make a loop over the groups.
    *EXPANSIONS,
    batch_loop_products,  # While products are still dots.
    lower_to_library,  # Before layouts, which its custom calls constrain.
    lookup("gpu-layout-assignment"),
    lookup("normalize-layouts"),  # From here on, everything is row-major.
    decompose_complex,
    *keeping_order(OPTIMIZATIONS),
    skip_unread_vectors,  # After CSE, so that one call serves both `eigh` and `eigvalsh`.
    lookup("variadic-op-splitter"),  # After the simplifier, which joins concatenates.
    sink_into_updates,  # After CSE, which would merge its blank arrays.
    densify_updates,
    split_transposed_convolutions,
    lower_products,
    accumulate_scatters,
    lower_reductions,  # After products, whose long sums end in reductions.
    skip_overwritten_fills,  # Last before fusion: nothing may read or merge what it leaves.
    fuse,
    fuse_rows,
    drop_barriers,
    order_steps,
]
