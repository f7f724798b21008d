"""sacct: list runs and steps, live or ended."""

import itertools
import os
import time
from collections import defaultdict
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from spur.cli.accounting import values as parse
from spur.cli.accounting.fields import SACCT_FIELDS
from spur.cli.accounting.lines import Line, Reader
from spur.cli.accounting.table import TABLE_OPTIONS, Layout
from spur.cli.options import Option, Table, Values, check_clusters, clusters_option, unsupported
from spur.cli.session import Failure, Session
from spur.cli.views import json
from spur.cli.views.json.history import run_rows
from spur.conf import hostlist, task_ranges
from spur.conf.units import parse_minutes
from spur.host.errors import Refusal
from spur.host.node_messages import Consumption
from spur.host.readings import ReadHistory, Runs

FIELDS = SACCT_FIELDS
OPTIONS = Table(
    "sacct",
    "",
    [
        Option("-A --accounts=NAMES", "only jobs of these accounts", parse.names, adds_up=True),
        Option("-L --allclusters", "jobs of every cluster, of which there is one"),
        Option("-X --allocations", "no steps, and none of their figures"),
        Option("-a --allusers", "the jobs of all users"),
        Option("--array", "a line for each task of an array, even before it starts"),
        Option("-b --brief", "just id, state and exit code"),
        clusters_option(""),
        Option(
            "-C --constraints=NAMES",
            "only jobs that asked for all these",
            parse.names,
            adds_up=True,
        ),
        Option("--delimiter=TEXT", "what -p and -P print in place of |", parse.delimiter),
        Option("-D --duplicates", "every run of a job, not only its last"),
        Option("-E --endtime=TIME", "the end of the window", parse.past_moment),
        Option("--expand-patterns", "fill in the % of StdIn, StdOut and StdErr"),
        Option(
            "-o --format --fields=FIELDS",
            "columns, such as JobID,JobName%30",
            parse.names,
            adds_up=True,
        ),
        Option("-g --group --gid=NAMES", "only jobs of these groups", parse.gids, adds_up=True),
        Option("-j --jobs=IDS", "only these jobs, tasks or steps", parse.job_refs, adds_up=True),
        Option("--json", "print JSON"),
        Option("--local", "only this cluster, as always"),
        Option("-l --long", "more columns"),
        Option("--name=NAMES", "only jobs with these names", parse.names, adds_up=True),
        Option("-I --ncpus=MIN[-MAX]", "only jobs that had so many CPUs", parse.counts),
        Option("-i --nnodes=MIN[-MAX]", "only jobs that had so many nodes", parse.counts),
        Option("-N --nodelist=HOSTS", "only jobs that ran on any of these"),
        Option("-r --partition=NAMES", "only jobs in these", parse.names, adds_up=True),
        Option("-q --qos=NAMES", "only jobs with these", parse.names, adds_up=True),
        Option("-S --starttime=TIME", "the start of the window", parse.past_moment),
        Option(
            "-s --state=STATES",
            "only jobs that were in these in the window",
            parse.states,
            adds_up=True,
        ),
        Option("-K --timelimit-max=TIME", "only jobs with no longer a limit", parse_minutes),
        Option("-k --timelimit-min=TIME", "only jobs with this limit, or up to -K", parse_minutes),
        Option("-T --truncate", "cut starts and ends to the window"),
        Option("--units=UNIT", "sizes in K, M, G, T or P", parse.unit),
        Option("-u --user --uid=NAMES", "only jobs of these users", parse.uids, adds_up=True),
        Option("-W --wckeys=NAMES", "only jobs with these", parse.names, adds_up=True),
        *TABLE_OPTIONS,
        *unsupported("""
            -x,--associations= -B,--batch-script -c,--completion --env-vars
            --federation$SACCT_FEDERATION -f,--file= -F,--flags= -R,--reason=
            --use-local-uid -v,--verbose --whole-hetjob[=] --yaml[=]
        """),
    ],
)

_DEFAULT_FORMAT = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
_FORMATS = {
    "brief": "JobID,State,ExitCode",
    "long": """
        JobID,JobIDRaw,JobName,Partition,MaxRSS,MaxRSSNode,MaxRSSTask,AveRSS,AveCPU,NTasks,
        AllocCPUS,Elapsed,State,ExitCode,ReqMem,AveDiskRead,AveDiskWrite,ReqTRES,AllocTRES,
        TRESUsageInAve,TRESUsageInMax,TRESUsageInMaxNode,TRESUsageInMaxTask,TRESUsageInTot,
        TRESUsageOutAve,TRESUsageOutTot
    """,
}
_CHARACTERS_AT_ONCE = 1 << 18


class _Progress(msgspec.Struct):
    """How far a long listing has got, should another front have to finish it."""

    request: ReadHistory
    lines_done: int = 0
    has_json_rows: bool = False


async def main(session: Session) -> int:
    values, operands = OPTIONS.read(session)
    if "help" in values:
        _print_help(session)
        return 0
    if "helpformat" in values:
        FIELDS.print_names(session)
        return 0
    if OPTIONS.print_help(session, values):
        return 0
    if operands:
        raise Failure(f"Unknown arguments: {operands[0][:64]}")
    if "json" in values and "array" in values:
        raise Failure("--array is not supported with --json")
    layout = Layout(FIELDS.columns(session, _format(session, values)), values)
    progress = _Progress(history_request(session, values))
    if is_resumed := bool(session.checkpoint):
        progress = msgspec.msgpack.decode(session.checkpoint, type=_Progress)
    page = await _read(session, progress.request)
    if not is_resumed:
        if "json" not in values:
            layout.print_header(session)
        progress.request = as_of(progress.request, page.now)
    while True:
        if "json" in values:
            _print_json(session, values, page, progress)
        else:
            await _print_page(session, values, layout, page, progress)
        if not page.more_after:
            return 0
        progress = _Progress(
            replace(progress.request, after=page.more_after), 0, progress.has_json_rows
        )
        await _wait_for_reader(session, progress)
        page = await _read(session, progress.request)


