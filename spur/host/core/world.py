"""All that the core's modules work on: the state, what follows from it, and what is not stored."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from spur.conf import hostlist
from spur.conf.model import Config
from spur.host.actions import HookPlan
from spur.host.calls import NodeStatus
from spur.host.core.bookings import Bookings
from spur.host.core.constraints import Choice, choices_for
from spur.host.core.describe import job_view, partition_view
from spur.host.core.events import Called, Effect, Log, Send
from spur.host.core.ledger import Hardware, Ledger
from spur.host.core.queue import Queue
from spur.host.core.relatives import Relatives
from spur.host.core.state import State
from spur.host.core.timers import Timers
from spur.host.devices import Amounts, Device, chosen_of
from spur.host.errors import ErrorCode, Refusal
from spur.host.hook_calls import HookCall
from spur.host.hooks import Hooks
from spur.host.node_messages import HostInfo, Order, StepKey, Vitals
from spur.host.records import Action, ActionKey, Counters, Dependency, Job, Node, Route, Step
from spur.host.sluid import next_sluid
from spur.host.specs import Resources, User
from spur.host.views import JobView, NodeShare


class Setup(NamedTuple):
    """What the shell has found out for the core, which can look nothing up itself."""

    config: Config
    hooks: Hooks
    plan: HookPlan
    operators: frozenset[int] = frozenset({0})
    sole_user: int | None = None
    """The only uid that the nodes can run jobs as, if they are not root."""
    first_job_id: int = 1
    keeps_history: bool = False


class UnderWay(NamedTuple):
    call: HookCall
    since: float


@dataclass
class Link:
    """A node's connection."""

    peer: Hashable
    host: HostInfo
    vitals: Vitals
    strays: set[StepKey] = field(default_factory=set)
    """Steps that it runs and should not. No job starts there until they are gone."""


