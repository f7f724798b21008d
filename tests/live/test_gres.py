import os
import re

import pytest

from spur.conf.load import read_config
from tests.live.site import is_alive, wait_until

SHOW_GPUS = "sh -c 'echo $SLURM_PROCID:$CUDA_VISIBLE_DEVICES'"
PLUGIN = """
    import os

    from spur.api import FoundDevice, Plugin, hookimpl

    class Acme(Plugin):
        @hookimpl
        def detect_devices(self, method):
            print("a vendor's library chatters")
            if method == "crash":
                os._exit(9)
            if method == "acme":
                flags = ("nvidia_gpu_env", "env_uuid")
                return [FoundDevice((f"/dev/acme{n}",), uuid=f"A-{n}", flags=flags) for n in (0, 1)]
"""


def reason_of(site, node):
    return wait_until(lambda: site.sh(f"sinfo -h -n {node} -t drain -o %E"))


def test_slurmd_prints_a_line_that_slurm_conf_takes(new_site):
    site = new_site()
    line, uptime = site.sh("SLURM_CONF=/no/such.conf slurmd -C").splitlines()
    assert re.fullmatch(r"UpTime=\d+-\d\d:\d\d:\d\d", uptime)
    site.configure(re.sub(r"NodeName=\S+", "NodeName=this", line))
    reading = read_config(site.folder / "slurm.conf")
    assert reading.findings() == []
    assert reading.config.nodes[-1].cpus == len(os.sched_getaffinity(0))


def test_slurmd_lists_devices_and_fails_if_the_node_would_drain(new_site):
    site = new_site()
    site.write(
        "gres.conf",
        """
        Name=gpu File=/dev/null Cores=2-3
        NodeName=n1 Name=gpu File=/dev/zero
        NodeName=n2 Name=gpu File=/no/gpu
        """,
    )
    first = "Gres Name=gpu Type=(null) Count=1 Index=0 File=/dev/null Cores=2-3 Links=(null)"
    second = "Gres Name=gpu Type=(null) Count=1 Index=1 File=/dev/zero Links=(null)"
    assert site.sh("slurmd -G -N n1").splitlines() == [first, second]
    short = site.run("slurmd -G -N n2")
    assert (short.returncode, short.stdout) == (1, first + "\n")
    assert short.stderr.endswith("configured (1 < 2); can't stat gres.conf file /no/gpu\n")


def test_a_missing_device_file_drains_the_node_and_is_in_its_log(new_site):
    site = new_site(nodes=1)
    site.write("gres.conf", "Name=gpu File=/dev/null,/no/gpu")
    assert "lower than configured (1 < 2)" in reason_of(site.start(), "n1")
    assert "can't stat gres.conf file /no/gpu" in site.read("n1.log")


def test_a_third_party_detects_devices_and_its_failures_drain_one_node(new_site):
    site = new_site("SpurPlugins=acme", nodes=3)
    (site.folder / "acme-1.dist-info").mkdir()
    site.write("acme-1.dist-info/METADATA", "Name: acme\nVersion: 1\n")
    site.write("acme-1.dist-info/entry_points.txt", "[spur.plugins]\nacme=acme:Acme")
    site.write("acme.py", PLUGIN)
    site.environment["PYTHONPATH"] = str(site.folder)
    site.write(
        "gres.conf", "AutoDetect=acme\nNodeName=n2 AutoDetect=crash\nNodeName=n3 AutoDetect=tpu"
    )
    site.start()
    assert site.sh(f"srun --gpus=2 {SHOW_GPUS}") == "0:A-0,A-1"
    assert "AutoDetect=crash: its process has ended with status 9" in reason_of(site, "n2")
    assert "AutoDetect=tpu: no plugin knows this method" in reason_of(site, "n3")


