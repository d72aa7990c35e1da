"""The instruction-set extensions that generated code may use, and which of them a CPU name has."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

import llvmlite.binding as llvm


class Feature(NamedTuple):
    """Where a running CPU reports an extension; `csrc/export/model.h` explains the fields."""

    leaf: int
    subleaf: int
    word: int
    bit: int
    saved_state: int


def _word(leaf: int, subleaf: int, word: int, bits: str) -> dict[str, Feature]:
    pairs = (entry.split(":") for entry in bits.split())
    return {
        name: Feature(leaf, subleaf, word, int(bit), _SAVED_STATE.get(name, 0))
        for name, bit in pairs
    }


_EAX, _EBX, _ECX, _EDX = range(4)
_AT_HWCAP, _AT_HWCAP2 = 16, 26
_SAVED_STATE = {"avx": 0x6, "avx512f": 0xE6, "egpr": 1 << 19}

FEATURES = {
    "x86_64": {
        **_word(1, 0, _ECX, "sse3:0 pclmul:1 ssse3:9 fma:12 sse4.1:19 sse4.2:20 movbe:22"),
        **_word(1, 0, _ECX, "popcnt:23 avx:28 f16c:29"),
        **_word(7, 0, _EBX, "bmi:3 avx2:5 bmi2:8 avx512f:16 avx512dq:17 avx512ifma:21"),
        **_word(7, 0, _EBX, "avx512cd:28 avx512bw:30 avx512vl:31"),
        **_word(7, 0, _ECX, "avx512vbmi:1 avx512vbmi2:6 gfni:8 vpclmulqdq:10 avx512vnni:11"),
        **_word(7, 0, _ECX, "avx512bitalg:12 avx512vpopcntdq:14"),
        **_word(7, 0, _EDX, "avx512fp16:23"),
        **_word(7, 1, _EAX, "avxvnni:4 avx512bf16:5 avxifma:23"),
        **_word(7, 1, _EDX, "avxvnniint8:4 avxneconvert:5 avxvnniint16:10 egpr:21"),
        **_word(0x24, 0, _EBX, "avx10.2:1"),
        **_word(0x80000001, 0, _ECX, "lzcnt:5 sse4a:6 xop:11 fma4:16 tbm:21"),
    },
    "aarch64": {
        **_word(_AT_HWCAP, 0, 0, "neon:1 aes:4 fullfp16:10 rdm:12 complxnum:14 sha3:17"),
        **_word(_AT_HWCAP, 0, 0, "dotprod:20 sve:22 fp16fml:23"),
        **_word(_AT_HWCAP2, 0, 0, "sve2:1 fptoint:8 i8mm:13 bf16:14 cssc:34 sve2p1:36 mops:43"),
    },
}
"""By LLVM's names. Those for the system, or reached only through intrinsics, do not matter here."""

# What every known CPU has, and a triple under which LLVM survives an unknown one.
_BASELINES = {"x86_64": ("x87", "i686-linux-gnu"), "aarch64": ("neon", "aarch64-linux-gnu")}


@functools.cache
def initialize_llvm() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def features_of(architecture: str, cpu: str) -> frozenset[str] | None:
    """None if LLVM knows no such CPU."""
    baseline, triple = _BASELINES[architecture]
    is_name = re.fullmatch(r"[a-z0-9_.-]+", cpu) and cpu != "help"
    if not is_name or not _present(triple, cpu, [baseline]):
        return None
    present = _present(triple, cpu, FEATURES[architecture])
    # The inliner does not look at APX's registers, which arrived together with AVX10.2.
    return present if "avx10.2" in present else present - {"egpr"}


def _present(triple: str, cpu: str, names: Iterable[str]) -> frozenset[str]:
    """LLVM has no call that lists a CPU's features, but it inlines a function only into one that
    has all of the features that it asks for."""
    initialize_llvm()
    names = list(names)
    lines = [f'target triple = "{triple}"']
    for name in names:
        asks = f'"target-cpu"="{cpu}" "target-features"="+{name}"'
        lines += (
            f'define internal i32 @"{name}"(ptr %p) {asks} {{',
            "%x = load volatile i32, ptr %p\nret i32 %x\n}",
        )
    calls = "\n".join(f'call i32 @"{name}"(ptr %p)' for name in names)
    lines.append(f'define void @caller(ptr %p) "target-cpu"="{cpu}" {{\n{calls}\nret void\n}}')
    module = llvm.parse_assembly("\n".join(lines), llvm.create_context())
    machine = llvm.Target.from_triple(triple).create_target_machine()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1))
    builder.getModulePassManager().run(module, builder)
    return frozenset(names) - {function.name for function in module.functions}
