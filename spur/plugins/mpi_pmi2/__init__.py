"""mpi/pmi2: the start-up protocols of MPICH and its relatives, PMI 1.1 and PMI-2."""

from spur.api import MpiServer, MpiStep, Plugin, hookimpl
from spur.plugins.mpi_pmi2.server import Server


class Pmi2(Plugin):
    @hookimpl
    def serve_mpi(self, step: MpiStep) -> MpiServer | None:
        return Server(step) if step.kind == "pmi2" else None
