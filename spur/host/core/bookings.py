"""Who holds what on the real cluster. It follows from the rows."""

import math
from collections import Counter

from spur.host.core.ledger import Hardware, Ledger
from spur.host.core.state import State
from spur.host.records import Action, Job, Phase
from spur.host.scheduling import LONGEST_S, Holding


class Bookings:
    def __init__(self, state: State, hardware: Hardware, ledger: Ledger) -> None:
        self._hardware, self._ledger = hardware, ledger
        self.on_node: list[dict[int, Holding]] = [{} for _ in hardware.nodes]
        """By job id."""
        self._holds: Counter[int] = Counter()
        self.held = 0
        """Nodes that an action keeps new jobs off."""
        self.touched: set[int] = set()
        """Nodes whose status has changed, until someone clears this."""
        self.rebooked: set[int] = set()
        """The same for their holdings, and for the scheduler."""
        self.has_more_room = self.has_private_jobs = False
        self._moments = [(holdings.values(),) for holdings in self.on_node]
        for node, moments in enumerate(self._moments):
            ledger.set_node(node, moments)
        state.jobs.watch(self._follow_job)
        state.actions.watch(self._follow_action)

    def node_changed(self, node: int) -> None:
        self._ledger.set_node(node, self._moments[node])
        self.touched.add(node)
        self.rebooked.add(node)

    def _follow_job(self, old: Job | None, new: Job | None) -> None:
        if not (old and old.allocation) and not (new and new.allocation):
            return
        if old and new and _is_booked_alike(old, new):
            return
        before = old.allocation if old and old.holds_resources else ()
        now = new.allocation if new and new.holds_resources else ()
        index = self._hardware.index
        if old and before is not now:
            for node in self._hardware.indexes(share.node for share in before):
                del self.on_node[node][old.id]
                self.node_changed(node)
                self.has_more_room = True
        if not (new and now):
            return
        until, route = _until(new), new.routes[0]
        if route.is_private:
            self.has_private_jobs = True
            self._ledger.watch_owners()
        for share in now:
            if (at := index.get(share.node)) is not None:
                cores = 0 if new.is_suspended else share.core_set
                if share.is_void:
                    cores = (1 << self._hardware.nodes[at].cores) - 1
                shares_cores = route.jobs_per_core > 1 and not share.is_void
                who = route.partition, new.user.uid, shares_cores, route.is_private
                self.on_node[at][new.id] = Holding(new.id, at, share, cores, until, *who)
                self.node_changed(at)
        if old and before is now and _terms(old) != _terms(new):
            self.has_more_room = True  # Forecasts are out of date.

    def _follow_action(self, old: Action | None, new: Action | None) -> None:
        for action, change in ((new, 1), (old, -1)):
            if action and action.holds_nodes and action.ended_job:
                for node in self._hardware.indexes(share.node for share in action.ended_job.shares):
                    self._holds[node] += change
                    self.touched.add(node)
                    if self._holds[node]:
                        self.held |= 1 << node
                    else:
                        self.held &= ~(1 << node)
                        self.has_more_room = True


def _is_booked_alike(old: Job, new: Job) -> bool:
    is_as_active = old.phase is new.phase or new.phase is Phase.RUNNING
    has_same_times = old.started_at == new.started_at and old.routes is new.routes
    return (
        old.allocation is new.allocation
        and old.stage is new.stage
        and is_as_active
        and has_same_times
        and old.is_suspended == new.is_suspended
    )


def _until(job: Job) -> float:
    if job.phase is Phase.COMPLETING:
        return job.ended_at
    return min(job.deadline or math.inf, job.started_at + LONGEST_S)


def _terms(job: Job) -> tuple[int, bool]:
    return job.time_limit_min, job.is_suspended
