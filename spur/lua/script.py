"""A site's Lua script, loaded into a state of its own. Strings cross over as bytes."""

import codecs
import logging
import os
import subprocess
import sysconfig
from collections.abc import Callable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import lupa

from spur.api import UNLIMITED, ActionFailed, parse_minutes
from spur.lua import formats
from spur.lua.tables import from_lua

with lupa.allow_lua_module_loading():
    from lupa.lua54 import LuaRuntime

MAX_SCRIPT_BYTES = 16 << 20
MAX_MEMORY_BYTES = 256 << 20
NO_VAL = UNLIMITED - 1

_PRELUDE = files("spur.lua").joinpath("prelude.lua").read_bytes()
_SYSTEM_FOLDER = f"/usr/lib/{sysconfig.get_config_var('MULTIARCH') or ''}"
_CONSTANTS = {
    "SUCCESS": 0,
    "ERROR": -1,
    "FAILURE": -1,
    "NO_VAL8": 0xFE,
    "NO_VAL16": 0xFFFE,
    "NO_VAL": NO_VAL,
    "INFINITE": UNLIMITED,
}


class ScriptError(ActionFailed):
    """The script does not load, or has raised an error. The message has its file and line."""


class Script:
    def __init__(
        self, path: Path, constants: Mapping[str, object], log: Callable[[int, str], None]
    ) -> None:
        """Compiles the script, and runs none of it."""
        self._path, self._log = path, log
        self._shells: dict[int, subprocess.Popen[bytes]] = {}
        self.runtime = LuaRuntime(
            encoding=None,
            register_eval=False,
            register_builtins=False,
            attribute_filter=_refuse_attribute,
            unpack_returned_tuples=True,
            max_memory=MAX_MEMORY_BYTES,
        )
        folders = {"site_folder": bytes(path.parent), "system_folder": _SYSTEM_FOLDER}
        helpers = (self._write_log, _run_shell, self._start_shell, self._wait_for_shell, _minutes)
        self.runtime.execute(
            _PRELUDE,
            self.to_lua({**_CONSTANTS, **constants, **folders}),
            *helpers,
            self._encode,
            self._decode,
        )
        self._globals = self.runtime.globals()
        self._pcall, self._tostring = self._globals.pcall, self._globals.tostring
        self._rawget = self._globals.rawget
        self._chunk = self._compile()

    def run(self) -> None:
        """Run the top level."""
        first, *_ = self._call(self._chunk)
        if isinstance(first, int | float) and first is not True and first:
            raise ScriptError(f"{self._path} returned {first} on load")

    def defines(self, function: str) -> bool:
        return self._rawget(self._globals, function.encode()) is not None

    def call(self, function: str, *arguments: object) -> tuple[Any, ...]:
        """What the function returns, of which there is always a first and a second."""
        return self._call(self._globals[function.encode()], *map(self.to_lua, arguments))

    def to_lua(self, value: object) -> Any:
        match value:
            case str():
                return value.encode()
            case list() | tuple():
                return self.runtime.table_from([self.to_lua(item) for item in value])
            case dict():
                return self.runtime.table_from(
                    {self.to_lua(key): self.to_lua(item) for key, item in value.items()}
                )
        return value

    def _compile(self) -> Any:
        try:
            with self._path.open("rb") as file:
                source = file.read(MAX_SCRIPT_BYTES + 1).removeprefix(codecs.BOM_UTF8)
        except OSError as error:
            raise ScriptError(f"Unable to stat {self._path}: {error.strerror}") from error
        if len(source) > MAX_SCRIPT_BYTES:
            raise ScriptError(f"{self._path} is over {MAX_SCRIPT_BYTES:,} bytes long")
        if source.startswith(b"#"):  # As Lua does for a file: skip `#!`, and keep the line numbers.
            source = b"--" + source
        chunk = self._globals.load(source, b"@" + bytes(self._path), b"t")
        if isinstance(chunk, tuple):
            raise ScriptError(chunk[1].decode(errors="replace"))
        return chunk

    def _call(self, function: Any, *arguments: object) -> tuple[Any, ...]:
        returned = self._pcall(function, *arguments)
        is_fine, *results = returned if isinstance(returned, tuple) else (returned,)
        if not is_fine:
            problem = results[0] if results else None
            text = problem if isinstance(problem, bytes) else self._tostring(problem)
            if text == b"not enough memory":  # Lua cannot afford to say where.
                raise ScriptError(f"{self._path}: it needs over {MAX_MEMORY_BYTES >> 20} MiB")
            raise ScriptError(text.decode(errors="replace"))
        return (*results, None, None)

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

    def _write_log(self, level: int, message: bytes) -> None:
        severity = logging.ERROR if level < 0 else logging.INFO if level == 0 else logging.DEBUG
        self._log(severity, message.decode(errors="replace"))

    def _start_shell(
        self, command: bytes, mode: bytes, open_in_lua: Callable[[bytes], None]
    ) -> int:
        readable, writable = os.pipe()
        try:
            open_in_lua(b"/proc/self/fd/%d" % (readable if mode == b"r" else writable))
            stdin, stdout = (None, writable) if mode == b"r" else (readable, None)
            shell = subprocess.Popen(command, shell=True, stdin=stdin, stdout=stdout)
        finally:
            os.close(readable)
            os.close(writable)
        self._shells[shell.pid] = shell
        return shell.pid

    def _wait_for_shell(self, pid: int) -> int:
        return self._shells.pop(pid).wait()


def _run_shell(command: bytes) -> int:
    return subprocess.call(command, shell=True)


def _minutes(text: bytes) -> int:
    try:
        return parse_minutes(text.decode())
    except ValueError:
        return NO_VAL


def _refuse_attribute(*_: object) -> None:
    raise AttributeError("Python's attributes are not open to scripts")
