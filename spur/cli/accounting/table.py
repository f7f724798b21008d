"""Tables as sacct and sstat print them, from `-o JobID,JobName%30`."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

from spur.cli.options import Option, Values
from spur.cli.session import Failure, Session
from spur.cli.views.columns import MAX_COLUMNS, MAX_LINE_WIDTH
from spur.conf.schema import words
from spur.conf.text import printable

_ITEM = re.compile(r"([^%]*)(?:%(-?[0-9]{1,9})?)?")
_NAMES_IN_A_LINE = 4
_OTHER_NAMES = {"name": "jobname", "reserved": "planned"}

TABLE_OPTIONS = [
    Option("-e --helpformat", "list the fields"),
    Option("--noconvert", "sizes in the units that they are kept in"),
    Option("-n --noheader", "no header"),
    Option("-p --parsable", "end each field with |"),
    Option("-P --parsable2", "put | between fields"),
]


class Field(NamedTuple):
    name: str
    width: int
    """Negative to align to the left."""
    text: Callable[[Any], object]
    is_users_text: bool = False


class Catalogue:
    def __init__(
        self, honoured: Iterable[Field], unmeasured: Collection[str], refused: Collection[str]
    ) -> None:
        self.honoured = sorted(honoured, key=lambda field: field.name.lower())
        self.unmeasured = unmeasured
        """Their columns stay empty, with a warning, so that a script that names one still works."""
        self.refused = refused
        others = [Field(name, max(10, len(name)), lambda _: "") for name in (*unmeasured, *refused)]
        self._by_name = {field.name.lower(): field for field in (*self.honoured, *others)}

    def print_names(self, session: Session) -> None:
        names = [f"{field.name:20}" for field in self.honoured]
        for start in range(0, len(names), _NAMES_IN_A_LINE):
            session.print("".join(names[start : start + _NAMES_IN_A_LINE]))

    def columns(self, session: Session, text: str) -> list[Field]:
        items = words(text)
        if [item.lower() for item in items] == ["all"]:
            return self.honoured
        columns = list(map(self._column, items[: MAX_COLUMNS + 1]))
        width = sum(abs(column.width) for column in columns)
        if not 0 < len(columns) <= MAX_COLUMNS or width > MAX_LINE_WIDTH:
            raise Failure(f"a format may have 1 to {MAX_COLUMNS} fields, {MAX_LINE_WIDTH} wide")
        empty = [column.name for column in columns if column.name in self.unmeasured]
        if empty and not session.checkpoint:
            session.warn(f"Spur does not measure {', '.join(empty)}")
        return columns

    def _column(self, item: str) -> Field:
        match = _ITEM.fullmatch(item)
        name = match[1].lower() if match else ""
        name = _OTHER_NAMES.get(name, name)
        starts_so = (field for key, field in self._by_name.items() if key.startswith(name))
        if not (match and name and (field := self._by_name.get(name) or next(starts_so, None))):
            raise Failure(f'Invalid field requested: "{item[:64]}"')
        if field.name in self.refused:
            raise Failure(f"the field {field.name} is not supported by this version of Spur")
        return field._replace(width=int(match[2] or 0) or field.width)


class Layout:
    def __init__(self, columns: Sequence[Field], values: Values) -> None:
        self._columns, self._has_header = columns, "noheader" not in values
        self.rows_at_once = 2 * MAX_COLUMNS // len(columns)
        """Cells may be long, so only so many should be made before their size is looked at."""
        styles = [name for name in values if name in ("parsable", "parsable2")]
        self._delimiter: str | None = values.get("delimiter", "|") if styles else None
        self._ending = self._delimiter or "" if styles[-1:] == ["parsable"] else ""

    def print_header(self, session: Session) -> None:
        if not self._has_header:
            return
        if self._delimiter is not None:
            session.print(self._delimiter.join(c.name for c in self._columns) + self._ending)
        else:
            session.print("".join(_padded(c.name[: abs(c.width)], c.width) for c in self._columns))
            session.print("".join("-" * abs(column.width) + " " for column in self._columns))

    def print(self, session: Session, rows: Sequence[object]) -> int:
        """Returns how many characters that was."""
        if not rows:
            return 0
        cells = zip(*(self._cells(column, rows) for column in self._columns), strict=True)
        lines = map((self._delimiter or "").join, cells)
        session.print(text := f"{self._ending}\n".join(lines) + self._ending)
        return len(text)

    def _cells(self, column: Field, rows: Sequence[object]) -> list[str]:
        texts = [str(column.text(row)) for row in rows]
        if not "".join(texts).isprintable():
            texts = list(map(printable, texts))
        if self._delimiter is None:
            return [_padded(text, column.width) for text in texts]
        if column.is_users_text and self._delimiter:  # A job's name must not add a column.
            escaped = "".join(f"\\x{byte:02x}" for byte in self._delimiter.encode(errors="replace"))
            return [text.replace(self._delimiter, escaped) for text in texts]
        return texts


def _padded(text: str, width: int) -> str:
    if len(text) > abs(width):
        return text[: abs(width) - 1] + "+ "
    return (text.rjust(width) if width > 0 else text.ljust(-width)) + " "
