"""Rules about where elements go: views, slices, indexing, dots and layouts."""

import numpy as np
import pytest

from xla_py.hlo import ops
from xla_py.hlo.matcher import ANY, assert_matches, op, parameter
from xla_py.pass_testing import check, check_unchanged

ADD = """
add {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = f32[] add(a, b)
}
"""


def simplified(text, **options):
    return check("simplify", text, **options).entry.root


def test_transposes_merge():
    check(
        "simplify",
        before="""
        x = f32[2,3,4] parameter(0)
        a = f32[3,2,4] transpose(x), dimensions={1,0,2}
        ROOT b = f32[3,4,2] transpose(a), dimensions={0,2,1}""",
        after="""
        x = f32[2,3,4] parameter(0)
        ROOT b = f32[3,4,2] transpose(x), dimensions={1,2,0}""",
    )


def test_transposes_cancel_across_arithmetic():
    text = """
        x = f32[2,3] parameter(0)
        v = f32[3] parameter(1)
        t = f32[3,2] transpose(x), dimensions={1,0}
        w = f32[3,2] broadcast(v), dimensions={0}
        a = f32[3,2] abs(t)
        b = f32[3,2] multiply(a, w)
        c = f32[3,2] subtract(b, a)
        y = f32[2,3] transpose(c), dimensions={1,0}"""
    assert "transpose" not in str(check("simplify", text))
    check_unchanged("simplify", text + "\nROOT r = (f32[2,3], f32[3,2]) tuple(y, b)")


def test_keepdims_becomes_one_broadcast_after_the_arithmetic():
    check(
        "simplify",
        """
        x = f32[4,5] parameter(0)
        kept = f32[4,5,1] reshape(x)
        k = f32[] constant(3)
        three = f32[4,5,1] broadcast(k), dimensions={}
        mean = f32[4,5,1] divide(kept, three)
        same = f32[4,5,1] broadcast(mean), dimensions={0,1,2}
        flat = f32[4,5] reshape(same)
        wide = f32[4,5,6] broadcast(flat), dimensions={0,1}
        ROOT r = f32[4,5,6] negate(wide)""",
        """
        x = f32[4,5] parameter(0)
        k = f32[] constant(3)
        three = f32[4,5] broadcast(k), dimensions={}
        mean = f32[4,5] divide(x, three)
        negated = f32[4,5] negate(mean)
        ROOT r = f32[4,5,6] broadcast(negated), dimensions={0,1}""",
    )


def test_reshape_and_transpose_move_before_a_broadcast():
    root = simplified("""
        x = f32[6] parameter(0)
        a = f32[6,4,5] broadcast(x), dimensions={0}
        b = f32[2,3,20] reshape(a)
        ROOT c = f32[20,2,3] transpose(b), dimensions={2,0,1}""")
    assert_matches(root, op(ops.Broadcast, op(ops.Reshape, parameter(0)), dimensions=(1, 2)))


def test_a_reshape_that_mixes_repeats_with_data_stays():
    check_unchanged(
        "simplify",
        """
        x = f32[6] parameter(0)
        a = f32[6,4] broadcast(x), dimensions={0}
        ROOT b = f32[24] reshape(a)""",
    )


def test_slices_merge():
    root = simplified("""
        x = f32[40] parameter(0)
        a = f32[12] slice(x), slice={[3:39:3]}
        ROOT b = f32[3] slice(a), slice={[1:7:2]}""")
    assert_matches(root, op(ops.Slice, parameter(0), slice=((6, 19, 6),)))


@pytest.mark.parametrize(
    ("cut", "size", "expected"),
    [
        ("3:7", 4, parameter(1)),
        ("4:7:2", 2, op(ops.Slice, parameter(1))),
        ("3:10", 7, op(ops.Concatenate, parameter(1), parameter(0))),
        ("2:8", 6, op(ops.Slice, op(ops.Concatenate).with_operand_count(3))),
    ],
)
def test_slice_of_concatenate(cut, size, expected):
    root = simplified(f"""
        x = f32[3] parameter(0)
        y = f32[4] parameter(1)
        all = f32[10] concatenate(x, y, x), dimensions={{0}}
        ROOT r = f32[{size}] slice(all), slice={{[{cut}]}}""")
    assert_matches(root, expected)


