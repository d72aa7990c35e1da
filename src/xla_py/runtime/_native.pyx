"""The path from `exe(*args)` to native code. Arguments that are dense and of the right type
reach it without running any Python."""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject, PyTypeObject
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_New
from cpython.pyport cimport PY_SSIZE_T_MAX
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport int32_t, int64_t, uint64_t, uintptr_t
from libc.string cimport strcpy
from libcpp.algorithm cimport sort
from libcpp.pair cimport pair
from libcpp.vector cimport vector
from numpy cimport npy_intp

from xla_py.runtime cimport csrc

import numpy as np

from xla_py.errors import ArgumentError, ExecutionError, UnsupportedError
from xla_py.runtime.specs import ArraySpec, TupleSpec, check_count

cnp.import_array()

include "arrays.pxi"

cdef enum:
    STACK_POINTERS = 128
    STACK_SCRATCH_BYTES = 4096

MAX_THREADS = csrc.kMaxThreads
CALL_ONLY_SITE = <uintptr_t>&csrc.CallOnlySite


def get_num_threads():
    """How many threads a call may use, the caller's included."""
    return csrc.NumThreads()


def set_num_threads(int threads):
    csrc.SetNumThreads(threads)


def describe_cpu():
    return csrc.DescribeCpu().decode()


def new_run_id():
    return csrc.NewRunId()


include "raising.pxi"
include "interrupts.pxi"


@cython.final
cdef class _Node:
    """A parameter or a result, or a part of one: an array, a tuple, or else a token."""

    cdef object spec
    cdef _Form form
    cdef tuple elements
    cdef Py_ssize_t slot  # A leaf's place among the call's pointers.
    cdef bint is_donated
    cdef _Node donor  # The parameter leaf whose buffer this result leaf takes over.

    def __init__(self, spec, list leaves):
        self.spec = spec
        if isinstance(spec, TupleSpec):
            self.elements = tuple([_Node(element, leaves) for element in spec.elements])
            return
        if isinstance(spec, ArraySpec):
            self.form = _Form(spec.dtype, spec.dims, spec.minor_to_major)
        self.slot = len(leaves)
        leaves.append(self)

    cdef int take(self, object value, void** pointers, list given, list held) except -1:
        """Points at the leaves of an argument. `held` keeps alive what this has to make; `given`,
        unless it is None, gets each leaf as the caller passed it."""
        cdef Py_ssize_t i
        if self.form is not None:
            if not (cnp.PyArray_Check(value) and self.form.has_type(<cnp.ndarray>value)):
                if cnp.PyArray_CheckScalar(value) and not cnp.PyArray_Check(value):
                    value = PyArray_FromScalar(value, NULL)
                if not (cnp.PyArray_Check(value) and self.form.has_type(<cnp.ndarray>value)):
                    value = self.spec.accept(value)
                held.append(value)
            if given is not None:
                given[self.slot] = value
            if not (self.is_donated or self.form.has_layout(<cnp.ndarray>value)):
                value = self.form.copy(<cnp.ndarray>value)
                held.append(value)
            pointers[self.slot] = cnp.PyArray_DATA(<cnp.ndarray>value)
        elif self.elements is not None:
            if type(value) is not tuple or len(<tuple>value) != len(self.elements):
                value = self.spec.unpack(value)
                held.append(value)
            for i in range(len(self.elements)):
                (<_Node>self.elements[i]).take((<tuple>value)[i], pointers, given, held)
        else:
            self.spec.accept(value)
            pointers[self.slot] = NULL
        return 0

    cdef object make(self, void** pointers, list given):
        """Allocates a result, and points at its leaves."""
        cdef Py_ssize_t i
        cdef cnp.ndarray array
        if self.form is not None:
            if self.donor is None:
                array = self.form.empty()
            else:
                array = self.form.over(pointers[self.donor.slot], given[self.donor.slot])
            pointers[self.slot] = cnp.PyArray_DATA(array)
            return array
        if self.elements is None:
            pointers[self.slot] = NULL
            return None
        result = PyTuple_New(len(self.elements))
        for i in range(len(self.elements)):
            element = (<_Node>self.elements[i]).make(pointers, given)
            Py_INCREF(element)
            PyTuple_SET_ITEM(result, i, element)
        return result


