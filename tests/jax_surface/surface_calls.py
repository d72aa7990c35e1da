"""How to call the public functions of JAX for which arrays alone will not do.

A call is a tuple of arguments, where a last dict holds keywords, or else a function of the function
and a matrix. A `ShapeDtypeStruct` stands for an argument of the program. Some names are in only
one of the supported versions.
"""

import jax
import jax.numpy as jnp
from jax import lax


def array(*dims, dtype="float32"):
    return jax.ShapeDtypeStruct(dims, dtype)


X, V, M, CUBE, IMAGE = array(), array(3), array(3, 3), array(3, 3, 3), array(1, 1, 3, 3)
N, INTS, MASK = array(dtype="int32"), array(3, dtype="int32"), array(3, dtype="bool")
STARTS, KEY = array(3, 1, dtype="int32"), jax.eval_shape(jax.random.key, 0)
MATMUL = (((1,), (0,)), ((), ()))
AXIS = "devices"
"""Of a mesh of one device, in whose `shard_map` the collectives are called."""

BY_PARAMETER = {
    "key": KEY,
    "axis": 0,
    "axes": (0,),
    "axis_name": AXIS,
    "dimensions": (0,),
    "dtype": "float32",
    "index_dtype": "int32",
    "indices_or_sections": 3,
    "new_dtype": "int32",
    "reps": (2, 2),
    "shape": (3, 3),
}
"""What a required parameter of this name gets. Any other gets an array."""


def by_name(module, calls):
    return {f"{module}.{name}": call for names, call in calls.items() for name in names.split()}


def scaled_sparse_dot(f, m):
    scaling = lax.BlockScaling(m[:, :1], m[:, 1:2])
    sparsity = lax.StructuredSparsity(m.astype("int8"), 1, 2, dimension=1)
    return f(m, jnp.tile(m, (2, 1)), MATMUL, lhs_block_scaling=scaling, lhs_sparsity=sparsity)


def rotate(rotation, m):
    turns = rotation.from_euler("xyz", m) * rotation.from_matrix(m).inv()
    return turns.apply(m), turns.mean().as_rotvec(), turns.as_euler("zyx"), turns.as_mrp()


_SCATTER = lax.ScatterDimensionNumbers((), (0,), (0,))
_RAGGED = lax.RaggedDotDimensionNumbers(MATMUL, [1], [])
_RINGS = ((0, 0),)

_LAX = {
    "after_all": lambda f, m: f(lax.create_token(), lax.create_token()),
    "approx_max_k approx_min_k broadcast_to_rank integer_pow top_k": (V, 2),
    "associative_scan": (jnp.add, V),
    "block_slice": (M, (1, 3), (N, N)),
    "block_update": (M, array(1, 3), (N, N)),
    "broadcast": (V, (2,)),
    "broadcast_in_dim": (V, (3, 2), (0,)),
    "broadcasted_iota": ("int32", (2, 3), 1),
    "collapse dynamic_index_in_dim index_in_dim": (M, 0),
    "composite": lambda f, m: f(jnp.sin, "my.sine")(m),
    "concatenate": ([V, V], 0),
    "cond": (array(dtype="bool"), jnp.sin, jnp.cos, V),
    "conv conv_general_dilated conv_transpose": (IMAGE, IMAGE, (1, 2), "SAME"),
    "conv_general_dilated_local": (IMAGE, array(1, 4, 3, 3), (1, 1), "SAME", (2, 2)),
    "conv_general_dilated_patches": (IMAGE, (2, 2), (1, 1), "SAME"),
    "conv_with_general_padding": (IMAGE, IMAGE, (1, 1), [(2, 1)] * 2, (2, 1), (1, 2)),
    "custom_linear_solve": (jnp.negative, V, lambda matvec, b: -b),
    "custom_root": (jnp.sin, X, lambda f, x: x - f(x), lambda g, y: y / g(1.0)),
    "dce_sink": (V, {"prevent_mlir_dce": True}),
    "dot_general": (M, M, MATMUL),
    "dot_general_ext": scaled_sparse_dot,
    "dynamic_slice": (V, [N], [2]),
    "dynamic_slice_in_dim": (V, N, 2),
    "dynamic_update_index_in_dim": (M, V, N, 0),
    "dynamic_update_slice": (V, array(2), [N]),
    "dynamic_update_slice_in_dim": (V, array(2), N, 0),
    "fft": (V, lax.FftType.RFFT, (3,)),
    "fori_loop": (0, N, lambda i, x: x * i, V),
    "gather": (V, STARTS, lax.GatherDimensionNumbers((), (0,), (0,)), (1,)),
    "index_take": (M, (INTS,), (0,)),
    "iota": ("float32", 3),
    "map": (jnp.sin, V),
    "nd_loop": lambda f, m: f((2, 3), lambda i, j, total: total + m[i, j], 0.0),
    "pad": (V, X, [(1, -1, 1)]),
    "platform_dependent": (V, {"cpu": jnp.sin, "default": jnp.cos}),
    "ragged_dot": (M, CUBE, INTS),
    "ragged_dot_general": (M, M, INTS, _RAGGED),
    "random_gamma_grad": (V, V),
    "reduce": (V, X, lax.max, (0,)),
    "reduce_precision": (V, 5, 2),
    "reduce_window": lambda f, m: f(m, 0.0, lax.add, (2, 2), (1, 1), "SAME"),
    "reshape": (M, (9,)),
    "rng_bit_generator": (array(4, dtype="uint32"), (3,)),
    "scan": (lambda total, x: (total + x, total), X, V),
    "scatter scatter_add scatter_max scatter_min scatter_mul scatter_sub": (V, STARTS, V, _SCATTER),
    "scatter_apply": (V, STARTS, jnp.sin, _SCATTER, {"update_shape": (3,)}),
    "slice": (V, (1,), (3,)),
    "slice_in_dim": (V, 1, 3),
    "split": (V, (1, 2)),
    "squeeze": (IMAGE, (0,)),
    "switch": (N, [jnp.sin, jnp.cos, jnp.tan], V),
    "transpose": (M, (1, 0)),
    "while_loop": (lambda x: x < 9, jnp.exp, X),
    "with_sharding_constraint": lambda f, m: f(m, jax.NamedSharding(mesh(), jax.P(AXIS))),
    "linalg.cholesky_update linalg.householder_product": (M, V),
    "linalg.lu_pivots_to_permutation": (INTS, 3),
    "linalg.ormqr": (M, V, M),
    "linalg.tridiagonal_solve": (V, V, V, M),
}

