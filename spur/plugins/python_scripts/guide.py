"""A Python script's functions and records, described from the hook specs."""

import typing
from collections.abc import Iterable

import msgspec

from spur.api import HOOK_SPECS, FieldGuide, FunctionGuide, JobRequest, ScriptGuide


def describe_script(hooks: Iterable[str]) -> ScriptGuide:
    functions, records = {}, {}
    for hook in hooks:
        types = typing.get_type_hints(HOOK_SPECS[hook])
        del types["return"]
        functions[hook] = FunctionGuide(hook, tuple((name, _name(t)) for name, t in types.items()))
        for kind in types.values():
            if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
                writable = set(kind.__struct_fields__) - {"origin"} if kind is JobRequest else ()
                records[kind.__name__] = {
                    name: FieldGuide("", name in writable) for name in dir(kind)
                }
    return ScriptGuide(functions, records)


def _name(kind: object) -> str:
    return getattr(kind, "__name__", "")
