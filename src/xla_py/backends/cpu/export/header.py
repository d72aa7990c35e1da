"""The C header of an exported model."""

from __future__ import annotations

from collections.abc import Sequence

from xla_py.backends.cpu.export.interface import Interface, Leaf
from xla_py.hlo.types import ElementType, Kind

_HEADER = """\
/* The module {module}, compiled by xla_py for {cpu}.
 *
{linking}
 */
#ifndef XLA_PY_MODEL_{name}_H_
#define XLA_PY_MODEL_{name}_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

/* What a call returns. After any but OK, the results are undefined and {name}_error() says why. */
enum {{
  {NAME}_OK = 0,
  {NAME}_FAILED = 1, /* A custom call or a run-time check failed. */
  {NAME}_INVALID_ARGUMENT = 2,
  {NAME}_OUT_OF_MEMORY = 3,
  {NAME}_UNSUPPORTED_CPU = 4
}};

/* All zeros, or a null pointer in its place, asks for the defaults. */
typedef struct {name}_options {{
  int threads;   /* The caller's included, so 1 starts none. 0 is one for each usable CPU. */
  void* scratch; /* Aligned to 64 bytes, and used by one call at a time. Null allocates it. */
  size_t scratch_bytes;
}} {name}_options;

/* How much scratch a call with this many threads needs. It is a multiple of 64. */
size_t {name}_scratch_bytes(int threads);

/* The message of the calling thread's last failure. */
const char* {name}_error(void);

/* Arrays are dense, and strides count elements. */
#define {NAME}_ARG_COUNT {argument_count}
#define {NAME}_RESULT_COUNT {result_count}
{leaves}
/* Runs the model on the arrays above, in their order. Any number of threads may call at once.
   Arguments are only read. A result must not overlap an argument or another result. */
int {name}_call(const void* const* args, void* const* results, const {name}_options* options);

/* The same, with a typed parameter for each array. */
static inline int {name}_run(
{parameters}    const {name}_options* options) {{
  const void* const args[] = {{{arguments}}};
  void* const results[] = {{{results}}};
  return {name}_call(args, results, options);
}}

#ifdef __cplusplus
}}
#endif

#endif
"""

_FLOATS = {ElementType.F32: "float", ElementType.F64: "double"}


def header(name: str, interface: Interface, cpu: str, linking: Sequence[str]) -> str:
    """`linking` has the lines that say what to link."""
    arguments, results = interface.arguments, interface.results
    parameters = [
        f"    {qualifier}{_c_type(leaf)}* {leaf.identifier},\n"
        for qualifier, leaves in (("const ", arguments), ("", results))
        for leaf in leaves
        if leaf.shape.is_array
    ]
    return _HEADER.format(
        name=name,
        NAME=name.upper(),
        module=interface.module_name,
        cpu=cpu,
        linking="\n".join(f" * {line}" for line in linking),
        argument_count=len(arguments),
        result_count=len(results),
        leaves="".join(_documentation(name, leaf) for leaf in (*arguments, *results)),
        parameters="".join(parameters),
        arguments=_pointers(arguments),
        results=_pointers(results),
    )


def _c_type(leaf: Leaf) -> str:
    kind = leaf.shape.element_type.component
    if kind in _FLOATS:
        return _FLOATS[kind]
    is_signed = kind.kind is Kind.SIGNED and kind.bits >= 8
    return f"{'' if is_signed else 'u'}int{8 * kind.itemsize}_t"


def _encoding(kind: ElementType) -> str:
    if kind is ElementType.PRED:
        return "0 or 1"
    if kind.kind is Kind.COMPLEX:
        return "a real and then an imaginary part"
    if kind.bits < 8:
        return f"the low {kind.bits} bits of a byte"
    return f"the bits of one {kind}" if kind.kind is Kind.FLOAT and kind not in _FLOATS else ""


def _documentation(name: str, leaf: Leaf) -> str:
    shape, position = leaf.shape, leaf.identifier.partition("_")[0]
    if not shape.is_array:
        facts, nbytes = ["a token, whose pointer is not read"], 0
    else:
        facts, nbytes = [str(shape.without_layouts())], shape.nbytes
        if shape.rank:
            order = "row-major" if shape.is_row_major else f"minor to major {shape.minor_to_major}"
            facts.append(f"{order}, strides {list(shape.strides)}")
        if encoding := _encoding(shape.element_type):
            facts.append(f"each element is {encoding}")
    prefix = f"#define {name.upper()}_{position.upper()}"
    lines = [
        f"/* {leaf.identifier} is {leaf.origin}: {'; '.join(facts)}. */",
        f"{prefix}_BYTES {nbytes}",
        *(f"{prefix}_DIM{d} {size}" for d, size in enumerate(shape.dims)),
    ]
    return "".join(f"\n{line}" for line in lines) + "\n"


def _pointers(leaves: Sequence[Leaf]) -> str:
    """C has no empty arrays."""
    return (
        ", ".join(leaf.identifier if leaf.shape.is_array else "NULL" for leaf in leaves) or "NULL"
    )
