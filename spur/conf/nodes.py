"""NodeName, DownNodes and NodeSet lines."""

import re
from functools import partial
from typing import Any

from msgspec.structs import replace

from spur.conf import hostlist
from spur.conf.gres import SLICE_NAMES, parse_gres
from spur.conf.lines import Pair, Report
from spur.conf.model import NodeConfig, Severity
from spur.conf.schema import Key, Schema, Unsupported, choice, ignored, unsafe, words
from spur.conf.units import parse_count, parse_limit, parse_mib

MAX_CORES = 4096
MAX_CPUS = 16384
MAX_GPUS = 64

_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_hardware_count = partial(parse_count, least=1, most=MAX_CPUS)


def _state(text: str) -> str:
    states = "UNKNOWN IDLE DOWN DRAIN FAIL FAILING CLOUD FUTURE EXTERNAL"
    state = choice(*states.split())(text)
    if state in ("CLOUD", "FUTURE"):
        raise Unsupported(Severity.NOTICE, "the node takes jobs once its spurd registers", "")
    return {"UNKNOWN": "", "IDLE": "", "FAIL": "DRAIN", "FAILING": "DRAIN"}.get(state, state)


def _gres(text: str) -> str:
    counts = parse_gres(text)
    if sum(each.count for each in counts if each.name == "gpu") > MAX_GPUS:
        raise ValueError(f"a node may have at most {MAX_GPUS} GPUs")
    if any(each.count >> 62 for each in counts):
        raise ValueError("a count must be under 4096P")
    if len({(each.name, each.type is None) for each in counts}) > len({e.name for e in counts}):
        raise ValueError("give a name with types or without, not both ways")
    names = {each.name for each in counts if each.count}
    if "gpu" not in names and not names.isdisjoint(SLICE_NAMES):
        raise ValueError("shard and mps are slices of GPUs, and the node has none")
    return text.lower()


_STATUS = [Key("State", "initial_state", _state), Key("Reason", "reason")]
NODE = Schema(
    [
        Key("NodeName", "names", hostlist.expand),
        Key("NodeHostname", "hostname", hostlist.expand),
        Key("NodeAddr", "address", hostlist.expand),
        Key("Port", "port", hostlist.expand_numbers),
        Key("Boards", "boards", _hardware_count),
        Key("SocketsPerBoard", "sockets_per_board", _hardware_count),
        Key("Sockets", "sockets", _hardware_count),
        Key("CoresPerSocket", "cores_per_socket", _hardware_count),
        Key("ThreadsPerCore", "threads_per_core", _hardware_count),
        Key("CPUs", "cpus", _hardware_count),
        Key("Procs", "procs", _hardware_count),
        Key("RealMemory", "memory_mib", parse_mib),
        Key("TmpDisk", "tmp_disk_mib", parse_mib),
        Key("Weight", "weight", parse_limit),
        Key("Feature", "features", words),
        Key("Features", "features", words),
        Key("Gres", "gres", _gres),
        Key(
            "RestrictedCoresPerGPU", "reserved_cores_per_gpu", partial(parse_count, most=MAX_CORES)
        ),
        *_STATUS,
    ],
    [
        unsafe("CoreSpecCount MemSpecLimit"),
        unsafe("CpuSpecList")._replace(harmless=("",)),
        ignored("BcastAddr CpuBind Parameters SuspendTime Topology"),
    ],
)
DOWN_NODES = Schema([Key("DownNodes", "names", hostlist.expand), *_STATUS])
NODE_SET = Schema(
    [Key("NodeSet", "name"), Key("Nodes", "nodes", hostlist.expand), Key("Feature", "feature")]
)


