"""Shardings as typed values, from XLA's notation and from Shardy's."""

import pytest

import xla_py
from xla_py.hlo.mesh import Mesh, MeshAxis
from xla_py.hlo.sharding import (
    Cut,
    Manual,
    Maximal,
    OnMesh,
    Replicated,
    ShardGroup,
    Subgroup,
    Tiled,
    TupleSharding,
    Unknown,
    Unreduced,
    parse_sharding,
    placements,
    shardy,
)

MESH = Mesh(("a", "b"), (2, 2), (0, 1, 2, 3))
A, B = MESH.axes
AB = "mesh['a'=2,'b'=2]"

VALUES = {
    "{replicated}": Replicated(),
    "{ manual }": Manual(),
    "{unreduced}": Unreduced(),
    "{unknown shard_as 1}": Unknown(group=ShardGroup(1, True)),
    '{shard_like 2 replicated metadata={op_name="}"}}': Replicated(group=ShardGroup(2, False)),
    "{device=3 maximal}": Maximal(3),
    "{devices=[2,1]1,0}": Tiled((2, 1), (1, 0)),
    "{devices=[1]<=[1]}": Tiled((1,), (0,)),
    '{devices=[3,2]<=[2,1,3]T(2,1,0) metadata={{op_name="a"},{op_name="b"}}}': Tiled(
        (3, 2), (0, 3, 1, 4, 2, 5)
    ),
    "{devices=[2,2]<=[4] last_tile_dim_replicate}": Tiled(
        (2,), (0, 1, 2, 3), ((Subgroup.REPLICATED, 2),)
    ),
    "{devices=[2,2,2]<=[8] last_tile_dims={manual, replicated}}": Tiled(
        (2,), tuple(range(8)), ((Subgroup.MANUAL, 2), (Subgroup.REPLICATED, 2))
    ),
    "{devices=[2,2]<=[4] last_tile_dims={unreduced}}": Tiled(
        (2,), (0, 1, 2, 3), ((Subgroup.UNREDUCED, 2),)
    ),
    "{}": TupleSharding(()),
    "{{replicated}, /*index=1*/{maximal device=0}}": TupleSharding((Replicated(), Maximal(0))),
    f"{{{AB}, [{{'a'}}, {{'b', ?}}, {{?}}]}}": OnMesh(
        MESH, (Cut((A,)), Cut((B,), True), Cut((), True))
    ),
    f"{{{AB} [{{\"b\",'a'}}]}}": OnMesh(MESH, (Cut((B, A)),)),
    f"{{{AB}, replicated}}": OnMesh(MESH),
    f"{{{AB}, manual}}": OnMesh(MESH, manual=(A, B)),
    f"{{{AB}, unreduced}}": OnMesh(MESH, unreduced=(A, B)),
    f"{{{AB}, [{{}}], replicated={{'a'}}, manual={{'b'}}, metadata={{{{op_name=\"x\"}}}}}}": OnMesh(
        MESH, (Cut(),), replicated=(A,), manual=(B,)
    ),
    f"{{{AB}, device_ids=([2,2]T(1,0)), [{{'a'}}], unreduced={{'b'}}}}": OnMesh(
        MESH._replace(devices=(0, 2, 1, 3)), (Cut((A,)),), unreduced=(B,)
    ),
    "{mesh['a'=4], device_ids=(3,2,1,0), [{'a':(2)2}]}": OnMesh(
        Mesh(("a",), (4,), (3, 2, 1, 0)), (Cut((MeshAxis("a", 2, 2),)),)
    ),
    "{mesh[], replicated}": OnMesh(Mesh((), (), (0,))),
}
NOT_ALIKE_IN_EVERY_XLA = {
    "{maximal_mesh[device_id=1]}": Maximal(1),
    "{single_device[device_id=1]}": Maximal(1),
    f"{{{AB}, unreduced=max}}": OnMesh(MESH, unreduced=(A, B), reduction="max"),
    f"{{{AB}, [{{}}], unreduced=min{{'b'}}}}": OnMesh(
        MESH, (Cut(),), unreduced=(B,), reduction="min"
    ),
}


