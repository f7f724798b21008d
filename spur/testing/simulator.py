"""Shakes a cluster with random work, crashes and lost or repeated messages, checking its promises.

A seed fixes the whole run, so a failure can be played again:

    python -m spur.testing.simulator --first-seed 7 --runs 1
"""

import argparse
import itertools
import random
from collections import Counter
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from spur.conf.model import Config, NodeConfig, PartitionConfig
from spur.host import calls
from spur.host.core.events import Called, Disconnected, Effect, Event, HookEnded, Reported
from spur.host.hook_calls import GATES, Ending, HookCall, HookResult
from spur.host.node_messages import StepEnded, Vitals
from spur.host.records import Phase
from spur.host.specs import JobSpec, Resources, StepSpec
from spur.testing.cluster import ROOT, Cluster, job_spec
from spur.testing.fakes import FakeNode, FakePlugin, FakeSwitch
from spur.testing.promises import Promises

_NAMES = ("n1", "n2", "n3")
_CLIENT_PATIENCE_S = 10
_CONFIG = Config(
    "/slurm.conf",
    cluster_name="simulated",
    gres_types=("gpu",),
    default_memory_per_cpu_mib=500,
    min_job_age_s=0,
    node_timeout_s=60,
    requeue_delay_s=2,
    return_to_service=1,
    nodes=tuple(
        NodeConfig(name, sockets=2, cores_per_socket=3, cpus=6, memory_mib=4000, gres="gpu:2")
        for name in _NAMES
    ),
    partitions=(
        PartitionConfig("main", _NAMES, default=True),
        PartitionConfig("urgent", _NAMES[1:], priority_tier=2),
    ),
)
_RESULTS = [
    *[HookResult(Ending.SUCCEEDED, b"\x80")] * 24,
    *(HookResult(ending, code=11) for ending in Ending if ending is not Ending.STOPPED),
]
_SCREENED = HookResult(Ending.SUCCEEDED, msgspec.msgpack.encode({"admin_comment": "screened"}))
_SITE_HOOKS = (
    *GATES,
    "controller_prolog",
    "node_prolog",
    "node_epilog",
    "controller_epilog",
    "send_mail",
)
MOMENTS = ("before a commit", "after a commit", "after acting")


