"""A check for each kind of plugin. Each takes lines for slurm.conf, and raises AssertionError.

They run the plugin for real, with no sandbox, in a cluster whose files are in `folder`.
"""

import random
import shlex
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

from spur.conf.model import Config, Value
from spur.host.calls import Refused, Submitted
from spur.host.errors import ErrorCode, Refusal, error_text
from spur.host.hook_calls import Ending
from spur.host.records import Phase
from spur.host.specs import User
from spur.testing.cluster import OWNER, Cluster
from spur.testing.findings import SETUP, Finding, distinct, judge
from spur.testing.lab import small_config
from spur.testing.promises import Promises
from spur.testing.scenarios import GATE_SCENARIOS, NETWORK, SWITCH_SCENARIOS, Player, Scenario
from spur.testing.timeline import WatchedLab

_JOBS = 60
_NEEDS_OPTIONS = "; give the sbatch options that it needs"


class Verdict(Value, frozen=True):
    findings: list[Finding]
    blocks: bool = False
    obstacle: str = ""
    """Why the stories could not get far."""
    submissions: int = 0
    refusals: dict[str, int] = {}
    """How many submissions were refused for each cause, the commonest first."""


def check_switch(folder: Path, settings: str, options: Sequence[str] = ()) -> None:
    """The stories of `spur hook check`, for a job with these sbatch options."""
    config, findings = small_config(folder, settings), []
    for scenario in SWITCH_SCENARIOS:
        for plugin in config.switch_types:
            verdict = play_switch(config, plugin, scenario, OWNER, options)
            assert verdict.findings or not verdict.obstacle, (
                f"{plugin}, in {scenario.name}: {verdict.obstacle}"
            )
            findings += verdict.findings
    assert config.switch_types, "the settings have no SwitchType"
    assert not findings, "\n".join(map(str, distinct(findings)))


def check_job_submit(folder: Path, settings: str, options: Sequence[str] = ()) -> None:
    """The requests of `spur hook check`, each with these sbatch options. Some must be accepted."""
    config = small_config(folder, settings)
    assert config.hooks.job_submit_plugins, "the settings have no JobSubmitPlugins"
    for plugin in config.hooks.job_submit_plugins:
        verdict = play_gates(config, plugin, OWNER, options)
        assert not verdict.findings, "\n".join(map(str, distinct(verdict.findings)))
        assert not verdict.obstacle, f"{plugin}: {verdict.obstacle}"


def check_select(folder: Path, settings: str) -> None:
    """Jobs of many shapes all get sound placements, and all run, across a crash."""
    choose = random.Random(0).choice
    shapes = [
        {
            "min_nodes": choose([None, 1, 2]),
            "tasks": choose([None, None, 2, 3]),
            "cpus_per_task": choose([None, 2]),
            "memory_per_node_mib": choose([None, 2000]),
            **choose([{}, {}, {"tres_per_node": "gres/gpu:1"}, {"tres_per_job": "gres/gpu:2"}]),
            **choose(
                [{}, {}, {"exclusive": True}, {"required_nodes": "n2"}, {"excluded_nodes": "n1"}]
            ),
        }
        for _ in range(_JOBS)
    ]
    _run_all(Cluster(small_config(folder, settings)), shapes)


