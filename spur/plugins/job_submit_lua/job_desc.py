"""What lies behind `job_desc`. Writers return a message for Lua to raise, or None."""

import logging
from collections.abc import Callable
from typing import Any

from spur.api import JobRequest, User
from spur.lua.script import Script, return_code, shown
from spur.plugins.job_submit_lua.fields import (
    ADVISORY,
    BINDING,
    FIELDS,
    Field,
    NotHonoured,
    PartlyHonoured,
)

_ALL = {name.encode(): field for name, field in (FIELDS | BINDING | ADVISORY).items()}
_OF_USER: dict[bytes, Callable[[User], object]] = {
    b"user_id": lambda user: float(user.uid),
    b"group_id": lambda user: float(user.gid),
    b"user_name": lambda user: user.name.encode(),
}


class JobDesc:
    def __init__(self, script: Script, log: logging.Logger, remark: Callable[[str], None]) -> None:
        self._to_lua, self._log, self._remark = script.to_lua, log, remark
        self._warned_of: set[str] = set()
        self.describe(JobRequest(), User(0, 0, ""))

    def describe(self, request: JobRequest, user: User) -> None:
        self.request, self._user = request, user
        self._advised: dict[bytes, object] = {}

    def callbacks(self) -> dict[str, object]:
        return {
            "get": self._get,
            "set": self._set,
            "cannot_set": self._cannot_set,
            "getenv": lambda name: self._to_lua(self.request.getenv(_decoded(name))),
            "setenv": self._setenv,
            "variable_names": lambda: self._to_lua(list(self.request.variables)),
            "names": sorted([*_ALL, *_OF_USER, b"environment"]),
        }

    def _get(self, name: Any) -> object:
        if not (field := _ALL.get(name)):
            return _OF_USER[name](self._user) if name in _OF_USER else None
        value = self._advised[name] if name in self._advised else field.read(self.request)
        if value is None:
            return None
        return float(value) if field.kind is float else self._to_lua(value)  # type: ignore[arg-type]

    def _set(self, key: bytes, given: object) -> bytes | None:
        name, field = _decoded(key), _ALL.get(key)
        if not field or not (field.write or name in BINDING or name in ADVISORY):
            self._cannot_set(key)
            return None
        if (value := _converted(field, given)) is None:
            wanted = "a number" if field.kind is float else "a string"
            return f"job_desc.{name} takes {wanted}, not {shown(given)}".encode()
        try:
            if field.write:
                field.write(self.request, value)
            elif (value or None) != (field.read(self.request) or None) and value != "":
                self._go_without(name, value)
        except PartlyHonoured:
            self._go_without(name, value)
        except NotHonoured:
            return f"Spur cannot honour job_desc.{name} = {shown(given)}".encode()
        return None

    def _cannot_set(self, name: bytes) -> None:
        self._remark(f"unrecognized field: {_decoded(name)}")

    def _go_without(self, name: str, value: object) -> None:
        if name in BINDING:
            raise NotHonoured
        self._advised[name.encode()] = value
        if name not in self._warned_of:
            self._warned_of.add(name)
            self._log.error("job_desc.%s is not honoured: jobs run without it", name)

    def _setenv(self, name: bytes, given: object) -> bytes | None:
        if self.request.environment is None:
            return None  # As in Slurm, so that one script can serve sbatch and srun.
        if (value := _as_text(given)) is None and given is not None:
            return f"an environment variable takes a string, not {shown(given)}".encode()
        try:
            self.request.setenv(_decoded(name), value)
        except ValueError as error:
            return str(error).encode()
        return None


def _converted(field: Field, given: object) -> str | int | None:
    return return_code(given) if field.kind is float else _as_text(given)


def _as_text(given: object) -> str | None:
    if isinstance(given, bytes):
        return _decoded(given)
    return str(given) if type(given) in (int, float) else None


def _decoded(text: bytes) -> str:
    return text.decode(errors="surrogateescape")