@pytest.mark.parametrize(("text", "value"), (VALUES | NOT_ALIKE_IN_EVERY_XLA).items())
def test_reads_and_prints(text, value):
    assert parse_sharding(text) == value
    assert {parse_sharding(str(value))} == {value}


@pytest.mark.parametrize("text", VALUES)
def test_xla_agrees(text):
    read = pytest.importorskip("jaxlib.xla_client").HloSharding.from_string
    ours, theirs = parse_sharding(text), read(text)
    assert read(str(ours)) == theirs
    assert parse_sharding(str(theirs)) == ours


@pytest.mark.parametrize("spec", [("a", "b"), ("c", None), (("c", "a"), "b"), (None, ("b", "c"))])
def test_a_mesh_puts_tiles_where_jax_does(spec):
    jax = pytest.importorskip("jax")
    theirs = jax.NamedSharding(jax.sharding.AbstractMesh((2, 3, 2), "abc"), jax.P(*spec))
    cuts = ", ".join("{" + ",".join(map(repr, axes or ())) + "}" for axes in spec)
    ours = parse_sharding(f"{{mesh['a'=2,'b'=3,'c'=2], [{cuts}]}}")
    assert ours.tiled() == parse_sharding(str(theirs._to_xla_hlo_sharding(2)))


def fault(marked, read):
    """The message for a text in which ^ marks the place that the error must show."""
    module = xla_py.parse_hlo(marked.replace("^", ""))
    with pytest.raises(xla_py.ParseError) as raised:
        read(module)
    assert raised.value.location.source.text == marked.replace("^", "")
    assert raised.value.location.offset == marked.index("^")
    return raised.value.message


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{^replicted}", "but found replicted"),
        ("{replicated ^manual}", "already has its kind"),
        ("^{replicated device=0}", "has no devices"),
        ("^{maximal}", "one device"),
        ("^{shard_as 1}", "needs devices"),
        ("{devices=[2,1]^0,1,2}", "expected 2 devices, but found 3"),
        ("{devices=[2,1]^0,0}", "listed twice"),
        ("{devices=[2,2]^<=[2]}", "expected 4 devices"),
        ("{devices=[2,2]<=[2,2]^T(1,1)}", "each of the 2 dimensions once"),
        ("{devices=^[99999999999]<=[99999999999]}", "from 1 to 65535 devices"),
        ("{devices=^[0]0}", "from 1 to"),
        ("^{devices=[2]0,1 last_tile_dims={manual,replicated}}", "2 subgroups"),
        ("{devices=[2]0,1 last_tile_dims={^maximal}}", "found maximal"),
        ("{{replicated}, {^{replicated}}}", "expected one of"),
        ("{mesh['a'=2], [{^'b'}]}", "no axis b"),
        ("{mesh['a'=4], [{'a'}, {^'a':(1)2}]}", "used twice"),
        ("{mesh['a'=4], [{^'a':(1)3}]}", "no part of the axis a"),
        ("{mesh['a'=2], [^{?, 'a'}]}", "after the axes"),
        ("{mesh^['a'=2,'a'=2], replicated}", "one name"),
        ("{mesh['a'=2], device_ids=^(0), replicated}", "expected 2 devices"),
    ],
)
def test_a_malformed_sharding_is_an_error_where_it_is_read(text, message):
    marked = f"x = f32[2,2] parameter(0)\ny = negate(x), sharding={text}"
    assert message in fault(marked, lambda module: module.entry.root.sharding)


def test_an_instruction_takes_and_gives_values():
    module = xla_py.parse_hlo('x = f32[4] parameter(0), metadata={op_name="x"}')
    x = module.entry.root
    assert x.sharding is None
    x.sharding = Tiled((2,), (1, 0))
    assert xla_py.parse_hlo(str(module)).entry.root.sharding == Tiled((2,), (1, 0))
    x.sharding = None
    assert x.annotations == (("metadata", '{op_name="x"}'),)


