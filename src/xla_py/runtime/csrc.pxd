# The parts of csrc/ that Cython calls.

from libc.stdint cimport int32_t, int64_t
from libcpp cimport bool as cbool
from libcpp.string cimport string


cdef extern from "xla_py/context.h":
    enum:
        XLA_PY_OK
        XLA_PY_CANCELLED
    ctypedef struct XlaPyCallSite
    ctypedef struct XlaPyRun:
        const void* options
    ctypedef int32_t (*XlaPyEntry)(void*, void**, void**, void*)


cdef extern from "allocator.h" namespace "xla_py" nogil:
    ctypedef struct MemoryStats:
        size_t live_bytes
        size_t cached_bytes
        size_t cache_limit
    void* Allocate(size_t size)
    void Release(void* memory)
    bint MakeRoom(size_t size)
    void ReleaseCachedMemory()
    MemoryStats GetMemoryStats()


cdef extern from "machine.h" namespace "xla_py" nogil:
    string DescribeCpu()
    size_t AvailableMemory()


cdef extern from "thread_pool.h" namespace "xla_py" nogil:
    const int kMaxThreads
    int NumThreads()
    void SetNumThreads(int threads)


cdef extern from "transpose.h" namespace "xla_py" nogil:
    enum:
        kMaxRank
    void CopyToDense(void* target, const void* source, int64_t element_bytes, int rank,
                     const int64_t* sizes, const int64_t* strides)


cdef extern from "run.h" namespace "xla_py" nogil:
    cppclass Teamwork:
        pass
    ctypedef struct Code:
        XlaPyEntry entry
        const void** constants
        const XlaPyCallSite** call_sites
        Teamwork* teamwork
    ctypedef struct XlaPyCommunicator "::XlaPyCommunicator":
        pass
    cppclass Invocation:
        void** args
        void** results
        void* scratch
        int32_t workers
        int32_t device_ordinal
        XlaPyRun run
        const volatile int32_t* cancel
        XlaPyCommunicator* communicator
        void* owner
        const XlaPyCallSite* failed_site
        string failure
        int32_t failure_code
    int64_t NewRunId()
    XlaPyRun RunOn(int64_t id, int device, int replicas, int partitions)
    int32_t Run(const Code& code, Invocation& invocation)
    int32_t CallOnlySite(void*, void**, void**, void*)


cdef extern from "interrupts.h" namespace "xla_py::interrupts" nogil:
    ctypedef struct Embedder:
        unsigned long main_thread
        void (*rewrap)() noexcept nogil
        void (*raise_next)() noexcept nogil
        cbool (*owns_this_thread)() noexcept nogil
    void Configure(const Embedder& embedder)
    void WrapHandler(bint raises)
    const volatile int32_t* Watch()
    void Unwatch()
    const volatile int32_t* WatchFromAfar()
