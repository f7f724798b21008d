"""Finds the partitions that a job could run in, and refuses one that could never run."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from spur.conf.model import PartitionConfig, PartitionState
from spur.conf.units import MAX_COUNT, UNLIMITED, format_duration, format_mib
from spur.host.core.demands import demand_of
from spur.host.core.filters import choices_of, filters_of
from spur.host.core.ledger import Need
from spur.host.core.usage import ALONE, Tenancy
from spur.host.core.world import World
from spur.host.devices import Binding, DeviceDemand
from spur.host.errors import ErrorCode, Refusal
from spur.host.placement import Demand
from spur.host.records import Route
from spur.host.specs import JobSpec, Resources

_MOST_REMEMBERED = 4096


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


def need_of(world: World, asked: Resources, route: Route, uid: int = 0) -> Need:
    """Raises Refusal."""
    name, tenancy = route.partition, ALONE
    if partition := world.state.partitions.get(name):
        limits = (
            route.jobs_per_core,
            partition.config.max_cpus_per_node,
            partition.config.max_cpus_per_socket,
        )
        tenancy = ALONE if limits == ALONE[1:] else Tenancy(name, *limits)
    choices = choices_of(world, asked, route)
    return Need(route.demand, choices, name, tenancy, route.is_private, uid)


def could_run(world: World, needs: Sequence[Need], among: int = -1) -> bool:
    """Whether a group's components would fit together on these nodes, if those were idle."""
    return world.idle_ledger.place(needs, among) is not None


def plain_route(world: World, asked: Resources, partition: PartitionConfig) -> Route:
    """With no time limit, and unchecked. Raises Refusal."""
    if asked.oversubscribe and (asked.exclusive or asked.isolation):
        raise Refusal(ErrorCode.UNSPECIFIED, "a job cannot be both exclusive and oversubscribed")
    demand = demand_of(world, asked, partition)
    exclusive = asked.isolation or ("NODE" if asked.exclusive else partition.exclusive)
    exclusive = "NODE" if demand.exclusive and exclusive != "TOPO" else exclusive
    may_share = partition.jobs_per_core > 1 and partition.exclusive not in ("NODE", "TOPO")
    is_forced = may_share and partition.oversubscribe == "FORCE"
    is_willing = may_share and asked.oversubscribe
    is_open = is_forced or (may_share and not demand.exclusive)
    return Route(
        partition.name,
        demand,
        exclusive=exclusive,
        oversubscribe="YES" if is_willing else "OK" if is_open else "NO",
        jobs_per_core=partition.jobs_per_core if is_forced or is_willing else 1,
    )


def growing_demands(full: Demand) -> Iterator[tuple[str, Demand]]:
    """The demand's resources added one by one: its CPUs, each kind of device, and its memory."""
    demand = replace(
        full, devices=(), memory_per_node_mib=0, memory_per_cpu_mib=0, whole_memory=False
    )
    yield "CPUs", demand
    for wanted in full.devices:
        loose = replace(wanted, memory_each_mib=0, cpus_each=0, binding=Binding.PREFERRED)
        yield wanted.kind, replace(demand, devices=(*demand.devices, loose))
        demand = replace(demand, devices=(*demand.devices, replace(wanted, memory_each_mib=0)))
        if demand.devices[-1] != loose:
            yield f"CPUs for each {wanted.kind}", demand
    if demand != full:
        yield "memory", full


def _partition_names(world: World, spec: JobSpec) -> list[str]:
    if not (given := spec.partition or world.config.default_partition):
        raise Refusal(ErrorCode.NO_DEFAULT_PARTITION)
    names = list(dict.fromkeys(given.split(",")))
    for name in names:
        if name not in world.partition_nodes:
            raise Refusal(ErrorCode.INVALID_PARTITION, f"invalid partition specified: {name}")
    return names


def _checked_route(world: World, spec: JobSpec, name: str) -> Route:
    partition, known = world.state.partitions[name], world.known_routes
    if partition.state in (PartitionState.DRAIN, PartitionState.INACTIVE):
        raise Refusal(ErrorCode.PARTITION_UNAVAILABLE)
    limits, asked = partition.config, spec.resources
    if not (route := known.get((name, asked))):
        route = plain_route(world, asked, limits)
        if not could_run(world, [need_of(world, asked, route)]):
            raise _why_it_never_fits(world, asked, route)
        if len(known) >= _MOST_REMEMBERED:
            known.clear()
        known[name, asked] = route
    time_limit_min = spec.time_limit_min or limits.default_time_min or limits.max_time_min
    route = replace(route, time_limit_min=min(time_limit_min, UNLIMITED))
    if world.config.enforce_partition_limits != "NO" and (limit := broken_limit(route, limits)):
        raise limit[1]
    return route


