"""The JSON fields that say how the controller is doing."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec import UNSET

from spur.cli.users import uid_of
from spur.cli.views.json.envelope import reply_shape
from spur.cli.views.json.model import FLAG, INT32, INT64, NUMBER64, TEXT, Field, ListOf, Shape
from spur.host.statistics import Statistics


class PingRow(NamedTuple):
    host: str
    is_up: bool
    latency_s: float


def _word(row: PingRow) -> str:
    return "UP" if row.is_up else "DOWN"


def _jobs(word: str) -> Field:
    return Field(f"jobs_{word}", INT32, "Since the count began", lambda s: s.jobs.get(word, 0))


def _cycle(name: str, description: str, seconds: Callable[[Statistics], float]) -> Field:
    return Field(f"schedule_cycle_{name}", INT64, description, lambda s: int(1e6 * seconds(s)))


def _uid(count: tuple[str, int]) -> object:
    return UNSET if (uid := uid_of(count[0])) is None else uid


# fmt: off
_PING = Shape("controller_ping", [
    Field("hostname", TEXT, "SlurmctldHost", "host"),
    Field("responding", FLAG, "It has answered", "is_up"),
    Field("latency", INT64, "In microseconds", lambda row: int(1e6 * row.latency_s)),
    Field("primary", FLAG, "Always true: there is one controller", lambda _: True),
    Field("pinged", TEXT, "UP or DOWN", _word, until=44),
    Field("mode", TEXT, "Always `primary`", lambda _: "primary", until=44),
    Field("status", TEXT, "UP or DOWN", _word, since=45),
])
_BY_TYPE = Shape("stats_msg_rpc_type", [
    Field("message_type", TEXT, "Spur's name for the request", lambda count: count[0]),
    Field("count", INT32, "How many", lambda count: count[1]),
])
_BY_USER = Shape("stats_msg_rpc_user", [
    Field("user", TEXT, "Who has sent them", lambda count: count[0]),
    Field("user_id", INT32, "If this host knows the name", _uid),
    Field("count", INT32, "How many", lambda count: count[1]),
])
_STATISTICS = Shape("stats_msg", [
    Field("req_time", NUMBER64, "When these figures were taken", "now"),
    Field("req_time_start", NUMBER64, "When the count began", "since"),
    *map(_jobs, ("submitted", "started", "completed", "canceled", "failed")),
    Field("jobs_pending", INT32, "Now", "jobs_pending"),
    Field("jobs_running", INT32, "Now", "jobs_running"),
    Field("job_states_ts", NUMBER64, "When those two were counted", "now"),
    Field("schedule_cycle_total", INT32, "Steps of requests and scheduling", "cycles.count"),
    _cycle("last", "Microseconds for the latest", lambda s: s.cycles.last_s),
    _cycle("max", "Microseconds for the longest", lambda s: s.cycles.longest_s),
    _cycle("mean", "Microseconds for each", lambda s: s.cycles.mean_s),
    _cycle("sum", "Microseconds for all", lambda s: s.cycles.total_s),
    Field("schedule_queue_length", INT32, "Jobs that only wait for room", "queue_length"),
    Field("rpcs_by_message_type", ListOf(_BY_TYPE), "Requests",
          lambda s: s.requests_by_type.items()),
    Field("rpcs_by_user", ListOf(_BY_USER), "Requests", lambda s: s.requests_by_user.items()),
])
# fmt: on

PING_REPLY = reply_shape("openapi_ping_array_resp", Field("pings", ListOf(_PING), "There is one"))
STATISTICS_REPLY = reply_shape("openapi_diag_resp", Field("statistics", _STATISTICS, "The figures"))
