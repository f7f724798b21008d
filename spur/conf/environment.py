"""An environment as it is stored and sent: `name=value` joined by NUL. The last of a name wins."""

from collections.abc import Mapping


def unpack(environment: bytes) -> dict[bytes, bytes]:
    pairs = (item.partition(b"=") for item in environment.split(b"\0"))
    return {name: value for name, _, value in pairs if name}


def changed(environment: bytes, changes: Mapping[bytes, bytes | None]) -> bytes:
    """None removes a variable. Raises ValueError for one that no process could be given."""
    for name, value in changes.items():
        if not name or b"=" in name or b"\0" in name + (value or b""):
            raise ValueError(f"{name[:64]!r} cannot be an environment variable, or has a NUL")
    variables = {**unpack(environment), **changes}.items()
    return b"\0".join([name + b"=" + value for name, value in variables if value is not None])
