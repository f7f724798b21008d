"""Dry runs beside a real cluster: the same stories, and its recorded calls."""

import json
import shlex
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from spur.conf.load import read_config
from spur.host.errors import error_text
from spur.testing.cluster import ROOT
from spur.testing.scenarios import GATE_SCENARIOS, SWITCH_SCENARIOS, Move, Player
from spur.testing.timeline import WatchedLab
from tests.live.site import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"

# A call takes the file that tells it to stop, and goes on once its copy is removed. This teardown
# has a fault, so that stories end differently: it fails if the setup has left no file.
SWITCH = """
local function note(...)
  io.open("FOLDER/calls", "a"):write(table.concat({ ... }, " "), "\\n"):close()
end
local function stop_if_told(name)
  if not os.rename("FOLDER/" .. name, "FOLDER/stopped") then return end
  while io.open("FOLDER/stopped") do os.execute("sleep 0.01") end
end
function slurm_switch_block_job_complete() return true end
function slurm_switch_job_start(job)
  stop_if_told("STALL_SETUP")
  io.open("FOLDER/" .. job.sluid, "w"):close()
  note(job.job_id, "setup", job.restart_cnt, job.account or "-")
  stop_if_told("PAUSE_SETUP")
  return 0, { key = "key" }
end
function slurm_switch_step_postfini(step) note(step.job_id, "step") return 0 end
function slurm_switch_job_complete(job, jobinfo)
  local was_there = os.remove("FOLDER/" .. job.sluid)
  note(job.job_id, "teardown", jobinfo and jobinfo.key or "-")
  stop_if_told("PAUSE_TEARDOWN")
  return was_there and 0 or -1
end
"""
OPTIONS = ["-N2", "--network=x", "-A", "a"]
STATE = "squeue -h -t all -S i -O JobID:3,State:12,RestartCnt:3", "sinfo -hN -o '%N %t %E'"


class LivePlayer:
    def __init__(self, site):
        self._site, self._is_told_to_stop, self._srun = site, False, None

    def play(self, moves):
        for move in moves:
            self._make(move)
            if self._is_told_to_stop and move in (Move.SUBMIT, Move.FINISH):
                wait_until((self._site.folder / "stopped").exists)
                self._is_told_to_stop = False
            elif not (self._site.folder / "stopped").exists():
                wait_until(self._is_quiet)
        if self._srun:
            self._srun.communicate()

    def _is_quiet(self):
        listed = self._site.sh("squeue -h -t CF,CG; spur hook list --json")
        return listed == "[]"

    def _make(self, move):
        site, wait = self._site, "until [ -e finish ]; do sleep 0.01; done"
        match move:
            case Move.SUBMIT | Move.SUBMIT_TWO:
                for _ in range(1 + (move is Move.SUBMIT_TWO)):
                    site.submit(f"{shlex.join(OPTIONS)} --wrap '{wait}; srun true'")
            case Move.SUBMIT_BARE:
                self._srun = site.popen(f"srun --network=x sh -c '{wait}'")
                wait_until(lambda: site.sh("squeue -h"))
            case Move.PAUSE_SETUP | Move.STALL_SETUP | Move.PAUSE_TEARDOWN:
                site.write(move.name, "")
                self._is_told_to_stop = True
            case Move.RESUME:
                site.sh("rm stopped")
            case Move.TIME_OUT:
                wait_until(lambda: "switch setup timed out" in site.read("controller.log"))
                site.sh("rm stopped")
            case Move.CRASH:
                site.kill("controller")
                site.start("controller").wait_for_nodes()
                site.sh("rm -f stopped")
            case Move.CANCEL:
                site.sh("scancel 1")
            case Move.REQUEUE:
                site.sh("scontrol requeue 1")
                wait_until(lambda: site.field(1, "RestartCnt") == "1")
                site.sh("scontrol update JobId=1 StartTime=now")
                site.wait_for(1, "RUNNING")
            case Move.RETRY:
                site.sh("spur hook retry 1; rm stopped")
            case Move.FINISH:
                site.write("finish", "")
                wait_until(lambda: not site.sh("squeue -h -t R"))


def calls_by_job(site):
    calls = sorted(site.read("calls").splitlines(), key=lambda line: line.split()[0])
    site.sh("rm calls")
    return calls


@pytest.mark.parametrize("scenario", SWITCH_SCENARIOS, ids=lambda each: each.name)
def test_a_story_ends_alike_in_a_dry_run_and_on_real_daemons(new_site, tmp_path, scenario):
    timeout_s = 2 if Move.TIME_OUT in scenario.moves else 30
    site = new_site(f"SwitchType=lua SlurmctldParameters=switch_timeout={timeout_s}")
    site.configure("SchedulerParameters=requeue_delay=120")
    site.write("switch.lua", SWITCH.replace("FOLDER", str(tmp_path)))
    with closing(WatchedLab(read_config(tmp_path / "slurm.conf").config)) as lab:
        Player(lab, ROOT, OPTIONS).play(scenario.moves)
        dry = [lab.run(line).out.strip() for line in STATE], calls_by_job(site)

    LivePlayer(site.start()).play(scenario.moves)
    assert ([site.sh(line) for line in STATE], calls_by_job(site)) == dry


