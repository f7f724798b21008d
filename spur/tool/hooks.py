"""spur hook list, log, retry and abandon."""

import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import click
import msgspec

from spur.cli.thin import Command, write_all
from spur.conf.text import printable
from spur.host import calls
from spur.host.calls import OutstandingCall, OutstandingCalls, RecordedCalls
from spur.host.errors import error_text
from spur.host.hook_calls import CallRecord, Ending
from spur.tool.output import print_json, print_table

Answer = TypeVar("Answer")

_TOO_LARGE = "(too large to be recorded)"


def list_calls(*, as_json: bool) -> None:
    answer = _ask(calls.ListHooks(), OutstandingCalls)
    if as_json:
        print_json([msgspec.structs.asdict(call) for call in answer.calls])
    elif answer.calls:
        header = ("JOB", "PLUGIN", "HOOK", "ON", "ATTEMPT", "AGE", "DEADLINE", "NODES HELD")
        print_table(header, [_row(call, answer.now) for call in answer.calls])
    else:
        click.echo("No hook calls are outstanding.")


def show_log(job_id: int | None, most: int, *, as_json: bool) -> None:
    records = _ask(calls.RecallHooks(job_id, most), RecordedCalls).calls
    if as_json:
        print_json([_described(record) for record in records])
    elif records:
        click.echo("\n\n".join("\n".join(_lines(record)) for record in records))
    else:
        about = f" for job {job_id}" if job_id else ""
        click.echo(f"No hook calls that you may see are recorded{about}.")


def unstick(job_id: int, hook: str | None, nodes: str | None, *, abandon: bool) -> None:
    fate = "is abandoned, and counts as failed" if abandon else "is called again"
    for call in _ask(calls.UnstickHooks(job_id, abandon, hook, nodes), OutstandingCalls).calls:
        where = f" on {call.node}" if call.node else ""
        click.echo(f"Job {call.job_id}: {call.hook} of {call.plugin}{where} {fate}.")


class _Captured(Command):
    output = b""

    def show(self, output: bytes, errors: bytes) -> None:
        write_all(2, errors)
        self.output += output


def _ask(request: calls.Request, answer: type[Answer]) -> Answer:
    command = _Captured("spur", [msgspec.json.encode(request).decode()])
    if code := command.run():
        sys.exit(code)
    return msgspec.json.decode(command.output, type=answer)


def _row(call: OutstandingCall, now: float) -> Sequence[object]:
    age = f"{now - call.started_at:.1f} s" if call.started_at else f"waits for {call.waits_for}"
    deadline = f"in {max(0, call.deadline - now):.1f} s" if call.deadline else "-"
    place, held = call.node or "controller", call.nodes_held or "-"
    return call.job_id or "new", call.plugin, call.hook, place, call.attempt, age, deadline, held


def _described(record: CallRecord) -> dict[str, Any]:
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
        "input": _decoded(call.arguments),
        "output": _decoded(result.value),
        "told": result.told,
        "log": result.lines,
    }


def _lines(record: CallRecord) -> Iterator[str]:
    call, result = record.call, record.result
    when = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(result.started_at))
    where = f" on {call.node}" * bool(call.node) + f", attempt {call.attempt}" * (call.attempt > 1)
    ending = click.style(result.ending, "green" if result.ending is Ending.SUCCEEDED else "red")
    label, took = click.style(call.label, bold=True), f"{1e3 * result.duration_s:,.1f} ms"
    yield f"{when} {label}{where}: {ending}, {took}"
    arguments = _decoded(call.arguments) if call.arguments else {"input": _TOO_LARGE}
    parts = [(name, _brief(value)) for name, value in arguments.items() if name != "partitions"]
    parts += [("log", line) for line in result.lines] + [("told", line) for line in result.told]
    if result.value is not None:
        parts.append(("output", _brief(_decoded(result.value))))
    if result.ending is Ending.REFUSED:
        parts.append(("refusal", f"{error_text(result.code)} ({result.code})"))
    if result.message:
        parts.append(("error", result.message))
    yield from (f"  {label:9} {printable(text)}" for label, text in parts)


def _decoded(packed: bytes | None) -> Any:
    if packed is None:
        return None
    return _plain(msgspec.msgpack.decode(packed)) if packed else _TOO_LARGE


def _plain(value: Any) -> Any:
    """Lua's strings are bytes."""
    if isinstance(value, dict):
        return {str(_plain(key)): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value


def _brief(value: object) -> str:
    if not isinstance(value, dict) or not value:
        return msgspec.json.encode(value).decode()
    shown = (
        f"{name}=({len(item):,} characters)"
        if name in ("script", "environment") and isinstance(item, str)
        else f"{name}={msgspec.json.encode(item).decode()}"
        for name, item in value.items()
    )
    return " ".join(shown)
