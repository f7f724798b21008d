"""Jobs that wait for others, or for a time."""

import pytest

from spur.testing.cluster import ROOT

BIG = "NodeName=n1 CPUs=32"


def shown(cluster, job):
    return cluster.run(f"squeue -h -t all -S i -j {job} -o '%t %r %E'").out.strip()


def task(cluster, name):
    return int(cluster.run(f"squeue -h -t all -j {name} -o %A").out)


@pytest.mark.parametrize(
    ("dependency", "after_success", "after_failure"),
    [
        ("afterok:1", "R", "P"),
        ("afternotok:1", "P", "R"),
        ("afterany:1", "R", "R"),
        ("1", "R", "R"),
        ("AfterOK:1?afternotok:1", "R", "R"),
        ("afterok:1,afternotok:1", "P", "P"),
        ("aftercorr:1", "R", "P"),
        ("singleton", "R", "R"),
    ],
)
def test_each_kind(site, dependency, after_success, after_failure):
    for status, expected in ((0, after_success), (1 << 8, after_failure)):
        cluster = site(BIG)
        first, second = cluster.sbatch(), cluster.sbatch(f"-d '{dependency}'")
        assert cluster.job(second).reason == "Dependency"
        cluster.crash_and_recover()
        cluster.end_step(first, status=status)
        reason = "None" if expected == "R" else "DependencyNeverSatisfied"
        assert (cluster.states(second), cluster.job(second).reason) == (expected, reason)


def test_an_outcome_counts_after_its_job_is_purged(site):
    cluster = site(f"MinJobAge=1\n{BIG}")
    first, second, last = cluster.sbatch(), cluster.sbatch(), cluster.sbatch("-d afterok:1:2")
    cluster.end_step(first)
    cluster.advance(5)
    cluster.crash_and_recover()
    assert shown(cluster, last) == "PD Dependency afterok:2(unfulfilled)"
    cluster.end_step(second)
    assert cluster.states(last, cluster.sbatch("-d afterany:1")) == "R R"
    assert "how job 1 ended is no longer known" in cluster.refusal("-d afterok:1")


def test_after_counts_from_the_start(site):
    cluster = site(BIG)
    cluster.sbatch("-H")
    at_once, later = cluster.sbatch("-d after:1"), cluster.sbatch("-d after:1+10")
    cluster.advance(900)
    cluster.run("scontrol release 1")
    cluster.advance(599)
    assert cluster.states(at_once, later) == "R P"
    cluster.advance(2)
    assert cluster.states(later) == "R"


def test_a_requeue_is_not_an_end(site):
    cluster = site(BIG)
    first, second = cluster.sbatch(), cluster.sbatch("-d afterany:1")
    cluster.run(f"scontrol requeue {first}")
    cluster.end_terminating()
    assert cluster.states(first, second) == "P P"


def test_a_chain_of_doomed_jobs_is_cancelled(site):
    cluster = site(f"DependencyParameters=kill_invalid_depend\n{BIG}")
    jobs = [cluster.sbatch(f"-d afterok:{n}" * bool(n)) for n in range(5)]
    kept = cluster.sbatch("-d afterok:5 --kill-on-invalid-dep=no")
    cluster.end_step(1, status=1 << 8)
    assert cluster.states(*jobs, kept) == "F C C C C P"
    assert shown(cluster, 2) == "CA DependencyNeverSatisfied afterok:1(failed)"
    cluster.run(f"scontrol update JobId={kept} Dependency=")
    assert cluster.states(kept) == "R"


def test_singletons_take_turns(site):
    cluster = site(BIG)
    cluster.sbatch("-a 0-2 -d singleton")
    cluster.sbatch("-d singleton")
    for _ in range(4):
        (running,) = [job for job in cluster.state.jobs.rows.values() if job.is_active]
        cluster.end_step(running.id)
    assert cluster.run("squeue -h").out == ""


