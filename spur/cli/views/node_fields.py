"""The columns of sinfo. A line stands for the nodes that agree in what its columns show."""

from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from spur.cli.users import uid_of
from spur.cli.views import facts, node_states
from spur.cli.views.columns import Field, Fields, constant
from spur.cli.views.facts import Viewer
from spur.conf import hostlist
from spur.conf.model import PartitionState
from spur.conf.units import UNLIMITED
from spur.host.calls import NodeStatus
from spur.host.records import Partition
from spur.version import SLURM_RELEASE


class Line(NamedTuple):
    partition: Partition
    nodes: list[NodeStatus]


OfNode = Callable[[NodeStatus], Hashable]
OfPartition = Callable[[Partition], Hashable]

# What every partition has, since Spur honours no key that would set it otherwise.
_UNSET = [
    ("g", "Groups", "GROUPS", "all"),
    ("i", "Reservation", "RESERVATION", ""),
    ("I", "PriorityJobFactor", "PRIO_JOB_FACTOR", "1"),
    ("M", "PreemptMode", "PREEMPT_MODE", "OFF"),
    ("r", "Root", "ROOT", "no"),
    ("S", "AllocNodes", "ALLOCNODES", "all"),
]


class NodeFields:
    def __init__(self, viewer: Viewer, cluster: str, *, exact: bool) -> None:
        self._exact = exact
        self.node_keys: dict[str, OfNode] = {}
        self.partition_keys: dict[str, OfPartition] = {}
        """For the fields that tell lines apart, by name."""
        node, partition, spread = self._of_node, self._of_partition, self._spread
        fields: list[Field[Line]] = [
            partition("a", "Available", "AVAIL", _availability),
            partition(
                "l",
                "Time",
                "TIMELIMIT",
                lambda p: facts.limit(p.config.max_time_min, "infinite", brief=True),
            ),
            partition(
                "B",
                "MaxCPUsPerNode",
                "MAX_CPUS_PER_NODE",
                lambda p: facts.most(p.config.max_cpus_per_node),
            ),
            partition(
                "h", "OverSubscribe", "OVERSUBSCRIBE", lambda p: facts.oversubscribe(p.config)
            ),
            partition("L", "DefaultTime", "DEFAULTTIME", _default_time),
            partition("p", "PriorityTier", "PRIO_TIER", lambda p: p.config.priority_tier),
            partition(
                "P", "Partition", "PARTITION", lambda p: p.config.name + "*" * p.config.default
            ),
            partition("R", "PartitionName", "PARTITION", lambda p: p.config.name),
            partition("s", "Size", "JOB_SIZE", _job_size),
            node("b", "features_act", "ACTIVE_FEATURES", _features),
            node("E", "Reason", "REASON", lambda n: n.node.reason or "none"),
            node("f", "Features", "AVAIL_FEATURES", _features),
            node("G", "Gres", "GRES", lambda n: n.gres or "(null)"),
            node("H", "TimeStamp", "TIMESTAMP", lambda n: viewer.moment(n.node.reason_at)),
            node("n", "NodeHost", "HOSTNAMES", lambda n: n.node.config.hostname),
            node("o", "NodeAddr", "NODE_ADDR", lambda n: n.node.config.address),
            node(
                "t", "StateCompact", "STATE", lambda n: node_states.shown(n.states, short=True)
            )._replace(order=state_rank),
            node(
                "T", "StateLong", "STATE", lambda n: node_states.shown(n.states, short=False)
            )._replace(order=state_rank),
            node("u", "User", "USER", lambda n: n.node.reason_user or "Unknown"),
            node("U", "UserLong", "USER", _reason_user),
            node("v", "Version", "VERSION", lambda n: SLURM_RELEASE if n.host else "N/A"),
            node("z", "SocketCoreThread", "S:C:T", _shape),
            node("", "AllocMem", "ALLOCMEM", lambda n: n.memory_in_use_mib),
            node("", "Comment", "COMMENT", lambda n: n.node.comment or "(null)"),
            node("", "GresUsed", "GRES_USED", lambda n: n.gres_in_use or "(null)"),
            node("", "Port", "PORT", lambda n: n.node.config.port),
            node("", "StateComplete", "STATECOMPLETE", lambda n: "+".join(n.states).lower()),
            spread("c", "CPUs", "CPUS", lambda n: n.node.config.cpus),
            spread("d", "Disk", "TMP_DISK", lambda n: n.node.config.tmp_disk_mib),
            spread(
                "e", "FreeMem", "FREE_MEM", lambda n: n.vitals.free_memory_mib if n.vitals else None
            ),
            spread("m", "Memory", "MEMORY", lambda n: n.node.config.memory_mib),
            spread("O", "CPUsLoad", "CPU_LOAD", lambda n: n.vitals.load if n.vitals else None),
            spread("w", "Weight", "WEIGHT", lambda n: n.node.config.weight),
            spread("X", "Sockets", "SOCKETS", lambda n: n.node.config.sockets),
            spread("Y", "Cores", "CORES", lambda n: n.node.config.cores_per_socket),
            spread("Z", "Threads", "THREADS", lambda n: n.node.config.threads_per_core),
            Field("A", "NodeAI", "NODES(A/I)", lambda line: _slashed(node_counts(line)[:2])),
            Field("C", "CPUsState", "CPUS(A/I/O/T)", lambda line: _slashed(cpu_counts(line))),
            Field("D", "Nodes", "NODES", lambda line: len(line.nodes)),
            Field("F", "NodeAIOT", "NODES(A/I/O/T)", lambda line: _slashed(node_counts(line))),
            Field(
                "N",
                "NodeList",
                "NODELIST",
                _node_list,
                lambda line: hostlist.natural_order(_node_list(line)),
            ),
            constant("V", "Cluster", "CLUSTER", cluster),
            *(constant(*each) for each in _UNSET),
        ]
        self.fields = Fields("node", fields, "Extra")

    def _of_partition(self, letter: str, name: str, header: str, value: OfPartition) -> Field[Line]:
        self.partition_keys[name] = value
        return Field(letter, name, header, lambda line: value(line.partition))

    def _of_node(self, letter: str, name: str, header: str, value: OfNode) -> Field[Line]:
        self.node_keys[name] = value
        return Field(
            letter,
            name,
            header,
            lambda line: value(line.nodes[0]) if line.nodes else "n/a",
            lambda line: [value(node) for node in line.nodes[:1]],
        )

    def _spread(
        self, letter: str, name: str, header: str, value: Callable[[NodeStatus], float | None]
    ) -> Field[Line]:
        """A number that the nodes of a line may differ in. It shows as the least, with a `+`."""

        def known(line: Line) -> list[float]:
            return sorted({number for number in map(value, line.nodes) if number is not None})

        def text(line: Line) -> str:
            if not (numbers := known(line)):
                return "N/A"
            least = f"{numbers[0]:.2f}" if isinstance(numbers[0], float) else str(numbers[0])
            return least + "+" * (len(numbers) > 1)

        if self._exact:
            self.node_keys[name] = value
        return Field(letter, name, header, text, known)