def test_requests_fare_alike_in_a_dry_run_and_on_real_daemons(new_site, tmp_path):
    site = new_site("JobSubmitPlugins=python")
    script = """
        from spur.api import Refusal
        def job_submit(request):
            request.extra = f"{request.gpus} {request.account} {request.origin.component}"
            if request.script is None: raise Refusal(2039)
        def job_modify(request):
            if request.hold is False: raise Refusal(2002)
    """
    site.write("job_submit.py", script)
    site.start()
    jobs = "squeue -h -S i -O JobID:5,Reason:14,TimeLimit:10,Comment:9"
    with closing(WatchedLab(read_config(tmp_path / "slurm.conf").config)) as lab:
        for line in GATE_SCENARIOS.values():
            answer = Player(lab, ROOT).command(line)
            event = next(each.text for each in reversed(lab.entries) if each.kind == "event")
            done = site.run(event.split("`")[1])
            refusal = getattr(answer, "refusals", [answer])[0]
            code = getattr(refusal, "code", 0)
            assert (bool(done.returncode), not code or error_text(code) in done.stderr) == (
                bool(code),
                True,
            )
        assert site.sh(jobs) == lab.run(jobs).out.strip()
        extras = "scontrol show jobs | grep -o 'Extra=.*'"
        assert site.sh(extras).splitlines() == [
            f"Extra={job.spec.extra}" for job in lab.state.jobs.rows.values()
        ]


def test_an_edit_is_replayed_on_what_was_submitted(new_site):
    site = new_site("JobSubmitPlugins=lua")
    shutil.copy(EXAMPLES / "job_submit.lua", site.folder)
    site.start().sh("for t in 1 5 9; do sbatch -H -t$t --wrap true; done; sbatch -H --wrap true")
    site.run("srun -t600 true")
    assert (
        site.sh(f"spur hook replay {EXAMPLES}/job_submit.py --last 100")
        == "No difference in 5 submissions."
    )

    refusal = "if job_desc.time_limit < 6 then return 2051 end"
    edit = f"s/8 \\* 60/999/; s/^function slurm_job_submit.*/& {refusal}/"
    site.sh(f"sed '{edit}' job_submit.lua > edited.lua; spur hook log --json > saved.json")
    done = site.run("spur hook replay edited.lua --last 100")
    assert done.returncode == 1
    assert "This edit would have refused 2 of the 5 submissions." in done.stdout
    assert "This edit would have accepted 1 of the 5 submissions." in done.stdout
    assert (
        json.loads(site.run("spur hook replay edited.lua --job 3 --json").stdout)["replayed"] == 1
    )

    site.kill("controller", "n1", "n2")
    assert site.run("spur hook replay edited.lua --from saved.json").stdout == done.stdout
    assert (
        "is not the output of" in site.run("spur hook replay edited.lua --from slurm.conf").stderr
    )


def test_a_switch_script_is_replayed_with_its_own_jobinfo(new_site):
    site = new_site("SwitchType=python", nodes=1)
    script = (
        "def switch_job_start(): return {'%s': 1}\ndef switch_job_complete(jobinfo): jobinfo['%s']"
    )
    site.write("switch.py", script % ("old", "old"))
    site.start().sh("sbatch -W --network=x --wrap true")
    wait_until(lambda: "switch_job_complete" in site.sh("spur hook log 1"))
    for keys, differences in {
        ("new", "new"): ["returned something else"],
        ("old", "new"): ["failed"],
    }.items():
        site.write("edited.py", script % keys)
        report = json.loads(site.run("spur hook replay edited.py --job 1 --json").stdout)
        assert [each["difference"] for each in report["differences"]] == differences


def test_another_number_in_a_jobinfo_is_no_difference(new_site):
    site = new_site("SwitchType=python", nodes=1)
    script = (
        "import os\ndef switch_job_start():\n  os.system('echo up >&2')\n  return {'vni': [%s]}"
    )
    site.write("switch.py", script % 1)
    site.start().sh("sbatch -W --network=x --wrap true")
    assert "stderr: up" in site.sh("spur hook log 1")
    site.write("edited.py", script % "2, 3")
    shown = site.sh(
        "spur hook replay edited.py --last 5 --set SlurmctldParameters=switch_timeout=5"
    )
    assert shown.startswith("No difference in 1 call.\nIn 1, the keys and types are the same")
    site.write("edited.py", script % "'1'")
    assert site.run("spur hook replay edited.py --last 5").returncode == 1


def test_a_replay_shows_only_the_variables_that_a_gate_changes(new_site):
    site = new_site("JobSubmitPlugins=python", nodes=1)
    script = "def job_submit(request): request.setenv('SITE', '%s'); request.setenv('OLD', None)"
    site.write("job_submit.py", script % "a")
    site.write("edited.py", script % "b")
    site.start().sh("TOKEN=hunter2 OLD=1 sbatch -H --wrap true")
    text, as_json = (
        site.run(f"spur hook replay edited.py --last 1 {o}").stdout for o in ("", "--json")
    )
    assert 'now:  succeeded; environment.OLD=null environment.SITE="b"' in text
    then = json.loads(as_json)["differences"][0]["then"]["output"]
    assert then == {"environment.SITE": "a", "environment.OLD": None}
    assert "hunter2" not in text + as_json
