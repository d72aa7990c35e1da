# Gets an exception past another runtime. jaxlib makes an error of its own from any failure, and a
# Ctrl-C that is due would be raised only later, beyond the `except` that is meant for it. A trace
# function is the one thing that runs before a frame handles an exception, and may replace it.

cdef extern from "Python.h":
    ctypedef int (*Py_tracefunc)(PyObject*, PyFrameObject*, int, PyObject*) except -1
    ctypedef struct PyFrameObject
    ctypedef struct PyThreadState:
        int tracing
        Py_tracefunc c_tracefunc
        PyObject* c_traceobj
    PyThreadState* PyThreadState_Get()
    PyFrameObject* PyEval_GetFrame()
    void PyEval_SetTrace(Py_tracefunc function, PyObject* argument)


@cython.final
cdef class _Ambush:
    cdef object frame, exception
    # A debugger's, or a coverage tool's.
    cdef Py_tracefunc outer_function
    cdef object outer_argument


cdef int _spring(PyObject* argument, PyFrameObject* frame, int event, PyObject* detail) except -1:
    cdef _Ambush ambush = <_Ambush>argument
    if <PyObject*>frame != <PyObject*>ambush.frame:
        return 0
    outer = ambush.outer_argument
    PyEval_SetTrace(ambush.outer_function, <PyObject*>NULL if outer is None else <PyObject*>outer)
    if ambush.exception is not None:
        raise ambush.exception
    return PyErr_CheckSignals()


def raise_on_return(exception, frame=None):
    """Raises `exception` when the native call that `frame` is in ends, in place of that call's own.

    With None it runs the signal handlers that are due. By default the frame is the innermost.
    False if it cannot, as on a thread that Python did not start.
    """
    cdef PyThreadState* thread = PyThreadState_Get()
    cdef PyFrameObject* innermost = PyEval_GetFrame()
    if innermost == NULL or thread.tracing:
        return False
    cdef _Ambush ambush = _Ambush()
    ambush.exception, ambush.frame = exception, <object>innermost if frame is None else frame
    ambush.outer_function = thread.c_tracefunc
    if thread.c_traceobj != NULL:
        ambush.outer_argument = <object>thread.c_traceobj
    PyEval_SetTrace(_spring, <PyObject*>ambush)
    return True
