"""`spur events`. It asks for more only when it has written the last, so a slow reader is safe."""

import json
import time

from msgspec.structs import replace

from spur.cli.accounting.lines import shown_id
from spur.cli.thin import write_all
from spur.conf.text import printable
from spur.host.readings import Change, Events, JobChange, ReadEvents
from spur.host.specs import JobRef
from spur.tool.asking import ask


def print_events(job: JobRef | None, since: str, *, follow: bool, as_json: bool) -> None:
    request, line = ReadEvents(since, job), _as_json if as_json else _as_text
    answer = ask(request, Events)
    if not since:  # So that a script can take its place in the stream before anything happens.
        start = {"cursor": answer.cursor(), "kind": "start"}
        _print([json.dumps(start) if as_json else f"{answer.cursor()} start"])
    while True:
        _print([line(change, answer.cursor(change)) for change in answer.changes])
        if not (follow or answer.has_more):
            return
        answer = ask(replace(request, since=answer.cursor(), wait=follow), Events)


def _print(lines: list[str]) -> None:
    write_all(1, "".join(f"{line}\n" for line in lines).encode())


def _as_json(change: Change, cursor: str) -> str:
    kind = "job" if isinstance(change, JobChange) else "node"
    return json.dumps({"cursor": cursor, "time": change.at, "kind": kind} | change.public_fields())


def _as_text(change: Change, cursor: str) -> str:
    if isinstance(change, JobChange):
        what = f"job {shown_id(change)} {change.state} user={change.user}"
        what += f" nodes={change.node_list}" * bool(change.node_list)
        what += f" exit={change.status >> 8}:{change.status & 127}" * bool(change.status)
        what += f" name={change.name!r}"
    else:
        what = f"node {change.node} {change.state}"
    what += f" reason={change.reason!r}" * bool(change.reason)
    moment = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(change.at))
    return printable(f"{cursor} {moment} {what}")
