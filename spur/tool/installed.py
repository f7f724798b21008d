"""The plugins that are installed, described from their source so that none is imported."""

import ast
import importlib.util
from collections.abc import Iterator
from importlib.machinery import PathFinder
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from spur.host.plugins import ENTRY_POINT_GROUP


class Installed:
    def __init__(self, entry: EntryPoint) -> None:
        self.name, self._entry = entry.name, entry
        self.package = entry.dist.name if entry.dist else ""
        self.version = entry.dist.version if entry.dist else ""

    @property
    def hooks(self) -> list[str]:
        """Those that its class and its bases in the same package mark with `@hookimpl`."""
        classes = {node.name: node for node in self._classes()}
        wanted, hooks = [self._entry.attr], dict[str, None]()
        for name in wanted:
            if node := classes.pop(name, None):
                wanted += [ast.unparse(base).rpartition(".")[2] for base in node.bases]
                for method in node.body:
                    if isinstance(method, ast.FunctionDef | ast.AsyncFunctionDef) and any(
                        "hookimpl" in ast.unparse(mark) for mark in method.decorator_list
                    ):
                        hooks[method.name] = None
        return list(hooks)

    def _classes(self) -> Iterator[ast.ClassDef]:
        top, *rest = self._entry.module.split(".")
        spec = importlib.util.find_spec(top)
        for part in rest:
            spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
        if not spec or not spec.origin:
            return
        own = Path(spec.origin)
        beside = own.parent.glob("*.py") if rest or spec.submodule_search_locations else ()
        for file in (*beside, own):  # Its own module's classes come last, and so win.
            try:
                statements = ast.parse(file.read_bytes()).body
            except (OSError, SyntaxError, ValueError):
                continue
            yield from (node for node in statements if isinstance(node, ast.ClassDef))


def all_installed() -> list[Installed]:
    return sorted(map(Installed, entry_points(group=ENTRY_POINT_GROUP)), key=lambda e: e.name)


def find_installed(name: str) -> Installed | None:
    """By its whole name, or by the part after `switch/` and the like if only one has that."""
    plugins = all_installed()
    found = [each for each in plugins if each.name == name.lower()]
    found = found or [each for each in plugins if each.name.rpartition("/")[2] == name.lower()]
    return found[0] if len(found) == 1 else None
