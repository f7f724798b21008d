import random

import pytest

from spur.api import User, hookimpl
from spur.host import calls
from spur.host.core import schedule
from spur.host.node_messages import StepEnded
from spur.host.records import Phase
from spur.testing.cluster import ROOT, Cluster
from spur.testing.promises import Promises

FOUR = "NodeName=n[1-4] CPUs=4 Gres=gpu:2"


@pytest.fixture
def blocked(site):
    """A wide job waits for n1 and n2, which are busy for an hour."""

    def make(settings=""):
        cluster = site(f"{settings}\n{FOUR}")
        cluster.sbatch("-N2 --exclusive -t60")
        cluster.sbatch("-N3 --exclusive -t30")
        return cluster

    return make


def minutes_until(cluster, when):
    return round((when - cluster.now) / 60)


def why(cluster, job):
    return cluster.call(calls.Explain(calls.JobRef(job)))


def test_a_job_starts_early_only_where_it_delays_nobody(blocked):
    cluster = blocked()
    long, longer, short = (cluster.sbatch(f"--exclusive -t{t}") for t in (600, 61, 60))
    assert [cluster.job(each).node_list for each in (long, longer, short)] == ["n4", "", "n3"]
    assert [cluster.job(each).reason for each in (2, longer)] == ["Resources", "Priority"]


def test_what_a_reservation_leaves_of_a_node_can_be_used(site):
    cluster = site("NodeName=n1 CPUs=4 Gres=gpu:2")
    jobs = [cluster.sbatch(each) for each in ("-G1 -t60", "-G2 -t60", "-G1 -t90", "-c3", "-c1")]
    assert cluster.states(*jobs) == "R P P R P"


def test_the_second_of_two_like_jobs_is_not_delayed_either(site):
    cluster = site(FOUR)
    cluster.sbatch("-N3 --exclusive -t60")
    wide = [cluster.sbatch("-N2 --exclusive -t30") for _ in range(2)]
    assert cluster.states(*wide, cluster.sbatch("-t70"), cluster.sbatch("-t50")) == "P P P R"


def test_in_order_nothing_passes_but_estimates_are_still_given(blocked):
    cluster = blocked("SchedulerType=sched/builtin")
    short = cluster.sbatch("-t1")
    assert [minutes_until(cluster, cluster.job(each).expected_at) for each in (2, short)] == [
        60,
        60,
    ]
    cluster.run("scancel 2")
    assert cluster.states(short) == "R"


def test_a_stream_of_short_jobs_never_starves_a_wide_one_with_no_time_limits(site):
    cluster = site(f"MinJobAge=0\n{FOUR}")
    endless = [cluster.sbatch("--exclusive") for _ in range(2)]
    wide, running = cluster.sbatch("-N4 --exclusive"), []
    for minute in range(12):
        running.append(cluster.sbatch("--exclusive -t3"))
        if minute in (3, 6):
            cluster.end_step(endless.pop())
        cluster.advance(60)
        cluster.end_terminating()
    assert cluster.states(running[0], wide) == "T R"


def test_estimates_follow_early_ends_time_limits_and_priorities(blocked):
    cluster = blocked()
    later = cluster.sbatch("-N4 --exclusive -t5")
    lines = cluster.run("squeue --start -h -o '%i %Y %r'").out
    assert lines == "2 n[1-3] Resources\n3 n[1-4] Priority\n"

    def starts():
        return [minutes_until(cluster, cluster.job(each).expected_at) for each in (2, later)]

    assert starts() == [60, 90]
    cluster.run("scontrol update JobId=1 TimeLimit=20", ROOT)
    assert starts() == [20, 50]
    cluster.run(f"scontrol update JobId={later} Priority=9", ROOT)
    assert starts() == [25, 20]
    cluster.crash_and_recover()
    assert starts() == [25, 20]


