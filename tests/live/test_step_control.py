import os
import re
import sys

import pytest

from tests.live.site import wait_until
from tests.live.terminal import Terminal

ALLOWED = "sed -n 's/Cpus_allowed_list:.//p' /proc/self/status"


@pytest.mark.parametrize("command", ["scontrol requeue", "scancel", "scancel -f -s TERM"])
@pytest.mark.parametrize("launcher", ["", "srun"])
def test_a_command_that_ends_its_own_job_succeeds(site, launcher, command):
    # The wrapper lingers, so it would lose any race. Its caller outlives SIGTERM, as submitit does.
    name, _, options = command.partition(" ")
    site.program(f"slow/{name}", f'{name} "$@" && sleep 0.2')
    ending = f"slow/{name} {options} $SLURM_JOB_ID; echo $? > status.txt"
    site.program("task.txt", f"[ -e status.txt ] && exit; trap : TERM; {ending}")
    site.submit(f"--wrap '{launcher} ./task.txt'")
    assert wait_until(lambda: site.read("status.txt")) == "0\n"


def test_an_explicit_binding_needs_no_plugin(site):
    assert site.sh(f"srun {ALLOWED}") == site.sh(ALLOWED)
    done = site.run("srun --cpu-bind=verbose,threads printenv SLURM_CPU_BIND SLURM_CPU_BIND_LIST")
    line = re.fullmatch(
        r"cpu-bind-threads=MASK - n\d, task  0  0 \[\d+]: mask (.*) set\n", done.stderr
    )
    assert done.stdout.lower().split() == [f"verbose,mask_cpu:{line[1]}", line[1]]

    done = site.run("srun --cpu-bind=map_cpu:9999 true")
    assert done.returncode == 1
    assert "CPU binding outside of job step allocation" in done.stderr


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_tasks_are_bound_by_default_under_the_plugin(new_site):
    site = new_site("TaskPlugin=task/affinity", nodes=1).start()
    assert len(set(site.sh(f"srun -n4 {ALLOWED}").split())) > 1
    assert site.sh(f"srun --cpu-bind=none {ALLOWED}") == site.sh(ALLOWED)
    site.sh(f'sbatch -W -o out --wrap "{ALLOWED}"')
    assert site.read("out").strip() != site.sh(ALLOWED)


FILLER = """
import os, select, time
os.set_blocking(1, False)
written = 0
while select.select([], [1], [], 0.5)[1]:
    written += os.write(1, b"x" * 1023 + b"\\n")
print(written, file=open("written.txt", "w"), flush=True)
time.sleep(600)
"""


def test_a_cancelled_step_ends_and_its_slow_reader_still_gets_everything(site):
    site.write("filler.txt", FILLER)
    with site.popen(f"exec srun {sys.executable} filler.txt") as srun:
        written = int(wait_until(lambda: site.read("written.txt")))
        site.sh("scancel --me")
        wait_until(lambda: not site.sh("squeue -h"))
        assert site.sh("srun echo next") == "next"
        assert len(srun.stdout.read()) == written
        assert "lost the connection" not in srun.stderr.read()


def test_srun_in_the_background_keeps_its_input_for_the_foreground(site):
    site.program("reader.txt", "echo $((6 * 7))up; read line; echo got:$line.")
    with Terminal(site, "exec bash --norc") as terminal:
        terminal.type("srun ./reader.txt &\n", until="42up")
        # The second line waits in the terminal, where srun could see it.
        terminal.type("sleep 0.3\necho $((6 * 8))typed\n", until="48typed")
        terminal.type("fg\n", until="reader.txt")
        terminal.type("hello\n", until="got:")
        assert terminal.type("", until=".") == "hello"
