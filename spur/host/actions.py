"""The rules of each action, as data. core/actions.py carries them out."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from spur.conf.model import Config
from spur.host.hook_calls import GATES, NODE_HOOKS, STEP_HOOKS, Ending
from spur.host.hooks import Hooks
from spur.host.node_messages import Configure
from spur.host.records import Job
from spur.host.specs import MAIL_EVENTS

SWITCH = "switch"

_MAIL_TIMEOUT_S = 120


class Start(NamedTuple):
    """Called once a job has its nodes; nothing is launched meanwhile. A restart repeats it."""

    hook: str
    failure: str
    """The job's reason."""
    timeout_failure: str = ""
    applies_to: Callable[[Job], bool] = lambda _: True
    stops_with_job: bool = True
    """If not, a call is left to finish when its job ends, and the nodes are held."""
    holds_job_as: str = ""
    """If set, a failure holds the job at once, for this reason."""
    forces_requeue: bool = False
    done_phrase: str = ""


class End(NamedTuple):
    """Called once the run's processes are gone. A restart repeats it.

    After a Start, it is owed only to plugins that returned a value or never reported.
    """

    hook: str
    failure: str
    """What is logged."""
    other_failures: Mapping[Ending, str] = {}
    exit_codes: Mapping[int, Ending] = {}
    """Exits that count as results."""
    holds_nodes: bool = False
    holds_job: bool = False
    retries: int = 0
    retry_delay_s: float = 0
    drained_phrase: str = ""


class ActionRules(NamedTuple):
    timeout_s: float
    start: Start | None = None
    end: End | None = None
    on_nodes: bool = False
    """It runs on each of the job's nodes. Such starts wait for all of the controller's."""
    drain_reason: str = ""
    """Given to the nodes when an end fails, or a start on a node."""
    tells_why: bool = True
    """Whether the call's message is added to reasons, which tools then cannot match whole."""
    mail_event: str = ""
    """If set, its end is called on this event instead."""


class HookPlan(NamedTuple):
    """Which gates and actions there are. A reconfigure replaces it."""

    rules: Mapping[str, ActionRules]
    plugins: Mapping[str, tuple[str, ...]]
    """Those that implement each hook, in order."""
    at_start: tuple[str, ...]
    at_end: tuple[str, ...]
    """The names of the actions that any plugin has a part in."""
    step_plugins: frozenset[str]
    for_nodes: Configure


def plan_hooks(config: Config, hooks: Hooks, *, teardown_blocks: bool = False) -> HookPlan:
    rules = {SWITCH: _switch(config, teardown_blocks), **_programs(config)}
    names = {part.hook for each in rules.values() for part in (each.start, each.end) if part}
    plugins = {hook: hooks.implementers(hook) for hook in (*GATES, *NODE_HOOKS, *names)}
    on_nodes = dict.fromkeys(plugin for hook in NODE_HOOKS for plugin in plugins[hook])
    return HookPlan(
        rules,
        plugins,
        at_start=tuple(name for name, r in rules.items() if r.start and plugins[r.start.hook]),
        at_end=tuple(
            name
            for name, r in rules.items()
            if r.end and plugins[r.end.hook] and not r.start and not r.mail_event
        ),
        step_plugins=frozenset(plugin for hook in STEP_HOOKS for plugin in plugins[hook]),
        for_nodes=Configure(config.hooks, config.plugin_settings, tuple(on_nodes)),
    )


def _switch(config: Config, blocks: bool) -> ActionRules:
    settings = config.hooks
    return ActionRules(
        settings.switch_timeout_s,
        Start(
            "switch_job_start",
            "switch setup failed",
            timeout_failure="switch setup timed out",
            applies_to=lambda job: bool(job.spec.network),
            stops_with_job=False,
            done_phrase="switch setup done" if "Switch" in config.debug_flags else "",
        ),
        End(
            "switch_job_complete",
            "switch teardown failed",
            other_failures={
                Ending.AGAIN: "switch teardown still not done after {calls} calls",
                Ending.TIMED_OUT: "switch completion did not report within {timeout} s",
            },
            exit_codes={0: Ending.SUCCEEDED, 11: Ending.AGAIN},
            holds_nodes=blocks,
            holds_job=blocks,
            retries=settings.switch_retries,
            retry_delay_s=settings.switch_retry_delay_s,
            drained_phrase="after a failed switch teardown",
        ),
        drain_reason="Switch job complete failed" if settings.switch_drain_on_failure else "",
        tells_why=False,
    )


def _programs(config: Config) -> dict[str, ActionRules]:
    settings = config.hooks
    prolog = Start(
        "node_prolog",
        "Prolog failed",
        holds_job_as="" if settings.nohold_on_prolog_fail else "launch failed requeued held",
        forces_requeue="ForceRequeueOnFail" in settings.prolog_flags,
    )
    epilog = End("node_epilog", "Epilog failed", holds_nodes=True, holds_job=True)
    mail = End("send_mail", "mail was not sent")
    return {
        "PrologSlurmctld": ActionRules(
            settings.prolog_limit_s, Start("controller_prolog", "PrologSlurmctld failed")
        ),
        "Prolog": ActionRules(
            settings.prolog_limit_s, prolog, on_nodes=True, drain_reason="Prolog error"
        ),
        "Epilog": ActionRules(
            settings.epilog_limit_s, end=epilog, on_nodes=True, drain_reason="Epilog error"
        ),
        "EpilogSlurmctld": ActionRules(
            settings.epilog_limit_s,
            end=End("controller_epilog", "EpilogSlurmctld failed", holds_job=True),
        ),
        **{
            f"mail {event}": ActionRules(_MAIL_TIMEOUT_S, end=mail, mail_event=event)
            for event in MAIL_EVENTS
        },
    }
