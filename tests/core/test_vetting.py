"""Whatever a token bearer sends is refused on reading, or leaves the core whole."""

import enum
import random
from types import NoneType, UnionType
from typing import get_args, get_origin

import msgspec
import pytest

from spur.host import calls
from spur.host.errors import Refusal
from spur.rpc.vetting import read_request
from spur.testing.cluster import OWNER, ROOT

VALUES = {
    int: [0, 1, 1, 2, 2, 3, 9, -1, 2**31 - 1, 2**32 - 1, 2**40, 2**63],
    float: [0, 1.0, 1.8e9 + 99, 2.0**40, -1.0, float("nan"), float("inf")],
    str: [
        *("", "", "n1", "n[1-2]", "n[", "main", "/", "a", "1", "1-3", "0-9%2", "\0", "é", ","),
        *("gres/gpu:1", "gres/gpu=1", "gres/gpu:0", "afterok:1", "PLANE", "ARBITRARY", "DOWN"),
    ],
    bytes: [b"", b"#!", b"\xff\0="],
    bool: [False, True],
    NoneType: [None],
}
KINDS = [calls.Submit] * 12 + [calls.UpdateJobs] * 4
KINDS += get_args(calls.JobControl | calls.Query | calls.EndAllocation | calls.WaitForJob)


def some(kind, rng):
    if isinstance(kind, UnionType):
        return some(get_args(kind)[0], rng)
    if get_origin(kind) is tuple:
        return tuple(some(get_args(kind)[0], rng) for _ in range(rng.choice([0, 1, 1, 1, 1, 2])))
    if issubclass(kind, enum.Enum):
        return rng.choice(list(kind))
    if not issubclass(kind, msgspec.Struct):
        return rng.choice(VALUES[kind])
    fields = msgspec.structs.fields(kind)
    chosen = [
        f for f in fields if f.required or f.name == "resources" or rng.random() < 2 / len(fields)
    ]
    values = {field.name: some(field.type, rng) for field in chosen}
    return kind(**values | {"work_dir": "/"} if "work_dir" in values else values)


@pytest.mark.parametrize("seed", range(2))
def test_no_request_breaks_the_core(site, seed):
    cluster, rng = site("NodeName=n[1-2] CPUs=4 Gres=gpu:2 Features=a"), random.Random(seed)
    for number in range(1500):
        try:
            request = read_request(msgspec.msgpack.encode(some(rng.choice(KINDS), rng)))
            cluster.call(request, rng.choice([OWNER, ROOT]))
        except (msgspec.DecodeError, Refusal):
            pass
        if number % 20 == 0:
            for command in ("squeue -o %all", "scontrol -d show job", "scancel -u 0,1000"):
                cluster.run(command, ROOT)
            cluster.end_terminating()
            cluster.advance(200)
    cluster.crash_and_recover()
    assert cluster.core.world.next_job_id > 20


def test_a_refusal_says_where_the_fault_is():
    spec = {"name": "a", "work_dir": "/", "resources": {"cpus_per_task": 0}}
    request = {"type": "Submit", "specs": [spec], "program": b"", "environment": b""}
    with pytest.raises(msgspec.DecodeError, match=r">= 1 - at .*resources\.cpus_per_task"):
        read_request(msgspec.msgpack.encode(request))
