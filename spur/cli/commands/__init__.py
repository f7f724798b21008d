"""The Slurm commands. Each is a module with `async def main(session) -> int`."""

import importlib

from spur.cli.session import Failure, Session

NAMES = (
    "sacct",
    "salloc",
    "sbatch",
    "scancel",
    "scontrol",
    "sdiag",
    "sinfo",
    "spur",
    "squeue",
    "srun",
    "sstat",
)


def load_all() -> None:
    for name in NAMES:
        importlib.import_module(f"{__name__}.{name}")


async def run(session: Session) -> int:
    try:
        if session.name not in NAMES:
            raise Failure("the daemon on this host is too old to know this command")
        code: int = await importlib.import_module(f"{__name__}.{session.name}").main(session)
    except Failure as failure:
        if failure.verbatim:
            for line in str(failure).split("\n"):
                session.complain(line)
        else:
            session.error(str(failure))
        return failure.code
    return code
