"""The step functions of a switch plugin, on real nodes and in each language."""

import psutil
import pytest

from tests.live.site import is_alive, wait_until

# A job's network is `FUNCTION:WAY`: what one of the functions does in place of succeeding.
SCRIPTS = {
    "lua": """
        local ways = {
          negative = function() return -1 end,
          positive = function() return 5 end,
          error = function() return nope.x end,
          hang = function() while true do end end,
          wait = function() os.execute("echo $PPID > FOLDER/pid; sleep 600") end,
        }
        local calls = 0
        local function step_function(name, env)
          return function(step, stepinfo)
            calls = calls + 1
            local file <close> = io.open("FOLDER/calls." .. step.job_id, "a")
            file:write(name, " ", calls, " ", step.partition or "batch", "\\n"):flush()
            local way = stepinfo.network:match(name .. ":(.*)")
            if way and stepinfo.network == name .. ":" .. way then return ways[way]() end
            return slurm.SUCCESS, env
          end
        end
        function slurm_switch_job_start(job)
          return 0, job.network ~= "decline" and { network = job.network } or nil
        end
        function slurm_switch_setup_special_steps() return io.open("FOLDER/special") end
        slurm_switch_step_preinit = step_function("preinit")
        slurm_switch_step_postfini = step_function("postfini")
        slurm_switch_step_init = step_function("init",
          { A = "x", B = 2, C = true, HOME = false, D = {}, [1] = "e", SLURM_JOB_ID = "0" })
    """,
    "python": """
        import os
        from spur.api import ActionFailed
        def negative(): raise ActionFailed("no")
        def positive(): return 5
        def error(): return nope.x
        def hang():
            while True: pass
        def wait(): os.system("echo $PPID > FOLDER/pid; sleep 600")
        calls = 0
        def step_function(name, env=None):
            def function(step, stepinfo):
                global calls
                calls += 1
                where = "batch" if step.step_id is None else step.partition
                with open(f"FOLDER/calls.{step.job_id}", "a") as file:
                    print(name, calls, where, file=file)
                wanted, _, way = stepinfo["network"].partition(":")
                return globals()[way]() if wanted == name else env
            return function
        def switch_job_start(job):
            return None if job.network == "decline" else {"network": job.network}
        def switch_setup_special_steps(): return os.path.exists("FOLDER/special")
        switch_step_preinit = step_function("preinit")
        switch_step_postfini = step_function("postfini")
        switch_step_init = step_function("init",
            {"A": "x", "B": 2, "C": True, "HOME": None, "D": {}, 1: "e", "SLURM_JOB_ID": "0"})
    """,
}
SHOW = "sh -c 'echo $A $B $C ${HOME-unset} ${D-unset} $SLURM_JOB_ID'"


@pytest.fixture(params=SCRIPTS)
def switched(request, new_site, tmp_path):
    def switched(timeout_s):
        language = request.param
        site = new_site(
            f"SwitchType={language} SlurmctldParameters=switch_timeout={timeout_s}", nodes=1
        )
        file = "switch.lua" if language == "lua" else "switch.py"
        site.write(file, SCRIPTS[language].replace("FOLDER", str(tmp_path)))
        return site.start()

    return switched


def calls(site, job):
    return site.read(f"calls.{job}").splitlines()


def test_which_steps_get_which_functions(switched):
    site = switched(30)
    assert site.sh(f"srun -n2 --network=x {SHOW}") == "x 2 1 unset unset 1\nx 2 1 unset unset 1"
    wait_until(lambda: calls(site, 1) == ["preinit 1 main", "init 2 main", "postfini 3 main"])
    wait_until(lambda: site.sh("spur hook log 1").count(" on n1: succeeded") == 3)

    site.sh("srun --network=decline true; srun true; sbatch -W --network=x --wrap true")
    assert [calls(site, job) for job in (2, 3, 4)] == [[], [], []]
    site.sh("touch special; sbatch -W --network=x -o out --wrap 'echo $A'")
    assert (calls(site, 5), site.read("out")) == (["init 1 batch"], "x\n")
    node = psutil.Process(site.daemons["n1"].pid)
    (zygote,) = (each for each in node.children() if "spur.host.runner.zygote" in each.cmdline())
    wait_until(lambda: not zygote.children())


def test_outcomes(switched):
    site = switched(1)
    for function in ("preinit", "init"):
        for way in ("positive", "error"):
            assert site.sh(f"srun --network={function}:{way} echo ran") == "ran"
        for way in ("negative", "hang"):
            done = site.run(f"srun --network={function}:{way} echo ran")
            assert (done.returncode, done.stdout) == (1, "")
            assert "Error configuring interconnect" in done.stderr
    for way in ("positive", "error", "negative", "hang"):
        site.sh(f"srun --network=postfini:{way} true")
        wait_until(lambda: not site.sh("squeue -h"))
        reason = "switch_g_job_postfini failed" if way in ("negative", "hang") else "none"
        assert site.sh("sinfo -ho %E; scontrol update NodeName=n1 State=IDLE") == reason
    assert "nope" in site.read("n1.log")


def test_postfini_is_called_whenever_spurd_dies(switched):
    site = switched(30)
    job = site.submit(
        "--network=x --wrap 'srun sh -c \"echo $$ > task; until [ -e go ]; do sleep 0.02; done\"'"
    )
    site.wait_for_pid("task")
    site.kill("n1")
    site.sh("touch go")
    site.start("n1").wait_for(job, "COMPLETED")
    assert calls(site, job) == ["preinit 1 main", "init 2 main", "postfini 1 main"]

    job = site.submit("--network=init:wait --wrap 'srun true'")
    pid = site.wait_for_pid("pid")
    site.kill("n1")
    wait_until(lambda: not is_alive(pid))
    site.sh(f"scancel {job}")
    site.start("n1").wait_for(job, "CANCELLED")
    assert calls(site, job) == ["preinit 1 main", "init 2 main", "postfini 1 main"]
