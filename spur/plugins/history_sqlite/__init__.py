from spur.api import Plugin, hookimpl


class SqliteHistory(Plugin):
    @hookimpl
    def open_history(self) -> None:
        return None