def _why_it_never_fits(world: World, asked: Resources, route: Route) -> Refusal:
    """Name the first resource that is too much, and how much of it there is."""
    need, full = need_of(world, asked, route), route.demand
    options = [option for option, _ in filters_of(world, asked, route)]
    options += ["--constraint"] * bool(asked.constraint)
    where = f"partition {route.partition}"
    where += f", less the nodes that {' and '.join(options)} rules out," * bool(options)

    def lacks(demand: Demand) -> bool:
        return not could_run(world, [replace(need, demand=demand)])

    nodes = f"{full.min_nodes} node{'s' * (full.min_nodes > 1)}"
    bare = Demand(min_nodes=full.min_nodes, max_nodes=full.max_nodes, contiguous=full.contiguous)
    if not could_run(world, [replace(need, demand=bare, tenancy=ALONE)]):
        code = ErrorCode.TOO_MANY_CPUS if full.min_nodes > 1 else ErrorCode.NO_SUCH_NODES
        return Refusal(code, f"{where} cannot provide {nodes}" + " in a row" * full.contiguous)
    if full.required_nodes and lacks(replace(bare, required_nodes=full.required_nodes)):
        return Refusal(ErrorCode.NO_SUCH_NODES, f"{where} lacks the nodes that the job requires")
    what = next((what for what, demand in growing_demands(full) if lacks(demand)), None)
    if what is None:
        return Refusal(ErrorCode.NO_SUCH_NODES, "the selector has no place for the job")
    on_nodes = f" on {nodes}" if full.min_nodes == full.max_nodes else ""
    partition = world.state.partitions[route.partition].config
    code, wanted, most = _shortage(world, what, full, partition)
    return Refusal(code, f"{where} cannot provide {wanted}{on_nodes}: {most}")


def _shortage(
    world: World, what: str, full: Demand, partition: PartitionConfig
) -> tuple[ErrorCode, str, str]:
    """The error, what is asked for, and what there is."""
    indexes, code = world.hardware.indexes(partition.nodes), ErrorCode.NO_SUCH_NODES
    nodes = [world.hardware.nodes[index] for index in indexes]
    kinds = {tuple(world.hardware.devices[index]) for index in indexes}
    if what == "memory":
        each = max([devices.memory_each_mib for devices in full.devices], default=0)
        per = "device" if each else "CPU" if full.memory_per_cpu_mib else "node"
        size = format_mib(each or full.memory_per_cpu_mib or full.memory_per_node_mib)
        most = min(max(node.memory_mib for node in nodes), full.max_memory_mib or MAX_COUNT)
        return code, f"{size} of memory per {per}", f"a node gives at most {format_mib(most)}"
    if wanted := next((each for each in full.devices if each.kind == what), None):
        suitable = [[each for each in devices if wanted.suits(each)] for devices in kinds]
        is_sliced = any(each.part_of is not None for devices in suitable for each in devices)
        combine = max if is_sliced and not wanted.may_split else sum
        most = max(combine([0, *(each.capacity or 1 for each in devices)]) for devices in suitable)
        holder = "one device" if combine is max else "a node"
        return code, _counted(wanted), f"{holder} has at most {most}"
    limit = f"a node has at most {max(node.cpus for node in nodes)} CPUs"
    for key, cpus in (
        ("Node", partition.max_cpus_per_node),
        ("Socket", partition.max_cpus_per_socket),
    ):
        limit += f", with MaxCPUsPer{key}={cpus}" * (cpus != UNLIMITED)
    if any(each.reserved_cores for devices in kinds for each in devices):
        limit += ", and keeps some for jobs with GPUs"
    elif what == "CPUs" and full.least_cpus > sum(node.cpus for node in nodes):
        code = ErrorCode.TOO_MANY_CPUS
    if what == "CPUs":
        return code, f"{full.least_tasks} x {full.cpus_per_task} CPUs", limit
    is_bound = any(each.binding is Binding.ENFORCED for each in full.devices)
    return code, f"{full.least_cpus} CPUs {'near' if is_bound else 'for'} its devices", limit


def _counted(devices: DeviceDemand) -> str:
    if devices.per_task:
        return f"{devices.kind}:{devices.per_task} per task"
    if devices.per_job:
        return f"{devices.kind}:{devices.per_job}"
    return f"{devices.kind}:{devices.per_node} per node"
