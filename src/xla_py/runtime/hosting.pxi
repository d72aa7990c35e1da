# Lets another extension, such as the PJRT plugin, run a Program on buffers of its own.

from collections import namedtuple

cdef extern from "services.h" namespace "xla_py":
    const void* OwnServices()

SERVICES = <uintptr_t>OwnServices()

Parts = namedtuple("Parts", "code arena_bytes worker_bytes loops donors lends_buffers call_sites")


def parts_of(Program program not None):
    """`code` is the address of a `Code`, which `program` keeps alive. `donors` has, for each leaf
    of a flat result, the parameter leaf that must be the same buffer, or -1."""
    cdef _Node node
    results = program.result.elements
    donors = []
    for node in (program.result,) if results is None else results:
        donors.append(-1 if node.donor is None else node.donor.slot)
    return Parts(<uintptr_t>&program.code, program.arena_bytes, program.worker_bytes, program.loops,
                 donors, program.lends_buffers, program.call_sites)
