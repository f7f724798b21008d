"""The cluster that a plugin's own tests get."""

from contextlib import closing

import pytest

from spur.host.errors import CannotRun
from spur.testing.commands import WouldWait
from spur.testing.conformance import check_job_submit
from spur.testing.lab import Lab, small_config


@pytest.mark.parametrize("line", ["FridayHuors=1", "SlurmctldParameters=switch_timeot=2"])
def test_a_setting_that_would_do_nothing_is_refused(spur_cluster, line):
    with pytest.raises(CannotRun, match=f":2: {line.rpartition('=')[0]} is not"):
        spur_cluster(f"DefMemPerCPU=5\n{line}")


def test_a_hook_that_is_never_called_so_is_refused(spur_cluster):
    cluster = spur_cluster("")
    for method, hook in (
        (cluster.pause, "job_sumbit"),
        (cluster.pause, "node_prolog"),
        (cluster.calls, "job_sumbit"),
        (cluster.calls, "admit_job"),
    ):
        with pytest.raises(ValueError, match=f"{hook} is no gate or action.*job_submit"):
            method(hook)


def test_a_command_that_would_wait_says_so(spur_cluster, tmp_path):
    (tmp_path / "job_submit.py").write_text("def job_submit(): ...")
    cluster = spur_cluster("JobSubmitPlugins=python")
    with pytest.raises(WouldWait, match="srun would wait"):
        cluster.run("srun true")
    cluster.pause("job_submit")
    with pytest.raises(WouldWait, match=r"sbatch would wait.*paused hook"):
        cluster.run("sbatch --wrap=true")


def test_a_gate_conforms_only_if_it_accepts_something(tmp_path):
    script = "from spur.api import *\ndef job_submit(request):\n"
    script += "  if not request.extra: raise Refusal(1)"
    (tmp_path / "job_submit.py").write_text(script)
    check_job_submit(tmp_path, "JobSubmitPlugins=python", ["--extra=x"])
    with pytest.raises(AssertionError, match="submissions are refused"):
        check_job_submit(tmp_path, "JobSubmitPlugins=python")


@pytest.mark.parametrize("now", [1e9, 3e9])
def test_a_lab_can_start_at_any_time(tmp_path, now):
    with closing(Lab(small_config(tmp_path), now=now)) as lab:
        assert lab.job(lab.sbatch()).started_at == now