@pytest.mark.parametrize(
    ("options", "seen"),
    [
        ("-n2 --gres=gpu:2", "0:0,1 1:0,1"),
        ("-n2 --gpus-per-task=1", "0:0 1:1"),
        ("-n2 --gpus-per-task=1 --gpu-bind=none", "0:0,1 1:0,1"),
        ("--gpus=2 --ntasks-per-gpu=2", "0:0 1:0 2:1 3:1"),
        ("-n3 --gpus=2 --gpu-bind=map_gpu:1,0", "0:1 1:0 2:1"),
        ("-n2 --gpus=2 --tres-bind=gres/gpu:mask:0x3,0x2", "0:0,1 1:1"),
        ("-n1", "0:"),
    ],
)
def test_each_task_sees_the_gpus_bound_to_it(site, options, seen):
    output = site.sh(f"CUDA_VISIBLE_DEVICES=7 srun -N1 {options} {SHOW_GPUS}")
    assert sorted(output.split()) == seen.split()


def test_a_binding_to_a_gpu_that_the_step_lacks_is_refused(site):
    done = site.run("srun --gpus=1 --gpu-bind=map_gpu:1 echo ran")
    assert (done.returncode, done.stdout) == (1, "")
    assert "the binding names gpu 1, and the step has 0 to 0" in done.stderr


def test_reconfigure_ends_only_the_job_whose_gpu_has_gone(new_site):
    site = new_site(nodes=1)
    site.write("gres.conf", "Name=gpu File=/dev/null,/dev/zero")
    site.start()
    hold = "--no-requeue --gres=gpu:1 --wrap 'echo $$ > pid$SLURM_JOB_ID; sleep 600'"
    loser, keeper = site.submit(hold), site.submit(hold)
    lost, kept = site.wait_for_pid(f"pid{loser}"), site.wait_for_pid(f"pid{keeper}")

    site.write("gres.conf", "Name=gpu File=/dev/zero,/dev/full")
    site.sh("scontrol reconfigure")
    site.wait_for(loser, "NODE_FAIL")
    assert "gres/gpu /dev/null is gone" in site.sh(f"spur why {loser}")
    assert site.sh(f"srun --gres=gpu:1 {SHOW_GPUS}") == "0:1"
    assert "GRES=gpu:1(IDX:0)" in site.sh(f"scontrol -d show job {keeper}")

    site.write("gres.conf", "Name=gpu File=/dev/zero Count=2")
    assert "Count=2 is not the number of devices" in site.run("scontrol reconfigure").stderr
    assert (is_alive(lost), is_alive(kept), site.field(keeper, "State")) == (False, True, "RUNNING")


def test_reconfigure_detects_again_so_that_a_node_can_resume(new_site):
    site = new_site(nodes=1)
    site.write("fake_gpus.conf", "a100|4|||/dev/null")
    assert "lower than configured (1 < 2)" in reason_of(site.start(), "n1")
    resume = "scontrol update NodeName=n1 State=RESUME"
    assert "Invalid node state" in site.run(resume).stderr

    site.write("fake_gpus.conf", "a100|4|||/dev/null\na100|4|||/dev/zero")
    site.sh("scontrol reconfigure")
    wait_until(lambda: site.run(resume).returncode == 0)
    assert site.sh(f"srun --gpus=2 {SHOW_GPUS}") == "0:0,1"


def test_spur_up_names_a_fault_in_finding_gpus_and_can_do_without(new_site):
    site = new_site()
    (site.folder / "own").mkdir()
    site.write("own/fake_gpus.conf", "a100")
    spur = "env -u SLURM_CONF spur"
    try:
        refused = site.run(f"{spur} up --dir own")
        assert (refused.returncode, "fake_gpus.conf:1: expected" in refused.stderr) == (1, True)
        site.write("own/fake_gpus.conf", "a100|4|||/dev/null")
        site.sh(f"{spur} up --dir own --gpus 0")
        assert site.sh("env -u SLURM_CONF sinfo -ho '%t %G'") == "idle (null)"
    finally:
        site.sh(f"{spur} down --dir own")
