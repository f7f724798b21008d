"""How a script plugin describes its scripts. Types are in the script's own language."""

from collections.abc import Mapping
from typing import NamedTuple


class FieldGuide(NamedTuple):
    type: str
    is_writable: bool = False
    note: str = ""
    """Why it does not do all that it does in Slurm."""


class FunctionGuide(NamedTuple):
    hook: str
    parameters: tuple[tuple[str, str], ...]
    """Names and types."""
    returns: str = ""


class ScriptGuide(NamedTuple):
    functions: Mapping[str, FunctionGuide]
    records: Mapping[str, Mapping[str, FieldGuide]]
    """By type. A global such as `slurm` is its own type."""
    renamed: Mapping[str, str] = {}
    """Functions of drafts, with their final names."""
