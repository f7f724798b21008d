"""PartitionName lines."""

import re
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from spur.conf import hostlist
from spur.conf.lines import Pair, Report
from spur.conf.model import PartitionConfig, PartitionState, Severity
from spur.conf.nodes import NodeLines
from spur.conf.schema import Key, Schema, Unsupported, choice, ignored, unsafe
from spur.conf.units import parse_count, parse_flag, parse_limit, parse_mib, parse_minutes


def _name(text: str) -> str:
    if not re.fullmatch(r"[^\s,]+", text):
        raise ValueError("expected a name with no comma or space")
    return text


def _oversubscribe(text: str) -> None:
    mode = choice("NO", "YES", "FORCE", "EXCLUSIVE")(text.partition(":")[0])
    if mode == "EXCLUSIVE":
        raise Unsupported(Severity.UNSAFE, "remove it, and have jobs ask for --exclusive")
    if mode != "NO":
        raise Unsupported(Severity.NOTICE, "jobs never share a core: remove it")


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
        Key("OverSubscribe", "", _oversubscribe),
        Key("Shared", "", _oversubscribe),
    ],
    [
        unsafe("""
            AllocNodes AllowAccounts AllowGroups AllowQos DisableRootJobs Exclusive ExclusiveTopo
            ExclusiveUser MaxCPUsPerNode MaxCPUsPerSocket MaxMemPerCPU MaxMemPerNode QOS ReqResv
            RootOnly
        """),
        unsafe("DenyAccounts DenyQos")._replace(harmless=("",)),
        ignored("""
            Alternate CpuBind DefCpuPerGPU DefMemPerGPU GraceTime LLN OverTimeLimit PowerDownOnIdle
            PreemptMode PriorityJobFactor ResumeTimeout SelectTypeParameters SuspendTime
            SuspendTimeout TRESBillingWeights Topology
        """),
    ],
)


def read_partitions(
    lines: Iterable[list[Pair]], nodes: NodeLines, report: Report
) -> tuple[PartitionConfig, ...]:
    defaults: dict[str, Any] = {}
    partitions: dict[str, PartitionConfig] = {}
    for pairs in lines:
        fields = defaults | {k: v for k, v in PARTITION.fields(pairs, report) if k}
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
