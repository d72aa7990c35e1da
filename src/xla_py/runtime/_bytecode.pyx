# cython: language_level=3, boundscheck=False, wraparound=False
"""The loops over the bytes of MLIR's bytecode, as its "Bytecode Format" page gives version 6."""

from libc.stdint cimport uint64_t

cdef enum:
    HAS_ATTRIBUTES = 1
    HAS_RESULTS = 2
    HAS_OPERANDS = 4
    HAS_SUCCESSORS = 8
    HAS_REGIONS = 16
    HAS_USE_ORDERS = 32
    HAS_PROPERTIES = 64
    IS_ALIGNED = 128
    MAX_DEPTH = 200


class Unfamiliar(Exception):
    """The program holds something that this reader does not know."""


cdef class Cursor:
    cdef bytes whole
    cdef const unsigned char* data
    cdef readonly Py_ssize_t position, end

    def __cinit__(self, bytes whole not None, Py_ssize_t position, Py_ssize_t end):
        if not 0 <= position <= end <= len(whole):
            raise Unfamiliar("a part that lies outside the file")
        self.whole, self.data, self.position, self.end = whole, whole, position, end

    cpdef int byte(self) except -1:
        if self.position == self.end:
            raise Unfamiliar("an early end")
        self.position += 1
        return self.data[self.position - 1]

    cpdef uint64_t number(self) except? 0xFFFFFFFFFFFFFFFF:
        """The trailing zeros of its first byte count the bytes that follow."""
        cdef uint64_t first = self.byte(), rest = 0
        cdef int more = 0
        while more < 8 and not first >> more & 1:
            rest |= <uint64_t>self.byte() << 8 * more
            more += 1
        return rest if more == 8 else rest << 7 - more | first >> more + 1

    def signed(self):
        cdef uint64_t zigzag = self.number()
        return <long long>(zigzag >> 1 ^ -(zigzag & 1))

    cpdef tuple numbers(self, uint64_t count):
        return tuple([self.number() for _ in range(count)])

    def rest_as_numbers(self):
        cdef list found = []
        while self.position < self.end:
            found.append(self.number())
        return found

    cpdef Cursor take(self, uint64_t size):
        if size > <uint64_t>(self.end - self.position):
            raise Unfamiliar("an early end")
        self.position += size
        return Cursor(self.whole, self.position - size, self.position)

    def rest(self):
        return memoryview(self.whole)[self.position : self.end]

    def section(self):
        """Its kind and its contents."""
        cdef int kind = self.byte()
        cdef uint64_t size = self.number()
        cdef object alignment
        if kind & IS_ALIGNED:
            alignment = self.number() or 1
            self.take(-<object>self.position % alignment)
        return kind & ~IS_ALIGNED, self.take(size)

    def entries(self, Py_ssize_t start):
        """Of the table of attributes and types: the dialect of each, or -1 for one that is stored
        as text; and where each starts, given where the first does."""
        cdef list dialects = [], starts = [start]
        cdef uint64_t entry
        while self.position < self.end:
            dialect = self.number()
            for _ in range(self.number()):
                entry = self.number()
                start += entry >> 1
                dialects.append(dialect if entry & 1 else -1)
                starts.append(start)
        return dialects, starts

    def top_block(self):
        return self.block(0, 0, 0)

    cdef tuple block(self, uint64_t first, uint64_t after, int depth):
        """It numbers its values from `first`, and its ops' regions theirs from `after`."""
        cdef uint64_t header = self.number(), argument
        cdef list arguments = [], operations = []
        cdef set outer = set()
        if header & 1:
            for _ in range(self.number()):
                argument = self.number()
                arguments.append(argument >> 1)
                if argument & 1:
                    self.number()  # Its location.
            if self.byte():
                self.skip_use_orders(len(arguments))
        for _ in range(header >> 1):
            operations.append(self.operation(first, after, outer, depth))
        return first, tuple(arguments), tuple(sorted(outer)), tuple(operations)

    cdef tuple operation(self, uint64_t first, uint64_t after, set outer, int depth):
        cdef uint64_t name = self.number(), header
        cdef int has = self.byte()
        cdef tuple types = (), operands = (), regions = ()
        self.number()  # Its location.
        attributes = self.number() if has & HAS_ATTRIBUTES else None
        properties = self.number() if has & HAS_PROPERTIES else None
        if has & HAS_RESULTS:
            types = self.numbers(self.number())
        if has & HAS_OPERANDS:
            operands = self.numbers(self.number())
            outer.update([operand for operand in operands if <uint64_t>operand < first])
        if has & HAS_SUCCESSORS or depth > MAX_DEPTH:
            raise Unfamiliar("a branch between blocks, or deep nesting")
        if has & HAS_USE_ORDERS:
            self.skip_use_orders(len(types))
        if has & HAS_REGIONS:
            header = self.number()
            if header & 1:  # They use no outer value, and number their own from zero.
                regions = (<Cursor>self.section()[1]).regions(header >> 1, 0, depth + 1)
            else:
                regions = self.regions(header >> 1, after, depth + 1)
                for region in regions:
                    outer.update([value for value in region[2] if <uint64_t>value < first])
        return (name, attributes, properties, types), operands, regions

    cdef tuple regions(self, uint64_t count, uint64_t first, int depth):
        cdef list found = []
        for _ in range(count):
            if self.number() != 1:
                raise Unfamiliar("a region that is not one block")
            found.append(self.block(first, first + self.number(), depth))
        return tuple(found)

    cdef skip_use_orders(self, Py_ssize_t values):
        for _ in range(self.number() if values > 1 else 1):
            if values > 1:
                self.number()
            self.numbers(self.number() >> 1)