def test_a_cancelled_or_held_job_gives_up_its_reservation(blocked):
    cluster = blocked()
    waiting = cluster.sbatch("-N2 -t90")
    assert cluster.states(waiting) == "P"
    cluster.run("scontrol hold 2")
    assert (cluster.states(waiting), cluster.job(2).expected_at) == ("R", 0)


def test_a_job_does_not_count_on_a_node_whose_job_will_not_end(site):
    cluster = site(FOUR)
    cluster.run(f"scancel {cluster.sbatch('-w n1 --exclusive')}")
    cluster.sbatch("-w n2 --exclusive -t60")
    cluster.advance(700)
    assert cluster.job(cluster.sbatch("-N3 --exclusive")).expected_nodes == "n[2-4]"


def test_a_job_that_becomes_overdue_frees_what_was_kept_beside_it(site):
    cluster = site("NodeName=n[1-3] CPUs=1")
    cluster.run(f"scancel {cluster.sbatch('-w n1')}")
    cluster.sbatch("-w n3 -t1000")
    wide, small = cluster.sbatch("-N2 -t10"), cluster.sbatch("-t60")
    assert cluster.states(wide, small) == "P P"
    cluster.advance(700)
    assert (cluster.states(small), cluster.job(wide).expected_nodes) == ("R", "n[2-3]")


@pytest.mark.parametrize(
    "change", ["NodeName=n4 State=DRAIN Reason=x", "PartitionName=b State=DOWN"]
)
def test_a_job_that_can_no_longer_run_loses_its_reservation(site, change):
    cluster = site(f"{FOUR}\nPartitionName=a Nodes=ALL Default=YES\nPartitionName=b Nodes=ALL")
    cluster.sbatch("-w n1 --exclusive -t60")
    wide = cluster.sbatch("-p b -N4 --exclusive -t600")
    assert cluster.job(wide).expected_at
    cluster.run(f"scontrol update {change}", ROOT)
    jobs = cluster.sbatch("-w n1 --exclusive -t10"), cluster.sbatch("--exclusive -t120")
    assert (cluster.states(*jobs), cluster.job(wide).expected_at) == ("P R", 0)


def test_jobs_that_start_in_one_pass_see_each_other(site):
    cluster = site("NodeName=n1 CPUs=4\nNodeName=n2 CPUs=1")
    cluster.sbatch("-w n2 -t60")
    cluster.sbatch("-N2 --mem=400 -t10")
    first, second = (cluster.sbatch(f"-H --mem={mib} -t500") for mib in (400, 401))
    cluster.run(f"scontrol release {first},{second}")
    assert cluster.states(first, second) == "R P"


def test_other_users_jobs_do_not_starve_one_that_wants_them_off_its_node(site):
    cluster, other = site("NodeName=n1 CPUs=4"), User(1001, 1001, "other")
    first, private = cluster.sbatch("-t10", other), cluster.sbatch("--exclusive=user -t10")
    later = cluster.sbatch("-t20", other)
    cluster.end_step(first)
    assert cluster.states(private, later) == "R P"


def test_a_job_is_reserved_in_the_partition_where_it_starts_first(site):
    cluster = site(
        "NodeName=n[1-4] CPUs=1\nPartitionName=a Nodes=n[1-2]\nPartitionName=b Nodes=n[3-4]"
    )
    cluster.sbatch("-p a -N2 -t100")
    short, both = cluster.sbatch("-p b -t10"), cluster.sbatch("-p a,b -N2 -t10")
    later = cluster.sbatch("-p b -t20")
    assert (cluster.job(both).expected_nodes, cluster.states(later)) == ("n[3-4]", "P")
    cluster.run(f"scontrol update JobId={short} TimeLimit=200", ROOT)
    assert (cluster.job(both).expected_nodes, cluster.states(later)) == ("n[1-2]", "R")


def test_a_job_takes_more_nodes_than_were_reserved_if_they_are_free(site):
    cluster = site("NodeName=n[1-4] CPUs=1")
    cluster.sbatch("-N2 -t10")
    cluster.sbatch("-N2 -t60")
    flexible = cluster.sbatch("-N2-4 -t5")
    assert cluster.job(flexible).expected_nodes == "n[1-2]"
    for node in cluster.nodes.values():
        for key in list(node.running):
            node.exit(StepEnded(*key))
    cluster.deliver_all()
    assert cluster.job(flexible).node_list == "n[1-4]"


