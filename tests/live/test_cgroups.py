import os
import stat
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from spur.conf.hostlist import expand_numbers
from tests.live.cgroups import Sandbox
from tests.live.site import is_alive, wait_until

ESCAPE = "(env -i setsid sh -c 'echo $$ > escaped; exec /bin/sleep 600' &)"
HOLD = 'import sys, time; kept = b"x" * (int(sys.argv[1]) << 20); time.sleep(int(sys.argv[2]))'


@pytest.fixture(params=["v1", "v2"])
def sandbox(request):
    with closing(Sandbox(request.param)) as sandbox:
        yield sandbox


@pytest.fixture
def contained(sandbox, new_site):
    """Makes a site with these lines in its cgroup.conf."""

    def make(lines="", *, needs=None, nodes=1):
        if needs and not sandbox.offers(needs):
            pytest.skip(f"the v2 tree here has no {needs} controller")
        site = new_site("TaskPlugin=task/cgroup ProctrackType=proctrack/cgroup", nodes=nodes)
        site.write("cgroup.conf", f"CgroupPlugin=cgroup/{sandbox.version}\n{lines}")
        return site

    return make


def start(site, sandbox):
    if "controller" not in site.daemons:
        site.start("controller")
    for name in site.node_names:
        line = sandbox.command(f"spurd -D -N {name}")
        site.daemons[name] = site.popen(line, output=subprocess.DEVNULL)
    site.wait_for_nodes()
    return site


def test_two_daemons_share_a_group_and_leave_nothing_in_it(contained, sandbox):
    site = start(contained(nodes=2), sandbox)
    places = site.sh("srun -N2 grep -o 'spur\\.n.*' /proc/self/cgroup").split()
    assert sorted(place[:7] for place in places) == ["spur.n1", "spur.n2"]
    assert all(".job_1." in place and place.endswith("/step_0") for place in places)
    wait_until(lambda: not site.sh("squeue -h"))
    assert sandbox.groups() == []


def test_a_process_put_into_the_group_is_paused_and_ended_with_the_job(contained, sandbox):
    site = start(contained(), sandbox)
    job = site.submit("--wrap 'echo $$ > pid; exec sleep 600'")
    site.wait_for_pid("pid")
    with site.popen("trap '' TERM; exec sleep 600") as stranger:
        (step,) = (group for group in sandbox.groups() if group.name == "step_batch")
        wait_until(lambda: psutil.Process(stranger.pid).name() == "sleep")
        (step / "cgroup.procs").write_text(str(stranger.pid))
        site.sh(f"scontrol suspend {job}")
        wait_until(lambda: psutil.Process(stranger.pid).status() == psutil.STATUS_STOPPED)
        site.sh(f"scancel {job}")
        assert stranger.wait() == -9


@pytest.mark.parametrize("kills_daemon", [False, True])
def test_nothing_leaks_when_supervisor_and_zygote_are_killed(contained, sandbox, kills_daemon):
    site = start(contained(), sandbox)
    site.write("job.sh", f"#!/bin/sh\n{ESCAPE}\necho $PPID > supervisor\nsleep 600")
    job = site.submit("job.sh")
    escaped, supervisor = site.wait_for_pid("escaped"), site.wait_for_pid("supervisor")
    other = site.submit("--wrap 'echo $$ > other; exec sleep 600'")
    spared = site.wait_for_pid("other")
    if kills_daemon:
        site.kill("n1")
    (zygote := psutil.Process(supervisor).parent()).kill()
    wait_until(lambda: not is_alive(zygote.pid))
    psutil.Process(supervisor).kill()
    wait_until(lambda: not is_alive(supervisor))
    if kills_daemon:
        start(site, sandbox)
    site.wait_for(job, "FAILED")
    assert (is_alive(escaped), is_alive(spared)) == (False, True)
    site.sh(f"scancel {other}")
    site.wait_for(other, "CANCELLED")
    assert sandbox.groups() == []


