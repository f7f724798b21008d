"""spur hook stubs: annotations for the Lua language server, from the plugins' own tables."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from spur.conf.model import Config
from spur.host.guide import FieldGuide, FunctionGuide
from spur.host.plugins import load_plugins
from spur.tool.output import Unusable

_HEADER = "---@meta\n-- Written by `spur hook stubs`.\n"


def write_annotations(path: Path) -> None:
    if path.exists() and not (path.is_file() and _has_header(path)):
        raise Unusable(f"{path} exists, and this command did not write it: pick another --output")
    path.write_text(lua_annotations())


def _has_header(path: Path) -> bool:
    with path.open(errors="replace") as file:
        return file.read(len(_HEADER)) == _HEADER


def lua_annotations() -> str:
    plugins = load_plugins(Config("/slurm.conf"), ["switch/lua", "job_submit/lua"])
    guides = [plugin.script_guide() for plugin in plugins.values()]
    records = {name: fields for guide in guides for name, fields in guide.records.items()}
    own_type = re.compile(rf"\b({'|'.join(records)})\b")
    lines = [_HEADER]
    for name, fields in records.items():
        lines += [*_record(name, fields), *["slurm = {}"] * (name == "slurm"), ""]
    for name, function in (item for guide in guides for item in guide.functions.items()):
        lines += [*_function(name, function, own_type), ""]
    return "\n".join(lines)


def _record(name: str, fields: Mapping[str, FieldGuide]) -> Iterator[str]:
    yield f"---@class spur.{name}"
    for field, guide in sorted(fields.items()):
        note = guide.note or "Read-only" * (name == "JobDesc" and not guide.is_writable)
        kind = f"({guide.type})" if note and guide.type.startswith("fun") else guide.type
        yield f"---@field {field} {kind}" + f" # {note}" * bool(note)


def _function(name: str, guide: FunctionGuide, own_type: re.Pattern[str]) -> Iterator[str]:
    for parameter, kind in guide.parameters:
        yield f"---@param {parameter} " + own_type.sub(r"spur.\1", kind)
    yield f"---@return {guide.returns}"
    yield f"function {name}({', '.join(parameter for parameter, _ in guide.parameters)}) end"
