"""Gives each job that asks for `--network` a fabric partition of its own.

Copy this file beside slurm.conf and set `SwitchType=switch/python`. The fabric here is a SQLite
table. To drive a real one, call its manager where the comments say.

Any call can be killed at any line and made again, and calls for different jobs overlap. So all is
keyed by the SLUID, which names one run of a job, and each change is one statement.
"""

import logging
import os
import sqlite3
from contextlib import closing
from pathlib import Path

from spur.api import ActionFailed, JobView

FIRST_KEY, KEY_COUNT = 0x0100, 64

log = logging.getLogger("switch.py")


def query(statement: str, **values: object) -> list[tuple[int]]:
    path = Path(os.environ["SLURM_CONF"]).with_name("fabric.db")
    with closing(sqlite3.connect(path, isolation_level=None)) as fabric:
        fabric.execute("CREATE TABLE IF NOT EXISTS claims (key PRIMARY KEY, run UNIQUE, nodes)")
        return fabric.execute(statement, values).fetchall()


def switch_block_job_complete() -> bool:
    """Keep new jobs off a node until the last one's partition is gone."""
    return True


def switch_job_start(job: JobView) -> dict[str, int]:
    lowest_free = (
        "SELECT :first AS free UNION SELECT key + 1 FROM claims EXCEPT SELECT key FROM claims"
    )
    query(
        f"INSERT OR IGNORE INTO claims SELECT free, :run, :nodes FROM ({lowest_free})"
        " WHERE free < :end ORDER BY free LIMIT 1",
        first=FIRST_KEY,
        end=FIRST_KEY + KEY_COUNT,
        run=job.sluid,
        nodes=job.node_list,
    )
    for (key,) in query("SELECT key FROM claims WHERE run = :run", run=job.sluid):
        # Create the partition here. A setup that raises gets no teardown, so undo the claim first.
        log.info("partition %#06x joins %s", key, job.node_list)
        return {"pkey": key}
    raise ActionFailed(f"all {KEY_COUNT} partition keys are in use")


def switch_job_complete(job: JobView) -> None:
    """This goes by the claim and not by jobinfo, which is None if the setup never reported."""
    for (key,) in query("SELECT key FROM claims WHERE run = :run", run=job.sluid):
        # Remove the partition here, and raise TryAgain if it is not gone yet.
        query("DELETE FROM claims WHERE run = :run", run=job.sluid)
        log.info("partition %#06x is removed, and its key is free", key)