COLLECTIVES = by_name(
    "jax.lax",
    {
        "all_gather pmax pmean pmin psum": (V, AXIS),
        "all_to_all": (IMAGE, AXIS, 0, 1),
        "axis_index axis_size": (AXIS,),
        "pbroadcast": (V, (AXIS,), 0),
        "pcast": lambda f, m: f(jnp.ones(3), AXIS, to="varying"),
        "ppermute": (V, AXIS, _RINGS),
        "pshuffle": (V, AXIS, (0,)),
        "psum_scatter": (IMAGE, AXIS),
        "psum_scatter_start": lambda f, m: f(m, AXIS, tiled=True).done(),
        "pswapaxes": (IMAGE, AXIS, 0),
        "ragged_all_to_all": (M, M, *[array(1, dtype="int32")] * 4, {"axis_name": AXIS}),
    },
)

_SIZED = {"size": 2}
_NUMPY = {
    "add logaddexp logaddexp2 maximum minimum multiply subtract": (V, V),
    "bitwise_and bitwise_or bitwise_xor logical_and logical_or logical_xor": (INTS, INTS),
    "apply_along_axis": (jnp.sort, 0, M),
    "apply_over_axes": (jnp.sum, M, (0,)),
    "arange bartlett blackman diag_indices eye hamming hanning identity tri": (3,),
    "tril_indices triu_indices fft.fftfreq fft.rfftfreq": (3,),
    "argpartition partition repeat top_k linalg.matrix_power": (M, 2),
    "argwhere flatnonzero nonzero unique unique_all unique_counts unique_inverse": (V, _SIZED),
    "unique_values": (V, _SIZED),
    "array": (V,),
    "bincount": (INTS, {"length": 4}),
    "choose": (INTS, M, {"mode": "clip"}),
    "clip where": (V, V, V),
    "compress extract intersect1d setdiff1d setxor1d union1d": (V, V, _SIZED),
    "delete pad resize rollaxis": (M, 1),
    "dsplit": (CUBE, 3),
    "einsum": ("ij,jk,k->i", M, M, V),
    "fill_diagonal": (M, X, {"inplace": False}),
    "fromfunction": (jnp.add, (2, 3)),
    "frompyfunc": lambda f, m: f(lax.add, 2, 1).accumulate(m),
    "kaiser": (3, X),
    "mask_indices": (3, jnp.triu, {"size": 6}),
    "moveaxis swapaxes": (M, 0, 1),
    "permute_dims": (M, (1, 0)),
    "place": (V, MASK, V, {"inplace": False}),
    "polyfit": (V, V, 1),
    "put": (V, INTS, V, {"inplace": False}),
    "put_along_axis": (V, INTS, V, 0, {"inplace": False}),
    "ravel_multi_index": ((INTS, INTS), (3, 3), {"mode": "clip"}),
    "unpackbits": (array(3, dtype="uint8"),),
    "vectorize": lambda f, m: f(jnp.sin)(m),
    "linalg.multi_dot": ([M, M, V],),
}

