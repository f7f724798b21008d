"""sacct, on the real core and a real database."""

import datetime

import pytest

from spur.cli.commands import sacct
from spur.host.calls import Submit
from spur.host.node_messages import Consumption
from spur.host.shell.history import pages
from spur.host.sluid import format_sluid
from spur.host.specs import User
from spur.testing.cluster import OWNER, ROOT, job_spec

OTHER = User(1001, 1001, "other")
TODAY = datetime.date.today()
USED = Consumption(1, 61.25, 0.5, 1234 << 10, 0, "n1", 1234 << 10, 2 << 20, 0)


@pytest.fixture(params=["in the state", "in both", "in the database", "purged"])
def busy(request, lab):
    """Wherever ended runs are at the moment, sacct must say the same."""
    lab.sh("sbatch -J done -p gpu -N2 --gres=gpu:1 --mem=1G --comment=rule_a -C ib --wrap x")
    lab.sh("sbatch -J failed -A physics -t 5 -w n3 --wrap x")
    lab.sh("sbatch -J cancelled -w n1 --wrap x")
    lab.advance(60)
    lab.end_step(1, used=USED)
    lab.end_step(2, status=3 << 8)
    lab.advance(60)
    lab.sh("scancel 3")
    lab.end_terminating()
    lab.sh("sbatch -J array -a 0-5%2 -w n1 --wrap x")
    lab.sh("sbatch -J requeued -w n2 --wrap x")
    lab.sh("sbatch -H -J held --wrap x")
    lab.sh("scontrol requeuehold 7")
    lab.end_terminating()
    if request.param != "in the state":
        lab.archive(forget=request.param != "in both")
    lab.advance(600 if request.param == "purged" else 1)
    lab.crash_and_recover()
    return lab


def test_the_default_table(busy):
    assert busy.sh("sacct") == [
        "JobID           JobName  Partition    Account  AllocCPUS      State ExitCode ",
        "------------ ---------- ---------- ---------- ---------- ---------- -------- ",
        "1                  done        gpu                     2  COMPLETED      0:0 ",
        "1.batch           batch                                1  COMPLETED      0:0 ",
        "2                failed       main    physics          2     FAILED      3:0 ",
        "2.batch           batch               physics          2     FAILED      3:0 ",
        "3             cancelled       main                     1 CANCELLED+      0:0 ",
        "3.batch           batch                                1  CANCELLED     0:15 ",
        "4_0               array       main                     1    RUNNING      0:0 ",
        "4_0.batch         batch                                1    RUNNING      0:0 ",
        "4_1               array       main                     1    RUNNING      0:0 ",
        "4_1.batch         batch                                1    RUNNING      0:0 ",
        "7              requeued       main                     1   REQUEUED      0:0 ",
        "7.batch           batch                                1  CANCELLED     0:15 ",
    ]


def test_what_workflow_tools_ask(busy):
    assert busy.sh("sacct -o JobID,State,NodeList --parsable2 -X -j 3 -j 4") == [
        "JobID|State|NodeList",
        "3|CANCELLED by 1000|n1",
        "4_0|RUNNING|n1",
        "4_1|RUNNING|n1",
        "4_[2-5%2]|PENDING|None assigned",
    ]
    window = f"--starttime {TODAY}T00:00 --endtime now"
    polled = busy.sh(f"sacct -XPn --clusters all --format=JobIdRaw,State {window} --name array")
    assert polled == ["5|RUNNING", "6|RUNNING"]
    assert busy.sh(
        "sacct --name=done -Pn -o JobID,Comment,Elapsed,TotalCPU,NNodes,MaxRSS,ReqMem"
    ) == [
        "1|rule_a|00:01:00|01:01.750|2||2G",
        "1.batch||00:01:00|01:01.750|1|1234K|",
    ]
    fields = "User,ReqMem,AllocCPUS,ReqCPUS,Timelimit,TotalCPU,Submit,End,ReqTRES"
    times = f"{TODAY}T01:00:00;{TODAY}T01:01:00"
    assert busy.sh(f"sacct -P --delimiter ';' -n --units G -X -o {fields} -j 1,2 -M lab") == [
        f"owner;2G;2;2;04:00:00;00:00:00;{times};billing=2,cpu=2,gres/gpu=2,mem=2G,node=2",
        f"owner;0.49G;2;1;00:05:00;00:00:00;{times};billing=1,cpu=1,mem=0.49G,node=1",
    ]
    assert busy.sh("sacct -j 1 -n -X -o nodelist%-8,jobid%3") == ["n[1-2]     1 "]
    assert busy.sh("sacct -j 999 -n") == []


