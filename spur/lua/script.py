"""A site's Lua script, in a state of its own. Strings cross over as bytes."""

import codecs
import logging
import os
import sysconfig
from collections.abc import Callable, Iterable, Mapping
from importlib.resources import files
from typing import Any

import lupa

from spur.api import VERBOSE, Config, ErrorCode, ScriptError, parse_minutes
from spur.lua import formats
from spur.lua.constants import NO_VAL, NUMBERS
from spur.lua.shell import Shells
from spur.lua.tables import from_lua

with lupa.allow_lua_module_loading():
    from lupa.lua54 import LuaRuntime

MAX_MEMORY_BYTES = 256 << 20

_SYSTEM_FOLDER = f"/usr/lib/{sysconfig.get_config_var('MULTIARCH') or ''}"
_LEVELS = {-1: logging.ERROR, 0: logging.INFO, 1: VERBOSE}


class LuaError(ScriptError):
    code = ErrorCode.LUA_ERROR


class OutOfMemory(LuaError, MemoryError):
    pass


class Script:
    """Making one is the slow part, and runs nothing of the site's."""

    def __init__(
        self,
        config: Config,
        log: logging.Logger,
        tell: Callable[[str], None] | None = None,
        *,
        floats: bool = False,
    ) -> None:
        """`tell` takes what `log_user` says. With `floats`, the constants are, as in Slurm."""
        self.path, self._logger, self._tell = "", log, tell or log.info
        self.runtime = LuaRuntime(
            encoding=None,
            register_eval=False,
            register_builtins=False,
            attribute_filter=_refuse_attribute,
            unpack_returned_tuples=True,
            max_memory=MAX_MEMORY_BYTES,
        )
        shells = Shells()
        host = {
            "numbers": NUMBERS,
            "error_numbers": self.run_own("spur.lua", "error_numbers.lua"),
            "floats": floats,
            "cluster_name": config.cluster_name,
            "site_folder": config.beside(""),
            "system_folder": _SYSTEM_FOLDER,
            "log": self._log,
            "tell": lambda text: self._tell(text.decode(errors="replace")),
            "minutes": _minutes,
            "encode": self._encode,
            "decode": self._decode,
            **{
                f"{name}_shell": getattr(shells, name)
                for name in ("run", "start", "wait", "forget")
            },
        }
        own = self.run_own("spur.lua", "prelude.lua", self.to_lua(host))
        self._compile, self._call, self._where, self._line_of = own

    def run_own(self, package: str, file: str, *arguments: object) -> Any:
        """Run a file of Spur's. No message is placed in it."""
        source = files(package).joinpath(file).read_bytes()
        return self.runtime.execute(source, *arguments, name=b"=spur")

    def compile(self, source: bytes, path: str) -> Any:
        self.path, source = path, source.removeprefix(codecs.BOM_UTF8)
        if source.startswith(b"#"):  # As Lua does for a file: skip `#!`, and keep the line numbers.
            source = b"--" + source
        # Forked processes would otherwise all draw the same random numbers.
        seed = int.from_bytes(os.urandom(7))
        chunk, problem = self._compile(source, *map(os.fsencode, os.path.split(path)), seed)
        if problem:
            raise LuaError(problem.decode(errors="replace"))
        return chunk

    def load(self, source: bytes, path: str) -> None:
        """Run its top level."""
        first = self.call(self.compile(source, path))[0]
        if isinstance(first, int | float) and first is not True and first:
            raise LuaError(f"{path} returned {first:g} on load")

    def functions(self, names: Iterable[str], prefix: str = "slurm_") -> dict[str, int]:
        """Those that it defines with that prefix, and their lines."""
        lines = {name: self._line_of(f"{prefix}{name}".encode()) for name in names}
        return {name: line for name, line in lines.items() if line is not None}

    def call(self, function: Any, *arguments: object) -> tuple[Any, Any]:
        """The first two results of a function, or of the global with that name in bytes."""
        problem, first, second = self._call(function, *arguments)
        if problem is None:
            return first, second
        if first:
            raise OutOfMemory(f"{self.whereabouts()}: it needs over {MAX_MEMORY_BYTES >> 20} MiB")
        raise LuaError(problem.decode(errors="replace"))

    def whereabouts(self) -> str:
        """The line that is running or, between calls, the function that was called last."""
        self.runtime.set_max_memory(0)
        try:
            place: bytes | None = self._where()
        finally:
            self.runtime.set_max_memory(MAX_MEMORY_BYTES)
        return place.decode(errors="replace") if place else self.path

    def to_lua(self, value: object) -> Any:
        if isinstance(value, str):
            return value.encode(errors="surrogateescape")
        if isinstance(value, Mapping):
            to_lua = self.to_lua
            return self.runtime.table_from({to_lua(k): to_lua(v) for k, v in value.items()})
        if isinstance(value, list | tuple):
            return self.runtime.table_from([self.to_lua(item) for item in value])
        return value

    def _encode(self, value: object, notation: bytes) -> tuple[bytes | None, bytes | None]:
        try:
            return formats.encode(from_lua(self.runtime, value, "value"), notation), None
        except ValueError as error:
            return None, str(error).encode()

    def _decode(self, text: bytes, notation: bytes) -> tuple[Any, bytes | None]:
        try:
            return self.to_lua(formats.decode(text, notation)), None
        except (ValueError, OverflowError, RecursionError) as error:
            return None, str(error).encode()

    def _log(self, level: int, message: bytes) -> None:
        severity = _LEVELS.get(max(level, -1), logging.DEBUG)
        self._logger.log(severity, "%s", message.decode(errors="replace"))


def return_code(value: object) -> int | None:
    """As Lua's C API reads one: numeric strings count, and fractions are cut."""
    if isinstance(value, bool) or not isinstance(value, bytes | int | float):
        return None
    try:
        return int(float(value))
    except (ValueError, OverflowError):
        return None


def shown(value: object) -> str:
    if isinstance(value, bytes):
        return repr(value[:60].decode(errors="replace"))
    return "nil" if value is None else str(value).lower()


def _minutes(text: bytes) -> int:
    try:
        return parse_minutes(text.decode())
    except ValueError:
        return NO_VAL


def _refuse_attribute(*_: object) -> None:
    raise AttributeError("Python's attributes are not open to scripts")
