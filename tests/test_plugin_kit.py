"""What a plugin's author does: scaffold it, install it with pip, test it, and use it."""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from contextlib import closing
from pathlib import Path

import pytest

from spur.api import Plugin, Refusal, hookimpl
from spur.host.errors import CannotRun
from spur.testing.cluster import Cluster
from tests.dry_run.conftest import Desk
from tests.live.site import Site, wait_until

ROOT = Path(__file__).parents[1]
KINDS = ("switch", "job_submit", "select", "gres")
EXAMPLES = ("fabric-http", "gpu-budget")
FAULTY = {
    "unknown": "@hookimpl\n    def switch_job_strat(self): ...",
    "signature": "@hookimpl\n    def switch_job_start(self, jbo): ...",
    "unmarked": "def switch_job_start(self): ...",
    "asynchronous": "@hookimpl\n    async def admit_job(self): ...",
    "explosive": "@hookimpl\n    def switch_job_start(self): ...\nraise OSError('boom')",
}


def tutorial_blocks(language):
    return re.findall(
        rf"```{language}\n(.*?)```", (ROOT / "docs/plugin-tutorial.md").read_text(), re.DOTALL
    )


@pytest.fixture(scope="module")
def author(tmp_path_factory):
    """An environment that has the installed Spur, with the plugins installed into it by pip."""
    desk = Desk(tmp_path_factory.mktemp("author"))
    venv.create(desk.folder / "env")
    (desk.packages,) = desk.folder.glob("env/lib/*/site-packages")
    (desk.packages / "spur.pth").write_text(
        f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
    )
    for kind in KINDS:
        assert (
            desk.run(f"spur plugin new my-{kind.replace('_', '-')} --hook {kind}").returncode == 0
        )
    for name in EXAMPLES:
        shutil.copytree(ROOT / "examples/plugins" / name, desk.folder / name)
    (faulty := desk.folder / "faulty").mkdir()
    entries = "".join(f'{name} = "{name}:It"\n' for name in FAULTY)
    project = (
        f'[project]\nname="faulty"\nversion="2"\n[project.entry-points."spur.plugins"]\n{entries}'
    )
    (faulty / "pyproject.toml").write_text(f"{project}[tool.setuptools]\npy-modules={list(FAULTY)}")
    for name, body in FAULTY.items():
        (faulty / f"{name}.py").write_text(f"from spur.api import *\nclass It(Plugin):\n    {body}")

    desk.write("pytest.ini", "[pytest]\naddopts = --not-meant-for-the-folders-below")
    (desk.folder / "bin").mkdir()
    for name, start in {
        "pip": "-m pip",
        "pytest": "-m pytest",
        "spur": shutil.which("spur", path=desk.environment["PATH"]),
    }.items():
        desk.write(f"bin/{name}", f'#!/bin/sh\nexec {desk.folder}/env/bin/python {start} "$@"')
        (desk.folder / "bin" / name).chmod(0o755)
    offline = {
        "PIP_NO_INDEX": "1",
        "PIP_NO_BUILD_ISOLATION": "0",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    }
    desk.environment |= offline | {"PATH": f"{desk.folder}/bin:{desk.environment['PATH']}"}
    done = desk.run(f"pip install ./my-* ./faulty {' '.join(f'./{name}' for name in EXAMPLES)}")
    assert done.returncode == 0, done.stderr
    return desk


@pytest.mark.parametrize("folder", [*(f"my-{kind.replace('_', '-')}" for kind in KINDS), *EXAMPLES])
def test_a_plugin_passes_its_own_tests(author, folder):
    done = author.run(f"cd {folder}; pytest -q tests")
    assert (done.returncode, " passed" in done.stdout) == (0, True), done.stdout


@pytest.mark.parametrize("name", ["pytest", "trio", "spur-wlm", "pyyaml", "yaml"])
def test_a_name_that_is_installed_is_refused(tmp_path, name):
    done = Desk(tmp_path).run(f"spur plugin new {name} --hook switch")
    assert (done.returncode, "installed" in done.stderr, list(tmp_path.iterdir())) == (2, True, [])


