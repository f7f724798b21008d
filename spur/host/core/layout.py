"""Lays a step's tasks out on its job's shares, beside the steps that run there."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from spur.conf import hostlist
from spur.host.core.claims import as_bytes, cpu_set
from spur.host.core.demands import device_demands, with_implied_tasks
from spur.host.core.world import World
from spur.host.devices import Chosen, DeviceDemand, chosen_of, members, split_chosen
from spur.host.errors import ErrorCode, Refusal
from spur.host.placement import Share
from spur.host.records import BATCH_STEP, Job, Part
from spur.host.specs import Resources, StepSpec


class _Taken(NamedTuple):
    cpus: int
    memory_mib: int
    devices: Counter[int]
    cpu_ids: int = 0


class _Room(NamedTuple):
    share: Share
    tasks: int
    devices: Sequence[Chosen]
    """What is free for each of the step's device demands."""


_NOTHING = _Taken(0, 0, Counter())


def lay_out(world: World, job: Job, spec: StepSpec, step_id: int) -> list[Part]:
    """Raises Refusal: NODES_BUSY if only other steps are in the way."""
    layout = _Layout(world, job, spec, step_id)
    parts = layout.beside({})
    if spec.overlap or not (taken := _taken_by_steps(world, job)):
        return parts
    try:
        return layout.beside(taken)
    except Refusal:
        raise Refusal(ErrorCode.NODES_BUSY) from None


def as_inherited(step: Resources, job: Resources) -> Resources:
    """With what the job has asked of its tasks and devices, where the step leaves that open."""
    taken = ["distribution"] * (not step.distribution.over_nodes)
    taken += ["tres_bind"] * (not step.tres_bind)
    if not step.asks_for_devices:
        taken += ["tres_per_task", "tasks_per_gpu"]
    if step.tres_per_node.lower().removeprefix("gres/") != "none":
        taken += ["cpus_per_tres"] * (not step.cpus_per_task and not step.cpus_per_tres)
        has_memory = (step.memory_per_node_mib, step.memory_per_cpu_mib) != (None, None)
        taken += ["memory_per_tres"] * (not has_memory and not step.memory_per_tres)
    inherited = {name: getattr(job, name) for name in taken}
    if job.distribution.over_nodes == "ARBITRARY" and "distribution" in taken:
        is_whole = not step.required_nodes and step.tasks in (None, job.tasks)
        inherited |= (
            {"required_nodes": job.required_nodes}
            if is_whole
            else {"distribution": step.distribution}
        )
    return replace(step, **inherited)


