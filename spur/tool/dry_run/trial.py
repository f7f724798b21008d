"""One piece of a dry run, in a process of its own and, unless it is live, in a sandbox."""

import contextlib
import logging
import os
import shutil
import sys
import tempfile
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import msgspec

from spur.conf.model import Value
from spur.host.errors import CannotRun, PluginFault
from spur.host.hook_calls import VERBOSE
from spur.host.shell.reload import UnusableHooks
from spur.process import family
from spur.testing.commands import Rejected
from spur.tool.dry_run.sandbox import NoSandbox, Sandbox
from spur.tool.output import Unusable

Answer = TypeVar("Answer")


class Surroundings(NamedTuple):
    is_live: bool
    stubs: Mapping[str, Path]
    """The file that stands in for each program."""
    folders: tuple[Path, ...]
    """Those that a script is likely to write in."""


class DoesNotLoad(Exception):
    pass


class _Message(Value, frozen=True):
    answer: msgspec.Raw = msgspec.Raw(b"\xc0")
    touched: dict[str, bool] = {}
    load_problem: str = ""
    other_problem: str = ""


class Trial(Generic[Answer]):
    """It starts at once, so that several can run side by side."""

    touched: dict[str, str]
    """What has become of each file that it wrote. Known once it has its answer."""

    def __init__(
        self, around: Surroundings, work: Callable[[], Answer], kind: type[Answer]
    ) -> None:
        self._kind = kind
        sys.stdout.flush()
        readable, writable = os.pipe()
        if pid := os.fork():
            os.close(writable)
            self._pid, self._pipe = pid, readable
            return
        try:
            family.die_with_parent()
            os.dup2(2, 1)  # What a plugin prints as it is imported must not spoil the report.
            with open(writable, "wb") as pipe:
                pipe.write(msgspec.msgpack.encode(_attempt(around, work)))
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)

    def answer(self) -> Answer:
        """Raises DoesNotLoad or Unusable."""
        with open(self._pipe, "rb") as pipe:
            packed = pipe.read()
        os.waitpid(self._pid, 0)
        if not packed:
            raise Unusable("the dry run has died")
        message = msgspec.msgpack.decode(packed, type=_Message)
        if message.load_problem:
            raise DoesNotLoad(message.load_problem)
        if message.other_problem:
            raise Unusable(message.other_problem)
        self.touched = {
            path: "removed" if not exists else "changed" if os.path.lexists(path) else "created"
            for path, exists in message.touched.items()
            if not (path.endswith("/") and os.path.isdir(path))
        }
        return msgspec.msgpack.decode(message.answer, type=self._kind)


def _attempt(around: Surroundings, work: Callable[[], object]) -> _Message:
    logging.basicConfig(handlers=[logging.NullHandler()], level=VERBOSE, force=True)
    try:
        with contextlib.ExitStack() as at_end:
            if around.is_live:
                sandbox, folder = None, Path(at_end.enter_context(tempfile.TemporaryDirectory()))
                for name, file in around.stubs.items():
                    Path(shutil.copy(file, folder / name)).chmod(0o755)
            else:
                folder = Path("/.spur-stubs")
                sandbox = Sandbox(around.folders, dict(_places(around.stubs, folder)))
                sandbox.enter()
            if around.stubs:
                os.environ["PATH"] = f"{folder}:{os.environ.get('PATH', os.defpath)}"
            answer = msgspec.Raw(msgspec.msgpack.encode(work()))
            return _Message(answer, sandbox.touched() if sandbox else {})
    except NoSandbox as error:
        why = f"no sandbox can be had here ({error}); --live runs the script for real, without one"
        return _Message(other_problem=why)
    except UnusableHooks as error:
        return _Message(load_problem=error.problems[0].partition(": ")[2])
    except (CannotRun, PluginFault) as error:
        return _Message(load_problem=str(error))
    except Rejected as error:
        return _Message(other_problem=str(error))


def _places(stubs: Mapping[str, Path], folder: Path) -> list[tuple[Path, Path]]:
    """A program is replaced on PATH, and wherever it is."""
    places = []
    for program, file in stubs.items():
        places.append((folder / os.path.basename(program), file))
        if path := program if "/" in program else shutil.which(program):
            places.append((Path(path).parent.resolve() / Path(path).name, file))
    return places
