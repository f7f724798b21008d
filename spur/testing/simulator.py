"""Shakes a cluster with random work, crashes and lost or repeated messages, checking its promises.

A seed fixes the whole run, so a failure can be played again:

    python -m spur.testing.simulator --first-seed 7 --runs 1
"""

import argparse
import itertools
import random
from collections import Counter
from collections.abc import Callable

from spur.conf.model import Config, NodeConfig, PartitionConfig
from spur.host import calls
from spur.host.actions import Ending, HookCall, HookResult
from spur.host.core.events import Called, Disconnected, Effect, Event, HookEnded, Reported
from spur.host.node_messages import StepEnded, Vitals
from spur.host.records import Phase
from spur.host.specs import JobSpec, Resources, StepSpec
from spur.testing.cluster import ROOT, Cluster, job_spec
from spur.testing.fakes import FakeNode, FakeSwitch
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
    *[HookResult(Ending.SUCCEEDED, b"\x80")] * 8,
    *(HookResult(ending) for ending in Ending),
]


class Simulation:
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        switches = {"switch/a": FakeSwitch(), "switch/b": FakeSwitch()}
        self.cluster = Cluster(_CONFIG, switches, blocking=self._chance(0.5))
        self.promises = Promises(self.cluster)
        self.tally: Counter[str] = Counter()
        self._numbers = itertools.count(1 << 32)
        self._open_calls: dict[int, tuple[calls.Call, float]] = {}
        self._inbox: list[Event] = []
        self._hung_until: dict[str, float] = {}
        self._is_stormy = True

    def run(self, moves: int) -> None:
        weights: dict[Callable[[], None], int] = {
            self._controller_steps: 30,
            self._node_hears: 25,
            self._node_connects: 8,
            self._processes_exit: 10,
            self._hook_ends: 12,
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
                if node.connection:
                    self._inbox += node.connection.to_controller
                    node.connection.to_controller.clear()
                self._send(calls.UpdateNodes(node.name, "IDLE"))
            while cluster.hook_calls:
                self._hook_ends()
            jobs = cluster.state.jobs.rows.values()
            self._send(calls.Release(tuple(calls.JobRef(job.id) for job in jobs if job.hold)))
            is_done = (
                all(job.phase is Phase.FINISHED for job in jobs) and not cluster.state.actions.rows
            )
            self._open_calls.clear()
            self._controller_steps()
            self.promises.check_nodes()
            if is_done and all(job.phase is Phase.FINISHED for job in jobs):
                break
            self._time_passes(10)
        cluster.deliver_all()

    # The controller

    def _controller_steps(self) -> None:
        cluster = self.cluster
        for node in cluster.nodes.values():
            while node.connection and node.connection.to_controller and self._chance(0.7):
                self._inbox.append(node.connection.to_controller.popleft())
        events, self._inbox = self._inbox, []
        if self._is_stormy and self._chance(0.02):
            cluster.core.step(events, cluster.now)
            self._crash("before a commit")
            return
        effects = self._commit(events)
        if self._is_stormy and self._chance(0.03):
            self._carry_out(effects[: self._random.randint(0, len(effects))])
            self._crash("after a commit")
        else:
            self._carry_out(effects)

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
            result = self._random.choice(_RESULTS) if self._is_stormy else _RESULTS[0]
            self._inbox.append(HookEnded(call, result))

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
            status = 15 if key in node.terminating else self._random.choice([0, 0, 0, 3 << 8])
            report = StepEnded(*key, status, "broken spool" * is_at_fault, is_at_fault)
            self.cluster.exit_processes(node, report)

    def _node_repeats(self) -> None:
        if connection := (node := self._some_node()).connection:
            connection.to_controller += [Reported(connection, end) for end in node.ended.values()]

    def _node_fails(self) -> None:
        self._break_connection(node := self._some_node())
        if self._chance(0.3):
            self.tally["reboots"] += 1
            node.reboot()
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
            self._send(verb((calls.JobRef(self._random.choice(ids)),)))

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
