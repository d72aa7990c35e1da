"""Finds the public functions of a package of JAX, and lowers each to HLO text."""

import importlib
import inspect
import pkgutil
import re
import typing
from functools import partial

import jax
from surface_calls import (
    AXIS,
    BY_PARAMETER,
    CALLS,
    COLLECTIVES,
    LOWERED_FOR_GPU,
    NOT_LOWERED,
    M,
    array,
    mesh,
)

SHAPES = [(3, 3), (3,), ()]


def public_functions(package):
    """By full name. A class counts only if there is a way to call it."""
    module = importlib.import_module(package)
    public = {f"{package}.{name}": x for name, x in vars(module).items() if name[0] != "_"}
    found = {name: x for name, x in public.items() if name in CALLS or is_function(x)}
    for child in pkgutil.iter_modules(getattr(module, "__path__", [])):
        if not child.name.startswith("_"):
            found |= public_functions(f"{package}.{child.name}")
    return {name: f for name, f in sorted(found.items()) if name not in NOT_LOWERED}


def is_function(value):
    is_type = isinstance(value, type | typing.NewType) or typing.get_origin(value)
    return callable(value) and not is_type


def guessed_calls(function, dtypes):
    """Calls with arrays of one shape and type for all parameters that have no default."""
    parameters = inspect.signature(function).parameters.values()
    names = [p.name for p in parameters if p.default is p.empty and p.kind is not p.VAR_KEYWORD]
    for dtype in dtypes:
        for shape in SHAPES:
            yield tuple(BY_PARAMETER.get(name, array(*shape, dtype=dtype)) for name in names)


def lowered(name, function, call):
    if callable(call):
        function, call = partial(call, function), (M,)
    has_keywords = call and isinstance(call[-1], dict)
    leaves, tree = jax.tree.flatten((call[:-1], call[-1]) if has_keywords else (call, {}))
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, jax.ShapeDtypeStruct)]

    def program(*arrays):
        given = dict(zip(places, arrays, strict=True))
        args, kwargs = tree.unflatten(given.get(i, leaf) for i, leaf in enumerate(leaves))
        return jax.tree.leaves(function(*args, **kwargs))

    if name in COLLECTIVES:
        program = on_each_device(program)
    traced = jax.jit(program).trace(*(leaves[i] for i in places))
    platform = "cuda" if name in LOWERED_FOR_GPU else "cpu"
    return traced.lower(lowering_platforms=(platform,)).as_text("hlo")


def on_each_device(program):
    def with_device_axis(*arrays):
        return [jax.numpy.asarray(result)[None] for result in program(*arrays)]

    spec = jax.P(AXIS)
    return jax.shard_map(with_device_axis, mesh=mesh(), in_specs=spec, out_specs=spec)


def text_of(name, function, dtypes):
    """For the first call that JAX accepts. Raises what JAX said of the last, if there is none."""
    *others, last = [CALLS[name]] if name in CALLS else guessed_calls(function, dtypes)
    for call in others:
        try:
            return lowered(name, function, call)
        except Exception:  # JAX refuses arguments in many ways.
            continue
    return lowered(name, function, last)


def without_names(text):
    """The same for two modules that differ only in what they call things."""
    return re.sub(r"[\w.-]+\.(\d+)\b", r"\1", text)