def state_rank(line: Line) -> int:
    return node_states.rank(line.nodes[0].states) if line.nodes else 0


def _availability(partition: Partition) -> str:
    return "inact" if partition.state is PartitionState.INACTIVE else partition.state.lower()


def _default_time(partition: Partition) -> str:
    minutes = partition.config.default_time_min
    return "n/a" if minutes is None else facts.limit(minutes, "infinite", brief=True)


def _job_size(partition: Partition) -> str:
    least, most = max(1, partition.config.min_nodes), partition.config.max_nodes
    return str(least) if least == most else f"{least}-{'infinite' if most == UNLIMITED else most}"


def _features(status: NodeStatus) -> str:
    return ",".join(status.node.config.features) or "(null)"


def _shape(status: NodeStatus) -> str:
    config = status.node.config
    return f"{config.sockets}:{config.cores_per_socket}:{config.threads_per_core}"


def _reason_user(status: NodeStatus) -> str:
    name = status.node.reason_user
    return f"{name}({uid_of(name)})" if name else "Unknown"


def _node_list(line: Line) -> str:
    return hostlist.compress([status.node.config.name for status in line.nodes])


def node_counts(line: Line) -> tuple[int, ...]:
    busy = sum(node_states.is_busy(status.states) for status in line.nodes)
    idle = sum(status.states in (("IDLE",), ("IDLE", "EXTERNAL")) for status in line.nodes)
    return busy, idle, len(line.nodes) - busy - idle, len(line.nodes)


def cpu_counts(line: Line) -> tuple[int, ...]:
    used = sum(status.cpus_in_use for status in line.nodes)
    total = sum(status.node.config.cpus for status in line.nodes)
    in_service = (each for each in line.nodes if not node_states.is_out_of_service(each.states))
    idle = sum(status.node.config.cpus - status.cpus_in_use for status in in_service)
    return used, idle, total - used - idle, total


def _slashed(counts: Iterable[int]) -> str:
    return "/".join(map(str, counts))