_NN = {
    "dot_product_attention": (IMAGE, IMAGE, IMAGE),
    "glu": (array(4),),
    "one_hot": (INTS, 4),
    "scaled_dot_general": (CUBE, CUBE, (((2,), (2,)), ((0,), (0,)))),
    "scaled_matmul": (*[array(1, 2, 32)] * 2, *[array(1, 2, 1)] * 2),
}


def initialized(*arguments):
    return lambda f, m: f(*arguments)(jax.random.key(m.argmax()), (1, 3, 3))


_INITIALIZERS = {
    "constant": initialized(2),
    "delta_orthogonal glorot_normal glorot_uniform he_normal he_uniform": initialized(),
    "kaiming_normal kaiming_uniform lecun_normal lecun_uniform normal orthogonal": initialized(),
    "truncated_normal uniform xavier_normal xavier_uniform": initialized(),
    "variance_scaling": initialized(1, "fan_in", "normal"),
}

_RANDOM = {
    "ball orthogonal": (KEY, 3),
    "key_data": (KEY,),
    "multinomial": (KEY, X, V),
    "wrap_key_data": (array(2, dtype="uint32"),),
}

_SCIPY = {
    "interpolate.RegularGridInterpolator": lambda f, m: f((m[0], m[1]), m)(m[:, :2]),
    "linalg.cho_solve": ((M, True), V),
    "linalg.convolution_matrix special.multigammaln": (V, 2),
    "linalg.dft linalg.hadamard linalg.helmert linalg.hilbert linalg.invhilbert": (2,),
    "linalg.invpascal linalg.pascal special.bernoulli": (4,),
    "linalg.eigh_tridiagonal": (V, array(2), {"eigvals_only": True}),
    "linalg.funm": (M, jnp.sin),
    "linalg.leslie": (V, array(2)),
    "linalg.lu_solve": ((M, INTS), V),
    "ndimage.map_coordinates": (M, [V, V], 1),
    "optimize.minimize": (lambda x: x @ x, V, {"method": "BFGS"}),
    "spatial.transform.Rotation": rotate,
    "spatial.transform.Slerp": lambda f, m: f.init(
        m[0], jax.scipy.spatial.transform.Rotation.from_rotvec(m)
    )(m[1]),
    "special.bessel_jn": (V, {"v": 2}),
    "special.iv special.jn special.kn special.yn": (2, V),
    "special.sph_harm_y": (INTS, INTS, V, V, {"n_max": 2}),
    "special.zeta": (V, V),
    "stats.gaussian_kde": lambda f, m: f(m).logpdf(m),
}

CALLS = {
    **by_name("jax.lax", _LAX),
    **COLLECTIVES,
    **by_name("jax.numpy", _NUMPY),
    **by_name("jax.nn", _NN),
    **by_name("jax.nn.initializers", _INITIALIZERS),
    **by_name("jax.random", _RANDOM),
    **by_name("jax.scipy", _SCIPY),
}

LOWERED_FOR_GPU = frozenset({"jax.lax.pbroadcast"})
"""JAX has no rule for these on a CPU."""

_ON_SHAPES = "computes with shapes, types or settings, and not with arrays"
_ON_THE_HOST = "reads or writes the host's data, so it cannot be traced"
NOT_LOWERED = {
    **by_name(
        "jax.lax",
        {
            "broadcast_shapes conv_dimension_numbers conv_general_permutations dtype": _ON_SHAPES,
            "conv_general_shape_tuple conv_shape_tuple conv_transpose_shape_tuple": _ON_SHAPES,
            "precv psend": "JAX lowers it only for GPUs, to a send or recv, which we do not run",
            "padtype_to_pads reduce_window_shape_tuple": _ON_SHAPES,
        },
    ),
    **by_name(
        "jax.numpy",
        {
            "broadcast_shapes can_cast einsum_path promote_types result_type": _ON_SHAPES,
            "get_printoptions printoptions set_printoptions": _ON_SHAPES,
            "array_repr array_str load save savez": _ON_THE_HOST,
            "from_dlpack frombuffer fromfile fromiter fromstring": _ON_THE_HOST,
            "trim_zeros": "the size of its result depends on the data",
        },
    ),
    **by_name("jax.nn", {"get_scaled_dot_general_config": _ON_SHAPES}),
    **by_name("jax.random", {"key_dtype key_impl": _ON_SHAPES}),
}
"""Each with its reason."""

if jax.__version_info__ < (0, 11):
    NOT_LOWERED["jax.nn.scaled_matmul"] = "this JAX lowers it only for GPUs, to a call of cuDNN"


def mesh():
    return jax.sharding.Mesh(jax.devices("cpu")[:1], (AXIS,))
