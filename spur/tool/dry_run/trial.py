"""One piece of a dry run, in a process of its own and, unless it is live, in a sandbox."""

import contextlib
import logging
import os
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
from spur.tool.dry_run.stand_ins import StandIns, write_programs
from spur.tool.output import Unusable

Answer = TypeVar("Answer")


class Surroundings(NamedTuple):
    is_live: bool
    stubs: Mapping[str, Path]
    """The file that stands in for each program."""
    folders: tuple[Path, ...]
    """Those that a script is likely to write in."""
    config_path: str


class DoesNotLoad(Exception):
    pass


class _Message(Value, frozen=True):
    answer: msgspec.Raw = msgspec.Raw(b"\xc0")
    touched: dict[str, bool] = {}
    stubs_run: list[str] = []
    load_problem: str = ""
    other_problem: str = ""


class Trial(Generic[Answer]):
    """It starts at once, so that several can run side by side."""

    touched: dict[str, str]
    """What has become of each file that it wrote. Known once it has its answer."""
    stubs_run: list[str]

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
        self.stubs_run = message.stubs_run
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
                folder = Path(at_end.enter_context(tempfile.TemporaryDirectory()))
                sandbox, stand_ins = None, StandIns(around.stubs, folder)
                write_programs(stand_ins.files(in_place=False))
            else:
                stand_ins = StandIns(around.stubs, Path("/.spur-stubs"))
                sandbox = Sandbox(around.folders, stand_ins.files(in_place=True))
                sandbox.enter()
            if around.stubs:
                os.environ["PATH"] = f"{stand_ins.on_path}:{os.environ.get('PATH', os.defpath)}"
            os.environ["SLURM_CONF"] = around.config_path
            answer = msgspec.Raw(msgspec.msgpack.encode(work()))
            stubs_run = stand_ins.take_marks()
            return _Message(answer, sandbox.touched() if sandbox else {}, stubs_run)
    except NoSandbox as error:
        why = f"no sandbox can be had here ({error}); --live runs the script for real, without one"
        return _Message(other_problem=why)
    except UnusableHooks as error:
        return _Message(load_problem=error.problems[0].partition(": ")[2])
    except (CannotRun, PluginFault) as error:
        return _Message(load_problem=str(error))
    except Rejected as error:
        return _Message(other_problem=str(error))