class NodeLines:
    """Collects nodes. DownNodes and NodeSet lines are read after all NodeName lines."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._defaults: dict[str, Any] = {}
        self._sets: dict[str, list[str]] = {}
        self.nodes: dict[str, NodeConfig] = {}

    def add_nodes(self, pairs: list[Pair], gres_types: tuple[str, ...]) -> None:
        where = pairs[0]
        fields = self._defaults | dict(NODE.fields(pairs, self._report))
        names = fields.pop("names", [])
        if where.value.upper() == "DEFAULT":
            self._defaults = fields
            return
        if not where.value.strip(","):
            self._report.error(where, "NodeName names no node", "give a name or a host list")
        if len(self.nodes) + len(names) > hostlist.MAX_HOSTS:
            self._report.error(where, "too many nodes", f"define at most {hostlist.MAX_HOSTS:,}")
            return
        self._check_gres(where, fields.get("gres", ""), gres_types)
        columns = {
            field: self._one_each(where, key, fields.pop(field), len(names))
            for field, key in (
                ("hostname", "NodeHostname"),
                ("address", "NodeAddr"),
                ("port", "Port"),
            )
            if fields.get(field)
        }
        template = self._template(where, {k: v for k, v in fields.items() if v != []})
        if bad := next((name for name in names if not _NAME.fullmatch(name)), None):
            self._report.error(where, f"{bad!r} is not a node name", "use letters, digits, . _ -")
        if twice := self._add(template, names, columns):
            message = f"node {hostlist.compress(twice)[:200]} is defined twice"
            self._report.error(where, message, "remove one definition")

    def add_down_nodes(self, pairs: list[Pair]) -> None:
        fields = {"initial_state": "DOWN"} | dict(DOWN_NODES.fields(pairs, self._report))
        for name in self.resolve(pairs[0], list(fields.pop("names", []))):
            self.nodes[name] = replace(self.nodes[name], **fields)

    def add_set(self, pairs: list[Pair]) -> None:
        fields = dict(NODE_SET.fields(pairs, self._report))
        if fields["name"] in self.nodes or fields["name"] in self._sets:
            self._report.error(pairs[0], f"the name in {pairs[0]} is taken", "choose another")
        featured = [n.name for n in self.nodes.values() if fields.get("feature") in n.features]
        self._sets[fields["name"]] = self.resolve(pairs[0], fields.get("nodes", [])) + featured

    def resolve(self, where: Pair, names: list[str]) -> list[str]:
        """The nodes that `names` stand for: nodes, node sets or ALL."""
        found: list[str] = []
        unknown = []
        for name in dict.fromkeys(names):
            if name in self.nodes:
                found.append(name)
            elif name in self._sets:
                found += self._sets[name]
            elif name.upper() == "ALL":
                found += self.nodes
            else:
                unknown.append(name)
        if unknown:
            message = f"{where} names undefined nodes: {hostlist.compress(unknown)[:200]}"
            self._report.error(where, message, "define them with NodeName or NodeSet")
        return list(dict.fromkeys(found))

    def _add(self, template: NodeConfig, names: list[str], columns: dict[str, Any]) -> list[str]:
        twice = []
        for index, name in enumerate(names):
            if name in self.nodes:
                twice.append(name)
            own = {field: values[index] for field, values in columns.items() if values}
            own.setdefault("address", own.setdefault("hostname", name))
            self.nodes[name] = replace(template, name=name, **own)
        return twice

    def _one_each(self, where: Pair, key: str, values: list[Any], count: int) -> list[Any]:
        if len(values) == 1:
            return values * count
        if len(values) < count:
            message = f"{where} names {count} nodes but {len(values)} {key} values"
            self._report.error(where, message, "give one for all, or one for each")
            return []
        return values

    def _check_gres(self, where: Pair, gres: str, gres_types: tuple[str, ...]) -> None:
        for name in dict.fromkeys(each.name for each in parse_gres(gres)):
            if name not in gres_types:
                message = f"Gres={name} is not honoured, as GresTypes does not list it"
                self._report.add(Severity.NOTICE, where, message, f"add {name} to GresTypes")

    def _template(self, where: Pair, fields: dict[str, Any]) -> NodeConfig:
        """Fill in the sockets and CPUs that the line leaves out."""
        procs, boards = fields.pop("procs", 0), fields.pop("boards", 1)
        per_board, cpus = fields.pop("sockets_per_board", 0), fields.pop("cpus", procs)
        cores, threads = fields.get("cores_per_socket", 1), fields.get("threads_per_core", 1)
        sockets = fields.pop("sockets", boards * per_board)
        sockets = sockets or max(boards, cpus // (cores * threads))
        if cpus not in (sockets * cores, sockets * cores * threads):
            if cpus:
                message = f"CPUs={cpus} is not honoured on {sockets}x{cores}x{threads} threads"
                fix = f"give {sockets * cores * threads}, or the number of cores"
                self._report.add(Severity.NOTICE, where, message, fix)
            cpus = sockets * cores * threads
        if sockets * cores > MAX_CORES or cpus > MAX_CPUS:
            fix = f"a node may have {MAX_CORES} cores and {MAX_CPUS} CPUs"
            self._report.error(where, f"{where} is too large", fix)
        return NodeConfig("", sockets=sockets, cpus=cpus, **fields)
