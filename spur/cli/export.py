"""What a job or step takes along from the shell that it was started in."""

import os
import pwd
import re
import resource

from spur.cli.options import Option, Values
from spur.cli.placement_options import echoed
from spur.cli.session import Session
from spur.conf import environment
from spur.conf.schema import choice, words
from spur.conf.settings import RESOURCE_LIMITS

_EXPORTED = re.compile(r"""(?>(?:"[^"]*+"|'[^']*+'|[^,])+)""")
_OF_ONE_STEP = """
    PMI_FD PMI_JOBID PMI_RANK PMI_SIZE SLURM_CPU_BIND_LIST SLURM_CPU_BIND_TYPE
    SLURM_CPU_BIND_VERBOSE SLURM_LAUNCH_NODE_IPADDR SLURM_SRUN_COMM_HOST SLURM_SRUN_COMM_PORT
    SLURM_STEP_LAUNCHER_PORT SLURM_UMASK SRUN_DEBUG
""".split()  # noqa: SIM905


def _limit_names(text: str) -> tuple[str, ...]:
    return tuple(map(choice("ALL", "NONE", *RESOURCE_LIMITS), words(text)))


EXPORT_OPTIONS = [
    Option("--export=NAMES", "pass on ALL variables, NONE, or these", variable="SBATCH_EXPORT"),
    Option(
        "--propagate[=LIMITS]",
        "pass on these soft limits (ulimit), ALL or NONE",
        _limit_names,
        bare=("ALL",),
    ),
]


def exported_environment(session: Session, values: Values) -> bytes:
    """What `--export` lets through, the limits, and the options that Slurm echoes."""
    export = values.get("export", "ALL")
    added: dict[str, str | None] = {**echoed(values), **_limits(session, values)}
    base = session.raw_environment.rstrip(b"\0")
    if "SLURM_SRUN_COMM_PORT" in session.environment:
        stale = [*_OF_ONE_STEP, *["SLURM_CPU_BIND"] * has_bound_step_around(session)]
        base = environment.changed(base, dict.fromkeys(map(str.encode, stale)))
        added |= dict.fromkeys(stale)
    if export.upper() != "ALL":
        added["SLURM_EXPORT_ENV"] = export if session.name == "sbatch" else None
        items = [item.replace("'", "").replace('"', "") for item in _EXPORTED.findall(export)]
        if "ALL" not in map(str.upper, items):
            base = b""
            added |= _login_variables(session) if export.upper() != "NIL" else {}
            added |= {
                k: v
                for k, v in session.environment.items()
                if k.startswith("SLURM") and k not in added
            }
        for name, has_value, value in (item.partition("=") for item in items):
            if has_value or name in session.environment:
                added[name] = value if has_value else session.environment[name]
    texts = (f"{name}={value}" for name, value in added.items() if value is not None)
    return b"\0".join((base, *(text.encode(errors="surrogateescape") for text in texts)))


def has_bound_step_around(session: Session) -> bool:
    """Whether SLURM_CPU_BIND is what an enclosing step was given, and not the user's wish."""
    verbosity, kind, items = (
        session.environment.get(f"SLURM_CPU_BIND_{part}") for part in ("VERBOSE", "TYPE", "LIST")
    )
    return session.environment.get("SLURM_CPU_BIND") == f"{verbosity},{kind}{items}"


def _limits(session: Session, values: Values) -> dict[str, str]:
    """The nodes apply these, and remove them."""
    config = session.config
    wanted = values.get("propagate", config.propagated_limits)
    unwanted = () if "propagate" in values else config.unpropagated_limits
    return {
        f"SLURM_RLIMIT_{name}": str(session.soft_limits[getattr(resource, f"RLIMIT_{name}")])
        for name in (RESOURCE_LIMITS if session.soft_limits else ())
        if (name in wanted or "ALL" in wanted) and name not in unwanted and "ALL" not in unwanted
    }


def _login_variables(session: Session) -> dict[str, str]:
    name = session.user.name
    variables = {"USER": name, "LOGNAME": name, "PATH": f"/usr/local/bin:{os.defpath}"}
    try:
        entry = pwd.getpwuid(session.user.uid)
    except KeyError:
        return variables
    return variables | {"HOME": entry.pw_dir, "SHELL": entry.pw_shell}
