"""Reads a token bearer's request. The core counts on values that a front's parsers would give."""

import functools
import operator
from types import UnionType
from typing import Annotated, Any, get_args, get_origin

import msgspec
from msgspec import Meta

from spur.conf.units import MAX_COUNT
from spur.host import calls
from spur.host.readings import ReadHistory
from spur.host.records import BATCH_STEP
from spur.host.specs import Resources
from spur.host.views import COUNT, RANGES, TEXT, JobRequest

BearerRequest = (
    calls.Submit
    | calls.EndAllocation
    | calls.JobControl
    | calls.UpdateNodes
    | calls.UpdatePartition
    | calls.Query
    | calls.WaitForJob
    | calls.Reconfigure
    | calls.ShowStatistics
    | calls.WhoAmI
    | calls.Abandon
    | ReadHistory
)


def _between(least: int, most: int) -> Any:
    return Annotated[int, Meta(ge=least, le=most)]


_BY_NAME: dict[str, Any] = RANGES | {
    "isolation": Annotated[str, Meta(pattern=r"^(USER|MCS|TOPO|)\Z")],
    "over_nodes": Annotated[str, Meta(pattern=r"^(BLOCK|CYCLIC|ARBITRARY|PLANE|)\Z")],
    "over_sockets": Annotated[str, Meta(pattern=r"^(BLOCK|CYCLIC|FCYCLIC|)\Z")],
    "number": _between(1, 64),
    "umask": _between(0, 0o777),
    "step_id": _between(BATCH_STEP, MAX_COUNT),
    "time_limit_change_min": _between(-MAX_COUNT, MAX_COUNT),
    "array_throttle": _between(0, MAX_COUNT),
    "sluid": int,
    "after": tuple[int, int, int, int],
    **dict.fromkeys(("step", "origin")),  # Only srun and the host give these.
}
_BY_TYPE: dict[Any, Any] = {
    int: _between(0, 1 << 40),
    float: Annotated[float, Meta(ge=0, le=1 << 40)],
    str: TEXT,
}


def read_request(encoded: msgspec.Raw) -> calls.Request:
    """Raises msgspec.DecodeError, which says what is wrong, and where."""
    _vet(encoded)
    request: calls.Request = _decode(encoded)
    return request


@functools.cache
def _bounded(kind: Any) -> Any:
    """The same type, with a range for every number and no NUL in any text."""
    if isinstance(kind, UnionType):
        return functools.reduce(operator.or_, map(_bounded, get_args(kind)))
    if get_origin(kind) is tuple:
        return tuple[*map(_bounded, get_args(kind))]  # type: ignore[misc]
    if not isinstance(kind, type) or not issubclass(kind, msgspec.Struct):
        return _BY_TYPE.get(kind, kind)
    fields = [(f.name, _of_field(kind, f), None) for f in msgspec.structs.fields(kind)]
    return msgspec.defstruct(kind.__name__, fields, tag=kind.__struct_config__.tag, gc=False)


def _of_field(owner: type, field: msgspec.structs.FieldInfo) -> Any:
    if field.name in _BY_NAME:
        return _BY_NAME[field.name] and _BY_NAME[field.name] | None
    is_count = owner in (Resources, JobRequest) and field.type == int | None
    return COUNT | None if is_count else _bounded(field.type)


_vet = msgspec.msgpack.Decoder(_bounded(BearerRequest)).decode
_decode = msgspec.msgpack.Decoder(BearerRequest).decode
