import pytest

from tests.live.site import is_alive, wait_until


def test_a_script_gets_its_arguments_environment_and_gpus(site):
    site.write(
        "job.sh",
        """
        #!/bin/bash
        #SBATCH -N2 --gres=gpu:1 --ntasks-per-node=2 -o job.out  # a comment
        echo "$1|$GREETING|$SLURM_JOB_NODELIST|$SLURM_TASKS_PER_NODE|$(umask)|${LC_CTYPE-unset}"
        srun -l sh -c 'echo $SLURMD_NODENAME $SLURM_LOCALID $CUDA_VISIBLE_DEVICES' | sort
        exit 7
        """,
    )
    done = site.run("umask 027; GREETING=$'two\\nlines' sbatch --wait job.sh 'a b'")
    assert done.returncode == 7
    assert site.read("job.out") == (
        "a b|two\nlines|n[1-2]|2(x2)|0027|unset\n0: n1 0 0\n1: n1 1 0\n2: n2 0 0\n3: n2 1 0\n"
    )


def test_bytes_that_are_not_text_reach_the_script_unchanged(site):
    site.write("job.sh", '#!/bin/sh\nprintf "%s%s" "$1" "$V" | od -An -tx1')
    site.sh("V=$'\\xfe' sbatch -W -o job.out job.sh $'\\xff'")
    assert site.read("job.out").split() == ["ff", "fe"]


@pytest.mark.parametrize(
    ("export", "seen"), [("NONE", "::"), ("A,C=3", "1::3"), ("ALL,C=3", "1:2:3")]
)
def test_export(site, export, seen):
    site.sh(f"A=1 B=2 sbatch -W -o job.out --export={export} --wrap 'echo $A:$B:$C'")
    assert site.read("job.out").strip() == seen


def test_file_name_patterns_and_new_folders(site):
    job = site.submit("-W -J pat -o 'new/%x_%5j_%N_%%.out' -e err.txt --wrap 'echo o; echo e >&2'")
    assert (site.read(f"new/pat_{job:05}_n1_%.out"), site.read("err.txt")) == ("o\n", "e\n")


def test_an_output_file_that_cannot_be_opened_is_the_jobs_reason(site):
    site.wait_for(job := site.submit("-o /dev/null/job.out --wrap true"), "FAILED")
    assert site.field(job, "Reason").startswith("cannot open /dev/null/job.out: ")


def test_a_missing_interpreter_is_named_in_the_output(site):
    assert site.run("echo '#!/no/such/shell' | sbatch -W -o job.out").returncode == 2
    assert "bad interpreter(/no/such/shell): No such file" in site.read("job.out")


def test_no_process_outlives_its_job_even_in_a_session_of_its_own(site):
    site.sh("sbatch -W --wrap '(setsid sleep 600 & echo $! > pid.txt)'")
    assert not is_alive(site.wait_for_pid("pid.txt"))


def test_a_script_that_ignores_sigterm_is_killed_after_killwait(site):
    job = site.submit("""-o job.out --wrap 'trap "" TERM; echo $$ > pid.txt; sleep 600'""")
    pid = site.wait_for_pid("pid.txt")
    site.sh(f"scancel {job}")
    site.wait_for(job, "CANCELLED")
    assert not is_alive(pid)
    assert f"*** JOB {job} ON n1 CANCELLED AT" in site.read("job.out")
    assert "ExitCode=0:9" in site.sh(f"scontrol show job {job}")


def test_signals_go_to_the_steps_or_to_the_batch_shell(site):
    site.write(
        "job.sh",
        """
        #!/bin/bash
        trap 'echo batch USR1' USR1; trap 'echo batch USR2' USR2
        srun bash -c 'trap "echo task USR1" USR1; echo up; while :; do sleep 9 & wait; done' &
        while :; do wait; done
        """,
    )
    job = site.submit("-o job.out -e /dev/null job.sh")
    for command, output in [
        ("true", "up\n"),
        (f"scancel --signal=USR1 {job}", "up\ntask USR1\n"),
        (f"scancel --batch -s SIGUSR2 {job}", "up\ntask USR1\nbatch USR2\n"),
    ]:
        site.sh(command)
        wait_until(lambda output=output: site.read("job.out") == output)


def test_a_job_can_requeue_itself_and_keeps_its_output(site):
    line = "echo run $SLURM_RESTART_COUNT; [ $SLURM_RESTART_COUNT = 1 ] && exit"
    site.sh(f"sbatch -W -o job.out --wrap '{line}; scontrol requeue $SLURM_JOB_ID; sleep 600'")
    first, notice, second = site.read("job.out").splitlines()
    assert (first, second) == ("run 0", "run 1")
    assert notice.endswith("DUE TO JOB REQUEUE ***")


def test_a_heterogeneous_job_runs_steps_in_each_component(site):
    site.write(
        "job.sh",
        """
        #!/bin/sh
        #SBATCH -w n1 -o job.out
        #SBATCH hetjob
        #SBATCH -w n2 -n2
        srun printenv SLURMD_NODENAME
        srun --het-group=1 printenv SLURMD_NODENAME
        """,
    )
    site.sh("sbatch -W job.sh")
    assert site.read("job.out").split() == ["n1", "n2", "n2"]
