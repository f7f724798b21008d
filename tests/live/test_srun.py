import signal
import socket

import psutil
import pytest

from tests.live.site import is_alive, wait_until


@pytest.mark.parametrize(
    ("line", "code", "error"),
    [
        (
            "-n2 sh -c 'exit $((SLURM_PROCID * 5))'",
            5,
            "srun: error: n1: task 1: Exited with exit code 5",
        ),
        ("sh -c 'kill -9 $$'", 137, "srun: error: n1: task 0: Killed"),
        ("no-such-program", 2, "execve(): no-such-program: No such file or directory"),
        (
            "-N2 -K sh -c '[ $SLURM_PROCID = 0 ] || sleep 600; exit 1'",
            143,
            "n2: task 1: Terminated",
        ),
        ("-o /dev/null/%t true", 1, "cannot open /dev/null/0"),
        ("-o /dev/null/all true", 1, "srun: error: cannot open /dev/null/all"),
        ("--mem=1T true", 1, "cannot provide 1T of memory per node"),
        ("--jobid=999999 true", 1, "Unable to confirm allocation for job 999999"),
    ],
)
def test_exit_codes(site, line, code, error):
    done = site.run(f"srun {line}")
    assert done.returncode == code
    assert error in done.stderr


def test_much_input_reaches_every_task_and_much_output_comes_back_whole(site):
    expected = site.sh("head -c 20000000 /dev/urandom | tee data.txt | md5sum")
    assert site.sh("srun -N2 -n3 md5sum < data.txt").splitlines() == [expected] * 3
    assert site.sh("srun cat data.txt | (sleep 0.2; md5sum)") == expected


def test_lines_of_different_tasks_do_not_mix(site):
    lines = site.sh("srun -N2 -n4 seq 100000 130000 | sort | uniq -c | awk '{print $1}' | uniq")
    assert lines == "4"


def test_a_task_that_reads_no_input_does_not_hang_srun(site):
    assert site.sh("yes | srun -n2 sh -c 'echo done > /dev/stdout'") == "done\ndone"


def test_output_to_one_file_or_to_one_for_each_task(site):
    site.sh("srun -N2 -o all.txt -e 'err%t.txt' sh -c 'echo o; echo e$SLURM_PROCID >&2'")
    assert [site.read(name) for name in ("all.txt", "err1.txt")] == ["o\no\n", "e1\n"]


def test_signals_are_forwarded_and_sigterm_ends_the_step(site):
    task = """bash -c 'trap "echo got it" USR1; echo up; while :; do sleep 9 & wait; done'"""
    with site.popen(f"exec srun {task}") as srun:
        assert srun.stdout.readline() == "up\n"
        srun.send_signal(signal.SIGUSR1)
        assert srun.stdout.readline() == "got it\n"
        srun.terminate()
        assert srun.wait() == 143


def test_tasks_die_with_a_killed_srun(site):
    with site.popen("exec srun sh -c 'echo $$; exec sleep 600'") as srun:
        pid = int(srun.stdout.readline())
        srun.kill()
    wait_until(lambda: not is_alive(pid) and not site.sh("squeue -h"))


def test_a_waiting_srun_starts_later_or_withdraws_its_job(site):
    blocker = site.submit("-N2 --exclusive --wrap 'sleep 600'")
    assert "Requested nodes are busy" in site.run("srun -I true").stderr
    with site.popen("exec srun true") as impatient:
        assert "queued and waiting" in impatient.stderr.readline()
        impatient.send_signal(signal.SIGINT)
        assert "has been revoked" in impatient.stderr.readline()
    assert site.sh("squeue -h -o %i") == str(blocker)

    with site.popen("exec srun echo at last") as patient:
        assert "queued and waiting" in patient.stderr.readline()
        site.sh(f"scancel {blocker}")
        assert patient.stdout.read() == "at last\n"


def test_steps_that_do_not_fit_side_by_side_take_turns(site):
    step = "srun -Q sh -c 'mkdir lock.txt && sleep 0.1 && rmdir lock.txt && echo alone'"
    site.write("job.sh", f"#!/bin/sh\n{step} &\n{step} &\n{step} &\nwait")
    site.sh("sbatch -W -o job.out job.sh")
    assert site.read("job.out").split() == ["alone"] * 3


def test_as_many_tasks_as_a_node_takes_with_the_usual_limit_on_files(new_site):
    site = new_site(nodes=1).start("controller")
    site.sh("ulimit -Sn 1024; spurd -N n1")
    assert site.sh("srun -O -n512 echo | wc -l") == "512"


def test_srun_ignores_a_connection_without_the_secret(site):
    with site.popen("exec srun sh -c 'echo up; until [ -e go.txt ]; do sleep 0.02; done'") as srun:
        srun.stdout.readline()
        (listener,) = (c for c in psutil.Process(srun.pid).net_connections() if not c.raddr)
        with socket.create_connection(listener.laddr) as stranger:
            stranger.sendall(b"\2\0\0\0\6forged")
            assert stranger.recv(100) == b""
        site.write("go.txt", "")
        assert (srun.stdout.read(), srun.wait()) == ("", 0)
