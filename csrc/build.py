"""Describes the selector's extension module to cffi. Paths are relative to the project's root."""

from pathlib import Path

from cffi import FFI

ffi = FFI()
ffi.cdef(Path(__file__).with_name("cons_tres.h").read_text())
ffi.set_source(
    "spur.plugins.select_cons_tres._selector",
    '#include "cluster.h"',
    sources=sorted(f"csrc/{file.name}" for file in Path(__file__).parent.glob("*.c")),
    depends=["csrc/cluster.h", "csrc/cons_tres.h"],
    include_dirs=["csrc"],
    extra_compile_args=["-O3", "-std=gnu11", "-Wall", "-Wextra"],
)
