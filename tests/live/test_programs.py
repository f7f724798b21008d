"""A site's programs and a user's own, really run."""

import json

from tests.live.site import is_alive, wait_until


def variables(site, context):
    return dict(line.split("=", 1) for line in site.read(f"{context}.env").splitlines())


def test_each_runs_in_its_turn_with_its_variables(new_site, tmp_path):
    keys = "PrologSlurmctld EpilogSlurmctld Epilog TaskProlog TaskEpilog SrunProlog SrunEpilog"
    settings = " ".join(f"{key}=note" for key in keys.split())
    site = new_site(f"{settings} Prolog=prolog.d/* Prolog=note", nodes=1)
    site.program(
        "note", 'echo "$SLURM_SCRIPT_CONTEXT $*" >> order; env > $SLURM_SCRIPT_CONTEXT.env'
    )
    for name in "ab":
        site.program(f"prolog.d/{name}", f"echo {name} >> order")
    done = site.start().run("srun -J 'a b' --gres=gpu:1 sh -c 'echo $$; exit 3'")
    site.wait_for(1, "FAILED")

    order = [line.split()[0] for line in site.read("order").splitlines()]
    assert order[:7] == [
        "prolog_slurmctld",
        "b",
        "a",
        "prolog_slurmd",
        "prolog_srun",
        "prolog_task",
        "epilog_task",
    ]
    assert sorted(order[7:]) == ["epilog_slurmctld", "epilog_slurmd", "epilog_srun"]
    assert "prolog_srun sh -c echo $$; exit 3" in site.read("order")
    expected = {
        "prolog_slurmctld": {"SLURM_JOB_NAME": "a b", "SLURM_JOB_NODELIST": "n1"},
        "prolog_slurmd": {
            "SLURMD_NODENAME": "n1",
            "CUDA_VISIBLE_DEVICES": "0",
            "SLURM_JOB_GPUS": "0",
        },
        "prolog_srun": {"SLURM_STEP_ID": "0", "HOME": str(tmp_path)},
        "prolog_task": {"SLURM_TASK_PID": done.stdout.strip(), "SLURM_PROCID": "0"},
        "epilog_slurmd": {"SLURM_JOB_EXIT_CODE": "768", "SLURM_JOB_EXIT_CODE2": "3:0"},
    }
    for context, some in expected.items():
        assert variables(site, context).items() >= (some | {"SLURM_JOB_ID": "1"}).items()
    assert "PATH" not in variables(site, "prolog_slurmd")


def test_a_task_prolog_is_obeyed(site):
    site.program(
        "pre", "echo 'export A=b c=d'; echo unset HOME; echo print hello; echo junk; sleep 600 &"
    )
    assert site.sh("srun --task-prolog=./pre sh -c 'echo $A ${HOME-unset}'") == "hello\nb c=d unset"
    assert "execve(): nope: No such file" in site.run("srun --task-prolog=./pre nope").stderr


def test_a_failed_prolog_of_a_task_or_of_srun_runs_no_task(site):
    site.program("bad", "echo no scratch; exit 4")
    for option, complaint in {
        "task-prolog": "--task-prolog failed status=4",
        "prolog": "srun prolog failed rc = 4",
    }.items():
        done = site.run(f"srun -J bad-{option} -N2 --{option}=./bad touch ran.txt")
        assert (done.returncode, complaint in done.stderr) == (1, True)
        wait_until(lambda: not site.sh("squeue -h"))
    assert not (site.folder / "ran.txt").exists()
    assert site.sh("squeue -ht all -n bad-task-prolog -o %r").endswith(
        "./bad exited with code 4: no scratch"
    )


def test_a_failed_epilog_of_a_task_or_of_srun_is_only_told(site):
    site.program("bad", "exit 4")
    done = site.run("srun --task-epilog=./bad --epilog=./bad true")
    assert (done.returncode, done.stderr.count("./bad exited with code 4")) == (0, 2)


def test_mail(new_site):
    site = new_site("MailProg=mailer MailDomain=example.org", nodes=1)
    site.program("mailer", '(sleep 0.2; echo "$2|$3|$SLURM_JOB_MAIL_TYPE" >> mail) &')
    site.start().run("sbatch -W --mail-type=FAIL -J $'a\\nb' --wrap 'exit 3'")
    line = wait_until(lambda: site.read("mail"))
    assert line.startswith("Slurm Job_id=1 Name=a\\nb Failed, Run time 00:00:0")
    assert line.endswith(f", FAILED, ExitCode 3|{site.field(1, 'UserName')}@example.org|Failed\n")
    assert "not a mail address" in site.run("sbatch --mail-user=-S --wrap true").stderr


def test_a_health_check_runs_before_the_node_registers_and_then_regularly(new_site):
    site = new_site("HealthCheckProgram=check HealthCheckInterval=1", nodes=1)
    site.program("check", "echo $SLURMD_NODENAME ${SLURM_NODE_IS_HEALTHY-unknown} >> checks")
    assert site.start().read("checks").startswith("n1 unknown\n")
    site.sh("scontrol update NodeName=n1 State=DRAIN Reason=why")
    wait_until(lambda: "n1 no\n" in site.read("checks"))


def test_a_stuck_call_can_be_seen_retried_and_abandoned(new_site):
    site = new_site("Epilog=stuck", nodes=1)
    site.program("stuck", "echo unmounting; echo $$ > pid; exec sleep 600")
    site.start().sh("srun true")
    first = site.wait_for_pid("pid")
    assert site.sh("spur hook list").splitlines()[1].split()[:5] == [
        "1",
        "prep/script",
        "node_epilog",
        "n1",
        "1",
    ]

    site.sh("rm pid; spur hook retry 1")
    second = site.wait_for_pid("pid")
    assert (is_alive(first), json.loads(site.sh("spur hook list --json"))[0]["attempt"]) == (
        False,
        2,
    )
    site.sh("spur hook abandon 1")
    site.wait_for(1, "COMPLETED")
    wait_until(lambda: not is_alive(second))
    assert (
        site.run("spur hook abandon 1").stderr
        == "spur: error: job 1 has no such call outstanding\n"
    )

    wait_until(lambda: site.sh("spur hook log").count("log       unmounting") == 2)
    site.kill("controller")
    recorded = json.loads(site.start("controller").sh("spur hook log 1 --json"))
    assert [(each["ending"], each["input"]["job"]["id"]) for each in recorded] == [
        ("stopped", 1)
    ] * 2
