"""The ways to run what is not code for this CPU. `runtime/_pjrt.cc` reads these."""

from __future__ import annotations

import numpy as np

from xla_py.backends.binding import spec_of
from xla_py.backends.executable import Executable
from xla_py.hlo.device_groups import Grid
from xla_py.hlo.types import Array
from xla_py.jax.plugin.reading import results_of
from xla_py.jax.plugin.runners import Code, Needs, Runner
from xla_py.runtime import _native
from xla_py.runtime.loading.program import LoadedProgram
from xla_py.runtime.specs import ArraySpec


class Enqueued:
    """Put on an accelerator's queue, without the GIL."""

    def __init__(self, executable: Executable, needs: Needs) -> None:
        self._executable, self.needs = executable, needs

    def load(self, ordinal: int) -> object:
        loaded = self._executable.on_accelerator(ordinal)
        return loaded and loaded.capsule


class Called:
    """Any other executable: it is given NumPy arrays, and its results are copied."""

    def __init__(self, executable: Executable, grid: Grid) -> None:
        self._executable, self._grid = executable, grid
        parameters, result = executable.signature
        self._specs = [spec_of(shape) for shape in (*parameters, *results_of(result))]
        self.needs = Needs(executable.memory.temp_bytes, 0, False, [-1] * len(results_of(result)))

    def run(self, addresses: list[list[int]], owner: object, ordinal: int) -> None:
        """`addresses` has each device's arguments and then its results, which `owner` keeps."""
        executable = self._executable
        count = len(executable.signature.parameters)
        arrays = [self._views(each, owner) for each in addresses]
        arguments = [each[:count] for each in arrays]
        for array in (array for each in arguments for array in each if array is not None):
            array.flags.writeable = False
        if self._grid.size == 1:
            results = [executable.run(arguments[0], ordinal)]
        else:
            results = executable.run_together(self._grid, arguments)
        for each, result in zip(arrays, results, strict=True):
            values = result if executable.signature.result.is_tuple else (result,)
            for place, value in zip(each[count:], values, strict=True):
                if place is not None:
                    np.copyto(place, np.asarray(value), casting="no")

    def _views(self, addresses: list[int], owner: object) -> list[Array | None]:
        return [
            _native.view(address, spec, owner) if isinstance(spec, ArraySpec) else None
            for address, spec in zip(addresses, self._specs, strict=True)
        ]


def runner_for(executable: Executable, grid: Grid, ordinal: int) -> Runner:
    """`ordinal` is the device on which it is likeliest to run."""
    if isinstance(executable, LoadedProgram):
        return Code(executable)
    if loaded := executable.on_accelerator(ordinal):
        results = range(len(results_of(executable.signature.result)))
        donors = [loaded.donations.get(result, -1) for result in results]
        return Enqueued(executable, Needs(executable.memory.temp_bytes, 0, loaded.loops, donors))
    return Called(executable, grid)
