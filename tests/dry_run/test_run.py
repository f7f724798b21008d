import os
import shutil
import socket
import sys
import tempfile
from pathlib import Path

import pytest

from spur.tool.dry_run import sandbox
from spur.tool.dry_run.trial import Surroundings, Trial
from spur.tool.output import Unusable
from tests.dry_run.test_check import BLOCKS, EXAMPLES, SETUP, setup, teardown


def told(report, kind):
    return [each.get("text") or each["hook"] for each in report["timeline"] if each["kind"] == kind]


def logged(report):
    return [line for each in report["timeline"] for line in each.get("log", ())]


def test_the_timeline_says_what_the_cluster_would_do(desk):
    report = desk.json(f"run {desk.write('s.lua', teardown('return slurm.EAGAIN', BLOCKS))} -- -N3")
    assert told(report, "call") == ["switch_job_start", *["switch_job_complete"] * 3]
    assert [each for each in told(report, "cluster") if "is COMPLETING" not in each] == [
        "job 1 gets n[1-3], and is CONFIGURING",
        "job 1 is RUNNING on n[1-3]",
        "n[1-3] held: no job can start there",
        *["the call will be made again in 30 s"] * 2,
        "job 1 is COMPLETED",
        "n[1-3] drained: Switch job complete failed",
        "n[1-3] no longer held",
    ]
    assert report["timeline"][-1]["at_s"] == pytest.approx(60)


def test_step_functions_run_too(desk):
    desk.write("s.py", "def switch_job_start(): return {}\ndef switch_step_preinit(): return -1")
    text = desk.run("spur hook run s.py").stdout
    assert text.startswith("s.py is a switch script in Python.")
    assert "switch_step_preinit JobId=1 on n2: failed" in text
    assert "=> step 0 fails: Error configuring interconnect" in text


def test_a_submit_hook_gets_a_verdict_and_a_diff(desk):
    script = """
        def job_submit(request):
            request.tell("hello")
            request.setenv("HOME", None)
            request.time_limit_min //= 2
            request.partition = request.comment
    """
    desk.write("job.sh", "#!/bin/sh\n#SBATCH -t 10")
    lines = desk.run(f"spur hook run {desk.write('rules', script)} job.sh").stdout.splitlines()
    assert lines[lines.index("Verdict: accepted") + 1 :] == [
        "The user is told: hello",
        "Changed fields:",
        "- time_limit_min = 10",
        "+ time_limit_min = 5",
        f'- environment.HOME = "{desk.folder}"',
    ]
    assert "then refused by the cluster" in desk.json("run rules -- -t4 --comment=nope")["verdict"]
    assert "rules:4: TypeError" in desk.json("run rules")["verdict"]


def test_a_sites_own_cluster_is_used_without_its_other_hooks(desk, make_config):
    make_config("Prolog=/no/such/file JobSubmitPlugins=lua SlurmctldParameters=switch_retries=0")
    desk.write("s.lua", teardown("return slurm.EAGAIN", BLOCKS))
    report = desk.json("run s.lua --config slurm.conf -- -w n3")
    assert told(report, "call") == ["switch_job_start", "switch_job_complete"]
    assert "n3 drained: Switch job complete failed" in told(report, "cluster")


