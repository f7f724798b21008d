"""Keeps a v2 cgroup from some devices, which takes a BPF program. The numbers are linux/bpf.h's."""

import ctypes
import errno
import os
import stat
import struct
from collections.abc import Iterable
from typing import NamedTuple

_SYSCALL_NUMBERS = {"x86_64": 321, "aarch64": 280, "riscv64": 280, "ppc64le": 361}
"""All of these are little-endian, as `_instruction` assumes."""
_PROG_LOAD, _PROG_ATTACH = 5, 8
_PROGRAM_TYPE, _ATTACH_TYPE, _ALLOW_MULTI = 15, 6, 2
_LOAD_WORD, _AND, _MOVE, _SKIP_IF_UNEQUAL, _EXIT = 0x61, 0x57, 0xB7, 0x55, 0x95
_VERDICT, _CONTEXT, _KIND, _MAJOR, _MINOR = range(5)
_KINDS = {"b": 1, "c": 2}
_syscall = ctypes.CDLL(None, use_errno=True).syscall


class DeviceNumber(NamedTuple):
    kind: str
    major: int
    minor: int


def device_numbers(files: Iterable[str]) -> set[DeviceNumber]:
    """Of those that are devices now."""
    numbers = set()
    for file in files:
        try:
            status = os.stat(file)
        except FileNotFoundError:
            continue
        if kind := {stat.S_IFBLK: "b", stat.S_IFCHR: "c"}.get(stat.S_IFMT(status.st_mode)):
            numbers.add(DeviceNumber(kind, os.major(status.st_rdev), os.minor(status.st_rdev)))
    return numbers


def deny(folder: str, devices: Iterable[DeviceNumber]) -> None:
    """The program lives as long as the group. Raises OSError."""
    text = _program(devices)
    code, licence = ctypes.create_string_buffer(text), ctypes.create_string_buffer(b"MIT")
    addresses = ctypes.addressof(code), ctypes.addressof(licence)
    program = _bpf(_PROG_LOAD, struct.pack("=IIQQ", _PROGRAM_TYPE, len(text) // 8, *addresses))
    try:
        group = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            _bpf(_PROG_ATTACH, struct.pack("=IIII", group, program, _ATTACH_TYPE, _ALLOW_MULTI))
        finally:
            os.close(group)
    finally:
        os.close(program)


def _program(denied: Iterable[DeviceNumber]) -> bytes:
    """Its context is three words: the access above the kind, the major and the minor number."""
    instructions = [
        _instruction(_LOAD_WORD, _KIND, source=_CONTEXT),
        _instruction(_AND, _KIND, value=0xFFFF),
        _instruction(_LOAD_WORD, _MAJOR, source=_CONTEXT, offset=4),
        _instruction(_LOAD_WORD, _MINOR, source=_CONTEXT, offset=8),
    ]
    for device in denied:
        instructions += [
            _instruction(_SKIP_IF_UNEQUAL, _KIND, offset=4, value=_KINDS[device.kind]),
            _instruction(_SKIP_IF_UNEQUAL, _MAJOR, offset=3, value=device.major),
            _instruction(_SKIP_IF_UNEQUAL, _MINOR, offset=2, value=device.minor),
            _return(is_allowed=False),
        ]
    return b"".join([*instructions, _return(is_allowed=True)])


def _return(*, is_allowed: bool) -> bytes:
    return _instruction(_MOVE, _VERDICT, value=is_allowed) + _instruction(_EXIT, 0)


def _instruction(code: int, target: int, source: int = 0, offset: int = 0, value: int = 0) -> bytes:
    return struct.pack("<BBhi", code, source << 4 | target, offset, value)


def _bpf(command: int, attributes: bytes) -> int:
    if not (number := _SYSCALL_NUMBERS.get(machine := os.uname().machine)):
        raise OSError(errno.ENOSYS, f"Spur cannot load a BPF program on {machine}")
    size = ctypes.c_long(len(attributes))
    result: int = _syscall(ctypes.c_long(number), ctypes.c_long(command), attributes, size)
    if result < 0:
        raise OSError(code := ctypes.get_errno(), f"bpf(): {os.strerror(code)}")
    return result
