"""Turns srun's options into orders for its relay, and for the supervisors of its step."""

import functools
import re
import socket
from collections.abc import Sequence
from importlib.metadata import entry_points

import msgspec
from msgspec.structs import replace

from spur.cli.job_options import appends
from spur.cli.options import Values
from spur.cli.session import Failure, Session
from spur.cli.srun_components import Component
from spur.cli.users import group_name
from spur.host.plugins import ENTRY_POINT_GROUP
from spur.host.srun_program import SrunProgram, is_rank

_PRESERVED = ("SLURM_JOB_NUM_NODES", "SLURM_NNODES", "SLURM_NPROCS", "SLURM_NTASKS")


@functools.cache
def mpi_types() -> list[str]:
    names = sorted(entry_points(group=ENTRY_POINT_GROUP).names)
    return ["none", *(name.removeprefix("mpi/") for name in names if name.startswith("mpi/"))]


async def start_relay(
    session: Session, step: list[Component], relay_flags: Sequence[str] = ()
) -> list[SrunProgram]:
    """Returns the program of each component."""
    values = step[0].values
    append = session.config.job_file_append if (mode := appends(values)) is None else mode
    programs = [_program(session, each, append, len(step[-1].argv)) for each in step]
    has_size = len(step) == 1 and "ntasks" in values
    if has_size and (problem := programs[0].routing_problem(values["ntasks"])):
        raise Failure(problem)
    settings = [*_relay_settings(session, values, programs[0].stdin, append), *relay_flags]
    try:
        port, secret = await session.listen(settings)
    except OSError as error:
        raise Failure(f"cannot listen in SrunPortRange: {error.strerror}") from None
    return [replace(program, port=port, secret=secret) for program in programs]


def encoded(program: SrunProgram) -> bytes:
    try:
        return msgspec.msgpack.encode(program)
    except UnicodeEncodeError as error:
        raise Failure(f"{error.object[:80]!a} is not valid UTF-8") from None


def _program(session: Session, component: Component, append: bool, last_words: int) -> SrunProgram:
    values, argv, lines = component
    work_dir = session.absolute(values.get("chdir", "."))
    stdin, stdout = (_route(values.get(name) or "all") for name in ("input", "output"))
    stderr = _route(values.get("error", ""))
    if re.search(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", work_dir + stdin + stdout + stderr):
        raise Failure("a directory or file name has control characters, or is not valid UTF-8")
    return SrunProgram(
        tuple(word.encode(errors="surrogateescape") for word in argv),
        socket.gethostname(),
        0,
        b"",
        work_dir,
        session.umask,
        stdin,
        stdout,
        stderr,
        append,
        label="label" in values,
        unbuffered="unbuffered" in values,
        task_prolog=values.get("task-prolog", ""),
        task_epilog=values.get("task-epilog", ""),
        prolog=values.get("prolog"),
        epilog=values.get("epilog"),
        lines=lines,
        mpi=_mpi(session, values),
        variables=_variables(session, values),
        last_words=last_words,
    )


def _route(text: str) -> str:
    if text.lower() in ("all", "none"):
        return text.lower()
    return str(int(text)) if is_rank(text) else text


def _mpi(session: Session, values: Values) -> str:
    default = "none" if "external-launcher" in values else session.config.default_mpi
    if (name := values.get("mpi", default)) == "none":
        return ""
    if name not in mpi_types():
        raise Failure(f"Invalid MPI type '{name[:64]}', --mpi=list for acceptable types")
    return str(name)


def _relay_settings(session: Session, values: Values, stdin: str, append: bool) -> list[str]:
    config = session.config
    flags = {
        "append": append,
        "input": stdin == "all" or is_rank(stdin),
        "kill-on-bad-exit": values.get("kill-on-bad-exit", config.kill_on_bad_exit),
        **{name: name in values for name in ("disable-status", "quiet", "quit-on-interrupt")},
    }
    return [
        *(name for name, is_set in flags.items() if is_set),
        f"umask={session.umask}",
        f"wait={values.get('wait', config.wait_time_s)}",
        *(f"ignore-{number}" for number in values.get("ignore-signals", ())),
        *([f"pty={values['pty']}"] if "pty" in values else []),
    ]


def _variables(session: Session, values: Values) -> dict[str, str]:
    variables = {"SRUN_DEBUG": str(3 + values.get("verbose", 0) - ("quiet" in values))}
    variables["SLURM_JOB_GROUP"] = group_name(session.user.gid)
    if "overcommit" in values:
        variables["SLURM_OVERCOMMIT"] = "1"
    if "preserve-env" in values:
        variables |= {k: v for k, v in session.environment.items() if k in _PRESERVED}
    return variables