PICKED = {
    "-j 8": "8",
    "-j 6": "4_1",
    "-j 4_1,2": "2 4_1",
    "-j 4_3": "4_3",
    "-j 4_5,4_0,4_2,4_[3-4],4_900": "4_0 4_[2-5%2]",
    "-j 4_[1,3-4]": "4_1 4_[3-4%2]",
    "-j 4 --array": "4_0 4_1 4_2 4_3 4_4 4_5",
    "-j 7 -D": "7 7",
    "-s R": "4_0 4_1",
    "-s F,CA -S 00:30 -E now": "2 3",
    "-s CD -S 01:00:30": "",
    "-s R -S 01:00:30": "1 2 3",
    "-s CD -j 1,2": "1",
    "-S 01:01:30 -E 01:01:40": "3",
    f"-S {TODAY:%m%d} -E {TODAY:%m/%d/%y}-01:01": "1 2 3",
    "-A physics": "2",
    "-r gpu": "1",
    "-N n[2-3]": "1 2 7",
    "-i 2-9": "1",
    "-I 2": "1 2",
    "-k 5": "2",
    "-k 61 -K 600": "1",
    "-C ib": "1",
    "-q none": "",
    "-W none": "",
    "-u 1001": "",
    "-g 1000 --name done --name failed": "1 2",
}


def test_filters_and_windows(busy):
    found = {options: " ".join(busy.sh(f"sacct -XPno JobID {options}")) for options in PICKED}
    assert found == PICKED


def test_steps_runs_and_cut_times(busy):
    assert busy.sh("sacct -Pno JobID -j 1.batch,2.0,4_1.batch") == ["1.batch", "4_1.batch"]
    assert busy.sh("sacct -XPno State,Restarts -j 7") == ["PENDING|1"]
    first = busy.sh("sacct -XDPno SLUID -j 7")[0]
    assert first != format_sluid(busy.job(7).sluid)
    assert busy.sh(f"sacct -XPno State,Restarts -j {first}") == ["REQUEUED|0"]
    cut = busy.sh("sacct -XPnT -o Start,End,Elapsed -j 3 -S 01:00:10 -E 01:00:30")
    assert cut == [f"{TODAY}T01:00:10|{TODAY}T01:00:30|00:00:20"]
    assert busy.sh("sacct -XPno StdOut --expand-patterns -j 4_1") == ["/home/owner/slurm-4_1.out"]


@pytest.mark.parametrize("options", ["", "-D -j 1,2,3,4,7,8", "-j 7,4 --array", "-N n2 -o all"])
def test_small_pages_say_the_same(busy, monkeypatch, options):
    whole = busy.sh(f"sacct {options}")
    for name in ("MAX_RUNS", "MAX_LOOKED_AT", "MAX_STEPS"):
        with monkeypatch.context() as patch:
            patch.setattr(pages, name, 1)
            patch.setattr(sacct, "_CHARACTERS_AT_ONCE", 100)
            assert busy.sh(f"sacct {options}") == whole


def test_a_task_that_ends_during_a_query_is_listed_once(lab, monkeypatch):
    lab.sh("sbatch -a 0-3%1 --wrap x")
    find = lab.history.find

    def find_later(query):
        lab.end_step(2)
        lab.end_step(3)
        lab.archive()
        return find(query)

    monkeypatch.setattr(lab.history, "find", find_later)
    assert lab.sh("sacct -XPno JobID,State -j 1") == ["1_0|RUNNING", "1_[1-3%1]|PENDING"]


def test_each_run_keeps_its_own_end(lab):
    lab.sh("sbatch --wrap x")
    lab.end_step(1)
    lab.sh("scontrol requeue 1")
    lab.advance(200)
    lab.sh(f"scontrol update nodename={lab.job(1).node_list} state=down reason=x", ROOT)
    lab.end_terminating()
    lab.advance(200)
    lab.end_step(1, status=9, ran_out_of_memory=True)
    runs = lab.sh("sacct -XDPno Restarts,State,ExitCode -j 1")
    assert runs == ["0|COMPLETED|0:0", "1|NODE_FAIL|0:0", "2|OUT_OF_MEMORY|0:125"]