def test_placements_in_a_tuple():
    array, empty = xla_py.Shape("f32", (4,)), xla_py.Shape.tuple_of([])
    text = "{{devices=[2,2]<=[4] last_tile_dims={replicated}}, {unknown}, {maximal device=1}}"
    tiled, unknown, maximal = placements(
        parse_sharding(text), xla_py.Shape.tuple_of([array] * 3), 4
    )
    assert (tiled.tiles, unknown, maximal.is_replicated) == ((2,), None, True)
    with_gap = xla_py.Shape.tuple_of([array, empty, array])
    assert placements(parse_sharding(text), with_gap, 4) == [tiled, maximal]


MESHES = '{m = #sdy.mesh<["a"=2, "b"=2]>, one = #sdy.mesh<[], device_ids=[3]>}'


def quoted(text):
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def with_attributes(meshes=MESHES, **attributes):
    listed = ",".join(f"xla.sdy.{key}={quoted(text)}" for key, text in attributes.items())
    return f"""HloModule m, frontend_attributes={{xla.sdy.meshes={meshes}}}
        x = f32[4,4] parameter(0)
        y = f32[4] custom-call(x), custom_call_target="f", frontend_attributes={{{listed}}}"""


def stated(module):
    return shardy.attributes_of(module.entry.root, shardy.meshes_of(module))


@pytest.mark.parametrize("meshes", [MESHES, quoted(MESHES)])
def test_shardys_attributes(meshes):
    text = with_attributes(
        meshes,
        sharding='#sdy.sharding<@m, [{"a", ?}p1], unreduced={"b"}>',
        in_shardings='#sdy.sharding_per_value<[<@m, [{"b", ?}, {"a"}]>, <@one, []>]>',
        out_shardings=r'#sdy.sharding<mesh<["\C3\A9"=4], device_ids=[3,2,1,0]>, [{"\C3\A9":(1)2}]>',
        manual_axes='#sdy<manual_axes{"a"}>',
        sharding_group_id="7 : i64",
    )
    found = stated(xla_py.parse_hlo(text))
    assert found.shardings == (OnMesh(MESH, (Cut((A,), True, 1),), unreduced=(B,)),)
    assert (found.manual_axes, found.group, found.in_shardings[1]) == (("a",), 7, Maximal(3))
    manual = found.in_shardings[0].along(found.manual_axes)
    assert str(manual.tiled()) == "{devices=[1,2,2]0,1,2,3 last_tile_dim_replicate}"
    (leaving,) = found.out_shardings
    assert str(leaving) == "{mesh['é'=4], device_ids=(3,2,1,0), [{'é':(1)2}]}"


def test_a_custom_call_states_its_own_dimension_rule():
    rule = "([i, jk])->([i]) {i=4, j=2, k=2} reduction={j} need_replication={k}, custom"
    module = xla_py.parse_hlo(with_attributes(sharding_rule=f"#sdy.op_sharding_rule<{rule}>"))
    wanted = "[a,bc] -> [a] where a=4 kept, b=2 contracted, c=2 whole"
    assert str(module.entry.root.dimension_rule()) == wanted


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"sharding": '#sdy.sharding<^@n, [{"a"}]>'}, "defines no mesh n"),
        ({"sharding": '#sdy.sharding<@m, [{"a", ^"c"}]>'}, "no axis c"),
        ({"meshes": '{m = #sdy.mesh<["a"=2], device_ids=^[0]>}'}, "expected 2 devices"),
        ({"sharding_rule": "#sdy.op_sharding_rule<^([i])->([i]) {i=4}>"}, "ranks [2]"),
        ({"sharding_rule": "#sdy.op_sharding_rule<([i, j])->([i]) ^{i=4}>"}, "j has no size"),
    ],
)
def test_shardys_faults_are_shown_in_place(attributes, message):
    marked = with_attributes(**attributes)
    assert message in fault(marked, lambda m: (stated(m), m.entry.root.dimension_rule()))
