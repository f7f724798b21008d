"""`slurm.to_json` and its relatives. Each raises ValueError, which the script sees as an error."""

from typing import Any

import msgspec


def encode(value: Any, notation: bytes) -> bytes:
    return getattr(msgspec, notation.decode()).encode(_as_text(value))  # type: ignore[no-any-return]


def decode(text: bytes, notation: bytes) -> Any:
    try:
        return msgspec.to_builtins(getattr(msgspec, notation.decode()).decode(text))
    except (msgspec.DecodeError, RecursionError, TypeError) as error:
        raise ValueError(str(error)) from error


def _as_text(value: Any) -> Any:
    """An empty table becomes a list, as in Slurm."""
    match value:
        case bytes():
            return value.decode()
        case list():
            return [_as_text(item) for item in value]
        case dict():
            return {str(_as_text(key)): _as_text(item) for key, item in value.items()} or []
    return value
