"""Modules for four devices, shared by the tests of threads, MPI and XLA."""

import numpy as np

from xla_py import parse_hlo
from xla_py.hlo.device_groups import Grid

DEVICES = 4


def module(body, shape="f32[4,6]", grid=(4, 1), combine="add(a, b)", more=""):
    scalar = shape.partition("[")[0] + "[]"
    return f"""HloModule m, replica_count={grid[0]}, num_partitions={grid[1]}
    combine {{
      a = {scalar} parameter(0)
      b = {scalar} parameter(1)
      ROOT c = {scalar} {combine}
    }}
    {more}
    ENTRY main {{
      x = {shape} parameter(0)
      {body}
    }}"""


def arguments(text):
    """Small whole numbers, whose sums and products are exact in any order."""
    parsed, random = parse_hlo(text), np.random.default_rng(0)

    def draw(shape):
        values = random.integers(-3, 4, shape.dims)
        dtype = shape.element_type.dtype
        return np.asarray(values + 1j * values**2 if dtype.kind == "c" else values).astype(dtype)

    return [list(map(draw, parsed.signature.parameters)) for _ in range(Grid.of(parsed).size)]


def _in_each_mode():
    pairs = "replica_groups={{1,0}}"
    modes = {
        "replicas": (pairs, 2),
        "replicas-and-partitions": (f"channel_id=1, {pairs}", 4),
        "global": ("channel_id=1, use_global_device_ids=true, replica_groups={{3,0},{1,2}}", 2),
    }
    for mode, (groups, size) in modes.items():
        ops = {
            "all-reduce": "f32[4,6] all-reduce(x), to_apply=combine",
            "all-gather": f"f32[4,{6 * size}] all-gather(x), dimensions={{1}}",
            "reduce-scatter": f"f32[{4 // size},6] reduce-scatter(x), dimensions={{0}}, "
            "to_apply=combine",
        }
        for name, op in ops.items():
            yield f"{name}-{mode}", module(f"ROOT y = {op}, {groups}", grid=(2, 2))
    for mode, channel in (("replicas", ""), ("partitions", ", channel_id=1")):
        ops = {
            "all-to-all": f"f32[4,6] all-to-all(x), dimensions={{1}}, {pairs}",
            "permute": "f32[4,6] collective-permute(x), source_target_pairs={{1,0}}",
            "broadcast": f"f32[4,6] collective-broadcast(x), {pairs}",
        }
        for name, op in ops.items():
            yield f"{name}-{mode}", module(f"ROOT y = {op}{channel}", grid=(2, 2))


def _in_each_notation():
    notations = {
        "empty": ("{}", 4),
        "iota": ("[2,2]<=[4]", 2),
        "transposed-iota": ("[2,2]<=[2,2]T(1,0)", 2),
        "mesh": ("mesh['x'=2,'y'=2] {'x'}", 2),
        "mesh-reordered": ("mesh['x'=2,'y'=2] {'y','x'}", 4),
        "mesh-sub-axis": ("mesh['x'=4] {'x':(1)2}", 2),
        "mesh-listed": ("mesh['x'=2,'y'=2], device_ids=(3,1,0,2) {'y'}", 2),
        "mesh-iota": ("mesh['x'=2,'y'=2], device_ids=([2,2]T(1,0)) {'y'}", 2),
    }
    for name, (groups, size) in notations.items():
        op = f"f32[{4 * size},6] all-gather(x), replica_groups={groups}, dimensions={{0}}"
        yield f"groups-{name}", module(f"ROOT y = {op}")


def _with_each_combiner():
    combiners = {
        "add": "s8 u16 s64 f64 bf16 f16 c64 s4 f8e4m3fn",
        "multiply": "s32 f32 c128",
        "maximum": "s16 u32 f32 bf16",
        "minimum": "s8 u64",
        "and": "pred s32",
        "or": "pred",
        "xor": "u8",
        "subtract": "s32",
    }
    for op, types in combiners.items():
        for name in types.split():
            body = f"ROOT y = {name}[7] all-reduce(x), to_apply=combine"
            yield f"{op}-{name}", module(body, f"{name}[7]", combine=f"{op}(a, b)")


