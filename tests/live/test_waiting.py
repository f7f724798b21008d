"""What users are told of jobs that wait: `spur why`, `--test-only` and `squeue --start`."""

import json
import re
from contextlib import closing
from datetime import datetime, timedelta

import pytest

from tests.live.site import Site

CLOCK = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d"
FAILED, SHORT, LONG, WIDE, BEHIND, HELD, LATER, PAIR = range(1, 9)


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """Only one GPU is free, on n2, and a job that needs all four is next."""
    with closing(Site(tmp_path_factory.mktemp("busy"))) as site:
        site.start().run("sbatch -W --wrap 'exit 3'")
        site.wait_for(FAILED, "FAILED")
        for options in (
            "-t30 --gres=gpu:2 -w n1",
            "-t50 --gres=gpu:1 -w n2",
            "-t20 --gres=gpu:2 -N2",
            "-t100 --gres=gpu:1 -w n2",
            "--hold",
            "--begin=now+26hours",
            "-t10 --gres=gpu:2 : -n1",
        ):
            site.submit(f"{options} --wrap 'sleep 600'")
        site.wait_for(LONG, "RUNNING")
        yield site


def end_of(site, job, later_min=0):
    end = datetime.fromisoformat(site.field(job, "EndTime"))
    return (end + timedelta(minutes=later_min)).isoformat()


def test_why_names_what_is_in_the_way_and_when_it_will_have_gone(busy):
    assert re.sub(r" \(in \d+ min\)", "", busy.sh(f"spur why {WIDE}")).splitlines() == [
        f"Job {WIDE} is pending (Resources): it is next, and waits for running jobs to make room.",
        "",
        "Of the 2 nodes in partition main:",
        "        2  too little free: gpu (select/cons_tres)",
        "        0  could take part of it now; it needs at least 2",
        f"Running in its way: jobs {SHORT}, {LONG}.",
        f"It should start by {end_of(busy, LONG)}, on n[1-2].",
    ]


def test_why_offers_a_smaller_request_that_does_start(busy):
    told = busy.sh(f"spur why {BEHIND}")
    assert "        1  ruled out by --nodelist\n" in told
    assert f"Ahead of it in the queue: job {WIDE}.\n" in told
    minutes = int(re.search(r"It would start now with --time=(\d+)\.", told)[1])
    # One less, as the gap is closing meanwhile.
    assert busy.sh(f"srun -t{minutes - 1} --gres=gpu:1 -w n2 echo ran") == "ran"


@pytest.mark.parametrize(
    ("job", "told"),
    [
        (SHORT, f"is not waiting: it is RUNNING on n1 since {CLOCK}.$"),
        (FAILED, rf"is not waiting: it ended FAILED \(NonZeroExitCode\) at {CLOCK}.$"),
        (HELD, rf"is held \(JobHeldUser\): its owner can run `scontrol release {HELD}`.$"),
        (LATER, rf"may not start before {CLOCK} \(in 1 d \d h.*\).$"),
        (PAIR, r"is pending \(Priority\).*\nIt is one of jobs 8-9, which must start together."),
    ],
)
def test_why_answers_for_a_job_in_any_state(busy, job, told):
    assert re.match(f"Job {job} {told}", busy.sh(f"spur why {job}"))


@pytest.mark.parametrize(
    ("job", "error"),
    [
        ("999", "Invalid job id specified"),
        ("soon", "expected a job id such as 7"),
        (f"{SHORT}.0", "expected a job, not a step"),
    ],
)
def test_why_refuses_what_is_no_job(busy, job, error):
    done = busy.run(f"spur why --json {job}")
    assert (done.returncode, done.stdout) == (2, "")
    assert error in done.stderr


def test_why_as_json(busy):
    told = json.loads(busy.sh(f"spur why --json {WIDE}"))
    assert (told["job_id"], told["state"], told["reason"]) == (WIDE, "PENDING", "Resources")
    (main,) = told["partitions"]
    assert main["hurdles"] == [
        {"what": "too little free: gpu", "nodes": 2, "plugin": "select/cons_tres"}
    ]
    start = busy.sh(f"date -d @{int(main['start_at'])} +%FT%T")
    assert start == end_of(busy, LONG)


def test_squeue_gives_expected_starts_in_order(busy):
    lines = busy.sh(f"squeue --start -h -j {HELD},{BEHIND},{WIDE} -o '%i %S %Y'").splitlines()
    assert lines == [
        f"{WIDE} {end_of(busy, LONG)} n[1-2]",
        f"{BEHIND} {end_of(busy, LONG, 20)} n2",
        f"{HELD} N/A (null)",
    ]


@pytest.mark.parametrize("line", ["sbatch {} --wrap true", "srun {} true"])
def test_a_trial_is_placed_behind_the_queue_and_makes_no_job(busy, line):
    before = busy.sh("squeue -h -t all -o %i")
    done = busy.run(line.format("--test-only -t100 --gres=gpu:2 -w n2"))
    assert (done.returncode, done.stdout) == (0, "")
    start = f"to start at {end_of(busy, LONG, 120)} a using 1 processors on nodes n2 in partition"
    assert start in done.stderr
    assert busy.sh("squeue -h -t all -o %i") == before


def test_a_trial_that_could_never_run_names_the_limit(busy):
    done = busy.run("sbatch --test-only --gres=gpu:3 --wrap true")
    assert done.returncode == 1
    assert "cannot provide gpu:3 per node: a node has at most 2" in done.stderr
