"""Spur's promises, checked from outside the core: by what clients, nodes and hooks have seen."""

from collections import defaultdict
from collections.abc import Iterable

from spur.conf import task_ranges
from spur.host.hook_calls import Ending, HookCall, HookResult
from spur.host.journal import Journal
from spur.host.placement import Share
from spur.host.records import Phase
from spur.testing.cluster import Cluster

_UNREPORTED = (Ending.EXITED, Ending.LOST, Ending.TIMED_OUT, Ending.STOPPED)


class BrokenPromise(AssertionError):
    pass


def _require(holds: object, promise: str) -> None:
    if not holds:
        raise BrokenPromise(promise)


class Promises:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._acknowledged: dict[int, str] = {}
        self._shares: dict[tuple[int, str], Share] = {}
        """Of every run so far, by SLUID and node."""
        self._unreported: set[tuple[int, str]] = set()
        self._owed: set[tuple[int, str]] = set()
        """By SLUID and plugin: setups that may have left something."""
        self._prepared: set[tuple[int, str]] = set()
        self._soiled: set[tuple[int, str]] = set()
        """By SLUID and node: Prologs that have succeeded, and those that no Epilog has followed."""

    def job_acknowledged(self, job_id: int, name: str) -> None:
        _require(self._acknowledged.setdefault(job_id, name) == name, f"id {job_id} is reused")

    def hook_started(self, call: HookCall) -> None:
        key = call.run, call.plugin
        if call.hook == "switch_job_start":
            self._owed |= self._unreported & {key}
            self._unreported.add(key)

    def hook_ended(self, call: HookCall, result: HookResult) -> None:
        """Call this once the result is on record."""
        key = call.run, call.plugin
        if call.action != "switch":
            return
        self._unreported.discard(key)
        if call.hook == "switch_job_complete":
            self._owed.discard(key)
        elif result.value is not None or result.ending in _UNREPORTED:
            self._owed.add(key)

    def node_hook_ended(self, call: HookCall, result: HookResult) -> None:
        key = call.run, call.node
        if call.hook == "node_epilog":
            self._soiled.discard(key)
        elif call.hook == "node_prolog":
            self._soiled.add(key)
            if result.ending is Ending.SUCCEEDED:
                self._prepared.add(key)

    def check_commit(self) -> None:
        state = self._cluster.state
        _require(Journal(self._cluster.store).replay() == state.rows(), "replay differs from live")
        for job_id, name in self._acknowledged.items():
            job = state.jobs.get(job_id)
            _require(job and job.spec.name == name, f"acknowledged job {job_id} is lost")
        if self._cluster.core.world.plan.plugins["job_submit"]:
            is_screened = all(job.spec.admin_comment for job in state.jobs.rows.values())
            _require(is_screened, "a job has got past job_submit")
        rows = state.jobs.rows.values()
        leaders = [job.spec.name for job in rows if job.id == (job.array_id or job.leader_id)]
        _require(len(leaders) == len(set(leaders)), "a retried submit has made two jobs")
        for array in state.arrays.rows.values():
            own = [job for job in rows if job.array_id == array.id]
            tasks = [task for job in own for task in task_ranges.tasks(job.tasks)]
            _require(len(tasks) == len(set(tasks)), f"a task of array {array.id} has two rows")
            started = sum(job.holds_resources for job in own)
            _require(started <= (array.throttle or started), f"array {array.id} is not throttled")

        booked = defaultdict(list)
        for job in state.jobs.rows.values():
            for share in job.allocation if job.holds_resources else ():
                booked[share.node].append(share)
                self._shares[job.sluid, share.node] = share
        for name, shares in booked.items():
            self._check_apart(name, shares, "given out")

    def check_nodes(self) -> None:
        for name, node in self._cluster.nodes.items():
            runs = {sluid for sluid, _ in node.running}
            self._check_apart(name, [self._shares[sluid, name] for sluid in runs], "in use")
            _require(max(node.starts.values(), default=1) == 1, f"{name} has run a step twice")
            if self._cluster.core.world.plan.plugins["node_prolog"]:
                is_prepared = self._prepared.issuperset((sluid, name) for sluid in runs)
                _require(is_prepared, f"{name} runs a job that has had no Prolog")

    def check_at_rest(self) -> None:
        cluster, state = self._cluster, self._cluster.state
        waiting = [job.id for job in state.jobs.rows.values() if job.phase is not Phase.FINISHED]
        _require(not waiting, f"jobs {waiting} never finish")
        _require(not state.steps.rows and not state.actions.rows, "steps or actions are left")
        for name, node in cluster.nodes.items():
            _require(not node.running and not node.ended, f"{name} is left with processes or files")
            _require(not node.hook_calls and not node.hook_reports, f"{name} is left with hooks")
            _require(cluster.node(name).states == ("IDLE",), f"{name} does not come back")
        _require(not self._owed | self._unreported, "a setup has had no teardown")
        _require(not self._soiled, "a Prolog has had no Epilog")

    def _check_apart(self, name: str, shares: Iterable[Share], verb: str) -> None:
        cores = devices = memory_mib = 0
        for share in shares:
            _require(not cores & share.core_set, f"a core of {name} is {verb} twice")
            _require(not devices & share.devices, f"a device of {name} is {verb} twice")
            cores, devices = cores | share.core_set, devices | share.devices
            memory_mib += share.memory_mib
        most_mib = self._cluster.state.nodes[name].config.memory_mib
        _require(memory_mib <= most_mib, f"memory of {name} is {verb} twice")
