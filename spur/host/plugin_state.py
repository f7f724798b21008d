"""What a decision plugin keeps: rows of the journal, in the same commit as what led to them."""

import contextlib
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

import msgspec

MAX_VALUE_BYTES = 1 << 20

Writes = dict[str, bytes | None]


class PluginState(MutableMapping[str, Any]):
    """Text keys, and values that MessagePack can hold. Each read gives a copy.

    Decisions may read it. Only `job_ended` may write, since any other hook may be asked about
    something that then does not happen.
    """

    def __init__(self) -> None:
        self._rows: Mapping[str, bytes] | None = None
        self._writes: Writes | None = None

    def attach(self, rows: Mapping[str, bytes]) -> None:
        """For the host, once it has read the journal."""
        self._rows = rows

    @contextlib.contextmanager
    def collecting(self) -> Iterator[Writes]:
        """For the host. The writes count only within the block, until the host stores them."""
        self._writes = writes = Writes()
        try:
            yield writes
        finally:
            self._writes = None

    def __getitem__(self, key: str) -> Any:
        packed = (self._writes or {}).get(key, self._stored().get(key))
        if packed is None:
            raise KeyError(key)
        return msgspec.msgpack.decode(packed)

    def __iter__(self) -> Iterator[str]:
        rows = {**self._stored(), **(self._writes or {})}
        return (key for key, packed in rows.items() if packed is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __setitem__(self, key: str, value: Any) -> None:
        if len(packed := msgspec.msgpack.encode(value)) > MAX_VALUE_BYTES:
            raise ValueError(f"a value may take {MAX_VALUE_BYTES:,} bytes")
        self._write(key, packed)

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self._write(key, None)

    def _stored(self) -> Mapping[str, bytes]:
        if self._rows is None:
            raise RuntimeError("only decisions about jobs have the plugin's state")
        return self._rows

    def _write(self, key: str, packed: bytes | None) -> None:
        if self._writes is None:
            raise RuntimeError("only job_ended may change the plugin's state")
        if not isinstance(key, str):
            raise TypeError("a key must be a str")
        key.encode()  # A lone surrogate must fail here, and not in the commit.
        self._writes[key] = packed
