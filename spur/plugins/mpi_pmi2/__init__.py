from spur.api import Plugin, hookimpl


class Pmi2(Plugin):
    @hookimpl
    def serve_mpi(self) -> None:
        return None
