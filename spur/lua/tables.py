"""Copies a script's table into plain values that can be stored."""

from collections.abc import Callable
from typing import Any

MAX_ENTRIES = 32_768
MAX_DEPTH = 16


def is_table(runtime: Any, value: object) -> bool:
    return bool(runtime.globals().type(value) == b"table")


def from_lua(
    runtime: Any, table: Any, name: str, on_metatable: Callable[[str], None] | None = None
) -> Any:
    """Keys 1..n make a list. Raises ValueError naming the entry that cannot be stored."""
    metatable_of = runtime.eval(b"debug.getmetatable")
    entries = 0

    def copy(value: Any, path: str, depth: int) -> Any:
        nonlocal entries
        if isinstance(value, bytes | int | float):
            return value
        if not is_table(runtime, value):
            raise ValueError(f"{path} is not a string, number, boolean or table")
        if depth > MAX_DEPTH:
            raise ValueError(f"{path} is nested over {MAX_DEPTH} deep, or contains itself")
        if (metatable := metatable_of(value)) and metatable[b"__metatable"] is not None:
            raise ValueError(f"{path} has a protected metatable")
        if metatable and on_metatable:
            on_metatable(path)
        copied = {}
        for key, item in value.items():
            if (entries := entries + 1) > MAX_ENTRIES:
                raise ValueError(f"{name} has over {MAX_ENTRIES:,} entries")
            if isinstance(key, bool) or not isinstance(key, bytes | int | float):
                raise ValueError(f"{path} has a key that is not a string or number")
            label = key[:40].decode(errors="replace") if isinstance(key, bytes) else key
            copied[key] = copy(item, f"{path}.{label}", depth + 1)
        if copied and copied.keys() == set(range(1, len(copied) + 1)):
            return [copied[index] for index in range(1, len(copied) + 1)]
        return copied

    return copy(table, name, 1)
