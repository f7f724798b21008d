"""srun and salloc across the components of a heterogeneous job."""

import signal

import pytest

from tests.live.site import is_alive, wait_until

SHOW = "sh -c 'echo $SLURM_PROCID/$SLURM_NTASKS step=$SLURM_STEP_ID $SLURMD_NODENAME $0'"
TWO = "-n1 -w n1 : -n2 -w n2"


def states(site, job):
    return site.sh(f"squeue -h -t all -j {job} -o %T").split()


def test_steps_on_one_component_and_on_both(site):
    site.write(
        "job.sh",
        f"""
        echo $SLURM_HET_SIZE
        srun {SHOW} first
        srun --het-group=1 {SHOW} second | sort
        srun -l {SHOW} a : {SHOW} b | sort
        srun --het-group=0-1 -n1 {SHOW} both | sort
        srun --het-group=1 -n1 : --het-group=0 {SHOW} turned | sort
        """,
    )
    done = site.run(f"salloc {TWO} sh job.sh")
    assert done.stdout.splitlines() == [
        "2",
        "0/1 step=0 n1 first",
        *("0/2 step=1 n2 second", "1/2 step=1 n2 second"),
        *("0: 0/3 step=2 n1 a", "1: 1/3 step=2 n2 b", "2: 2/3 step=2 n2 b"),
        *("0/2 step=3 n1 both", "1/2 step=3 n2 both"),
        *("0/2 step=4 n2 turned", "1/2 step=4 n1 turned"),
    ]
    assert "Nodes n1 are ready for job\nsalloc: Nodes n2 are ready for job\n" in done.stderr
    wait_until(lambda: states(site, done.stderr.split()[-1]) == ["COMPLETED"] * 2)


@pytest.mark.parametrize(
    ("line", "error"),
    [
        (
            "salloc : srun true : true : true",
            "value of 2, but the job allocation has maximum value of 1",
        ),
        ("salloc srun true : true", "value of 1, but the job allocation has maximum value of 0"),
        ("salloc : srun --het-group=1 true : true", "het-group 1 is named twice"),
        ("srun --het-group=0,1 true", "--het-group needs a job"),
        ("srun --jobid=1 --het-group=0-99999999 true", "Invalid --het-group"),
        ("srun true :", "No command given"),
        ("srun --mpi=pmi2 : --mpi=none true", "--mpi cannot differ between components"),
        ("srun true : --mem=1T true", "Unable to allocate resources"),
        ("srun -I -H true : true", "Requested nodes are busy"),
        ("srun true : -o /dev/null/x true", "cannot open /dev/null/x"),
        ("srun true : --task-prolog=$'\\377' true", "is not valid UTF-8"),
        ("srun " + ": " * 200 + "true", "components"),
    ],
)
def test_a_failure_is_named_and_leaves_no_job(site, line, error):
    done = site.run(line)
    assert done.returncode
    assert error in done.stderr
    wait_until(lambda: not site.sh("squeue -h"))


@pytest.mark.parametrize(("code", "state"), [(0, "COMPLETED"), (3, "FAILED")])
def test_srun_makes_a_job_of_its_own_and_releases_it(site, code, state):
    last = f"sh -c 'echo $SLURM_JOB_ID $SLURM_HET_SIZE $SLURM_NTASKS; exit {code}'"
    done = site.run(f"srun -N2 true : -n1 {last}")
    job, *sizes = done.stdout.split()
    assert (sizes, done.returncode) == (["2", "3"], code)
    wait_until(lambda: states(site, job) == [state] * 2)


def test_components_on_one_node_share_input_and_keep_their_own_files(site):
    site.sh("echo in | srun -l -w n1 -o a.txt cat : -w n1 cat : -w n1 -o b.txt cat")
    assert sorted(site.read("a.txt").splitlines()) == ["0: in", "1: in"]
    assert site.read("b.txt") == "2: in\n"


def test_a_failure_on_one_component_ends_the_other_with_kill_on_bad_exit(site):
    assert site.run("srun sleep 600 : -K false").returncode == 143


def test_the_job_does_not_outlive_a_killed_srun(site):
    with site.popen("exec srun sleep 600 : sh -c 'echo $$; exec sleep 600'") as srun:
        pid = int(srun.stdout.readline())
        srun.kill()
    wait_until(lambda: not is_alive(pid) and not site.sh("squeue -h"))


def test_an_interrupt_withdraws_every_component(site):
    with site.popen("exec srun -H true : true") as srun:
        job = srun.stderr.readline().split()[2]
        srun.send_signal(signal.SIGINT)
        assert "has been revoked" in srun.stderr.read()
    assert states(site, job) == ["CANCELLED"] * 2


def test_the_job_starts_and_is_released_across_restarts(new_site):
    site = new_site(nodes=1).start()
    task = "sh -c 'echo $$; until [ -e go.txt ]; do sleep 0.02; done'"
    with site.popen(f"exec srun -H true : {task}") as srun:
        job = srun.stderr.readline().split()[2]
        site.kill("controller", "n1")
        site.start().sh(f"scontrol release {job}")
        pid = int(srun.stdout.readline())
        site.kill("controller", "n1")
        site.write("go.txt", "")
        wait_until(lambda: not is_alive(pid))
        site.start()
        assert srun.wait() == 0
    wait_until(lambda: states(site, job) == ["COMPLETED"] * 2)
