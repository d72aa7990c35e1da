"""Tells whether dictionaries still hold the same objects, without touching those."""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.dict cimport PyDict_Next
from cpython.object cimport PyObject


def addresses_of_values(list tables not None):
    cdef dict table
    cdef Py_ssize_t count = 0, position
    for table in tables:
        count += len(table)
    cdef bytes found = PyBytes_FromStringAndSize(NULL, count * sizeof(PyObject*))
    cdef PyObject** place = <PyObject**>PyBytes_AS_STRING(found)
    for table in tables:
        position = 0
        while PyDict_Next(table, &position, NULL, place):
            place += 1
    return found
