"""What it costs to start steps: many in a row, one that a user waits for, and one at rest."""

import os
import re
import resource
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import psutil

from benchmarks.commands import Site
from spur.process.reuse import LINGER_S

NODES, CORES = 4, 64
ARRAY_TASKS = 1500
ARRAYS = 3
LAUNCHES = 100
IDLE_STEPS = 8

_OVERRIDES = "DefMemPerCPU=100 SlurmdParameters=config_overrides"


def run(site: Site) -> Iterator[tuple[str, str]]:
    """It leaves the cluster with other nodes, so it comes last."""
    yield from one_step(site)
    yield from idle_steps(site)
    yield from draining(site, f"{os.cpu_count()} CPUs")
    widen(site)
    yield from draining(site, f"{NODES} nodes of {CORES} cores")
    # Such a task is forked, as is one of another user than spurd's, or one that has cgroups.
    before = resource.getrlimit(resource.RLIMIT_CPU)
    resource.setrlimit(resource.RLIMIT_CPU, (1_000_000, before[1]))
    yield from draining(site, "those, with a limit to set")
    resource.setrlimit(resource.RLIMIT_CPU, before)


def widen(site: Site) -> None:
    site.run("spur", "down")
    site.run("spur", "up", "--dir", str(site.folder), "--nodes", str(NODES))
    site.run("spur", "down")
    config = site.folder / "slurm.conf"
    shape = f"NodeName=DEFAULT Sockets=2 CoresPerSocket={CORES // 2} RealMemory=64000\nNodeName="
    text = re.sub(r"NodeName=DEFAULT.*?NodeName=", shape, config.read_text(), count=1, flags=re.S)
    config.write_text(re.sub(r"DefMemPerCPU=\d+", _OVERRIDES, text))
    site.run("spur", "up", "--dir", str(site.folder))


def draining(site: Site, where: str) -> Iterator[tuple[str, str]]:
    times = []
    for _ in range(ARRAYS):
        time.sleep(LINGER_S + 1)  # So that no supervisor is left from before.
        times.append(drain_once(site))
    name = f"an array of {ARRAY_TASKS:,} trivial tasks on {where}"
    yield name, f"{ARRAY_TASKS / median(times):.0f} a second"


def drain_once(site: Site) -> float:
    """From the start of sbatch until the last end is on record. Each task writes its own file."""
    with tempfile.TemporaryDirectory(dir=site.folder) as folder:
        options = "-W", "-t", "10", "-o", f"{folder}/%a.out", f"--array=1-{ARRAY_TASKS}"
        seconds = site.seconds("sbatch", *options, "--wrap", "echo $SLURM_ARRAY_TASK_ID")
        for task in range(1, ARRAY_TASKS + 1):
            assert Path(folder, f"{task}.out").read_text() == f"{task}\n"
    return seconds


def one_step(site: Site) -> Iterator[tuple[str, str]]:
    times = []
    for _ in range(LAUNCHES):
        site.wait_until_idle()
        times.append(site.seconds("srun", "-Q", "-J", "timed", "true"))
    yield "srun true, one after another", f"{1e3 * median(times):.1f} ms"


def idle_steps(site: Site) -> Iterator[tuple[str, str]]:
    """Each task leaves the pid of its supervisor. Pages that all of them share count in part."""
    step = "srun --overlap sh -c 'echo $PPID >> supervisors; exec sleep 600' &"
    script = f"{step * IDLE_STEPS} wait"
    site.run("sbatch", "-J", "timed", "-o", os.devnull, "--wrap", script)
    pids = site.folder / "supervisors"
    while not pids.exists() or len(pids.read_text().split()) < IDLE_STEPS:
        time.sleep(0.05)
    time.sleep(2)  # So that each has sampled its tasks' memory.
    sizes = [psutil.Process(int(pid)).memory_full_info() for pid in pids.read_text().split()]
    site.run("scancel", "-n", "timed")
    site.wait_until_idle()
    pids.unlink()
    own, fair = (median(getattr(size, kind) for size in sizes) / 2**20 for kind in ("uss", "pss"))
    name = f"the supervisor of one of {IDLE_STEPS} idle steps"
    yield name, f"{own:.1f} MiB of its own, {fair:.1f} with its part of shared pages"
