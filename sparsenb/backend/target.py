"""The processors that code is generated for, each with its features and tuning figures."""

import os
from functools import cache

import llvmlite.binding as llvm

from sparsenb.support.errors import SparseError
from sparsenb.support.hardware import DEFAULT_TUNING, Hardware, Tuning
from sparsenb.support.process import USING_LLVM
from sparsenb.support.records import record

_X86, _ARM = "x86_64", "aarch64"
_SHUFFLES = {128: "sse4.2", 256: "avx2", 512: "avx512vl"}  # the feature that each width needs


@record
class Target(Hardware):
    """A processor as LLVM names it, with the facts about it that guide the passes."""

    architecture: str
    cpu: str
    features: str = ""

    @property
    def is_native(self) -> bool:
        return self.architecture == _host_architecture()

    @property
    def triple(self) -> str:
        return _host_triple() if self.is_native else f"{self.architecture}-linux-gnu"


_AVX512_TUNING = Tuning(
    jam_factor=4,
    avoids_masks=False,
    bytes_ahead=12 * 2**10,
    stream_distance=800,
    prefetches_whole_arrays=True,
)

TARGETS = {
    "x86-64": Target(_X86, "x86-64"),
    "x86-64-v2": Target(_X86, "x86-64-v2", has_shuffles=True),
    "x86-64-v3": Target(_X86, "x86-64-v3", vector_bits=256, has_masks=True, has_shuffles=True),
    "x86-64-v4": Target(
        _X86,
        "x86-64-v4",
        vector_bits=512,
        has_masks=True,
        has_shuffles=True,
        has_packing=True,
        has_float_select=True,
        tuning=_AVX512_TUNING,
    ),
    "aarch64": Target(_ARM, "generic", "+neon", has_shuffles=True, has_float_select=True),
}


def current_target() -> Target:
    """The host, unless the environment variable SPARSENB_CPU names one of `TARGETS`."""
    name = os.environ.get("SPARSENB_CPU") or "host"
    if name == "host":
        return host_target()
    if name not in TARGETS:
        raise SparseError(f"SPARSENB_CPU is `{name}`.", hint=f"Use host, {', '.join(TARGETS)}.")
    return TARGETS[name]


@cache
def host_target() -> Target:
    with USING_LLVM:
        name, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features()
    avx2, avx512 = (bool(features.get(flag)) for flag in ("avx2", "avx512f"))
    bits = 512 if avx512 else 256 if avx2 else 128
    return Target(
        _host_architecture(),
        name,
        features.flatten(),
        vector_bits=bits,
        has_masks=avx2,
        has_shuffles=_host_architecture() == _ARM or bool(features.get(_SHUFFLES[bits])),
        has_packing=bool(features.get("avx512vl")),
        has_matching=bool(features.get("avx512vp2intersect")),
        has_float_select=avx512 or _host_architecture() != _X86,
        tuning=_AVX512_TUNING if avx512 else DEFAULT_TUNING,
    )


@cache
def _host_triple() -> str:
    with USING_LLVM:
        return llvm.get_process_triple()


def _host_architecture() -> str:
    return _host_triple().split("-")[0].replace("arm64", _ARM)