cdef vector[char] _overlapping(list arrays) except *:
    """For each array, whether the bytes that it spans meet another's."""
    cdef vector[pair[uintptr_t, Py_ssize_t]] starts
    cdef vector[uintptr_t] ends = vector[uintptr_t](len(arrays))
    cdef vector[char] overlaps = vector[char](len(arrays))
    cdef Py_ssize_t i, furthest = -1
    cdef uintptr_t start
    cdef npy_intp reach
    cdef cnp.ndarray array
    cdef int d
    for i in range(len(arrays)):
        array = <cnp.ndarray>arrays[i]
        if array is None or cnp.PyArray_SIZE(array) == 0:
            continue
        start = <uintptr_t>cnp.PyArray_DATA(array)
        ends[i] = start + cnp.PyArray_ITEMSIZE(array)
        for d in range(cnp.PyArray_NDIM(array)):
            reach = (cnp.PyArray_DIM(array, d) - 1) * cnp.PyArray_STRIDE(array, d)
            start += min(reach, 0)
            ends[i] += max(reach, 0)
        starts.push_back(pair[uintptr_t, Py_ssize_t](start, i))
    sort(starts.begin(), starts.end())
    for entry in starts:
        if furthest >= 0 and entry.first < ends[furthest]:
            overlaps[entry.second] = overlaps[furthest] = True
        if furthest < 0 or ends[entry.second] > ends[furthest]:
            furthest = entry.second
    return overlaps


