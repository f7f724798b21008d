import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.live.site import is_alive, wait_until

EXAMPLE = Path(__file__).parents[2] / "examples/switch.lua"
SWITCH = "SwitchType=switch/lua SlurmctldParameters=switch_timeout=1,switch_retry_delay=0"


def test_the_example_gives_each_job_a_key_of_its_own_and_takes_it_back(new_site):
    site = new_site("SwitchType=switch/lua")
    shutil.copy(EXAMPLE, site.folder)
    site.start()
    jobs = [site.submit("-H --network=x --wrap 'sleep 600'") for _ in range(8)]
    site.sh(f"scontrol release {','.join(map(str, jobs))}")
    for job in jobs:
        site.wait_for(job, "RUNNING")
    fabric = site.folder / "fabric"
    assert set(os.listdir(fabric / "claimed")) == {site.field(job, "SLUID") for job in jobs}
    assert len(os.listdir(fabric / "partitions")) == 8

    site.sh("scancel --me")
    wait_until(lambda: not site.sh("squeue -h"))
    assert [len(os.listdir(fabric / each)) for each in ("claimed", "partitions", "free")] == [
        0,
        0,
        64,
    ]


def test_the_python_example_does_the_same_and_chains_with_lua(new_site):
    site = new_site("SwitchType=lua,python")
    shutil.copy(EXAMPLE, site.folder)
    shutil.copy(EXAMPLE.with_suffix(".py"), site.folder)
    site.start()
    for job in [site.submit("--network=x --wrap 'sleep 600'") for _ in range(4)]:
        site.wait_for(job, "RUNNING")
    with closing(sqlite3.connect(site.folder / "fabric.db")) as fabric:
        assert sorted(fabric.execute("SELECT key FROM claims")) == [(256,), (257,), (258,), (259,)]
        site.sh("scancel --me")
        wait_until(lambda: not site.sh("squeue -h"))
        assert fabric.execute("SELECT key FROM claims").fetchall() == []
    assert os.listdir(site.folder / "fabric/claimed") == []


def test_a_hook_and_its_children_die_with_the_controller_and_it_runs_again(new_site):
    site = new_site("SwitchType=switch/lua", nodes=1)
    site.write(
        "switch.lua",
        """
        function slurm_switch_job_start(job)
          os.execute("echo " .. job.sluid .. " >> calls")
          os.execute("[ -e go ] || { echo $$ > pid; sleep 600; }")
          return slurm.SUCCESS, { key = 7 }
        end
        function slurm_switch_job_complete(job, jobinfo)
          slurm.log_info("key %d", jobinfo.key)
          return slurm.SUCCESS
        end
        """,
    )
    site.start()
    job = site.submit("--network=x --wrap true")
    pid = site.wait_for_pid("pid")
    site.kill("controller")
    wait_until(lambda: not is_alive(pid))

    site.write("go", "")
    site.start("controller")
    site.wait_for(job, "COMPLETED")
    assert site.read("calls").split() == [site.field(job, "SLUID")] * 2
    wait_until(lambda: "slurm_switch_job_complete JobId=1: key 7" in site.read("controller.log"))


def test_no_script_can_stall_or_crash_the_controller(new_site):
    site = new_site(SWITCH)
    site.write(
        "switch.lua",
        """
        local ways = {
          loop = function() while true do pcall(function() while true do end end) end end,
          exit = function() os.exit(0) end,
          kill = function() os.execute("kill -9 $PPID") end,
          raise = function() error("no fabric") end,
          noisy = function() os.execute("echo junk; sleep 600 & echo $! > pid"); return 0, {} end,
        }
        function slurm_switch_job_start(job) return ways[job.network]() end
        function slurm_switch_job_complete(job, jobinfo)
          print("torn down", job.network, type(jobinfo))
          return 0
        end
        """,
    )
    site.start()
    expected = {
        "loop": ("CANCELLED", "switch setup timed out"),
        "exit": ("CANCELLED", "switch setup failed"),
        "kill": ("CANCELLED", "switch setup failed"),
        "raise": ("CANCELLED", "switch setup failed"),
        "noisy": ("COMPLETED", "None"),
    }
    jobs = {way: site.submit(f"--no-requeue --network={way} --wrap true") for way in expected}
    for way, (state, reason) in expected.items():
        site.wait_for(jobs[way], state)
        assert site.field(jobs[way], "Reason") == reason

    wait_until(lambda: site.read("controller.log").count("torn down") == 4)
    log = site.read("controller.log")
    assert "switch.lua:5: no fabric" in log
    assert "torn down\\tloop\\tnil" in log
    assert "torn down\\traise" not in log
    assert not is_alive(site.wait_for_pid("pid"))


def test_a_teardown_that_never_finishes_drains_after_its_retries(new_site):
    site = new_site(SWITCH, nodes=1)
    site.write(
        "switch.lua",
        """
        function slurm_switch_block_job_complete() return true end
        function slurm_switch_job_start() return 0, {} end
        function slurm_switch_job_complete() print("called"); return slurm.EAGAIN end
        """,
    )
    site.start().sh("sbatch -W --network=x --wrap true")
    assert site.sh("sinfo -ho '%T %E'") == "drained Switch job complete failed"
    assert site.read("controller.log").count("JobId=1: called") == 3


@pytest.mark.parametrize(
    ("script", "named"),
    [
        (None, "Unable to stat"),
        ("function (", "switch.lua:1:"),
        ("return 3", "returned 3 on load"),
        ("while true do end", "switch.lua:1: it did not finish within 1 s"),
    ],
)
def test_the_controller_does_not_start_on_a_script_that_does_not_load(new_site, script, named):
    site = new_site(SWITCH)
    if script:
        site.write("switch.lua", script)
    done = site.run("spurctld")
    assert done.returncode == 1
    assert named in done.stderr
    assert done.stderr.endswith("fatal: Can't find plugin for switch/lua\n")
    wait_until(lambda: not site.processes())