def test_each_partition_has_its_own_depth(site):
    cluster = site(
        f"SchedulerParameters=bf_max_job_test=2\n{FOUR}\n"
        "PartitionName=a Nodes=n1 Default=YES\nPartitionName=b Nodes=n[2-3]"
    )
    deep = [cluster.sbatch("--exclusive -t10") for _ in range(5)]
    jobs = [cluster.sbatch(f"-p b --exclusive {each}") for each in ("-t10", "-N2", "-t20")]
    assert [bool(cluster.job(each).expected_at) for each in deep] == [
        False,
        True,
        True,
        False,
        False,
    ]
    assert cluster.states(*jobs) == "R P P"


def test_a_deep_queue_of_like_jobs_is_judged_once(make_config):
    class Counter:
        calls = 0

        @hookimpl
        def select_nodes(self):
            self.calls += 1

    cluster = Cluster(make_config(), {"counter": (counter := Counter())})
    first, *_ = [cluster.submit(min_nodes=3, exclusive=True) for _ in range(1000)]
    cluster.advance(60)
    cluster.end_step(first)  # This brings the estimates up to date, after which they rest.
    counter.calls = 0
    cluster.end_step(first + 1)
    assert cluster.job(first + 2).state == "RUNNING"
    assert 0 < counter.calls < 5


def test_test_only_estimates_and_changes_nothing(blocked):
    cluster = blocked()
    before = cluster.state.rows()
    for options, minutes, nodes in (("-N2 -t10", 0, "n[3-4]"), ("-N2 -t70", 90, "n[1-2]")):
        done = cluster.run(f"sbatch --test-only {options} --wrap true", SLURM_TIME_FORMAT="%s")
        assert done == (
            "",
            f"sbatch: Job 3 to start at {int(cluster.now) + 60 * minutes} a using 2 processors"
            f" on nodes {nodes} in partition main\n",
            0,
        )
    assert "allocation failure: More processors" in cluster.run("srun --test-only -N5 true").err
    assert cluster.state.rows() == before


def test_reasons_are_right_for_jobs_deep_in_the_queue(blocked):
    cluster = blocked("EnforcePartLimits=NO\nPartitionName=main Nodes=ALL Default=YES MaxTime=100")
    cluster.call(calls.UpdateNodes("n4", "DRAIN", "fan"))
    jobs = [cluster.sbatch(each) for each in ("-N4", "-t101", "-t100", "--begin=2040-01-01")]
    reasons = [cluster.job(each).reason for each in jobs]
    assert reasons == ["ReqNodeNotAvail", "PartitionTimeLimit", "Priority", "BeginTime"]


def test_why_counts_each_node_once_and_says_what_would_start(site):
    cluster = site(f"{FOUR} Features=x\nNodeName=m1 CPUs=4 Features=x\nNodeName=m[2-3] Gres=gpu:2")
    cluster.call(calls.UpdateNodes("n4", "DRAIN", "fan"))
    first, second = (cluster.sbatch(f"-w n{n} -G1 -t{10 * n}") for n in (1, 2))
    cluster.sbatch("-w n3 -t99 --mem=900")
    job = cluster.sbatch("-C x -x m3 -N2 --gres=gpu:2 --mem=200 -t30")
    (prospect,) = why(cluster, job).prospects
    assert [(each.nodes, each.what, each.plugin) for each in prospect.hurdles] == [
        (1, "ruled out by --exclude", ""),
        (1, "ruled out by --constraint", ""),
        (1, "too little installed: gpu", "select/cons_tres"),
        (1, "down, drained or not responding", ""),
        (2, "too little free: gpu", "select/cons_tres"),
        (1, "too little free: memory", "select/cons_tres"),
    ]
    assert (prospect.last_in_the_way, prospect.node_list) == ((second, first), "n[1-2]")
    assert minutes_until(cluster, prospect.start_at) == 20
    assert prospect.would_start_with == ("--gres=gpu:1",)

    behind = cluster.sbatch("-N2 -x n3 --gres=gpu:1 -C x -t60")
    (prospect,) = why(cluster, behind).prospects
    assert (prospect.first_ahead, prospect.would_start_with) == ((job,), ("--time=20",))
    cluster.run(f"scontrol update JobId={behind} TimeLimit=20")
    assert (cluster.states(behind), why(cluster, behind).prospects) == ("R", ())


