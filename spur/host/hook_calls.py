"""One call of a gate or action, and the ways in which it can end."""

import enum
from typing import Any

import msgspec

from spur.conf.model import Value

VERBOSE = 15
"""The lowest level of logging that is kept with a call even if the daemon does not log it."""

GATES = ("job_submit", "job_modify")
STEP_HOOKS = ("switch_step_preinit", "switch_step_init", "switch_step_postfini")
NODE_HOOKS = (*STEP_HOOKS, "check_node", "node_prolog", "node_epilog", "health_check")


class Ending(enum.StrEnum):
    SUCCEEDED = "succeeded"
    REFUSED = "refused"
    FAILED = "failed"
    """It said so, and so has cleaned up after itself; or its script does not load."""
    RAISED = "raised an error"
    AGAIN = "asked to be called again"
    EXITED = "exited"
    LOST = "lost"
    """It crashed, or its result cannot be used."""
    TIMED_OUT = "timed out"
    STOPPED = "stopped"


class ActionFailed(Exception):
    """Raised by an action that has failed and left nothing behind."""


class TryAgain(ActionFailed):
    """Raised by a teardown that is not done yet: EAGAIN."""


class UnusableResult(Exception):
    """Raised by a hook that has done its work and cannot say what it made."""


class ScriptError(Exception):
    """An error in a site's script, whose file and line the message gives."""

    code = 0
    """What a gate that raises this refuses with, if not the general error."""


CallKey = tuple[int, str, str, str, int]


class HookCall(Value, frozen=True):
    plugin: str
    hook: str
    arguments: bytes = b"\x80"
    """A MessagePack map, with the names and types that the hook's spec gives."""
    timeout_s: float = 0
    """Zero for none."""
    job_id: int = 0
    uid: int = 0
    """Whose job it is about."""
    run: int = 0
    """The SLUID, or for a gate the number of the request."""
    action: str = ""
    node: str = ""
    attempt: int = 1

    @property
    def key(self) -> CallKey:
        return self.run, self.action, self.plugin, self.hook, self.attempt

    @property
    def label(self) -> str:
        return f"{self.plugin}: {self.hook}" + f" JobId={self.job_id}" * bool(self.job_id)


class HookResult(Value, frozen=True):
    ending: Ending
    value: bytes | None = None
    """What it returned or, for a gate, the fields that it changed, in MessagePack."""
    message: str = ""
    code: int = 0
    """The number of a refusal, or the code of an exit."""
    told: tuple[str, ...] = ()
    """A gate's messages to the user."""
    started_at: float = 0
    """Zero if nothing had to be called after all."""
    duration_s: float = 0
    lines: tuple[str, ...] = ()
    """The last that it logged."""
    remarks: tuple[str, ...] = ()
    """Mistakes in the script that did not fail the call, each after its file and line."""


class CallRecord(Value, frozen=True):
    call: HookCall
    result: HookResult

    @property
    def input(self) -> dict[str, Any]:
        return unpacked(self.call.arguments) or {}

    @property
    def output(self) -> Any:
        return unpacked(self.result.value)


def unpacked(value: bytes | None) -> Any:
    """For people and for JSON: bytes, which all of Lua's strings are, become text."""
    return _as_text(msgspec.msgpack.decode(value)) if value else None


def _as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(_as_text(key)): _as_text(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_text(item) for item in value]
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
