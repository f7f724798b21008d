"""The host's side of scheduling: it answers the scheduler plugin, and starts what that chooses."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from spur.conf import hostlist
from spur.conf.model import PartitionState
from spur.host.core import actions, arrays
from spur.host.core.filters import usable_cpus
from spur.host.core.ledger import Ledger, Need, mask_of
from spur.host.core.queue import Kind, QueueWalk, kind_of, wishes_of
from spur.host.core.routes import broken_limit, could_run, need_of
from spur.host.core.timers import NEVER
from spur.host.core.transitions import JOBS, JobEvent, after
from spur.host.core.world import World
from spur.host.errors import PluginFault, Refusal
from spur.host.placement import Share
from spur.host.records import Job, Route
from spur.host.scheduling import LONGEST_S, Forecast, Holding, News, Placement, Sketch, WaitingJob

EFFORT_PER_STEP = 9_000

_RESERVED = (
    "Nodes required for job are DOWN, DRAINED or reserved for jobs in higher priority partitions"
)
_CLOSED = (PartitionState.DOWN, PartitionState.INACTIVE)


class Scheduler:
    """Implements `Scheduling`, where its methods are described."""

    def __init__(self, world: World) -> None:
        self._world, self._queue, self._bookings = world, world.queue, world.bookings
        self.node_count, self.effort = len(world.hardware.nodes), 0
        self.wake_at = NEVER
        self.forecasts: dict[int, tuple[float, str]] = {}
        """When and where jobs should start. Never stored."""
        self._room_version, self._cluster_version = 0, -1
        self._checked: Placement | None = None
        self._fault: str | None = None

    @property
    def has_news(self) -> bool:
        return bool(self._queue.arrived or self._queue.left or self._has_more_room)

    def run(self) -> None:
        """Once in each step."""
        world, queue, bookings = self._world, self._queue, self._bookings
        self.effort = 0
        if not self.has_news and world.now < self.wake_at:
            return
        has_changed = self._cluster_version != world.cluster_version
        news = News(queue.arrived, queue.left, self._has_more_room, bookings.rebooked, has_changed)
        self._room_version += news.has_more_room
        self._cluster_version, bookings.has_more_room = world.cluster_version, False
        queue.arrived, queue.left, bookings.rebooked = [], set(), set()
        for job_id in news.left:
            self.forecasts.pop(job_id, None)
        try:
            self.wake_at, self._fault = world.hooks.schedule_jobs(self, news) or NEVER, None
        except PluginFault as fault:
            self.wake_at, self._fault = NEVER, f"PluginFault: {fault}"
            world.log("error", str(fault))

    def reason(self, leader_id: int, firsts: dict[str, tuple[int, str]]) -> str | None:
        """Why a job waits, if not just for those ahead. `firsts` is a cache for one listing."""
        obstacle = None
        for job in self._queue.entries.get(leader_id, ()):
            if not self.could_run(job):
                obstacle = obstacle or kind_of(job).obstacle
                continue
            if job.partition not in firsts:
                firsts[job.partition] = self._first_in(job.partition)
            first_id, reason = firsts[job.partition]
            if first_id == leader_id or self._fault:
                return self._fault or reason
            obstacle = "Priority"
        return None if obstacle == "Priority" else obstacle

    # What the plugin calls

    @property
    def now(self) -> float:
        return self._world.now

    @property
    def is_spent(self) -> bool:
        return self.effort >= EFFORT_PER_STEP

    @property
    def in_service(self) -> int:
        return self._world.ready | self._world.expected

    def walk(self) -> QueueWalk:
        rows = self._world.state.partitions.rows
        names = [name for name in self._queue.heads if name in rows]
        return QueueWalk(
            self._queue, [n for n in names if rows[n].state not in _CLOSED], self._may_start
        )

    def is_waiting(self, job: WaitingJob) -> bool:
        return self._queue.has(job)

    def nodes_of(self, job: WaitingJob) -> int:
        nodes = 0
        for need in self._needs(job):
            for choice in need.choices:
                nodes |= choice.nodes
        return nodes

    def could_run(self, job: WaitingJob) -> bool:
        kind = kind_of(job)
        if self._may_start(job, effort=0) and not kind.is_fitted:
            kind.is_fitted, self.effort = True, self.effort + 25
            try:
                if not could_run(self._world, needs := self._needs(job), self.in_service):
                    is_possible = could_run(self._world, needs)
                    kind.obstacle = "ReqNodeNotAvail" if is_possible else "BadConstraints"
            except PluginFault as fault:
                self._stall(job, fault)
        return kind.obstacle is None

    def holdings_on(self, node: int) -> Collection[Holding]:
        return self._bookings.on_node[node].values()

    def is_full(self, node: int) -> bool:
        holdings = self._bookings.on_node[node].values()
        cores = sum([each.cores.bit_count() for each in holdings if not each.shares_cores])
        return cores >= self._world.hardware.nodes[node].cores

    def new_sketch(self) -> Sketch:
        return self._world.new_ledger()

    def place(
        self,
        job: WaitingJob,
        sketch: Sketch | None = None,
        *,
        among: int | None = None,
        again: Placement | None = None,
    ) -> Placement | None:
        world, kind = self._world, kind_of(job)
        is_plain = sketch is None and among is None and again is None
        if kind.obstacle or (sketch is None and kind.full_at == self._room_version and not again):
            return None
        ledger = sketch or world.ledger
        assert isinstance(ledger, Ledger), "a sketch must come from new_sketch"
        needs = self._needs(job)
        if self._bookings.has_private_jobs or self._queue.has_had_private_jobs:
            ledger.watch_owners()
        usable = world.ready & ~held if (held := self._bookings.held) else world.ready
        nodes = usable if among is None else among if sketch else among & usable
        proposed = [[each.share for each in held] for held in again.components] if again else ()
        self.effort += 15 + self.node_count // 2000
        try:
            placed = ledger.place(needs, nodes, proposed)
        except (PluginFault, Refusal) as fault:
            self._stall(job, fault)
            return None
        if not placed:
            kind.full_at = (
                self._room_version if is_plain and not self._has_more_room else kind.full_at
            )
            return None
        placement = again or self._placement(needs, placed)
        self.effort += 12 * sum(map(len, placed))
        self._checked = None if sketch else placement
        return placement

    def start(self, job: WaitingJob, placement: Placement) -> bool:
        world = self._world
        is_checked = placement is self._checked and placement.components[0][0].job_id == job.id
        if not (self._queue.has(job) and self._may_start(job, effort=0)):
            return False
        if not is_checked and not self.place(job, again=placement):
            return False
        self._checked = None
        group = world.state.group_of(world.state.jobs[job.id])
        route, *_ = [each for each in group[0].routes if each.partition == job.partition]
        wishes = wishes_of(group, route)
        try:
            allocations = [
                tuple([_described(world, member, holding) for holding in held])
                for (member, _), held in zip(wishes, placement.components, strict=True)
            ]
        except (PluginFault, Refusal) as fault:
            self._stall(job, fault)
            return False
        if group[0].array_id:
            if not (task := self._take_task(job, group[0])):
                return False
            wishes = [(task, route)]
        else:
            self._queue.discard(job.id)
        for (member, route), shares in zip(wishes, allocations, strict=True):
            world.state.jobs[member.id] = member = replace(
                member,
                phase=after(JOBS, member.phase, JobEvent.ALLOCATED),
                routes=_first(route, member.routes),
                allocation=shares,
                node_list=hostlist.compress([share.node for share in shares]),
                started_at=world.now,
                reason="None",
            )
            world.log("debug", f"JobId={member.id} has {member.node_list} in {route.partition}")
            actions.begin(world, member)
            self.effort += 40 + 5 * len(shares)
        return True

    def expect(self, job: WaitingJob, forecast: Forecast | None) -> None:
        if not forecast or forecast.start > self.now + LONGEST_S / 2:
            self.forecasts.pop(job.id, None)
        elif self._queue.has(job):
            names = [each.share.node for each in forecast.placement.components[0]]
            self.forecasts[job.id] = forecast.start, hostlist.compress(names)

    @property
    def _has_more_room(self) -> bool:
        return self._bookings.has_more_room or self._cluster_version != self._world.cluster_version

    def _take_task(self, job: WaitingJob, row: Job) -> Job | None:
        """The row of the array's task that is to start."""
        world, queue = self._world, self._queue
        if world.relatives.is_throttled(row):  # Another of its rows has taken the last turn.
            queue.discard(job.id)
            world.unsettle([job.id])
            self._bookings.has_more_room = True
            return None
        task = arrays.split_first(world, row) if row.array_tasks else row
        throttle = world.state.arrays[row.array_id].throttle
        if (
            task is row
            or row.awaits
            or throttle == world.relatives.arrays[row.array_id].started + 1
        ):
            queue.discard(job.id)
        else:
            queue.keep(world.state.jobs[job.id])
        return task

    def _needs(self, job: WaitingJob) -> list[Need]:
        kind, row = kind_of(job), self._world.state.jobs.get(job.id)
        if not kind.needs:
            kind.needs = [
                need_of(self._world, each.spec.resources, route) for each, route in kind.wishes
            ]
        owner = (row or kind.wishes[0][0]).user.uid
        return [replace(need, uid=owner, job_id=job.id + n) for n, need in enumerate(kind.needs)]

    def _placement(self, needs: Sequence[Need], placed: Sequence[Sequence[Share]]) -> Placement:
        index = self._world.hardware.index
        components = [
            [need.holding(index[share.node], share) for share in shares]
            for need, shares in zip(needs, placed, strict=True)
        ]
        nodes, need = mask_of([each.node for held in components for each in held]), needs[0]
        is_second_best = len(placed[0]) < need.demand.wanted_nodes or (
            len(need.choices) > 1 and bool(nodes & ~need.choices[0].nodes)
        )
        return Placement(components, nodes, is_second_best)

    def _may_start(self, job: WaitingJob, effort: int = 4) -> bool:
        """As far as is known without asking the selector."""
        self.effort += effort
        if (kind := kind_of(job)).judged_at != self._world.cluster_version:
            kind.judged_at, kind.is_fitted, kind.needs = self._world.cluster_version, False, []
            kind.obstacle = self._obstacle(kind)
        return kind.obstacle is None

    def _obstacle(self, kind: Kind) -> str | None:
        for job, route in kind.wishes:
            if not (partition := self._world.state.partitions.get(route.partition)):
                return "PartitionConfig"
            if partition.state in _CLOSED:
                return f"Partition{partition.state.title()}"
            if limit := broken_limit(route, partition.config):
                return limit[0]
            try:
                need_of(self._world, job.spec.resources, route)
            except Refusal:
                return "BadConstraints"
        return None

    def _stall(self, job: WaitingJob, fault: Exception) -> None:
        """Until the cluster has changed."""
        self._world.log("error", f"JobId={job.id} cannot be placed: {fault}")
        kind_of(job).obstacle = f"PluginFault: {fault}"

    def _first_in(self, partition: str) -> tuple[int, str]:
        job = next(each for each in self._queue.heads[partition] if self.could_run(each))
        return job.id, _RESERVED if self.place(job) else "Resources"


def _first(route: Route, routes: tuple[Route, ...]) -> tuple[Route, ...]:
    return routes if routes[0] is route else (route, *[r for r in routes if r is not route])


def _described(world: World, job: Job, holding: Holding) -> Share:
    share, asked = holding.share, job.spec.resources
    if asked.spare_cores or asked.spare_threads:
        usable = usable_cpus(world.hardware.nodes[holding.node], asked)
        share = replace(share, cpus=min(share.cpus, usable))
    if not share.devices and not share.amounts:
        return share
    devices = world.hardware.devices[holding.node]
    return replace(share, gres=world.describe_share(devices, share.devices, share.amounts))