_LOOP = """
    more {
      s = (s32[], f32[4,6]) parameter(0)
      i = s32[] get-tuple-element(s), index=0
      n = s32[] constant(9)
      ROOT go = pred[] compare(i, n), direction=LT
    }
    step {
      s = (s32[], f32[4,6]) parameter(0)
      i = s32[] get-tuple-element(s), index=0
      v = f32[4,6] get-tuple-element(s), index=1
      one = s32[] constant(1)
      next = s32[] add(i, one)
      moved = f32[4,6] collective-permute(v), source_target_pairs={{0,1},{1,2},{2,3},{3,0}}
      sum = f32[4,6] add(v, moved)
      ROOT t = (s32[], f32[4,6]) tuple(next, sum)
    }"""

_WRAPPED = """
    wrapped {
      p = f32[4,6] parameter(0)
      ROOT r = f32[1,6] reduce-scatter(p), dimensions={0}, to_apply=combine
    }"""

_UNEVEN = "ROOT y = f32[4,6] all-reduce(x), replica_groups={{2},{3,0,1}}, to_apply=combine"

CASES = {
    **dict(_in_each_mode()),
    **dict(_in_each_notation()),
    **dict(_with_each_combiner()),
    "ids": module(
        "r = u32[] replica-id()\np = u32[] partition-id()\nROOT y = (u32[], u32[]) tuple(r, p)",
        grid=(2, 2),
    ),
    "scalar": module("ROOT y = f32[] all-reduce(x), to_apply=combine", "f32[]"),
    "no-elements": module("ROOT y = f32[0,3] all-reduce(x), to_apply=combine", "f32[0,3]"),
    "many-chunks": module("ROOT y = f32[30011] all-reduce(x), to_apply=combine", "f32[30011]"),
    "column-major": module(
        "ROOT y = f32[4,24]{0,1} all-gather(x), dimensions={1}", "f32[4,6]{0,1}"
    ),
    "uneven-sum": module(_UNEVEN),
    "uneven-maximum": module(_UNEVEN, combine="maximum(a, b)"),
    "scatter-maximum": module(
        "ROOT y = f32[4,3] reduce-scatter(x), replica_groups={{0,2},{3,1}}, dimensions={1}, "
        "to_apply=combine",
        combine="maximum(a, b)",
    ),
    "broadcast-from-a-chosen-root": module(
        "r = s32[1] constant({1})\nROOT y = f32[4,6] collective-broadcast(x, r), "
        "replica_groups={{2,0,1}}, has_dynamic_root=true"
    ),
    "rooted-sum": module(
        "r = s32[1] constant({1})\nROOT y = f32[4,6] collective-reduce(x, r), "
        "replica_groups={{2,0},{1,3}}, has_dynamic_root=true, to_apply=combine"
    ),
    "broadcast-to-some": module(
        "ROOT y = f32[4,6] collective-broadcast(x), replica_groups={{2,1}}"
    ),
    "several-operands": module(
        "n = f32[2] constant({1, 2})\n"
        "ROOT y = (f32[4,6], f32[2]) all-reduce(x, n), to_apply=combine"
    ),
    "tuple-all-to-all": module(
        "n = f32[4,6] negate(x)\n"
        "ROOT y = (f32[4,6], f32[4,6]) all-to-all(x, n), replica_groups={{0,3},{2,1}}"
    ),
    "async-all-reduce": module(
        "s = f32[4,6] all-reduce-start(x), to_apply=combine\nROOT y = f32[4,6] all-reduce-done(s)"
    ),
    "async-all-gather": module(
        "s = (f32[4,6], f32[16,6]) all-gather-start(x), dimensions={0}\n"
        "ROOT y = f32[16,6] all-gather-done(s)"
    ),
    "async-permute": module(
        "s = (f32[4,6], f32[4,6], u32[], u32[]) collective-permute-start(x), "
        "source_target_pairs={{0,2},{2,0},{1,1}}\nROOT y = f32[4,6] collective-permute-done(s)"
    ),
    "async-wrapped": module(
        "s = ((f32[4,6]), f32[1,6]) async-start(x), calls=wrapped\nROOT y = f32[1,6] async-done(s)",
        more=_WRAPPED,
    ),
    "in-a-loop": module(
        "z = s32[] constant(0)\ns = (s32[], f32[4,6]) tuple(z, x)\n"
        "ROOT y = (s32[], f32[4,6]) while(s), condition=more, body=step",
        more=_LOOP,
    ),
}


def assert_same(got, wanted, name=""):
    if isinstance(wanted, tuple | list):
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair, name)
    else:
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), name
        np.testing.assert_array_equal(got, wanted, err_msg=name)
