"""Turns what a user asked for into demands, and refuses what could never run."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from spur.conf.model import NodeConfig, PartitionConfig, PartitionState
from spur.conf.units import MAX_COUNT, UNLIMITED, format_duration, format_mib
from spur.host.core.world import World
from spur.host.errors import ErrorCode, Refusal
from spur.host.placement import Demand, DeviceDemand
from spur.host.records import Route
from spur.host.specs import JobSpec, Resources


def find_routes(world: World, spec: JobSpec) -> tuple[Route, ...]:
    """The partitions in which the job could run. Raises Refusal if there is none."""
    routes, refusals = [], []
    for name in _partition_names(world, spec):
        try:
            routes.append(_checked_route(world, spec, name))
        except Refusal as refusal:
            refusals.append(refusal)
    if not routes or (refusals and world.config.enforce_partition_limits == "ALL"):
        raise refusals[0]
    return tuple(routes)


def broken_limit(route: Route, partition: PartitionConfig) -> tuple[str, Refusal] | None:
    """The limit that keeps a job from starting, as squeue's reason and as a refusal."""
    if route.time_limit_min > partition.max_time_min:
        most = format_duration(60 * partition.max_time_min)
        detail = f"partition {partition.name} has MaxTime={most}"
        return "PartitionTimeLimit", Refusal(ErrorCode.INVALID_TIME_LIMIT, detail)
    if route.demand.min_nodes > partition.max_nodes:
        detail = f"partition {partition.name} has MaxNodes={partition.max_nodes}"
    elif route.demand.min_nodes < partition.min_nodes:
        detail = f"partition {partition.name} has MinNodes={partition.min_nodes}"
    else:
        return None
    return "PartitionNodeLimit", Refusal(ErrorCode.INVALID_NODE_COUNT, detail)


def candidates(world: World, resources: Resources, route: Route, among: int = -1) -> list[int]:
    """The nodes that the job would take: a set for each alternative. Raises Refusal."""
    nodes = world.partition_nodes.get(route.partition, 0) & among
    if resources.required_nodes:
        named = world.nodes_named(resources.required_nodes)
        if not route.demand.required_nodes:
            nodes &= named
    if resources.excluded_nodes:
        nodes &= ~world.nodes_named(resources.excluded_nodes)
    if resources.spare_cores or resources.spare_threads:
        least = route.demand.min_cpus_per_node
        nodes &= world.ledger.mask(
            node.name for node in world.config.nodes if usable_cpus(node, resources) >= least
        )
    if resources.constraint:
        return [nodes & matching for matching in world.nodes_matching(resources.constraint)]
    return [nodes]


def usable_cpus(node: NodeConfig, asked: Resources) -> int:
    """For a job that takes whole nodes, less what it leaves to the system."""
    return node.cpus - (asked.spare_cores or 0) * node.cpus_per_core - (asked.spare_threads or 0)


def could_run(world: World, wishes: Sequence[tuple[Resources, Route]], among: int = -1) -> bool:
    """Whether a group's components would fit together on these nodes, if those were idle."""
    needs = [(route.demand, candidates(world, asked, route, among)) for asked, route in wishes]
    if len(needs) == 1:
        return world.could_hold(*needs[0])
    return world.idle_ledger.place_together(needs) is not None


def device_demand(world: World, resources: Resources) -> DeviceDemand:
    if not resources.tres_per_node and not resources.tres_per_job:
        return DeviceDemand()
    if (demand := world.hooks.device_demand(resources)) is None:
        raise Refusal(ErrorCode.INVALID_GRES, "this cluster has no GresTypes")
    return demand


def _partition_names(world: World, spec: JobSpec) -> list[str]:
    if not (given := spec.partition or world.config.default_partition):
        raise Refusal(ErrorCode.NO_DEFAULT_PARTITION)
    names = list(dict.fromkeys(given.split(",")))
    for name in names:
        if name not in world.partition_nodes:
            raise Refusal(ErrorCode.INVALID_PARTITION, f"invalid partition specified: {name}")
    return names


def _checked_route(world: World, spec: JobSpec, name: str) -> Route:
    partition = world.state.partitions[name]
    if partition.state in (PartitionState.DRAIN, PartitionState.INACTIVE):
        raise Refusal(ErrorCode.PARTITION_UNAVAILABLE)
    limits = partition.config
    time_limit_min = spec.time_limit_min or limits.default_time_min or limits.max_time_min
    route = Route(name, _demand(world, spec.resources, limits), min(time_limit_min, UNLIMITED))
    nodes = candidates(world, spec.resources, route)
    if not world.could_hold(route.demand, nodes):
        raise _why_it_never_fits(world, route, nodes)
    if world.config.enforce_partition_limits != "NO" and (limit := broken_limit(route, limits)):
        raise limit[1]
    return route


