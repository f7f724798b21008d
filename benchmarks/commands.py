"""What a user waits for, measured through the commands alone."""

import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import psutil

ROUNDS = 200
LAUNCHES = 30
IDLE_S = 20


class Site:
    def __init__(self, programs: Path, folder: Path, environment: dict[str, str]) -> None:
        self.programs, self.folder, self.environment = programs, folder, environment

    def run(self, program: str, *arguments: str) -> bytes:
        command = [str(self.programs / program), *arguments]
        return subprocess.check_output(
            command, cwd=self.folder, env=self.environment, stdin=subprocess.DEVNULL
        )

    def seconds(self, program: str, *arguments: str) -> float:
        start = time.perf_counter()
        self.run(program, *arguments)
        return time.perf_counter() - start

    def wait_until_idle(self) -> None:
        while self.run("squeue", "-h", "-n", "timed"):
            time.sleep(0.02)


def latency(site: Site) -> Iterator[tuple[str, str]]:
    """Commands take turns with a bare interpreter, so that all see the same machine."""
    lines = {
        "python -c pass": (sys.executable, "-c", "pass"),
        "sbatch": ("sbatch", "-H", "-J", "timed", "--wrap", "true"),
        "squeue": ("squeue",),
        "sinfo": ("sinfo",),
        "scancel": ("scancel", "-n", "timed"),
    }
    times = defaultdict(list)
    for _ in range(ROUNDS):
        for name, line in lines.items():
            times[name].append(site.seconds(*line))
    bare = median(times.pop("python -c pass"))
    yield "python -c pass", f"{1e3 * bare:.1f} ms"
    for name, each in times.items():
        yield name, f"{1e3 * median(each):.1f} ms ({1e3 * (median(each) - bare):+.1f})"

    launches = [time_to_first_instruction(site, n / LAUNCHES) for n in range(LAUNCHES)]
    yield "sbatch to the script's first instruction", f"{1e3 * median(launches):.1f} ms"
    runs = []
    for _ in range(LAUNCHES):
        site.wait_until_idle()
        runs.append(site.seconds("srun", "-Q", "-J", "timed", "true"))
    yield "srun true", f"{1e3 * median(runs):.1f} ms"


def time_to_first_instruction(site: Site, pause_s: float, *options: str) -> float:
    """The script's first act is to write to a FIFO that this process is reading."""
    site.wait_until_idle()
    time.sleep(pause_s)  # A scheduler that wakes every second must not be met at its worst.
    (fifo := site.folder / "started").unlink(missing_ok=True)
    os.mkfifo(fifo)
    command = [str(site.programs / "sbatch"), "-Q", "-J", "timed", "-o", os.devnull, *options]
    start = time.perf_counter()
    with subprocess.Popen([*command, "--wrap", f"echo > {fifo}"], env=site.environment):
        fifo.read_bytes()
        return time.perf_counter() - start


def idle_cpu(site: Site) -> Iterator[tuple[str, str]]:
    site.run("srun", "true")
    daemons = [psutil.Process(int(file.read_text())) for file in site.folder.glob("run/*.pid")]
    processes = [*daemons, *(child for each in daemons for child in each.children())]

    def nanoseconds_run() -> int:
        threads = (f for each in processes for f in Path(f"/proc/{each.pid}/task").iterdir())
        return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads)

    time.sleep(12)  # Past the controller's wait for nodes, and the end of its idle commit thread.
    before = nanoseconds_run()
    time.sleep(IDLE_S)
    used_ms = (nanoseconds_run() - before) / 1e6
    yield f"CPU of all {len(processes)} processes in {IDLE_S} idle seconds", f"{used_ms:.1f} ms"