@lru_cache(64)
def task_sockets(core_set: int, cores_per_socket: int, tasks: int) -> tuple[int, ...]:
    """The socket that each of a node's tasks belongs on, dealt over the job's cores there."""
    cores = Counter(core // cores_per_socket for core in members(core_set))
    room = [-(-tasks * count // cores.total()) for count in cores.values()]
    hands = zip(cores, deal(tasks, room), strict=True)
    return tuple(s for _, s in sorted((task, socket) for socket, hand in hands for task in hand))


def _taken_by_steps(world: World, job: Job) -> dict[str, _Taken]:
    taken: defaultdict[str, _Taken] = defaultdict(lambda: _NOTHING)
    for step in world.state.steps_of_job[job.id]:
        if step.id != BATCH_STEP and not step.spec.overlap:
            for part in world.state.parts_of_step[step.key]:
                cpus, memory_mib, devices, ids = taken[part.node]
                held = Counter(chosen_of(part.devices, part.amounts))
                taken[part.node] = _Taken(
                    cpus + part.cpus,
                    memory_mib + part.memory_mib,
                    devices + held,
                    ids | int.from_bytes(part.cpu_ids, "little"),
                )
    return taken


class _Layout:
    def __init__(self, world: World, job: Job, spec: StepSpec, step_id: int) -> None:
        self._world, self._job, self._spec, self._step_id = world, job, spec, step_id
        self._own = device_demands(world, spec.resources, None)
        self._asked = asked = with_implied_tasks(spec.resources, self._own)
        self._cpus_per_task = asked.cpus_per_task or 1
        self._wanted = self._with_inherited_devices()

        named = set(world.expand_nodes(asked.required_nodes))
        excluded = set(world.expand_nodes(asked.excluded_nodes))
        self._shares = [
            share
            for share in job.allocation[spec.first_node :]
            if share.node not in excluded and (not named or share.node in named)
        ]
        if not self._shares or named - excluded - {share.node for share in self._shares}:
            raise Refusal(ErrorCode.NO_SUCH_NODES, f"the job holds only {job.node_list}")
        most = min(asked.max_nodes or asked.min_nodes or len(self._shares), len(self._shares))
        most = min([most, *(each.per_job for each in self._wanted if each.per_job)])
        self._max_nodes = min(most, asked.tasks or most)
        self._min_nodes = asked.min_nodes or (1 if asked.tasks else self._max_nodes)
        if self._min_nodes > len(self._shares):
            detail = f"Only allocated {len(self._shares)} nodes asked for {self._min_nodes}"
            raise Refusal(ErrorCode.INVALID_NODE_COUNT, detail)

    def beside(self, taken: Mapping[str, _Taken]) -> list[Part]:
        rooms = [self._room(share, taken.get(share.node, _NOTHING)) for share in self._shares]
        rooms = self._choose([room for room in rooms if room.tasks])
        wanted = self._asked.tasks or len(rooms) * (self._asked.tasks_per_node or 1)
        if len(rooms) < self._min_nodes or sum(room.tasks for room in rooms) < wanted:
            raise Refusal(self._what_is_lacking(wanted))
        ranks = self._deal_ranks(wanted, rooms)
        counts = [self._deal_devices(n, rooms, ranks) for n in range(len(self._wanted))]
        return [
            self._part(index, room, ranks[index], [each[index] for each in counts], taken)
            for index, room in enumerate(rooms)
        ]

    def _with_inherited_devices(self) -> list[DeviceDemand]:
        """A demand with no count stands for all that the job has of its kind."""
        counted = [each for each in self._own if each.on_a_node(1)]
        wanted = [replace(d, per_job=0, per_node=0) if d.per_task else d for d in counted]
        if self._spec.resources.asks_for_devices and not self._spec.inherits_devices:
            return wanted
        rates = {each.name: each for each in self._own}
        return wanted + [
            replace(rates.get(each.name) or DeviceDemand(each.name), type=each.type)
            for each in self._job.demand.devices
            if all(each.name != own.name for own in wanted)
        ]

    def _room(self, share: Share, taken: _Taken) -> _Room:
        asked, cpus = self._asked, share.cpus - taken.cpus
        most = self._world.config.max_tasks_per_node
        tasks = (most if cpus > 0 else 0) if asked.overcommit else cpus // self._cpus_per_task
        memory_mib = share.memory_mib - taken.memory_mib
        if asked.memory_per_cpu_mib:
            tasks = min(tasks, memory_mib // (asked.memory_per_cpu_mib * self._cpus_per_task))
        free = [self._free(wanted, share, taken) for wanted in self._wanted]
        for wanted, its_free in zip(self._wanted, free, strict=True):
            count = sum(its_free.values())
            if wanted.per_task:
                tasks = min(tasks, count // wanted.per_task * wanted.tasks_sharing)
            elif count < (wanted.on_a_node(1) or sum(self._free(wanted, share, _NOTHING).values())):
                tasks = 0
        if (
            (taken.cpus and not self._is_exact)
            or memory_mib < (asked.memory_per_node_mib or 0)
            or (not asked.tasks and tasks < (asked.tasks_per_node or 1))
        ):
            tasks = 0
        return _Room(share, min(tasks, most, asked.tasks_per_node or most), free)

    @property
    def _is_exact(self) -> bool:
        return self._spec.exact or any(each.cpus_each for each in self._wanted)

    def _free(self, wanted: DeviceDemand, share: Share, taken: _Taken) -> Chosen:
        devices = self._world.state.nodes[share.node].devices
        return {
            index: left
            for index, count in share.chosen.items()
            if wanted.suits(device := devices[index])
            and (left := count - taken.devices[index] * device.is_consumed) > 0
        }

    def _choose(self, rooms: list[_Room]) -> list[_Room]:
        """The first nodes if they are enough, else the roomiest, in the job's order."""

        def totals(room: _Room) -> list[int]:
            pairs = zip(self._wanted, room.devices, strict=True)
            return [*(sum(free.values()) for wanted, free in pairs if wanted.per_job), room.tasks]

        needed = [*(each.per_job for each in self._wanted if each.per_job), self._asked.tasks or 0]
        first = rooms[: self._max_nodes]
        if all(sum(has) >= need for *has, need in zip(*map(totals, first), needed, strict=True)):
            return first
        by_size = sorted(rooms, key=totals, reverse=True)
        chosen = {room.share.node for room in by_size[: self._max_nodes]}
        return [room for room in rooms if room.share.node in chosen]

    def _deal_ranks(self, count: int, rooms: Sequence[_Room]) -> list[list[int]]:
        how, capacities = self._asked.distribution, [room.tasks for room in rooms]
        if how.over_nodes == "ARBITRARY":
            return self._ranks_as_listed(count, rooms)
        ranks = deal(count, capacities)
        if how.over_nodes == "CYCLIC":
            return ranks
        counts = list(map(len, ranks))
        if how.over_nodes == "PLANE":
            return deal(count, counts, how.plane or 1)
        if (
            "CR_PACK_NODES" in self._world.config.select_parameters
            if how.pack is None
            else how.pack
        ):
            counts = [
                1 + len(more)
                for more in deal(count - len(rooms), [n - 1 for n in capacities], count)
            ]
        return deal(count, counts, count)

    def _ranks_as_listed(self, count: int, rooms: Sequence[_Room]) -> list[list[int]]:
        listed, ranks = hostlist.expand(self._asked.required_nodes), defaultdict(list)
        for rank, node in enumerate(listed[:count]):
            ranks[node].append(rank)
        hands = [ranks[room.share.node] for room in rooms]
        if sum(map(len, hands)) < count or not all(hands):
            detail = "an arbitrary distribution needs a host for each task, and a task on each host"
            raise Refusal(ErrorCode.INVALID_TASK_COUNT, detail)
        if any(len(hand) > room.tasks for hand, room in zip(hands, rooms, strict=True)):
            raise Refusal(ErrorCode.TOO_MANY_CPUS)
        return hands

    def _deal_devices(
        self, number: int, rooms: Sequence[_Room], ranks: list[list[int]]
    ) -> list[int]:
        """How many of one demand's devices each node gives."""
        wanted, free = self._wanted[number], [sum(room.devices[number].values()) for room in rooms]
        if not wanted.on_a_node(1):
            return free
        counts = [wanted.on_a_node(len(each)) for each in ranks]
        spare = [has - least for has, least in zip(free, counts, strict=True)]
        if (more := wanted.per_job - sum(counts)) > sum(spare):
            raise Refusal(ErrorCode.INVALID_GRES)
        while more > 0:
            turn = max(1, more // len(counts))
            for index in range(len(counts)):
                extra = min(turn, more, free[index] - counts[index])
                counts[index], more = counts[index] + extra, more - extra
        return counts

    def _part(
        self,
        index: int,
        room: _Room,
        ranks: list[int],
        counts: list[int],
        taken: Mapping[str, _Taken],
    ) -> Part:
        share, chosen = room.share, dict[int, int]()
        for free, count in zip(room.devices, counts, strict=True):
            for device, left in free.items():
                if amount := min(count, left):
                    chosen[device], count = amount, count - amount
        rates = list(zip(self._wanted, counts, strict=True))
        for_devices = sum(wanted.cpus_each * count for wanted, count in rates)
        devices_mib = sum(wanted.memory_each_mib * count for wanted, count in rates)
        if self._job.demand.exclusive and self._spec.inherits_devices:
            # The job has more devices than it asked CPUs and memory for.
            for_devices, devices_mib = (
                min(for_devices, share.cpus),
                min(devices_mib, share.memory_mib),
            )
        needed = min(share.cpus, max(len(ranks) * self._cpus_per_task, for_devices))
        memory_mib = max(
            self._asked.memory_per_node_mib or needed * (self._asked.memory_per_cpu_mib or 0),
            devices_mib,
        )
        others = taken.get(share.node, _NOTHING)
        if for_devices > share.cpus - others.cpus:
            raise Refusal(ErrorCode.TOO_MANY_CPUS)
        if memory_mib > share.memory_mib - others.memory_mib:
            raise Refusal(ErrorCode.INVALID_TASK_MEMORY)
        cpus = needed if self._is_exact else share.cpus
        node, ids = self._world.state.nodes[share.node], b""
        if cpus < share.cpus:
            free_ids = members(cpu_set(share, node.config) & ~others.cpu_ids)
            ids = as_bytes(sum([1 << cpu for cpu in itertools.islice(free_ids, cpus)]))
        held = split_chosen(node.devices, chosen)
        place = self._job.sluid, self._step_id, share.node, index
        return Part(*place, tuple(ranks), cpus, memory_mib, *held, ids)

    def _what_is_lacking(self, tasks: int) -> ErrorCode:
        asked = self._asked
        for wanted in self._wanted:
            has = [sum(self._free(wanted, share, _NOTHING).values()) for share in self._shares]
            if sum(count >= wanted.on_a_node(1) for count in has) < self._min_nodes or (
                sum(has) < wanted.on_a_node(tasks)
            ):
                return ErrorCode.INVALID_GRES
        per_task_mib = (asked.memory_per_cpu_mib or 0) * self._cpus_per_task
        per_node_mib = max(asked.memory_per_node_mib or 0, per_task_mib)
        too_few = sum(s.memory_mib >= per_node_mib for s in self._shares) < self._min_nodes
        if too_few or per_task_mib * (asked.tasks or 1) > sum(s.memory_mib for s in self._shares):
            return ErrorCode.INVALID_TASK_MEMORY
        return ErrorCode.TOO_MANY_CPUS


def deal(count: int, capacities: Sequence[int], at_a_time: int = 1) -> list[list[int]]:
    """Deal the numbers below `count` round the table, passing over hands that are full."""
    hands: list[list[int]] = [[] for _ in capacities]
    open_hands, numbers, left = list(range(len(capacities))), itertools.count(), count
    while left:
        open_hands = [index for index in open_hands if len(hands[index]) < capacities[index]]
        for index in open_hands[:left]:
            turn = min(at_a_time, left, capacities[index] - len(hands[index]))
            hands[index] += itertools.islice(numbers, turn)
            left -= turn
    return hands