def _demand(world: World, asked: Resources, partition: PartitionConfig) -> Demand:
    tasks, per_node = (0, None) if asked.overcommit else (asked.tasks or 0, asked.tasks_per_node)
    devices = device_demand(world, asked)
    required = world.expand_nodes(asked.required_nodes) if asked.required_nodes else ()
    max_nodes = asked.max_nodes or asked.min_nodes or MAX_COUNT
    if len(required) > min(max_nodes, asked.tasks or MAX_COUNT):
        required = ()  # More nodes are named than are needed, so the list is one to choose from.
    min_nodes = max(asked.min_nodes or 1, len(required))
    if asked.tasks and (asked.tasks_per_node or asked.overcommit):
        most_per_node = asked.tasks_per_node or world.config.max_tasks_per_node
        min_nodes = max(min_nodes, -(-asked.tasks // most_per_node))
    if (asked.min_nodes or 1) > max_nodes:
        detail = f"it asks for at least {asked.min_nodes} nodes and at most {max_nodes}"
        raise Refusal(ErrorCode.INVALID_NODE_COUNT, detail)
    if min_nodes > max_nodes or (asked.tasks and asked.tasks < min_nodes):
        detail = f"{asked.tasks} tasks cannot be laid out on the nodes asked for"
        raise Refusal(ErrorCode.INVALID_TASK_COUNT, detail)
    if (per_node or 0) > world.config.max_tasks_per_node:
        detail = f"MaxTasksPerNode is {world.config.max_tasks_per_node}"
        raise Refusal(ErrorCode.INVALID_TASK_COUNT, detail)
    min_nodes = max(min_nodes, min(partition.min_nodes, max_nodes, tasks or MAX_COUNT))
    max_nodes = max(min_nodes, min(max_nodes, partition.max_nodes))
    per_node_mib, per_cpu_mib = _memory(world, asked, partition)
    demand = Demand(
        min_nodes=min_nodes,
        wanted_nodes=max_nodes if asked.max_nodes else min_nodes,
        max_nodes=max_nodes,
        tasks=tasks,
        min_tasks_per_node=1 if tasks else per_node or 1,
        max_tasks_per_node=per_node or (world.config.max_tasks_per_node if tasks else 1),
        cpus_per_task=asked.cpus_per_task or 1,
        memory_per_node_mib=per_node_mib,
        memory_per_cpu_mib=per_cpu_mib,
        whole_memory=not per_node_mib and not per_cpu_mib,
        one_thread_per_core=asked.one_thread_per_core,
        exclusive=asked.exclusive,
        devices=devices,
        required_nodes=required,
    )
    if asked.min_cpus or asked.min_cpus_per_node:
        demand = _with_least_cpus(world, demand, asked)
    if asked.spare_cores or asked.spare_threads:
        nodes = (world.state.nodes[name].config for name in partition.nodes)
        room = (usable_cpus(node, asked) // demand.cpus_per_task for node in nodes)
        fitting = [tasks for tasks in room if tasks >= demand.min_tasks_per_node]
        most = min([demand.max_tasks_per_node, *fitting])
        demand = replace(demand, exclusive=True, max_tasks_per_node=most)
    return demand


def _with_least_cpus(world: World, demand: Demand, asked: Resources) -> Demand:
    """CPUs come as room for tasks, whether or not the job starts that many."""
    on_each, in_all = (
        -(-(cpus or 0) // demand.cpus_per_task)
        for cpus in (asked.min_cpus_per_node, asked.min_cpus)
    )
    least = max(demand.min_tasks_per_node, on_each)
    most = max(demand.max_tasks_per_node, least)
    demand = replace(demand, min_tasks_per_node=least, max_tasks_per_node=most)
    if in_all <= demand.least_tasks:
        return demand
    return replace(demand, tasks=in_all, max_tasks_per_node=world.config.max_tasks_per_node)


def _memory(world: World, asked: Resources, partition: PartitionConfig) -> tuple[int, int]:
    for per_node, per_cpu in (
        (asked.memory_per_node_mib, asked.memory_per_cpu_mib),
        (partition.default_memory_per_node_mib, partition.default_memory_per_cpu_mib),
        (world.config.default_memory_per_node_mib, world.config.default_memory_per_cpu_mib),
    ):
        if per_node is not None or per_cpu is not None:
            return per_node or 0, per_cpu or 0
    return 0, 0


def _why_it_never_fits(world: World, route: Route, nodes: list[int]) -> Refusal:
    """Add the demand's resources one by one, and name the first that is too much."""
    for demand, code, wanted in _growing_demands(route.demand):
        if not world.could_hold(demand, nodes):
            where = f"partition {route.partition}"
            if nodes != [world.partition_nodes[route.partition]]:
                where += ", less the nodes that the job rules out,"
            return Refusal(code, f"{where} cannot provide {wanted}")
    return Refusal(ErrorCode.NO_SUCH_NODES, "the selector has no place for the job")


def _growing_demands(full: Demand) -> Iterator[tuple[Demand, ErrorCode, str]]:
    nodes = f"{full.min_nodes} node{'s' * (full.min_nodes > 1)}"
    demand = Demand(min_nodes=full.min_nodes, max_nodes=full.max_nodes)
    yield demand, ErrorCode.TOO_MANY_CPUS if full.min_nodes > 1 else ErrorCode.NO_SUCH_NODES, nodes

    demand = replace(demand, required_nodes=full.required_nodes)
    yield demand, ErrorCode.NO_SUCH_NODES, "the nodes that the job requires"

    demand = replace(full, devices=DeviceDemand(), memory_per_node_mib=0, memory_per_cpu_mib=0)
    cpus = f"{full.least_tasks} x {full.cpus_per_task} CPUs"
    on_nodes = f" on {nodes}" if full.min_nodes == full.max_nodes else ""
    yield demand, ErrorCode.TOO_MANY_CPUS, cpus + on_nodes

    devices = full.devices
    kind = f"{devices.name}:{devices.type}" if devices.type else devices.name
    count = f"{devices.per_job}" if devices.per_job else f"{devices.per_node} per node"
    yield replace(demand, devices=devices), ErrorCode.NO_SUCH_NODES, f"{kind}:{count}{on_nodes}"

    per = "CPU" if full.memory_per_cpu_mib else "node"
    size = format_mib(full.memory_per_cpu_mib or full.memory_per_node_mib)
    yield full, ErrorCode.NO_SUCH_NODES, f"{size} of memory per {per}"
