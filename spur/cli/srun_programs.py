"""SrunProlog and SrunEpilog. srun loads this only if there is one."""

import os
import sys

from spur.cli.thin import write_all
from spur.conf import environment
from spur.frames import unpack
from spur.process.programs import ProgramFailed, run_program


class SrunPrograms:
    def __init__(self, description: bytes) -> None:
        """It comes from the step's first supervisor, as srun knows none of the variables."""
        prolog, epilog, word_count, variables = unpack(description)
        self._paths = {"prolog": os.fsdecode(prolog), "epilog": os.fsdecode(epilog)}
        self._argv = sys.argv[-int(word_count) :]
        self._environment = {**os.environb, **environment.unpack(variables)}

    def run(self, which: str) -> str:
        """What has gone wrong, if anything."""
        context = {b"SLURM_SCRIPT_CONTEXT": f"{which}_srun".encode()}
        try:
            if path := self._paths[which]:
                run_program([path, *self._argv], self._environment | context, _print, errors=2)
        except ProgramFailed as failure:
            return f"srun {which} failed rc = {failure.code}: {failure}"
        return ""


def _print(line: bytes) -> None:
    write_all(1, line + b"\n")
