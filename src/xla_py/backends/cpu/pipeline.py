"""The passes that take any module to kernels for the CPU, in order."""

from __future__ import annotations

from xla_py.backends.cpu.library import lower_to_library, skip_unread_vectors
from xla_py.backends.cpu.overlapping import overlap_collectives
from xla_py.backends.cpu.products import lower_products
from xla_py.backends.cpu.reductions import lower_reductions
from xla_py.passes import OPTIMIZATIONS, Pass, lookup
from xla_py.passes.barriers import drop_barriers, keeping_order
from xla_py.passes.expand import EXPANSIONS, decompose_complex
from xla_py.passes.fusion import fuse, fuse_rows
from xla_py.passes.layers import inline_layers, outline_inner_layers, outline_layers
from xla_py.passes.loops.overwriting import skip_overwritten_fills
from xla_py.passes.loops.packing import pack_carries
from xla_py.passes.loops.products import batch_loop_products
from xla_py.passes.lowering.concatenates import split_concatenates
from xla_py.passes.lowering.grouped_products import group_products
from xla_py.passes.lowering.scatter_order import sort_scatters
from xla_py.passes.lowering.scatter_sums import accumulate_scatters
from xla_py.passes.lowering.sibling_scatters import merge_scatters
from xla_py.passes.lowering.summed_products import find_products
from xla_py.passes.lowering.tiny_products import lower_tiny_products
from xla_py.passes.lowering.updates import densify_updates
from xla_py.passes.parts import split_batched_loops
from xla_py.passes.planning import order_steps
from xla_py.passes.scans import fuse_scans
from xla_py.passes.scores import orient_scores, share_repeated_operands, stripe_wide_products
from xla_py.passes.sparing import spare_multiplications
from xla_py.passes.sparse import sink_into_updates
from xla_py.passes.transposed_convolutions import split_transposed_convolutions

PIPELINE: list[Pass] = [
    lookup("expand-bitcasts"),  # First: a bitcast's meaning lies in layouts that others drop.
    inline_layers,  # Any that it is given: fusion needs their barriers, which will be dropped.
    lookup("unroll-callees"),
    lookup("inline-calls"),
    lookup("map-inliner"),
    group_products,  # Before the expansions, which would make a loop over the groups.
    *EXPANSIONS,
    batch_loop_products,  # While products are still dots.
    lower_tiny_products,  # Before layouts, which would follow the transposes round a gate.
    lower_to_library,  # Before layouts, which its custom calls constrain.
    lookup("cpu-layout-assignment"),
    lookup("normalize-layouts"),  # From here on, everything is row-major.
    decompose_complex,
    *keeping_order(OPTIMIZATIONS),
    fuse_scans,
    find_products,
    spare_multiplications,
    share_repeated_operands,
    orient_scores,  # After the pass above, which leaves transpositions.
    stripe_wide_products,  # After CSE, which would merge what it computes again.
    pack_carries,  # After CSE, so that updates at one index have the same operand for it.
    skip_unread_vectors,  # After CSE, so that one call serves both `eigh` and `eigvalsh`.
    sink_into_updates,  # After CSE, which would merge its blank arrays.
    densify_updates,
    sort_scatters,  # After CSE, so that scatters by the same indices share a sort.
    split_batched_loops,  # Once a trip costs what it will, and before shapes decide the lowering.
    split_transposed_convolutions,
    outline_layers,  # From here on, passes look only at an instruction's neighbours.
    lower_products,  # After the simplifier, which would remove the copies that pack operands.
    lower_reductions,  # After products, whose long sums end in reductions.
    accumulate_scatters,  # After long scatters are split, so that threads still share them.
    lookup("hoist-invariants"),  # Again, so that weights are packed once, outside their loop.
    merge_scatters,  # After the passes that only know scatters into one array.
    split_concatenates,  # After the passes that would merge or hoist its blank array.
    skip_overwritten_fills,  # Last before fusion: nothing may read or merge what it leaves.
    outline_inner_layers,  # Once what they pack has left their loops.
    fuse,
    fuse_rows,
    inline_layers,
    drop_barriers,
    order_steps,
    overlap_collectives,
]
