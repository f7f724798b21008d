"""A recorded call, for people and as JSON."""

import time
from collections.abc import Iterator
from typing import Any

import click
import msgspec

from spur.conf.text import printable
from spur.host.errors import error_text
from spur.host.hook_calls import CallRecord, Ending

_TOO_LARGE = "(too large to be recorded)"
_NOT_SHOWN = (
    "origin",
    "submitted_at",
    "eligible_at",
    "started_at",
    "ended_at",
    "hold",
    "admin_hold",
)


def as_json(record: CallRecord) -> dict[str, Any]:
    call, result = record.call, record.result
    return {
        "job_id": call.job_id or None,
        "plugin": call.plugin,
        "hook": call.hook,
        "node": call.node or None,
        "attempt": call.attempt,
        "started_at": result.started_at,
        "duration_s": result.duration_s,
        "ending": result.ending.value,
        "code": result.code or None,
        "message": result.message or None,
        "input": record.input,
        "output": record.output,
        "told": result.told,
        "log": result.lines,
    }


def as_lines(record: CallRecord, seen: dict[int, Any], *, has_time: bool = True) -> Iterator[str]:
    """`seen` has what earlier calls have shown of each job, which is not repeated."""
    call, result = record.call, record.result
    when = time.strftime("%Y-%m-%dT%H:%M:%S ", time.localtime(result.started_at)) * has_time
    where = f" on {call.node}" * bool(call.node) + f", attempt {call.attempt}" * (call.attempt > 1)
    ending = click.style(result.ending, "green" if result.ending is Ending.SUCCEEDED else "red")
    label, took = click.style(call.label, bold=True), f"{1e3 * result.duration_s:,.1f} ms"
    yield f"{when}{label}{where}: {ending}, {took}"
    arguments: dict[str, Any] = record.input if call.arguments else {"input": _TOO_LARGE}
    if job := arguments.get("job"):
        before, seen[call.job_id] = seen.get(call.job_id), job
        news = {k: v for k, v in job.items() if not before or before.get(k) != v}
        arguments["job"] = news
    parts = [
        (name, _argument(name, value)) for name, value in arguments.items() if name != "partitions"
    ]
    parts += [("log", line) for line in result.lines] + [("told", line) for line in result.told]
    if result.value is not None:
        parts.append(("output", brief(record.output) if result.value else _TOO_LARGE))
    if result.ending is Ending.REFUSED:
        parts.append(("refusal", f"{error_text(result.code)} ({result.code})"))
    if result.message:
        parts.append(("error", result.message))
    yield from (f"  {label:9} {printable(text)}" for label, text in parts)


def changed_fields(record: CallRecord, output: Any) -> dict[str, tuple[Any, Any]]:
    """Each field in a gate's output, as it was and as it is. Variables count one by one."""
    before, after = record.input["request"], dict(output or {})
    if "environment" in after:
        old, new = (_variables(each.pop("environment", None) or "") for each in (before, after))
        before, after = before | old, after | dict.fromkeys(old) | new
    return {name: (before.get(name), new) for name, new in after.items() if before.get(name) != new}


def _variables(environment: str) -> dict[str, str]:
    pairs = (item.partition("=") for item in environment.split("\0") if item)
    return {f"environment.{name}": value for name, _, value in pairs}


def brief(value: object) -> str:
    if not isinstance(value, dict) or not value:
        return msgspec.json.encode(value).decode()
    shown = (
        f"{name}=({len(item):,} characters)"
        if name in ("script", "environment") and isinstance(item, str)
        else f"{name}={msgspec.json.encode(item).decode()}"
        for name, item in value.items()
    )
    return " ".join(shown)


def _argument(name: str, value: Any) -> str:
    """Less what is seldom of interest. The JSON has it all."""
    if name in ("job", "request", "step"):
        value = {
            k: v for k, v in value.items() if k not in _NOT_SHOWN or (k.endswith("hold") and v)
        }
        value |= {"user": value["user"]["name"]} if "user" in value else {}
        if shares := value.pop("shares", None):
            value["gres"] = [share.get("gres") for share in shares[:8]]
            if not any(value["gres"]):
                del value["gres"]
        if name == "job" and "id" not in value:
            return "as before" + f", but {brief(value)}" * bool(value)
    return brief(value)
