"""PartitionName lines."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from spur.conf import hostlist
from spur.conf.lines import Pair, Report
from spur.conf.model import PartitionConfig, PartitionState, Severity
from spur.conf.nodes import NodeLines
from spur.conf.schema import Key, Schema, choice, ignored, unsafe
from spur.conf.units import (
    parse_count,
    parse_flag,
    parse_limit,
    parse_mib,
    parse_mib_limit,
    parse_minutes,
)


def _name(text: str) -> str:
    if not re.fullmatch(r"[^\s,]+", text):
        raise ValueError("expected a name with no comma or space")
    return text


def _oversubscribe(text: str) -> dict[str, Any]:
    word, _, count = text.partition(":")
    mode = choice("NO", "YES", "FORCE", "EXCLUSIVE")(word)
    if mode in ("NO", "EXCLUSIVE"):
        return {"oversubscribe": "NO", "jobs_per_core": 1} | (
            {"exclusive": "NODE"} if mode != "NO" else {}
        )
    return {"oversubscribe": mode, "jobs_per_core": parse_count(count or "4", 1, 32767)}


def _exclusive_if(mode: str) -> Callable[[str], dict[str, Any]]:
    return lambda text: {"exclusive": mode} if parse_flag(text) else {}


RIVALS = (("DefMemPerCPU", "DefMemPerNode", "DefMemPerGPU"), ("MaxMemPerCPU", "MaxMemPerNode"))
"""At most one of each is set, for the cluster and for a partition."""

PARTITION = Schema(
    [
        Key("PartitionName", "name", _name),
        Key("Nodes", "nodes", hostlist.expand),
        Key("Default", "default", parse_flag),
        Key("Hidden", "hidden", parse_flag),
        Key("State", "state", lambda text: PartitionState(choice(*PartitionState)(text))),
        Key("MaxTime", "max_time_min", parse_minutes),
        Key(
            "DefaultTime",
            "default_time_min",
            lambda t: None if t.upper() == "NONE" else parse_minutes(t),
        ),
        Key("MinNodes", "min_nodes", parse_count),
        Key("MaxNodes", "max_nodes", parse_limit),
        Key("Priority", "priority_tier", parse_count),
        Key("PriorityTier", "priority_tier", parse_count),
        Key("DefMemPerCPU", "default_memory_per_cpu_mib", parse_mib),
        Key("DefMemPerNode", "default_memory_per_node_mib", parse_mib),
        Key("DefMemPerGPU", "default_memory_per_gpu_mib", parse_mib),
        Key("DefCpuPerGPU", "default_cpus_per_gpu", parse_count),
        Key("MaxMemPerCPU", "max_memory_per_cpu_mib", parse_mib_limit),
        Key("MaxMemPerNode", "max_memory_per_node_mib", parse_mib_limit),
        Key("MaxCPUsPerNode", "max_cpus_per_node", parse_limit),
        Key("MaxCPUsPerSocket", "max_cpus_per_socket", parse_limit),
        Key("LLN", "least_loaded", parse_flag),
        Key("Exclusive", "exclusive", choice("NO", "NODE", "USER", "TOPO")),
        # Each of these gives several fields.
        Key("ExclusiveTopo", "", _exclusive_if("TOPO")),
        Key("ExclusiveUser", "", _exclusive_if("USER")),
        Key("OverSubscribe", "", _oversubscribe),
        Key("Shared", "", _oversubscribe),
    ],
    [
        unsafe(
            "AllocNodes AllowAccounts AllowGroups AllowQos DisableRootJobs QOS ReqResv RootOnly"
        ),
        unsafe("DenyAccounts DenyQos")._replace(harmless=("",)),
        ignored("""
            Alternate CpuBind GraceTime OverTimeLimit PowerDownOnIdle PreemptMode PriorityJobFactor
            ResumeTimeout SelectTypeParameters SuspendTime SuspendTimeout TRESBillingWeights
            Topology
        """),
    ],
)


def read_partitions(
    lines: Iterable[list[Pair]], nodes: NodeLines, report: Report
) -> tuple[PartitionConfig, ...]:
    defaults: dict[str, Any] = {}
    partitions: dict[str, PartitionConfig] = {}
    for pairs in lines:
        fields = dict(defaults)
        own = list(PARTITION.fields(pairs, report))
        for rivals in RIVALS:
            keys = {PARTITION.keys[key.lower()].field: key for key in rivals}
            if named := {field: value for field, value in own if field in keys}:
                fields = {field: value for field, value in fields.items() if field not in keys}
            if len(both := [keys[field] for field, value in named.items() if value]) > 1:
                report.error(
                    pairs[0], f"{both[0]} and {both[1]} are both set", "remove one of them"
                )
        for field, value in own:
            given = {field: value} if field else value
            if not field and fields.get("exclusive") == "NODE" and given.get("exclusive") == "USER":
                continue  # Whole nodes are the stricter of the two.
            fields |= given
        if not (name := fields.pop("name", None)):
            continue
        if name.upper() == "DEFAULT":
            defaults = fields
            continue
        if name in partitions:
            report.error(pairs[0], f"partition {name} is defined twice", "remove one definition")
        members = sorted(
            nodes.resolve(pairs[0], fields.pop("nodes", [])), key=hostlist.natural_order
        )
        earlier = next((each for each in partitions.values() if each.default), None)
        if earlier and fields.get("default"):
            message = f"Default=YES on partition {earlier.name} is not honoured, as {name} follows"
            report.add(Severity.NOTICE, pairs[0], message, "keep it on one partition")
            partitions[earlier.name] = replace(earlier, default=False)
        partitions[name] = PartitionConfig(name, tuple(members), **fields)
    return tuple(partitions.values())
