"""sacct and sstat on real daemons."""

import signal
import sqlite3
import sys
from contextlib import closing

from spur.api import RunRecord
from spur.plugins.history_sqlite.database import Database
from tests.live.site import wait_until


def states(site, options=""):
    return site.sh(f"sacct -XPno JobID,State {options}").split("\n")


def archived(site):
    with closing(sqlite3.connect(site.folder / "state/history.db")) as db:
        return [job_id for (job_id,) in db.execute("SELECT job_id FROM runs ORDER BY 1")]


def test_no_job_is_lost_or_doubled_by_kills(new_site):
    site = new_site("MinJobAge=1", nodes=1).start()
    for ids in (range(1, 9), range(1, 17), range(1, 25)):
        site.sh("for n in 1 2 3 4 5 6 7 8; do sbatch -o /dev/null --wrap 'sleep 0.$RANDOM'; done")
        assert site.sh("sacct -XDPno JobID").split() == list(map(str, ids))
        site.kill("controller")
        site.start("controller")
        assert site.sh("sacct -XDPno JobID").split() == list(map(str, ids))

    def is_purged():
        assert site.sh("sacct -XDPno JobID").split() == list(map(str, ids))
        return not site.sh("squeue -ht all")

    wait_until(is_purged)
    expected = [f"{job}{step}|COMPLETED" for job in ids for step in ("", ".batch")]
    assert site.sh("sacct -DPno JobID,State").split() == expected
    wait_until(lambda: archived(site) == list(ids))


def test_a_history_that_cannot_be_written_stalls_nothing_and_loses_nothing(new_site):
    site = new_site("MinJobAge=1", nodes=1).start()
    with closing(sqlite3.connect(site.folder / "state/history.db")) as db:
        db.execute("BEGIN IMMEDIATE")
        site.sh("srun true")
        wait_until(lambda: "cannot write the history" in site.read("controller.log"))
        site.sh("srun true")
        wait_until(lambda: not site.sh("squeue -ht all"))
        site.kill("controller")
        site.start("controller")
        assert (states(site), archived(site)) == (["1|COMPLETED", "2|COMPLETED"], [])
    wait_until(lambda: archived(site) == [1, 2])


def test_history_outlives_the_state_and_no_id_comes_again(new_site):
    site = new_site(nodes=1).start()
    site.sh("srun true; sbatch -H --wrap true")
    site.kill("controller")
    site.daemons["controller"] = site.popen("exec spurctld -D -c 2> /dev/null")
    ends = site.sh("sacct -XPno JobID,State,Reason").split()
    assert ends == ["1|COMPLETED|None", "2|CANCELLED|StateDiscarded"]

    site.kill("controller")
    site.sh("rm state/spur.db* state/job_state")
    site.start("controller")
    assert site.submit("-H --wrap true") == 3


def test_a_long_listing_waits_for_its_reader_and_outlives_the_front(new_site):
    site, count = new_site(nodes=1), 20_000
    (site.folder / "state").mkdir()
    with closing(Database(site.folder / "state/history.db", None)) as history:
        runs = [
            RunRecord(n, n, 0, 0, "u", "x", "FAILED", 9e8, 9e8, 9e8, 9e9) for n in range(1, count)
        ]
        history.add(runs, [])
    site.start("controller")
    with site.popen("sacct -aXn -S 1990-01-01 -o JobID%100") as sacct:
        first = sacct.stdout.readline()
        site.processes("spur.cli.front")[0].kill()
        assert (first + sacct.stdout.read()).split() == list(map(str, range(1, count)))
    assert sacct.returncode == 0


def test_cpu_time_and_memory_are_shown_during_a_step_and_after(new_site):
    site = new_site("MessageTimeout=2").start()
    site.write(
        "work.py",
        """
        import os, time
        held = b"x" * (40 << 20 << int(os.environ["SLURM_PROCID"]))
        while time.process_time() < 0.2:
            pass
        open(f"ready{os.environ['SLURM_PROCID']}", "w").write("yes")
        while not os.path.exists("go"):
            time.sleep(0.02)
        """,
    )
    job = site.submit(f"-N2 --wrap 'srun {sys.executable} work.py'")
    wait_until(lambda: site.read("ready0") and site.read("ready1"))
    fields = "JobID,NTasks,MaxRSSNode,MaxRSSTask,MaxRSS --noconvert"
    *names, size = site.sh(f"sstat -Pn -j {job} -o {fields}").split("|")
    assert names == [f"{job}.0", "2", "n2", "1"]
    assert 80 << 20 < int(size) < 120 << 20
    assert site.sh(f"sstat -aPno JobID {job}").split() == [f"{job}.batch", f"{job}.0"]

    site.daemons["n2"].send_signal(signal.SIGSTOP)
    partial = site.run(f"sstat -Pno MaxRSSNode -j {job}")
    site.daemons["n2"].send_signal(signal.SIGCONT)
    assert (partial.returncode, partial.stdout) == (1, "n1\n")
    assert "no figures have come from n2" in partial.stderr

    site.write("go", "")
    site.wait_for(job, "COMPLETED")
    *names, size, cpu = site.sh(f"sacct -Pn -j {job}.0 -o {fields} -o TotalCPU").split("|")
    assert names == [f"{job}.0", "2", "n2", "1"]
    assert 80 << 20 < int(size) < 120 << 20
    assert float(cpu.rpartition(":")[2]) >= 0.4
    assert "Invalid job id" in site.run("sstat 999").stderr
