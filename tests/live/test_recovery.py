import os
import resource
import signal
import sqlite3
from contextlib import closing

import psutil

from tests.live.site import is_alive, wait_until

UNTIL_GO = "until [ -e go ]; do sleep 0.02; done"


def test_jobs_outlive_their_node_daemon(new_site):
    site = new_site(nodes=1).start()
    ends = site.submit(f"--wrap 'echo $$ > ends; {UNTIL_GO}; exit 3'")
    stays = site.submit("--gres=gpu:1 --wrap 'echo $$ > stays; sleep 600'")
    ending, staying = site.wait_for_pid("ends"), site.wait_for_pid("stays")

    site.kill("n1")
    site.write("go", "")
    wait_until(lambda: not is_alive(ending))
    site.start("n1")

    site.wait_for(ends, "FAILED")
    assert "ExitCode=3:0" in site.sh(f"scontrol show job {ends}")
    assert (site.field(stays, "State"), site.sh("sinfo -hO GresUsed")) == (
        "RUNNING",
        "gpu:1(IDX:0)",
    )
    site.sh(f"scancel {stays}")
    site.wait_for(stays, "CANCELLED")
    assert not is_alive(staying)
    wait_until(lambda: sorted(os.listdir(site.folder / "spool/n1")) == ["answers", "id", "lock"])


def test_a_batch_job_running_srun_keeps_output_and_exit_code_through_kill_9_of_all(new_site):
    site = new_site().start()
    site.write(
        "job.sh",
        f"""
        #!/bin/sh
        srun sh -c 'echo before; {UNTIL_GO}; echo during; exit 4'
        echo "first step: $?"
        srun sh -c 'echo after; exit 5'
        """,
    )
    with site.popen("exec sbatch --wait -N2 -o job.out -e /dev/null job.sh") as sbatch:
        wait_until(lambda: site.read("job.out") == "before\nbefore\n")
        site.kill("controller", "n1", "n2")
        site.write("go", "")
        wait_until(lambda: "first step" in site.read("job.out"))
        site.start()
        assert (sbatch.stdout.read(), sbatch.wait()) == ("Submitted batch job 1\n", 5)

    assert site.read("job.out") == "before\nbefore\nduring\nduring\nfirst step: 4\nafter\nafter\n"
    assert "ExitCode=5:0" in site.sh("scontrol show job 1")


def test_a_killed_supervisor_takes_its_tasks_with_it(new_site):
    site = new_site(nodes=1).start()
    job = site.submit("--wrap 'setsid sleep 600 & echo $! > pid; wait'")
    pid = site.wait_for_pid("pid")
    psutil.Process(pid).parent().parent().kill()
    site.wait_for(job, "FAILED")
    assert (is_alive(pid), site.field(job, "Reason")) == (False, "its supervisor was killed")


def hold_back_the_reply(site):
    """Start an sbatch, and return once its job is on record and its front has not heard so."""
    site.start("login")
    (front,) = wait_until(lambda: site.processes("spur.cli.front"))
    site.start("controller")
    site.sh("squeue")
    controller = psutil.Process(site.daemons["controller"].pid)
    mark = site.read("state/job_state")
    controller.suspend()
    sbatch = site.popen("exec sbatch -H --wrap true")
    wait_until(lambda: unread_bytes(site.port))
    front.suspend()
    controller.resume()
    wait_until(lambda: site.read("state/job_state") != mark)
    return sbatch, front


def unread_bytes(port):
    with open("/proc/net/tcp") as table:
        rows = [line.split() for line in table if f":{port:04X} " in line.split(None, 2)[1] + " "]
    return any(int(row[4].partition(":")[2], 16) for row in rows)


def test_a_submit_whose_reply_is_lost_makes_one_job(new_site):
    site = new_site(nodes=1)
    sbatch, front = hold_back_the_reply(site)
    with sbatch:
        site.kill("controller")
        front.kill()
        site.start("controller")
        assert (sbatch.stdout.read(), sbatch.wait()) == ("Submitted batch job 1\n", 0)
    assert site.sh("squeue -ho %i") == "1"


