"""sbatch: queue a script."""

import codecs
import math
import os

from msgspec.structs import replace

from spur.cli import directives
from spur.cli.components import INHERITED, check_extent, read_command_line, sharing
from spur.cli.export import exported_environment
from spur.cli.job_options import (
    JOB_OPTIONS,
    appends,
    job_spec,
    overlay,
    print_estimate,
)
from spur.cli.options import Option, Table, Values, unsupported
from spur.cli.placement_options import print_gres_help, with_listed_hosts
from spur.cli.session import Failure, NoAnswer, Session
from spur.conf.units import parse_flag
from spur.host.calls import Listing, Submit, Submitted, WaitForJob
from spur.host.errors import Refusal
from spur.host.limits import check_spec_sizes
from spur.host.records import Outcome
from spur.host.specs import JobSpec, Script
from spur.status import exit_code

OPTIONS = Table(
    "sbatch",
    "executable [args...]",
    [
        *JOB_OPTIONS,
        Option("-a --array=TASKS", "run once for each, as in 0-99:2%10", str, "SBATCH_ARRAY_INX"),
        Option("--kill-on-invalid-dep=yes|no", "cancel it if a dependency fails", parse_flag),
        Option("--wait-all-nodes=0|1", "no job starts before all its nodes are ready", parse_flag),
        Option("--external", "only hold resources, which may be on EXTERNAL nodes"),
        Option("--ignore-pbs", "do not read #PBS lines", variable="SBATCH_IGNORE_PBS"),
        Option("--no-requeue", "never run the job a second time", variable="SBATCH_NO_REQUEUE"),
        Option("--parsable", "print only the job id"),
        Option("--requeue", "run the job again after a node fails", variable="SBATCH_REQUEUE"),
        Option("-W --wait", "exit when the job does, with its code", variable="SBATCH_WAIT"),
        Option("--wrap=COMMAND", "run this shell command in place of a script"),
        *unsupported("""
            --batch=$SBATCH_BATCH --export-file= --gid= --uid= --get-user-env[=]$SBATCH_GET_USER_ENV
        """),
    ],
    exit_code=255,
)


async def main(session: Session) -> int:
    if session.checkpoint:
        return await _wait(session, int(session.checkpoint))
    command_line, operands = read_command_line(OPTIONS, session.arguments)
    if OPTIONS.print_help(session, command_line[0]) or print_gres_help(session, command_line[0]):
        return 0
    script, name = await _read_script(session, command_line, operands)
    components = merge(session, read_header(session, script, name, command_line[0]), command_line)
    components = sharing(components, ("parsable", "quiet", "test-only", "wait"))
    first, *others = [await with_listed_hosts(session, values) for values in components]
    specs = (
        batch_spec(session, first, name, operands),
        *(batch_spec(session, v, name, operands[:1]) for v in others),
    )
    if "verbose" in first:
        for values in components:
            session.complain(f"sbatch: options in force: {values}")
    try:
        for spec in specs:
            check_spec_sizes(spec)
        request = Submit(specs, script, exported_environment(session, first))
        if "test-only" in first:
            return await print_estimate(session, request)
        job_id = (await session.call(request, Submitted)).job_id
    except Refusal as refusal:
        if isinstance(refusal, NoAnswer) and refusal.may_have_happened:
            unknown = "Batch job submission outcome unknown: check squeue before submitting again"
            raise Failure(f"{unknown} ({refusal.detail})") from None
        raise session.fail("sbatch: error: Batch job submission failed: ", refusal) from None

    cluster = session.config.cluster_name * ("clusters" in first)
    if "parsable" in first:
        session.print(f"{job_id};{cluster}".rstrip(";"))
    elif "quiet" not in first:
        session.print(f"Submitted batch job {job_id}" + f" on cluster {cluster}" * bool(cluster))
    if "wait" not in first:
        return 0
    session.save(b"%d" % job_id)
    return await _wait(session, job_id)


