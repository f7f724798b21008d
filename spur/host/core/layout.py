"""Lays a step's tasks out on what its job holds."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from spur.host.core.routes import device_demand
from spur.host.core.world import World
from spur.host.errors import ErrorCode, Refusal
from spur.host.placement import DeviceDemand, Share, members
from spur.host.records import BATCH_STEP, Job, Part
from spur.host.specs import StepSpec


class _Taken(NamedTuple):
    cpus: int = 0
    memory_mib: int = 0
    devices: int = 0


class _Room(NamedTuple):
    share: Share
    tasks: int
    devices: int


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


def _taken_by_steps(world: World, job: Job) -> dict[str, _Taken]:
    taken: defaultdict[str, _Taken] = defaultdict(_Taken)
    for step in world.state.steps_of_job[job.id]:
        if step.id != BATCH_STEP and not step.spec.overlap:
            for part in world.state.parts_of_step[step.key]:
                cpus, memory_mib, devices = taken[part.node]
                taken[part.node] = _Taken(
                    cpus + part.cpus, memory_mib + part.memory_mib, devices | part.devices
                )
    return taken


class _Layout:
    def __init__(self, world: World, job: Job, spec: StepSpec, step_id: int) -> None:
        self._world, self._job, self._spec, self._step_id = world, job, spec, step_id
        self._asked = asked = spec.resources
        self._cpus_per_task = asked.cpus_per_task or 1
        self._devices: DeviceDemand | None = None
        """None takes over the job's devices."""
        if asked.tres_per_node or asked.tres_per_job:
            self._devices = device_demand(world, asked)

        named = set(world.expand_nodes(asked.required_nodes))
        excluded = set(world.expand_nodes(asked.excluded_nodes))
        self._shares = [
            share
            for share in job.allocation
            if share.node not in excluded and (not named or share.node in named)
        ]
        if not self._shares or named - excluded - {share.node for share in self._shares}:
            raise Refusal(ErrorCode.NO_SUCH_NODES, f"the job holds only {job.node_list}")
        most = min(asked.max_nodes or asked.min_nodes or len(self._shares), len(self._shares))
        if self._devices and self._devices.per_job:
            most = min(most, self._devices.per_job)
        self._max_nodes = min(most, asked.tasks or most)
        self._min_nodes = asked.min_nodes or (1 if asked.tasks else self._max_nodes)
        if self._min_nodes > len(self._shares):
            detail = f"Only allocated {len(self._shares)} nodes asked for {self._min_nodes}"
            raise Refusal(ErrorCode.INVALID_NODE_COUNT, detail)

    def beside(self, taken: Mapping[str, _Taken]) -> list[Part]:
        rooms = [self._room(share, taken.get(share.node, _Taken())) for share in self._shares]
        rooms = self._choose([room for room in rooms if room.tasks])
        wanted = self._asked.tasks or len(rooms) * (self._asked.tasks_per_node or 1)
        if len(rooms) < self._min_nodes or sum(room.tasks for room in rooms) < wanted:
            raise Refusal(self._what_is_lacking())
        ranks = deal(wanted, [room.tasks for room in rooms])
        if not self._spec.cyclic:
            numbers = itertools.count()
            ranks = [list(itertools.islice(numbers, len(each))) for each in ranks]
        devices = self._deal_devices(rooms)
        return [
            self._part(index, room.share, ranks[index], devices[index])
            for index, room in enumerate(rooms)
        ]

    def _room(self, share: Share, taken: _Taken) -> _Room:
        asked, cpus = self._asked, share.cpus - taken.cpus
        most = self._world.config.max_tasks_per_node
        tasks = (most if cpus > 0 else 0) if asked.overcommit else cpus // self._cpus_per_task
        memory_mib = share.memory_mib - taken.memory_mib
        if asked.memory_per_cpu_mib:
            tasks = min(tasks, memory_mib // (asked.memory_per_cpu_mib * self._cpus_per_task))
        devices = self._suitable(share) & ~taken.devices
        needed = share.devices.bit_count() if self._devices is None else self._least_devices()
        if (
            (taken.cpus and not self._spec.exact)
            or memory_mib < (asked.memory_per_node_mib or 0)
            or devices.bit_count() < needed
            or (not asked.tasks and tasks < (asked.tasks_per_node or 1))
        ):
            tasks = 0
        return _Room(share, min(tasks, most, asked.tasks_per_node or most), devices)

    def _suitable(self, share: Share) -> int:
        if self._devices is None:
            return share.devices
        return share.devices & self._devices.suitable(self._world.state.nodes[share.node].devices)

    def _least_devices(self) -> int:
        return max(self._devices.per_node, min(1, self._devices.per_job)) if self._devices else 0

    def _choose(self, rooms: list[_Room]) -> list[_Room]:
        """The first nodes if they are enough, else the roomiest, in the job's order."""
        first = rooms[: self._max_nodes]
        devices = self._devices.per_job if self._devices else 0
        has_devices = sum(room.devices.bit_count() for room in first) >= devices
        if has_devices and sum(room.tasks for room in first) >= (self._asked.tasks or 0):
            return first
        by_size = sorted(rooms, key=lambda r: (-r.devices.bit_count() * devices, -r.tasks))
        chosen = {room.share.node for room in by_size[: self._max_nodes]}
        return [room for room in rooms if room.share.node in chosen]

    def _deal_devices(self, rooms: Sequence[_Room]) -> list[int]:
        if self._devices is None:
            return [room.devices for room in rooms]
        counts = [self._least_devices()] * len(rooms)
        spare = [room.devices.bit_count() - self._least_devices() for room in rooms]
        if (more := self._devices.per_job - sum(counts)) > sum(spare):
            raise Refusal(ErrorCode.INVALID_GRES)
        return [
            sum(1 << index for index in itertools.islice(members(room.devices), count + len(dealt)))
            for room, count, dealt in zip(rooms, counts, deal(more, spare), strict=True)
        ]

    def _part(self, index: int, share: Share, ranks: list[int], devices: int) -> Part:
        needed = min(share.cpus, len(ranks) * self._cpus_per_task)
        per_cpu_mib = self._asked.memory_per_cpu_mib or 0
        return Part(
            self._job.sluid,
            self._step_id,
            share.node,
            index,
            tuple(ranks),
            cpus=needed if self._spec.exact else share.cpus,
            memory_mib=self._asked.memory_per_node_mib or needed * per_cpu_mib,
            devices=devices,
        )

    def _what_is_lacking(self) -> ErrorCode:
        asked, least = self._asked, self._least_devices()
        if sum(self._suitable(s).bit_count() >= least for s in self._shares) < self._min_nodes:
            return ErrorCode.INVALID_GRES
        per_task_mib = (asked.memory_per_cpu_mib or 0) * self._cpus_per_task
        per_node_mib = max(asked.memory_per_node_mib or 0, per_task_mib)
        too_few = sum(s.memory_mib >= per_node_mib for s in self._shares) < self._min_nodes
        if too_few or per_task_mib * (asked.tasks or 1) > sum(s.memory_mib for s in self._shares):
            return ErrorCode.INVALID_TASK_MEMORY
        return ErrorCode.TOO_MANY_CPUS


def deal(count: int, capacities: Sequence[int]) -> list[list[int]]:
    """Deal the numbers below `count` round the table, passing over hands that are full."""
    hands: list[list[int]] = [[] for _ in capacities]
    open_hands, number = list(range(len(capacities))), 0
    while number < count:
        open_hands = [index for index in open_hands if len(hands[index]) < capacities[index]]
        for index in open_hands[: count - number]:
            hands[index].append(number)
            number += 1
    return hands