def test_sbatch_that_gives_up_says_the_outcome_is_unknown(new_site):
    site = new_site("MessageTimeout=2", nodes=1).start("login", "controller")
    wait_until(lambda: site.run("scontrol ping").returncode == 0)
    site.daemons["controller"].send_signal(signal.SIGSTOP)
    assert "outcome unknown" in site.run("sbatch --wrap true").stderr
    site.kill("controller")
    assert "submission failed: Unable to contact" in site.run("sbatch --wrap true").stderr


def test_acknowledged_jobs_survive_kills_during_a_storm(new_site):
    site = new_site(nodes=1).start("login", "controller")
    loop = "until [ -e go ]; do sbatch --parsable -H --wrap true >> ids || exit; done"
    with site.popen(loop) as first, site.popen(loop) as second:
        for wanted in (5, 15, 25):
            wait_until(lambda wanted=wanted: len(site.read("ids").split()) >= wanted)
            site.kill("controller")
            site.start("controller")
        site.write("go", "")
        assert (first.wait(), second.wait()) == (0, 0)
    assert sorted(site.read("ids").split()) == sorted(site.sh("squeue -ho %i").split())


def test_a_damaged_journal_stops_the_controller_until_it_is_set_aside(new_site):
    site = new_site(nodes=1).start("controller")
    site.submit("--wrap true")
    site.sh("scontrol shutdown")
    assert site.daemons["controller"].wait() == 0
    with closing(sqlite3.connect(site.folder / "state/spur.db")) as db, db:
        db.execute("UPDATE journal SET entry = zeroblob(length(entry)) WHERE number = 2")

    refused = site.run("spurctld")
    assert refused.returncode == 1
    assert f"{site.folder}/state/spur.db: entry 2 fails its checksum" in refused.stderr
    site.sh("spurctld -i")
    assert site.submit("--wrap true") == 2


def test_a_full_disk_refuses_changes_and_answers_queries(new_site):
    site = new_site(nodes=1).start()
    running = site.submit(f"--wrap '{UNTIL_GO}'")
    site.wait_for(running, "RUNNING")
    controller, unlimited = site.daemons["controller"].pid, resource.RLIM_INFINITY
    size = (site.folder / "state/spur.db-wal").stat().st_size
    resource.prlimit(controller, resource.RLIMIT_FSIZE, (size, unlimited))

    refused = site.run("sbatch --wrap true")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "submission failed: No space left on device" in refused.stderr
    site.write("go", "")
    assert site.sh("squeue -ho '%i %t'") == f"{running} R"

    resource.prlimit(controller, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    site.wait_for(running, "COMPLETED")
    assert site.submit("--wrap true") == running + 1


def test_tasks_are_killed_even_if_their_zygote_died_before_their_supervisor(new_site):
    site = new_site(nodes=1).start()
    site.write("job.sh", "#!/bin/sh\nenv -i sh -c 'echo $$ > pid; exec /bin/sleep 600'; true")
    job = site.submit("job.sh")
    supervisor = psutil.Process(pid := site.wait_for_pid("pid")).parent().parent()
    supervisor.parent().kill()
    supervisor.kill()
    site.wait_for(job, "FAILED")
    wait_until(lambda: not is_alive(pid))


def test_a_reboot_requeues_although_the_spool_is_still_there(new_site):
    site = new_site(nodes=1).start()
    job = site.submit("--wrap 'echo $$ > pid; [ $SLURM_RESTART_COUNT = 1 ] || exec sleep 600'")
    site.wait_for_pid("pid")
    site.kill("n1")
    for process in site.processes("spurstepd"):
        process.kill()
    site.write("spool/n1/id", "another boot")
    site.start("n1")
    site.wait_for(job, "COMPLETED")