def check_gres(folder: Path, settings: str, requests: Sequence[str]) -> None:
    """Jobs with each of these `--gres` get devices that no other has, and see them."""
    cluster = Cluster(small_config(folder, settings))
    assert any(cluster.node(name).gres for name in cluster.nodes), "no node shows a device"
    for request in requests:
        job = cluster.job(cluster.submit(name=request, tres_per_node=f"gres/{request}"))
        assert job.allocation, f"--gres={request} does not start on an idle cluster: {job.reason}"
        assert job.allocation[0].gres, f"--gres={request} gets no device, or none is shown"
        share, hooks = job.allocation[0], cluster.core.world.hooks
        devices = cluster.state.nodes[share.node].devices
        with_them, without = (
            hooks.device_environment(devices, n, True) for n in (share.chosen, {})
        )
        assert with_them != without, f"no variable shows the devices of --gres={request}"
        assert with_them.keys() <= without.keys(), "a step with no device would inherit its job's"
        cluster.end_step(job.id)
    _run_all(
        cluster, [{"tres_per_node": f"gres/{each}"} for each in requests] * (_JOBS // 2) + [{}]
    )
    try:
        cluster.submit(tres_per_node="gres/no_such_device:1")
    except Refusal as refusal:
        assert refusal.code != ErrorCode.INTERNAL, refusal.detail  # noqa: PT017
    else:
        raise AssertionError("a job is accepted for a device that does not exist")


def play_switch(
    config: Config, plugin: str, scenario: Scenario, user: User, options: Sequence[str]
) -> Verdict:
    # By the real clock, each story has its own SLUIDs, even beside what earlier checks have left.
    with closing(WatchedLab(config, now=time.time())) as lab:
        Player(lab, user, options).play(scenario.moves)
        end, script = lab.core.world.plan.rules["switch"].end, lab.script_of(plugin)
        blocks = bool(end and end.holds_nodes)
        findings = judge(lab.entries, script, scenario.name, blocks=blocks)
        if SETUP not in script.hooks:
            return Verdict(findings, blocks, f"it defines no {SETUP}, so it manages no job")
        return Verdict(findings, blocks, _why_unmanaged(lab, options))


def _why_unmanaged(lab: WatchedLab, options: Sequence[str]) -> str:
    records = (each.record for each in lab.entries if each.record)
    setups = [each.result for each in records if each.call.hook == SETUP]
    if any(each.value or each.ending is Ending.TIMED_OUT for each in setups):
        return ""
    if not setups:
        reason = lab.job(min(lab.state.jobs.rows)).reason
        return f"the job does not start ({reason}), so the setup is never called"
    job = "the job" if options else f"a job with --network={NETWORK}"
    return f"the setup declines {job}, by returning no jobinfo{_NEEDS_OPTIONS}"


def play_gates(config: Config, plugin: str, user: User, options: Sequence[str] = ()) -> Verdict:
    """All in one cluster, as a gate's globals last. It ends at a hang."""
    findings: list[Finding] = []
    with closing(WatchedLab(config)) as lab:
        player, script, answers = Player(lab, user, options), lab.script_of(plugin), []
        if options:
            lab.narrate(f"{user.name} runs `sbatch {shlex.join(options)}`.")
            answers.append(lab.exchange(player.submission(needs_network=False), user))
            findings += judge(lab.entries, script, "", blocks=False)
        for name, line in GATE_SCENARIOS.items():
            if any(each.kind == "hang" for each in findings):
                break
            start = len(lab.entries)
            answer = player.command(line)
            answers += [answer] * (not line.startswith("scontrol"))
            findings += judge(lab.entries[start:], script, name, blocks=False)
    causes = Counter(_cause(each) for each in answers if isinstance(each, Refused))
    refusals, obstacle = dict(causes.most_common()), ""
    if not any(isinstance(each, Submitted) for each in answers):
        obstacle = f"all {len(answers)} submissions are refused, most with: {next(iter(refusals))}"
        obstacle += _NEEDS_OPTIONS
    return Verdict(findings, obstacle=obstacle, submissions=len(answers), refusals=refusals)


def _cause(refusal: Refused) -> str:
    said = "; ".join(filter(None, (refusal.detail, *refusal.messages)))
    return error_text(refusal.code) + f" ({said})" * bool(said)


def _run_all(cluster: Cluster, shapes: Sequence[Mapping[str, object]]) -> None:
    promises, jobs = Promises(cluster), []
    for number, shape in enumerate(shapes):
        try:
            jobs.append(cluster.submit(name=f"job {number}", **shape))
        except Refusal as refusal:
            raise AssertionError(f"a job that fits is refused: {shape}: {refusal.detail}") from None
    for turn in range(len(jobs) + 1):
        promises.check_commit()
        if turn == 1:
            cluster.crash_and_recover()
        for job in [job for job in cluster.state.jobs.rows.values() if job.is_active][::2]:
            cluster.end_step(job.id)
    left = [cluster.job(job) for job in jobs if cluster.job(job).phase is not Phase.FINISHED]
    assert not left, f"job {left[0].id} never runs: {left[0].reason}: {left[0].demand}"
