"""sinfo: list partitions and nodes."""

from collections.abc import Hashable

from spur.cli.options import Option, Table, Values, clusters_option, print_cluster, unsupported
from spur.cli.session import Failure, Session
from spur.cli.views import json, node_states
from spur.cli.views.columns import Layout
from spur.cli.views.facts import Viewer
from spur.cli.views.json.nodes import SINFO_GROUPING
from spur.cli.views.node_fields import Line, NodeFields, state_rank
from spur.conf.schema import words
from spur.host.calls import Listing, ListNodes, NodeStatus
from spur.host.errors import Refusal
from spur.host.records import Partition

OPTIONS = Table(
    "sinfo",
    "",
    [
        Option("-a --all", "also hidden partitions", variable="SINFO_ALL"),
        clusters_option(),
        Option("-d --dead", "only nodes that do not respond"),
        Option("-e --exact", "join only nodes with equal numbers"),
        Option("-o --format=FORMAT", "columns, such as '%P %.6D'", variable="SINFO_FORMAT"),
        Option("-O --Format=FIELDS", "columns, such as NodeList:12,GresUsed"),
        Option("--helpstate", "list the states that --states takes"),
        Option("--hide", "no hidden partitions"),
        Option("--json", "print JSON"),
        Option("-R --list-reasons", "why nodes are down or drained"),
        Option("-l --long", "more columns"),
        Option("--noconvert", "sizes in MiB, as always"),
        Option("-N --Node", "a line for each node in each partition"),
        Option("-n --nodes=HOSTS", "only these nodes"),
        Option("-h --noheader", "no header line"),
        Option("-p --partition=NAMES", "only these", words, "SINFO_PARTITION"),
        Option("-r --responding", "only nodes that respond"),
        Option("-S --sort=FIELDS", "order, such as P,-t", variable="SINFO_SORT"),
        Option(
            "-t --states=STATES",
            "only nodes in these; + is and, ~ is not",
            node_states.parse_filter,
        ),
        Option("-s --summarize", "a line for each partition"),
        *unsupported("""
            --federation -F,--future -i,--iterate= --local -T,--reservation
            -v,--verbose --yaml[=]
        """),
    ],
)

_FORMATS = [
    ({"summarize"}, "%#P %.5a %.10l %.16F %N"),
    ({"list-reasons", "long"}, "%20E %12U %19H %6t %N"),
    ({"list-reasons"}, "%20E %9u %19H %N"),
    ({"Node", "long"}, "%#N  %.6D %.#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E"),
    ({"Node"}, "%#N  %.6D %.#P %6t"),
    ({"long"}, "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %.11i %N"),
    (set(), "%#P %.5a %.10l %.6D %.6t %N"),
]


async def main(session: Session) -> int:
    values, operands = OPTIONS.read(session)
    if OPTIONS.print_help(session, values):
        return 0
    if "helpstate" in values:
        session.print("\n".join(node_states.NAMES))
        return 0
    if operands:
        raise Failure(f"Unrecognized option: {operands[0][:64]}")
    print_cluster(session, values)
    try:
        listing = await session.call(ListNodes(values.get("nodes")), Listing)
        is_partial = "json" in values and "nodes" in values
        whole = await session.call(ListNodes(), Listing) if is_partial else listing
    except Refusal as refusal:
        raise session.fail("slurm_load_partitions: ", refusal) from None

    known = NodeFields(Viewer(session, listing.now), listing.cluster, exact="exact" in values)
    if "json" in values:
        layout = known.fields.long_layout(session, SINFO_GROUPING)
    elif "Format" in values:
        layout = known.fields.long_layout(session, values["Format"])
    else:
        default = next(text for options, text in _FORMATS if options <= values.keys())
        layout = known.fields.short_layout(session, values.get("format", default))
    lines = _lines(listing, values, known, layout)
    if order := values.get("sort", "N" if "Node" in values else "").replace("#P", ""):
        known.fields.sort(lines, order)
    if "json" in values:
        json.print_sinfo(session, whole, lines)
    else:
        layout.print(session, lines, values)
    return 0


def _lines(listing: Listing, values: Values, known: NodeFields, layout: Layout[Line]) -> list[Line]:
    """In the order of the partitions, and within each from the most troubled state down."""
    names = [column.field.name for column in layout.columns]
    node_keys = [known.node_keys[name] for name in names if name in known.node_keys]
    partition_keys = [known.partition_keys[name] for name in names if name in known.partition_keys]
    nodes = {
        status.node.config.name: (status, tuple([key(status) for key in node_keys]))
        for status in listing.nodes
        if _is_wanted(status, values)
    }
    groups: dict[Hashable, dict[Hashable, tuple[Partition, dict[str, NodeStatus]]]] = {}
    for partition in _partitions(listing, values):
        group = groups.setdefault(tuple(key(partition) for key in partition_keys), {})
        members = [name for name in partition.config.nodes if name in nodes]
        for name in members:
            status, shown = nodes[name]
            key = (name, partition.config.name) if "Node" in values else shown
            (group.get(key) or group.setdefault(key, (partition, {})))[1][name] = status
        if partition_keys and not members and "Node" not in values:
            group.setdefault(None, (partition, {}))

    position = {name: index for index, name in enumerate(nodes)}.__getitem__
    lines: list[Line] = []
    for group in groups.values():
        found = (
            Line(p, [members[n] for n in sorted(members, key=position)])
            for p, members in group.values()
        )
        lines += sorted(found, key=state_rank, reverse=True)
    return lines


def _partitions(listing: Listing, values: Values) -> list[Partition]:
    if "partition" in values:
        return [each for each in listing.partitions if each.config.name in values["partition"]]
    shows_all = "all" in values and "hide" not in values
    return [each for each in listing.partitions if shows_all or not each.config.hidden]


def _is_wanted(status: NodeStatus, values: Values) -> bool:
    states = status.states
    if ("responding" if "NOT_RESPONDING" in states else "dead") in values:
        return False
    if "states" in values:
        return bool(values["states"](states))
    return "list-reasons" not in values or states[0] == "DOWN" or "DRAIN" in states