def test_a_sites_own_plugins_need_not_be_installed(desk, make_config):
    command = f"spur hook check {desk.write('s.lua', SETUP)} --config slurm.conf"
    make_config("SpurPlugins=ours OurKey=1")
    done = desk.run(command)
    assert (done.returncode, "are left out: ours." in done.stderr) == (0, True)
    make_config("SelectType=select/ours")
    done = desk.run(command)
    assert (done.returncode, "slurm.conf names select/ours" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("Bogus=1", "Bogus is not a known key"),
        ("SlurmctldParameters=switch_timeot=2", "switch_timeot is not honoured"),
        ("PreemptMode=requeue", "PreemptMode is not honoured"),
        ("Prolog=/bin/true", "Prolog would have no effect"),
        ("JobSubmitPlugins=lua", "JobSubmitPlugins would have no effect"),
        ("KillWait=soon", "KillWait=soon is not valid"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(desk, line, problem):
    done = desk.run(f"spur hook run {desk.write('s.lua', SETUP)} --set DefMemPerCPU=5 --set {line}")
    assert done.stderr.startswith(f"Error: --set {line}: ")
    assert (done.returncode, problem in done.stderr) == (2, True)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_root_can_use_other_users_files_and_gains_nothing_else(desk):
    desk.run("mkdir -m700 theirs; echo secret > theirs/token; chmod 600 theirs/token")
    desk.run("chown -R 65534:65534 theirs")
    commands = (
        "cd theirs; echo more >> token; cat token; touch new; chown 1 new; stat -c%u token new",
        "grep -E 'Cap(Prm|Eff)' /proc/self/status | cut -f2",
        "grep ' /dev/null ' /proc/self/mounts | cut -d' ' -f4 | cut -c-2",
        "ls /proc/1/fd/2/ /proc/1/root/ 2>&1 | grep -c denied",
    )
    reads = (f"print(io.popen([[{each}]]):read('a'))" for each in commands)
    report = desk.json(f"run {desk.write('s.lua', setup(' '.join(reads) + ' return 0'))}")
    only_files = ["000000000000001b"] * 2
    assert " ".join(logged(report)).split() == [
        "secret",
        "more",
        "65534",
        "1",
        *only_files,
        "ro",
        "2",
    ]
    assert desk.run("ls theirs; cat theirs/token").stdout == "token\nsecret\n"


@pytest.mark.parametrize("language", ["lua", "py"])
def test_nothing_leaves_the_sandbox(desk, language):
    if language == "lua" and not Path("/usr/share/doc/lua-socket").exists():
        pytest.skip("needs Debian's lua-socket")
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.socket(socket.AF_UNIX) as local,
    ):
        local.bind(str(desk.folder / "manager.sock"))
        local.listen()
        port = server.getsockname()[1]
        shell = "echo new > new; echo more >> old; rm doomed; setsid sleep 987 &"
        scripts = {
            "lua": setup(f"""
                os.execute("{shell}")
                print(require("socket").connect("127.0.0.1", {port}) ~= nil)
                print(require("socket.unix")():connect("manager.sock") ~= nil)
                print(io.open("old"):read("a"))
                return 0"""),
            "py": f"""
                import os, socket
                def switch_job_start():
                    os.system("{shell}")
                    print(str(not socket.socket().connect_ex(("127.0.0.1", {port}))).lower())
                    print(str(not socket.socket(socket.AF_UNIX).connect_ex("manager.sock")).lower())
                    print(open("old").read().replace("\\n", " "))
            """,
        }
        desk.run("echo old > old; touch doomed")
        report = desk.json(f"run {desk.write(f's.{language}', scripts[language])}")
        assert " ".join(logged(report)).split() == ["false", "false", "old", "more"]
        fates = {"doomed": "removed", "new": "created", "old": "changed"}
        assert report["files"] == {str(desk.folder / name): fate for name, fate in fates.items()}
        assert desk.run("cat old; ls doomed new; pgrep -f 'sleep 98[7]'").stdout == "old\ndoomed\n"

        desk.write(f"s.{language}", scripts[language].replace("setsid sleep 987 &", ""))
        assert logged(desk.json(f"run s.{language} --live"))[:2] == ["true", "true"]
        assert (desk.folder / "new").exists()


def test_a_stub_stands_in_for_a_program(desk):
    desk.write("fake", "#!/bin/sh\necho fake $1")
    commands = ("fabricctl a", "/opt/site/bin/tool b", "/bin/hostname c")
    desk.write(
        "s.lua",
        setup(" ".join(f"print(io.popen('{each}'):read())" for each in commands) + " return 0"),
    )
    report = desk.json(
        "run s.lua --stub fabricctl=fake --stub /opt/site/bin/tool=fake --stub hostname=fake"
    )
    assert (logged(report), report["files"]) == (["fake a", "fake b", "fake c"], {})


@pytest.mark.parametrize("command", ["run", "run --live", "check"])
def test_a_stub_that_is_never_run_is_mentioned(desk, command):
    desk.write("fake", "#!/bin/sh")
    desk.write("s.lua", setup("assert(os.execute('used')) return 0, {}"))
    done = desk.run(f"spur hook {command} s.lua --stub used=fake --stub unused=fake")
    assert (done.returncode, done.stderr) == (0, "Note: the stub for unused was never run.\n")


def test_a_stub_with_dos_line_breaks_is_refused(desk):
    desk.write("fake", "#!/bin/sh\r\ntrue\r\n")
    done = desk.run(f"spur hook run {desk.write('s.lua', SETUP)} --stub tool=fake")
    assert (done.returncode, "DOS line breaks" in done.stderr) == (2, True)


def test_where_there_is_no_sandbox_nothing_is_run(monkeypatch, tmp_path):
    monkeypatch.setattr(sandbox, "_NEW_NAMESPACES", -1)
    trial = Trial(Surroundings(False, {}, (), ""), (tmp_path / "ran").touch, None)
    with pytest.raises(Unusable, match=r"no sandbox can be had here.*--live"):
        trial.answer()
    assert not (tmp_path / "ran").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be someone else")
def test_it_needs_no_root(desk):
    as_nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups"
    if desk.run(f"cd /; {as_nobody} env {sys.executable} -c 'import spur.api'").returncode:
        pytest.skip("this Python is not open to other users")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        shutil.copy(EXAMPLES / "switch.lua", folder)
        done = desk.run(f"cd {folder}; {as_nobody} spur hook check switch.lua")
        assert (done.returncode, os.listdir(folder)) == (0, ["switch.lua"])


def test_stubs_describe_every_record(desk):
    assert "spur.d.lua" in desk.run("spur hook stubs").stdout
    text = (desk.folder / "spur.d.lua").read_text()
    for line in (
        "---@field job_id integer",
        "---@field account string?",
        "---@field user_id number # Read-only",
        "---@field ESLURM_INVALID_QOS integer",
        "---@param part_list table<string, spur.Partition>",
        "function slurm_switch_job_complete(job, jobinfo) end",
    ):
        assert f"\n{line}\n" in text


def test_stubs_replace_only_their_own_file(desk):
    desk.write("switch.lua", SETUP)
    for arguments in ("switch.lua", "--output switch.lua"):
        assert desk.run(f"spur hook stubs {arguments}").returncode == 2
    assert (desk.folder / "switch.lua").read_text() == SETUP
    assert [desk.run("spur hook stubs --output a.lua").returncode for _ in range(2)] == [0, 0]
    assert desk.run("spur hook stubs --output -").stdout == (desk.folder / "a.lua").read_text()
