import re
from pathlib import Path

import pytest

from spur.testing.scenarios import GATE_SCENARIOS, SWITCH_SCENARIOS

EXAMPLES = Path(__file__).parents[2] / "examples"

BLOCKS = "function slurm_switch_block_job_complete() return true end\n"
SETUP = "function slurm_switch_job_start(job) return 0, { key = 1 } end\n"
TEARDOWN = "function slurm_switch_job_complete(job, jobinfo) return 0 end\n"
MODIFY = "\nfunction slurm_job_modify() return 0 end"


def setup(body):
    return f"function slurm_switch_job_start(job)\n{body}\nend\n{TEARDOWN}"


def teardown(body, more=""):
    return f"function slurm_switch_job_complete(job, jobinfo)\n{body}\nend\n{SETUP}{more}"


def submit(body):
    return f"function slurm_job_submit(desc, parts, uid)\n{body}\nend{MODIFY}"


def claim(key):
    return f"if not os.execute('mkdir ' .. {key}) then return -1 end return 0, {{}}"


# Each has one fault: its kind, its line, and words from its story.
FAULTY = {
    "syntax.lua": (setup("if then"), "does not load", 2, "It refuses the hook"),
    "misspelt.lua": (
        SETUP + TEARDOWN.replace("complete", "compelte"),
        "function name",
        2,
        "never called",
    ),
    "draft.lua": (
        SETUP + "function slurm_switch_job_init() end",
        "function name",
        2,
        "never called",
    ),
    "alias.lua": (
        SETUP + "slurm_switch_job_compelte = math.abs slurm_switch_job_starts = 0",
        "function name",
        2,
        "never called",
    ),
    "shadowed.lua": (
        submit("desc.time_limt = 5 do local desc = 1 end return 0"),
        "unknown or read-only field",
        2,
        "sbatch",
    ),
    "partition.lua": (
        submit("parts.main.max_time = 5 return 0"),
        "unknown or read-only field",
        2,
        "sbatch",
    ),
    "local.lua": (f"{SETUP}local {TEARDOWN}", "function name", 2, "never called"),
    "unknown.lua": (setup("return 0, { job.nodelist }"), "unknown field", 2, "It reads nil"),
    "helper.lua": (
        "local function f(j)\nreturn j.nodez end\n" + setup("return 0, { f(job) }"),
        "unknown field",
        2,
        "",
    ),
    "constant.lua": (
        submit("if uid < 0 then return slurm.ESLURM_INVALID_QoS end return 0"),
        "unknown field",
        2,
        "",
    ),
    "read_only.lua": (submit("desc.user_id = 0 return 0"), "read-only field", 2, "does not change"),
    "lacking.lua": (
        submit("if uid < 0 then desc.licenses = 'x' end return 0"),
        "read-only field",
        2,
        "",
    ),
    "error.lua": (setup("return nope.x"), "error", 2, "job 1 is requeued"),
    "hang.lua": (setup("while true do os.time() end"), "hang", 2, ""),
    "no_return.lua": (teardown(""), "return value", 1, "switch_job_complete is called"),
    "bad_return.lua": (submit("return 'no'"), "return value", 1, "sbatch"),
    "repeated.lua": (setup(claim("job.sluid")), "repeated setup", 1, "The controller is killed"),
    "twice.lua": (teardown(claim("job.sluid")), "repeated teardown", 1, "n[1-2] drained"),
    "nil.lua": (teardown("print(jobinfo.key) return 0"), "nil jobinfo", 2, "with no jobinfo"),
    "by_id.lua": (
        setup(
            "local f = io.open(job.job_id .. '', 'a+') f:seek('set') local s = f:read('a')"
            " f:write(s == '' and job.sluid or '') assert(s == '' or s == job.sluid) return 0, {}"
        ),
        "other run",
        2,
        "requeued",
    ),
    "unset.lua": (setup("return 0, { job.account:upper() }"), "unset field", 2, "no account"),
    "unset_desc.lua": (
        submit("slurm.log_info('%s', desc.partition .. '') return 0"),
        "unset field",
        2,
        "sbatch -H --wrap",
    ),
    "eagain.lua": (
        teardown("if job.name == 'x' then return slurm.EAGAIN end return 0"),
        "eagain",
        2,
        "drain",
    ),
    "never_done.lua": (teardown("return slurm.EAGAIN", BLOCKS), "failure", 1, "drained"),
    "function.lua": (setup("return 0, { f = print }"), "jobinfo", 1, ""),
    "metatable.lua": (setup("return 0, setmetatable({}, {})"), "jobinfo", 1, ""),
    "misspelt.py": ("\n\ndef switch_job_strat(): ...", "does not load", 1, ""),
    "unknown.py": (
        "def job_submit(request):\n  if request.tasks == 9: request.partiton = 'x'",
        "unknown field",
        2,
        "",
    ),
    "read_only.py": (
        "def switch_job_start(job):\n  if job.tasks == 9: job.name = 'x'\n  return {}",
        "read-only field",
        2,
        "",
    ),
    "set.py": ("def switch_job_start(job):\n  return {'nodes': set(job.nodes)}", "jobinfo", 1, ""),
    "code.py": ("def switch_job_start(job):\n  return 0, {}", "return value", 1, ""),
    "nil.py": (
        "def switch_job_start(): return {'': 1}\ndef switch_job_complete(jobinfo):\n  jobinfo['']",
        "nil jobinfo",
        3,
        "",
    ),
}


