"""What goes into the core and what comes out. A peer is whatever the shell calls a connection."""

from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple

from spur.conf.model import Config
from spur.host.actions import HookPlan
from spur.host.calls import Call, Reply
from spur.host.hook_calls import CallRecord, HookCall, HookResult
from spur.host.node_messages import Order, Report, StepKey
from spur.host.records import Changes


class Called(NamedTuple):
    peer: Hashable
    call: Call


class Reported(NamedTuple):
    peer: Hashable
    report: Report


class Disconnected(NamedTuple):
    peer: Hashable


class HookEnded(NamedTuple):
    call: HookCall
    result: HookResult


class Reconfigured(NamedTuple):
    """The configuration differs from the last only in what hooks go by."""

    config: Config
    plan: HookPlan


class Archived(NamedTuple):
    """The history plugin has these for good."""

    runs: Sequence[int]
    steps: Sequence[StepKey]


Event = Archived | Called | Reported | Disconnected | HookEnded | Reconfigured


class Send(NamedTuple):
    peer: Hashable
    message: Reply | Order


class Drop(NamedTuple):
    """Close the connection."""

    peer: Hashable


class StopCall(NamedTuple):
    call: HookCall


class Log(NamedTuple):
    level: Literal["debug", "info", "warning", "error"]
    text: str


class Exit(NamedTuple):
    pass


Effect = Send | Drop | HookCall | StopCall | CallRecord | Log | Exit


class Decision(NamedTuple):
    """No effect may be carried out before the changes are durable."""

    changes: Changes | None
    effects: list[Effect]
