"""What hooks cost, on real daemons."""

import asyncio
import contextlib
import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import psutil
import uvloop
from msgspec.structs import replace

from benchmarks.commands import Site, time_to_first_instruction
from spur.cli.users import user_of
from spur.conf.load import read_config
from spur.host.calls import Submit, Submitted
from spur.host.specs import JobSpec, Resources
from spur.rpc.client import Client
from spur.rpc.dial import dial
from spur.rpc.identity import read_key, tls_context
from spur.rpc.stream import CALLS

STARTS = 100
SUBMITS, SUBMITS_AT_ONCE, SUBMIT_ROUNDS = 5000, 256, 5
SLOW_SETUPS = 500

SWITCH = """
function slurm_switch_job_start(job)
  if job.network == "slow" then os.execute("exec sleep 2") end
  if job.network == "slower" then os.execute("exec sleep 9") end
  return slurm.SUCCESS, { key = job.job_id }
end
function slurm_switch_job_complete(job, jobinfo) return slurm.SUCCESS end
"""
SETTINGS = """
SwitchType=switch/lua
SlurmdParameters=config_overrides
NodeName=wide CPUs=1024 RealMemory=1000000
PartitionName=gpu Nodes=wide
"""
_JOB_SUBMIT = Path(__file__).parents[1] / "examples/job_submit.lua"


def run(site: Site) -> Iterator[tuple[str, str]]:
    """Takes over a cluster that `spur up` has started."""
    config = site.folder / "slurm.conf"
    site.run("spur", "down")
    config.write_text(config.read_text() + SETTINGS)
    (site.folder / "switch.lua").write_text(SWITCH)
    (site.folder / "job_submit.lua").write_text(_JOB_SUBMIT.read_text())
    site.run("spur", "up", "--dir", str(site.folder))
    controller = psutil.Process(int((site.folder / "run/spurctld.pid").read_text()))
    yield from _trivial_setup(site)
    yield from _slow_setups(site, controller)
    yield from _job_submit(site, controller)


def _trivial_setup(site: Site) -> Iterator[tuple[str, str]]:
    pairs = [
        [time_to_first_instruction(site, 0.02, *more) for more in ((), ("--network=x",))]
        for _ in range(STARTS)
    ]
    plain, switched = (1e3 * median(times) for times in zip(*pairs, strict=True))
    yield "a trivial switch setup adds to a job's start", f"{switched - plain:.1f} ms"


def _slow_setups(site: Site, controller: psutil.Process) -> Iterator[tuple[str, str]]:
    idle = [time_to_first_instruction(site, 0.02) for _ in range(10)]
    spec = JobSpec(
        "slow", "/tmp", Resources(memory_per_node_mib=1), partition="gpu", network="slow"
    )
    start, busy = time.perf_counter(), []
    submit_many(site, spec, SLOW_SETUPS)
    while site.run("squeue", "-h", "-t", "CONFIGURING", "-o", "%i"):
        busy.append(time_to_first_instruction(site, 0.2))
    took = f"{time.perf_counter() - start:.1f} s"
    yield f"{SLOW_SETUPS} setups of two seconds each, and their jobs' launches", took
    usual, worst, when_idle = (f"{1e3 * s:.0f}" for s in (median(busy), max(busy), median(idle)))
    yield "  another job's start meanwhile", f"{usual} ms, at worst {worst} ({when_idle} idle)"
    while site.run("squeue", "-h"):
        time.sleep(0.1)

    submit_many(site, replace(spec, network="slower"), SLOW_SETUPS)
    time.sleep(6)
    waiting = median(time_to_first_instruction(site, 0.02, "--network=x") for _ in range(10))
    yield (
        "  while all only wait: the start of a job with a trivial setup",
        f"{1e3 * waiting:.0f} ms",
    )
    count, size = _hook_processes(controller)
    yield "  and their processes, with their memory (PSS)", f"{count}, {size >> 20} MiB"
    while site.run("squeue", "-h"):
        time.sleep(0.1)


def _hook_processes(controller: psutil.Process) -> tuple[int, int]:
    zygotes = [each for each in controller.children() if "zygote" in each.cmdline()[3]]
    sizes = []
    for process in (child for zygote in zygotes for child in zygote.children()):
        with contextlib.suppress(psutil.Error):
            sizes.append(process.memory_full_info().pss)
    return len(sizes), sum(sizes)


def _job_submit(site: Site, controller: psutil.Process) -> Iterator[tuple[str, str]]:
    config = site.folder / "slurm.conf"
    spec, plain = JobSpec("held", "/tmp", hold=True), config.read_text()
    costs: dict[str, list[tuple[float, float]]] = {"": [], "JobSubmitPlugins=lua": []}
    for _ in range(SUBMIT_ROUNDS):
        for line, found in costs.items():
            config.write_text(plain + line)
            site.run("scontrol", "reconfigure")
            submit_many(site, spec, 10)
            cpu_s, start = _cpu_s(controller), time.perf_counter()
            submit_many(site, spec, SUBMITS)
            found.append((time.perf_counter() - start, _cpu_s(controller) - cpu_s))
    without, with_hook = (
        [1e6 * median(each) / SUBMITS for each in zip(*c, strict=True)] for c in costs.values()
    )
    yield "a submit in a stream of them, with no hook", f"{without[0]:.0f} µs"
    yield "examples/job_submit.lua adds", f"{with_hook[0] - without[0]:.0f} µs"
    yield "  in CPU time, of controller and worker", f"{with_hook[1] - without[1]:.0f} µs"


def _cpu_s(controller: psutil.Process) -> float:
    family = (controller, *controller.children(recursive=True))
    threads = (f for each in family for f in Path(f"/proc/{each.pid}/task").glob("*/schedstat"))
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def submit_many(site: Site, spec: JobSpec, count: int) -> None:
    """As a front would, with no process for each."""
    config, user = read_config(site.folder / "slurm.conf").config, user_of(os.getuid(), os.getgid())
    environment = b"\0".join(b"VARIABLE_%d=%b" % (n, b"x" * 40) for n in range(50))
    request, numbers = Submit((spec,), b"#!/bin/sh\n", environment), iter(range(count))

    async def submit_all() -> None:
        client = Client(
            config, partial(dial, config, tls_context(read_key(config), server=False), CALLS)
        )

        async def keep_submitting() -> None:
            for _ in numbers:
                answer = await client.call(user, request, os.urandom(16))
                assert isinstance(answer, Submitted), answer

        await asyncio.gather(*(keep_submitting() for _ in range(SUBMITS_AT_ONCE)))

    uvloop.run(submit_all())
