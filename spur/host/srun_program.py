"""What srun tells the supervisors of its step."""

import re

from spur.conf.model import Value

_PATTERN = re.compile(rb"%[%to]")


class ProgramLine(Value, frozen=True):
    """A line of a `--multi-prog` file. In its words, `%%` stands for a `%` that was quoted."""

    ranks: tuple[tuple[int, int], ...]
    """First and last of each range. With none, it is for all ranks that are left."""
    words: tuple[bytes, ...]

    def argv(self, rank: int) -> list[bytes] | None:
        """None if it is not for this rank."""
        offset = 0
        for first, last in self.ranks or ((0, rank),):
            if first <= rank <= last:
                fields = {b"%%": b"%", b"%t": b"%d" % rank, b"%o": b"%d" % (offset + rank - first)}
                return _filled(self.words, fields)
            offset += last - first + 1
        return None


class SrunProgram(Value, frozen=True):
    """`Launch.program` of a step of srun. The controller passes it on unread."""

    argv: tuple[bytes, ...]
    host: str
    port: int
    secret: bytes
    """A supervisor proves itself with the first half, and srun with the second."""
    work_dir: str
    umask: int = 0o022
    stdin: str = "all"
    stdout: str = "all"
    stderr: str = ""
    """Each is `all`, `none`, a rank or a file's pattern. Errors go with the output by default."""
    append: bool = False
    label: bool = False
    unbuffered: bool = False
    task_prolog: str = ""
    task_epilog: str = ""
    prolog: str | None = None
    """What srun runs in place of SrunProlog."""
    epilog: str | None = None
    lines: tuple[ProgramLine, ...] = ()
    """Of the file that `argv[0]` names, under `--multi-prog`."""
    mpi: str = ""
    variables: dict[str, str] = {}
    """These count for more than the controller's."""
    last_words: int = 0
    """How many words the last command on srun's line has. Its prolog and epilog get those."""

    def routing_problem(self, task_count: int) -> str:
        routes = {"input": self.stdin, "output": self.stdout, "error": self.stderr}
        for name, route in routes.items():
            if is_rank(route) and int(route) >= task_count:
                return f"--{name}={route} names no task; for a file, write ./{route}"
        return ""

    def argv_of(self, rank: int) -> list[bytes] | None:
        if not self.lines:
            return list(self.argv)
        words = next(filter(None, (line.argv(rank) for line in self.lines)), None)
        return words and [*words, *self.argv[1:]]


def is_rank(route: str) -> bool:
    """Whether the value of `-i`, `-o` or `-e` picks one task."""
    return route.isascii() and route.isdecimal() and len(route) < 10


def _filled(words: tuple[bytes, ...], fields: dict[bytes, bytes]) -> list[bytes]:
    return [_PATTERN.sub(lambda found: fields[found[0]], word) for word in words]
