"""The file of `srun --multi-prog`, which gives each rank its program."""

import codecs
import itertools
import re
from collections.abc import Iterator, Sequence

from spur.cli.session import Failure, Session
from spur.host.srun_program import ProgramLine

MAX_BYTES = 256 << 10

_WORD = re.compile(rb"(?>(?:'[^']*+'|\\.?|[^\s'\\])+)|'")
_LITERAL = re.compile(rb"'([^']*+)'|\\(.?)|(%(?![to]))")
_RANGE = re.compile(rb"([0-9]{1,9})(?:-([0-9]{1,9}))?")


async def read_programs(
    session: Session, path: str, tasks: int | None, *, is_whole: bool
) -> tuple[ProgramLine, ...]:
    try:
        lines = parse(await session.read_file(path, MAX_BYTES + 1))
        _check_ranks(lines, (tasks or rank_count(lines)) if is_whole else None)
    except OSError as error:
        raise Failure(f"cannot read the --multi-prog file {path}: {error.strerror}") from None
    except ValueError as error:
        raise Failure(f"Configuration file {path} invalid: {error}") from None
    return lines


def rank_count(lines: Sequence[ProgramLine]) -> int | None:
    """None if a `*` leaves it open."""
    if all(line.ranks for line in lines):
        return 1 + max(last for line in lines for _, last in line.ranks)
    return None


def parse(text: bytes) -> tuple[ProgramLine, ...]:
    """Raises ValueError."""
    if len(text) > MAX_BYTES:
        raise ValueError(f"it is over {MAX_BYTES:,} bytes long")
    if b"\0" in text:
        raise ValueError("it has NUL bytes, so it is a program or was saved as UTF-16")
    lines: list[ProgramLine] = []
    for number, line in _joined_lines(text.removeprefix(codecs.BOM_UTF8)):
        try:
            if lines and not lines[-1].ranks:
                raise ValueError("the line with `*` must be the last")
            lines.append(_parse_line(line))
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
    if not lines:
        raise ValueError("it names no program")
    return tuple(lines)


def _joined_lines(text: bytes) -> Iterator[tuple[int, bytes]]:
    pieces: list[bytes] = []
    for number, line in enumerate([*text.splitlines(), b""], 1):
        line = line.rstrip()
        if not pieces and (not line or line.lstrip().startswith(b"#")):
            continue
        goes_on = (len(line) - len(line.rstrip(b"\\"))) % 2
        pieces.append(line[:-1] if goes_on else line)
        if not goes_on:
            yield number - len(pieces) + 1, b"".join(pieces)
            pieces = []


def _parse_line(line: bytes) -> ProgramLine:
    if b"'" in (words := _WORD.findall(line)):
        raise ValueError("a quote is not closed")
    if len(words) < 2:
        raise ValueError("expected ranks, and then a program")
    if words[1].startswith((b"-", b",")):
        raise ValueError("expected ranks such as 0,2-5 with no spaces")
    ranks = () if words[0] == b"*" else tuple(map(_parse_range, words[0].split(b",")))
    return ProgramLine(ranks, tuple(_LITERAL.sub(_as_text, word) for word in words[1:]))


def _as_text(found: re.Match[bytes]) -> bytes:
    return (found[1] or found[2] or found[3] or b"").replace(b"%", b"%%")


def _parse_range(text: bytes) -> tuple[int, int]:
    if not (match := _RANGE.fullmatch(text)) or int(match[2] or match[1]) < int(match[1]):
        shown = text[:40].decode(errors="replace")
        raise ValueError(f"expected ranks such as 0,2-5 or * with no spaces, not {shown!a}")
    return int(match[1]), int(match[2] or match[1])


def _check_ranks(lines: Sequence[ProgramLine], tasks: int | None) -> None:
    ranges = sorted(each for line in lines for each in line.ranks)
    if tasks and ranges and (highest := max(last for _, last in ranges)) >= tasks:
        raise ValueError(f"it names task {highest}, and the last task is {tasks - 1}")
    ends = [(tasks, tasks)] if tasks else []
    for (_, last), (first, _) in itertools.pairwise([(-1, -1), *ranges, *ends]):
        if first <= last:
            raise ValueError(f"it names task {first} twice")
        if first > last + 1 and tasks and lines[-1].ranks:
            raise ValueError(f"No executable program specified for task {last + 1}")
