"""What the host does for every script: reloading, overlap, and coping with bad ones."""

import re

import pytest

from spur.host.shell.reload import UnusableHooks
from tests.live.site import is_alive, wait_until

SCRIPTS = {
    "switch.lua": """
        function slurm_switch_job_start() print("version {0}") return 0, {{}} end
        function slurm_switch_job_complete() return 0 end
    """,
    "switch.py": """
        def switch_job_start(): print("version {0}"); return {{}}
        def switch_job_complete(): pass
    """,
}
ENDLESS = {"switch.lua": "while true do end", "switch.py": "while True: pass"}


def switched(open_lab, file, text, settings=""):
    kind = "lua" if file.endswith("lua") else "python"
    return open_lab(f"SwitchType={kind} {settings}", **{file.replace(".", "_"): text})


def lines_of_a_setup(lab):
    job = lab.submit(network="x")
    lab.settle()
    return next(each.result.lines for each in lab.recorded_calls if each.call.job_id == job)


@pytest.mark.parametrize("file", SCRIPTS)
def test_a_bad_edit_keeps_the_last_good_script(open_lab, tmp_path, caplog, file):
    lab = switched(open_lab, file, SCRIPTS[file].format(1), "SlurmctldParameters=switch_timeout=1")
    path = tmp_path / file
    whole = path.read_text().replace("version 1", "version 2")
    path.write_text(whole)
    assert lines_of_a_setup(lab) == ("version 2",)

    first_function = whole.strip().splitlines()[0]
    for edit in (whole[:20], "", first_function, "nope()", ENDLESS[file], None):
        caplog.clear()
        path.unlink() if edit is None else path.write_text(edit)
        assert [lines_of_a_setup(lab) for _ in range(2)] == [("version 2",)] * 2
        assert len(re.findall(rf"{file}.*, using previous script", caplog.text)) == 1

    path.write_text(whole.replace("version 2", "version 3"))
    assert lines_of_a_setup(lab) == ("version 3",)


@pytest.mark.parametrize(
    ("file", "text", "problem"),
    [
        ("switch.lua", "\nfunction (", "switch.lua:2: <name> expected"),
        ("switch.lua", "\x1bLua", "switch.lua: attempt to load a binary chunk"),
        ("switch.lua", "\nos.exit(3)", "switch.lua:2: it exited with code 3"),
        ("switch.py", "\ndef (", "switch.py:2: invalid syntax"),
        ("switch.py", "\0", "switch.py:1: source code"),
        ("switch.py", "\nimport nope", "switch.py:2: ModuleNotFoundError"),
        ("switch.py", "def switch_job_strat(): ...", "did you mean switch_job_start?"),
        (
            "switch.py",
            "def switch_job_start(jbo): ...",
            "switch.py:1: switch_job_start has no argument jbo",
        ),
    ],
)
def test_a_script_that_does_not_load_is_placed(open_lab, file, text, problem):
    with pytest.raises(UnusableHooks) as refusal:
        switched(open_lab, file, text)
    assert problem in refusal.value.problems[0]


def test_calls_overlap_in_processes_of_their_own(open_lab, tmp_path):
    """Each call waits until all have begun, so none would end if they ran in turn."""
    (begun := tmp_path / "begun").mkdir()
    wait = f"touch {begun}/$PPID; until [ $(ls {begun} | wc -l) = 8 ]; do sleep 0.01; done"
    script = f"function slurm_switch_job_start() os.execute([=[{wait}]=]) return 0 end"
    lab = switched(open_lab, "switch.lua", script)
    jobs = [lab.submit(network="x") for _ in range(8)]
    lab.settle()
    assert {lab.job(job).state for job in jobs} == {"RUNNING"}


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (
            "switch.lua",
            "function slurm_switch_job_start() for i = 1, 1e5 do print(i) end return 0 end",
        ),
        ("switch.py", "def switch_job_start():\n  for i in range(1, 9999): print(i)"),
    ],
)
def test_a_flood_of_log_lines_is_cut(open_lab, caplog, file, text):
    lines = lines_of_a_setup(switched(open_lab, file, text))
    assert lines[-2:] == ("1000", "all after 1,000 lines is dropped")
    assert (len(lines), len(caplog.messages)) == (200, 1001)


def test_a_child_that_is_left_behind_delays_nothing_and_is_killed(open_lab):
    script = """function slurm_switch_job_start()
      print(io.popen("sleep 600 & echo $!"):read("l"))
      return 0
    end"""
    (pid,) = lines_of_a_setup(switched(open_lab, "switch.lua", script))
    wait_until(lambda: not is_alive(int(pid)))


def test_a_file_that_a_script_leaves_open_is_written(open_lab, tmp_path):
    script = (
        f"function slurm_switch_job_start() io.open('{tmp_path}/f', 'w'):write('x') return 0 end"
    )
    lines_of_a_setup(switched(open_lab, "switch.lua", script))
    assert (tmp_path / "f").read_text() == "x"


def test_python_sees_clean_values(open_lab):
    script = """
        def switch_job_start(job):
            print(job.account, job.id, job.nodes, job.gpus, job.time_limit_min, job.shares[0].cpus)
            job.acount
    """
    lab = switched(open_lab, "switch.py", script)
    lab.submit(network="x", tres_per_job="gres/gpu:5")
    lab.settle()
    result = lab.recorded_calls[0].result
    assert result.lines == ("None 1 ['n1', 'n2'] 5 60 1",)
    assert re.search(r"switch\.py:4: AttributeError.*acount", result.message)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (
            "switch.lua",
            """function slurm_switch_job_start()
              os.execute("echo out; echo child >&2") print("next") io.stderr:write("own") os.exit(3)
            end""",
        ),
        (
            "switch.py",
            """
            import os, subprocess, sys
            def switch_job_start():
                subprocess.run("echo out; echo child >&2", shell=True, stderr=sys.stderr)
                print("next")
                os.write(2, b"own")
            """,
        ),
    ],
)
def test_standard_error_is_logged_in_its_place(open_lab, file, text):
    lines = lines_of_a_setup(switched(open_lab, file, text))
    assert lines == ("stderr: child", "next", "stderr: own")


def test_a_flood_of_standard_error_is_cut_and_holds_up_no_writer(open_lab):
    script = """function slurm_switch_job_start()
      print(os.execute("seq 999999 >&2"), io.stderr:write(("x"):rep(1e6)) ~= nil)
      return 0
    end"""
    assert lines_of_a_setup(switched(open_lab, "switch.lua", script))[99:] == (
        "stderr: 100",
        "standard error after 100 lines is dropped",
        "true\ttrue",
    )


def test_standard_error_is_kept_from_a_call_that_hangs(open_lab):
    script = "function slurm_switch_job_start() os.execute('printf waiting >&2; sleep 60') end"
    lab = switched(open_lab, "switch.lua", script, "SlurmctldParameters=switch_timeout=1")
    assert lines_of_a_setup(lab) == ("stderr: waiting",)


def test_standard_error_between_calls_is_not_the_next_users(open_lab, tmp_path):
    late = "(until [ -e go ]; do sleep 0.01; done; seq 99999 >&2; touch said) &"
    script = f"""
        function slurm_job_submit(job)
          if job.name == "first" then os.execute("cd {tmp_path}; {late}") end
          return 0
        end
        function slurm_job_modify() return 0 end
    """
    lab = open_lab("JobSubmitPlugins=lua", job_submit_lua=script)
    lab.send(name="first")
    (tmp_path / "go").touch()
    wait_until((tmp_path / "said").exists)
    lab.send(name="second")
    assert [each.result.lines for each in lab.calls("job_submit")] == [(), ()]
