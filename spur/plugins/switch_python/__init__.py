"""`switch/python`: the switch hooks as plain functions in switch.py, beside slurm.conf."""

import inspect
import sys
from collections.abc import Sequence
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from spur.api import ActionFailed, Job, Plugin, hookimpl

_HOOKS = ("switch_job_start", "switch_job_complete", "switch_block_job_complete")


class SwitchPython(Plugin):
    @hookimpl
    def check_config(self) -> Sequence[str]:
        try:
            self._compile()
        except ActionFailed as error:
            return [f"switch/python: {error}"]
        return []

    @hookimpl
    def switch_job_start(self, job: Job) -> Any:
        return self._call("switch_job_start", job=job)

    @hookimpl
    def switch_job_complete(self, job: Job, jobinfo: Any) -> Any:
        return self._call("switch_job_complete", job=job, jobinfo=jobinfo)

    @hookimpl
    def switch_block_job_complete(self) -> Any:
        return self._call("switch_block_job_complete")

    def _compile(self) -> CodeType:
        path = self.config.beside("switch.py")
        try:
            return compile(Path(path).read_bytes(), path, "exec")
        except OSError as error:
            raise ActionFailed(f"Unable to stat {path}: {error.strerror}") from error
        except SyntaxError as error:
            raise ActionFailed(f"{path}:{error.lineno or 1}: {error.msg}") from error

    def _load(self) -> ModuleType:
        """Each call has a process of its own, so edits apply at once and no global carries over."""
        code = self._compile()
        module = sys.modules["switch"] = ModuleType("switch")
        module.__file__ = code.co_filename
        sys.path.append(str(Path(code.co_filename).parent))
        exec(code, vars(module))
        for name, value in vars(module).items():
            if name.startswith("switch_") and inspect.isfunction(value) and name not in _HOOKS:
                place = f"{code.co_filename}:{value.__code__.co_firstlineno}"
                raise ActionFailed(f"{place}: {name} is none of {', '.join(_HOOKS)}")
        return module

    def _call(self, hook: str, **arguments: object) -> Any:
        if (function := getattr(self._load(), hook, None)) is None:
            return None
        wanted = inspect.signature(function).parameters
        return function(**{name: value for name, value in arguments.items() if name in wanted})
