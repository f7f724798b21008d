"""The options that describe a job, shared by sbatch, `#SBATCH` lines and srun."""

import itertools
import socket
from functools import partial

from msgspec.structs import replace

from spur.cli.export import EXPORT_OPTIONS
from spur.cli.options import Option, Values, unsupported
from spur.cli.placement_options import MEMORY_OPTIONS, PLACEMENT_OPTIONS, resources
from spur.cli.session import Failure, Session
from spur.cli.values import parse_moment, parse_warning
from spur.cli.views.facts import Viewer
from spur.conf.schema import choice, words
from spur.conf.units import MAX_COUNT, parse_count, parse_minutes
from spur.host.calls import Estimate, Submit
from spur.host.errors import Refusal
from spur.host.specs import MAIL_EVENTS, JobSpec

_NEVER_DUE = ("STAGE_OUT",)
_SUBMIT_LINE_LENGTH = 4096


def parse_mail_events(text: str) -> tuple[str, ...]:
    given = set(map(choice("NONE", "ALL", *MAIL_EVENTS, *_NEVER_DUE), words(text)))
    given.update(MAIL_EVENTS[:4] if "ALL" in given else ())
    return () if "NONE" in given else tuple(event for event in MAIL_EVENTS if event in given)


JOB_OPTIONS = [
    Option("-A --account=NAME", "record an account with the job", variable="SBATCH_ACCOUNT"),
    Option("-b --begin=TIME", "start no sooner than this", parse_moment),
    Option("-D --chdir=DIR", "run in this directory"),
    Option("--comment=TEXT", "record a note with the job"),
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
    Option("-q --qos=NAME", "record a QOS with the job", variable="SBATCH_QOS"),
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
    Option("-v --verbose", "say more"),
    Option("--wckey=KEY", "record a workload key with the job", variable="SBATCH_WCKEY"),
    *PLACEMENT_OPTIONS,
    *unsupported("""
        --acctg-freq= --bb= --bbf= --cluster-constraint= -M,--clusters=$SBATCH_CLUSTERS
        --consolidate-segments --container=$SBATCH_CONTAINER --container-id= --cpu-freq=
        --deadline= --delay-boot= -d,--dependency= -L,--licenses= --mcs-label=
        --mem-bind=$SBATCH_MEM_BIND --mem-update= -k,--no-kill[=]$SBATCH_NO_KILL --oom-kill-step[=]
        --priority= --profile=$SBATCH_PROFILE --reboot
        --reservation=$SBATCH_RESERVATION --resources= --resv-ports[=] --runtime= --segment=
        --spread-segments --stepmgr --switches= --time-min=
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
    line = " ".join((session.name, *session.arguments))[:_SUBMIT_LINE_LENGTH]
    return JobSpec(
        name=values.get("job-name", default_name),
        work_dir=session.absolute(values.get("chdir", ".")),
        resources=resources(session, values),
        partition=values.get("partition", ""),
        time_limit_min=values.get("time"),
        begin_at=values.get("begin", 0),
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
