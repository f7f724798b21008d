"""sacct on a history of a million jobs, and what it costs to put a job there."""

import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from statistics import median

from msgspec.structs import replace

from benchmarks.commands import Site
from spur.conf.load import read_config
from spur.conf.model import Config, NodeConfig, PartitionConfig
from spur.host.node_messages import Consumption
from spur.host.records import Outcome, Phase
from spur.host.shell.history.archiver import MAX_BATCH
from spur.host.shell.history.records import run_record, step_record
from spur.plugins.history_sqlite import FILE_NAME
from spur.plugins.history_sqlite.database import Database
from spur.testing.cluster import Cluster

JOBS = 1_000_000
DAYS = 300
USERS = 200
JOBS_PER_NAME = 50
ROUNDS = 100

_FIRST_UID = 5000


def _fill(path: Path) -> float:
    """Each job has a batch step. Returns the CPU seconds from the state's rows to the disk."""
    partition = PartitionConfig("main", ("n1",), default=True)
    cluster = Cluster(Config("", nodes=(NodeConfig("n1"),), partitions=(partition,)))
    job = cluster.job(cluster.submit(submit_line="sbatch -p main -t 60 --mem 4G train.sh"))
    job = replace(job, phase=Phase.FINISHED, outcome=Outcome.COMPLETED, reason="None")
    (step,) = cluster.state.steps.rows.values()
    step = replace(step, used=Consumption(1, 50.5, 1.5, 1 << 30, 0, "n1", 1 << 30, 1 << 20, 4096))
    first_at, spent_s, chance = time.time() - 86400 * DAYS - 60, 0.0, random.Random(0)
    with closing(Database(path, None)) as history:
        for start in range(1, JOBS + 1, MAX_BATCH):
            jobs, steps = [], []
            for job_id in range(start, start + MAX_BATCH):
                if job_id % JOBS_PER_NAME == 1:
                    user = replace(job.user, uid=_FIRST_UID + chance.randrange(USERS))
                    spec = replace(job.spec, name=f"flow-{job_id // JOBS_PER_NAME}")
                at = first_at + 86400 * DAYS * job_id / JOBS
                run = {"sluid": int(at * 1000) << 10, "started_at": at, "ended_at": at + 60}
                times = {"submitted_at": at, "eligible_at": at}
                jobs.append(replace(job, id=job_id, user=user, spec=spec, **run, **times))
                steps.append(replace(step, job_id=job_id, **run))
            before = time.process_time()
            history.add([run_record(each, 0) for each in jobs], list(map(step_record, steps)))
            spent_s += time.process_time() - before
    return spent_s


def run(site: Site) -> Iterator[tuple[str, str]]:
    path = Path(read_config(site.folder / "slurm.conf").config.state_dir, FILE_NAME)
    yield "history: CPU to archive a job and its step", f"{1e6 * _fill(path) / JOBS:.0f} µs"
    yield "history: size of a job and its step", f"{os.path.getsize(path) / JOBS:.0f} bytes"

    chance, whole = random.Random(1), f"-S now-{DAYS + 1}days"
    queries: dict[str, Callable[[], str]] = {
        "-j ID": lambda: f"-j {chance.randrange(JOBS) + 1}",
        "--name": lambda: f"-a {whole} --name flow-{chance.randrange(JOBS // JOBS_PER_NAME)}",
        "-u, two weeks": lambda: f"-S now-14days -u {_FIRST_UID + chance.randrange(USERS)}",
        "the last hour": lambda: "-a -S now-1hour",
        "an hour, months ago": lambda: "-a -S now-4801hours -E now-4800hours",
    }
    for name, words in queries.items():
        turns = [
            (site.seconds("sacct", *words().split()), site.seconds(sys.executable, "-c", "pass"))
            for _ in range(ROUNDS)
        ]
        ours_ms, bare_ms = (1e3 * median(times) for times in zip(*turns, strict=True))
        yield f"sacct {name}, of {JOBS:,} jobs", f"{ours_ms:.1f} ms ({ours_ms - bare_ms:+.1f})"

    start = time.perf_counter()
    lines = site.run("sacct", "-anX", *whole.split()).count(b"\n")
    assert lines == JOBS
    yield "sacct -X, all of them", f"{lines / (time.perf_counter() - start):,.0f} lines a second"