@pytest.mark.parametrize("name", ["switch.lua", "switch.py", "job_submit.lua", "job_submit.py"])
def test_the_examples_are_clean(desk, name):
    done = desk.run(f"spur hook check {EXAMPLES / name}")
    count = len(SWITCH_SCENARIOS if "switch" in name else GATE_SCENARIOS)
    assert (done.returncode, f"no findings in {count} scenarios" in done.stdout) == (0, True)


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_found_and_nothing_else(desk, name):
    text, kind, line, words = FAULTY[name]
    quick = "--set SlurmctldParameters=switch_timeout=1" * (kind == "hang")
    findings = desk.json(f"check {desk.write(name, text)} {quick}")["findings"]
    assert [(each["kind"], each["file"], each["line"]) for each in findings] == [
        (kind, str(desk.folder / name), line)
    ]
    assert words in " ".join(findings[0]["story"])


def test_a_finding_reads_as_a_story_and_fails_the_check(desk):
    done = desk.run(f"spur hook check {desk.write('s.lua', FAULTY['nil.lua'][0])}")
    assert done.returncode == 1
    assert done.stdout.startswith(f"{desk.folder}/s.lua:2: nil jobinfo: attempt to index a nil")
    assert "    Then: n[1-2] drained: Switch job complete failed.\n    Fix: " in done.stdout


def test_names_that_only_look_wrong_are_left_alone(desk):
    script = """
        -- function slurm_job_sumbit() job_desc.nope = 1 end
        function slurm_is_admin(uid) return uid == 0 end
        slurm.OUR_LIMIT = 5
        local function name_of(record) return record.name or record.anything end
        function slurm_job_submit(job_desc, part_list, uid)
          for _, job_desc in ipairs({ { own = 1 } }) do print(job_desc.own, "job_desc.nope") end
          print(slurm_is_admin(uid), slurm.OUR_LIMIT, name_of({}))
          return slurm.SUCCESS
        end
        function slurm_job_modify(desc, job_rec)
          desc.environment.A = name_of(job_rec)
          desc["comment"] = job_rec.resv_name or desc.licenses or ""
          return slurm.SUCCESS
        end
    """
    assert desk.json(f"check {desk.write('job_submit.lua', script)}")["findings"] == []


def places(report):
    return [(each["kind"], Path(each["file"]).name, each["line"]) for each in report["findings"]]


def test_a_wrong_field_in_a_module_is_found_and_hides_no_error(desk):
    desk.write("rules.lua", "return function(d)\nd.time_limt = 5\nreturn #d.comment * 0 end")
    desk.write("s.lua", submit("return require('rules')(desc)"))
    assert places(desk.json("check s.lua")) == [
        ("unknown or read-only field", "rules.lua", 2),
        ("unset field", "rules.lua", 3),
    ]


def test_faults_behind_a_rule_that_refuses_are_found(desk):
    body = """if not desc.account then return slurm.ESLURM_INVALID_ACCOUNT end
        desc.script:find("mpirun")
        desc.admin_comment = "c=" .. desc.comment
        return 0"""
    report = desk.json(f"check {desk.write('s.lua', submit(body))}")
    assert places(report) == [("unset field", "s.lua", 3), ("unset field", "s.lua", 4)]
    assert (report["refused"], report["submissions"]) == (9, 20)
    assert report["notes"][0] == "Refused: 9 of 20 submissions."


