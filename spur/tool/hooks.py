"""spur hook list, log, retry and abandon."""

from collections.abc import Sequence

import click
import msgspec

from spur.host import calls
from spur.host.calls import OutstandingCall, OutstandingCalls, RecordedCalls
from spur.tool import call_display
from spur.tool.asking import ask
from spur.tool.output import print_json, print_table


def list_calls(*, as_json: bool) -> None:
    answer = ask(calls.ListHooks(), OutstandingCalls)
    if as_json:
        print_json([msgspec.structs.asdict(call) for call in answer.calls])
    elif answer.calls:
        header = ("JOB", "PLUGIN", "HOOK", "ON", "ATTEMPT", "AGE", "DEADLINE", "NODES HELD")
        print_table(header, [_row(call, answer.now) for call in answer.calls])
    else:
        click.echo("No hook calls are outstanding.")


def show_log(job_id: int | None, most: int, *, as_json: bool) -> None:
    records = ask(calls.RecallHooks(job_id, most), RecordedCalls).calls
    if as_json:
        print_json(
            [
                call_display.as_json(each) | {"record": msgspec.msgpack.encode(each)}
                for each in records
            ]
        )
    elif records:
        seen: dict[int, object] = {}
        click.echo("\n\n".join("\n".join(call_display.as_lines(each, seen)) for each in records))
    else:
        about = f" for job {job_id}" if job_id else ""
        click.echo(f"No hook calls that you may see are recorded{about}.")


def unstick(job_id: int, hook: str | None, nodes: str | None, *, abandon: bool) -> None:
    fate = "is abandoned, and counts as failed" if abandon else "is called again"
    for call in ask(calls.UnstickHooks(job_id, abandon, hook, nodes), OutstandingCalls).calls:
        where = f" on {call.node}" if call.node else ""
        click.echo(f"Job {call.job_id}: {call.hook} of {call.plugin}{where} {fate}.")


def _row(call: OutstandingCall, now: float) -> Sequence[object]:
    age = f"{now - call.started_at:.1f} s" if call.started_at else f"waits for {call.waits_for}"
    deadline = f"in {max(0, call.deadline - now):.1f} s" if call.deadline else "-"
    place, held = call.node or "controller", call.nodes_held or "-"
    return call.job_id or "new", call.plugin, call.hook, place, call.attempt, age, deadline, held
