"""What it costs to start steps: many in a row, one that a user waits for, and one at rest."""

import os
import time
from collections.abc import Iterator
from statistics import median

import psutil

from benchmarks.commands import Site

ARRAY_TASKS = 3000
ARRAYS = 3
LAUNCHES = 100
IDLE_STEPS = 8


def run(site: Site) -> Iterator[tuple[str, str]]:
    yield from draining(site)
    yield from one_step(site)
    yield from idle_steps(site)


def draining(site: Site) -> Iterator[tuple[str, str]]:
    """From the start of sbatch until the last task's end is on record."""
    options = "-Q", "-W", "-J", "timed", "-o", os.devnull, f"--array=1-{ARRAY_TASKS}"
    times = [site.seconds("sbatch", *options, "--wrap", "true") for _ in range(ARRAYS)]
    yield (
        f"an array of {ARRAY_TASKS:,} trivial tasks",
        f"{ARRAY_TASKS / median(times):.0f} a second",
    )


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
