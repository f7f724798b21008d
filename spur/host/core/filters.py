"""The nodes that a job's own options rule out."""

from collections.abc import Iterator

from spur.conf.model import NodeConfig
from spur.host.core.constraints import Choice
from spur.host.core.world import World
from spur.host.records import Route
from spur.host.specs import Resources


def choices_of(world: World, asked: Resources, route: Route) -> list[Choice]:
    """In order of preference. Raises Refusal."""
    nodes = world.partition_nodes.get(route.partition, 0)
    for _, kept in filters_of(world, asked, route):
        nodes = world.one_of_equal(nodes & kept)
    if not asked.constraint and not asked.prefer:
        return [Choice(nodes)]
    preferred = world.choices_for(asked.prefer) if asked.prefer else []
    accepted = world.choices_for(asked.constraint) if asked.constraint else [Choice(nodes)]
    return [
        Choice(world.one_of_equal(nodes & each.nodes), each.quotas)
        for each in (*preferred, *accepted)
    ]


def filters_of(world: World, asked: Resources, route: Route) -> Iterator[tuple[str, int]]:
    """Each option but for features, with the nodes that it keeps."""
    if asked.required_nodes:
        named = world.nodes_named(asked.required_nodes)  # Refuses one that has gone.
        if not route.demand.required_nodes:
            yield "--nodelist", named
    if world.external and not asked.is_external:
        yield "State=EXTERNAL", ~world.external
    if asked.excluded_nodes:
        yield "--exclude", ~world.nodes_named(asked.excluded_nodes)
    if asked.sockets_per_node:
        yield "--sockets-per-node", world.nodes_with_least("sockets", asked.sockets_per_node)
    if least := asked.cores_per_socket:
        yield "--cores-per-socket", world.nodes_with_least("cores_per_socket", least)
    if (least := asked.threads_per_core or 1) > 1:
        yield "--threads-per-core", world.nodes_with_least("threads_per_core", least)
    if asked.tmp_disk_mib:
        yield "--tmp", world.nodes_with_least("tmp_disk_mib", asked.tmp_disk_mib)
    if asked.spare_cores or asked.spare_threads:
        least, nodes = route.demand.min_cpus_per_node, world.hardware.nodes
        roomy = (node.name for node in nodes if usable_cpus(node, asked) >= least)
        yield "--core-spec" if asked.spare_cores else "--thread-spec", world.hardware.mask(roomy)


def usable_cpus(node: NodeConfig, asked: Resources) -> int:
    """For a job that takes whole nodes, less what it leaves to the system."""
    return node.cpus - (asked.spare_cores or 0) * node.cpus_per_core - (asked.spare_threads or 0)