class Simulation:
    def __init__(self, seed: int, *, all_hooks: bool = False) -> None:
        self._random = random.Random(seed)
        plugins: dict[str, FakePlugin] = {"switch/a": FakeSwitch(), "switch/b": FakeSwitch()}
        if all_hooks or self._chance(0.5):
            plugins["site"] = FakePlugin(*_SITE_HOOKS)
        self.cluster = Cluster(_CONFIG, plugins, blocking=self._chance(0.5))
        self.promises = Promises(self.cluster)
        self.tally: Counter[str] = Counter()
        self._numbers = itertools.count(1 << 32)
        self._open_calls: dict[int, tuple[calls.Call, float]] = {}
        self._inbox: list[Event] = []
        self._hung_until: dict[str, float] = {}
        self._is_stormy = True
        self._planned_crash: tuple[int, str] | None = None
        self._results: list[HookResult] = []
        """For the next calls of actions, before chance has its say."""
        self.step_count = 0

    def run(self, moves: int) -> None:
        weights: dict[Callable[[], None], int] = {
            self._controller_steps: 30,
            self._node_hears: 25,
            self._node_connects: 8,
            self._processes_exit: 10,
            self._hook_ends: 18,
            self._node_hook_ends: 16,
            self._operator_unsticks_hook: 1,
            self._time_passes: 4,
            self._user_submits: 5,
            self._user_creates_step: 3,
            self._user_controls_job: 2,
            self._operator_changes_node: 3,
            self._client_repeats: 3,
            self._node_repeats: 1,
            self._node_fails: 1,
        }
        for move in self._random.choices(list(weights), list(weights.values()), k=moves):
            move()
            self.promises.check_nodes()
        self._come_to_rest()
        self._check_at_rest()

    def run_one_job(self, results: list[HookResult], crash: tuple[int, str] | None = None) -> None:
        """With no fault but a crash at one of MOMENTS, in the step with this number."""
        self._planned_crash, self._results = crash, list(results)
        spec = job_spec(min_nodes=2, network="fabric", mail_events=("BEGIN", "END", "REQUEUE"))
        self._send(submit := calls.Submit((spec,), b"#!", b""))
        self._come_to_rest()
        if not self.cluster.state.jobs.rows:
            self._send(submit)
            self._come_to_rest()
        self._check_at_rest()

    def _check_at_rest(self) -> None:
        self.promises.check_at_rest()
        self.tally.update(job.state for job in self.cluster.state.jobs.rows.values())

    def _come_to_rest(self) -> None:
        """With no more faults, every job must finish."""
        cluster, self._is_stormy = self.cluster, False
        self._hung_until.clear()
        for _ in range(2000):
            for node in cluster.nodes.values():
                self._node_connects(node)
                while node.connection and node.connection.from_controller:
                    self._node_hears(node)
                while node.running:
                    self._processes_exit(node)
                while node.hook_calls:
                    self._node_hook_ends(node)
                if node.connection:
                    self._inbox += node.connection.to_controller
                    node.connection.to_controller.clear()
                self._send(calls.UpdateNodes(node.name, "IDLE"))
            while cluster.hook_calls:
                self._hook_ends()
            jobs = cluster.state.jobs.rows.values()
            self._send(calls.Release(tuple(calls.JobRef(job.id) for job in jobs if job.hold)))
            was_done = self._is_done()
            self._open_calls.clear()
            self._controller_steps()
            self.promises.check_nodes()
            if was_done and self._is_done():
                break
            self._time_passes(10)
        cluster.deliver_all()

    def _is_done(self) -> bool:
        cluster = self.cluster
        is_heard = all(node.connection and not node.hook_reports for node in cluster.nodes.values())
        has_finished = all(job.phase is Phase.FINISHED for job in cluster.state.jobs.rows.values())
        return is_heard and has_finished and not (cluster.state.actions.rows or cluster.hook_calls)

    # The controller

    def _controller_steps(self) -> None:
        cluster = self.cluster
        for node in cluster.nodes.values():
            while node.connection and node.connection.to_controller and self._chance(0.7):
                self._inbox.append(node.connection.to_controller.popleft())
        events, self._inbox = self._inbox, []
        self.step_count += 1
        moment = self._moment_of_crash()
        if moment == "before a commit":
            cluster.core.step(events, cluster.now)
        else:
            effects = self._commit(events)
            done = self._random.randint(0, len(effects)) * self._is_stormy
            self._carry_out(effects[:done] if moment == "after a commit" else effects)
        if moment:
            self._crash(moment)

    def _moment_of_crash(self) -> str | None:
        if self._is_stormy:
            return self._random.choices([*MOMENTS, None], [2, 2, 1, 95])[0]
        step, moment = self._planned_crash or (0, None)
        return moment if step == self.step_count else None

    def _commit(self, events: list[Event]) -> list[Effect]:
        last = self.cluster.journal.last
        effects = self.cluster.commit(events)
        for event in events:
            if isinstance(event, HookEnded):
                self.promises.hook_ended(*event)
        if self.cluster.journal.last > last:
            self.promises.check_commit()
        return effects

    def _carry_out(self, effects: list[Effect]) -> None:
        self.cluster.carry_out(effects)
        for effect in effects:
            if isinstance(effect, HookCall):
                self.tally[effect.hook] += 1
                self.promises.hook_started(effect)
        replies = self.cluster.client.from_controller
        while replies:
            reply = replies.popleft()
            if self._chance(0.9) and (opened := self._open_calls.pop(reply.id, None)):
                request = opened[0].request
                if isinstance(reply.answer, calls.Submitted) and isinstance(request, calls.Submit):
                    self.promises.job_acknowledged(reply.answer.job_id, request.specs[0].name)

    def _crash(self, when: str) -> None:
        self.tally[f"crashes {when}"] += 1
        on_nodes = (
            call for node in self.cluster.nodes.values() for call in node.hook_calls.values()
        )
        self.tally.update(
            {f"crashes during {c.hook}" for c in (*self.cluster.hook_calls, *on_nodes)}
        )
        self._inbox = []
        self.cluster.crash()

    def _time_passes(self, seconds: float | None = None) -> None:
        self._controller_steps()
        self.cluster.now += seconds or self._random.choice([0.1, 1, 1, 3, 3, 45])
        for node in self.cluster.nodes.values():
            if node.connection and (not self._is_stormy or self._chance(0.6)):
                node.connection.to_controller.append(Reported(node.connection, Vitals()))

    def _hook_ends(self) -> None:
        if pending := self.cluster.hook_calls:
            call = pending.pop(self._random.randrange(len(pending)))
            self._inbox.append(HookEnded(call, self._result_of(call)))

    def _result_of(self, call: HookCall) -> HookResult:
        if self._results and call.hook not in GATES:
            return self._results.pop(0)
        result = self._random.choice(_RESULTS) if self._is_stormy else _RESULTS[0]
        return _SCREENED if call.hook in GATES and result.ending is Ending.SUCCEEDED else result

    # Nodes

    def _node_connects(self, node: FakeNode | None = None) -> None:
        node = node or self._some_node()
        if node.connection and not node.connection.is_open:
            self._break_connection(node)
        if not node.connection and not self._is_hung(node):
            self.cluster.connect(node)

    def _node_hears(self, node: FakeNode | None = None) -> None:
        node = node or self._some_node()
        if node.connection and node.connection.from_controller:
            order = node.connection.from_controller.popleft()
            for _ in range(1 + self._chance(0.05)):
                node.obey(order)

    def _processes_exit(self, node: FakeNode | None = None) -> None:
        node = node or self._some_node()
        may_finish = not self._is_stormy or self._chance(0.3)  # So that nodes are mostly busy.
        keys = list(node.terminating or (node.running if may_finish else ()))
        if keys and not self._is_hung(node):
            key, is_at_fault = self._random.choice(keys), self._is_stormy and self._chance(0.02)
            has_failed = self._is_stormy and self._chance(0.25)
            status = 15 if key in node.terminating else (3 << 8) * has_failed
            report = StepEnded(*key, status, "broken spool" * is_at_fault, is_at_fault)
            node.exit(report)

    def _node_hook_ends(self, node: FakeNode | None = None) -> None:
        node = node or self._some_node()
        if node.hook_calls and not self._is_hung(node):
            call = self._random.choice(list(node.hook_calls.values()))
            self.tally[call.hook] += 1
            self.promises.node_hook_ended(call, result := self._result_of(call))
            node.end_hook(call, result)

    def _node_repeats(self) -> None:
        if connection := (node := self._some_node()).connection:
            connection.to_controller += [Reported(connection, end) for end in node.ended.values()]

    def _node_fails(self) -> None:
        self._break_connection(node := self._some_node())
        if self._chance(0.3):
            self.tally["reboots"] += 1
            node.reboot()
        elif self._chance(0.3):
            node.restart_daemon()
        elif self._chance(0.4):
            self._hung_until[node.name] = self.cluster.now + _CONFIG.node_timeout_s + 10

    def _is_hung(self, node: FakeNode) -> bool:
        """For long enough to be written off, with its processes still there."""
        return self.cluster.now < self._hung_until.get(node.name, 0)

    def _break_connection(self, node: FakeNode) -> None:
        """The controller may not hear of it before the node calls again."""
        if (connection := node.connection) and self._chance(0.7):
            self._inbox.append(Disconnected(connection))
        node.connection = None

    # Users

    def _user_submits(self) -> None:
        name = f"job {next(self._numbers)}"
        specs = tuple(self._some_spec(name) for _ in range(1 + self._chance(0.15)))
        if len(specs) == 1 and self._chance(0.2):
            specs = (job_spec(name=name, min_nodes=2, network="fabric", step=StepSpec("task")),)
        elif len(specs) == 1 and self._chance(0.2):
            specs = (replace(specs[0], array=self._random.choice(["0-2", "1-7:2%2", "4"])),)
        if (ids := list(self.cluster.state.jobs.rows)[-8:]) and self._chance(0.2):
            kind = self._random.choice(["after", "afterany", "afterok", "aftercorr"])
            wish = {"dependency": f"{kind}:{self._random.choice(ids)}"}
            specs = (replace(specs[0], **wish, kill_on_invalid_dependency=True), *specs[1:])
        self._send(calls.Submit(specs, self._random.choice([b"#!a", b"#!b"]), b""))

    def _some_spec(self, name: str) -> JobSpec:
        choose = self._random.choice
        return job_spec(
            name=name,
            min_nodes=choose([None, None, 1, 2]),
            cpus_per_task=choose([None, 2, 3]),
            memory_per_node_mib=choose([None, None, 1500]),
            tres_per_node=choose(["", "gres/gpu:1"]),
            partition=choose(["", "", "urgent", "main,urgent"]),
            network=choose(["", "fabric"]),
            time_limit_min=choose([None, 1]),
            requeue=choose([None, None, False]),
            hold=self._chance(0.05),
            mail_events=choose([(), (), ("BEGIN", "END", "REQUEUE", "TIME_LIMIT_50")]),
        )

    def _user_creates_step(self) -> None:
        running = [job for job in self.cluster.state.jobs.rows.values() if job.is_active]
        if running:
            spec = StepSpec(
                "task", Resources(tasks=self._random.choice([None, 1])), self._chance(0.5)
            )
            job = calls.JobRef(self._random.choice(running).id)
            self._send(calls.CreateStep(job, spec, b"argv", b"", wait=True))

    def _user_controls_job(self) -> None:
        if ids := list(self.cluster.state.jobs.rows)[-8:]:
            verb = self._random.choice([calls.Cancel, calls.Requeue, calls.HoldJobs, calls.Release])
            tasks = self._random.choice(["", "", "", "1-3"])
            self._send(verb((calls.JobRef(self._random.choice(ids), tasks=tasks),)))

    def _operator_unsticks_hook(self) -> None:
        if actions := list(self.cluster.state.actions.rows.values()):
            self._send(calls.UnstickHooks(self._random.choice(actions).job_id, abandon=False))

    def _operator_changes_node(self) -> None:
        state = self._random.choice(["DOWN", "DRAIN", *["IDLE"] * 8])
        self._send(calls.UpdateNodes("ALL" if state == "IDLE" else self._some_node().name, state))

    def _send(self, request: calls.Request) -> None:
        number = next(self._numbers)
        call = calls.Call(number, ROOT, request, b"%d" % number if self._is_stormy else b"")
        self._open_calls[number] = call, self.cluster.now
        self._inbox.append(Called(self.cluster.client, call))

    def _client_repeats(self) -> None:
        for call, since in self._open_calls.values():
            if self.cluster.now - since < _CLIENT_PATIENCE_S:
                self.tally["repeated calls"] += 1
                self._inbox.append(Called(self.cluster.client, call))

    def _some_node(self) -> FakeNode:
        return self.cluster.nodes[self._random.choice(_NAMES)]

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability


def simulate(seeds: range, moves: int) -> Counter[str]:
    """What happened, by kind. Whatever goes wrong is raised with a note of its seed."""
    tally: Counter[str] = Counter()
    for seed in seeds:
        simulation = Simulation(seed)
        try:
            simulation.run(moves)
        except Exception as error:
            error.add_note(f"To play it again: --first-seed {seed} --runs 1 --moves {moves}")
            raise
        tally += simulation.tally
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description="Simulate clusters, checking Spur's promises.")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--moves", type=int, default=1000, help="in each run")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.runs)
    for kind, count in sorted(simulate(seeds, options.moves).items()):
        print(f"{count:9,} {kind}")


if __name__ == "__main__":
    main()