@pytest.mark.parametrize(
    ("cut", "size", "expected"),
    [
        ("2:9:2", 4, parameter(0)),
        ("4:5", 1, op(ops.Slice, parameter(0))),
        ("9:12", 3, op(ops.Broadcast, parameter(1))),
        ("2:6", 4, op(ops.Slice, ops.Pad)),
        ("3:8:2", 3, op(ops.Slice, ops.Pad)),
    ],
)
def test_slice_of_pad(cut, size, expected):
    root = simplified(f"""
        x = f32[4] parameter(0)
        fill = f32[] parameter(1)
        all = f32[12] pad(x, fill), padding=2_3_1
        ROOT r = f32[{size}] slice(all), slice={{[{cut}]}}""")
    assert_matches(root, expected)


def test_a_crop_does_not_cancel_against_padding():
    root = simplified("""
        x = f32[6] parameter(0)
        fill = f32[] parameter(1)
        cropped = f32[4] pad(x, fill), padding=-2_0
        ROOT r = f32[6] pad(cropped, fill), padding=2_0""")
    assert_matches(root, op(ops.Pad, op(ops.Slice, parameter(0)), ANY))


def test_split_then_join():
    root = simplified("""
        x = f32[2,6] parameter(0)
        a = f32[2,4] slice(x), slice={[0:2], [0:4]}
        b = f32[2,2] slice(x), slice={[0:2], [4:6]}
        ROOT r = f32[2,6] concatenate(a, b), dimensions={1}""")
    assert_matches(root, parameter(0))


@pytest.mark.parametrize(
    ("start", "first"), [("s32[] constant(-5)", 0), ("u32[] constant(4000000000)", 5)]
)
def test_a_constant_start_is_clamped(start, first):
    root = simplified(f"""
        x = f32[8] parameter(0)
        i = {start}
        ROOT r = f32[3] dynamic-slice(x, i), dynamic_slice_sizes={{3}}""")
    assert_matches(root, op(ops.Slice, slice=((first, first + 3, 1),)))


def test_gather_of_one_vector():
    root = simplified("""
        x = f32[5,6,7] parameter(0)
        i = s32[1,2] parameter(1)
        ROOT r = f32[1,6,2] gather(x, i), offset_dims={1,2}, collapsed_slice_dims={0},
          start_index_map={2,0}, index_vector_dim=1, slice_sizes={1,6,2}""")
    assert_matches(root, op(ops.DynamicSlice).with_operand(0, parameter(0)))


SCATTER = """{add} ENTRY main {{
  x = f32[8] parameter(0)
  update = f32[3] parameter(1)
  i = s32[1] {index}
  ROOT r = f32[8] scatter(x, i, update), update_window_dims={{0}}, inserted_window_dims={{}},
    scatter_dims_to_operand_dims={{0}}, index_vector_dim=0, to_apply=add
}}"""


@pytest.mark.parametrize("index", [-1, 0, 5, 6, 2**31 - 1])
def test_scatter_of_one_window_is_still_dropped_out_of_bounds(index):
    arrays = [np.arange(8, dtype=np.float32), np.float32([10, 20, 30])]
    text = SCATTER.format(add=ADD, index="parameter(2)")
    assert_matches(simplified(text, arguments=[*arrays, np.int32([index])]), ops.DynamicUpdateSlice)
    root = simplified(SCATTER.format(add=ADD, index=f"constant({{{index}}})"))
    update = op(ops.DynamicUpdateSlice).with_operand(1, ops.Add)
    assert_matches(root, update if 0 <= index <= 5 else parameter(0))


@pytest.mark.parametrize(("init", "expected"), [(0, ops.Reshape), (100, ops.Reduce)])
def test_reduce_over_size_one(init, expected):
    text = f"""{ADD} ENTRY main {{
        x = f32[3,1] parameter(0)
        init = f32[] constant({init})
        ROOT r = f32[3] reduce(x, init), dimensions={{1}}, to_apply=add
    }}"""
    assert_matches(simplified(text, arguments=[np.float32([[1], [2], [3]])]), expected)


