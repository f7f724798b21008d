"""How fast srun carries its tasks' stdio, and how long a trivial step takes."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from statistics import median

from benchmarks.commands import Site

BYTES = 1_000_000_000
ROUNDS = 5
STEPS = 100
LINE = "x" * 79


def run(site: Site) -> Iterator[tuple[str, str]]:
    zeros, lines = f"head -c {BYTES} /dev/zero", f"yes {LINE} | head -c {BYTES // 2}"
    pipelines = {
        "a pipe alone": f"{zeros} | wc -c",
        "srun's output, one task": f"srun {zeros} | wc -c",
        "srun's output, two tasks' lines of 80 bytes": f"srun -O -n2 sh -c '{lines}' | wc -c",
        "srun's output, the same with --label": f"srun -O -n2 -l sh -c '{lines}' | wc -c",
        "srun's input": f"{zeros} | srun wc -c",
    }
    for name, pipeline in pipelines.items():
        seconds = median(_seconds_to_carry(site, pipeline) for _ in range(ROUNDS))
        yield name, f"{BYTES / seconds / 1e6:,.0f} MB/s"
    yield "srun true, as a step of a job", f"{1e3 * _step_seconds(site):.1f} ms"


def _seconds_to_carry(site: Site, pipeline: str) -> float:
    environment = site.environment | {"PATH": f"{site.programs}:{os.defpath}"}
    start = time.perf_counter()
    counted = subprocess.check_output(
        ["sh", "-c", pipeline], cwd=site.folder, env=environment, stdin=subprocess.DEVNULL
    )
    if int(counted) < BYTES:
        sys.exit(f"`{pipeline}` has lost output")
    return time.perf_counter() - start


def _step_seconds(site: Site) -> float:
    job = site.run("sbatch", "--parsable", "-o", os.devnull, "--wrap", "sleep 600").decode().strip()
    try:
        while site.run("squeue", "-h", "-j", job, "-t", "PD"):
            time.sleep(0.02)
        return median(site.seconds("srun", f"--jobid={job}", "true") for _ in range(STEPS))
    finally:
        site.run("scancel", job)