def test_time_in_suspension_does_not_count(lab):
    lab.sh("sbatch --wrap x")
    for seconds, line in ((10, "scontrol suspend 1"), (100, "scontrol resume 1")):
        lab.advance(seconds)
        lab.sh(line, ROOT)
    lab.advance(5)
    expected = ["1|00:00:15|00:01:40", "1.batch|00:00:15|00:01:40"]
    assert lab.sh("sacct -Pno JobID,Elapsed,Suspended") == expected
    lab.end_step(1)
    assert lab.sh("sacct -Pno JobID,Elapsed,Suspended") == expected


@pytest.mark.parametrize(("private", "seen"), [("", ["1"]), ("PrivateData=jobs", [])])
def test_who_sees_whose_jobs(new_lab, private, seen):
    lab = new_lab(private)
    lab.sh("sbatch --wrap x")
    for _ in ("live", "archived"):
        for options in ("-a", "-j 1", "-u 1000", "-g 1000", "-a --name wrap"):
            assert lab.sh(f"sacct -XPno JobID {options}", OTHER) == seen
        assert lab.sh("sacct -XPno JobID", OTHER) == []
        assert lab.sh("sacct -XPno JobID", ROOT) == lab.sh("sacct -XPno JobID", OWNER) == ["1"]
        lab.end_step(1)
        lab.archive()


def test_users_text_stays_text(lab):
    name = "a|b\n2|x\x1b[0m'); DROP TABLE runs; --"
    lab.end_step(lab.submit(name=name))
    lab.archive()
    lines = lab.sh(["sacct", "-XPno", "JobID,JobName", "--name", name])
    assert lines == ["1|a\\x7cb\\n2\\x7cx\\x1b[0m'); DROP TABLE runs; --"]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("-o nonsense", 'Invalid field requested: "nonsense"'),
        ("-o JobID%x", "Invalid field requested"),
        ("-o Layout", "the field Layout is not supported"),
        ("-o JobID%99999", "a format may have"),
        ("--yaml", "--yaml is not supported"),
        ("-j x", "Invalid --jobs specification"),
        ("-j ,", "Invalid --jobs specification"),
        ("-S yesterday-ish", "Invalid --starttime specification"),
        ("-S 1399", "Invalid --starttime specification"),
        ("-S now+1hour", "is after its end"),
        ("-s sleepy", "Invalid job state"),
        ("-u no-such-user", "Invalid user id"),
        ("-g no-such-group", "Invalid group id"),
        ("-N n[9-1]", "Invalid --nodelist specification"),
        ("-M other", "No cluster 'other'"),
        ("--units X", "Invalid --units specification"),
        ("-j " + ",".join(map(str, range(1, 10_002))), "the limit is 10,000"),
        ("-j " + ",".join(f"1.{step}" for step in range(300)), "the limit is 256"),
        ("7", "Unknown arguments"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_input_is_named(lab, options, complaint):
    result = lab.run(f"sacct {options}")
    assert (result.code, result.out) == (1, "")
    assert complaint in result.err


def test_a_field_that_is_not_measured_is_empty_and_named(lab):
    lab.sh("sbatch --wrap x")
    result = lab.run("sacct -Xpn", SACCT_FORMAT="JobID,MaxVMSize")
    assert result == ("1||\n", "sacct: warning: Spur does not measure MaxVMSize\n", 0)


def test_a_history_that_cannot_be_read_is_an_error(lab, tmp_path):
    (tmp_path / "history.db").write_bytes(b"not a database" * 100)
    result = lab.run("sacct")
    assert (result.code, result.out) == (1, "")
    assert "history.db: file is not a database" in result.err


def test_only_owner_and_operators_may_measure_a_job(lab):
    lab.sh("sbatch --wrap x")
    refused = lab.run("sstat -an 1", OTHER)
    assert refused == ("", "sstat: error: job 1: Access/permission denied\n", 1)


def test_the_leader_stands_for_a_heterogeneous_job(lab):
    lab.call(Submit((job_spec(), job_spec()), b"#!", b""), OWNER)
    for _ in ("live", "archived"):
        found = [lab.sh(f"sacct -XPno JobID,JobIDRaw -j {ids}") for ids in ("1", "1+1", "2")]
        assert found == [["1+0|1", "1+1|2"], ["1+1|2"], ["1+1|2"]]
        lab.end_step(1)
        lab.archive()
