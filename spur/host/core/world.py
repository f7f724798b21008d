"""All that the core's modules work on: the state, what follows from it, and what is not stored."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from spur.conf import hostlist
from spur.conf.model import Config
from spur.host.actions import HookPlan
from spur.host.calls import NodeStatus
from spur.host.core.constraints import nodes_matching
from spur.host.core.describe import job_view, partition_view
from spur.host.core.events import Called, Effect, Log, Send
from spur.host.core.ledger import Ledger
from spur.host.core.queue import Queue
from spur.host.core.state import State
from spur.host.core.timers import Timers
from spur.host.errors import ErrorCode, Refusal
from spur.host.hook_calls import HookCall
from spur.host.hooks import Hooks
from spur.host.node_messages import HostInfo, Order, StepKey, Vitals
from spur.host.placement import Demand, Device
from spur.host.records import Action, ActionKey, Counters, Job, Step
from spur.host.sluid import next_sluid
from spur.host.specs import User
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
        self.effects: list[Effect] = []
        self.queue = Queue()
        self.job_timers: Timers[int] = Timers()
        self.node_timers: Timers[str] = Timers()
        self.health_timers: Timers[str] = Timers()
        self.action_timers: Timers[ActionKey] = Timers()
        self.calls_under_way: dict[ActionKey, UnderWay] = {}
        self._viewed: tuple[Job, JobView, dict[str, NodeShare]] | None = None
        self.watched: dict[int, dict[tuple[Hashable, int], Called]] = {}
        """Calls that wait for a change in a job, by job id."""

        nodes = [state.nodes[node.name] for node in self.config.nodes]
        self.ledger = Ledger(nodes, self.hooks, counts_memory=self.config.memory_is_consumed)
        self.ledger.follow(state)
        self.idle_ledger = Ledger(nodes, self.hooks, counts_memory=self.config.memory_is_consumed)
        """Holds nothing, and so tells whether a job could ever fit."""
        self.links: dict[str, Link] = {}
        self.node_of_peer: dict[Hashable, str] = {}
        self.node_statuses: list[NodeStatus | None] = [None] * len(nodes)
        self.ready = 0
        """Nodes that can launch a job."""
        self.expected = 0
        """Nodes that were up before this start and have not called yet. Jobs wait for them."""

        self.partition_nodes = {p.name: self.ledger.mask(p.nodes) for p in self.config.partitions}
        featured = defaultdict(list)
        for node in self.config.nodes:
            for feature in node.features:
                featured[feature].append(node.name)
        self._nodes_with = {name: self.ledger.mask(names) for name, names in featured.items()}
        self.nodes_matching = lru_cache(256)(self._nodes_matching)
        self.nodes_named = lru_cache(256)(self._nodes_named)
        self._could_hold = lru_cache(256)(lambda *need: bool(self.idle_ledger.place(*need)))
        self.expand_nodes = lru_cache(16)(self._expand_nodes)
        self.describe_node_devices = lru_cache(1024)(self._describe_node_devices)

        self.unsettled: dict[int, None] = {}
        """Ids of the jobs to look at again, in order."""
        self.unsettled_actions: dict[ActionKey, None] = {}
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

    def is_operator(self, user: User) -> bool:
        return user.uid in self.setup.operators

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

    def unsettle_actions(self, actions: Iterable[Action]) -> None:
        self.unsettled_actions.update({action.key: None for action in actions})

    def order(self, node: str, order: Order) -> None:
        """Tell a node, if it is connected. Its next registration makes up for what it misses."""
        if link := self.links.get(node):
            self.effects.append(Send(link.peer, order))

    def log(self, level: Literal["debug", "info", "warning", "error"], text: str) -> None:
        self.effects.append(Log(level, text))

    def could_hold(self, demand: Demand, alternatives: Iterable[int]) -> bool:
        """Whether the demand would fit on one of these sets of nodes, if they were idle."""
        return any(self._could_hold(demand, nodes) for nodes in alternatives)

    def expand_hosts(self, names: str) -> tuple[str, ...]:
        """The distinct names in a host list that is not absurdly long for this cluster."""
        try:
            return tuple(dict.fromkeys(hostlist.expand(names, len(self.ledger.index) + 10_000)))
        except ValueError as error:
            raise Refusal(ErrorCode.INVALID_NODE, str(error)) from error

    def _expand_nodes(self, names: str) -> tuple[str, ...]:
        nodes = self.expand_hosts(names)
        if unknown := next((name for name in nodes if name not in self.ledger.index), None):
            raise Refusal(ErrorCode.INVALID_NODE, f"there is no node {unknown}")
        return nodes

    def _nodes_named(self, names: str) -> int:
        return self.ledger.mask(self.expand_nodes(names))

    def _nodes_matching(self, constraint: str) -> list[int]:
        return nodes_matching(constraint, self._nodes_with)

    def _describe_node_devices(self, devices: tuple[Device, ...], used: int) -> tuple[str, str]:
        describe = self.hooks.describe_devices
        return describe(devices), describe(devices, used, unused=True)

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