@pytest.mark.parametrize("options", ["--extra=ok -N2 --mem=1G -t5", "job.sh"])
def test_every_submission_gets_the_options(desk, options):
    desk.write("job.sh", "#!/bin/sh\n#SBATCH --extra=ok -N2 -t5")
    desk.write("s.lua", submit("assert(desc.extra == 'ok') return 0"))
    report = desk.json(f"check s.lua -- {options}")
    assert (report["findings"], report["submissions"]) == ([], 21)
    assert report["refused"] <= 1  # The cluster will not spread one GPU over two nodes.


def test_the_callers_variables_are_not_options(desk):
    desk.write("s.lua", submit("assert(desc.account ~= 'mine' and desc.std_in ~= '/i') return 0"))
    variables = "SBATCH_ACCOUNT=mine SLURM_ACCOUNT=mine SRUN_INPUT=/i SBATCH_INPUT=/i"
    assert desk.run(f"{variables} spur hook check s.lua").returncode == 0


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (setup("return 0"), "", "the setup declines a job with --network=dry-run"),
        (TEARDOWN, "", "it defines no switch_job_start"),
        (SETUP, "-H", "the job does not start (JobHeldUser)"),
        (submit("slurm.log_user('closed') return -1"), "", "all 20 submissions are refused"),
    ],
)
def test_a_check_that_gets_nowhere_does_not_pass(desk, text, options, cause):
    done = desk.run(f"spur hook check {desk.write('s.lua', text)} -- {options}")
    assert (done.returncode, done.stdout, cause in done.stderr) == (2, "", True)


def test_options_get_past_a_setup_that_declines(desk):
    desk.write("s.lua", setup("return 0, job.network == 'ib' and {} or nil"))
    assert len(desk.json("check s.lua -- --network=ib")["scenarios"]) == 11


def test_no_sluid_comes_twice_in_live_checks(desk):
    script = """
        function slurm_switch_job_start(job) return io.open(job.sluid) and -1 or 0, {} end
        function slurm_switch_job_complete(job) io.open(job.sluid, "w") return 0 end
    """
    desk.write("s.lua", script)
    assert [desk.json("check s.lua --live")["findings"] for _ in range(2)] == [[], []]


def test_a_command_that_fails_gives_its_cause(desk):
    desk.write("s.lua", setup("os.execute('fabricctl up') print('failed') return -1"))
    (finding,) = desk.json("check s.lua")["findings"]
    assert re.search("stderr: .*fabricctl.* not found; failed", finding["message"])


@pytest.mark.parametrize(
    "partitions",
    [
        "PartitionName=p Nodes=ALL Default=YES MaxTime=15 MaxNodes=1",
        "PartitionName=p Nodes=ALL MinNodes=3",
        "PartitionName=p Nodes=ALL Default=YES State=DOWN\nPartitionName=q Nodes=n1",
    ],
)
def test_the_made_up_job_fits_the_cluster(desk, partitions):
    cluster = "ClusterName=c\nSlurmctldHost=localhost\nNodeName=n[1-3]"
    desk.write("slurm.conf", f"{cluster}\n{partitions}")
    report = desk.json(f"check {desk.write('s.lua', SETUP + TEARDOWN)} --config slurm.conf")
    assert (report["findings"], len(report["scenarios"])) == ([], 11)


@pytest.mark.parametrize("command", ["run", "check", "replay --last 1"])
def test_a_file_that_is_no_script_gets_one_line(desk, command):
    desk.run("touch empty.lua; cp /bin/true binary.lua; echo 'x = 1' > other.lua; mkdir folder")
    problems = {
        "missing.lua": "neither a file nor an installed plugin",
        "empty.lua": "is empty",
        "binary.lua": "not a text file",
        "other.lua": "no switch or job_submit function",
        "folder": "Is a directory",
    }
    for name, problem in problems.items():
        done = desk.run(f"spur hook {command} {name}")
        assert (done.returncode, len(done.stderr.splitlines()), problem in done.stderr) == (
            2,
            1,
            True,
        )
