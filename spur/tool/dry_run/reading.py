"""The findings that need no job: names of functions and fields that are wrong."""

import difflib
from collections import defaultdict
from collections.abc import Collection, Iterator

from spur.host.plugins import load_plugins, read_script
from spur.testing.findings import NEEDS_BLOCKING, TEARDOWN, Finding
from spur.tool.dry_run.outline import Function, Use, outline_lua, outline_python
from spur.tool.dry_run.subject import Subject

_ANYTHING = "?"


class Reading:
    def __init__(self, subject: Subject) -> None:
        self._path, self._is_lua = str(subject.script), subject.language == "lua"
        self._guide = load_plugins(subject.config, [subject.plugin])[subject.plugin].script_guide()
        self._outline = (outline_lua if self._is_lua else outline_python)(read_script(self._path))
        self._by_name = {function.name: function for function in self._outline}

    def findings(self) -> list[Finding]:
        return sorted((*self._function_names(), *self._fields()), key=lambda each: each.line)

    def retries_without_blocking(self) -> Iterator[Finding]:
        reached = [name for name, each in self._guide.functions.items() if each.hook == TEARDOWN]
        for name in reached:
            function = self._by_name.get(name, Function(name, 0, []))
            reached += {callee: None for callee, _ in function.calls if callee not in reached}
            for line in function.retries_at:
                message = "it may ask to be called again, but teardowns do not hold their nodes"
                story = "The teardown is not done yet, and says so.", "The job's nodes drain."
                yield Finding("eagain", self._path, line, message, story, NEEDS_BLOCKING)

    def _function_names(self) -> Iterator[Finding]:
        known, called = (
            self._guide.functions,
            {name for each in self._outline for name, _ in each.calls},
        )
        assigned = {name for each in self._outline for name in each.rebound}
        for function in self._lua_functions() if self._is_lua else ():  # Python's do not load.
            name = function.name
            meant = self._hook_like(name)
            if name in known and function.is_local and name not in assigned:
                message, fix = f"{name} is local", "Remove `local`."
            elif name in known or name in called or function.is_local:
                continue
            elif name in self._guide.renamed:
                message, fix = f"{name} is the name from a draft", f"Name it {meant}."
            elif meant or name.startswith("slurm_"):
                message, fix = f"{name} is no hook", f"Name it {meant or ' or '.join(known)}."
            else:
                continue
            story = ("Spur looks for its functions by name.", "This one is never called.")
            yield Finding("function name", self._path, function.line, message, story, fix)

    def _lua_functions(self) -> list[Function]:
        """With those made by `name = M.f`. As that may be no function, it must be like a hook."""
        aliases = self._outline[0].aliases.items()
        return self._outline + [Function(n, line, []) for n, line in aliases if self._hook_like(n)]

    def _hook_like(self, name: str) -> str | None:
        return self._guide.renamed.get(name) or _closest(name, self._guide.functions, 0.85)

    def _fields(self) -> Iterator[Finding]:
        types, records = self._types_of_parameters(), self._guide.records
        all_uses = [use for function in self._outline for use in function.uses]
        own = {use.field for use in all_uses if use.variable == "slurm" and use.is_write}
        has_own_slurm = any("slurm" in each.rebound for each in self._outline)
        for function in self._outline:
            for use in function.uses:
                kinds = types[function.name, use.variable]
                if use.variable == "slurm" and not has_own_slurm and use.field not in own:
                    kinds = {"slurm"}
                if kinds and kinds <= records.keys() and use.variable not in function.rebound:
                    yield from self._judge(use, kinds)

    def _judge(self, use: Use, kinds: Collection[str]) -> Iterator[Finding]:
        fields = {
            name: f for kind in sorted(kinds) for name, f in self._guide.records[kind].items()
        }
        name, field = f"{use.variable}.{use.field}", fields.get(use.field)
        if not field:
            meant = _closest(use.field, fields, 0.75)
            kind, message = "unknown field", f"there is no {name}"
            fix = (
                f"Did you mean {use.variable}.{meant}?" if meant else "The manual lists the fields."
            )
        elif use.is_write and not any(self._is_writable(each, use.field) for each in kinds):
            kind, message = (
                "read-only field",
                f"{name} cannot be set" + f" ({field.note})" * bool(field.note),
            )
            fix = "Remove the assignment."
        else:
            return
        effect = "The job does not change." if use.is_write else "It reads nil."
        story = (
            "A call gets to this line.",
            effect if self._is_lua and not (field and field.note) else "It does not work.",
        )
        yield Finding(kind, self._path, use.line, message, story, fix)

    def _is_writable(self, kind: str, name: str) -> bool:
        return bool((field := self._guide.records[kind].get(name)) and field.is_writable)

    def _types_of_parameters(self) -> defaultdict[tuple[str, str], set[str]]:
        """Those of the hooks, and of the helpers that the hooks pass them on to."""
        types: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        for name, guide in self._guide.functions.items():
            given = self._by_name[name].parameters if name in self._by_name else []
            names = given if self._is_lua else [each for each, _ in guide.parameters]
            for parameter, (_, kind) in zip(names, guide.parameters, strict=False):
                types[name, parameter].add(kind)
        passes = [
            ((caller.name, "" if argument in caller.rebound else argument), (callee, parameter))
            for caller in self._outline
            for callee, arguments in caller.calls
            if callee in self._by_name
            for argument, parameter in zip(
                arguments, self._by_name[callee].parameters, strict=False
            )
        ]
        for unknown in (set(), {_ANYTHING}):
            while grown := [(a, b) for a, b in passes if not (types[a] or unknown) <= types[b]]:
                for source, target in grown:
                    types[target] |= types[source] or unknown
        return types


def _closest(name: str, names: Collection[str], likeness: float) -> str | None:
    by_lower = {each.lower(): each for each in names}
    return next(
        (by_lower[e] for e in difflib.get_close_matches(name.lower(), by_lower, 1, likeness)), None
    )
