"""Tables as squeue and sinfo print them, from `-o '%.8i %j'` or `-O JobID:8,Name`."""

import re
import time
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from spur.cli.options import Values
from spur.cli.session import Failure, Session
from spur.conf.text import printable

Row = TypeVar("Row")

MAX_COLUMNS = 256
MAX_LINE_WIDTH = 16_384
MAX_TABLE_CHARACTERS = 256 << 20

_FIT = -1
_NEVER_CUT = ("TIME", "TIME_LEFT", "TIME_LIMIT", "TIMELIMIT", "DEFAULTTIME")
"""The headers of durations, which would read as other durations if they were cut."""
_SHORT = re.compile(r"(\.?)(#|[0-9]{0,9})(.?)(.*)", re.DOTALL)
_LONG = re.compile(r"([^:]*)(?::(\.?)([0-9]{0,9})(.*))?", re.DOTALL)


class Field(NamedTuple, Generic[Row]):
    letter: str
    name: str
    """As `-O` takes it, with any other names after spaces."""
    header: str
    text: Callable[[Row], object]
    order: Callable[[Row], Any] | None = None
    """What to sort by, if not the value shown."""


def constant(letter: str, name: str, header: str, value: str) -> Field[Any]:
    return Field(letter, name, header, lambda _: value)


class Column(NamedTuple, Generic[Row]):
    field: Field[Row]
    width: int
    right: bool
    suffix: str


class Layout(NamedTuple, Generic[Row]):
    prefix: str
    columns: list[Column[Row]]

    def render(self, rows: Sequence[Row], *, header: bool) -> list[str]:
        """Column by column, since a format string then does the padding of each line."""
        template, cells, size = _literal(self.prefix), [], 0
        for field, width, right, suffix in self.columns:
            texts = [field.header] * header + [str(field.text(row)) for row in rows]
            joined = "".join(texts)
            if not joined.isprintable():
                texts = list(map(printable, texts))
            if width == _FIT:
                width = max(map(len, (field.header, *texts)))
            size += len(joined) + len(texts) * (width + len(suffix) + len(self.prefix))
            if size > MAX_TABLE_CHARACTERS:
                raise Failure(f"the table would be over {MAX_TABLE_CHARACTERS >> 20} MiB long")
            if header and width:
                texts[0] = texts[0][:width]
            cut = "" if field.header in _NEVER_CUT else f".{width}"
            template += f"{{:{'>' if right else '<'}{width}{cut}}}" if width else "{}"
            template += _literal(suffix)
            cells.append(texts)
        return list(map(template.format, *cells)) if cells else [self.prefix] * (len(rows) + header)

    def print(self, session: Session, rows: Sequence[Row], options: Values) -> None:
        has_header = "noheader" not in options
        if "long" in options and has_header:
            session.print(time.strftime("%a %b %d %H:%M:%S %Y"))
        if lines := self.render(rows, header=has_header):
            session.print("\n".join(lines))


class Fields(Generic[Row]):
    def __init__(self, noun: str, fields: Sequence[Field[Row]], lacking: str = "") -> None:
        """`lacking` has the names of Slurm's other fields."""
        self._noun, self.fields, self.lacking = noun, fields, lacking.split()
        self._by_letter = {field.letter: field for field in fields if field.letter}
        self._by_name = {name: f for f in fields for name in f.name.lower().split()}

    def short_layout(self, session: Session, text: str) -> Layout[Row]:
        if text == "%all":
            letters = sorted(self._by_letter, key=lambda letter: (letter.isupper(), letter))
            text = "|".join(f"%{letter}" for letter in letters)
        prefix, *pieces = text.split("%")
        columns = []
        for piece in filter(None, pieces):
            dot, width, letter, suffix = _SHORT.fullmatch(piece).groups()  # type: ignore[union-attr]
            if field := self._known(session, self._by_letter.get(letter), letter):
                size = _FIT if width == "#" else int(width or 0)
                columns.append(Column(field, size, bool(dot), suffix))
        return _checked(Layout(prefix, columns))

    def long_layout(self, session: Session, text: str) -> Layout[Row]:
        columns = []
        for item in filter(None, text.split(",")):
            name, dot, width, suffix = _LONG.fullmatch(item).groups()  # type: ignore[union-attr]
            if field := self._known(session, self._by_name.get(name.strip().lower()), name):
                size = 20 if width is None else int(width or 0)
                columns.append(Column(field, size, bool(dot), suffix or ""))
        return _checked(Layout("", columns))

    def sort(self, rows: list[Row], order: str) -> None:
        """By letters or names, each with an optional + or -, the first counting most."""
        keys = [key for item in order.split(",") for key in self._sort_keys(item)]
        for sign, name in reversed(list(dict.fromkeys(keys))):
            if not (field := self._by_letter.get(name) or self._by_name.get(name.lower())):
                raise Failure(f"Invalid sort specification: {name[:64]}")
            rows.sort(key=field.order or field.text, reverse=sign == "-")  # type: ignore[arg-type]

    def _sort_keys(self, item: str) -> list[tuple[str, str]]:
        if (name := item.lstrip("+-")).lower() in self._by_name:
            return [(item[0], name)]
        return re.findall(r"([+-]?)([^+-])", item)

    def _known(self, session: Session, field: Field[Row] | None, name: str) -> Field[Row] | None:
        if not field and name.lower() in map(str.lower, self.lacking):
            session.error(f"the field {name} is not supported by this version of Spur")
        elif not field:
            session.error(f"Invalid {self._noun} format specification: {name[:64]}")
        return field


def _checked(layout: Layout[Row]) -> Layout[Row]:
    if len(layout.columns) > MAX_COLUMNS or sum(c.width for c in layout.columns) > MAX_LINE_WIDTH:
        raise Failure(f"a format may have {MAX_COLUMNS} columns, {MAX_LINE_WIDTH} wide in all")
    return layout


def _literal(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
