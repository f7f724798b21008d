"""Faults with hooks that operators have met in the field, and reconfiguring."""

import signal

import pytest

from tests.live.site import is_alive, wait_until

SUBMIT = """
function slurm_job_submit(job_desc)
  job_desc.comment = "version %d of " .. job_desc.account
end
function slurm_job_modify() end
"""
WAIT = "echo $$ >> pids; until [ -e go ]; do sleep 0.02; done"


@pytest.mark.parametrize("key", ["PrologSlurmctld", "EpilogSlurmctld", "Prolog", "Epilog"])
def test_a_crash_during_a_hook(new_site, key):
    site = new_site(f"{key}=wait", nodes=1)
    site.program("wait", WAIT)
    job = site.start().submit("--wrap true")
    pid = site.wait_for_pid("pids")
    site.sh("scontrol reconfigure")
    site.kill(daemon := "controller" if key.endswith("ctld") else "n1")
    wait_until(lambda: not is_alive(pid))
    site.start(daemon)
    wait_until(lambda: len(site.read("pids").split()) == 2)
    site.sh("touch go")
    site.wait_for(job, "COMPLETED")
    assert site.sh("sinfo -ho %t") == "idle"


def test_a_failing_prolog_drains_one_node_for_each_job(new_site):
    site = new_site("Prolog=prolog", nodes=4)
    site.program("prolog", "echo mounting; echo no scratch >&2; exit 1")
    site.start()
    for count, why in enumerate(
        ["exited with code 1: no scratch"] * 2 + ["cannot be run: No such"], 1
    ):
        if count == 3:
            site.sh("rm prolog")
        job = site.submit("--wrap true")
        wait_until(
            lambda job=job: site.field(job, "Reason").startswith("launch failed requeued held")
        )
        reasons = site.sh("sinfo -hN -t drain -o %E").splitlines()
        assert len(reasons) == count
        assert any(each.startswith(f"Prolog error: {site.folder}/prolog {why}") for each in reasons)
        assert why in site.field(job, "Reason")


def test_a_bad_submit_hook(new_site):
    site = new_site("JobSubmitPlugins=lua", nodes=1)
    site.write("job_sumbit.lua", SUBMIT % 1)
    assert "Unable to stat" in site.run("spurctld").stderr

    site.write("job_submit.lua", SUBMIT % 1)
    with site.start().popen(
        "for i in {1..40}; do sbatch -QH -A a --wrap true || exit; done"
    ) as stream:
        while stream.poll() is None:
            for length in range(0, len(SUBMIT) - 4, 7):
                site.write("job_submit.lua", (SUBMIT % 2)[:length])
    assert (stream.returncode, site.sh("squeue -ho %k | uniq -c").strip()) == (
        0,
        "40 version 1 of a",
    )

    site.write("job_submit.lua", SUBMIT % 3)
    cause, verdict = site.run("sbatch --wrap true").stderr.splitlines()
    assert cause.endswith("job_submit.lua:2: attempt to concatenate a nil value (field 'account')")
    assert verdict.endswith("submission failed: Lua function execution failed due to runtime error")
    assert "job_submit.lua:2: attempt to concatenate" in site.sh("spur hook log -n1")
    assert site.field(site.submit("-H -A b --wrap true"), "Comment") == "version 3 of b"


def test_a_slow_hook_holds_up_no_command_and_drains_only_its_node(new_site):
    site = new_site("Prolog=slow JobSubmitPlugins=lua SlurmctldParameters=job_submit_timeout=60")
    site.program(
        "slow", "[ $SLURMD_NODENAME = n1 ] || { echo asleep; sleep 300 & echo $! > pid; wait; }"
    )
    site.write("job_submit.lua", SUBMIT % 1 + "function slurm_job_modify() while true do end end")
    job = site.start().submit("-A a -N2 --wrap true")
    site.wait_for_pid("pid")
    with site.popen(f"scontrol update job {job} comment=x") as update:
        wait_until(lambda: "job_modify" in site.sh("spur hook list"))
        site.configure("PrologTimeout=1")
        site.sh(f"scontrol reconfigure && squeue && sinfo && rm pid && spur hook retry {job}")
        pid = site.wait_for_pid("pid")
        wait_until(lambda: site.sh("sinfo -ht drain -o %N") == "n2")
        site.sh(f"scancel {job}")
        update.kill()
    assert site.sh("sinfo -ht drain -o %E").endswith(
        "slow (last words: asleep): it did not finish within 1 s"
    )
    assert not is_alive(pid)


def test_reconfigure_applies_hooks_everywhere_or_nowhere(new_site):
    site = new_site().start()
    site.configure("JobSubmitPlugins=lua Epilog=epilog KillWait=9")
    refusal = "the configuration is refused, and the old one stays in force"
    for fix, problem in (
        (lambda: None, "Unable to stat"),
        (lambda: site.write("job_submit.lua", "function ("), "job_submit.lua:1:"),
        (lambda: site.write("job_submit.lua", SUBMIT % 1), "n[1-2]: prep/script: Unable to stat"),
    ):
        fix()
        done = site.run("scontrol reconfigure")
        assert (done.returncode, problem in done.stderr, refusal in done.stderr) == (1, True, True)
        site.sh("sbatch -W --wrap true")

    site.program("epilog", "echo $SLURMD_NODENAME >> epilogs")
    site.kill("n2")
    done = site.run("scontrol reconfigure")
    assert (done.returncode, done.stderr) == (
        0,
        "scontrol: warning: not applied until the daemons restart: KillWait\n",
    )
    site.configure("Epilog=not-yet")  # A node goes by the controller, and not by its own file.
    site.start("n2").wait_for_nodes()
    job = site.submit("-W -N2 -A a --wrap true")
    assert (site.field(job, "Comment"), sorted(site.read("epilogs").split())) == (
        "version 1 of a",
        ["n1", "n2"],
    )
    assert site.sh("sinfo -ho %t") == "idle"


def test_a_controller_that_was_held_up_does_not_blame_the_hook(new_site):
    site = new_site("PrologSlurmctld=wait PrologTimeout=1", nodes=1)
    site.program("wait", WAIT)
    job = site.start().submit("--wrap true")
    site.wait_for_pid("pids")
    site.daemons["controller"].send_signal(signal.SIGSTOP)
    site.sh("touch go; sleep 2")
    site.daemons["controller"].send_signal(signal.SIGCONT)
    site.wait_for(job, "COMPLETED")
    assert site.field(job, "RestartCnt") == "0"


def test_a_program_saved_on_windows_is_named(new_site):
    site = new_site(nodes=1).start()
    site.program("prolog", "true")
    site.sh("sed -i 's/$/\\r/' prolog")
    site.configure("Prolog=prolog")
    assert "DOS line breaks" in site.run("scontrol reconfigure").stderr
