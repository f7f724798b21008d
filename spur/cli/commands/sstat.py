"""sstat: what the running steps of a job have used so far."""

from spur.cli.accounting import values as parse
from spur.cli.accounting.fields import SSTAT_FIELDS
from spur.cli.accounting.lines import Line, Reader
from spur.cli.accounting.table import TABLE_OPTIONS, Layout
from spur.cli.options import Option, Table, unsupported
from spur.cli.session import Failure, NoAnswer, Session
from spur.cli.values import format_job_ref
from spur.host.errors import Refusal
from spur.host.limits import MAX_JOBS_PER_REQUEST
from spur.host.readings import MeasureSteps, Runs

FIELDS = SSTAT_FIELDS
OPTIONS = Table(
    "sstat",
    "[IDS]",
    [
        Option("-a --allsteps", "every step of a job, not only the first of srun's"),
        Option(
            "-o --format --fields=FIELDS",
            "columns, such as JobID,MaxRSS%20",
            parse.names,
            adds_up=True,
        ),
        Option(
            "-j --jobs=IDS", "jobs or steps, such as 7,8.0,9.batch", parse.job_refs, adds_up=True
        ),
        *TABLE_OPTIONS,
        *unsupported("-i,--pidformat -v,--verbose"),
    ],
)

_DEFAULT_FORMAT = "JobID,MaxRSS,MaxRSSNode,MaxRSSTask,AveRSS,AveCPU,NTasks,AveDiskRead,AveDiskWrite"


async def main(session: Session) -> int:
    values, operands = OPTIONS.read(session)
    if "helpformat" in values:
        FIELDS.print_names(session)
        return 0
    if OPTIONS.print_help(session, values):
        return 0
    try:
        refs = [
            *values.get("jobs", ()),
            *(ref for each in operands for ref in parse.job_refs(each)),
        ]
    except ValueError as error:
        raise Failure(f"Invalid job id: {error}") from None
    if not 0 < len(refs) <= MAX_JOBS_PER_REQUEST:
        raise Failure(f"name 1 to {MAX_JOBS_PER_REQUEST} jobs or steps, with --jobs")
    text = ",".join(values.get("format", ())) or _DEFAULT_FORMAT
    layout = Layout(FIELDS.columns(session, text), values)
    layout.print_header(session)
    code = 0
    for ref in refs:
        try:
            answer = await session.call(MeasureSteps(ref, "allsteps" in values), Runs)
        except NoAnswer as refusal:
            raise session.fail("sstat: error: ", refusal) from None
        except Refusal as refusal:
            session.error(f"job {format_job_ref(ref)}: {refusal}")
            code = 1
            continue
        reader, (run,) = Reader(session, values, answer.now), answer.runs
        layout.print(session, [Line(reader, run, step, step.used) for step in answer.steps])
        if not answer.steps:
            session.error(f"no steps running for job {run.job_id}")
        if answer.silent_nodes:
            session.error(f"job {run.job_id}: no figures have come from {answer.silent_nodes}")
            code = 1
    return code
