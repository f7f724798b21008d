"""Actions: hooks that run in a process of their own, and the rules that the host keeps for them."""

import enum
from collections.abc import Callable, Mapping
from typing import NamedTuple

from spur.conf.model import Config, Value
from spur.host.records import Job


class Ending(enum.IntEnum):
    """How a call ended."""

    SUCCEEDED = 0
    FAILED = 1
    """It said so or raised, and so has cleaned up after itself."""
    AGAIN = 2
    LOST = 3
    """It exited or was killed without a result, or its result cannot be used."""
    TIMED_OUT = 4


class ActionFailed(Exception):
    """Raised by an action hook that has failed and left nothing behind."""


class TryAgain(ActionFailed):
    """Raised by an undo hook that is not done yet: EAGAIN."""


class UnusableResult(Exception):
    """Raised by an action hook that has done its work and cannot say what it made."""


class HookCall(Value, frozen=True):
    action: str
    plugin: str
    hook: str
    job: Job
    value: bytes | None
    timeout_s: float


class HookResult(Value, frozen=True):
    ending: Ending
    value: bytes | None = None
    message: str = ""


class ActionRules(NamedTuple):
    """An action that runs once a job has its nodes, and is undone when the run has ended.

    A start that is cut off by a restart is called again. One that is under way when the job ends
    is left to finish while the nodes are held.
    """

    name: str
    start_hook: str
    undo_hook: str
    hold_hook: str
    """Asked once: whether an undo keeps new jobs off its nodes."""
    applies_to: Callable[[Job], bool]
    timeout_s: float
    start_failures: Mapping[Ending, str]
    """The job's reason, for each ending that fails it."""
    undo_owed_after: frozenset[Ending]
    """Endings of a start that earn an undo although there is no value."""
    undo_failures: Mapping[Ending, str]
    """What is logged, for each ending of an undo that has failed."""
    undo_retries: int
    undo_retry_delay_s: float
    drain_reason: str | None
    """Why the nodes are drained after a failed undo; None releases them."""
    undo_noun: str
    started_phrase: str | None


def action_rules(config: Config) -> tuple[ActionRules, ...]:
    return (
        ActionRules(
            name="switch",
            start_hook="switch_job_start",
            undo_hook="switch_job_complete",
            hold_hook="switch_block_job_complete",
            applies_to=lambda job: bool(job.spec.network),
            timeout_s=config.switch_timeout_s,
            start_failures={
                Ending.FAILED: "switch setup failed",
                Ending.AGAIN: "switch setup failed",
                Ending.LOST: "switch setup failed",
                Ending.TIMED_OUT: "switch setup timed out",
            },
            undo_owed_after=frozenset({Ending.LOST, Ending.TIMED_OUT}),
            undo_failures={
                Ending.FAILED: "switch teardown failed for {job}",
                Ending.LOST: "switch teardown failed for {job}",
                Ending.AGAIN: "switch teardown still not done after {calls} calls for {job}",
                Ending.TIMED_OUT: "switch completion did not report within {timeout} s for {job}",
            },
            undo_retries=config.switch_retries,
            undo_retry_delay_s=config.switch_retry_delay_s,
            drain_reason="Switch job complete failed" if config.switch_drain_on_failure else None,
            undo_noun="switch teardown",
            started_phrase="switch setup done" if "Switch" in config.debug_flags else None,
        ),
    )