cdef class Program:
    """Native code with the entry of `xla_py/context.h`, callable on NumPy arrays.

    `donations` maps result leaves to the parameter leaves that they overwrite. `loops` says that
    the code may run without end, and `brief` that it takes less time than handing over the GIL.
    """

    cdef csrc.Code code
    cdef csrc.Teamwork teamwork
    cdef vector[const void*] constant_pointers
    cdef vector[const csrc.XlaPyCallSite*] site_pointers
    cdef tuple parameters, donated, constants, call_sites
    cdef _Node result
    cdef Py_ssize_t parameter_leaves, leaves
    cdef size_t arena_bytes, worker_bytes
    cdef bint loops, brief, lends_buffers

    def __init__(self, uintptr_t entry, parameters, result, *, constants=(), call_sites=(),
                 arena_bytes=0, worker_bytes=0, donations=None, loops=True, brief=False):
        if self.result is not None:
            raise TypeError("a Program is initialised once")
        if arena_bytes + worker_bytes * csrc.kMaxThreads > PY_SSIZE_T_MAX:
            raise out_of_memory(arena_bytes + worker_bytes * csrc.NumThreads())
        leaves = []
        self.parameters = tuple([_Node(spec, leaves) for spec in parameters])
        self.parameter_leaves = len(leaves)
        cdef _Node taker, root = _Node(result, leaves)
        self.leaves = len(leaves)
        donated = []
        for result_leaf, parameter_leaf in (donations or {}).items():
            taker = leaves[self.parameter_leaves + result_leaf]
            if taker.form is not None and taker.form.nbytes:
                taker.donor = leaves[parameter_leaf]
                taker.donor.is_donated = True
                donated.append(taker.donor)
        self.donated = tuple(donated)

        self.constants, self.call_sites = tuple(constants), tuple(call_sites)
        for constant in self.constants:
            self.constant_pointers.push_back(cnp.PyArray_DATA(<cnp.ndarray?>constant))
        for site in self.call_sites:
            self.site_pointers.push_back(<csrc.XlaPyCallSite*><uintptr_t>site.address)
            self.lends_buffers |= site.is_python
        self.code.entry = <csrc.XlaPyEntry>entry
        if not brief:
            self.code.teamwork = &self.teamwork
        self.code.constants = self.constant_pointers.data()
        self.code.call_sites = self.site_pointers.data()
        self.arena_bytes, self.worker_bytes = arena_bytes, worker_bytes
        self.loops, self.brief = loops, brief
        self.result = root

    def __call__(self, *args):
        return self.call(args, 0, None, 0, None)

    def run(self, args, int device_ordinal=0, Cancellation cancellation=None):
        return self.call(tuple(args), device_ordinal, cancellation, 0, None)

    def run_at(self, seat, args, int device_ordinal=0, Cancellation cancellation=None,
               uintptr_t communicator=0):
        """Runs as a part of a larger run; `communicator` points to an `XlaPyCommunicator`."""
        return self.call(tuple(args), device_ordinal, cancellation, communicator, seat)

    @cython.final
    cdef object call(self, tuple args, int device_ordinal, Cancellation cancellation,
                     uintptr_t communicator, seat):
        if self.result is None:
            raise TypeError("this Program is not initialised")
        if len(args) != len(self.parameters):
            check_count([(<_Node>node).spec for node in self.parameters], args)

        cdef void* stack_pointers[STACK_POINTERS]
        cdef vector[void*] heap_pointers
        cdef void** pointers = stack_pointers
        if self.leaves > STACK_POINTERS:
            heap_pointers.resize(self.leaves)
            pointers = heap_pointers.data()
        cdef list held = []
        cdef list given = [None] * self.parameter_leaves if self.donated else None
        cdef Py_ssize_t i
        for i in range(len(args)):
            (<_Node>self.parameters[i]).take(args[i], pointers, given, held)
        if self.donated:
            self.claim_donated(pointers, given)
        result = self.result.make(pointers, given)

        cdef csrc.Invocation invocation
        invocation.args = pointers
        invocation.results = pointers + self.parameter_leaves
        invocation.workers = csrc.NumThreads()
        invocation.device_ordinal = device_ordinal
        invocation.communicator = <csrc.XlaPyCommunicator*>communicator
        if seat is not None:
            invocation.run = csrc.RunOn(seat.run_id, seat.device, seat.replicas, seat.partitions)
            if seat.options is not None:
                invocation.run.options = <void*><uintptr_t>seat.options.address
        cdef size_t scratch_bytes = self.arena_bytes + invocation.workers * self.worker_bytes
        cdef char[STACK_SCRATCH_BYTES + 63] stack_scratch
        cdef _Memory scratch = None
        if scratch_bytes > STACK_SCRATCH_BYTES or self.lends_buffers:
            scratch = _new_memory(scratch_bytes)
            invocation.scratch = scratch.data
        else:
            invocation.scratch = <void*>((<uintptr_t>stack_scratch + 63) & ~<uintptr_t>63)
        if self.lends_buffers:
            # Views that a Python target keeps, if only in a traceback, must not dangle.
            owner = (self.constants, args, held, result, scratch)
            invocation.owner = <void*>owner
        self.execute(invocation, cancellation)
        return result

    @cython.final
    cdef int claim_donated(self, void** pointers, list given) except -1:
        """Leaves in `given`, for each donated leaf, an array that the call may overwrite."""
        cdef vector[char] overlaps = _overlapping(given)
        cdef _Node leaf
        cdef cnp.ndarray array
        for leaf in self.donated:
            array = given[leaf.slot]
            usable = cnp.PyArray_ISWRITEABLE(array) and leaf.form.has_layout(array)
            if overlaps[leaf.slot] or not usable:
                given[leaf.slot] = array = leaf.form.copy(array)
                pointers[leaf.slot] = cnp.PyArray_DATA(array)
        return 0

    @cython.final
    cdef int execute(self, csrc.Invocation& invocation, Cancellation cancellation) except -1:
        cdef int32_t status
        if cancellation is not None:
            invocation.cancel = cancellation.flag
        elif self.loops:
            invocation.cancel = csrc.Watch()
        cdef bint watching = cancellation is None and invocation.cancel != NULL
        try:
            if watching:
                PyErr_CheckSignals()  # One may have come before the watch began.
            if self.brief:
                status = csrc.Run(self.code, invocation)
            else:
                with nogil:
                    status = csrc.Run(self.code, invocation)
        finally:
            if watching:
                csrc.Unwatch()
        if status == csrc.XLA_PY_OK:
            return 0
        if status == csrc.XLA_PY_CANCELLED:
            PyErr_CheckSignals()
            raise KeyboardInterrupt if watching else ExecutionError(_CANCELLED)
        message = invocation.failure.decode("utf-8", "replace")
        for site in self.call_sites:
            if site.address == <uintptr_t>invocation.failed_site:
                site.raise_failure(message, invocation.failure_code)
        raise ExecutionError(message or f"the program failed with status {status}")


include "guest.pxi"
include "hosting.pxi"
include "environment.pxi"
