import pytest

from spur.api import User
from spur.testing.commands import Rejected

SETTINGS = "SpurPlugins=gpu-budget GpuBudgetHours=10 GpuBudgetExempt=boss"
HOUR = 3600


def use_eight_hours(cluster):
    job = cluster.sbatch("--gpus=4 --time=2:30:00")
    cluster.advance(2 * HOUR)
    cluster.end_step(job)


def test_what_was_used_counts_across_a_crash(spur_cluster):
    use_eight_hours(cluster := spur_cluster(SETTINGS))
    cluster.crash_and_recover()
    with pytest.raises(Rejected, match=r"you have 2\.0 GPU hours left"):
        cluster.sbatch("--gres=gpu:3 --time=1:00:00")
    cluster.sbatch("--gres=gpu:2 --time=1:00:00")


def test_others_and_jobs_with_no_gpu_are_not_affected(spur_cluster):
    use_eight_hours(cluster := spur_cluster(SETTINGS))
    jobs = [
        cluster.sbatch("--time=1-0"),
        cluster.sbatch("--gpus=4 --time=2:00:00", User(5, 5, "other")),
        cluster.sbatch("--gpus=4 --time=1-0", User(6, 6, "boss")),
    ]
    assert {cluster.job(job).state for job in jobs} == {"RUNNING"}


def test_a_new_month_brings_a_new_budget(spur_cluster):
    use_eight_hours(cluster := spur_cluster(f"{SETTINGS} SlurmdTimeout=0"))
    cluster.advance(31 * 24 * HOUR)
    assert cluster.job(cluster.sbatch("--gpus=4 --time=2:30:00")).state == "RUNNING"


def test_the_controller_does_not_start_without_a_budget(spur_cluster):
    with pytest.raises(Exception, match="GpuBudgetHours must be a number"):
        spur_cluster("SpurPlugins=gpu-budget")