class World:
    def __init__(self, setup: Setup, state: State, now: float) -> None:
        self.setup, self.config, self.hooks = setup, setup.config, setup.hooks
        self.plan, self.has_admission = setup.plan, bool(setup.hooks.implementers("admit_job"))
        self.state, self.now, self.started_at = state, now, now
        self.keeps_history = setup.keeps_history
        self.effects: list[Effect] = []
        self.queue = Queue(self.tier_of, self._is_too_long)
        self.job_timers: Timers[int] = Timers()
        self.node_timers: Timers[str] = Timers()
        self.health_timers: Timers[str] = Timers()
        self.action_timers: Timers[ActionKey] = Timers()
        self.calls_under_way: dict[ActionKey, UnderWay] = {}
        self._viewed: tuple[Job, JobView, dict[str, NodeShare]] | None = None
        self.watched: dict[int, dict[tuple[Hashable, int], Called]] = {}
        """Calls that wait for a change in a job, by job id."""

        nodes = [state.nodes[node.name] for node in self.config.nodes]
        alike: dict[tuple[Device, ...], tuple[Device, ...]] = {}
        devices = [alike.setdefault(node.devices, node.devices) for node in nodes]
        self.hardware = Hardware((node.config for node in nodes), devices)
        self.ledger = self.new_ledger()
        self.bookings = Bookings(state, self.hardware, self.ledger)
        self.idle_ledger = self.new_ledger()
        """Holds nothing, and so tells whether a job could ever fit."""
        for index in range(len(nodes)):
            self.idle_ledger.set_node(index, ())
        self.known_routes: dict[tuple[str, Resources], Route] = {}
        self.cluster_version = 0
        """Goes up when nodes or partitions change, so that waiting jobs are judged anew."""
        self.links: dict[str, Link] = {}
        self.node_of_peer: dict[Hashable, str] = {}
        self.node_statuses: list[NodeStatus | None] = [None] * len(nodes)
        self.ready = 0
        """Nodes that can launch a job."""
        self.expected = 0
        """Nodes that were up before this start and have not called yet. Jobs wait for them."""

        self.external = self.hardware.mask(n.name for n in self.config.nodes if n.is_external)
        self.partition_nodes = {p.name: self.hardware.mask(p.nodes) for p in self.config.partitions}
        featured = defaultdict(list)
        for node in self.config.nodes:
            for feature in node.features:
                featured[feature].append(node.name)
        self._nodes_with = {name: self.hardware.mask(names) for name, names in featured.items()}
        self.choices_for = lru_cache(256)(self._choices_for)
        self.nodes_with_least = lru_cache(64)(self._nodes_with_least)
        self.one_of_equal = lru_cache(1024)(int)
        """So that the jobs that have the same set of nodes share it."""
        self.nodes_named = lru_cache(256)(self._nodes_named)
        self.expand_nodes = lru_cache(16)(self._expand_nodes)
        self.describe_node_devices = lru_cache(1024)(self._describe_node_devices)
        self.describe_share = lru_cache(4096)(self._describe_share)
        self.device_variables = lru_cache(4096)(self._device_variables)
        self.task_variables = lru_cache(64)(self._task_variables)
        self.roomiest = lru_cache(256)(self._roomiest)

        self.upstream: dict[tuple[Dependency, ...], set[int]] = {}
        """Kept while one id of a request is dealt with, as an array's rows all ask the same."""
        self.rows_to_make = 0
        """How many more this step may, for work that can wait."""
        self.unsettled: dict[int, None] = {}
        """Ids of the jobs to look at again, in order."""
        self.unsettled_actions: dict[ActionKey, None] = {}
        self.relatives = Relatives(state, self.unsettle)
        state.partitions.watch(self._forget_partition_views)
        state.actions.watch(self._unsettle_action)
        state.jobs.watch(self._unsettle_job)
        state.steps.watch(self._unsettle_owner)
        state.actions.watch(self._unsettle_owner)

    @property
    def counters(self) -> Counters:
        return self.state.counters.get("") or Counters()

    @property
    def next_job_id(self) -> int:
        return max(self.counters.next_job_id, self.setup.first_job_id)

    def new_sluid(self) -> int:
        sluid = next_sluid(self.config.cluster_name, self.counters.last_sluid, self.now)
        self.state.counters[""] = Counters(self.counters.next_job_id, sluid)
        return sluid

    def new_job_id(self) -> tuple[int, int]:
        """With a SLUID for its first run."""
        job_id = self.next_job_id
        sluid = next_sluid(self.config.cluster_name, self.counters.last_sluid, self.now)
        self.state.counters[""] = Counters(job_id + 1, sluid)
        return job_id, sluid

    def is_operator(self, user: User) -> bool:
        return user.uid in self.setup.operators

    def only_sees_own(self, user: User, what: str = "jobs") -> bool:
        """`what` is a word of PrivateData."""
        return what in self.config.private_data and not self.is_operator(user)

    def is_lost(self, node: str) -> bool:
        return self.state.nodes[node].is_down and node not in self.links

    def view_of(self, job: Job, node: str) -> JobView:
        """As a hook on `node` sees it. The nodes of a wide job ask one after another."""
        if not node:
            return job_view(job)
        if not self._viewed or self._viewed[0] is not job:
            view = job_view(job)
            self._viewed = job, view, {share.node: share for share in view.shares}
        return replace(self._viewed[1], shares=(self._viewed[2][node],))

    @cached_property
    def partition_views(self) -> msgspec.Raw:
        nodes, rows = self.state.nodes.rows, self.state.partitions.rows
        views = {name: partition_view(partition, nodes) for name, partition in rows.items()}
        return msgspec.Raw(msgspec.msgpack.encode(views))

    def unsettle(self, job_ids: Iterable[int]) -> None:
        self.unsettled.update(dict.fromkeys(job_ids))

    def unsettle_actions(self, actions: Iterable[Action]) -> None:
        self.unsettled_actions.update({action.key: None for action in actions})

    def order(self, node: str, order: Order) -> None:
        """Tell a node, if it is connected. Its next registration makes up for what it misses."""
        if link := self.links.get(node):
            self.effects.append(Send(link.peer, order))

    def log(self, level: Literal["debug", "info", "warning", "error"], text: str) -> None:
        self.effects.append(Log(level, text))

    def new_ledger(self) -> Ledger:
        return Ledger(self.hardware, self.hooks, counts_memory=self.config.memory_is_consumed)

    def describe_again(self, index: int, node: Node) -> None:
        self.hardware.nodes[index], self.hardware.devices[index] = node.config, node.devices
        self.bookings.node_changed(index)
        self.idle_ledger.set_node(index, ())
        self.known_routes.clear()
        self.roomiest.cache_clear()
        self.cluster_version += 1

    def tier_of(self, partition: str) -> int:
        row = self.state.partitions.get(partition)
        return row.config.priority_tier if row else 0

    def _is_too_long(self, route: Route) -> bool:
        row = self.state.partitions.get(route.partition)
        return bool(row and route.time_limit_min > row.config.max_time_min)

    def expand_hosts(self, names: str) -> tuple[str, ...]:
        """The distinct names in a host list that is not absurdly long for this cluster."""
        try:
            return tuple(dict.fromkeys(hostlist.expand(names, len(self.hardware.index) + 10_000)))
        except ValueError as error:
            raise Refusal(ErrorCode.INVALID_NODE, str(error)) from error

    def _expand_nodes(self, names: str) -> tuple[str, ...]:
        nodes = self.expand_hosts(names)
        if unknown := next((name for name in nodes if name not in self.hardware.index), None):
            raise Refusal(ErrorCode.INVALID_NODE, f"there is no node {unknown}")
        return nodes

    def _nodes_named(self, names: str) -> int:
        return self.hardware.mask(self.expand_nodes(names))

    def _choices_for(self, constraint: str) -> list[Choice]:
        return choices_for(constraint, self._nodes_with)

    def _nodes_with_least(self, field: str, least: int) -> int:
        nodes = self.hardware.nodes
        return self.hardware.mask(node.name for node in nodes if getattr(node, field) >= least)

    def _describe_node_devices(
        self, devices: Sequence[Device], whole: int, amounts: Amounts
    ) -> tuple[str, str]:
        """All that it has, and what is in use."""
        describe, used = self.hooks.describe_devices, chosen_of(whole, amounts)
        return describe(devices), describe(devices, used, unused=True)

    def _describe_share(self, devices: Sequence[Device], whole: int, amounts: Amounts) -> str:
        return self.hooks.describe_devices(devices, chosen_of(whole, amounts))

    def _device_variables(
        self, devices: Sequence[Device], whole: int, amounts: Amounts, is_batch: bool
    ) -> dict[str, str | None]:
        return self.hooks.device_environment(devices, chosen_of(whole, amounts), is_batch)

    def _task_variables(
        self,
        devices: Sequence[Device],
        whole: int,
        amounts: Amounts,
        binding: str,
        sockets: Sequence[int],
    ) -> tuple[dict[str, str | None], ...]:
        return self.hooks.task_environment(devices, chosen_of(whole, amounts), binding, sockets)

    def _roomiest(self, partition: str) -> tuple[int, int]:
        """The most memory that one of its nodes has in all, and for each CPU."""
        names = self.state.partitions[partition].config.nodes
        nodes = [self.hardware.nodes[index] for index in self.hardware.indexes(names)]
        return (
            max([node.memory_mib for node in nodes], default=1),
            max([1, *(node.memory_mib // node.cpus for node in nodes)]),
        )

    def _unsettle_job(self, old: Job | None, new: Job | None) -> None:
        if job := new or old:
            self.unsettled[job.id] = self.unsettled[job.leader_id] = None
            if old and job.sluid in self.state.starting and old.phase is not job.phase:
                self.unsettle_actions(self.state.starting[job.sluid])

    def _unsettle_action(self, old: Action | None, new: Action | None) -> None:
        if action := new or old:
            self.unsettled_actions[action.key] = None
            if not new:
                self.unsettle_actions(self.state.controller_actions[action.job_id])

    def _forget_partition_views(self, *_: object) -> None:
        vars(self).pop("partition_views", None)

    def _unsettle_owner(self, old: Step | Action | None, new: Step | Action | None) -> None:
        if row := new or old:
            job = self.state.jobs.get(row.job_id)
            self.unsettled[row.job_id] = self.unsettled[job.leader_id if job else row.job_id] = None
