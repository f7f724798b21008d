import signal

import pytest

from tests.live.site import is_alive, wait_until
from tests.live.terminal import Terminal

WAITING = "sh -c 'echo $SLURM_JOB_ID $$; until [ -e go.txt ]; do sleep 0.02; done; exit 3'"


def started(salloc):
    """The ids of the job and of the command's process."""
    return map(int, salloc.stdout.readline().split())


def test_the_command_runs_here_in_the_job_and_gives_its_exit_code(site):
    command = "echo $SLURM_JOB_ID $SLURM_JOB_NAME $SLURM_STEP_ID; srun printenv SLURMD_NODENAME"
    done = site.run(f"SALLOC_TIMELIMIT=7 salloc -N2 sh -c '{command} | sort; exit 4'")
    job, *rest = done.stdout.split()
    assert (rest, done.returncode) == (["interactive", "n1", "n2"], 4)
    assert done.stderr.splitlines() == [
        f"salloc: Granted job allocation {job}",
        "salloc: Nodes n[1-2] are ready for job",
        f"salloc: Relinquishing job allocation {job}",
    ]
    site.wait_for(job, "FAILED")
    assert site.field(job, "TimeLimit") == "7:00"


def test_with_no_command_it_runs_the_shell(site):
    assert site.sh("echo 'echo $0 $PWD' | SHELL=/bin/sh salloc -Q -D /usr") == "/bin/sh /usr"


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("no-such-program", 'Unable to exec command "no-such-program"'),
        ("-D /no/such true", 'Unable to enter "/no/such"'),
        ("--mem=1T true", "Job submit/allocate failed"),
        ("-H -I true", "Unable to allocate resources: Requested nodes are busy"),
    ],
)
def test_a_failure_leaves_no_job(site, line, error):
    done = site.run(f"salloc {line}")
    assert (done.returncode, error in done.stderr) == (1, True)
    wait_until(lambda: not site.sh("squeue -h"))


def test_no_shell_leaves_a_job_for_later_steps(site):
    job = site.run("salloc --no-shell -w n2").stderr.split()[4]
    assert site.sh(f"srun --jobid={job} printenv SLURMD_NODENAME") == "n2"
    assert site.field(job, "State") == "RUNNING"


def test_an_interrupt_withdraws_a_waiting_job(site):
    with site.popen("exec salloc -H true") as salloc:
        job = salloc.stderr.readline().split()[-1]
        salloc.send_signal(signal.SIGINT)
        assert f"Job allocation {job} has been revoked" in salloc.stderr.read()
        assert salloc.wait() == 1
    assert site.field(job, "State") == "CANCELLED"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGHUP])
def test_the_job_does_not_outlive_salloc(site, number):
    with site.popen(f"exec salloc {WAITING}") as salloc:
        job, pid = started(salloc)
        salloc.send_signal(number)
        site.wait_for(job, "CANCELLED")
        site.write("go.txt", "")
        wait_until(lambda: not is_alive(pid))


def test_a_revoked_job_leaves_the_command_alone_unless_asked(site):
    with site.popen(f"exec salloc -Q {WAITING}") as salloc:
        job, _ = started(salloc)
        site.sh(f"scancel {job}")
        assert f"Job allocation {job} has been revoked" in salloc.stderr.readline()
        site.write("go.txt", "")
        assert salloc.wait() == 3
    with site.popen("exec salloc -Q -K sh -c 'echo $SLURM_JOB_ID $$; exec sleep 600'") as salloc:
        job, _ = started(salloc)
        site.sh(f"scancel {job}")
        assert salloc.wait() == 1


def test_salloc_outlasts_the_daemons(new_site):
    site = new_site(nodes=1).start()
    with site.popen(f"exec salloc -Q {WAITING}") as salloc:
        job, pid = started(salloc)
        site.kill("controller", "n1")
        site.write("go.txt", "")
        wait_until(lambda: not is_alive(pid))
        site.start()
        assert (salloc.wait(), salloc.stderr.read()) == (3, "")
    site.wait_for(job, "FAILED")


def test_a_shell_in_salloc_has_job_control_and_hands_the_terminal_back(site):
    with Terminal(site, "exec bash --norc -i") as terminal:
        terminal.type("salloc bash --norc\n", until="are ready")
        terminal.interrupt_a_command()
        terminal.type("echo in:${SLURM_JOB_NAME}.\n", until="in:interactive.")
        terminal.type("suspend\n", until="Stopped")
        terminal.type("echo out:${SLURM_JOB_NAME}.\n", until="out:.")
        terminal.type("fg\n", until="salloc bash")
        terminal.type("stty -echo; kill -9 $$\n", until="Relinquishing")
        terminal.type("stty -a | grep -o '.echo ' | sed s/^/mode:/\n", until="mode: echo")
    wait_until(lambda: not site.sh("squeue -h"))
