"""`accounting_storage/sqlite`: ended runs and steps, in one SQLite file in StateSaveLocation."""

from pathlib import Path

from spur.api import History, Plugin, hookimpl, parse_count
from spur.plugins.history_sqlite.database import Database

FILE_NAME = "history.db"
DEFAULT_DAYS = 400


class SqliteHistory(Plugin):
    config_keys = ("HistoryDays",)

    @hookimpl
    def check_config(self) -> list[str]:
        try:
            self._retention_s()
        except ValueError as error:
            return [f"accounting_storage/sqlite: HistoryDays: {error}, or UNLIMITED"]
        return []

    @hookimpl
    def open_history(self) -> History:
        return Database(Path(self.config.state_dir, FILE_NAME), self._retention_s())

    def _retention_s(self) -> int | None:
        days = self.config.plugin_settings.get("historydays", str(DEFAULT_DAYS))
        return None if days.upper() == "UNLIMITED" else 86400 * parse_count(days, 1, 100_000)