def test_transposes_fold_into_a_dot():
    check(
        "simplify",
        """
        x = s32[2,4,3] parameter(0)
        y = s32[2,4,5] parameter(1)
        t = s32[2,3,4] transpose(x), dimensions={0,2,1}
        d = s32[2,3,5] dot(t, y), lhs_batch_dims={0}, lhs_contracting_dims={2},
          rhs_batch_dims={0}, rhs_contracting_dims={1}
        ROOT r = s32[2,5,3] transpose(d), dimensions={0,2,1}""",
        """
        x = s32[2,4,3] parameter(0)
        y = s32[2,4,5] parameter(1)
        ROOT d = s32[2,5,3] dot(y, x), lhs_batch_dims={0}, lhs_contracting_dims={1},
          rhs_batch_dims={0}, rhs_contracting_dims={1}""",
    )


def test_a_shared_dot_is_not_computed_twice():
    check_unchanged(
        "simplify",
        """
        x = f32[3,3] parameter(0)
        d = f32[3,3] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
        t = f32[3,3] transpose(d), dimensions={1,0}
        ROOT r = f32[3,3] subtract(d, t)""",
    )


def test_an_outer_product_is_elementwise():
    root = simplified("x = s32[3] parameter(0) y = s32[4] parameter(1) r = s32[3,4] dot(x, y)")
    assert_matches(root, op(ops.Multiply, ops.Broadcast, ops.Broadcast))


def test_empty_arrays_disappear():
    module = check(
        "simplify",
        f"""{ADD} ENTRY main {{
        x = f32[0,3] parameter(0)
        init = f32[] parameter(1)
        e = f32[0,3] exponential(x)
        sum = f32[3] reduce(e, init), dimensions={{0}}, to_apply=add
        d = f32[3,3] dot(e, e), lhs_contracting_dims={{0}}, rhs_contracting_dims={{0}}
        ROOT r = (f32[0,3], f32[3], f32[3,3]) tuple(e, sum, d)
        }}""",
    )
    expected = op(ops.Tuple, ops.Constant, op(ops.Broadcast, parameter(1)), ops.Broadcast)
    assert_matches(module.entry.root, expected)


def test_a_bitcast_keeps_the_layout_that_it_reads():
    root = simplified("""
        x = f32[2,3]{1,0} parameter(0)
        a = f32[2,3]{1,0} negate(x)
        b = f32[2,3]{0,1} negate(a)
        ROOT r = f32[6]{0} bitcast(b)""")
    assert_matches(root, op(ops.Bitcast, op(ops.Copy, parameter(0)).with_shape("f32[2,3]{0,1}")))


def test_only_copies_that_change_the_layout_stay():
    text = "x = f32[2,3]{0,1} parameter(0) ROOT r = f32[2,3]{1,0} copy(x)"
    check_unchanged("simplify", text)
    assert_matches(simplified(text.replace("{1,0}", "{0,1}")), parameter(0))


def test_a_bitcast_is_a_reshape_only_between_row_major_arrays():
    text = "x = f32[2,3]{0,1} parameter(0) ROOT r = f32[3,2]{1,0} bitcast(x)"
    check_unchanged("simplify", text)
    assert_matches(simplified(text.replace("{0,1}", "{1,0}")), ops.Reshape)


PARTS = """
    x = f32[6,2] parameter(0)
    a = f32[6,1] slice(x), slice={{[0:6], [{}]}}
    b = f32[6,1] slice(x), slice={{[0:6], [{}]}}
    re = f32[2,3] reshape(a)
    im = f32[2,3] reshape(b)
    c = f32[] constant(3)
    d = f32[] constant({})
    cs = f32[2,3] broadcast(c), dimensions={{}}
    ds = f32[2,3] broadcast(d), dimensions={{}}
    p = f32[2,3] multiply(re, cs)
    q = f32[2,3] {}(im, ds)
    u = f32[2,6] concatenate(re, p), dimensions={{1}}
    v = f32[2,6] concatenate(im, q), dimensions={{1}}
    u1 = f32[2,6,1] reshape(u)
    v1 = f32[2,6,1] reshape(v)
    ROOT y = f32[2,6,2] concatenate(u1, v1), dimensions={{2}}"""


def test_parts_that_are_treated_alike_stay_interleaved():
    assert "slice" not in str(check("simplify", PARTS.format("0:1", "1:2", 3, "multiply")))


@pytest.mark.parametrize(
    "differences",
    [("1:2", "0:1", 3, "multiply"), ("0:1", "1:2", 5, "multiply"), ("0:1", "1:2", 3, "add")],
)
def test_parts_that_differ_do_not(differences):
    check_unchanged("simplify", PARTS.format(*differences))
