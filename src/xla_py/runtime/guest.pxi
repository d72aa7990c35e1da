# Lets another runtime, such as JAX's, call a Program with no Python on the way.

cdef extern from "guest.h" namespace "xla_py":
    cppclass NativeGuest "xla_py::Guest":
        csrc.Code code
        size_t arena_bytes, worker_bytes
        bint loops
        vector[void*] bound_args
    void AdmitGuest(uint64_t number, const NativeGuest& guest) except +
    void DismissGuest(uint64_t number) nogil
    void* RunGuest(void*)

GUEST_HANDLER = PyCapsule_New(<void*>&RunGuest, NULL, NULL)


@cython.final
@cython.no_gc_clear
cdef class Guest:
    """What `GUEST_HANDLER` runs when it is given `number`, for as long as this lives.

    `bound` has the arrays for the program's last parameters. `donations` maps result leaves to
    the parameter leaves that the caller must alias them with.
    """

    cdef Program program
    cdef list held
    cdef readonly uint64_t number
    cdef readonly dict donations

    def __init__(self, Program program not None, bound, uint64_t number):
        if program.lends_buffers:
            raise UnsupportedError("a program that calls Python must be called from Python")
        self.program, self.held = program, list(bound)
        cdef NativeGuest native
        cdef vector[void*] pointers
        pointers.resize(program.parameter_leaves)
        cdef _Node node
        for node, array in zip(program.parameters[len(program.parameters) - len(bound):], bound):
            node.take(array, pointers.data(), None, self.held)
            native.bound_args.push_back(pointers[node.slot])
        native.code = program.code
        native.arena_bytes = program.arena_bytes
        native.worker_bytes = program.worker_bytes
        native.loops = program.loops
        self.number = number
        AdmitGuest(self.number, native)
        self.donations = {
            node.slot - program.parameter_leaves: node.donor.slot
            for node in program.result.elements or (program.result,)
            if node.donor is not None
        }

    def __dealloc__(self):
        with nogil:
            DismissGuest(self.number)

    @staticmethod
    def accepts(Program program not None):
        return not program.lends_buffers
