import signal
import socket
import subprocess

import psutil
import pytest

from tests.live.site import is_alive, wait_until
from tests.live.terminal import Terminal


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
        ("-N2 -o 5 true", 1, "--output=5 names no task"),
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


def test_streams_of_one_task_or_of_none(site):
    task = "sh -c 'echo out$SLURM_PROCID $(cat); echo err$SLURM_PROCID >&2'"
    done = site.run(f"echo in | srun -N2 -n3 -i 2 -o 2 -e 0 {task}")
    assert (done.stdout, done.stderr) == ("out2 in\n", "err0\n")
    done = site.run(f"echo in | srun -i none -o out.txt -e all {task}")
    assert (site.read("out.txt"), done.stderr) == ("out0\n", "err0\n")
    done = site.run(f"srun -l -o none {task}")
    assert (done.stdout, done.stderr) == ("", "")


def test_srun_reads_a_shared_input_file_and_nodes_read_a_tasks_own(site):
    site.write("in0.txt", "a\n")
    site.write("in1.txt", "b\n")
    assert site.sh("srun -N2 -l -i 'in%t.txt' cat | sort") == "0: a\n1: b"
    assert site.sh("srun -N2 -l -i /dev/fd/7 cat 7< <(echo here) | sort") == "0: here\n1: here"


def test_output_files_follow_the_umask(site):
    site.sh("umask 077; srun -o a.txt true; SLURM_UMASK=027 srun -o 'b%t.txt' true")
    site.sh("umask 022; srun sh -c 'umask 077; srun --overlap -o c.txt true'")
    assert site.sh("stat -c %a a.txt b0.txt c.txt").split() == ["600", "640", "600"]


def test_soft_limits_go_with_jobs_and_steps(site):
    show = "sh -c 'echo $(ulimit -Sn) $(ulimit -Ss) $SLURM_RLIMIT_NOFILE'"
    assert site.sh(f"ulimit -Sn 99 -Ss 999; srun {show}") == "99 999"
    files, stack = site.sh(f"ulimit -Sn 99 -Ss 999; srun --propagate=stack {show}").split()
    assert (files != "99", stack) == (True, "999")
    site.sh("ulimit -Sn 98; sbatch -W -o job.out --wrap 'ulimit -Sn'")
    assert site.read("job.out") == "98\n"


def test_the_next_command_finds_the_job_of_an_srun_ended(new_site):
    site = new_site(nodes=1).start("controller")
    wait_until(lambda: site.run("sinfo").stdout)  # The front is the controller's.
    site.start("n1").wait_for_nodes()
    node = site.daemons["n1"].pid
    line = f"srun kill -STOP {node}; (sleep 0.3; kill -CONT {node}) & squeue -ht running"
    assert site.sh(line) == ""


def test_test_only_tells_when_a_waiting_job_should_start(site):
    site.submit("-N2 --exclusive --wrap 'sleep 600'")
    outlooks = {"": " on nodes n", "-b 2099-01-01": "2099-01-01T00:00:00 or later", "-H": "unknown"}
    for option, outlook in outlooks.items():
        job = site.submit(f"{option} --wrap true")
        said = site.run(f"srun --test-only --jobid={job}").stderr
        assert said.startswith(f"srun: Job {job} to start at ")
        assert outlook in said


def test_a_cancelled_step_says_so(site):
    with site.popen("exec srun sh -c 'echo $SLURM_JOB_ID; exec sleep 600'") as srun:
        site.sh(f"scancel {int(srun.stdout.readline())}")
        assert "srun: Job step aborted: Waiting up to 1 seconds" in srun.stderr.read()
        assert srun.wait() == 143


def test_unbuffered_output_comes_at_once_and_unchanged(site):
    task = "python -c \"print('a'); input()\""
    with site.popen(f"srun -u {task} | od -c -w2", stdin=subprocess.PIPE) as srun:
        assert srun.communicate("\n")[0].split()[1:3] == ["a", "\\n"]
    with site.popen(f"exec srun -u {task}", stdin=subprocess.PIPE) as srun:
        assert srun.stdout.readline() == "a\n"
        srun.communicate("\n")


