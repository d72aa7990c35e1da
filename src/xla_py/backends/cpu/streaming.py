"""Which results to write straight to memory, past the caches.

Such stores need a fence before another thread reads them; the pool's atomic exchanges are one.
"""

from __future__ import annotations

from xla_py.backends.cpu.machine import Cpu
from xla_py.hlo.iteration import HEROES, loops_of, outputs_of
from xla_py.passes.fusion.wrapping import Result, result_of
from xla_py.passes.planning.plan import Launch


def streamed_results(launch: Launch, machine: Cpu) -> set[Result]:
    kernel, values = launch.kernel, (*launch.operands, *launch.results)
    if kernel.blocks == 1 or sum(value.nbytes for value in values) < machine.evicting_bytes:
        return set()
    fusions = kernel.fusions
    read_again = {result_of(operand) for fusion in fusions for operand in fusion.operands}
    maps = [fusion for fusion in fusions if not isinstance(loops_of(fusion.calls).leader, HEROES)]
    # What overwrites an operand has its lines in the cache already.
    overwritten = {value.place for value in launch.operands}
    return {
        result
        for result, value in zip(
            map(result_of, outputs_of(kernel.calls)), launch.results, strict=True
        )
        if result[0] in maps
        and result not in read_again
        and value.nbytes >= machine.streamed_result_bytes
        and value.place not in overwritten
    }
