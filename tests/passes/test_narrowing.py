import pytest

from xla_py.hlo import ops
from xla_py.pass_testing import check, check_unchanged

LAYER = """
    add {{
      a = f32[] parameter(0)
      b = f32[] parameter(1)
      ROOT c = f32[] add(a, b)
    }}
    ENTRY main {{
      x = f32[40,6] parameter(0)
      w = f32[6,12] parameter(1)
      zero = f32[] constant(0)
      y = f32[40,12] dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
      total = f32[40] reduce(y, zero), dimensions={{1}}, to_apply=add
      totals = f32[40,12] broadcast(total), dimensions={{0}}
      z = f32[40,12] subtract(y, totals)
      heads = f32[40,3,4] reshape(z)
      {}
    }}"""


def product_dims(ending):
    module = check("narrow", LAYER.format(ending))
    (dot,) = (node for node in module.entry if isinstance(node, ops.Dot))
    return dot.dims


def test_the_last_row_alone_is_computed():
    assert product_dims("s = f32[1,3,4] slice(heads), slice={[39:40], [0:3], [0:4]}") == (1, 12)


def test_a_reduced_or_regrouped_dimension_stays_whole():
    assert product_dims("s = f32[2,1,2] slice(heads), slice={[3:5], [1:2], [0:2]}") == (2, 12)


def test_several_slices_share_the_rows_that_cover_them():
    ending = """
      s = f32[3,12] slice(z), slice={[2:19:8], [0:12]}
      t = f32[1,3,4] slice(heads), slice={[6:7], [0:3], [0:4]}
      ROOT r = (f32[3,12], f32[1,3,4]) tuple(s, t)"""
    assert product_dims(ending) == (5, 12)


@pytest.mark.parametrize(
    "ending",
    [
        "s = f32[21,3,4] slice(heads), slice={[0:21], [0:3], [0:4]}",
        """s = f32[1,3,4] slice(heads), slice={[0:1], [0:3], [0:4]}
           ROOT r = (f32[1,3,4], f32[40,3,4]) tuple(s, heads)""",
    ],
)
def test_what_is_mostly_read_stays(ending):
    check_unchanged("narrow", LAYER.format(ending))


MASKED = """
    x = f32[3,{size}] parameter(0)
    y = f32[3,{size}] parameter(1)
    a = f32[3,{size}] sine(x)
    b = f32[3,{size}] cosine(y)
    i = {type}[{size}] iota(), iota_dimension=0
    n = {type}[] constant({bound})
    bound = {type}[{size}] broadcast(n), dimensions={{}}
    flag = pred[{size}] compare(i, bound), direction={direction}
    mask = pred[3,{size}] broadcast(flag), dimensions={{1}}
    ROOT z = f32[3,{size}] select(mask, a, b)"""


@pytest.mark.parametrize(
    ("direction", "bound", "columns"),
    [("LT", 2, 2), ("LE", 2, 3), ("GT", 2, 37), ("GE", 2, 38), ("GE", 38, 2)],
)
def test_a_mask_by_position_keeps_work_from_the_other_side(direction, bound, columns):
    module = check("narrow", MASKED.format(size=40, type="s32", bound=bound, direction=direction))
    sine = next(node for node in module.entry if isinstance(node, ops.Sine))
    assert sine.dims == (3, columns if columns < 20 else 40)


def test_positions_that_wrap_around_make_no_seam():
    check_unchanged("narrow", MASKED.format(size=300, type="s8", bound=2, direction="LT"))
