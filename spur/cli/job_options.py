"""The options that describe a job, shared by sbatch, `#SBATCH` lines and srun."""

import itertools
import socket
from functools import partial

from msgspec.structs import replace

from spur.cli.export import EXPORT_OPTIONS
from spur.cli.options import (
    Option,
    Values,
    advisory,
    check_clusters,
    clusters_option,
    name_of,
    unsupported,
)
from spur.cli.placement_options import MEMORY_OPTIONS, PLACEMENT_OPTIONS, resources
from spur.cli.session import Failure, Session
from spur.cli.values import parse_moment, parse_warning
from spur.cli.views.facts import Viewer
from spur.conf.schema import choice, words
from spur.conf.units import MAX_COUNT, UNLIMITED, parse_count, parse_minutes
from spur.host.calls import Estimate, Submit
from spur.host.errors import Refusal
from spur.host.specs import MAIL_EVENTS, JobSpec

_NEVER_DUE = ("STAGE_OUT",)
_SUBMIT_LINE_LENGTH = 4096


def parse_mail_events(text: str) -> tuple[str, ...]:
    given = set(map(choice("NONE", "ALL", *MAIL_EVENTS, *_NEVER_DUE), words(text)))
    given.update((*MAIL_EVENTS[:4], "INVALID_DEPEND") if "ALL" in given else ())
    return () if "NONE" in given else tuple(event for event in MAIL_EVENTS if event in given)


def parse_priority(text: str) -> int:
    return UNLIMITED - 1 if text.upper() == "TOP" else parse_count(text, 1, UNLIMITED - 1)


_ADVICE = advisory("""
    --acctg-freq= --cpu-freq= --delay-boot= --mem-bind=$SBATCH_MEM_BIND
    -k,--no-kill[=]$SBATCH_NO_KILL --profile=$SBATCH_PROFILE --switches= --time-min=
""")
_ADVICE_NAMES = frozenset(map(name_of, _ADVICE))

JOB_OPTIONS = [
    Option("-A --account=NAME", "record an account with the job", variable="SBATCH_ACCOUNT"),
    Option("-b --begin=time", "start no sooner than this", parse_moment),
    Option("-D --chdir=DIR", "run in this directory"),
    clusters_option("SBATCH_CLUSTERS"),
    Option("--comment=TEXT", "record a note with the job"),
    Option("--deadline=TIME", "drop the job if it cannot end by then", parse_moment),
    Option("-d --dependency=LIST", "wait for other jobs, as in afterok:7:8,singleton"),
    Option("-e --error=FILE", "where errors go, if not with the output", variable="SBATCH_ERROR"),
    *EXPORT_OPTIONS,
    Option("--extra=TEXT", "record text for the site's hooks with the job"),
    Option("-H --hold", "wait for `scontrol release`"),
    Option("-i --input=FILE", "where input comes from", variable="SBATCH_INPUT"),
    Option("-J --job-name=NAME", "name the job", variable="SBATCH_JOB_NAME"),
    Option("--mail-type=EVENTS", "send mail on BEGIN, END, FAIL, ALL and so on", parse_mail_events),
    Option("--mail-user=ADDRESS", "send it here, and not to the job's owner"),
    Option("--network=TEXT", "ask the switch plugin for a fabric setup", variable="SBATCH_NETWORK"),
    Option(
        "--nice[=N]", "let other jobs go first", partial(parse_count, least=-MAX_COUNT), bare=100
    ),
    Option(
        "--open-mode=MODE",
        "append to output files, or truncate them",
        choice("APPEND", "TRUNCATE", "A", "T"),
        "SBATCH_OPEN_MODE",
    ),
    Option("-o --output=FILE", "where output goes; %j is the job id", variable="SBATCH_OUTPUT"),
    Option("-p --partition=NAMES", "run in one of these", variable="SBATCH_PARTITION"),
    Option("--priority=N", "for operators: the job's priority, or TOP", parse_priority),
    Option("-q --qos=qos", "record a QOS with the job", variable="SBATCH_QOS"),
    Option("-Q --quiet", "print only errors"),
    Option(
        "--signal=[B:]SIGNAL[@SECONDS]", "warn of the time limit", parse_warning, "SBATCH_SIGNAL"
    ),
    Option("--test-only", "say when it would start, and submit nothing"),
    Option(
        "-t --time=TIME",
        "time limit, as minutes or [D-]HH:MM:SS",
        parse_minutes,
        "SBATCH_TIMELIMIT",
    ),
    Option("-v --verbose", "say more", bare=1, adds_up=True),
    Option("--wckey=KEY", "record a workload key with the job", variable="SBATCH_WCKEY"),
    *PLACEMENT_OPTIONS,
    *_ADVICE,
    *unsupported("""
        --bb= --bbf= --cluster-constraint= --consolidate-segments --container=$SBATCH_CONTAINER
        --container-id= -L,--licenses= --mcs-label= --mem-update= --oom-kill-step[=] --reboot
        --reservation=$SBATCH_RESERVATION --resources= --resv-ports[=] --runtime= --segment=
        --spread-segments --stepmgr
    """),
]


def overlay(*layers: Values) -> Values:
    """Later layers win, and the memory option of one replaces any of those below it."""
    merged: Values = {}
    for layer in layers:
        for one, other in itertools.permutations(("cpus-per-task", "cpus-per-gpu")):
            if one in layer:
                merged.pop(other, None)
        given = [name for name in MEMORY_OPTIONS if name in layer]
        if len(given) > 1:
            raise Failure("--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive.")
        for name in (*layer, *(MEMORY_OPTIONS if given else ())):
            merged.pop(name, None)
        merged |= layer
    return merged


def job_spec(session: Session, values: Values, default_name: str) -> JobSpec:
    check_clusters(session, values)
    for name in sorted(_ADVICE_NAMES.intersection(values)):
        session.warn(f"--{name} is not honoured by this version of Spur")
    line = " ".join((session.name, *session.arguments))[:_SUBMIT_LINE_LENGTH]
    return JobSpec(
        name=values.get("job-name", default_name),
        work_dir=session.absolute(values.get("chdir", ".")),
        resources=resources(session, values),
        partition=values.get("partition", ""),
        time_limit_min=values.get("time"),
        begin_at=values.get("begin", 0),
        finish_by=values.get("deadline", 0),
        dependency=values.get("dependency", ""),
        priority=values.get("priority"),
        nice=values.get("nice", 0),
        hold="hold" in values,
        warning=values.get("signal"),
        network=values.get("network", ""),
        account=values.get("account", ""),
        qos=values.get("qos", ""),
        wckey=values.get("wckey", ""),
        comment=values.get("comment", ""),
        extra=values.get("extra", ""),
        mail_events=values.get("mail-type", ()),
        mail_user=values.get("mail-user", ""),
        submit_line=line.encode(errors="replace").decode(),
        submit_host=socket.gethostname().partition(".")[0],
        submit_dir=session.folder,
        submit_session=session.session_id,
    )


async def print_estimate(session: Session, request: Submit) -> int:
    try:
        answer = await session.call(replace(request, test_only=True), Estimate)
    except Refusal as refusal:
        raise session.fail("allocation failure: ", refusal) from None
    when = Viewer(session, 0).moment(answer.start_at)
    session.complain(
        f"{session.name}: Job {answer.job_id} to start at {when} a using {answer.cpus} processors"
        f" on nodes {answer.node_list} in partition {answer.partition}"
    )
    return 0


def appends(values: Values) -> bool | None:
    return values["open-mode"].startswith("A") if "open-mode" in values else None
