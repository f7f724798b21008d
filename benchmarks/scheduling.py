"""Scheduling through the controller's own loop, with every commit synced to SQLite.

Nodes and the client are objects in this process. Their messages are encoded, and not sent.
"""

import contextlib
import gc
import itertools
import random
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from statistics import median, quantiles
from typing import Any

import msgspec
import trio

from spur.conf.model import Config, NodeConfig, PartitionConfig, PartitionState
from spur.host import calls
from spur.host.actions import plan_hooks
from spur.host.core.events import Called, Event, Reported
from spur.host.core.world import Setup
from spur.host.hooks import Hooks
from spur.host.node_messages import HostInfo, Launch, Register, StepEnded
from spur.host.plugins import load_plugins, picked_plugins
from spur.host.runner.dispatcher import Dispatcher
from spur.host.runner.runner import HookRunner
from spur.host.shell.controller import Controller, calm_garbage_collector
from spur.host.shell.saved_state import SavedState
from spur.host.specs import JobSpec
from spur.testing.cluster import ROOT, job_spec

NODES, PENDING, FREED = 10_000, 100_000, 200

_encode = msgspec.msgpack.Encoder().encode


def some_job(rng: random.Random) -> JobSpec:
    """Of some 800 shapes and 46 time limits. One in ten spans 2 to 8 nodes, with all their GPUs."""
    nodes = rng.choice([2, 2, 4, 8]) if rng.random() < 0.1 else 1
    gpus = 8 if nodes > 1 else rng.choice([0, 0, 1, 1, 1, 2, 4, 8])
    return job_spec(
        min_nodes=nodes,
        cpus_per_task=gpus * rng.choice([2, 4, 6, 8]) or rng.choice([1, 2, 4, 8, 16, 32]),
        memory_per_node_mib=max(gpus, 1) * rng.randrange(4000, 96_001, 4000),
        tres_per_node=f"gres/gpu:{gpus}" * bool(gpus),
        time_limit_min=rng.randrange(60, 1440, 30),
    )


class _TimedController(Controller):
    steps_s: list[float]
    is_in_step = False

    async def _step(self, events: list[Event], hook_calls: Dispatcher) -> bool:
        start, self.is_in_step = time.perf_counter(), True
        goes_on = await super()._step(events, hook_calls)
        self.is_in_step = False
        self.steps_s.append(time.perf_counter() - start)
        return goes_on


class _Peer:
    def __init__(self, bench: "_Bench") -> None:
        self._bench = bench

    def send(self, message: object) -> None:
        _encode(message)
        if isinstance(message, Launch):
            self._bench.running[message.job_id] = Reported(
                self, StepEnded(message.sluid, message.step_id)
            )
            self._bench.launched_at.append(time.perf_counter())
        elif isinstance(message, calls.Reply):
            assert not isinstance(message.answer, calls.Refused), message
            self._bench.replies += 1


class _Bench:
    def __init__(self, controller: _TimedController) -> None:
        self.controller, self.replies, self._client = controller, 0, _Peer(self)
        self.running: dict[int, Reported] = {}
        self.launched_at: list[float] = []
        self._numbers, self.rng = itertools.count(), random.Random(0)

    async def ask(self, *requests: calls.Request) -> None:
        expected = self.replies + len(requests)
        for request in requests:
            self.controller.post(
                Called(self._client, calls.Call(next(self._numbers), ROOT, request))
            )
        while self.replies < expected:
            await trio.lowlevel.checkpoint()

    async def submit(self, count: int) -> None:
        for _ in range(count // 100):
            await self.ask(*(calls.Submit((some_job(self.rng),), b"#!", b"") for _ in range(100)))

    async def until_idle(self) -> None:
        steps, before = self.controller.steps_s, -1
        while before != len(steps) or self.controller.is_in_step:
            before = len(steps)
            await trio.sleep(0.05)


@contextlib.asynccontextmanager
async def _cluster(node_count: int) -> AsyncIterator[_Bench]:
    shape: dict[str, Any] = {"sockets": 2, "cores_per_socket": 32, "cpus": 64, "gres": "gpu:8"}
    nodes = tuple(NodeConfig(f"n{i}", memory_mib=1 << 20, **shape) for i in range(node_count))
    names = tuple(node.name for node in nodes)
    partition = PartitionConfig("main", names, default=True, state=PartitionState.DOWN)
    with tempfile.TemporaryDirectory(prefix="spur-benchmark-") as folder:
        settings: dict[str, Any] = {
            "gres_types": ("gpu",),
            "node_timeout_s": 0,
            "state_dir": folder,
        }
        config = Config(f"{folder}/slurm.conf", nodes=nodes, partitions=(partition,), **settings)
        hooks = Hooks(load_plugins(config, picked_plugins(config)))
        setup = Setup(config, hooks, plan_hooks(config, hooks, teardown_blocks=False))
        with (
            contextlib.closing(SavedState(Path(folder), hooks)) as saved,
            contextlib.closing(HookRunner(config)) as runner,
        ):
            bench = _Bench(controller := _TimedController(setup, saved, saved.load(), runner))
            controller.steps_s = []
            calm_garbage_collector()
            for name in names:
                controller.post(Reported(_Peer(bench), Register(name, "1", HostInfo(64, 1 << 20))))
            async with trio.open_nursery() as tasks:
                tasks.start_soon(controller.run)
                await bench.until_idle()
                yield bench
                tasks.cancel_scope.cancel()
    gc.unfreeze()


async def _place(bench: _Bench, count: int) -> float:
    """Seconds for each job that starts, once a partition with this many waiting is opened."""
    await bench.submit(count)
    await bench.until_idle()
    start = time.perf_counter()
    await bench.ask(calls.UpdatePartition("main", PartitionState.UP))
    await bench.until_idle()
    return (bench.launched_at[-1] - start) / len(bench.launched_at)


async def _placing() -> list[tuple[str, str]]:
    figures = []
    for nodes in (NODES, 10 * NODES):
        async with _cluster(nodes) as bench:
            each_s = await _place(bench, 15_000)
            name = f"placing and launching {len(bench.launched_at):,} mixed jobs on {nodes:,} nodes"
            figures.append((name, f"{1 / each_s:,.0f} a second, {1e6 * each_s:.0f} µs each"))
    return figures


async def _full_cluster() -> list[tuple[str, str]]:
    async with _cluster(NODES) as bench:
        await _place(bench, 20_000)
        await bench.submit(PENDING)
        await trio.sleep(2)
        await bench.until_idle()
        steps, waits = bench.controller.steps_s, []
        steps.clear()
        for job in bench.rng.sample(sorted(bench.running), FREED):
            count, start = len(bench.launched_at), time.perf_counter()
            bench.controller.post(bench.running.pop(job))
            await trio.sleep(0.2)
            waits += [at - start for at in bench.launched_at[count : count + 1]]
    return [
        (f"{PENDING:,} pending: from {len(waits)} jobs' ends to the next launch", _spread(waits)),
        (f"  the {len(steps):,} steps of the loop meanwhile", _spread(steps)),
    ]


def _spread(seconds: list[float]) -> str:
    usual, high, worst = (
        median(seconds),
        quantiles(seconds, n=100, method="inclusive")[98],
        max(seconds),
    )
    return f"{1e3 * usual:.1f} ms; 99% in {1e3 * high:.1f}, at worst {1e3 * worst:.1f}"


def run() -> Iterator[tuple[str, str]]:
    yield from trio.run(_placing)
    yield from trio.run(_full_cluster)
