"""A site's Python file, whose plain functions are a plugin's hooks."""

import difflib
import inspect
import os
import sys
from collections.abc import Callable, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any, ClassVar

from spur.api import Plugin, ScriptError, ScriptGuide
from spur.plugins.python_scripts.guide import describe_script


class PythonScript(Plugin):
    hooks: ClassVar[tuple[str, ...]]
    _place = ""

    def check_script(self, source: bytes, path: str) -> None:
        _compiled(source, path)

    def load_script(self, source: bytes, path: str) -> Mapping[str, int]:
        folder = os.path.dirname(path)
        name = (self.script_name or "").removesuffix(".py")
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = self._place = path
        sys.path += dict.fromkeys((folder, self.config.beside("")))
        sys.dont_write_bytecode = True
        exec(_compiled(source, path), vars(module))
        self._functions: dict[str, tuple[Callable[..., Any], list[str], str]] = {}
        for name, value in vars(module).items():
            if name in self.hooks:
                self._functions[name] = value, self._parameters(name, value), _place(value, path)
            elif (
                isinstance(value, FunctionType)
                and value.__module__ == module.__name__
                and not name.startswith("_")
            ):
                self._refuse_near_miss(name, _place(value, path))
        return {hook: _line(function) for hook, (function, *_) in self._functions.items()}

    def script_guide(self) -> ScriptGuide:
        return describe_script(self.hooks)

    def whereabouts(self) -> str:
        return self._place

    def call(self, hook: str, **arguments: object) -> Any:
        function, wanted, self._place = self._functions[hook]
        return function(**{name: arguments[name] for name in wanted})

    def _parameters(self, hook: str, function: Any) -> list[str]:
        place, offered = _place(function, self._place), inspect.signature(getattr(self, hook))
        if not callable(function):
            raise ScriptError(f"{place}: {hook} is not a function")
        wanted = list(inspect.signature(function).parameters)
        if unknown := [name for name in wanted if name not in offered.parameters]:
            known = ", ".join(offered.parameters) or "none"
            raise ScriptError(f"{place}: {hook} has no argument {unknown[0]}; it may take: {known}")
        return wanted

    def _refuse_near_miss(self, name: str, place: str) -> None:
        for hook in difflib.get_close_matches(name.removeprefix("slurm_"), self.hooks, 1, 0.88):
            raise ScriptError(f"{place}: {name} would never be called; did you mean {hook}?")


def _compiled(source: bytes, path: str) -> CodeType:
    try:
        return compile(source, path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        line, problem = getattr(error, "lineno", 0) or 1, getattr(error, "msg", error)
        raise ScriptError(f"{path}:{line}: {problem}") from error


def _line(function: object) -> int:
    return function.__code__.co_firstlineno if isinstance(function, FunctionType) else 0


def _place(function: object, path: str) -> str:
    file = function.__code__.co_filename if isinstance(function, FunctionType) else path
    return f"{file}:{_line(function)}" if _line(function) else file