def test_a_scheduler_that_raises_is_named_and_tried_again(make_config):
    class Faulty:
        is_broken = True

        @hookimpl
        def schedule_jobs(self):
            assert not self.is_broken

    cluster = Cluster(make_config(), {"faulty": (faulty := Faulty())})
    job = cluster.submit()
    assert cluster.job(job).reason.startswith("PluginFault: faulty: schedule_jobs")
    faulty.is_broken = False
    cluster.submit()
    assert cluster.job(job).state == "RUNNING"


def some_options(rng):
    shapes = [
        "-N2",
        "-N3 -G3",
        "-N4 --exclusive",
        "-n6",
        "-c2 -G1",
        "-c3",
        "--gres=shard:3",
        "-G4",
        "-w n2",
    ]
    return f"{rng.choice(shapes)} --mem={rng.choice([100, 300, 600])} -t{rng.choice([2, 5, 9, 20])}"


@pytest.mark.parametrize("effort", [schedule.EFFORT_PER_STEP, 150])
@pytest.mark.parametrize("seed", range(12))
def test_backfill_never_delays_a_reserved_start(site, monkeypatch, seed, effort):
    """Jobs run to their limits. With little effort a step, all work is cut into many slices."""
    monkeypatch.setattr(schedule, "EFFORT_PER_STEP", effort)
    rng, cluster = random.Random(seed), site(f"MinJobAge=0\n{FOUR},shard:8")
    promises, promised, jobs = Promises(cluster), {}, cluster.state.jobs.rows
    while len(jobs) < 24 or any(job.phase is not Phase.FINISHED for job in jobs.values()):
        if count := rng.randrange(5) * (len(jobs) < 24):
            batch = [
                str(cluster.sbatch(f"-H -J job{len(jobs)} {some_options(rng)}"))
                for _ in range(count)
            ]
            cluster.run(f"scontrol release {','.join(batch)}")
        cluster.advance(1)
        for job in cluster.call(calls.ListJobs()).jobs:
            if job.expected_at:
                promised.setdefault(job.id, job.expected_at)
        cluster.advance(
            min((j.deadline for j in jobs.values() if j.is_active), default=cluster.now)
            - cluster.now
        )
        cluster.end_terminating()
        promises.check_commit()
    late = {
        job: jobs[job].started_at - at for job, at in promised.items() if jobs[job].started_at > at
    }
    assert (late, len(promised) > 3) == ({}, True)
    assert any(jobs[job].started_at < jobs[job - 1].started_at for job in jobs if job > 1)


@pytest.mark.parametrize("seed", range(12))
def test_the_first_job_never_loses_its_start_however_jobs_end(site, seed):
    rng, cluster = random.Random(seed), site(f"MinJobAge=0\n{FOUR},shard:8")
    promised, jobs = {}, cluster.state.jobs.rows
    for _ in range(60):
        cluster.sbatch(some_options(rng))
        if (running := [job.id for job in jobs.values() if job.is_active]) and rng.random() < 0.7:
            cluster.end_step(rng.choice(running))
        cluster.advance(1)
        if first := next((job for job in jobs.values() if job.phase is Phase.PENDING), None):
            at = why(cluster, first.id).prospects[0].start_at
            assert at <= promised.get(first.id, at)
            promised[first.id] = at
    assert len(promised) > 3
