"""How arrays are spread over partitions: what a module states, and where that puts each part."""

from xla_py.hlo.sharding.placement import Placement, placements
from xla_py.hlo.sharding.reader import parse_sharding
from xla_py.hlo.sharding.values import (
    ArraySharding,
    Cut,
    Manual,
    Maximal,
    OnMesh,
    Replicated,
    ShardGroup,
    Sharding,
    Subgroup,
    Tiled,
    TupleSharding,
    Unknown,
    Unreduced,
)

__all__ = [
    "ArraySharding",
    "Cut",
    "Manual",
    "Maximal",
    "OnMesh",
    "Placement",
    "Replicated",
    "ShardGroup",
    "Sharding",
    "Subgroup",
    "Tiled",
    "TupleSharding",
    "Unknown",
    "Unreduced",
    "parse_sharding",
    "placements",
]
