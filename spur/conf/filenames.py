"""The `%j` patterns in the names of input and output files."""

import re
from collections.abc import Mapping

NO_ARRAY_TASK = 0xFFFFFFFE

_PATTERN = re.compile(r"%([0-9]{0,9})(.)", re.DOTALL)
_MAX_PADDING = 10


def job_fields(job_id: int, sluid: str, name: str, user: str) -> dict[str, int | str]:
    """The values that a job's own steps agree on, with those of the batch step."""
    fields: dict[str, int | str] = {"j": job_id, "A": job_id, "J": job_id, "a": NO_ARRAY_TASK}
    return fields | {"b": NO_ARRAY_TASK % 10, "S": sluid, "x": name, "u": user, "s": "batch"}


def expand(pattern: str, fields: Mapping[str, int | str]) -> str:
    """A backslash anywhere turns patterns off. Letters that are not in `fields` stay as written."""
    if "\\" in pattern:
        return re.sub(r"\\(.?)", r"\1", pattern, flags=re.DOTALL)

    def value(match: re.Match[str]) -> str:
        found = "%" if match[0] == "%%" else fields.get(match[2], match[0])
        width = min(int(match[1] or 0), _MAX_PADDING)
        return found if isinstance(found, str) else f"{found:0{width}}"

    return _PATTERN.sub(value, pattern)