def test_a_job_cannot_leave_its_cores(contained, sandbox):
    if len(cpus := os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two CPUs")
    site = start(contained("ConstrainCores=yes", needs="cpuset"), sandbox)
    widen = f"taskset -c {','.join(map(str, cpus))} grep Cpus_allowed_list /proc/self/status"
    site.submit(f"-o first -m block:block --wrap '{widen}; sleep 600'")
    site.submit(f"-o second -m block:block --wrap '{widen}'")
    wait_until(lambda: site.read("first") and site.read("second"))
    first, second = (set(expand_numbers(site.read(f).split()[1])) for f in ("first", "second"))
    assert first.isdisjoint(second)


def test_memory_is_limited_for_each_step_and_for_the_job(contained, sandbox):
    lines = "ConstrainRAMSpace=yes\nConstrainSwapSpace=yes"
    site = start(contained(lines, needs="memory"), sandbox)
    site.program("hold", f"exec {sys.executable} -c '{HOLD}' $1 $2")
    site.sh("srun --mem=100 ./hold 60 0")

    job = site.submit("--mem=100 -o big --wrap './hold 150 0'")
    site.wait_for(job, "OUT_OF_MEMORY")
    message = f"Detected 1 oom_kill event in StepId={job}.batch. Some of the step tasks have been"
    assert f"error: {message} OOM Killed." in site.read("big")

    site.sh("sbatch -W --mem=200 -o step --wrap 'srun --mem=50 ./hold 80 0; echo went on'; true")
    assert "oom_kill event in StepId=3.0" in site.read("step")
    assert "went on" in site.read("step")

    done = site.run("srun --mem=50 sh -c './hold 80 0; true'")
    assert (done.returncode, "task 0: Out Of Memory" in done.stderr) == (1, True)

    step = "srun --overlap --mem=100 ./hold 60 600"
    job = site.submit(f"--mem=100 -o both --wrap '{step} & {step} & wait'")
    wait_until(lambda: "oom_kill event" in site.read("both"))
    site.sh(f"scancel {job}")
    wait_until(lambda: not site.sh("squeue -h"))
    assert sandbox.groups() == []


def test_a_job_keeps_its_group_when_the_daemon_restarts(contained, sandbox):
    site = start(contained("ConstrainRAMSpace=yes", needs="memory"), sandbox)
    job = site.submit("--wrap 'cat /proc/self/cgroup > before; exec sleep 600'")
    before = wait_until(lambda: site.read("before"))
    site.kill("n1")
    after = start(site, sandbox).sh(f"srun --jobid={job} cat /proc/self/cgroup")
    assert after == before.strip().replace("step_batch", "step_0")


def test_only_a_steps_own_devices_can_be_opened(contained, sandbox):
    site = contained("ConstrainDevices=yes")
    for name, source in (("gpu0", "/dev/zero"), ("gpu1", "/dev/full")):
        os.mknod(site.folder / name, stat.S_IFCHR | 0o666, os.stat(source).st_rdev)
    if os.statvfs(site.folder).f_flag & os.ST_NODEV:
        pytest.skip("devices cannot be opened in the temporary folder")
    site.write("gres.conf", f"Name=gpu File={site.folder}/gpu[0-1]")
    site.program("try", "for f in gpu0 gpu1 /dev/null; do (: < $f) 2>&- && echo $f; done; true")
    start(site, sandbox)
    assert site.sh("srun ./try").split() == ["/dev/null"]
    assert site.sh("srun --gres=gpu:1 ./try").split() == ["gpu0", "/dev/null"]
    site.program("epilog", "./try > tried")
    assert site.sh("srun --task-epilog=./epilog true; cat tried") == "/dev/null"
    site.sh("sbatch -W --gres=gpu:2 -o out --wrap './try; srun --gres=gpu:1 ./try'")
    assert site.read("out").split() == ["gpu0", "gpu1", "/dev/null", "gpu0", "/dev/null"]


def test_a_constraint_that_cannot_be_enforced_stops_the_daemon(new_site):
    site = new_site("TaskPlugin=task/cgroup", nodes=1)
    site.write("cgroup.conf", f"CgroupMountpoint={site.folder}\nConstrainRAMSpace=yes")
    done = site.run("spurd -D -N n1")
    assert done.returncode == 1
    assert "cannot enforce ConstrainRAMSpace of cgroup.conf: no cgroup v1 tree" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_v2_group_without_the_controller_stops_the_daemon(new_site):
    with closing(Sandbox("v2")) as sandbox:
        if sandbox.offers("memory"):
            pytest.skip("this group has the controller")
        site = new_site("TaskPlugin=task/cgroup", nodes=1)
        site.write("cgroup.conf", "CgroupPlugin=cgroup/v2\nConstrainRAMSpace=yes")
        assert "is not given memory" in site.run(sandbox.command("spurd -D -N n1")).stderr


def test_tracking_falls_back_to_the_subreaper(new_site):
    site = new_site("ProctrackType=proctrack/cgroup", nodes=1)
    site.write("cgroup.conf", "CgroupPlugin=disabled\nConstrainCores=yes\nIgnoreSystemd=yes")
    site.start().write("job.sh", f"#!/bin/sh\n{ESCAPE}\nuntil [ -s escaped ]; do sleep 0.01; done")
    site.sh("sbatch -W job.sh")
    assert not is_alive(site.wait_for_pid("escaped"))
    log = site.read("n1.log")
    assert "tracking processes as their subreaper, not by cgroup: CgroupPlugin is disabled" in log
    assert "ConstrainCores in cgroup.conf is not honoured" in log
    assert "IgnoreSystemd is not honoured" in log
