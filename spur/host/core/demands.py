"""Fills in what a user has left open, from the partition's and the cluster's defaults."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from spur.conf import hostlist
from spur.conf.model import PartitionConfig
from spur.conf.units import MAX_COUNT, format_mib
from spur.host.core.filters import usable_cpus
from spur.host.core.world import World
from spur.host.devices import DeviceDemand
from spur.host.errors import ErrorCode, Refusal
from spur.host.placement import Demand
from spur.host.specs import Resources


def demand_of(world: World, asked: Resources, partition: PartitionConfig) -> Demand:
    """Raises Refusal."""
    devices, modes = device_demands(world, asked, partition), world.config.select_parameters
    asked = with_implied_tasks(asked, devices)
    demand = replace(
        _layout(world, asked, partition, devices),
        cpus_per_task=asked.cpus_per_task or 1,
        max_tasks_per_socket=asked.tasks_per_socket or 0,
        max_tasks_per_core=asked.tasks_per_core or int("CR_ONE_TASK_PER_CORE" in modes),
        max_threads_per_core=asked.threads_per_core or 0,
        cores_in_a_row=_cores_in_a_row(asked, modes),
        whole_sockets="CR_SOCKET" in modes or "CR_SOCKET_MEMORY" in modes,
        exclusive=asked.exclusive
        or asked.isolation == "TOPO"
        or partition.exclusive in ("NODE", "TOPO"),
        least_loaded=partition.least_loaded or "CR_LLN" in modes,
        contiguous=asked.contiguous,
    )
    demand = _with_memory(world, demand, asked, partition)
    if asked.min_cpus or asked.min_cpus_per_node:
        demand = _with_least_cpus(world, demand, asked.min_cpus_per_node or 0, asked.min_cpus or 0)
    if asked.spare_cores or asked.spare_threads:
        nodes = (world.state.nodes[name].config for name in partition.nodes)
        room = (usable_cpus(node, asked) // demand.cpus_per_task for node in nodes)
        fitting = [tasks for tasks in room if tasks >= demand.min_tasks_per_node]
        most = min([demand.max_tasks_per_node, *fitting])
        demand = replace(demand, exclusive=True, max_tasks_per_node=most)
    return demand


def device_demands(
    world: World, asked: Resources, partition: PartitionConfig | None
) -> tuple[DeviceDemand, ...]:
    """A step has no partition."""
    return world.hooks.device_demands(asked, partition) if asked.speaks_of_devices else ()


def with_implied_tasks(asked: Resources, devices: Sequence[DeviceDemand]) -> Resources:
    """A count of devices for each task, beside one for the job or each node, counts the tasks."""
    for each in (each for each in devices if each.per_task):
        if each.per_job and not asked.tasks:
            asked = replace(asked, tasks=each.per_job // each.per_task * each.tasks_sharing)
        if each.per_node and not asked.tasks_per_node:
            tasks = each.per_node // each.per_task * each.tasks_sharing
            asked = replace(asked, tasks_per_node=tasks)
    return asked


def _layout(
    world: World, asked: Resources, partition: PartitionConfig, devices: Sequence[DeviceDemand]
) -> Demand:
    """The nodes, and the tasks on them."""
    if asked.overcommit and _needs_devices_by_task(asked, devices):
        asked = replace(asked, overcommit=False)
    tasks, per_node = (0, None) if asked.overcommit else (asked.tasks or 0, asked.tasks_per_node)
    most_per_node = world.config.max_tasks_per_node
    required = world.expand_nodes(asked.required_nodes) if asked.required_nodes else ()
    if asked.distribution.over_nodes == "ARBITRARY" and required:
        tasks, per_node = 0, max(Counter(hostlist.expand(asked.required_nodes)).values())
    max_nodes = asked.max_nodes or asked.min_nodes or MAX_COUNT
    if len(required) > min(max_nodes, asked.tasks or MAX_COUNT):
        required = ()  # More nodes are named than are needed, so the list is one to choose from.
    choices = world.choices_for(asked.constraint) if asked.constraint else ()
    counted = min((sum(count for _, count in each.quotas) for each in choices), default=0)
    min_nodes = max(asked.min_nodes or 1, len(required), counted)
    if asked.tasks and (asked.tasks_per_node or asked.overcommit):
        min_nodes = max(min_nodes, -(-asked.tasks // (asked.tasks_per_node or most_per_node)))
    if (least := max(asked.min_nodes or 1, counted)) > max_nodes:
        detail = f"it asks for at least {least} nodes and at most {max_nodes}"
        raise Refusal(ErrorCode.INVALID_NODE_COUNT, detail)
    if min_nodes > max_nodes or (asked.tasks and asked.tasks < min_nodes):
        detail = f"{asked.tasks} tasks cannot be laid out on the nodes asked for"
        raise Refusal(ErrorCode.INVALID_TASK_COUNT, detail)
    if (per_node or 0) > most_per_node:
        raise Refusal(ErrorCode.INVALID_TASK_COUNT, f"MaxTasksPerNode is {most_per_node}")
    min_nodes = max(min_nodes, min(partition.min_nodes, max_nodes, tasks or MAX_COUNT))
    max_nodes = max(min_nodes, min(max_nodes, partition.max_nodes))
    wants_most = (asked.max_nodes and not asked.use_min_nodes) or (asked.spread and tasks)
    sharing = max([each.tasks_sharing for each in devices], default=1)
    return Demand(
        min_nodes=min_nodes,
        wanted_nodes=max_nodes if wants_most else min_nodes,
        max_nodes=max_nodes,
        tasks=tasks,
        min_tasks_per_node=sharing if tasks else per_node or sharing,
        max_tasks_per_node=per_node or (most_per_node if tasks else sharing),
        spread=asked.spread,
        devices=tuple(
            _without_tasks(each, asked) if asked.overcommit else each for each in devices
        ),
        required_nodes=required,
    )


def _needs_devices_by_task(asked: Resources, devices: Sequence[DeviceDemand]) -> bool:
    """Whether a mere total could be split over nodes in parts that no task can use."""
    is_open = asked.tasks and not asked.tasks_per_node and (asked.max_nodes or asked.min_nodes) != 1
    return bool(is_open) and any(each.per_task > 1 for each in devices)


def _without_tasks(devices: DeviceDemand, asked: Resources) -> DeviceDemand:
    """For a job that gets CPUs for one task on each node, and devices for them all."""
    if not devices.per_task:
        return devices
    if asked.tasks and not asked.tasks_per_node:
        return replace(devices, per_task=0, tasks_sharing=1, per_job=devices.on_a_node(asked.tasks))
    per_node = devices.on_a_node(asked.tasks_per_node or 1)
    return replace(devices, per_task=0, tasks_sharing=1, per_node=per_node, per_job=0)


def _cores_in_a_row(asked: Resources, modes: Sequence[str]) -> int:
    default = "BLOCK" if "CR_CORE_DEFAULT_DIST_BLOCK" in modes else "CYCLIC"
    return {"BLOCK": MAX_COUNT, "CYCLIC": 0, "FCYCLIC": 1}[
        asked.distribution.over_sockets or default
    ]


def _with_least_cpus(world: World, demand: Demand, on_each: int, in_all: int) -> Demand:
    """CPUs come as room for tasks, whether or not the job starts that many."""
    if any(each.per_task for each in demand.devices):  # More tasks would bring more devices.
        by_node, by_job = -(-on_each // demand.min_tasks_per_node), -(-in_all // demand.least_tasks)
        return replace(demand, cpus_per_task=max(demand.cpus_per_task, by_node, by_job))
    on_each, in_all = (-(-cpus // demand.cpus_per_task) for cpus in (on_each, in_all))
    least = max(demand.min_tasks_per_node, on_each)
    most = max(demand.max_tasks_per_node, least)
    tasks = demand.tasks and max(demand.tasks, demand.min_nodes * least)
    demand = replace(demand, tasks=tasks, min_tasks_per_node=least, max_tasks_per_node=most)
    if in_all <= demand.least_tasks:
        return demand
    return replace(demand, tasks=in_all, max_tasks_per_node=world.config.max_tasks_per_node)


def _with_memory(
    world: World, demand: Demand, asked: Resources, partition: PartitionConfig
) -> Demand:
    config = world.config
    per_node = per_cpu = 0
    if not (is_by_device := any(each.memory_each_mib for each in demand.devices)):
        per_node, per_cpu = _first_set(
            (asked.memory_per_node_mib, asked.memory_per_cpu_mib),
            (partition.default_memory_per_node_mib, partition.default_memory_per_cpu_mib),
            (config.default_memory_per_node_mib, config.default_memory_per_cpu_mib),
        )
    most_per_node, most_per_cpu = _first_set(
        (partition.max_memory_per_node_mib, partition.max_memory_per_cpu_mib),
        (config.max_memory_per_node_mib, config.max_memory_per_cpu_mib),
    )
    if (most_per_node or most_per_cpu) and not (per_node or per_cpu or is_by_device):
        in_all, for_each_cpu = world.roomiest(partition.name)
        per_node = min(most_per_node, in_all)
        per_cpu = 0 if most_per_node else min(most_per_cpu, for_each_cpu)
    if per_node > most_per_node > 0:
        detail = f"partition {partition.name} has MaxMemPerNode={format_mib(most_per_node)}"
        raise Refusal(ErrorCode.INVALID_TASK_MEMORY, detail)
    demand = replace(
        demand,
        memory_per_node_mib=per_node,
        memory_per_cpu_mib=per_cpu,
        max_memory_mib=most_per_node,
        whole_memory=config.memory_is_consumed and not (per_node or per_cpu or is_by_device),
    )
    return _with_cpus_for_memory(world, demand, most_per_cpu) if most_per_cpu else demand


def _with_cpus_for_memory(world: World, demand: Demand, most_per_cpu: int) -> Demand:
    factor = max(1, -(-demand.memory_per_cpu_mib // most_per_cpu))
    devices = tuple(
        replace(d, cpus_each=max(d.cpus_each * factor, -(-d.memory_each_mib // most_per_cpu)))
        for d in demand.devices
    )
    demand = replace(
        demand,
        cpus_per_task=demand.cpus_per_task * factor,
        memory_per_cpu_mib=-(-demand.memory_per_cpu_mib // factor),
        devices=devices,
    )
    return _with_least_cpus(world, demand, -(-demand.memory_per_node_mib // most_per_cpu), 0)


def _first_set(*pairs: tuple[int | None, int | None]) -> tuple[int, int]:
    first, second = next((pair for pair in pairs if pair != (None, None)), (0, 0))
    return first or 0, second or 0
