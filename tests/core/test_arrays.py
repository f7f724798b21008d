"""Job arrays, through the commands."""

import random

import pytest

from spur.api import User
from spur.conf import task_ranges
from spur.host import calls
from spur.testing.cluster import ROOT

FOUR = "NodeName=n1 CPUs=4"


def queue(cluster, options="", columns="%i %t"):
    return cluster.run(f"squeue -h -S i -o '{columns}' {options}").out.splitlines()


def id_of(cluster, task):
    return int(queue(cluster, f"-t all -j {task}", "%A")[0])


def test_tasks_share_a_row_until_they_start(site):
    cluster = site(FOUR)
    cluster.sbatch("-a 1-9:2,20%2")
    assert queue(cluster, columns="%i %A %F %K %r") == [
        "1_[5,7,9,20%2] 1 1 5,7,9,20%2 JobArrayTaskLimit",
        "1_1 2 1 1 None",
        "1_3 3 1 3 None",
    ]
    launch = cluster.launches(3)["n1"]
    numbers = [value for name, value in launch.variables.items() if "ARRAY" in name]
    assert (numbers, launch.script.stdout) == (["1", "3", "6", "1", "20", "2"], "slurm-%A_%a.out")
    assert "StdOut=/slurm-1_3.out" in cluster.run("scontrol show job 1_3").out
    assert queue(cluster, "-r -j 1_[3-7]") == ["1_3 R", "1_5 PD", "1_7 PD"]


def test_a_million_tasks_are_one_row_and_fill_the_cluster_in_one_commit(site):
    cluster = site("NodeName=n[1-5] CPUs=4")
    cluster.sbatch("-a 0-999999")
    assert len(cluster.state.jobs.rows) == 21
    assert cluster.run("scancel 1_[100-999000] 1_50").code == 0
    assert queue(cluster, "-t PD") == ["1_[20-49,51-99,999001-999999] PD"]
    assert "lists up to" not in cluster.run("squeue -r").err


def test_every_task_runs_once_within_its_throttle_across_crashes(site):
    cluster, rng, seen = site(f"MinJobAge=1\n{FOUR}"), random.Random(1), []
    cluster.sbatch("-a 0-39%3")
    cluster.run("scontrol update JobId=1_[10-19] Comment=apart")
    while running := [job for job in cluster.state.jobs.rows.values() if job.is_active]:
        assert len(running) == min(3, 40 - len(seen))
        seen.append((job := rng.choice(running)).array_task)
        cluster.end_step(job.id)
        cluster.advance(1)
        if rng.random() < 0.2:
            cluster.crash_and_recover()
    cluster.advance(5)
    assert (sorted(seen), cluster.state.jobs.rows, cluster.state.arrays.rows) == (
        list(range(40)),
        {},
        {},
    )


def test_some_tasks_can_be_held_changed_and_requeued(site):
    cluster = site(FOUR)
    cluster.sbatch("-a 0-9%1")
    assert cluster.run("scontrol hold 1_[1-2,4]").code == 0
    cluster.run("scontrol update JobId=1 ArrayTaskThrottle=3")
    assert queue(cluster, "-t R") == ["1_0 R", "1_3 R", "1_5 R"]
    assert cluster.run("scontrol requeuehold 1_3").code == 0
    cluster.end_terminating()
    assert queue(cluster, "-t R") == ["1_0 R", "1_5 R", "1_6 R"]
    cluster.run("scontrol update JobId=1 ArrayTaskThrottle=0")
    assert len(queue(cluster, "-t R")) == 4
    assert "Invalid job id" in cluster.run("scontrol hold 1_99").err
    assert cluster.run("scontrol show job 1_99").err == "Job 1_99 not found\n"


def test_filters_cancel_only_the_tasks_that_match(site):
    cluster = site(FOUR)
    cluster.sbatch("-a 0-9")
    cluster.run("scontrol update JobId=1_[1,8] Name=other")
    cluster.run("scancel -n other")
    cluster.end_terminating()
    assert queue(cluster, "-t PD") == ["1_[5-7,9] PD"]
    cluster.run("scancel -t PENDING")
    assert queue(cluster) == ["1_0 R", "1_2 R", "1_3 R", "1_4 R"]
    assert cluster.run("scancel 1_[0-9]", User(1001, 1001, "other")).code
    cluster.run("scancel 1")
    cluster.end_terminating()
    assert queue(cluster) == []


def test_waiting_for_an_array_gives_its_worst_end_even_if_that_is_purged(site):
    cluster = site(f"MinJobAge=2\n{FOUR}")
    cluster.sbatch("-a 0-2")
    cluster.end_step(id_of(cluster, "1_2"), status=3 << 8)
    cluster.advance(10)
    for task in ("1_0", "1_1"):
        cluster.end_step(id_of(cluster, task))
    (job,) = cluster.call(calls.WaitForJob(1, whole_array=True)).jobs
    assert (job.outcome.name, job.status) == ("FAILED", 3 << 8)


def test_a_whole_array_is_suspended_and_resumed(site):
    cluster = site(FOUR)
    cluster.sbatch("-a 0-5%2")
    assert cluster.run("scontrol suspend 1", ROOT).code == 0
    assert queue(cluster) == ["1_[2-5%2] PD", "1_0 S", "1_1 S"]
    assert cluster.run("scontrol resume 1", ROOT).code == 0
    assert queue(cluster, "-t R") == ["1_0 R", "1_1 R"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("-a 5-1", "not a range"),
        ("-a 1-5:0", "not a range"),
        ("-a 1-5%x", "Invalid job array"),
        ("-a 0-1000001", "MaxArraySize"),
        ("-a 0-900000:2,1-900000:2", "interleave"),
        ("-a 1-2 -n1 : -n1", "plain batch job"),
    ],
)
def test_faulty_arrays(site, options, cause):
    assert cause in site(FOUR).refusal(options)


def test_ranges_agree_with_sets():
    rng = random.Random(0)

    def some():
        starts = (rng.randrange(60) for _ in range(rng.randrange(1, 4)))
        given = [range(n, n + rng.randrange(1, 30), rng.choice([1, 1, 2, 5])) for n in starts]
        text = ",".join(f"{each.start}-{each.stop - 1}:{each.step}" for each in given)
        return task_ranges.parse(text), set().union(*given)

    for _ in range(2000):
        (text, tasks), (other, wanted) = some(), some()
        parts = [
            list(task_ranges.tasks(each))
            for each in (task_ranges.common(text, other), task_ranges.without(text, other))
        ]
        assert parts == [sorted(tasks & wanted), sorted(tasks - wanted)]
        first, rest = task_ranges.first_and_rest(text)
        assert [int(first), *task_ranges.tasks(rest)] == sorted(tasks)


def test_stepped_ranges_name_tasks_however_wide_they_are(site):
    cluster = site(FOUR)
    cluster.sbatch("-H -a 0-9")
    assert queue(cluster, "-j 1_[0-3000000:3]") == ["1_[0,3,6,9] PD"]
    assert cluster.run("scancel 1_[0-3000000:2] 1_1 1_9").code == 0
    assert queue(cluster) == ["1_[3,5,7] PD"]


def test_a_requeue_lifts_no_admin_hold_and_revives_no_unstarted_tasks(site):
    cluster = site(FOUR)
    array, plain = cluster.sbatch("-H -a 1-3"), cluster.sbatch("-H")
    cluster.run(f"scontrol hold {plain}", ROOT)
    cluster.run("scancel --me")
    assert "submitted again" in cluster.run(f"scontrol requeue {array},{plain}").err
    assert cluster.job(plain).hold.name == "ADMIN"
