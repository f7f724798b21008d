"""What this node has of devices: its own gres.conf, and what AutoDetect finds.

Vendors' libraries may hang, crash or leave threads behind, so spurd runs this file as a program.
"""

import asyncio
import logging
import os
import sys
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from spur.conf.load import read_config
from spur.conf.model import Config, GresRecord, Severity
from spur.host.devices import FoundDevice, Survey
from spur.host.errors import CannotRun, PluginFault
from spur.host.hooks import Hooks
from spur.host.plugins import load_plugins
from spur.node import hardware

TIMEOUT_S = 120

_SIMULATED = "fake_gpus.conf"
_log = logging.getLogger(__name__)


def method_of(config: Config, name: str) -> str | None:
    return _SIMULATED if os.path.exists(config.beside(_SIMULATED)) else config.auto_detect.get(name)


def detect(config: Config, method: str) -> Survey:
    """In this process."""
    try:
        hooks = Hooks(load_plugins(config, (*config.extra_plugins, "gres")))
        found = hooks.detect_devices(method)
    except (CannotRun, PluginFault) as error:
        cause = error.__cause__
        return _failed(method, cause if isinstance(cause, OSError | ValueError) else error)
    if found is None:
        return _failed(method, "no plugin knows this method")
    return Survey(detected=tuple(_records(found)))


def with_files_checked(survey: Survey, records: tuple[GresRecord, ...]) -> Survey:
    files = dict.fromkeys(file for record in records for file in record.files)
    return replace(
        survey, records=records, absent_files=tuple(f for f in files if not os.path.exists(f))
    )


class Surveyor:
    def __init__(self, config: Config, name: str) -> None:
        self._config, self._name, self._found = config, name, Survey()

    @property
    def current(self) -> Survey:
        return with_files_checked(self._found, self._config.gres_records.get(self._name, ()))

    async def read_again(self) -> None:
        """Files with errors leave all as it was."""
        reading = await asyncio.to_thread(read_config, Path(self._config.path))
        if errors := [each for each in reading.report.findings if each.severity is Severity.ERROR]:
            _log.error("the devices stay as they were: %s", errors[0])
        else:
            self._config = reading.config
            await self.detect()

    async def detect(self) -> None:
        for file in self.current.absent_files:
            _log.error("can't stat gres.conf file %s", file)
        if not (method := method_of(self._config, self._name)):
            self._found = Survey()
            return
        command = sys.executable, "-P", "-m", "spur.node.survey", self._config.path, method
        process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
        try:
            output, _ = await asyncio.wait_for(process.communicate(), TIMEOUT_S)
            self._found = msgspec.msgpack.decode(output, type=Survey)
        except TimeoutError:
            self._found = _failed(method, f"no answer in {TIMEOUT_S} s")
        except msgspec.DecodeError:
            self._found = _failed(method, f"its process has ended with status {process.returncode}")
        finally:
            if process.returncode is None:
                process.kill()


def _failed(method: str, cause: object) -> Survey:
    return Survey(detected=(), problem=f"AutoDetect={method}: {cause}"[:400])


def _records(found: Iterable[FoundDevice]) -> Iterable[GresRecord]:
    core_of = hardware.core_numbers()
    for each in found:
        cores = tuple(sorted({core_of.get(cpu, cpu) for cpu in each.cpus}))
        yield GresRecord(
            each.name, each.type, each.files, None, cores, each.flags, each.links, True, each.uuid
        )


if __name__ == "__main__":
    with open(os.dup(1), "wb") as answer:
        os.dup2(2, 1)  # What a library prints must not spoil it.
        answer.write(
            msgspec.msgpack.encode(detect(read_config(Path(sys.argv[1])).config, sys.argv[2]))
        )
