"""What goes into the core and what comes out. A peer is whatever the shell calls a connection."""

from collections.abc import Hashable
from typing import Literal, NamedTuple

from spur.host.actions import HookCall, HookResult
from spur.host.calls import Call, Reply
from spur.host.node_messages import Order, Report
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


Event = Called | Reported | Disconnected | HookEnded


class Send(NamedTuple):
    peer: Hashable
    message: Reply | Order


class Drop(NamedTuple):
    """Close the connection."""

    peer: Hashable


class Log(NamedTuple):
    level: Literal["debug", "info", "warning", "error"]
    text: str


class Exit(NamedTuple):
    pass


Effect = Send | Drop | HookCall | Log | Exit


class Decision(NamedTuple):
    """No effect may be carried out before the changes are durable."""

    changes: Changes | None
    effects: list[Effect]
