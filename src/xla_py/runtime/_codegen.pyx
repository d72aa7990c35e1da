"""A queue of LLVM text to turn into object code; see `csrc/codegen_queue.h`."""

from libc.stdint cimport uintptr_t
from libc.string cimport memcpy
from libcpp.string cimport string

from xla_py.errors import InternalError

cdef extern from "codegen_queue.h" namespace "xla_py" nogil:
    cdef struct Llvm:
        const char* (*buffer_start)(void*) noexcept
        size_t (*buffer_size)(void*) noexcept

    cdef struct Generators:
        void* thorough
        void* quick

    cdef cppclass CodegenJob:
        void* object
        char* error

    cdef cppclass CodegenQueue:
        CodegenQueue(const Llvm&) except +
        bint Add(string, bint) except +
        void StartWorker(Generators) except +
        bint RunOne(Generators)
        void Close()
        size_t size()
        const CodegenJob& job(size_t)


cdef class Queue:
    """`functions` holds the addresses in an `Llvm`. Generators are given by address too."""

    cdef Llvm llvm
    cdef CodegenQueue* queue

    def __cinit__(self, bytes functions not None):
        if len(functions) != sizeof(Llvm):
            raise InternalError("llvmlite's functions are not those that the queue calls")
        memcpy(&self.llvm, <const char*>functions, sizeof(Llvm))
        self.queue = new CodegenQueue(self.llvm)

    def __dealloc__(self):
        del self.queue

    def add(self, bytes text not None, bint is_quick):
        return self.queue.Add(text, is_quick)

    def start_worker(self, uintptr_t thorough, uintptr_t quick):
        self.queue.StartWorker(Generators(<void*>thorough, <void*>quick))

    def run_one(self, uintptr_t thorough, uintptr_t quick):
        cdef bint ran
        cdef Generators generators = Generators(<void*>thorough, <void*>quick)
        with nogil:
            ran = self.queue.RunOne(generators)
        return ran

    def close(self):
        with nogil:
            self.queue.Close()

    def objects(self):
        """In the order of `add`, once it is closed."""
        cdef void* buffer
        cdef const char* error
        found = []
        for number in range(self.queue.size()):
            buffer, error = self.queue.job(number).object, self.queue.job(number).error
            if not buffer:
                reason = error.decode(errors="replace") if error else "it was not asked to"
                raise InternalError(f"LLVM could not generate code: {reason}")
            found.append(self.llvm.buffer_start(buffer)[: self.llvm.buffer_size(buffer)])
        return found
