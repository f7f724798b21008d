"""The options in a batch script's header: `#SBATCH` lines, and the common `#PBS` ones."""

import io
import re
from collections.abc import Callable, Iterator

from spur.cli.session import Failure

MAX_HEADER_BYTES = 1 << 20

_WORD = re.compile(r"""(?>"(?>(?:[^"\\]++|\\.)*)"|'[^']*+'|\\.?|[^\s"'\\#]++)+|[#"']""")
_PIECE = re.compile(r""""((?>(?:[^"\\]++|\\.)*))"|'([^']*+)'|\\(.?)""")
_PBS_OPTIONS = {
    "-N": "job-name",
    "-o": "output",
    "-e": "error",
    "-q": "partition",
    "-A": "account",
    "-J": "array",
    "-t": "array",
}
_PBS_RESOURCES = {
    "walltime": "time",
    "mem": "mem",
    "nodes": "nodes",
    "ppn": "ntasks-per-node",
    "ncpus": "cpus-per-task",
}


def sbatch_words(script: bytes, name: str, warn: Callable[[str], None]) -> list[list[str]]:
    """The words for each component."""
    components: list[list[str]] = [[]]
    for words in _lines(script, name, "#SBATCH"):
        if words and words[0].lower() in ("hetjob", "packjob"):
            if words.pop(0).lower() == "packjob":
                warn('the "packjob" directive is deprecated: use "hetjob"')
            if words:
                warn(f"the words after hetjob are not honoured: {' '.join(words)}")
            components.append([])
        else:
            components[-1] += words
    return components


def pbs_words(script: bytes, name: str, warn: Callable[[str], None]) -> Iterator[str]:
    """The same options as sbatch spells them."""
    for flag, *values in filter(None, _lines(script, name, "#PBS")):
        if flag in _PBS_OPTIONS and len(values) == 1:
            yield f"--{_PBS_OPTIONS[flag]}={values[0]}"
        elif flag == "-l" and len(values) == 1:
            for item in re.split(r",|:(?=[a-z])", values[0]):
                key, _, value = item.partition("=")
                if key in _PBS_RESOURCES:
                    yield f"--{_PBS_RESOURCES[key]}={value}"
                else:
                    warn(f"#PBS -l {item} is not honoured")
        elif [flag, *values] not in (
            ["-V"],
            ["-j", "oe"],
        ):  # Those ask for what sbatch does anyway.
            warn(f"#PBS {' '.join((flag, *values))} is not honoured")


def _lines(script: bytes, name: str, prefix: str) -> Iterator[list[str]]:
    """The header ends at the first line that is neither blank nor a comment."""
    size, marker = 0, prefix.encode()
    for number, line in enumerate(io.BytesIO(script), start=1):
        if line.strip()[:1] not in (b"", b"#"):
            return
        if line.startswith(marker):
            if (size := size + len(line)) > MAX_HEADER_BYTES:
                raise Failure(
                    f"{name}: its {prefix} lines are over {MAX_HEADER_BYTES:,} bytes long"
                )
            text = line[len(marker) :].decode(errors="surrogateescape").rstrip("\n")
            yield list(_words(text, f"{name}: line {number}"))


def _words(text: str, place: str) -> Iterator[str]:
    for word in _WORD.findall(text):
        if word == "#":
            return
        if word in ('"', "'"):
            raise Failure(f"{place}: Unmatched `{word}` in [{text.strip()[:200]}]")
        if word != "\\":  # A line cannot be continued.
            yield _PIECE.sub(_unquoted, word)


def _unquoted(piece: re.Match[str]) -> str:
    return re.sub(r"\\(.)", r"\1", piece[1]) if piece[1] else piece[2] or piece[3] or ""