def test_arrays_are_waited_for_whole_or_task_by_task(site):
    cluster = site(BIG)
    cluster.sbatch("-a 0-3%2")
    whole, last, dropped = (cluster.sbatch(f"-d afterany:1{t}") for t in ("", "_2", "_3"))
    follower = cluster.sbatch("-a 0-2 -d aftercorr:1")
    assert shown(cluster, whole) == "PD Dependency afterany:1_*(unfulfilled)"
    cluster.run("scancel 1_3")
    cluster.end_step(task(cluster, "1_1"))
    cluster.end_step(task(cluster, "1_0"), status=1 << 8)
    assert cluster.states(whole, last, dropped) == "P P R"
    assert shown(cluster, follower).splitlines() == [
        "PD DependencyNeverSatisfied aftercorr:1_*(failed)",
        "R None (null)",
        "PD Dependency aftercorr:1_*(unfulfilled)",
    ]
    cluster.end_step(task(cluster, "1_2"))
    assert cluster.states(whole, last) == "R R"


@pytest.mark.parametrize("text", ["afterok:9", "whenever:1", "afterok", "afterok:1+5", "1,1?1"])
def test_faulty_dependencies(site, text):
    cluster = site(BIG)
    cluster.sbatch()
    assert "Job dependency problem" in cluster.refusal(f"-d '{text}'")


def test_no_update_makes_a_circle(site):
    cluster = site(BIG)
    for options in ("-H", "-d afterok:1", "-d afterok:2"):
        cluster.sbatch(options)
    assert "Circular" in cluster.run("scontrol update JobId=1 Dependency=afterany:3").err


def test_a_deadline_drops_a_job_or_limits_its_time(site):
    cluster = site(BIG)
    deadline = f"--deadline={cluster.moment(3600)}"
    late, open_ended = cluster.sbatch(f"-H -t30 {deadline}"), cluster.sbatch(deadline)
    assert cluster.job(open_ended).time_limit_min == 60
    cluster.advance(1799)
    assert cluster.states(late) == "P"
    cluster.advance(3)
    assert shown(cluster, late) == "DL DeadLine (null)"
    assert "could not end by its deadline" in cluster.refusal(f"-t31 {deadline}")


def test_a_suspended_job_frees_its_cores_and_stops_its_clock(site):
    cluster = site("NodeName=n1 CPUs=2")
    first, second = cluster.sbatch("-c2 -t10"), cluster.sbatch("-c2")
    cluster.advance(300)
    assert "permission denied" in cluster.run("scontrol suspend 1").err
    cluster.run("scontrol suspend 1", ROOT)
    cluster.advance(3000)
    cluster.crash_and_recover()
    assert cluster.run("squeue -h -S i -o '%t %M'").out == "S 5:00\nR 50:00\n"
    assert "job 2 has its cores on n1" in cluster.run("scontrol resume 1", ROOT).err
    cluster.end_step(second)
    cluster.run("scontrol resume 1", ROOT)
    cluster.advance(299)
    assert cluster.states(first) == "R"
    cluster.advance(2)
    assert cluster.job(first).outcome.name == "TIMEOUT"


def test_exit_codes_that_requeue(site):
    cluster = site(f"RequeueExit=3-4\nRequeueExitHold=42\n{BIG}")
    for code in (4, 42, 5):
        cluster.end_step(cluster.sbatch(), status=code << 8)
    assert cluster.run("squeue -h -t all -S i -o %t").out.split() == ["PD", "SE", "F"]
    cluster.run("scontrol release 2")
    cluster.advance(121)
    assert cluster.states(1, 2) == "R R"


def test_what_cannot_be_known_of_an_array_is_refused(site):
    cluster = site(f"SlurmdTimeout=0\nMinJobAge=1\nMaxJobCount=50\n{BIG}")
    cluster.sbatch("-a 1-3")
    plain = cluster.sbatch()
    assert "has no task 9" in cluster.refusal("-d afterany:1_9")
    assert "has no task 1" in cluster.refusal(f"-d afterany:{plain}_1")
    assert "each task counts" in cluster.refusal("-a 1-99 -d aftercorr:1")
    cluster.end_step(task(cluster, "1_2"), status=1 << 8)
    cluster.advance(3600)
    assert "no longer known" in cluster.refusal("-a 1-3 -d aftercorr:1")
    assert cluster.states(cluster.sbatch("-d after:1+10")) == "R"