async def _read_script(
    session: Session, command_line: list[Values], operands: list[str]
) -> tuple[bytes, str]:
    """The script, and the name that the job has by default."""
    wrapped = [values["wrap"] for values in command_line if "wrap" in values]
    if "external" in command_line[0]:
        if operands or wrapped:
            given = "Script arguments" if operands else "--wrap option"
            raise Failure(f"{given} not permitted with --external option")
        return b"", "sbatch"
    if wrapped:
        if operands:
            raise Failure("Script arguments not permitted with --wrap option")
        return f"#!/bin/sh\n{wrapped[-1]}\n".encode(errors="surrogateescape"), "wrap"
    path, most = operands[0] if operands else None, session.config.max_script_bytes
    try:
        script = (await session.read_file(path, most + 1)).removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        raise Failure(
            f"Unable to open file {path or 'on standard input'}: {error.strerror}"
        ) from None
    check_script(script, most)
    return script, os.path.basename(path) if path else "sbatch"


def check_script(script: bytes, most: int) -> None:
    if not script.strip():
        raise Failure("Batch script is empty!")
    if len(script) > most:
        raise Failure(f"Batch script is over the limit of {most:,} bytes (max_script_size)")
    if b"\0" in script:
        raise Failure("Batch script contains NUL bytes: it is a program, or was saved as UTF-16")
    if not script.startswith(b"#!"):
        raise Failure("This does not look like a batch script. Start it with a line like #!/bin/sh")
    if b"\r\n" in script or b"\r" in script.partition(b"\n")[0]:
        raise Failure("Batch script contains DOS line breaks (\\r\\n): convert it with dos2unix")


def read_header(session: Session, script: bytes, name: str, given: Values) -> list[Values]:
    header = []
    components = directives.sbatch_words(script, name, session.warn)
    check_extent(len(components), sum(map(len, components)))
    for words in components:
        values, strays = OPTIONS.parse(words)
        if strays:
            raise Failure(f"Invalid directive found in batch script: {strays[0][:200]}", 255)
        header.append(values)
    if "ignore-pbs" not in given | header[0] | OPTIONS.from_environment(session):
        from_pbs, _ = OPTIONS.parse(list(directives.pbs_words(script, name, session.warn)))
        header[0] = overlay(from_pbs, header[0])
    return header


def merge(session: Session, header: list[Values], command_line: list[Values]) -> list[Values]:
    """The command line beats SBATCH_* variables, which beat the script."""
    variables, components = OPTIONS.from_environment(session), [Values()]
    for index in range(max(len(header), len(command_line))):
        inherited = {k: v for k, v in components[-1].items() if k in INHERITED}
        own_header, own_words = header[index : index + 1], command_line[index : index + 1]
        components.append(overlay(inherited, *own_header, variables, *own_words))
    return components[1:]


def batch_spec(session: Session, values: Values, name: str, operands: list[str]) -> JobSpec:
    requeue = [option == "requeue" for option in values if option in ("requeue", "no-requeue")]
    script = Script(
        arguments=tuple(word.encode(errors="surrogateescape") for word in operands[1:]),
        stdin=values.get("input") or os.devnull,
        stdout=values.get("output")
        or ("slurm-%A_%a.out" if values.get("array") else Script().stdout),
        stderr=values.get("error", ""),
        append=appends(values),
        umask=session.umask,
    )
    return replace(
        job_spec(session, values, name),
        script=script,
        array=values.get("array", ""),
        kill_on_invalid_dependency=values.get("kill-on-invalid-dep"),
        requeue=requeue[-1] if requeue else None,
        command=session.absolute(operands[0]) if operands else "",
    )


async def _wait(session: Session, job_id: int) -> int:
    try:
        job = (
            await session.call(WaitForJob(job_id, whole_array=True), Listing, wait_s=math.inf)
        ).jobs[0]
    except Refusal as refusal:
        raise session.fail(
            f"sbatch: error: Cannot tell how job {job_id} ended: ", refusal
        ) from None
    if job.outcome is Outcome.COMPLETED:
        return 0
    return 1 if job.status & 127 else exit_code(job.status) or 1
