"""Reads JAX's asynchronous collectives, which it writes as pairs of custom calls.

Each pair becomes the plain collective, so that everything that asks whether a module talks to other
devices finds it.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from xla_py.hlo import ops
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.hlo.ops.checks import braces

CONFIG = "async_collective_config"
"""The frontend attribute of a start, in JSON."""

_AS_IN_HLO = frozenset({"channel_id", "use_global_device_ids"})


def read_async_calls(module: Module) -> None:
    for computation in module.computations:
        for node in computation:
            attributes = node.annotation("frontend_attributes")
            if isinstance(node, ops.CustomCall) and CONFIG in attributes:
                collective, ends = _collective(node, attributes), list(node.users)
                done = node.custom_call_target.removesuffix("-start") + "-done"
                if collective.shape != node.shape or not all(
                    (getattr(end, "custom_call_target", ""), end.shape) == (done, node.shape)
                    for end in ends
                ):
                    node.fail(f'must give {collective.shape}, and only to a call of "{done}"')
                for old in (node, *ends):
                    computation.replace(old, collective)


def _collective(start: ops.CustomCall, attributes: str) -> Instruction:
    try:
        config, _ = json.JSONDecoder().raw_decode(attributes.partition(f"{CONFIG}=")[2])
        collective = _from_config(start, config)
        collective.infer_shape()  # The numbers in the JSON may be of any type.
    except (ValueError, LookupError, TypeError, AttributeError, ZeroDivisionError) as error:
        start.fail(f"cannot read its {CONFIG}: {error!r}")
    return collective


def _from_config(start: ops.CustomCall, config: dict[str, Any]) -> Instruction:
    (x,) = start.operands
    common = {key: value for key, value in config.items() if key in _AS_IN_HLO}
    if start.custom_call_target == "collective-permute-start":
        pairs = tuple(map(tuple, config["permutation"]))
        return ops.CollectivePermute(x, source_target_pairs=pairs, **common)
    common["replica_groups"] = braces(map(braces, config["replica_groups"]))
    match start.custom_call_target:
        case "all-gather-start":
            axis = config["all_gather_dimension"]
            return ops.AllGather(x, shape=start.shape, dimensions=(axis,), **common)
        case "all-reduce-start":
            return ops.AllReduce(x, to_apply=start.called_computations[0], **common)
        case "reduce-scatter-start":
            axis, combiner = config["scatter_dimension"], start.called_computations[0]
            common |= {"dimensions": (axis,), "to_apply": combiner}
            return ops.ReduceScatter(x, shape=start.shape, **common)
        case "all-to-all-start":
            split, count = config["split_dimension"], config["split_count"]
            blocks = ops.AllToAll(x, dimensions=(split,), **common)
            dims = [*x.dims[:split], count, x.dims[split] // count, *x.dims[split + 1 :]]
            order = [d for d in range(len(dims)) if d != split]
            order.insert(config["concat_dimension"], split)
            return _reshaped(ops.Transpose(_reshaped(blocks, dims), dimensions=order), start.dims)
    start.unsupported(f'"{start.custom_call_target}" is no collective that we know')


def _reshaped(x: Instruction, dims: Iterable[int]) -> Instruction:
    shape = x.shape.with_dims(dims)
    return x if shape == x.shape else ops.Reshape(x, shape=shape)
