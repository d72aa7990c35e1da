"""Machines for tests: tiny ones, on which small modules take the paths of large ones."""

from dataclasses import replace

from xla_py.backends.cpu import cpu_named, current_cpu
from xla_py.backends.cuda import Gpu

AVX512 = cpu_named("x86-64-v4", "x86_64")
AVX2 = cpu_named("x86-64-v3", "x86_64")
"""For tests of decisions, which must not depend on the machine that runs them."""

# Settings that reach a path together are listed together.
_SMALLER = [
    {"max_steps": (3, 5)},
    {"move_block_bytes": (256,)},
    {"piece_characters": ((1, 1),)},
    {"l1_bytes": (256, 2048), "l2_bytes": (16, 64)},
    {"l3_bytes": (64, 2048)},
    {"band_rows": (2, 4), "outruns_prefetches": (False, True)},
    {"l2_bytes": (16,), "window_lead_lines": (2, 256), "window_lines": (1, 32)},
    {"l2_bytes": (16,), "min_sorted_row_bytes": (1, 16)},
    {"cores": (2, 8, 32)},
    {"far_row_bytes": (8,), "followed_rows": (1, 4)},
    {"fork_ns": (0.5, 5), "block_ns": (0.01,), "launch_ns": (0.01, 18)},
    {"tile_rows": (1, 2), "min_run": (1, 4), "long_run": (8,)},
    {"row_run": (16, 32), "column_run": (2, 4, 8), "f64_run": (2,), "routing_ns": (0, 3)},
    {"min_banded_bytes": (1,), "band_row_bytes": (4, 2048), "max_banded_rows": (2, 16)},
    {
        "min_banded_bytes": (1,),
        "min_banded_depth": (1,),
        "band_total_bytes": (1,),
        "min_run": (2, 4),
        "panel_bytes": (32,),
    },
    {"min_banded_bytes": (1,), "min_banded_depth": (1,), "l3_bytes": (64,)},
    {"winograd_filter_bytes": (1,), "min_lodger_bytes": (1,)},
    {
        "split_margin": (1e6,),
        "split_extra_work": (1e6,),
        "split_minority": (1000,),
        "late_core_share": (0, 100),
    },
    {"spans_processes": (True,), "hand_over_ns": (0,), "network_ns": (0, 1e9)},
    {"packing_uses": (1,), "min_pair_depth": (1,)},
    {"panel_bytes": (32, 64), "registers": (8, 16)},
    {"packing": (0,), "transposition": (0,), "gather_per_lane": (0.1,)},
    {"min_routine_work": (0,)},
    {"min_bordered_run": (2,)},
    {
        "min_spared_multiplications": (0,),
        "spared_pass": (0, 1),
        "min_one_hot_side": (1,),
        "min_mirrored_side": (1, 2),
    },
    {"long_body": (1,), "large_body": (1,)},
    {"min_peeling_gain": (0,)},
    {"min_repeated_instructions": (1,), "max_seam_share": (1e9,), "min_waiting_bytes": (1,)},
    {"small_array": (0, 8), "cheap_copy": (0, 64)},
    {"max_nest_size": (6, 500), "max_inlined_points": (2, 16), "max_kernel_arrays": (4, 256)},
    {"costly_move_bytes": (1,)},
    {"min_split_convolution": (1,)},
]

_SMALLER_GPU = [
    {"cores": (1, 2), "block_threads": (32, 64, 256)},
    {"block_points": (16, 256)},
    {"row_run": (16, 32), "column_run": (4, 8), "longest_row": (64,), "longest_column": (16,)},
    {"prefix_run": (8,), "min_library_prefix": (8, 256)},
    {"min_product_side": (2,), "min_library_product": (1, 1 << 30)},
    {"launch_ns": (0.01,), "store": (1, 50), "fork_ns": (0.01,)},
    *_SMALLER[-5:],
]


def shrunk(machine, rng=None):
    """With every setting at its first choice or, given `rng`, most of them at any."""
    settings = {}
    for group in _SMALLER_GPU if isinstance(machine, Gpu) else _SMALLER:
        if rng is None or rng.random() < 0.7:
            settings |= {name: rng.choice(ns) if rng else ns[0] for name, ns in group.items()}
    return replace(machine, **settings)  # A name that is no field is an error.


def tiny_cpu():
    """It runs here."""
    return shrunk(current_cpu())
