"""scontrol update, and the commands that act on a list of jobs."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from spur.cli.commands.scontrol.keywords import complete
from spur.cli.job_options import parse_mail_events, parse_priority
from spur.cli.options import Values
from spur.cli.placement_options import as_tres, parse_node_range
from spur.cli.session import Failure, Session
from spur.cli.values import job_words, parse_job_ref, parse_moment
from spur.conf import hostlist
from spur.conf.model import PartitionState
from spur.conf.schema import choice, words
from spur.conf.units import MAX_COUNT, parse_count, parse_flag, parse_mib, parse_minutes
from spur.host import calls
from spur.host.calls import JobControl, JobRef
from spur.host.errors import Refusal, error_text
from spur.host.views import JobRequest

RequestFor = Callable[[tuple[JobRef, ...]], JobControl]
Keys = Mapping[str, Callable[[str], dict[str, Any]]]
"""For each key, what its value sets."""


def _sets(field: str, parse: Callable[[str], Any] = str) -> Callable[[str], dict[str, Any]]:
    return lambda text: {field: parse(text)}


def _time_limit(text: str) -> dict[str, Any]:
    if text[:1] in ("+", "-") and text != "-1":
        return {"time_limit_change_min": int(f"{text[0]}1") * parse_minutes(text[1:])}
    return {"time_limit_min": parse_minutes(text)}


_SPECIAL_EXIT = frozenset({"state=specialexit", "state=se"})
_positive = partial(parse_count, least=1)
_JOB_KEYS: Keys = {
    "Account": _sets("account"),
    "AdminComment": _sets("admin_comment"),
    "ArrayTaskThrottle": _sets("array_throttle", parse_count),
    "Comment": _sets("comment"),
    "Deadline": _sets("finish_by", parse_moment),
    "Dependency": _sets("dependency"),
    "Contiguous": _sets("contiguous", parse_flag),
    "CPUsPerTask": _sets("cpus_per_task", _positive),
    "EligibleTime": _sets("begin_at", parse_moment),
    "ExcNodeList": _sets("excluded_nodes"),
    "Extra": _sets("extra"),
    "Features": _sets("constraint"),
    "Gres": _sets("tres_per_node", lambda text: as_tres(list(words(text)))),
    "JobName": _sets("name"),
    "MailType": _sets("mail_events", parse_mail_events),
    "MailUser": _sets("mail_user"),
    "MinMemoryCPU": _sets("memory_per_cpu_mib", parse_mib),
    "MinMemoryNode": _sets("memory_per_node_mib", parse_mib),
    "MinTmpDiskNode": _sets("tmp_disk_mib", parse_mib),
    "Name": _sets("name"),
    "Nice": _sets("nice", partial(parse_count, least=-MAX_COUNT)),
    "NumNodes": lambda text: dict(
        zip(("min_nodes", "max_nodes"), parse_node_range(text), strict=True)
    ),
    "NumTasks": _sets("tasks", _positive),
    "NumCPUs": _sets("min_cpus", _positive),
    "MinCPUsNode": _sets("min_cpus_per_node", _positive),
    "QOS": _sets("qos"),
    "StdErr": _sets("stderr"),
    "StdIn": _sets("stdin"),
    "StdOut": _sets("stdout"),
    "TasksPerNode": _sets("tasks_per_node", _positive),
    "WCKey": _sets("wckey"),
    "WorkDir": _sets("work_dir"),
    "OverSubscribe": _sets("oversubscribe", parse_flag),
    "Partition": _sets("partition"),
    "Prefer": _sets("prefer"),
    "Priority": lambda text: {"hold": True} if text == "0" else {"priority": parse_priority(text)},
    "ReqNodeList": _sets("required_nodes"),
    "Requeue": _sets("requeue", parse_flag),
    "StartTime": _sets("begin_at", parse_moment),
    "TimeLimit": _time_limit,
    "TresBind": _sets("tres_bind"),
    "TresPerJob": _sets("tres_per_job"),
    "TresPerNode": _sets("tres_per_node"),
    "TresPerSocket": _sets("tres_per_socket"),
    "TresPerTask": _sets("tres_per_task"),
}
_NODE_KEYS: Keys = {
    "Comment": _sets("comment"),
    "Reason": _sets("reason"),
    "State": _sets("state", str.upper),
}
_PARTITION_KEYS: Keys = {
    "State": _sets("state", lambda t: PartitionState(choice(*PartitionState)(t)))
}


async def run(session: Session, values: Values, operands: list[str]) -> int:
    pairs = _pairs(operands)
    for key, target in pairs.items():
        rest = {other: value for other, value in pairs.items() if other != key}
        if key.lower() in ("job", "jobid"):
            request = partial(_job_update, _fields(rest, _JOB_KEYS))
            return await control_jobs(request, "", session, values, [target])
    for key, target in pairs.items():
        rest = {other: value for other, value in pairs.items() if other != key}
        if key.lower() in ("node", "nodename"):
            return await _send(session, _node_update(target, _fields(rest, _NODE_KEYS)))
        if key.lower() in ("partition", "partitionname"):
            return await _send(
                session, calls.UpdatePartition(target, **_fields(rest, _PARTITION_KEYS))
            )
    raise Failure("update needs JobId=, NodeName= or PartitionName=")


async def control_jobs(
    request: RequestFor, summary: str, session: Session, values: Values, operands: list[str]
) -> int:
    try:
        texts = [text for word in operands for text in await _job_texts(session, word)]
        refs = tuple(map(parse_job_ref, texts))
    except ValueError:
        refs = ()
    if not refs:
        raise Failure(f"Invalid job id specified: {' '.join(operands)[:200]!r}")
    try:
        verdicts = await session.control(request, refs)
    except Refusal as refusal:
        raise session.fail("scontrol: error: ", refusal) from None
    refusals = [(text, each) for text, each in zip(texts, verdicts, strict=True) if each]
    for text, refused in refusals:
        if refused.detail:
            session.error(refused.detail)
        session.complain(f"{error_text(refused.code)} for job {text}")
    if refusals and summary:
        session.complain(summary + error_text(refusals[-1][1].code))
    return 1 if refusals else 0


async def requeue(session: Session, values: Values, operands: list[str], *, hold: bool) -> int:
    words = [word.lower() for word in operands]
    request = partial(
        calls.Requeue,
        hold=hold,
        as_special_exit=hold and not _SPECIAL_EXIT.isdisjoint(words),
        only_incomplete="incomplete" in words,
    )
    options = {"incomplete", *(_SPECIAL_EXIT if hold else ())}
    ids = [word for word in operands if word.lower() not in options]
    return await control_jobs(request, "", session, values, ids)


async def _job_texts(session: Session, word: str) -> list[str]:
    """From `7,8`, `[7-9]`, `7_[1-3]`, `JobId=7` or `Name=NAME`. Raises ValueError."""
    key, _, value = word.rpartition("=")
    if key.lower() in ("name", "jobname"):
        query = calls.ListJobs(
            uids=None if session.user.uid == 0 else (session.user.uid,), finished=False
        )
        try:
            jobs = (await session.call(query, calls.Listing)).jobs
        except Refusal as refusal:
            raise session.fail("scontrol: error: ", refusal) from None
        return list({str(job.array_id or job.id): None for job in jobs if job.spec.name == value})
    if key.lower() not in ("", "job", "jobid"):
        raise ValueError(word)
    return [
        t for each in job_words(value) for t in ([each] if "_" in each else hostlist.expand(each))
    ]


def _pairs(operands: list[str]) -> dict[str, str]:
    """`job 7` is taken for `job=7`, and `TimeLimit+=5` for `TimeLimit=+5`."""
    pairs, rest = dict[str, str](), iter(operands)
    for word in rest:
        key, has_value, value = word.partition("=")
        if key[-1:] in ("+", "-") and key[:-1].lower() == "timelimit":
            key, value = key[:-1], key[-1] + value
        if (given := value if has_value else None if pairs else next(rest, None)) is None:
            raise Failure(f"Invalid input: {word[:64]}")
        pairs[key] = given
    return pairs


def _fields(pairs: Mapping[str, str], keys: Keys) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for word, text in pairs.items():
        if not (key := complete(word, keys)):
            known = ", ".join(keys)
            raise Failure(
                f"Update of this parameter is not supported: {word[:64]} (known: {known})"
            )
        try:
            fields |= keys[key](text)
        except ValueError as error:
            raise Failure(f"Invalid input: {key}={text[:64]}: {error}") from None
    if not fields:
        raise Failure("No changes specified")
    return fields


def _job_update(fields: dict[str, Any], jobs: tuple[JobRef, ...]) -> calls.UpdateJobs:
    changes = dict(fields)
    by_min = changes.pop("time_limit_change_min", None)
    throttle = changes.pop("array_throttle", None)
    return calls.UpdateJobs(jobs, JobRequest(**changes), by_min, throttle)


def _node_update(names: str, fields: dict[str, Any]) -> calls.UpdateNodes:
    if fields.get("state") in ("DOWN", "DRAIN") and not fields.get("reason"):
        problem = "You must specify a reason when DOWNING or DRAINING a node. Request denied"
        raise Failure(problem, verbatim=True)
    return calls.UpdateNodes(names, **fields)


async def _send(session: Session, request: calls.Request) -> int:
    try:
        await session.call(request, calls.Done)
    except Refusal as refusal:
        raise session.fail("slurm_update error: ", refusal) from None
    return 0
