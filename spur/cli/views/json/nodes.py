"""The JSON fields of nodes, partitions and the lines of sinfo."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any

import msgspec

from spur.cli.session import Session
from spur.cli.views import facts, records
from spur.cli.views.facts import Viewer
from spur.cli.views.json.envelope import LAST_UPDATE, reply_shape
from spur.cli.views.json.model import (
    INT32,
    INT64,
    NUMBER32,
    NUMBER64,
    TEXT,
    TEXTS,
    Field,
    Kind,
    ListOf,
    Shape,
)
from spur.cli.views.node_fields import Line, cpu_counts, node_counts
from spur.conf import hostlist
from spur.host.calls import Listing, NodeStatus
from spur.host.records import Partition
from spur.version import SLURM_RELEASE

SINFO_GROUPING = "PartitionName,StateComplete,Features,Gres,GresUsed,Reason,TimeStamp,User,Comment"
"""As `sinfo --Format` takes it: what the nodes of one record must agree in."""


class NodeRow(msgspec.Struct, gc=False):
    status: NodeStatus
    viewer: Viewer
    partitions: list[str]


class PartitionRow(msgspec.Struct, gc=False):
    partition: Partition
    node_list: str
    cpus: int


class LineRow(msgspec.Struct, gc=False):
    line: Line
    partition: PartitionRow


def node_rows(session: Session, listing: Listing) -> Iterator[NodeRow]:
    viewer, partitions = Viewer(session, listing.now), defaultdict(list)
    for partition in listing.partitions:
        for member in partition.config.nodes:
            partitions[member].append(partition.config.name)
    return (NodeRow(status, viewer, partitions[status.node.name]) for status in listing.nodes)


def partition_rows(listing: Listing, partitions: Iterable[Partition]) -> Iterator[PartitionRow]:
    """The listing must have all nodes."""
    cpus = {status.node.name: status.node.config.cpus for status in listing.nodes}
    for partition in partitions:
        names = partition.config.nodes
        yield PartitionRow(partition, hostlist.compress(names), sum(cpus[name] for name in names))


def _of_host(attribute: str, unknown: object) -> Callable[[NodeRow], Any]:
    return lambda row: getattr(row.status.host, attribute, unknown)


def _load(status: NodeStatus) -> int:
    return round(100 * status.vitals.load) if status.vitals else 0


def _partition_flags(row: PartitionRow) -> list[str]:
    config = row.partition.config
    flags = {"DEFAULT": config.default, "HIDDEN": config.hidden, "LLN": config.least_loaded}
    return [name for name, is_set in flags.items() if is_set]


def _alike(value: Callable[[NodeStatus], Any], of_none: object = "") -> Callable[[LineRow], Any]:
    return lambda row: value(row.line.nodes[0]) if row.line.nodes else of_none


def _range(name: str, kind: Kind, value: Callable[[NodeStatus], int]) -> list[Field]:
    def values(row: LineRow) -> list[int]:
        return list(map(value, row.line.nodes)) or [0]

    return [
        Field(f"{name}.minimum", kind, "The least on any node", lambda row: min(values(row))),
        Field(f"{name}.maximum", kind, "The most on any node", lambda row: max(values(row))),
    ]


def _tally(name: str, counts: Callable[[Line], tuple[int, ...]]) -> list[Field]:
    def field(index: int, word: str) -> Field:
        return Field(f"{name}.{word}", INT32, "How many", lambda row: counts(row.line)[index])

    return [field(*each) for each in enumerate(("allocated", "idle", "other", "total"))]


_NODE_CONFIG, _CONFIG = "status.node.config", "partition.config"
# fmt: off
_NODE = Shape("node", [
    Field("active_features", TEXTS, "The same as `features`", f"{_NODE_CONFIG}.features"),
    Field("address", TEXT, "NodeAddr", f"{_NODE_CONFIG}.address"),
    Field("alloc_cpus", INT32, "Held by jobs", "status.cpus_in_use"),
    Field("alloc_idle_cpus", INT32, "Held by none",
          lambda row: row.status.node.config.cpus - row.status.cpus_in_use),
    Field("alloc_memory", INT64, "MiB held by jobs", "status.memory_in_use_mib"),
    Field("architecture", TEXT, "As the node reports it", _of_host("architecture", "")),
    Field("boards", INT32, "Always 1: sockets are counted over the node", lambda _: 1),
    Field("boot_time", NUMBER64, "When the host started", _of_host("booted_at", 0)),
    Field("comment", TEXT, "An operator's note", "status.node.comment"),
    Field("cores", INT32, "On each socket", f"{_NODE_CONFIG}.cores_per_socket"),
    Field("cpu_load", INT32, "The load average, times 100", lambda row: _load(row.status)),
    Field("cpus", INT32, "As configured", f"{_NODE_CONFIG}.cpus"),
    Field("effective_cpus", INT32, "Those that jobs can have", f"{_NODE_CONFIG}.cpus"),
    Field("features", TEXTS, "As configured", f"{_NODE_CONFIG}.features"),
    Field("free_mem", NUMBER64, "MiB, as the node last reported",
          lambda row: row.status.vitals and row.status.vitals.free_memory_mib),
    Field("gres", TEXT, "Its devices", "status.gres"),
    Field("gres_used", TEXT, "Those held by jobs", "status.gres_in_use"),
    Field("hostname", TEXT, "NodeHostname", f"{_NODE_CONFIG}.hostname"),
    Field("instance_id", TEXT, "Always empty", lambda _: ""),
    Field("instance_type", TEXT, "Always empty", lambda _: ""),
    Field("name", TEXT, "NodeName", f"{_NODE_CONFIG}.name"),
    Field("operating_system", TEXT, "As the node reports it", _of_host("system", "")),
    Field("partitions", TEXTS, "Those that it is in", "partitions"),
    Field("port", INT32, "As configured", f"{_NODE_CONFIG}.port"),
    Field("real_memory", INT64, "MiB that jobs can have", f"{_NODE_CONFIG}.memory_mib"),
    Field("reason", TEXT, "Why it is down or drained", "status.node.reason"),
    Field("reason_changed_at", NUMBER64, "Since when", "status.node.reason_at"),
    Field("reason_set_by_user", TEXT, "Who said so", "status.node.reason_user"),
    Field("slurmd_start_time", NUMBER64, "When its daemon started", _of_host("started_at", 0)),
    Field("sockets", INT32, "As configured", f"{_NODE_CONFIG}.sockets"),
    Field("state", TEXTS, "The base state, then flags", "status.states"),
    Field("temporary_disk", INT32, "TmpDisk, in MiB", f"{_NODE_CONFIG}.tmp_disk_mib"),
    Field("threads", INT32, "On each core", f"{_NODE_CONFIG}.threads_per_core"),
    Field("topology", TEXT, "Always empty", lambda _: ""),
    Field("tres", TEXT, "All that it has", lambda row: records.node_tres(row.status, row.viewer)),
    Field("tres_used", TEXT, "All that jobs hold",
          lambda row: records.node_tres_in_use(row.status, row.viewer)),
    Field("version", TEXT, "Once it has registered, the release that it answers to",
          lambda row: SLURM_RELEASE if row.status.host else ""),
    Field("weight", INT32, "Lighter nodes are used first", f"{_NODE_CONFIG}.weight"),
])
_PARTITION = Shape("partition_info", [
    Field("name", TEXT, "PartitionName", f"{_CONFIG}.name"),
    Field("nodes.configured", TEXT, "As a host list", "node_list"),
    Field("nodes.total", INT32, "How many", lambda row: len(row.partition.config.nodes)),
    Field("cpus.total", INT32, "Over all its nodes", "cpus"),
    Field("defaults.partition_memory_per_cpu", NUMBER64, "DefMemPerCPU",
          f"{_CONFIG}.default_memory_per_cpu_mib"),
    Field("defaults.partition_memory_per_node", NUMBER64, "DefMemPerNode",
          lambda row: row.partition.config.default_memory_per_node_mib or 0),
    Field("defaults.time", NUMBER32, "DefaultTime, in minutes", f"{_CONFIG}.default_time_min"),
    Field("flags", TEXTS, "DEFAULT, HIDDEN or LLN", _partition_flags, since=45),
    Field("partition.exclusive", TEXT, "Exclusive", f"{_CONFIG}.exclusive", since=45),
    Field("partition.oversubscribe", TEXT, "OverSubscribe",
          lambda row: facts.oversubscribe(row.partition.config), since=45),
    Field("partition.state", TEXTS, "UP, DOWN, DRAIN or INACTIVE", lambda r: [r.partition.state]),
    Field("maximums.cpus_per_node", NUMBER32, "MaxCPUsPerNode", f"{_CONFIG}.max_cpus_per_node"),
    Field("maximums.cpus_per_socket", NUMBER32, "MaxCPUsPerSocket",
          f"{_CONFIG}.max_cpus_per_socket"),
    Field("maximums.partition_memory_per_cpu", NUMBER64, "MaxMemPerCPU",
          f"{_CONFIG}.max_memory_per_cpu_mib"),
    Field("maximums.partition_memory_per_node", NUMBER64, "MaxMemPerNode",
          lambda row: row.partition.config.max_memory_per_node_mib or 0),
    Field("maximums.nodes", NUMBER32, "MaxNodes", f"{_CONFIG}.max_nodes"),
    Field("maximums.oversubscribe.jobs", INT32, "How many jobs may share a core",
          f"{_CONFIG}.jobs_per_core", until=45),
    Field("maximums.oversubscribe.flags", TEXTS, "`force` if they need not ask to",
          lambda row: ["force"] * (row.partition.config.oversubscribe == "FORCE"), until=45),
    Field("maximums.time", NUMBER32, "MaxTime, in minutes", f"{_CONFIG}.max_time_min"),
    Field("minimums.nodes", INT32, "MinNodes", f"{_CONFIG}.min_nodes"),
    Field("priority.job_factor", INT32, "Always 1", lambda _: 1),
    Field("priority.tier", INT32, "PriorityTier", f"{_CONFIG}.priority_tier"),
])
_LINE = Shape("sinfo_data", [
    Field("node.state", TEXTS, "The base state, then flags", _alike(attrgetter("states"), ())),
    *_tally("nodes", node_counts),
    Field("nodes.nodes", TEXTS, "Their names", lambda row: [n.node.name for n in row.line.nodes]),
    *_tally("cpus", cpu_counts),
    *_range("cpus", INT32, attrgetter("node.config.cpus")),
    *_range("cpus.load", INT32, _load),
    *_range("sockets", INT32, attrgetter("node.config.sockets")),
    *_range("cores", INT32, attrgetter("node.config.cores_per_socket")),
    *_range("threads", INT32, attrgetter("node.config.threads_per_core")),
    *_range("disk", INT32, attrgetter("node.config.tmp_disk_mib")),
    *_range("memory", INT64, attrgetter("node.config.memory_mib")),
    *_range("memory.free", NUMBER64, lambda n: n.vitals.free_memory_mib if n.vitals else 0),
    Field("memory.allocated", INT64, "MiB held by jobs, over all the nodes",
          lambda row: sum(node.memory_in_use_mib for node in row.line.nodes)),
    *_range("weight", INT32, attrgetter("node.config.weight")),
    *(Field(f"features.{name}", TEXT, "As configured",
            _alike(lambda status: ",".join(status.node.config.features)))
      for name in ("total", "active")),
    Field("gres.total", TEXT, "The devices of each node", _alike(attrgetter("gres"))),
    Field("gres.used", TEXT, "Those held by jobs", _alike(attrgetter("gres_in_use"))),
    Field("comment", TEXT, "An operator's note", _alike(attrgetter("node.comment"))),
    Field("reason.description", TEXT, "Why they are out", _alike(attrgetter("node.reason"))),
    Field("reason.time", INT64, "Since when", _alike(lambda each: int(each.node.reason_at), 0)),
    Field("reason_set_by_user", TEXT, "Who said so", _alike(attrgetter("node.reason_user"))),
    Field("partition", _PARTITION, "Where they are", "partition"),
])
# fmt: on

NODES_REPLY = reply_shape(
    "openapi_nodes_resp", Field("nodes", ListOf(_NODE), "A record for each"), LAST_UPDATE
)
PARTITIONS_REPLY = reply_shape(
    "openapi_partition_resp",
    Field("partitions", ListOf(_PARTITION), "A record for each"),
    LAST_UPDATE,
)
SINFO_REPLY = reply_shape("", Field("sinfo", ListOf(_LINE), "A record for each set of like nodes"))