def _print_help(session: Session) -> None:
    """In the shape that tools know sacct's help by."""
    session.print("sacct [<OPTION>]\n    Valid <OPTION> values are:")
    for option in (each for each in OPTIONS.options if each.help):
        spelling, _, value = option.spelling.partition("=")
        session.print(f"    {spelling.replace(' ', ', ') + ':':27}{value:10} {option.help}")
    session.print("    -h, --help, --usage, -V, --version\n")
    session.print("\n    ".join(("valid start/end time formats are...", *parse.TIME_FORMATS)))


def _format(session: Session, values: Values) -> str:
    chosen = [text for name, text in _FORMATS.items() if name in values]
    chosen += values.get("format", ())
    return ",".join(chosen) or session.environment.get("SACCT_FORMAT") or _DEFAULT_FORMAT


def history_request(session: Session, values: Values) -> ReadHistory:
    check_clusters(session, values)
    try:
        hostlist.expand(values.get("nodelist", ""))
    except ValueError as error:
        raise Failure(f"Invalid --nodelist specification: {error}") from None
    least_min, most_min = values.get("timelimit-min"), values.get("timelimit-max")
    is_everyones = "jobs" in values or "group" in values or session.user.uid == 0
    uids = values.get("user", () if is_everyones else (session.user.uid,))
    return ReadHistory(
        *_window(values),
        jobs=values.get("jobs", ()),
        uids=() if "allusers" in values else uids,
        gids=values.get("group", ()),
        names=values.get("name", ()),
        states=values.get("state", ()),
        accounts=values.get("accounts", ()),
        partitions=values.get("partition", ()),
        qos=values.get("qos", ()),
        wckeys=values.get("wckeys", ()),
        features=values.get("constraints", ()),
        nodes=values.get("nodelist", ""),
        node_counts=values.get("nnodes"),
        cpu_counts=values.get("ncpus"),
        time_limits_min=(least_min or 0, longest) if (longest := most_min or least_min) else None,
        every_run="duplicates" in values,
        steps="allocations" not in values,
    )


def _window(values: Values) -> tuple[float | None, float | None]:
    usual = 0 if "jobs" in values else None if "state" in values else parse.past_moment("today")
    since = values.get("starttime", usual)
    until = values.get("endtime", values.get("starttime") if "state" in values else None)
    now = time.time()
    if (now if since is None else since) > (now if until is None else until):
        raise Failure("the start of the window, --starttime, is after its end, --endtime")
    return since, until


def as_of(request: ReadHistory, now: float) -> ReadHistory:
    since, until = (now if edge is None else edge for edge in (request.since, request.until))
    return replace(request, since=since, until=until)


async def _read(session: Session, request: ReadHistory) -> Runs:
    try:
        return await session.call(request, Runs)
    except Refusal as refusal:
        raise session.fail("sacct: error: ", refusal) from None


def _reader(session: Session, values: Values, page: Runs, request: ReadHistory) -> Reader:
    reader = Reader(session, values, page.now)
    if "truncate" in values:
        reader.window = request.since or 0, min(request.until or 0, page.now)
    return reader


def _print_json(session: Session, values: Values, page: Runs, progress: _Progress) -> None:
    rows = list(run_rows(_reader(session, values, page, progress.request), page))
    json.print_history(
        session,
        rows,
        is_first=not any(progress.request.after),
        follows_rows=progress.has_json_rows,
        is_last=not page.more_after,
    )
    progress.has_json_rows |= bool(rows)


async def _print_page(
    session: Session, values: Values, layout: Layout, page: Runs, progress: _Progress
) -> None:
    reader = _reader(session, values, page, progress.request)
    lines = itertools.islice(_lines(reader, page, "array" in values), progress.lines_done, None)
    characters = 0
    while some := list(itertools.islice(lines, layout.rows_at_once)):
        characters += layout.print(session, some)
        progress.lines_done += len(some)
        if characters >= _CHARACTERS_AT_ONCE:
            characters = 0
            await _wait_for_reader(session, progress)


def _lines(reader: Reader, page: Runs, expands_arrays: bool) -> Iterator[Line]:
    steps_of, steps_only, nothing = defaultdict(list), set(page.steps_only), Consumption()
    for step in page.steps:
        steps_of[step.sluid].append(step)
    for run in page.runs:
        steps = steps_of[run.sluid]
        if run.array_tasks and expands_arrays and run.sluid not in steps_only:
            for task in task_ranges.tasks(run.array_tasks):
                yield Line(reader, replace(run, array_task=task, array_tasks=""), None, nothing)
        elif run.sluid not in steps_only:
            yield Line(reader, run, None, sum((step.used for step in steps), nothing))
        yield from (Line(reader, run, step, step.used) for step in steps)


async def _wait_for_reader(session: Session, progress: _Progress) -> None:
    """The user's process answers only once it has written all that came before the question."""
    session.save(msgspec.msgpack.encode(progress))
    await session.read_file(os.devnull, 0)