def test_a_stalled_reader_holds_the_task_back_and_signals_still_arrive(site):
    task = "sh -c 'echo $$ > pid.txt; exec yes'"
    with site.popen(f"exec srun {task}") as srun:
        yes = psutil.Process(site.wait_for_pid("pid.txt"))
        written = [-1]

        def is_held_back():
            written.append(yes.io_counters().write_chars)
            return len(set(written[-5:])) == 1 and written[-1] > 1 << 16

        wait_until(is_held_back)
        assert written[-1] < 64 << 20
        srun.send_signal(signal.SIGUSR1)
        wait_until(lambda: not is_alive(yes.pid))
        assert len(srun.stdout.read()) >= written[-1] - 100
        assert srun.wait() == 128 + signal.SIGUSR1


def test_one_interrupt_reports_and_a_second_ends_the_step(site):
    with site.popen("exec srun -n2 sh -c 'echo up; exec sleep 600'") as srun:
        assert [srun.stdout.readline() for _ in range(2)] == ["up\n"] * 2
        srun.send_signal(signal.SIGINT)
        assert "one more within 1 sec" in srun.stderr.readline()
        assert srun.stderr.readline().endswith(" tasks 0-1: running\n")
        srun.send_signal(signal.SIGINT)
        assert srun.wait() in (130, 143)


@pytest.mark.parametrize(
    ("option", "signals", "code"),
    [
        ("-X", [signal.SIGINT], 7),
        ("--quit-on-interrupt", [signal.SIGINT], 137),
        ("", [signal.SIGHUP], 137),
        ("--ignore-signals=HUP,QUIT", [signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR2], 8),
    ],
)
def test_what_signals_do(site, option, signals, code):
    task = """sh -c 'trap "exit 7" INT; trap "exit 8" USR2; sleep 600 & echo up; wait'"""
    with site.popen(f"exec srun {option} {task}") as srun:
        srun.stdout.readline()
        for number in signals:
            srun.send_signal(number)
        assert srun.wait() == code


def test_wait_ends_the_tasks_that_outlast_the_first(site):
    done = site.run("srun -N2 -W1 sh -c 'exec sleep $((SLURM_PROCID * 600))'")
    assert done.returncode == 143
    assert "First task exited 1s ago" in done.stderr


def test_each_task_has_its_own_program(site):
    site.write("tasks.txt", "0,3 echo outer %t %o\n1-2 echo 'inner %t' %o")
    assert site.sh("srun -l --multi-prog tasks.txt more | sort").splitlines() == [
        "0: outer 0 0 more",
        "1: inner %t 0 more",
        "2: inner %t 1 more",
        "3: outer 3 1 more",
    ]


def test_steps_within_a_job(site):
    site.write(
        "job.sh",
        """
        srun -r1 -n1 printenv SLURMD_NODENAME
        srun -E -n1 -N1 printenv SLURM_NTASKS SLURM_STEP_NUM_TASKS
        srun -n4 sh -c 'touch up.txt; until [ -e go.txt ]; do sleep 0.02; done' &
        until [ -e up.txt ]; do sleep 0.02; done
        SLURM_EXIT_IMMEDIATE=9 srun -I -n1 true; echo $?
        srun --external-launcher -l printenv SLURM_CPUS_ON_NODE | sort
        touch go.txt; wait
        """,
    )
    found = site.sh("salloc -N2 --ntasks-per-node=2 sh job.sh").splitlines()
    assert found == ["n2", "4", "1", "9", "0: 2", "1: 2"]


def test_srun_finds_its_cluster_with_no_variable_but_the_job_id(site):
    unset = "unset $(env | grep -o ^SLURM_[A-Z_]* | grep -vx SLURM_JOB_ID)"
    assert site.sh(f"salloc sh -c '{unset}; srun -n1 --cpu-bind=q echo found'") == "found"


def test_pty_gives_task_zero_the_users_terminal(site):
    with Terminal(site, "exec srun -n2 --pty bash --norc", size=(30, 100)) as terminal:
        terminal.type("echo $(stty size) $SLURM_PROCID.\n", until="30 100 0.")
        assert terminal.modes() != terminal.first_modes
        terminal.type(
            "sh -c 'trap \"stty size; exit\" WINCH; echo wai''ting; sleep 600 & wait'\n",
            until="waiting",
        )
        terminal.resize(40, 120)
        terminal.type("", until="40 120")
        terminal.interrupt_a_command()
        terminal.type("exit $?\n", until="Exited with exit code 130\r\n")
        assert terminal.process.wait() == 130
        assert terminal.modes() == terminal.first_modes


def test_pty_with_no_terminal_says_so_and_runs(site):
    done = site.run("srun --pty echo ran")
    assert (done.stdout, "disregarding --pty" in done.stderr) == ("ran\n", True)