def test_scaffolds_are_typed_and_tidy(author):
    sources = [str(path) for path in author.folder.glob("my-*/src/my_*") if "egg" not in path.name]
    assert len(sources) == 4
    for tool in (["mypy", "--strict"], ["ruff", "check", "--line-length=100", "--select=E,F,B"]):
        done = subprocess.run(
            [sys.executable, "-m", *tool, *sources], cwd=ROOT, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout


def test_a_real_job_goes_through_them_all(author, tmp_path):
    settings = """SwitchType=my-switch JobSubmitPlugins=my-job-submit SelectType=select/my-select
        SpurPlugins=gres/my-gres,gpu-budget GpuBudgetHours=1"""
    with closing(Site(tmp_path, " ".join(settings.split()), nodes=1)) as site:
        site.environment["PYTHONPATH"] = str(author.packages)
        shown = site.start().sh("srun --network=x sh -c 'echo $FABRIC_CLAIM $SLURM_CPUS_ON_NODE'")
        assert shown == f"{site.field(1, 'SLUID')} 4"
        wait_until(lambda: not list((tmp_path / "state/my-switch").iterdir()))
        assert "Give --time for more than 1 GPUs" in site.run("srun --gpus=2 true").stderr
        assert "you have 1.0 GPU hours left" in site.run("srun --gpus=2 -t60 true").stderr


def test_plugins_are_listed_and_tried_by_name(author):
    author.write("slurm.conf", "ClusterName=c\nSlurmctldHost=h\nSwitchType=my-switch")
    listed = json.loads(author.run("SLURM_CONF=slurm.conf spur plugin list --json").stdout)
    by_name = {each.pop("name"): each for each in listed}
    assert (by_name["switch/my-switch"]["in_use"], by_name["switch/lua"]["in_use"]) == (True, False)
    assert by_name["explosive"] == {
        "package": "faulty",
        "version": "2",
        "hooks": ["switch_job_start"],
        "in_use": False,
    }
    assert by_name["job_submit/python"]["hooks"] == ["job_submit", "job_modify"]
    assert "no findings in 11 scenarios" in author.run("spur hook check my-switch").stdout
    with_key = "spur hook run my-job-submit --set %s=2"
    assert [author.run(with_key % key).returncode for key in ("UntimedGpus", "Untimed")] == [0, 2]
    assert "job 1 is COMPLETED" in author.run("spur hook run select/my-select").stdout


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("unknown", "there is no hook switch_job_strat; did you mean switch_job_start?"),
        ("signature", "jbo"),
        ("unmarked", "switch_job_start lacks @hookimpl"),
        ("asynchronous", "cannot be async"),
        ("explosive", "boom"),
    ],
)
def test_a_faulty_plugin_stops_the_start(author, tmp_path, name, cause):
    with closing(Site(tmp_path, f"SpurPlugins={name}")) as site:
        site.environment["PYTHONPATH"] = str(author.packages)
        done = site.run("spurctld")
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert name in done.stderr
    assert cause in done.stderr


def test_the_tutorial_works_as_written(author):
    first, *later = tutorial_blocks("sh")
    done = author.run(f"set -e\n{first}")
    assert done.returncode == 0, done.stdout + done.stderr
    for block in tutorial_blocks("python"):
        author.write(f"no-weekends/{block.splitlines()[0].removeprefix('# ')}", block)
    done = author.run(f"set -e; cd no-weekends\n{later[0]}")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Verdict: accepted" in done.stdout


class Counter(Plugin):
    @hookimpl
    def admit_job(self, job):
        if job.name == "writes":
            self.state["no"] = 1
        if self.state.get("ended", 0) >= 2:
            raise Refusal(2050)

    @hookimpl
    def job_ended(self, job):
        self.state["ended"] = self.state.get("ended", 0) + 1
        assert job.name != "fails"


def test_a_plugins_state_changes_with_the_job_or_not_at_all(make_config):
    config = make_config()
    cluster = Cluster(config, {"counter": (counter := Counter(config))})
    with pytest.raises(Refusal) as refusal:
        cluster.submit(name="writes")
    assert "only job_ended may change" in refusal.value.detail
    for name in ("fails", "first", "second"):
        cluster.end_step(cluster.submit(name=name))
        cluster.crash_and_recover()
    assert dict(counter.state) == {"ended": 2}
    with pytest.raises(Refusal, match="policy"):
        cluster.submit()
    assert list(cluster.state.jobs.rows) == [1, 2, 3]


def test_a_plugin_of_the_wrong_kind_is_refused(make_config):
    with pytest.raises(CannotRun, match="no hook that a switch plugin is for"):
        Cluster(config := make_config(), {"switch/counter": Counter(config)})
